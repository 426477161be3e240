//! `eventual` feedback: a first-in, first-out queue of controls, which enter a later micro-batch ahead of new input.
//!
//! A full queue applies backpressure to the sources, and never the loop. Controls that new input caused may overfill it by the
//! few micro-batches that are in flight; `on_full` applies only to those that controls caused. The queue is checkpointed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::checkpoint::{OperatorSnapshot, Snapshot, part};
use crate::execution::micro_batch::{MicroBatch, Next};
use crate::execution::operator::{Now, Operator, OperatorStatus};
use crate::functions::api::Functions;
use crate::index::NodeId;
use crate::metrics::counters::Stats;
use crate::operators::feedback::controls::{Feedback, Queued};
use crate::record::{Micros, OwnedBatch, Row, pack};

/// Small enough that a micro-batch can take the queue one batch at a time.
const MAX_BATCH_ROWS: usize = 1024;

pub struct Eventual {
    id: NodeId,
    feedback: Feedback,
    queue: Mutex<Queue>,
    stats: Arc<Stats>,
    now: Now,
}

#[derive(Default)]
struct Queue {
    owned_batches: VecDeque<QueuedBatch>,
    all: QueueSize,
    /// The share of controls that controls caused.
    looped: QueueSize,
}

struct QueuedBatch {
    owned_batch: Arc<OwnedBatch>,
    created_at: Micros,
    all: QueueSize,
    looped: QueueSize,
}

#[derive(Clone, Copy, Default)]
struct QueueSize {
    controls: usize,
    bytes: usize,
}

fn is_looped(row: &Row) -> bool {
    row.round > 1
}

fn count_row_bytes(row: &Row) -> usize {
    row.value.len() + row.key.len() + row.headers.len()
}

impl QueueSize {
    fn from_rows<'a>(rows: impl Iterator<Item = Row<'a>>) -> Self {
        rows.fold(Self::default(), |load, row| Self {
            controls: load.controls + 1,
            bytes: load.bytes + count_row_bytes(&row),
        })
    }
}

impl Queue {
    fn push(&mut self, owned_batch: OwnedBatch, created_at: Micros) {
        let (all, looped) =
            (QueueSize::from_rows(owned_batch.rows()), QueueSize::from_rows(owned_batch.rows().filter(is_looped)));
        for (total, part) in [(&mut self.all, all), (&mut self.looped, looped)] {
            (total.controls, total.bytes) = (total.controls + part.controls, total.bytes + part.bytes);
        }
        if !owned_batch.is_empty() {
            self.owned_batches.push_back(QueuedBatch { owned_batch: Arc::new(owned_batch), created_at, all, looped });
        }
    }

    fn pop(&mut self) -> Option<QueuedBatch> {
        let queued_batch = self.owned_batches.pop_front()?;
        for (total, part) in [(&mut self.all, queued_batch.all), (&mut self.looped, queued_batch.looped)] {
            (total.controls, total.bytes) = (total.controls - part.controls, total.bytes - part.bytes);
        }
        Some(queued_batch)
    }
}

impl Eventual {
    pub fn new(
        id: NodeId,
        feedback: Feedback,
        saved: Option<&OperatorSnapshot>,
        stats: Arc<Stats>,
        now: Now,
    ) -> anyhow::Result<Self> {
        let mut queue = Queue::default();
        let owned_batches: Option<Vec<OwnedBatch>> =
            saved.map(|saved| saved.decode_part(part::FEEDBACK_QUEUE)).transpose()?.flatten();
        owned_batches.into_iter().flatten().for_each(|owned_batch| queue.push(owned_batch, now()));
        Ok(Self { id, feedback, queue: Mutex::new(queue), stats, now })
    }

