//! A job's totals, latest errors and last failure, which outlast its runs and versions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::data_directory::{read_json, write_private};
use super::wire::Failure;
use crate::formats::format_timestamp;
use crate::runtime::{MAX_RECENT_ERRORS, NodeCounts, Pipeline, Report};

const RECORD_FILE: &str = "record.json";
const MIN_FLUSH_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct JobRecord {
    /// A copy of the checkpointed totals, for when the job is not running.
    pub totals: BTreeMap<String, NodeCounts>,
    /// Oldest first.
    pub recent_errors: Vec<Value>,
    pub failure: Option<Failure>,
    pub restart_count: u64,
}

impl JobRecord {
    pub fn update_from_pipeline(&mut self, pipeline: &Pipeline) {
        self.totals = pipeline.get_totals();
        for (time, error) in pipeline.observer.list_recent_errors() {
            let Ok(mut error) = serde_json::to_value(error) else { continue };
            error["at"] = format_timestamp(time).into();
            // A restarted job fails on the same records again.
            let is_same = |other: &Value| ["node", "position", "cause"].iter().all(|name| other[name] == error[name]);
            self.recent_errors.retain(|other| !is_same(other));
            self.recent_errors.push(error);
        }
        self.recent_errors.drain(..self.recent_errors.len().saturating_sub(MAX_RECENT_ERRORS));
    }
}

/// The stored copy of a [`JobRecord`].
pub(super) struct JobRecordFile {
    path: PathBuf,
    stored: JobRecord,
    flushed_at: Option<Instant>,
}

impl JobRecordFile {
    /// Without a readable file, the totals are those of `last_run`.
    pub fn open(job_directory: &Path, last_run: Option<&Report>) -> (Self, JobRecord) {
        let path = job_directory.join(RECORD_FILE);
        let stored = read_json(&path).inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
        let stored: JobRecord = stored.unwrap_or_else(|| {
            let nodes = last_run.iter().flat_map(|report| &report.nodes);
            JobRecord { totals: nodes.map(|node| (node.name.clone(), node.counts)).collect(), ..JobRecord::default() }
        });
        (Self { path, stored: stored.clone(), flushed_at: None }, stored)
    }

    pub fn is_flush_due(&self) -> bool {
        self.flushed_at.is_none_or(|time| time.elapsed() >= MIN_FLUSH_INTERVAL)
    }

    /// A failure is only logged, since the job does not depend on the file.
    pub fn flush(&mut self, record: JobRecord) {
        if record != self.stored {
            let written =
                serde_json::to_vec(&record).map_err(Into::into).and_then(|json| write_private(&self.path, &json));
            written.unwrap_or_else(|error| tracing::warn!("{error:#}"));
            self.stored = record;
        }
        self.flushed_at = Some(Instant::now());
    }
}
