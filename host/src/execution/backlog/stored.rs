//! A backlog in a checkpoint. It names nodes and ports, since their indices change with the job.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::segment::Segment;
use crate::checkpoint::{OperatorSnapshot, part};
use crate::execution::micro_batch::MicroBatch;
use crate::execution::signal::{Signal, SignalTrack};
use crate::index::{NodeId, PortId, StepIndex};
use crate::plan::{Plan, Schedule};
use crate::record::{Batch, MetadataArena, Micros};

const ADVICE: &str =
    "Nothing was touched. Run the previous version of the job until it stops cleanly, and then upgrade";

/// Where a backlog is in its job.
pub struct BacklogPosition {
    pub plan: Arc<Plan>,
    pub schedule: Arc<Schedule>,
    pub step: StepIndex,
    /// The node under which it is checkpointed.
    pub owner: NodeId,
}

#[derive(Serialize, Deserialize)]
struct StoredSegment {
    arena: MetadataArena,
    ports: Vec<StoredPort>,
    tracks: Vec<StoredTrack>,
}

/// The name of a node, and its signals.
type StoredTrack = (Option<String>, Vec<(u32, Signal)>);

#[derive(Serialize, Deserialize)]
struct StoredPort {
    node: String,
    name: String,
    /// Its index among the node's ports of that name. Only replay ports share a name.
    name_index: usize,
    /// Each reader, and whether it has yet to read the rows.
    readers: Vec<(String, bool)>,
    batches: Vec<Arc<Batch>>,
}

fn find_ports<'a>(plan: &'a Plan, node: &'a str, name: &'a str) -> impl Iterator<Item = PortId> {
    plan.ports
        .indices()
        .filter(move |&port| plan.ports[port].name == name && plan.nodes[plan.ports[port].node].name == node)
}

fn list_readers(BacklogPosition { plan, schedule, step, .. }: &BacklogPosition, port: PortId) -> Vec<(String, bool)> {
    let describe = |&reader: &NodeId| (plan.nodes[reader].name.clone(), schedule.node_steps[reader] >= *step);
    schedule.port_readers[port].iter().map(describe).collect()
}

/// An empty backlog is stored as no bytes.
pub fn encode(backlog: &BacklogPosition, segments: &[Segment], buffer: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    if segments.is_empty() {
        return Ok(buffer);
    }
    let plan = &backlog.plan;
    let store_segment = |segment: &Segment| {
        // Resuming it into an empty micro-batch copies just its own range.
        let mut micro_batch = MicroBatch::new(0, 0, plan.ports.len());
        segment.resume(&mut micro_batch);
        let store_port = |port: PortId| {
            let (node, name) = (plan.nodes[plan.ports[port].node].name.clone(), plan.ports[port].name.clone());
            let name_index = find_ports(plan, &node, &name).take_while(|&other| other != port).count();
            StoredPort {
                node,
                name,
                name_index,
                readers: list_readers(backlog, port),
                batches: micro_batch.ports.get(port).to_vec(),
            }
        };
        let ports =
            plan.ports.indices().filter(|&port| !micro_batch.ports.get(port).is_empty()).map(store_port).collect();
        let store_track = |SignalTrack { node, mut signals }| {
            signals.retain(|(_, signal)| !is_end_of_input(signal));
            (node.map(|id: NodeId| plan.nodes[id].name.clone()), signals)
        };
        StoredSegment {
            ports,
            tracks: micro_batch.tracks.into_iter().map(store_track).collect(),
            arena: micro_batch.arena,
        }
    };
    Ok(postcard::to_io(&segments.iter().map(store_segment).collect::<Vec<_>>(), buffer)?)
}

fn read_part(name: &str, saved: &OperatorSnapshot) -> anyhow::Result<Vec<StoredSegment>> {
    let stored = saved.get_part(part::BACKLOG).filter(|bytes| !bytes.is_empty()).map(postcard::from_bytes).transpose();
    Ok(stored.with_context(|| format!("the checkpointed backlog of `{name}` is corrupt"))?.unwrap_or_default())
}

/// Calls `rename` on each node name in the backlog of `saved`.
pub fn rename_saved_nodes(saved: &mut OperatorSnapshot, rename: &dyn Fn(&mut String)) -> anyhow::Result<()> {
    if saved.get_part(part::BACKLOG).is_none_or(<[u8]>::is_empty) {
        return Ok(());
    }
    let mut segments: Vec<StoredSegment> = saved.decode_part(part::BACKLOG)?.unwrap_or_default();
    for StoredSegment { ports, tracks, .. } in &mut segments {
        for StoredPort { node, readers, .. } in ports {
            readers.iter_mut().map(|(reader, _)| reader).chain([node]).for_each(rename);
        }
        tracks.iter_mut().filter_map(|(name, _)| name.as_mut()).for_each(rename);
    }
    saved.set_part(part::BACKLOG, crate::record::pack(&segments));
    Ok(())
}

pub fn check_unused(name: &str, saved: &OperatorSnapshot) -> anyhow::Result<()> {
    let has_rows = read_part(name, saved)?.iter().any(|stored| !stored.ports.is_empty());
    ensure!(
        !has_rows,
        "the checkpoint has records that are waiting for `{name}`, which no longer defers any. {ADVICE}"
    );
    Ok(())
}

pub fn decode<'a>(
    backlog: &BacklogPosition,
    get_saved_node: &dyn Fn(&str) -> Option<&'a OperatorSnapshot>,
) -> anyhow::Result<Vec<Segment>> {
    let (plan, owner) = (&backlog.plan, &backlog.plan.nodes[backlog.owner].name);
    let Some(saved) = get_saved_node(owner) else { return Ok(Vec::new()) };
    let find_node = |name: &str| plan.find_node(name);
    let restore_port = |stored: StoredPort| {
        let port = find_ports(plan, &stored.node, &stored.name).nth(stored.name_index);
        let readers = port.map(|port| list_readers(backlog, port)).unwrap_or_default();
        for (reader, was_pending) in stored.readers.iter().filter(|(reader, _)| find_node(reader).is_some()) {
            // Otherwise the reader would miss the rows, or read them twice.
            if *was_pending != readers.contains(&(reader.clone(), true)) {
                bail!(
                    "the checkpoint has records of `{}` that are waiting for `{owner}`, and their path to `{reader}` has \
                     changed. {ADVICE}",
                    stored.node
                );
            }
        }
        let port = port.filter(|_| readers.iter().any(|(_, is_pending)| *is_pending));
        Ok(port.map(|port| (port, stored.batches.into())))
    };
    // The signals of a node that does not resume refer to state that is gone.
    let restore_track = |(name, signals): (Option<String>, _)| {
        let node = name.map_or(Some(None), |name| get_saved_node(&name).and(find_node(&name)).map(Some))?;
        Some(SignalTrack { node, signals })
    };
    let restore_segment = |StoredSegment { arena, ports, tracks }| {
        let ports =
            ports.into_iter().filter_map(|port| restore_port(port).transpose()).collect::<anyhow::Result<_>>()?;
        Ok(Segment::new(arena, ports, tracks.into_iter().filter_map(restore_track).collect()))
    };
    read_part(owner, saved)?.into_iter().map(restore_segment).collect()
}

/// The scheduler signals the end of input again after a restart, when more input may have come first.
fn is_end_of_input(signal: &Signal) -> bool {
    match signal {
        Signal::Watermark(watermark) => watermark.time == Micros::MAX,
        other => matches!(other, Signal::EndOfInput),
    }
}
