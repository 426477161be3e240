//! Sources and sinks in memory.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::compare::ActualRow;
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::sink::{Encoder, Protocol, Sink, SinkWriter, WriteBatch, WriteResult};
use crate::connectors::api::source::{Boundedness, Source, SourceProperties};
use crate::connectors::api::source_queue::SourceQueue;
use crate::formats::{Converter, Format, Schema};
use crate::io::retry::ConnectorError;
use crate::record::RawBatch;

pub(super) struct MockSource {
    pub properties: SourceProperties,
    pub raw_batch: Mutex<Option<RawBatch>>,
}

impl Source for MockSource {
    fn get_properties(&self) -> SourceProperties {
        SourceProperties { is_replayable: true, has_backlog: true, ..self.properties }
    }

    fn get_boundedness(&self) -> Boundedness {
        Boundedness::Bounded
    }

    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("test")
    }

    fn start(&self, _: Option<&[u8]>, source_queue: SourceQueue, _: &ConnectorContext) -> anyhow::Result<()> {
        self.raw_batch
            .lock()
            .take()
            .map_or(Ok(()), |raw_batch| source_queue.push(raw_batch, Box::new(|_, _| Vec::new())))?;
        source_queue.finish(Ok(()));
        Ok(())
    }
}

#[derive(Clone, Default)]
pub(super) struct Collector(Arc<Mutex<Vec<Arc<WriteBatch>>>>);

/// An encoded row starts with one of these.
const TEXT: u8 = b't';
const JSON: u8 = b'j';

impl Collector {
    pub fn rows(&self) -> Vec<ActualRow> {
        let row = |cell: &[u8]| {
            let text = String::from_utf8_lossy(&cell[1..]).into_owned();
            if cell[0] == JSON { ActualRow::from_json(text) } else { ActualRow::Text(text) }
        };
        self.0.lock().iter().flat_map(|write_batch| write_batch.rows.iter().map(row)).collect()
    }
}

impl Sink for Collector {
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("test")
    }

    fn protocol(&self) -> Protocol {
        Protocol::immediate()
    }

    fn open(&self, _: &[u8], _: &[Arc<Schema>], _: &ConnectorContext) -> anyhow::Result<Arc<dyn SinkWriter>> {
        Ok(Arc::new(self.clone()))
    }
}

impl SinkWriter for Collector {
    fn encoder(&self, format: &Format) -> Encoder<'_> {
        let (tag, to) =
            if matches!(format, Format::Text | Format::Bytes) { (TEXT, format) } else { (JSON, &Format::Json) };
        let mut converter = Converter::new(format, to);
        Box::new(move |row, out| {
            if row.tombstone {
                out.push(JSON);
                out.extend(b"null");
                return Ok(());
            }
            out.push(tag);
            converter.convert(row.value, out).map_err(|cause| cause.to_string())
        })
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        self.0.lock().extend_from_slice(write_batches);
        Box::pin(async { Ok(WriteResult::default()) })
    }
}
