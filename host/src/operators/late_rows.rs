//! Routes the late rows of a join or a deduplicate step.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::checkpoint::{OperatorSnapshot, part};
use crate::execution::error_record::Errors;
use crate::execution::keyed::superstep::{Superstep, get_event_index};
use crate::index::{EventIndex, NodeId};
use crate::metrics::counters::Stats;
use crate::plan::{LateOutput, Node};
use crate::record::{Batch, MetadataArena, Micros, RowMetadata};

pub struct LateRows {
    node_id: NodeId,
    node_name: String,
    output: LateOutput,
    /// The event time up to which state has been evicted.
    closed_until: Option<Micros>,
    /// Its value when the job resumed. The end of an earlier run's input may have moved it past the watermark.
    restored_closed_until: Micros,
    dropped_events: Vec<EventIndex>,
    stats: Arc<Stats>,
}

impl LateRows {
    pub fn new(
        node_id: NodeId,
        node: &Node,
        output: LateOutput,
        saved: Option<&OperatorSnapshot>,
        stats: Arc<Stats>,
    ) -> anyhow::Result<Self> {
        let closed_until = saved.map(|saved| saved.decode_part(part::CLOSED_UNTIL)).transpose()?.flatten();
        Ok(Self {
            node_id,
            node_name: node.name.clone(),
            output,
            closed_until,
            restored_closed_until: closed_until.unwrap_or(Micros::MIN),
            dropped_events: Vec::new(),
            stats,
        })
    }

    /// The watermark that a row is judged by. A row that the end of input has fed back is always late, because such rows
    /// could otherwise set one timer after another.
    #[inline]
    pub fn get_watermark(&self, metadata: &RowMetadata, superstep: &Superstep) -> Micros {
        let event = superstep.get_event(metadata);
        let is_fed_back_after_end = event.is_closing && metadata.round > 0;
        if is_fed_back_after_end { Micros::MAX } else { event.watermark.max(self.restored_closed_until) }
    }

    #[inline]
    pub fn record_eviction(&mut self, time: Micros) {
        self.closed_until = self.closed_until.max(Some(time));
    }

    pub fn get_closed_until(&self) -> Option<Micros> {
        self.closed_until
    }

    /// Sends a row to the `late` port or to `errors`, or drops it. `position` and `handler` are as for [`Errors::add_row`].
    #[cold]
    pub fn route_row(
        &mut self,
        batch: &Batch,
        position: (usize, usize),
        handler: Option<&str>,
        superstep: &mut Superstep,
        arena: &MetadataArena,
        errors: &mut Errors,
    ) {
        let metadata = batch.row_metadata[position.1];
        if self.output.is_dropped {
            return self.dropped_events.push(get_event_index(&metadata));
        }
        if !self.output.is_wired {
            let cause = match self.get_watermark(&metadata, superstep) {
                Micros::MAX => "the input has ended;".to_owned(),
                _ => {
                    let watermark = superstep.get_event(&metadata).watermark;
                    superstep.watermark_advances.describe_lateness(watermark, self.restored_closed_until, arena)
                }
            };
            let fix = format!("wire `{}.late`, or set `late = \"drop\"`", self.node_name);
            return errors.add_row(batch, position, handler, format!("it is late: {cause} {fix}"));
        }
        let (batch, row) = batch.get_unprojected_row(position.1);
        match superstep.ports.get_mut(self.output.port).last_mut().and_then(Arc::get_mut) {
            Some(last) if last.has_format(&batch.format) => last.push(metadata, batch.values.get(row)),
            _ => {
                let mut late_batch = Batch::new(batch.format.clone());
                late_batch.push(metadata, batch.values.get(row));
                superstep.ports.emit(self.output.port, late_batch);
            }
        }
    }

    /// Counts the dropped rows whose events are committed.
    pub fn commit(&mut self, superstep: &Superstep) {
        let dropped_count = self.dropped_events.drain(..).filter(|&event| superstep.events[event].is_committed).count();
        if dropped_count > 0 {
            self.stats.nodes[self.node_id].dropped.fetch_add(dropped_count as u64, Relaxed);
        }
    }
}
