//! Records what each micro-batch emitted, when it completes: row counts, tap samples and the latest error records.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::compiled_job::CompiledJob;
use crate::execution::error_record::ErrorRecord;
use crate::execution::micro_batch::MicroBatch;
use crate::metrics::counters::Stats;
use crate::metrics::tap::{Tap, TapKind, TapSample};
use crate::plan::{Plan, Stage};
use crate::record::Micros;

pub const MAX_RECENT_ERRORS: usize = 20;
const MAX_RECENT_ERROR_BYTES: usize = 16 << 10;

/// A tap that identifies its node by name, so that it applies to any run of a job.
pub struct TapRequest {
    pub node: String,
    pub key: Option<Vec<u8>>,
    pub per_second: u32,
    pub reader: mpsc::Sender<TapSample>,
}

pub struct BatchObserver {
    compiled_job: Arc<CompiledJob>,
    stats: Arc<Stats>,
    recent_errors: Mutex<VecDeque<(Micros, Vec<u8>)>>,
}

impl BatchObserver {
    pub(super) fn new(compiled_job: Arc<CompiledJob>, stats: Arc<Stats>) -> Self {
        Self { compiled_job, stats, recent_errors: Mutex::default() }
    }

    /// Returns false if the reader has disconnected, or the node does not exist.
    pub fn add_tap(&self, TapRequest { node, key, per_second, reader }: &TapRequest) -> bool {
        let Some(node) = self.compiled_job.plan.find_node(node).filter(|_| !reader.is_closed()) else { return false };
        self.stats.taps.add(Arc::new(Tap::new(node, key.clone(), *per_second, reader.clone())));
        true
    }

    /// A sample of the latest error records, oldest first, each with the wall-clock time at which it occurred.
    pub fn list_recent_errors(&self) -> Vec<(Micros, ErrorRecord)> {
        let recent_errors = self.recent_errors.lock().clone();
        recent_errors.iter().filter_map(|(time, record)| Some((*time, serde_json::from_slice(record).ok()?))).collect()
    }

    /// Rows of the inputs after `failed_input` are not counted, because the job stops at that input.
    pub(super) fn observe_batch(&self, micro_batch: &MicroBatch, failed_input: u32) {
        for port in self.compiled_job.plan.ports.indices() {
            let row_counts = (micro_batch.ports.get(port).iter())
                .map(|batch| batch.row_metadata.partition_point(|metadata| metadata.input_index <= failed_input));
            self.stats.count_rows(port, row_counts.sum());
        }
        self.record_errors(micro_batch);
        if self.stats.taps.is_on() {
            self.publish_taps(micro_batch);
        }
    }

    /// A keyed stage has already published its nodes' rows, except errors, broadcast controls and the results of `top`.
    #[cold]
    fn publish_taps(&self, micro_batch: &MicroBatch) {
        let plan = &self.compiled_job.plan;
        self.stats.taps.for_each_ready(micro_batch.now, |tap| {
            let node = &plan.nodes[tap.node];
            let is_single = plan.stages.iter().any(|stage| matches!(stage, Stage::Single(id) if *id == tap.node));
            let is_broadcast =
                |port| node.get_controls().iter().any(|control| control.broadcast && control.port == port);
            let mut ports = tap.list_ports(node);
            ports.retain(|&(_, port)| is_single || is_broadcast(port) || node.is_top_output(port));
            ports.push((TapKind::Error, node.errors));
            tap.publish_rows(&ports, &micro_batch.ports, &micro_batch.arena, |_| true);
        });
    }

    /// Copies only a few records of each node, so that a high error rate adds little cost.
    fn record_errors(&self, micro_batch: &MicroBatch) {
        for batch in self.compiled_job.plan.nodes.iter().flat_map(|node| micro_batch.ports.get(node.errors)) {
            let mut recent_errors = self.recent_errors.lock();
            let latest = batch.values.iter().skip(batch.len().saturating_sub(MAX_RECENT_ERRORS / 4));
            recent_errors.extend(
                latest
                    .filter(|record| record.len() <= MAX_RECENT_ERROR_BYTES)
                    .map(|record| (micro_batch.now, record.to_vec())),
            );
            let excess_count = recent_errors.len().saturating_sub(MAX_RECENT_ERRORS);
            recent_errors.drain(..excess_count);
        }
    }
}

/// Finds the first error record that no node reads. Returns its input index, and the error that stops the job.
pub(super) fn find_unhandled_error(plan: &Plan, micro_batch: &MicroBatch) -> Option<(u32, anyhow::Error)> {
    let failed_nodes = plan.nodes.indices().filter(|&id| !micro_batch.ports.get(plan.nodes[id].errors).is_empty());
    let unread_ports = failed_nodes.filter(|&id| !plan.has_error_reader(id)).map(|id| plan.nodes[id].errors);
    let error_rows = unread_ports.flat_map(|port| micro_batch.ports.get(port)).flat_map(|batch| batch.iter());
    let (metadata, record) = error_rows.min_by_key(|(metadata, _)| metadata.sequence_number)?;
    let error = serde_json::from_slice(record).map_or_else(anyhow::Error::from, |record: ErrorRecord| {
        let (node, position, cause) = (&record.node, record.position(), &record.cause);
        anyhow::anyhow!(
            "`{node}` failed on {position}: {cause}\n    to go on past such records, add \"{node}.errors\" to a sink's inputs"
        )
    });
    Some((metadata.input_index, error))
}
