//! Health probes and metrics, for the server and for `eddy run --metrics`.

use std::net::SocketAddr;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::api_error::ApiError;
use super::listen;
use crate::io::listener::Listener;
use crate::runtime::{JobMetrics, METRICS_CONTENT_TYPE, Report, render_metrics};

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It is")))]
pub(super) async fn health() -> &'static str {
    "ok\n"
}

pub(super) fn readiness(is_ready: bool) -> Response {
    if is_ready { "ready\n".into_response() } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n").into_response() }
}

/// `gather` may wait for a checkpoint.
pub(super) async fn metrics(gather: impl FnOnce() -> Vec<JobMetrics> + Send + 'static) -> Result<Response, ApiError> {
    let text = tokio::task::spawn_blocking(|| render_metrics(gather())).await?;
    Ok(([(header::CONTENT_TYPE, METRICS_CONTENT_TYPE)], text).into_response())
}

/// Serves the probes and the metrics of one job, which is ready once it has a report. Returns the URL.
pub fn serve_metrics(
    address: SocketAddr,
    report: impl Fn() -> Option<Report> + Clone + Send + Sync + 'static,
    io: &tokio::runtime::Handle,
) -> anyhow::Result<String> {
    let (listener, probe) = (Listener::bind("metrics", address, None, io)?, report.clone());
    let url = listen::format_local_url(listener.local_address, false);
    let of_job =
        |it: Report| JobMetrics { name: it.job.clone(), state: "running".into(), restarts: 0, report: Some(it) };
    let gather = move || report().into_iter().map(of_job).collect();
    let router = Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(move || std::future::ready(readiness(probe().is_some()))))
        .route("/metrics", get(move || metrics(gather)));
    listen::spawn_server(listener, router, io);
    Ok(url)
}
