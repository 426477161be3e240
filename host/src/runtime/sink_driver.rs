//! Sends one sink's batches to its writer, and retries for as long as an outage lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::pipeline::Pipeline;
use crate::config::Period;
use crate::connectors::api::sink::{WriteBatch, WriteResult};
use crate::io::retry::{ConnectorError, RetryLoop};
use crate::operators::sink::Sink;
use crate::panic::catch_panic;
use crate::record::Micros;

/// An attempt that takes longer counts as an outage, although it continues.
const SLOW_RESPONSE_THRESHOLD: Period = Period::millis(10_000);

enum Completion {
    Sent(Vec<Arc<WriteBatch>>, WriteResult),
    Committed(Vec<u8>),
}

/// Starts a thread that runs until `shutdown` is cancelled, and ends once none of its writes is in flight.
pub(super) fn spawn(
    sink: Arc<Sink>,
    pipeline: Arc<Pipeline>,
    io: tokio::runtime::Handle,
    shutdown: CancellationToken,
) -> std::io::Result<std::thread::JoinHandle<()>> {
    let (span, weak_pipeline, token) = (tracing::Span::current(), Arc::downgrade(&pipeline), shutdown.clone());
    let is_cancelled = move || token.is_cancelled() || weak_pipeline.upgrade().is_none_or(|it| it.is_overdue());
    sink.writer.set_cancellation(Arc::new(is_cancelled));
    std::thread::Builder::new().name("sink".into()).spawn(move || {
        let _entered = span.enter();
        let delivery =
            || io.block_on(shutdown.run_until_cancelled(run_delivery_loop(&sink, &pipeline))).map_or(Ok(()), Err);
        catch_panic("the sink", delivery).unwrap_or_else(|error| pipeline.fail(error.context(sink.node.name.clone())));
        sink.writer.abort_prepared();
    })
}

/// Returns only with the error that stops the job.
async fn run_delivery_loop(sink: &Sink, pipeline: &Pipeline) -> anyhow::Error {
    let mut in_flight = FuturesUnordered::<BoxFuture<anyhow::Result<Completion>>>::new();
    let mut is_committing = false;
    loop {
        while let Some(write_batches) = sink.take_next_send((pipeline.now)()) {
            in_flight.push(Box::pin(async move {
                let write_result = retry_until_done(sink, pipeline, || sink.writer.send(&write_batches)).await?;
                Ok(Completion::Sent(write_batches, write_result))
            }));
        }
        if let Some(write_batches) = sink.take_next_prepare() {
            sink.writer.prepare(&write_batches);
        }
        if let Some(committable) = sink.get_uncommitted().filter(|_| !is_committing) {
            is_committing = true;
            in_flight.push(Box::pin(async move {
                retry_until_done(sink, pipeline, || sink.writer.commit(&committable)).await?;
                Ok(Completion::Committed(committable))
            }));
        }
        let wait = sink
            .get_deadline()
            .map(|deadline| Duration::from_micros(deadline.saturating_sub((pipeline.now)()).clamp(0, 1 << 40) as u64));
        tokio::select! {
            biased;
            Some(completion) = in_flight.next() => match completion {
                Ok(Completion::Sent(write_batches, write_result)) => sink.acknowledge(&write_batches, write_result),
                Ok(Completion::Committed(committable)) => {
                    is_committing = false;
                    sink.record_committed(&committable);
                }
                Err(error) => return error,
            },
            () = sink.notify.notified() => {}
            () = async { tokio::time::sleep(wait.unwrap_or_default()).await }, if wait.is_some() => {}
        }
        // A writer that blocks is never pending, so this is the cancellation point.
        tokio::task::yield_now().await;
    }
}

async fn retry_until_done<'a, T>(
    sink: &Sink,
    pipeline: &Pipeline,
    attempt: impl Fn() -> BoxFuture<'a, Result<T, ConnectorError>>,
) -> anyhow::Result<T> {
    let (stats, has_failed) = (&pipeline.stats.nodes[sink.id], AtomicBool::new(false));
    let record_failure = |cause: String, failed_at: Micros| {
        has_failed.store(true, Relaxed);
        stats.outage.lock().record_failure(cause, failed_at);
    };
    let monitored_attempt = || async {
        let (mut response, started_at) = (attempt(), (pipeline.now)());
        let result = match tokio::time::timeout(SLOW_RESPONSE_THRESHOLD.0, &mut response).await {
            Ok(result) => result,
            Err(_) => {
                record_failure(format!("no response for over {SLOW_RESPONSE_THRESHOLD}"), started_at);
                response.await
            }
        };
        match &result {
            Err(ConnectorError::Transient { cause, .. }) => {
                stats.retries.fetch_add(1, Relaxed);
                record_failure(cause.clone(), started_at);
            }
            Ok(_) if has_failed.load(Relaxed) => stats.outage.lock().record_recovery((pipeline.now)()),
            _ => {}
        }
        result
    };
    RetryLoop::new(sink.protocol.retry).with_logging(&sink.node.name, "delivering").run(monitored_attempt).await
}
