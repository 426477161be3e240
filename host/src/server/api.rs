//! The routes. Each one's first comment is its summary in the OpenAPI document.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router, middleware};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

use super::api_error::{ApiError, Rejection, invalid};
use super::guard::Guard;
use super::jobs::Jobs;
use super::key_state::KeyStateQuery;
use super::polled_taps::PolledTaps;
use super::tap::{TapOptions, TapReader};
use super::update::UpdateOptions;
use super::version::Version;
use super::wire::{
    Checked, ErrorReply, JobStatus, JobSummary, KeyState, LogLine, OpenedTap, PluginInfo, Replayed, Restored,
    RollbackRequest, Sample, Submission, Updated,
};
use super::{guard, monitor, page};
use crate::config::{Period, Size};
use crate::functions::wasm::Sandbox;
use crate::metrics::tap::TapEvent;
use crate::runtime::{JobMetrics, SavepointInfo};

/// The maximum size of a request body, and the timeout for reading it.
const JSON_LIMITS: (Size, Duration) = (Size::mib(16), Duration::from_secs(30));
const UPLOAD_LIMITS: (Size, Duration) = (Sandbox::MAX_PLUGIN_SIZE, Duration::from_secs(300));
const MAX_CONCURRENT_UPLOADS: usize = 2;
const MAX_OPEN_TAPS: usize = 32;

#[derive(Clone)]
struct Api {
    jobs: Arc<Jobs>,
    uploads: Arc<Semaphore>,
    taps: Arc<Semaphore>,
    polled_taps: Arc<PolledTaps>,
}

type Reply<T> = Result<Json<T>, ApiError>;

pub(super) fn router(jobs: Arc<Jobs>, guard: Guard) -> Router {
    let (uploads, taps) = (Semaphore::new(MAX_CONCURRENT_UPLOADS).into(), Semaphore::new(MAX_OPEN_TAPS).into());
    page::router()
        .route("/metrics", get(metrics))
        .route("/api/openapi.json", get(openapi))
        .route("/api/plugins", get(list_plugins))
        .route("/api/plugins/{name}", put(upload_plugin).delete(remove_plugin))
        .route("/api/check", post(check_job))
        .route("/api/jobs", get(list_jobs).post(submit))
        .route("/api/jobs/{name}", get(status).put(update).delete(remove))
        .route("/api/jobs/{name}/pause", post(pause))
        .route("/api/jobs/{name}/resume", post(resume))
        .route("/api/jobs/{name}/rollback", post(rollback))
        .route("/api/jobs/{name}/savepoints", get(list_savepoints))
        .route("/api/jobs/{name}/savepoints/{savepoint}", put(create_savepoint).delete(delete_savepoint))
        .route("/api/jobs/{name}/savepoints/{savepoint}/restore", post(restore_savepoint))
        .route("/api/jobs/{name}/logs", get(logs))
        .route("/api/jobs/{name}/history", get(history))
        .route("/api/jobs/{name}/tap", get(tap))
        .route("/api/jobs/{name}/taps", post(open_polled_tap))
        .route("/api/taps/{id}", get(poll_tap).delete(close_tap))
        .route("/api/jobs/{name}/state", get(get_key_state))
        .route("/api/jobs/{name}/replay", post(replay_errors))
        .fallback(async || Rejection(StatusCode::NOT_FOUND, "there is no such route".to_owned()))
        // It covers all that is above it, and only the probes come after.
        .layer(middleware::from_fn_with_state(guard, guard::admit))
        .route("/healthz", get(monitor::health))
        .route("/readyz", get(ready))
        .with_state(Api { jobs, uploads, taps, polled_taps: Arc::default() })
}

impl Api {
    /// `work` completes even if the client disconnects.
    async fn blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(&Jobs) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        Ok(tokio::task::spawn_blocking(move || work(&self.jobs)).await??)
    }

    async fn open_tap(self, job_name: String, options: TapOptions) -> Result<TapReader, ApiError> {
        let too_many = |_| Rejection(StatusCode::TOO_MANY_REQUESTS, format!("{MAX_OPEN_TAPS} taps are open already"));
        let permit = self.taps.clone().try_acquire_owned().map_err(too_many)?;
        self.blocking(move |jobs| TapReader::open(&jobs.get(&job_name)?, options, permit)).await
    }
}

async fn read(body: Body, (size, time): (Size, Duration)) -> Result<Bytes, Rejection> {
    let too_large = || Rejection(StatusCode::PAYLOAD_TOO_LARGE, format!("the request is larger than {size}"));
    if body.size_hint().lower() > size.0 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(time, axum::body::to_bytes(body, size.bytes())).await;
    let too_slow = |_| Rejection(StatusCode::REQUEST_TIMEOUT, format!("the request took over {}", Period(time)));
    read.map_err(too_slow)?.map_err(|_| too_large())
}

