//! Commits each checkpoint's offsets to the consumer group. Commits are sequential, so offsets never go backwards. A
//! failure is only logged.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};

use super::offsets::Offsets;
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::kafka::consumer::Consumer;
use crate::connectors::kafka::partition::Partition;

/// How long the end of a job waits for its last commit.
const FINAL_COMMIT_TIMEOUT: Duration = Duration::from_secs(1);
/// Sinks may request a hundred checkpoints a second, which no lag monitor needs.
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(200);

pub struct OffsetCommitter {
    shared: Arc<SharedState>,
    source_queue: SourceQueue,
    has_finished: AtomicBool,
}

#[derive(Default)]
struct SharedState {
    state: Mutex<CommitState>,
    changed: Condvar,
}

#[derive(Default)]
struct CommitState {
    latest_offsets: Option<Offsets>,
    /// Whether no commit of `latest_offsets` has been attempted.
    is_pending: bool,
    is_urgent: bool,
}

impl OffsetCommitter {
    /// Its thread ends soon after it is dropped.
    pub fn spawn(consumer: Arc<Consumer>, node: &str, source_queue: SourceQueue) -> std::io::Result<Arc<Self>> {
        let committer = Arc::new(Self { shared: Arc::default(), source_queue, has_finished: AtomicBool::new(false) });
        let (shared, node, span) = (Arc::downgrade(&committer.shared), node.to_owned(), tracing::Span::current());
        let run = move || span.in_scope(|| run_commit_loop(&shared, &consumer, &node));
        std::thread::Builder::new().name("kafka-commits".into()).spawn(run)?;
        Ok(committer)
    }

    pub fn mark_finished(&self) {
        self.has_finished.store(true, Ordering::Relaxed);
    }

    /// Queues a commit. It blocks, up to `FINAL_COMMIT_TIMEOUT`, only after reading has ended, since the process may
    /// then exit.
    pub fn request_commit(&self, offsets: Offsets) {
        let mut state = self.shared.state.lock();
        let is_new = state.latest_offsets.as_ref() != Some(&offsets);
        (state.latest_offsets, state.is_pending) = (Some(offsets), state.is_pending || is_new);
        let was_urgent = state.is_urgent;
        state.is_urgent = self.has_finished.load(Ordering::Relaxed) || self.source_queue.is_stopping();
        self.shared.changed.notify_all();
        if state.is_urgent && (is_new || !was_urgent) {
            self.shared.changed.wait_while_for(&mut state, |state| state.is_pending, FINAL_COMMIT_TIMEOUT);
        }
    }
}

fn run_commit_loop(shared: &Weak<SharedState>, consumer: &Consumer, node: &str) {
    let mut is_failing = false;
    while let Some(shared) = shared.upgrade() {
        let mut state = shared.state.lock();
        shared.changed.wait_while_for(&mut state, |state| !state.is_pending, Duration::from_secs(2));
        let Some(offsets) = state.latest_offsets.clone().filter(|_| state.is_pending || is_failing) else { continue };
        drop(state);
        let list =
            Partition::build_list(offsets.next.iter().map(|(partition, &next)| (partition, Offset::Offset(next))));
        let result = if list.count() == 0 { Ok(()) } else { consumer.client.commit(&list, CommitMode::Sync) };
        if let (Err(error), false) = (&result, is_failing) {
            tracing::warn!("{node}: the group's offsets are behind, though the checkpoint's are not: {error}");
        }
        is_failing = result.is_err();
        let mut state = shared.state.lock();
        state.is_pending = state.latest_offsets != Some(offsets);
        shared.changed.notify_all();
        shared.changed.wait_while_for(&mut state, |state| !state.is_urgent, MIN_COMMIT_INTERVAL);
    }
}
