//! Sends many requests in one round trip, over a few connections.
//!
//! A batch takes the queued requests, and never waits for more. One request must not fail the others, so batches grow
//! only while they are fast, and one that fails or times out is split and retried.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::batch_queue::{
    BatchBackend, BatchQueue, QueuedRequest, complete_requests, fail_requests, wait_until_all_cancelled,
};
use super::{Backend, LookupError, LookupRequest, LookupResponse};
use crate::connectors::api::context::ConnectorContext;
use crate::io::retry::ConnectorError;

const INITIAL_BATCH_REQUESTS: usize = 16;
const MAX_BATCH_REQUESTS: usize = 512;

/// A service that takes batches.
pub trait BatchService: Send + Sync + 'static {
    type Connection: Send + Sync;

    /// Rejects a request that cannot be sent.
    fn validate_request(&self, request: &LookupRequest) -> Result<(), String>;

    fn connect(&self) -> impl Future<Output = Result<Self::Connection, ConnectorError>> + Send;

    fn is_closed(connection: &Self::Connection) -> bool;

    /// Returns one result for each request.
    fn send_batch(
        &self,
        connection: &mut Self::Connection,
        requests: &[Arc<LookupRequest>],
    ) -> impl Future<Output = Result<Vec<Result<LookupResponse, LookupError>>, BatchError>> + Send;

    /// Cancels the batch in flight on `connection`, and closes it.
    fn cancel_batch(&self, connection: Self::Connection) -> impl Future<Output = ()> + Send;
}

/// The failure of a whole batch.
pub enum BatchError {
    /// The service rejected one of its requests, which failed the others too.
    Rejected(String),
    Transient(String),
    Fatal(String),
}

pub struct Batcher<S> {
    service: S,
    /// A slower batch is cancelled, while its requests still have time to be sent individually.
    batch_timeout: Duration,
}

impl<S: BatchService> Batcher<S> {
    pub fn start(service: S, connections: usize, timeout: Duration, context: &ConnectorContext) -> Arc<dyn Backend> {
        let batcher = Arc::new(Self { service, batch_timeout: timeout / 4 });
        BatchBackend::start(connections, context, |queue| batcher.clone().run_connection(queue))
    }

    /// Sends batches on one connection, and reconnects when needed.
    async fn run_connection(self: Arc<Self>, queue: Arc<BatchQueue>) {
        let (mut idle_connection, mut batch_size) = (None, INITIAL_BATCH_REQUESTS);
        loop {
            let mut batch = self.reject_invalid_requests(queue.take_batch(batch_size).await);
            if batch.is_empty() {
                continue;
            }
            let mut connection = match idle_connection.take().filter(|connection| !S::is_closed(connection)) {
                Some(connection) => connection,
                None => match self.service.connect().await {
                    Ok(connection) => connection,
                    Err(ConnectorError::Transient { cause, .. }) => {
                        batch.extend(self.reject_invalid_requests(queue.take_all()));
                        fail_requests(&batch, LookupError::outage(cause));
                        continue;
                    }
                    Err(ConnectorError::Fatal(error)) => {
                        fail_requests(&batch, LookupError::Fatal(error));
                        continue;
                    }
                },
            };
            let requests: Vec<_> = batch.iter().map(|queued| queued.request.clone()).collect();
            let (started_at, count) = (Instant::now(), requests.len());
            let result = tokio::select! {
                biased;
                result = self.service.send_batch(&mut connection, &requests) => Some(result),
                () = wait_until_all_cancelled(&batch) => None,
                () = tokio::time::sleep(self.batch_timeout), if count > 1 => None,
            };
            let Some(result) = result else {
                // At most two more splits, so that the other requests complete within half of their timeout.
                queue.requeue(batch, if count > MAX_BATCH_REQUESTS.isqrt() { count.isqrt() } else { 1 });
                batch_size = (batch_size / 2).max(INITIAL_BATCH_REQUESTS / 2);
                self.service.cancel_batch(connection).await;
                continue;
            };
            idle_connection = Some(connection);
            if count == batch_size && started_at.elapsed() < self.batch_timeout / 2 {
                batch_size = MAX_BATCH_REQUESTS.min(2 * batch_size);
            }
            match result {
                Ok(results) => complete_requests(&batch, results),
                Err(BatchError::Rejected(_)) if count > 1 => queue.requeue(batch, count.div_ceil(4)),
                Err(BatchError::Rejected(cause)) => fail_requests(&batch, LookupError::Rejected(cause)),
                Err(BatchError::Transient(cause)) => {
                    idle_connection = None;
                    fail_requests(&batch, LookupError::transient(cause));
                }
                Err(BatchError::Fatal(cause)) => fail_requests(&batch, LookupError::Fatal(anyhow!(cause))),
            }
        }
    }

    /// Returns the valid requests.
    fn reject_invalid_requests(&self, mut batch: Vec<QueuedRequest>) -> Vec<QueuedRequest> {
        batch.retain(|queued| {
            let Err(cause) = self.service.validate_request(&queued.request) else { return true };
            complete_requests(std::slice::from_ref(queued), [Err(LookupError::Invalid(cause))]);
            false
        });
        batch
    }
}
