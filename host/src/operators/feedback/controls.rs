//! What both kinds of feedback share: creating controls, and the overflow policy when a loop creates too many.
//!
//! If `when` or `convert` fails, or a control would pass `max_rounds`, the watched output is still emitted and the feedback
//! node emits an error record.

use std::sync::Arc;

use anyhow::bail;
use smallvec::SmallVec;

use crate::config::tables::{OnFull, Queue};
use crate::execution::error_record::Errors;
use crate::execution::micro_batch::{MicroBatch, Next, OperatorContext};
use crate::execution::operator::Operator;
use crate::functions::api::Functions;
use crate::operators::convert;
use crate::plan;
use crate::plan::Node;
use crate::record::{Batch, Ports};

pub struct Feedback {
    pub node: Node,
    pub plan: plan::Feedback,
}

/// A queued control, as the queue's limits see it.
pub struct Queued<'a> {
    pub key: &'a [u8],
    pub bytes: usize,
}

impl Feedback {
    pub fn new(node: &Node, feedback: &plan::Feedback) -> Self {
        Self { node: node.clone(), plan: feedback.clone() }
    }

    /// Creates the controls for the watched rows, with their round incremented.
    pub fn create_controls(
        &self,
        ports: &mut Ports,
        context: &mut OperatorContext,
    ) -> anyhow::Result<SmallVec<[Batch; 1]>> {
        let mut selected: SmallVec<[Arc<Batch>; 1]> = ports.all(&self.node.inputs).cloned().collect();
        let mut errors = Errors::default();
        if let Some(when) = self.plan.when.as_ref().filter(|_| !selected.is_empty()) {
            selected = convert::filter_batches(when, &selected, context, &mut errors)?.into();
            std::mem::take(&mut errors).emit(&self.node, context.arena, ports);
        }
        let max_rounds = self.plan.queue.max_rounds.get();
        for (index, batch) in selected.iter_mut().enumerate() {
            if batch.row_metadata.iter().any(|metadata| metadata.round >= max_rounds) {
                let (exhausted, fresh): (Vec<_>, Vec<_>) =
                    (0..batch.len()).partition(|&row| batch.row_metadata[row].round >= max_rounds);
                let cause = format!("it would go round the loop more than {max_rounds} times (max_rounds)");
                exhausted.into_iter().for_each(|row| errors.add_row(batch, (index, row), None, cause.clone()));
                *batch = batch.select(fresh.into_iter()).into();
            }
        }
        // Errors are sorted by row index, which removing rows has shifted, so these are emitted separately.
        std::mem::take(&mut errors).emit(&self.node, context.arena, ports);
        let mut controls = match &self.plan.convert {
            _ if selected.is_empty() => SmallVec::new(),
            Some(binding) => {
                convert::call_function(binding, None, selected.iter(), context, &mut errors)?.into_batches()
            }
            None => convert::merge_batches(selected.into_vec()).into_iter().map(Arc::unwrap_or_clone).collect(),
        };
        controls.iter_mut().flat_map(|batch| &mut batch.row_metadata).for_each(|metadata| metadata.round += 1);
        errors.emit(&self.node, context.arena, ports);
        Ok(controls)
    }

    pub fn exceeds_limits(&self, controls: usize, bytes: usize) -> bool {
        controls > self.plan.queue.capacity.get() || bytes > self.plan.queue.max_bytes.bytes()
    }

    /// Returns whether each control of an overfull queue is retained, according to `on_full`.
    pub fn select_retained(&self, queued: &[Queued]) -> anyhow::Result<Vec<bool>> {
        let Queue { capacity, max_bytes, on_full, .. } = self.plan.queue;
        let mut is_retained = vec![false; queued.len()];
        let (mut seen, mut controls, mut bytes) = (foldhash::HashSet::default(), 0, 0);
        for (is_retained, control) in is_retained.iter_mut().zip(queued).rev() {
            if on_full == OnFull::KeepLatest && !seen.insert(control.key) {
                continue;
            }
            (controls, bytes) = (controls + 1, bytes + control.bytes);
            match on_full {
                _ if !self.exceeds_limits(controls, bytes) => *is_retained = true,
                OnFull::DropOldest => break,
                OnFull::Fail | OnFull::KeepLatest => bail!(
                    "the loop `{}` overfilled its queue (capacity = {capacity}, max_bytes = {max_bytes}); \
                     raise the limit, or choose another `on_full`",
                    self.node.name
                ),
            }
        }
        Ok(is_retained)
    }

    /// Counts dropped controls, and logs at each doubling of the count.
    pub fn record_dropped(&self, stats: &crate::metrics::counters::NodeStats, dropped: usize) {
        let before = stats.dropped.fetch_add(dropped as u64, std::sync::atomic::Ordering::Relaxed);
        let total = before + dropped as u64;
        if total.checked_ilog2() != before.checked_ilog2() {
            tracing::warn!("{}: the queue is full; `on_full` has dropped {total} controls so far", self.node.name);
        }
    }
}

/// `next-record` feedback to a step that is not upstream of what it watches. There is no cycle, so its controls
/// continue in the same micro-batch.
impl Operator for Feedback {
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next> {
        let (ports, mut context) = micro_batch.split_context(functions);
        for controls in self.create_controls(ports, &mut context)? {
            ports.emit(self.node.outputs[0], controls);
        }
        Ok(Next::Done)
    }
}