    fn enqueue(&self, owned_batches: Vec<OwnedBatch>, created_at: Micros) -> anyhow::Result<()> {
        let mut queue = self.queue.lock();
        owned_batches.into_iter().for_each(|owned_batch| queue.push(owned_batch, created_at));
        if self.feedback.exceeds_limits(queue.looped.controls, queue.looped.bytes) {
            let before = std::mem::take(&mut *queue);
            let looped =
                before.owned_batches.iter().flat_map(|queued_batch| queued_batch.owned_batch.rows()).filter(is_looped);
            let queued: Vec<_> = looped.map(|row| Queued { key: row.key, bytes: count_row_bytes(&row) }).collect();
            let mut is_retained = self.feedback.select_retained(&queued)?.into_iter();
            for QueuedBatch { owned_batch, created_at, .. } in &before.owned_batches {
                let mut retained = OwnedBatch::new(owned_batch.format().clone());
                owned_batch
                    .rows()
                    .filter(|row| !is_looped(row) || is_retained.next() == Some(true))
                    .for_each(|row| retained.push(&row));
                queue.push(retained, *created_at);
            }
            self.feedback.record_dropped(&self.stats.nodes[self.id], before.all.controls - queue.all.controls);
        }
        self.stats.nodes[self.id].waiting.store(queue.all.controls as u64, Relaxed);
        Ok(())
    }
}

impl Operator for Eventual {
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next> {
        let (ports, mut context) = micro_batch.split_context(functions);
        let mut owned_batches = Vec::new();
        for batch in self.feedback.create_controls(ports, &mut context)? {
            for (metadata, value) in batch.iter() {
                if owned_batches.last().is_some_and(|last: &OwnedBatch| last.len() == MAX_BATCH_ROWS) {
                    owned_batches.push(OwnedBatch::new(batch.format.clone()));
                }
                OwnedBatch::append(&mut owned_batches, &batch.format, &context.arena.row(metadata, value));
            }
        }
        if !owned_batches.is_empty() {
            let created_at = (self.now)();
            micro_batch.on_complete(move |_| self.enqueue(owned_batches, created_at));
        }
        Ok(Next::Done)
    }

    fn get_status(&self) -> OperatorStatus {
        let QueueSize { controls, bytes } = self.queue.lock().all;
        let is_full = self.feedback.exceeds_limits(controls + 1, bytes);
        OperatorStatus { is_ready: controls > 0, is_loop: true, is_full, ..OperatorStatus::default() }
    }

    fn add_ready_rows(&self, micro_batch: &mut MicroBatch, rows: usize) {
        let (mut queue, mut taken) = (self.queue.lock(), 0);
        while taken < rows.max(MAX_BATCH_ROWS)
            && let Some(QueuedBatch { owned_batch, created_at, all, .. }) = queue.pop()
        {
            taken += all.controls;
            micro_batch.ports.emit(
                self.feedback.node.outputs[0],
                Arc::unwrap_or_clone(owned_batch).into_batch(&mut micro_batch.arena),
            );
            let (stats, id) = (self.stats.clone(), self.id);
            micro_batch.on_complete(move |completion| {
                stats.nodes[id].latency.record(completion.now - created_at, all.controls);
                Ok(())
            });
        }
        self.stats.nodes[self.id].waiting.store(queue.all.controls as u64, Relaxed);
    }

    fn get_oldest_time(&self) -> Option<Micros> {
        self.queue
            .lock()
            .owned_batches
            .iter()
            .filter_map(|queued_batch| queued_batch.owned_batch.get_oldest_time())
            .min()
    }

    fn save(self: Arc<Self>, snapshot: &mut Snapshot) {
        let (queue, name) = (self.queue.lock(), &self.feedback.node.name);
        let owned_batches: Vec<_> =
            queue.owned_batches.iter().map(|queued_batch| queued_batch.owned_batch.clone()).collect();
        snapshot.add_retained_count(name, queue.all.controls);
        snapshot.save_later(name, part::FEEDBACK_QUEUE, move |_| Ok(pack(&owned_batches)));
    }
}
