//! What the API takes and gives. No reply holds a job's settings, since any of them may be a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::{Diagnostic, Document};
use crate::runtime::{NodeCounts, Report};

pub(super) fn now() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErrorReply {
    pub error: String,
    /// For an invalid job: each error's `place`, `path`, `message` and `fix`.
    #[serde(rename = "mistakes", default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub validation_errors: Vec<Diagnostic>,
    /// For a rollback that would lose state: what to add to its request to accept that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_loss: Option<StateLoss>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct StateLoss {
    pub discard: Vec<String>,
    pub drop_fields: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct PluginInfo {
    /// `name@version`, or the `oci://` reference of a pulled plugin, with its digest.
    pub name: String,
    /// The BLAKE3 of its Wasm.
    pub digest: String,
    pub bytes: u64,
    pub uploaded_at: String,
    pub functions: Vec<String>,
    /// The jobs whose present or previous version names it.
    #[serde(default)]
    pub used_by: Vec<String>,
}

/// A job, as either `toml` or `document`. Its plugins must be uploaded ones, or in an allowed registry.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Submission {
    /// The text of a job file.
    pub toml: Option<String>,
    /// With `toml`: the values of its variables. The others take their defaults.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// With `toml`: the directory on the server that its paths are relative to. By default, the first allowed one for a
    /// new job, and the job's current one for an update.
    #[schema(value_type = Option<String>)]
    pub dir: Option<PathBuf>,
    /// A parsed job with its variables expanded, as the CLI sends it.
    #[schema(value_type = Option<Object>)]
    pub document: Option<Document>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RollbackRequest {
    /// Nodes whose saved state is to be dropped, because the previous version cannot use it.
    pub discard: Vec<String>,
    /// State fields to drop because the previous version lacks them, each as `NODE.FIELD`.
    pub drop_fields: Vec<String>,
    /// Also go back to the automatic savepoint of the last update.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub with_state: bool,
    /// Reject the request unless the previous version has this number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_version: Option<u32>,
}

/// A job that has passed the server's checks.
#[derive(Serialize, ToSchema)]
pub struct Checked {
    pub name: String,
    pub graph: Graph,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Replayed {
    pub name: String,
    /// Error records that were fed in.
    pub replayed: u64,
    /// Those that had been replayed before.
    pub skipped: u64,
    /// New error records.
    pub errors: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeyState {
    pub node: String,
    pub key: String,
    /// Its `state` and `timers`, or its `panes`, and up to 20 entries of each of its `collections`. Null if none.
    #[schema(value_type = Option<Object>)]
    pub value: Option<serde_json::Value>,
}

#[derive(Serialize, ToSchema)]
pub struct OpenedTap {
    pub id: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Updated {
    pub name: String,
    pub from_version: u32,
    pub version: u32,
    /// The settings that differ, without their values.
    pub changes: Vec<String>,
    /// False for a dry run, and for a job that is unchanged.
    pub is_applied: bool,
    /// How long the job took no input. `None` if it was not running.
    pub pause_ms: Option<f64>,
    /// With a savepoint: what going back does to each sink.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Restored {
    pub name: String,
    pub savepoint: String,
    /// False for a dry run.
    pub is_applied: bool,
    /// What going back does to each sink.
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Starting,
    Running,
    Paused,
    Finished,
    /// It is waiting to restart.
    Failed,
}

impl std::fmt::Display for JobState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A command that is in progress.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobOperation {
    Pausing,
    Resuming,
    Updating,
    Restoring,
    Replaying,
    Removing,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub at: String,
    pub cause: String,
    /// The version that failed.
    #[serde(default)]
    pub version: u32,
}

/// An outage, a stalled watermark or sustained backpressure.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Warning {
    pub node: String,
    pub message: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct JobSummary {
    pub name: String,
    pub state: JobState,
    pub operation: Option<JobOperation>,
    pub version: u32,
    pub submitted_at: String,
    /// Read by its sources in all its runs.
    pub records: u64,
    pub errors: u64,
    /// Records in its buffers, lookups and feedback queues.
    #[serde(default)]
    pub waiting: u64,
    /// In the last second.
    pub records_per_second: f64,
    /// After failures.
    pub restarts: u64,
    pub restarts_in_seconds: Option<f64>,
    /// The last, even if the job has run or been updated since.
    pub failure: Option<Failure>,
    /// Why a running job is not healthy.
    #[serde(default)]
    pub warnings: Vec<Warning>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    #[serde(flatten)]
    pub summary: JobSummary,
    /// What a rollback would return to.
    pub previous_version: Option<u32>,
    pub plugins: Vec<String>,
    pub graph: Graph,
    /// The present run or, if there is none, the last.
    pub report: Option<Report>,
    /// For each node of the graph, over all runs.
    #[serde(default)]
    pub totals: Vec<NodeCounts>,
    /// For each node of a running job.
    pub rates: Vec<NodeRates>,
    /// Some of the latest error records, oldest first. Each has `at`, the time at which it occurred.
    #[schema(value_type = Vec<Object>)]
    pub recent_errors: Vec<serde_json::Value>,
    /// The `number` of its latest log line, or 0.
    #[serde(default)]
    pub last_log_number: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Graph {
    pub nodes: Vec<GraphNode>,
    pub edges: Vec<GraphEdge>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct GraphNode {
    pub name: String,
    /// "sources", "steps", "feedback" or "sinks".
    pub group: String,
    pub caption: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct GraphEdge {
    /// Indices of nodes.
    pub from: usize,
    pub to: usize,
    /// Empty for the node's own output.
    pub port: String,
    pub is_control: bool,
}

/// Per second, in the last second.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct NodeRates {
    #[serde(rename = "in")]
    pub input: f64,
    pub out: f64,
    pub errors: f64,
    /// How many workers its functions kept busy.
    pub plugin_load: f64,
    /// Its share of the job's worker time in about the last minute, from 0 to 1.
    #[serde(default)]
    pub time_share: f64,
    /// The share of the last few samples in which it was full, and held the sources back.
    pub backpressure: f64,
}

/// A job's rates in one second. Seconds in which nothing happened are left out.
#[derive(Clone, Copy, Serialize, ToSchema)]
pub struct Sample {
    pub seconds_ago: u32,
    pub read: f32,
    pub delivered: f32,
    pub controls: f32,
    pub errors: f32,
    /// Records at rest in the job.
    pub waiting: f32,
    pub plugin_load: f32,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    /// It increases with each line, also across restarts of the server, and has gaps.
    pub number: u64,
    pub at: String,
    pub level: String,
    pub message: String,
}
