//! Sends one lookup step's requests: individually, on threads that all lookups share, or in groups to a batch queue.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};
use std::task::Waker;
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::connectors::api::lookup::Backend;
use crate::connectors::api::lookup::batch_queue::{BatchQueue, ResultReceiver};
use crate::execution::operator::{Now, Operator};
use crate::operators::lookup::request_scheduler::Attempt;
use crate::operators::lookup::{CompletedAttempt, Lookup};
use crate::panic::convert_panic;
use crate::record::Micros;

/// While requests wait for capacity, responses accumulate for this long, so that one micro-batch takes many.
const RESPONSE_BATCHING_DELAY: Duration = Duration::from_millis(2);
/// Each makes over 100,000 calls a second.
const MAX_THREADS: usize = 8;

/// A runtime of one thread for each core, so that a call's task, connection and socket stay in one cache.
static THREADS: LazyLock<std::io::Result<Vec<Runtime>>> = LazyLock::new(|| {
    let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    (0..count)
        .map(|_| Builder::new_multi_thread().worker_threads(1).thread_name("lookup").enable_all().build())
        .collect()
});

struct LookupDriver {
    lookup: Arc<Lookup>,
    backend: Arc<dyn Backend>,
    now: Now,
}

/// Runs until the guard is dropped, which cancels every call.
pub(super) fn spawn(
    lookup: Arc<Lookup>,
    backend: Arc<dyn Backend>,
    now: &Now,
    pipeline: &Waker,
    io: &tokio::runtime::Handle,
) -> DropGuard {
    let (driver, shutdown) = (Arc::new(LookupDriver { lookup, backend, now: now.clone() }), CancellationToken::new());
    let pipeline = pipeline.clone();
    let dispatcher = async move {
        if let Err(payload) = AssertUnwindSafe(driver.clone().dispatch(pipeline.clone())).catch_unwind().await {
            driver.lookup.fail(convert_panic("the lookup", payload));
            pipeline.wake();
        }
    };
    io.spawn(shutdown.clone().run_until_cancelled_owned(dispatcher).in_current_span());
    shutdown.drop_guard()
}

impl LookupDriver {
    async fn dispatch(self: Arc<Self>, pipeline: Waker) {
        let (mut workers, mut thread_index) = (JoinSet::new(), 0);
        let batch_queue = self.backend.get_batch_queue();
        loop {
            let mut now = (self.now)();
            if let Some(queue) = &batch_queue {
                let attempts = self.lookup.poll_attempts(Vec::new(), now);
                if !attempts.is_empty() {
                    workers.spawn(self.clone().run_batch_worker(queue.clone(), attempts).in_current_span());
                }
            } else {
                while let Some(attempt) = self.lookup.poll_attempt(None, now) {
                    let threads = match &*THREADS {
                        Ok(threads) => threads,
                        Err(cause) => {
                            self.lookup.fail(anyhow::anyhow!("cannot start the lookup threads: {cause}"));
                            return pipeline.wake();
                        }
                    };
                    thread_index = (thread_index + 1) % threads.len();
                    workers
                        .spawn_on(self.clone().run_worker(attempt).in_current_span(), threads[thread_index].handle());
                    now = (self.now)();
                }
            }
            let (is_saturated, status) = (self.lookup.release_responses(), self.lookup.get_status());
            // Suspending a request frees capacity for another record.
            if status.is_ready || (status.has_pending_records && !status.is_full) {
                pipeline.wake_by_ref();
            }
            if is_saturated {
                tokio::time::sleep(RESPONSE_BATCHING_DELAY).await;
            }
            let deadline = self.lookup.get_deadline(now);
            tokio::select! {
                () = self.lookup.notify.notified() => {}
                () = async { tokio::time::sleep(self.get_duration_until(deadline.unwrap_or_default())).await }, if deadline.is_some() => {}
                payload = wait_for_panic(&mut workers) => std::panic::resume_unwind(payload),
            }
        }
    }

