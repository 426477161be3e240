//! The stored manifest. It borrows the operators' parts, which may be large.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::checkpoint::format::data_type::{Format, decode_format, encode_format};
use crate::checkpoint::format::frame;
use crate::checkpoint::manifest::{
    self, CheckpointManifest, OperatorRole, OperatorSnapshot, RetiredSink, SegmentHandle,
};
use crate::checkpoint::operator_identity::OperatorIdentity;
use crate::formats::{self, CollectionType};
use crate::plan;

#[derive(Serialize, Deserialize)]
struct Manifest<'a> {
    run_id: &'a str,
    number: u64,
    claim_token: u64,
    progress: Progress,
    job_digest: &'a str,
    nodes: BTreeMap<&'a str, Operator<'a>>,
    /// The number, size and checksum of each.
    segments: Vec<(u64, u32, u64, u32)>,
    /// Each with whether it ended cleanly.
    retired_sinks: Vec<(Operator<'a>, bool)>,
    replay_counts: BTreeMap<[u8; 16], u32>,
}

#[derive(Serialize, Deserialize)]
enum Progress {
    Running,
    Stopped,
    Finished,
    Unstarted,
}

#[derive(Serialize, Deserialize)]
struct Operator<'a> {
    role: Role,
    identity: Identity,
    state_format: Option<Format>,
    collections: Vec<Collection>,
    broadcast_format: Option<Format>,
    retained_count: u64,
    #[serde(borrow)]
    parts: BTreeMap<&'a str, &'a Bytes>,
}

#[derive(Serialize, Deserialize)]
enum Role {
    Source,
    Step,
    Window,
    FileSink,
    OtherSink,
}

#[derive(Serialize, Deserialize)]
struct Collection {
    name: String,
    kind: CollectionKind,
    key_format: Format,
    value_format: Format,
}

#[derive(Serialize, Deserialize)]
enum CollectionKind {
    Map,
    Set,
    List,
}

/// The stored form of an [`OperatorIdentity`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    type_name: String,
    properties: Vec<(String, String)>,
    key_origins: Option<Vec<KeyOrigin>>,
}

#[derive(Clone, Serialize, Deserialize)]
enum KeyOrigin {
    Message,
    Function,
    Field(String),
}

impl From<OperatorIdentity> for Identity {
    fn from(OperatorIdentity { type_name, properties, key_origins }: OperatorIdentity) -> Self {
        let encode_origin = |origin| match origin {
            plan::KeyOrigin::Message => KeyOrigin::Message,
            plan::KeyOrigin::Function => KeyOrigin::Function,
            plan::KeyOrigin::Field(field) => KeyOrigin::Field(field),
        };
        let key_origins = key_origins.map(|origins| origins.into_iter().map(encode_origin).collect());
        Self { type_name, properties, key_origins }
    }
}

impl From<Identity> for OperatorIdentity {
    fn from(Identity { type_name, properties, key_origins }: Identity) -> Self {
        let decode_origin = |origin| match origin {
            KeyOrigin::Message => plan::KeyOrigin::Message,
            KeyOrigin::Function => plan::KeyOrigin::Function,
            KeyOrigin::Field(field) => plan::KeyOrigin::Field(field),
        };
        let key_origins = key_origins.map(|origins| origins.into_iter().map(decode_origin).collect());
        Self { type_name, properties, key_origins }
    }
}

/// Encodes `manifest`, with its header, into the empty `buffer`.
pub fn encode_manifest(manifest: &CheckpointManifest, mut buffer: Vec<u8>) -> Result<Vec<u8>> {
    let nodes = manifest.nodes.iter().map(|(name, node)| Ok((name.as_str(), encode_operator(node)?)));
    let retired_sinks =
        manifest.retired_sinks.iter().map(|sink| Ok((encode_operator(&sink.snapshot)?, sink.has_ended_cleanly)));
    let stored = Manifest {
        run_id: &manifest.run_id,
        number: manifest.number,
        claim_token: manifest.claim_token,
        progress: match manifest.progress {
            manifest::Progress::Running => Progress::Running,
            manifest::Progress::Stopped => Progress::Stopped,
            manifest::Progress::Finished => Progress::Finished,
            manifest::Progress::Unstarted => Progress::Unstarted,
        },
        job_digest: &manifest.job_digest,
        nodes: nodes.collect::<Result<_>>()?,
        segments: manifest
            .segments
            .iter()
            .map(|handle| (handle.number, handle.part, handle.byte_count, handle.checksum))
            .collect(),
        retired_sinks: retired_sinks.collect::<Result<_>>()?,
        replay_counts: manifest.replay_counts.clone(),
    };
    // Growth by doubling would allocate up to three times the size of the parts.
    let part_bytes: usize = manifest.nodes.values().flat_map(|node| node.parts.values()).map(Vec::len).sum();
    buffer.reserve_exact(part_bytes + (4 << 10));
    frame::write_header(&mut buffer);
    let mut object = postcard::to_io(&stored, buffer)?;
    frame::write_checksum(&mut object);
    Ok(object)
}

