//! The in-memory manifest: everything in a checkpoint except keyed state. `format` has its stored forms.

use std::collections::BTreeMap;

use anyhow::Context;

use super::operator_identity::OperatorIdentity;
use crate::formats::{CollectionType, Format};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckpointManifest {
    pub run_id: String,
    /// Increases by one with each checkpoint, also when the job starts over.
    pub number: u64,
    /// Random, so that two runs that claim one checkpoint do not write the same bytes.
    pub(super) claim_token: u64,
    pub progress: Progress,
    /// A digest of the job's settings and plugins.
    pub job_digest: String,
    pub nodes: BTreeMap<String, OperatorSnapshot>,
    /// Oldest first.
    pub segments: Vec<SegmentHandle>,
    pub retired_sinks: Vec<RetiredSink>,
    /// How often each error record, by its digest, has been replayed.
    pub replay_counts: BTreeMap<[u8; 16], u32>,
    /// Maps a name in the segments to the name in `nodes`. It is not stored, so the next checkpoint must rewrite them.
    pub renamed_nodes: BTreeMap<String, String>,
    /// Its identities were parsed from format 1, in which some are ambiguous.
    pub(super) has_v1_identities: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Running,
    Stopped,
    Finished,
    /// A sink failed to open, so nothing was read or written.
    Unstarted,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OperatorSnapshot {
    pub role: OperatorRole,
    pub identity: OperatorIdentity,
    pub state_format: Option<Format>,
    pub broadcast_format: Option<Format>,
    /// The maps, sets and lists of a process function.
    pub collections: Vec<CollectionType>,
    /// How many keys, records and broadcast states would be lost with the operator.
    pub retained_count: u64,
    /// By the names in [`part`](super::part).
    pub parts: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorRole {
    Source,
    Step,
    Window,
    /// A sink that can roll back its output.
    FileSink,
    OtherSink,
}

/// A file sink of an earlier run. It is kept so that its output is still recognized as this job's.
#[derive(Clone, Debug, PartialEq)]
pub struct RetiredSink {
    pub snapshot: OperatorSnapshot,
    pub has_ended_cleanly: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SegmentHandle {
    /// The number of the checkpoint that wrote it.
    pub number: u64,
    /// Counts the segments of one checkpoint, from 0.
    pub part: u32,
    pub byte_count: u64,
    /// The checksum in its header.
    pub checksum: u32,
}

impl OperatorSnapshot {
    pub fn new(role: OperatorRole, identity: OperatorIdentity) -> Self {
        Self {
            role,
            identity,
            state_format: None,
            broadcast_format: None,
            collections: Vec::new(),
            retained_count: 0,
            parts: BTreeMap::new(),
        }
    }

    pub fn get_part(&self, name: &str) -> Option<&[u8]> {
        self.parts.get(name).map(Vec::as_slice)
    }

    pub fn decode_part<T: serde::de::DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let decoded = self.get_part(name).map(postcard::from_bytes).transpose();
        decoded.with_context(|| format!("the checkpoint part `{name}` is corrupt"))
    }

    pub fn set_part(&mut self, name: &str, bytes: Vec<u8>) {
        self.parts.insert(name.to_owned(), bytes);
    }
}

impl CheckpointManifest {
    /// The manifest of a run that starts with no state.
    pub fn new(run_id: String, number: u64) -> Self {
        Self { run_id, number, ..Self::default() }
    }
}

impl SegmentHandle {
    pub(super) const NAME_PREFIX: &str = "state.";

    pub fn format_object_name(&self) -> String {
        let suffix = if self.part == 0 { String::new() } else { format!(".{}", self.part) };
        format!("{}{:012}{suffix}", Self::NAME_PREFIX, self.number)
    }
}
