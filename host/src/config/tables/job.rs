//! The top level of a job file, and the tables that apply to the whole job.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::config::{Period, Size};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Top {
    /// The job's name, which also names its state directory. By default, the file's name.
    pub name: Option<String>,
    /// The version of the job format: 1.
    pub version: Option<u32>,
    /// Each plugin's name, and its `.wasm` file, its source, an `oci://` reference, or an uploaded `name@version`.
    pub plugins: Map<String, Json>,
    /// The sources, by name.
    pub sources: Map<String, Json>,
    /// The steps that transform records, by name.
    pub steps: Map<String, Json>,
    /// Loops from a node's output to a process step's controls.
    pub feedback: Map<String, Json>,
    /// The sinks, by name.
    pub sinks: Map<String, Json>,
    /// The interval and location of checkpoints.
    pub checkpoint: Option<Checkpoint>,
    /// How much state stays in memory.
    pub state: JobState,
    /// Distributes the job's partitions among all the processes that run it.
    pub cluster: Option<Cluster>,
    /// Resource limits for the job and its plugins.
    pub limits: Limits,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Checkpoint {
    /// The time between checkpoints.
    pub interval: Period,
    /// The state directory, or an `s3://`, `gs://` or `az://` URL. By default, `.eddy/NAME` beside the job.
    pub dir: Option<PathBuf>,
    /// Nodes whose saved state is dropped, because they were removed or their state's type is incompatible.
    pub discard: Vec<String>,
    /// For each node by name, how its saved state converts to a new name or type.
    pub migrate: BTreeMap<String, Migration>,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self { interval: Period::millis(1000), dir: None, discard: Vec::new(), migrate: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Migration {
    /// The node's previous name. It has no effect once the checkpoint has the new one.
    pub from: Option<String>,
    /// A convert function, as `plugin.function`, from the step's saved state to its new state. It is applied once.
    pub convert: Option<String>,
    /// Maps a saved field or collection to its new name, as in `{ total = "sum", "stats.n" = "count" }`. It has no effect once applied.
    pub rename: BTreeMap<String, String>,
    /// Saved fields and collections whose data may be deleted if the new type lacks them, as in `["note", "stats.max"]`.
    pub drop: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobState {
    /// The memory for the state of all steps. The rest spills to disk. By default, all jobs of a process share half of
    /// the memory of its machine or container.
    pub memory: Option<Size>,
    /// Where state spills. By default the local state directory or, without one, the system's temporary directory.
    pub spill_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cluster {
    /// The consumer group, whose name is also the prefix of the internal topics. By default `eddy.JOB`.
    pub group: Option<String>,
    /// How long a process may miss heartbeats before its partitions are reassigned.
    pub session_timeout: Period,
    /// Declares that all source topics use the partitioner of Kafka's Java client, so they need no repartitioning.
    pub co_partitioned: bool,
    /// Repartitions source records before every step with state, so that messages with no key share one state.
    pub always_repartition: bool,
    /// How far a repartitioned record may lag behind the newest and still be on time. Windows after a new key need it.
    pub out_of_order: Option<Period>,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            group: None,
            session_timeout: Period::millis(10_000),
            co_partitioned: false,
            always_repartition: false,
            out_of_order: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    /// The memory of one instance of a plugin.
    pub plugin_memory: Size,
    /// The time that one call of a plugin may take.
    pub plugin_time: Period,
    /// The maximum output size of one call of a plugin.
    pub plugin_output: Size,
    /// How long a stop may take to drain the job. Undrained records stay in the checkpoint.
    pub stop_time: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            plugin_memory: Size::mib(512),
            plugin_time: Period::millis(5000),
            plugin_output: Size::mib(128),
            stop_time: Period::millis(10_000),
        }
    }
}