async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Rejection> {
    let bytes = read(body, JSON_LIMITS).await?;
    let parsed = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes });
    parsed.map_err(|cause| Rejection(StatusCode::BAD_REQUEST, format!("the request is not the right JSON: {cause}")))
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Eddy", description = "The API of `eddy serve`. A rejected request has a status from 400 to 499, and an `ErrorReply`."),
    paths(monitor::health, ready, metrics, openapi, list_plugins, upload_plugin, remove_plugin, list_jobs, submit, status,
          update, remove, pause, resume, rollback, list_savepoints, create_savepoint, delete_savepoint,
          restore_savepoint, logs, history, tap, open_polled_tap, poll_tap, close_tap, get_key_state, replay_errors,
          check_job),
    components(schemas(ErrorReply)),
    security(("token" = []))
)]
struct Description;

/// This document
#[utoipa::path(get, path = "/api/openapi.json", responses((status = 200, body = Object)))]
async fn openapi() -> Json<utoipa::openapi::OpenApi> {
    let mut document = Description::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    Json(document)
}

/// Whether every job has been started, and the server is not stopping
#[utoipa::path(get, path = "/readyz", security(()),
    responses((status = 200, description = "Ready"), (status = 503, description = "Not ready")))]
async fn ready(State(api): State<Api>) -> Response {
    monitor::readiness(api.jobs.is_ready())
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics",
    responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
async fn metrics(State(api): State<Api>) -> Result<Response, ApiError> {
    let of_job = |(JobSummary { name, state, restarts, .. }, report)| JobMetrics {
        name,
        state: state.to_string(),
        restarts,
        report,
    };
    monitor::metrics(move || api.jobs.list().iter().map(|job| of_job(job.get_summary())).collect()).await
}

/// List the uploaded plugins
#[utoipa::path(get, path = "/api/plugins", responses((status = 200, body = Vec<PluginInfo>)))]
async fn list_plugins(State(api): State<Api>) -> Reply<Vec<PluginInfo>> {
    api.blocking(|jobs| Ok(jobs.plugins())).await.map(Json)
}

/// Validate, compile and store a plugin as `name@version`
#[utoipa::path(put, path = "/api/plugins/{name}", params(("name" = String, Path)),
    request_body(content_type = "application/wasm"),
    responses((status = 200, body = PluginInfo), (status = "4XX", body = ErrorReply)))]
async fn upload_plugin(State(api): State<Api>, Path(name): Path<String>, body: Body) -> Reply<PluginInfo> {
    let permit = api.uploads.clone().acquire_owned().await?;
    let wasm = read(body, UPLOAD_LIMITS).await?;
    api.blocking(move |jobs| jobs.host.plugins.upload(&name, &wasm).inspect(|_| drop(permit))).await.map(Json)
}

/// Remove a plugin that no job uses
#[utoipa::path(delete, path = "/api/plugins/{name}", params(("name" = String, Path)),
    responses((status = 204, description = "Removed"), (status = "4XX", body = ErrorReply)))]
async fn remove_plugin(State(api): State<Api>, Path(name): Path<String>) -> Result<StatusCode, ApiError> {
    api.blocking(move |jobs| jobs.remove_plugin(&name)).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the jobs
#[utoipa::path(get, path = "/api/jobs", responses((status = 200, body = Vec<JobSummary>)))]
async fn list_jobs(State(api): State<Api>) -> Reply<Vec<JobSummary>> {
    api.blocking(|jobs| Ok(jobs.list().iter().map(|job| job.get_summary().0).collect())).await.map(Json)
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct SubmitOptions {
    /// Start from the savepoint at this absolute path, in an allowed directory.
    from_savepoint: Option<String>,
}

/// Check a job's settings and plugins, and start nothing
#[utoipa::path(post, path = "/api/check", request_body = Submission,
    responses((status = 200, body = Checked), (status = "4XX", body = ErrorReply)))]
async fn check_job(State(api): State<Api>, body: Body) -> Reply<Checked> {
    let submission = read_json(body).await?;
    let compiled_job = api.blocking(|jobs| jobs.check(submission, None)).await?;
    Ok(Json(Checked { name: compiled_job.job.name.clone(), graph: Version::new(1, &compiled_job).graph }))
}

/// Check a new job and start it
#[utoipa::path(post, path = "/api/jobs", params(SubmitOptions), request_body = Submission,
    responses((status = 201, body = JobStatus), (status = "4XX", body = ErrorReply)))]
async fn submit(
    State(api): State<Api>,
    Query(options): Query<SubmitOptions>,
    body: Body,
) -> Result<(StatusCode, Json<JobStatus>), ApiError> {
    let submission = read_json(body).await?;
    Ok((StatusCode::CREATED, Json(api.blocking(|jobs| jobs.submit(submission, options.from_savepoint)).await?)))
}