fn encode_operator(snapshot: &OperatorSnapshot) -> Result<Operator<'_>> {
    Ok(Operator {
        role: match snapshot.role {
            OperatorRole::Source => Role::Source,
            OperatorRole::Step => Role::Step,
            OperatorRole::Window => Role::Window,
            OperatorRole::FileSink => Role::FileSink,
            OperatorRole::OtherSink => Role::OtherSink,
        },
        identity: snapshot.identity.clone().into(),
        state_format: snapshot.state_format.as_ref().map(encode_format).transpose()?,
        collections: snapshot.collections.iter().map(encode_collection).collect::<Result<_>>()?,
        broadcast_format: snapshot.broadcast_format.as_ref().map(encode_format).transpose()?,
        retained_count: snapshot.retained_count,
        parts: snapshot.parts.iter().map(|(name, bytes)| (name.as_str(), Bytes::new(bytes))).collect(),
    })
}

pub fn decode_manifest(body: &[u8]) -> Result<CheckpointManifest> {
    let stored: Manifest = postcard::from_bytes(body).context("it is corrupt")?;
    let nodes = stored.nodes.into_iter().map(|(name, operator)| Ok((name.to_owned(), decode_operator(operator)?)));
    let retired_sinks = (stored.retired_sinks.into_iter()).map(|(operator, has_ended_cleanly)| {
        Ok(RetiredSink { snapshot: decode_operator(operator)?, has_ended_cleanly })
    });
    let decode_handle = |(number, part, byte_count, checksum)| SegmentHandle { number, part, byte_count, checksum };
    Ok(CheckpointManifest {
        run_id: stored.run_id.to_owned(),
        number: stored.number,
        claim_token: stored.claim_token,
        progress: match stored.progress {
            Progress::Running => manifest::Progress::Running,
            Progress::Stopped => manifest::Progress::Stopped,
            Progress::Finished => manifest::Progress::Finished,
            Progress::Unstarted => manifest::Progress::Unstarted,
        },
        job_digest: stored.job_digest.to_owned(),
        nodes: nodes.collect::<Result<_>>()?,
        segments: stored.segments.into_iter().map(decode_handle).collect(),
        retired_sinks: retired_sinks.collect::<Result<_>>()?,
        replay_counts: stored.replay_counts,
        renamed_nodes: BTreeMap::new(),
        has_v1_identities: false,
    })
}

fn decode_operator(stored: Operator) -> Result<OperatorSnapshot> {
    Ok(OperatorSnapshot {
        role: match stored.role {
            Role::Source => OperatorRole::Source,
            Role::Step => OperatorRole::Step,
            Role::Window => OperatorRole::Window,
            Role::FileSink => OperatorRole::FileSink,
            Role::OtherSink => OperatorRole::OtherSink,
        },
        identity: stored.identity.into(),
        state_format: stored.state_format.map(decode_format).transpose()?,
        collections: stored.collections.into_iter().map(decode_collection).collect::<Result<_>>()?,
        broadcast_format: stored.broadcast_format.map(decode_format).transpose()?,
        retained_count: stored.retained_count,
        parts: stored.parts.into_iter().map(|(name, bytes)| (name.to_owned(), bytes.to_vec())).collect(),
    })
}

fn encode_collection(collection: &CollectionType) -> Result<Collection> {
    Ok(Collection {
        name: collection.name.clone(),
        kind: match collection.kind {
            formats::CollectionKind::Map => CollectionKind::Map,
            formats::CollectionKind::Set => CollectionKind::Set,
            formats::CollectionKind::List => CollectionKind::List,
        },
        key_format: encode_format(&formats::Format::Typed(collection.key.clone()))?,
        value_format: encode_format(&collection.value)?,
    })
}

fn decode_collection(stored: Collection) -> Result<CollectionType> {
    let formats::Format::Typed(key) = decode_format(stored.key_format)? else {
        bail!("it is corrupt: the key of the collection `{}` has no type", stored.name);
    };
    let kind = match stored.kind {
        CollectionKind::Map => formats::CollectionKind::Map,
        CollectionKind::Set => formats::CollectionKind::Set,
        CollectionKind::List => formats::CollectionKind::List,
    };
    Ok(CollectionType { name: stored.name, kind, key, value: decode_format(stored.value_format)? })
}
