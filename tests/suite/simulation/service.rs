//! A service that stores each writer's numbered batch once, rejects some rows, and loses some of its answers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use eddy_host::checkpoint::OperatorIdentity;
use eddy_host::connectors::api::context::ConnectorContext;
use eddy_host::connectors::api::sink::{
    CommitMode, Encoder, PreviousOutput, Protocol, Rejection, Sink, SinkWriter, WriteBatch, WriteResult,
};
use eddy_host::formats::{Converter, Format, Schema};
use eddy_host::io::retry::ConnectorError;
use futures_util::future::BoxFuture;

/// By writer id and batch number.
type StoredBatches = BTreeMap<(Vec<u8>, u64), Vec<String>>;

#[derive(Clone)]
pub struct Service {
    /// `Immediate` injects a bug: batches are sent before a checkpoint holds them.
    commit_mode: CommitMode,
    /// The numbers of the batches that the next send must have.
    prepared: Arc<Mutex<Option<Vec<u64>>>>,
    stored: Arc<Mutex<(StoredBatches, usize)>>,
    writer_count: Arc<AtomicU64>,
    /// Empty until it is opened.
    writer_id: Vec<u8>,
}

fn is_rejected(row: &str) -> bool {
    row.contains("7,")
}

fn numbers(write_batches: &[Arc<WriteBatch>]) -> Vec<u64> {
    write_batches.iter().map(|write_batch| write_batch.number).collect()
}

impl Service {
    pub fn new(commit_mode: CommitMode) -> Self {
        Self {
            commit_mode,
            prepared: Arc::default(),
            stored: Arc::default(),
            writer_count: Arc::default(),
            writer_id: Vec::new(),
        }
    }

    pub fn rows(&self) -> Vec<String> {
        self.stored.lock().unwrap().0.values().flatten().filter(|row| !is_rejected(row)).cloned().collect()
    }
}

impl Sink for Service {
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("simulated_service")
    }

    fn protocol(&self) -> Protocol {
        Protocol {
            commit_mode: self.commit_mode,
            rejects_rows: true,
            batches_per_send: 2,
            max_rows: 5,
            max_wait: Duration::from_millis(3),
            backlog_bytes: 4000,
            ..Protocol::immediate()
        }
    }

    fn create_initial_committable(&self, _: Option<PreviousOutput>, _: &ConnectorContext) -> anyhow::Result<Vec<u8>> {
        Ok(self.writer_count.fetch_add(1, Ordering::Relaxed).to_be_bytes().into())
    }

    fn open(&self, committable: &[u8], _: &[Arc<Schema>], _: &ConnectorContext) -> anyhow::Result<Arc<dyn SinkWriter>> {
        Ok(Arc::new(Self { prepared: Arc::default(), writer_id: committable.to_vec(), ..self.clone() }))
    }
}

impl SinkWriter for Service {
    fn encoder(&self, format: &Format) -> Encoder<'_> {
        let mut converter = Converter::new(format, &Format::Json);
        Box::new(move |row, out| converter.convert(row.value, out).map_err(|cause| cause.to_string()))
    }

    fn prepare(&self, write_batches: &[Arc<WriteBatch>]) {
        assert_eq!(self.prepared.lock().unwrap().replace(numbers(write_batches)), None);
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        assert!(self.prepared.lock().unwrap().take().is_none_or(|prepared| prepared == numbers(write_batches)));
        let (stored, calls) = &mut *self.stored.lock().unwrap();
        let mut rejected = Vec::new();
        for write_batch in write_batches {
            let rows = write_batch.rows.iter().map(|row| String::from_utf8(row.to_vec()).unwrap());
            let rows = stored
                .entry((self.writer_id.clone(), write_batch.number))
                .or_insert_with(|| rows.collect())
                .iter()
                .enumerate();
            let rejected_rows = rows.filter(|(_, row)| is_rejected(row));
            rejected.extend(rejected_rows.map(|(row, _)| Rejection {
                write_batch: write_batch.number,
                row,
                cause: "no sevens".to_owned(),
            }));
        }
        *calls += 1;
        let answer = if calls.is_multiple_of(5) {
            Err(ConnectorError::transient("the answer was lost"))
        } else {
            Ok(WriteResult { committable: None, rejected })
        };
        Box::pin(async { answer })
    }
}