/// A job's state, graph, watermarks and metrics
#[utoipa::path(get, path = "/api/jobs/{name}", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus), (status = "4XX", body = ErrorReply)))]
async fn status(State(api): State<Api>, Path(name): Path<String>) -> Reply<JobStatus> {
    api.blocking(move |jobs| Ok(jobs.get(&name)?.get_status())).await.map(Json)
}

/// Replace a job with a new version, keeping its state
#[utoipa::path(put, path = "/api/jobs/{name}", params(("name" = String, Path), UpdateOptions), request_body = Submission,
    responses((status = 200, body = Updated), (status = "4XX", body = ErrorReply)))]
async fn update(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(options): Query<UpdateOptions>,
    body: Body,
) -> Reply<Updated> {
    let submission = read_json(body).await?;
    api.blocking(move |jobs| jobs.update(&name, submission, options)).await.map(Json)
}

/// Return to the previous version, with the present state or that of the last update
#[utoipa::path(post, path = "/api/jobs/{name}/rollback", params(("name" = String, Path), UpdateOptions),
    request_body = Option<RollbackRequest>,
    responses((status = 200, body = Updated), (status = "4XX", body = ErrorReply)))]
async fn rollback(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(options): Query<UpdateOptions>,
    body: Body,
) -> Reply<Updated> {
    let request: RollbackRequest = read_json(body).await?;
    api.blocking(move |jobs| jobs.rollback(&name, request, options)).await.map(Json)
}

/// List a job's savepoints, oldest first
#[utoipa::path(get, path = "/api/jobs/{name}/savepoints", params(("name" = String, Path)),
    responses((status = 200, body = Vec<SavepointInfo>), (status = "4XX", body = ErrorReply)))]
async fn list_savepoints(State(api): State<Api>, Path(name): Path<String>) -> Reply<Vec<SavepointInfo>> {
    api.blocking(move |jobs| jobs.list_savepoints(&name)).await.map(Json)
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Path)]
struct SavepointPath {
    name: String,
    savepoint: String,
}

/// Take a checkpoint, and keep it under a name. The status is 409 if the name is in use
#[utoipa::path(put, path = "/api/jobs/{name}/savepoints/{savepoint}", params(SavepointPath),
    responses((status = 201, body = SavepointInfo), (status = "4XX", body = ErrorReply)))]
async fn create_savepoint(
    State(api): State<Api>,
    Path(path): Path<SavepointPath>,
) -> Result<(StatusCode, Json<SavepointInfo>), ApiError> {
    let info = api.blocking(move |jobs| jobs.create_savepoint(&path.name, &path.savepoint)).await?;
    Ok((StatusCode::CREATED, Json(info)))
}

/// Delete a savepoint
#[utoipa::path(delete, path = "/api/jobs/{name}/savepoints/{savepoint}", params(SavepointPath),
    responses((status = 204, description = "Deleted"), (status = "4XX", body = ErrorReply)))]
async fn delete_savepoint(State(api): State<Api>, Path(path): Path<SavepointPath>) -> Result<StatusCode, ApiError> {
    api.blocking(move |jobs| jobs.delete_savepoint(&path.name, &path.savepoint)).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Default, serde::Deserialize, utoipa::IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct RestoreOptions {
    /// Check everything, and change nothing.
    dry_run: bool,
}

/// Return the job's current version to a savepoint
#[utoipa::path(post, path = "/api/jobs/{name}/savepoints/{savepoint}/restore", params(SavepointPath, RestoreOptions),
    responses((status = 200, body = Restored), (status = "4XX", body = ErrorReply)))]
async fn restore_savepoint(
    State(api): State<Api>,
    Path(path): Path<SavepointPath>,
    Query(options): Query<RestoreOptions>,
) -> Reply<Restored> {
    api.blocking(move |jobs| jobs.restore_savepoint(&path.name, &path.savepoint, options.dry_run)).await.map(Json)
}

#[derive(Default, serde::Deserialize, utoipa::IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct RemoveOptions {
    /// Remove the job even if it has undelivered records, which are then lost.
    force: bool,
}

/// Stop a job, and delete it and its state. The status is 409 if it has undelivered records
#[utoipa::path(delete, path = "/api/jobs/{name}", params(("name" = String, Path), RemoveOptions),
    responses((status = 204, description = "Removed"), (status = "4XX", body = ErrorReply)))]
