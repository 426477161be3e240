//! `next-record` feedback within a keyed stage.

use std::sync::Arc;

use crate::execution::keyed::operator::KeyedOperator;
use crate::execution::keyed::superstep::{Superstep, get_event_index};
use crate::execution::micro_batch::OperatorContext;
use crate::index::NodeId;
use crate::metrics::counters::Stats;
use crate::operators::feedback::controls::{Feedback, Queued};

/// `next-record` feedback. Its queue is the controls that one key has waiting for the next superstep.
pub struct NextRecordFeedback {
    pub id: NodeId,
    pub feedback: Feedback,
    pub stats: Arc<Stats>,
}

impl KeyedOperator for NextRecordFeedback {
    fn run(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        for controls in self.feedback.create_controls(&mut superstep.ports, context)? {
            for metadata in &controls.row_metadata {
                superstep.events[get_event_index(metadata)].emits_controls = true;
            }
            superstep.ports.emit(self.feedback.node.outputs[0], controls);
        }
        Ok(())
    }

    fn commit(&mut self, superstep: &mut Superstep, _: &mut OperatorContext) -> anyhow::Result<()> {
        let port = self.feedback.node.outputs[0];
        let batches = superstep.ports.get(port);
        if batches.iter().all(|batch| !self.feedback.exceeds_limits(batch.len(), batch.values.count_bytes())) {
            return Ok(());
        }
        for batch in superstep.ports.take(port) {
            let rows: Vec<_> =
                (0..batch.len()).filter(|&row| superstep.get_event(&batch.row_metadata[row]).is_committed).collect();
            let mut retained = Vec::new();
            for key_rows in
                rows.chunk_by(|&a, &b| batch.row_metadata[a].sequence_number == batch.row_metadata[b].sequence_number)
            {
                let queued: Vec<_> =
                    key_rows.iter().map(|&row| Queued { key: &[], bytes: batch.values.get(row).len() }).collect();
                let is_looped = batch.row_metadata[key_rows[0]].round > 1;
                if is_looped
                    && self.feedback.exceeds_limits(queued.len(), queued.iter().map(|control| control.bytes).sum())
                {
                    let is_retained = self.feedback.select_retained(&queued)?;
                    retained.extend(
                        key_rows.iter().zip(is_retained).filter(|(_, is_retained)| *is_retained).map(|(&row, _)| row),
                    );
                } else {
                    retained.extend(key_rows);
                }
            }
            self.feedback.record_dropped(&self.stats.nodes[self.id], rows.len() - retained.len());
            superstep.ports.emit(port, batch.select(retained.into_iter()));
        }
        Ok(())
    }
}