    /// Makes one attempt after another, so that freed capacity is used at once.
    async fn run_worker(self: Arc<Self>, first: Attempt) {
        let mut next = Some(first);
        // One timer serves all attempts, since resetting a timer is cheaper than creating one.
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let (started_at, start_instant) = ((self.now)(), tokio::time::Instant::now());
        let mut now = started_at;
        while let Some(attempt) = next {
            let result = if attempt.deadline <= now {
                None
            } else {
                timer.as_mut().reset(start_instant + Duration::from_micros((attempt.deadline - started_at) as u64));
                match select(self.backend.send_request(&attempt.request), timer.as_mut()).await {
                    Either::Left((result, _)) => Some(result),
                    Either::Right(_) => None,
                }
            };
            now = (self.now)();
            next = self.lookup.poll_attempt(Some((attempt, result)), now);
            self.lookup.notify.notify_one();
            // A backend that responds immediately would otherwise monopolize the thread.
            tokio::task::consume_budget().await;
        }
    }

    /// Submits `attempts` in groups, and then those that their results allow, until none is in flight.
    async fn run_batch_worker(self: Arc<Self>, queue: Arc<BatchQueue>, mut attempts: Vec<Attempt>) {
        let mut groups = FuturesUnordered::new();
        loop {
            let mut remaining = attempts.into_iter().peekable();
            while let Some(deadline) = remaining.peek().map(|attempt| attempt.deadline) {
                let attempts: Vec<_> =
                    std::iter::from_fn(|| remaining.next_if(|next| next.deadline == deadline)).map(Some).collect();
                let receiver = queue.submit_group(attempts.iter().flatten().map(|attempt| attempt.request.clone()));
                let deadline = tokio::time::Instant::now() + self.get_duration_until(deadline);
                groups.push(
                    AttemptGroup { pending_count: attempts.len(), attempts, deadline, receiver }.wait_for_results(),
                );
            }
            let (group, completed) = match groups.next().await {
                Some(Ok(progress)) => progress,
                Some(Err(error)) => {
                    self.lookup.fail(error);
                    return self.lookup.notify.notify_one();
                }
                None => return,
            };
            if group.pending_count > 0 {
                groups.push(group.wait_for_results());
            }
            attempts = self.lookup.poll_attempts(completed, (self.now)());
            self.lookup.notify.notify_one();
        }
    }

    fn get_duration_until(&self, time: Micros) -> Duration {
        Duration::from_micros(time.saturating_sub((self.now)()).max(0) as u64)
    }
}

/// Attempts that were submitted together, and have the same deadline.
struct AttemptGroup {
    /// A completed attempt is `None`.
    attempts: Vec<Option<Attempt>>,
    pending_count: usize,
    deadline: tokio::time::Instant,
    receiver: ResultReceiver,
}

impl AttemptGroup {
    /// Returns the attempts that complete next. At the deadline, all pending ones time out.
    async fn wait_for_results(mut self) -> anyhow::Result<(Self, Vec<CompletedAttempt>)> {
        let mut completed = Vec::new();
        match tokio::time::timeout_at(self.deadline, self.receiver.receive_results()).await {
            Ok(results) => {
                let results = results?;
                completed.reserve(results.len());
                for (index, result) in results {
                    completed.extend(self.attempts[index].take().map(|attempt| (attempt, Some(result))));
                }
            }
            Err(_) => completed.extend(self.attempts.drain(..).flatten().map(|attempt| (attempt, None))),
        }
        self.pending_count -= completed.len();
        Ok((self, completed))
    }
}

async fn wait_for_panic(tasks: &mut JoinSet<()>) -> Box<dyn Any + Send> {
    while let Some(result) = tasks.join_next().await {
        if let Some(payload) = result.err().and_then(|error| error.try_into_panic().ok()) {
            return payload;
        }
    }
    std::future::pending().await
}