async fn remove(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(options): Query<RemoveOptions>,
) -> Result<StatusCode, ApiError> {
    api.blocking(move |jobs| jobs.remove(&name, options.force)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Drain a job and keep it stopped
#[utoipa::path(post, path = "/api/jobs/{name}/pause", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus), (status = "4XX", body = ErrorReply)))]
async fn pause(State(api): State<Api>, Path(name): Path<String>) -> Reply<JobStatus> {
    api.blocking(move |jobs| jobs.pause(&name)).await.map(Json)
}

/// Resume a paused, failed or finished job
#[utoipa::path(post, path = "/api/jobs/{name}/resume", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus), (status = "4XX", body = ErrorReply)))]
async fn resume(State(api): State<Api>, Path(name): Path<String>) -> Reply<JobStatus> {
    api.blocking(move |jobs| jobs.unpause(&name)).await.map(Json)
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct LogOptions {
    /// Only the lines after this number.
    after: Option<u64>,
}

/// A job's last 1,000 log lines
#[utoipa::path(get, path = "/api/jobs/{name}/logs", params(("name" = String, Path), LogOptions),
    responses((status = 200, body = Vec<LogLine>), (status = "4XX", body = ErrorReply)))]
async fn logs(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(options): Query<LogOptions>,
) -> Reply<Vec<LogLine>> {
    api.blocking(move |jobs| Ok(jobs.get(&name)?.log.after(options.after.unwrap_or(0)))).await.map(Json)
}

/// A job's rates over the last five minutes
#[utoipa::path(get, path = "/api/jobs/{name}/history", params(("name" = String, Path)),
    responses((status = 200, body = Vec<Sample>), (status = "4XX", body = ErrorReply)))]
async fn history(State(api): State<Api>, Path(name): Path<String>) -> Reply<Vec<Sample>> {
    api.blocking(move |jobs| Ok(jobs.get(&name)?.history.lock().samples())).await.map(Json)
}

/// Sample a node's records, or follow one key, as JSON lines without end
#[utoipa::path(get, path = "/api/jobs/{name}/tap", params(("name" = String, Path), TapOptions),
    responses((status = 200, body = TapEvent, content_type = "application/x-ndjson"), (status = "4XX", body = ErrorReply)))]
async fn tap(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(options): Query<TapOptions>,
) -> Result<Response, ApiError> {
    let lines = api.open_tap(name, options).await?.into_lines();
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

/// Open a tap to poll. It closes after 10 s without a poll
#[utoipa::path(post, path = "/api/jobs/{name}/taps", params(("name" = String, Path), TapOptions),
    responses((status = 201, body = OpenedTap), (status = "4XX", body = ErrorReply)))]
async fn open_polled_tap(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(options): Query<TapOptions>,
) -> Result<(StatusCode, Json<OpenedTap>), ApiError> {
    let reader = api.clone().open_tap(name, options).await?;
    Ok((StatusCode::CREATED, Json(OpenedTap { id: api.polled_taps.add_tap(reader) })))
}

/// Take a tap's events since the last poll. The status is 404 once it has closed
#[utoipa::path(get, path = "/api/taps/{id}", params(("id" = String, Path)),
    responses((status = 200, body = Vec<TapEvent>), (status = "4XX", body = ErrorReply)))]
async fn poll_tap(State(api): State<Api>, Path(id): Path<String>) -> Reply<Vec<TapEvent>> {
    let taps = api.polled_taps.clone();
    api.blocking(move |_| taps.take_events(&id)).await.map(Json)
}

/// Close a tap
#[utoipa::path(delete, path = "/api/taps/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "Closed")))]
async fn close_tap(State(api): State<Api>, Path(id): Path<String>) -> StatusCode {
    api.polled_taps.remove_tap(&id);
    StatusCode::NO_CONTENT
}

/// One key's current state
#[utoipa::path(get, path = "/api/jobs/{name}/state", params(("name" = String, Path), KeyStateQuery),
    responses((status = 200, body = KeyState), (status = "4XX", body = ErrorReply)))]
async fn get_key_state(
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(query): Query<KeyStateQuery>,
) -> Reply<KeyState> {
    api.blocking(move |jobs| jobs.get(&name)?.read_key_state(query)).await.map(Json)
}

/// Feed error records back in, each at the node that failed it. The job reads no source meanwhile
#[utoipa::path(post, path = "/api/jobs/{name}/replay", params(("name" = String, Path)),
    request_body(content_type = "application/x-ndjson"),
    responses((status = 200, body = Replayed), (status = "4XX", body = ErrorReply)))]
async fn replay_errors(State(api): State<Api>, Path(name): Path<String>, body: Body) -> Reply<Replayed> {
    let permit = api.uploads.clone().acquire_owned().await?;
    let lines = String::from_utf8(read(body, UPLOAD_LIMITS).await?.into()).map_err(invalid)?;
    api.blocking(move |jobs| jobs.replay_errors(&name, lines).inspect(|_| drop(permit))).await.map(Json)
}
