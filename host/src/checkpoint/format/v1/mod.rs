//! Format 1, as release 8d1f2b7 wrote it. It is only read.

pub mod identity;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_bytes::ByteBuf;

use super::data_type::{Format, decode_format};
use super::frame;
use crate::checkpoint::entry::{self, EntryVisitor};
use crate::checkpoint::manifest::{
    self, CheckpointManifest, OperatorRole, OperatorSnapshot, RetiredSink, SegmentHandle,
};
use crate::checkpoint::operator_identity::OperatorIdentity;

/// The only node of a cluster's own manifest. Its identity is the name of the consumer group.
const CLUSTER_NODE_NAME: &str = "[cluster]";

#[derive(Deserialize)]
struct Manifest {
    run_id: String,
    number: u64,
    claim_token: u64,
    progress: Progress,
    job_digest: String,
    nodes: BTreeMap<String, Operator>,
    /// The number, size and checksum of each.
    segments: Vec<(u64, u64, u32)>,
    retired_sinks: Vec<(Operator, bool)>,
    replay_counts: BTreeMap<[u8; 16], u32>,
}

#[derive(Deserialize)]
enum Progress {
    Running,
    Stopped,
    Finished,
    Unstarted,
}

#[derive(Deserialize)]
struct Operator {
    role: Role,
    identity: String,
    state_format: Option<Format>,
    broadcast_format: Option<Format>,
    retained_count: u64,
    parts: BTreeMap<String, ByteBuf>,
}

#[derive(Deserialize)]
enum Role {
    Source,
    Step,
    Window,
    FileSink,
    OtherSink,
}

#[derive(Deserialize)]
struct Entry<'a> {
    key: &'a [u8],
    last_access: i64,
    /// Empty in a tombstone.
    value: &'a [u8],
}

pub fn decode_manifest(body: &[u8]) -> Result<CheckpointManifest> {
    let stored: Manifest = postcard::from_bytes(body).context("it is corrupt")?;
    let decode_node = |(name, operator): (String, Operator)| {
        let snapshot = decode_operator(operator, name == CLUSTER_NODE_NAME).with_context(|| format!("`{name}`"))?;
        Ok((name, snapshot))
    };
    let decode_retired_sink = |(operator, has_ended_cleanly)| {
        Ok(RetiredSink { snapshot: decode_operator(operator, false)?, has_ended_cleanly })
    };
    let decode_handle = |(number, byte_count, checksum)| SegmentHandle { number, part: 0, byte_count, checksum };
    Ok(CheckpointManifest {
        run_id: stored.run_id,
        number: stored.number,
        claim_token: stored.claim_token,
        progress: match stored.progress {
            Progress::Running => manifest::Progress::Running,
            Progress::Stopped => manifest::Progress::Stopped,
            Progress::Finished => manifest::Progress::Finished,
            Progress::Unstarted => manifest::Progress::Unstarted,
        },
        job_digest: stored.job_digest,
        nodes: stored.nodes.into_iter().map(decode_node).collect::<Result<_>>()?,
        segments: stored.segments.into_iter().map(decode_handle).collect(),
        retired_sinks: stored.retired_sinks.into_iter().map(decode_retired_sink).collect::<Result<_>>()?,
        replay_counts: stored.replay_counts,
        renamed_nodes: BTreeMap::new(),
        has_v1_identities: true,
    })
}

fn decode_operator(stored: Operator, is_cluster: bool) -> Result<OperatorSnapshot> {
    let role = match stored.role {
        Role::Source => OperatorRole::Source,
        Role::Step => OperatorRole::Step,
        Role::Window => OperatorRole::Window,
        Role::FileSink => OperatorRole::FileSink,
        Role::OtherSink => OperatorRole::OtherSink,
    };
    Ok(OperatorSnapshot {
        role,
        identity: match is_cluster {
            true => OperatorIdentity::new("cluster").with_property("group", stored.identity),
            false => identity::parse_identity(role, &stored.identity)?,
        },
        state_format: stored.state_format.map(decode_format).transpose()?,
        broadcast_format: stored.broadcast_format.map(decode_format).transpose()?,
        collections: Vec::new(),
        retained_count: stored.retained_count,
        parts: stored.parts.into_iter().map(|(name, bytes)| (name, bytes.into_vec())).collect(),
    })
}

pub fn decode_segment(body: &[u8], checksum: u32, visit: &mut EntryVisitor) -> Result<()> {
    frame::verify_checksum(body, checksum)?;
    for (node, mut remaining) in postcard::from_bytes::<Vec<(&str, &[u8])>>(body).context("it is corrupt")? {
        while !remaining.is_empty() {
            let (Entry { key, last_access, value }, rest) =
                postcard::take_from_bytes(remaining).context("it is corrupt")?;
            visit(node, entry::Entry::from_value(key, last_access, Some(value).filter(|value| !value.is_empty())))?;
            remaining = rest;
        }
    }
    Ok(())
}
