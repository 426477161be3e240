//! The requests that wait to be sent in a batch, and the channels that return their results.
//!
//! Requests are submitted and completed in groups, so that they share the cost of locking and of waking a task.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::{Backend, LookupError, LookupRequest, LookupResult};
use crate::connectors::api::context::ConnectorContext;

const MAX_BATCH_BYTES: usize = 4 << 20;

/// Each result has the index of its request in the submitted group.
type IndexedResults = Vec<(usize, LookupResult)>;

/// Receives the results of one group. Dropping it cancels the group's requests.
pub struct ResultReceiver(mpsc::UnboundedReceiver<IndexedResults>);

impl ResultReceiver {
    /// Results arrive in any order, and a request that was sent twice may have two. Call it only while some are pending.
    pub async fn receive_results(&mut self) -> Result<IndexedResults, anyhow::Error> {
        self.0.recv().await.ok_or_else(|| anyhow!("a batch was lost, which is a bug in Eddy"))
    }
}

pub struct QueuedRequest {
    pub request: Arc<LookupRequest>,
    group_index: usize,
    sender: Arc<mpsc::UnboundedSender<IndexedResults>>,
    /// The size of the largest batch that may contain it.
    max_batch_size: usize,
}

#[derive(Default)]
pub struct BatchQueue {
    requests: Mutex<VecDeque<QueuedRequest>>,
    notify: Notify,
    /// The number of tasks in [`Self::take_batch`].
    consumer_count: AtomicUsize,
}

impl BatchQueue {
    /// Makes one attempt at each request.
    pub fn submit_group(&self, requests: impl Iterator<Item = Arc<LookupRequest>>) -> ResultReceiver {
        let (sender, receiver) = mpsc::unbounded_channel();
        let sender = Arc::new(sender);
        self.requests.lock().extend(requests.enumerate().map(|(group_index, request)| QueuedRequest {
            request,
            group_index,
            sender: sender.clone(),
            max_batch_size: usize::MAX,
        }));
        self.notify.notify_one();
        ResultReceiver(receiver)
    }

    /// Waits for a request, and then up to `max_delay` until there are `request_count`. Only one task may call it.
    pub async fn wait_for_requests(&self, request_count: usize, max_delay: Duration) {
        self.wait_for_length(1).await;
        if !max_delay.is_zero() {
            _ = tokio::time::timeout(max_delay, self.wait_for_length(request_count)).await;
        }
    }

    async fn wait_for_length(&self, request_count: usize) {
        while self.requests.lock().len() < request_count {
            self.notify.notified().await;
        }
    }

    /// Waits for a request that is not cancelled, and takes up to `max_size`. Concurrent callers get equal shares.
    pub async fn take_batch(&self, max_size: usize) -> Vec<QueuedRequest> {
        self.consumer_count.fetch_add(1, Relaxed);
        loop {
            // The callers of the previous batch may be about to submit new requests.
            tokio::task::yield_now().await;
            let batch = self.try_take_batch(max_size);
            if !batch.is_empty() {
                self.consumer_count.fetch_sub(1, Relaxed);
                return batch;
            }
            self.notify.notified().await;
        }
    }

    /// Like [`Self::take_batch`], but does not wait.
    pub fn try_take_batch(&self, max_size: usize) -> Vec<QueuedRequest> {
        let mut requests = self.requests.lock();
        let mut max_size = max_size.min(requests.len().div_ceil(self.consumer_count.load(Relaxed).max(1)));
        let (mut batch, mut byte_count) = (Vec::with_capacity(max_size), 0);
        while byte_count < MAX_BATCH_BYTES
            && let Some(next) = requests.pop_front_if(|next| batch.len() < max_size.min(next.max_batch_size))
        {
            if !next.sender.is_closed() {
                (max_size, byte_count) = (max_size.min(next.max_batch_size), byte_count + next.request.size());
                batch.push(next);
            }
        }
        if !requests.is_empty() {
            self.notify.notify_one();
        }
        batch
    }

    pub fn take_all(&self) -> Vec<QueuedRequest> {
        self.requests.lock().drain(..).collect()
    }

    /// Returns `batch` to the front of the queue, to be sent in batches of up to `max_batch_size`.
    pub fn requeue(&self, batch: Vec<QueuedRequest>, max_batch_size: usize) {
        let mut requests = self.requests.lock();
        batch.into_iter().rev().for_each(|queued| requests.push_front(QueuedRequest { max_batch_size, ..queued }));
        self.notify.notify_one();
    }
}

/// Returns each of `results` to the request at the same index of `batch`.
pub fn complete_requests(batch: &[QueuedRequest], results: impl IntoIterator<Item = LookupResult>) {
    let mut results = results.into_iter();
    for group in batch.chunk_by(|left, right| Arc::ptr_eq(&left.sender, &right.sender)) {
        _ = group[0].sender.send(group.iter().map(|queued| queued.group_index).zip(&mut results).collect());
    }
}

pub fn fail_requests(batch: &[QueuedRequest], error: LookupError) {
    complete_requests(batch, batch.iter().map(|_| Err(error.clone())));
}

pub async fn wait_until_all_cancelled(batch: &[QueuedRequest]) {
    for queued in batch {
        queued.sender.closed().await;
    }
}

/// A backend whose tasks consume a [`BatchQueue`]. Dropping it cancels them.
pub struct BatchBackend {
    queue: Arc<BatchQueue>,
    _shutdown: DropGuard,
}

impl BatchBackend {
    pub fn start<F: Future<Output = ()> + Send + 'static>(
        task_count: usize,
        context: &ConnectorContext,
        create_task: impl Fn(Arc<BatchQueue>) -> F,
    ) -> Arc<dyn Backend> {
        let (queue, shutdown) = (Arc::<BatchQueue>::default(), CancellationToken::new());
        for _ in 0..task_count {
            context.io.spawn(shutdown.clone().run_until_cancelled_owned(create_task(queue.clone())).in_current_span());
        }
        Arc::new(Self { queue, _shutdown: shutdown.drop_guard() })
    }
}

impl Backend for BatchBackend {
    fn send_request<'a>(&'a self, request: &'a Arc<LookupRequest>) -> BoxFuture<'a, LookupResult> {
        Box::pin(async move {
            let mut receiver = self.queue.submit_group([request.clone()].into_iter());
            loop {
                if let Some((_, result)) = receiver.receive_results().await.map_err(LookupError::Fatal)?.pop() {
                    return result;
                }
            }
        })
    }

    fn get_batch_queue(&self) -> Option<Arc<BatchQueue>> {
        Some(self.queue.clone())
    }
}
