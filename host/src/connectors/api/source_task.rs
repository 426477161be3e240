//! Runs a source as a task on the IO threads.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::source_queue::SourceQueue;

/// `read` receives a token that is cancelled when the job stops. Its result finishes `source_queue`.
pub fn spawn_source<F: Future<Output = anyhow::Result<()>> + Send + 'static>(
    source_queue: SourceQueue,
    context: &ConnectorContext,
    read: impl FnOnce(CancellationToken) -> F,
) -> anyhow::Result<()> {
    let (shutdown, monitored_queue) = (CancellationToken::new(), source_queue.clone());
    let read_task = context.io.spawn(read(shutdown.clone()).in_current_span());
    std::thread::Builder::new().name("source".into()).spawn(move || {
        while monitored_queue.sleep_unless_stopping(Duration::from_secs(3600)).is_ok() {}
        shutdown.cancel();
    })?;
    context.io.spawn(async move { source_queue.finish(read_task.await.unwrap_or_else(|panic| Err(panic.into()))) });
    Ok(())
}
