//! Reads error records, and finds the port at which each is re-injected.

use std::collections::BTreeMap;

use anyhow::{Context, bail};

use crate::execution::error_record::ErrorRecord;
use crate::formats::{Converter, Format};
use crate::index::PortId;
use crate::plan::{JoinSide, Kind, Plan};
use crate::record::{OwnedBatch, Row};

const MAX_BATCH_ROWS: usize = 1024;

/// Skips the records that `replayed` has already counted, and counts the others there. Returns those, and the number
/// skipped.
pub(super) fn route_error_records(
    lines: &str,
    plan: &Plan,
    replayed: &mut BTreeMap<[u8; 16], u32>,
) -> anyhow::Result<(Vec<(PortId, OwnedBatch)>, usize)> {
    let (mut owned_batches, mut seen, mut skipped_count) = (Vec::<(PortId, OwnedBatch)>::new(), BTreeMap::new(), 0);
    for (line, number) in lines.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let mut digest = [0; 16];
        blake3::Hasher::new().update(line.trim().as_bytes()).finalize_xof().fill(&mut digest);
        // A record that fails again is written again, and that copy needs its own replay.
        let (occurrence_count, replay_count) = (seen.entry(digest).or_insert(0), replayed.entry(digest).or_insert(0));
        *occurrence_count += 1;
        if *occurrence_count <= *replay_count {
            skipped_count += 1;
            continue;
        }
        *replay_count += 1;
        add_error_record(line, plan, &mut owned_batches)
            .with_context(|| format!("cannot replay line {number} of the error records"))?;
    }
    Ok((owned_batches, skipped_count))
}

fn add_error_record(line: &str, plan: &Plan, owned_batches: &mut Vec<(PortId, OwnedBatch)>) -> anyhow::Result<()> {
    let error: ErrorRecord = serde_json::from_str(line).context("it is not an error record")?;
    let Some(node) = plan.nodes.iter().find(|node| node.name == error.node) else {
        bail!("the job has no node `{}`", error.node)
    };
    let handler = error.handler.clone();
    let (mut format, record) = error.into_record()?;
    let port = match (&handler, node.get_function()) {
        (Some(handler), _) if matches!(node.kind, Kind::Join(_)) => {
            let side = JoinSide::BOTH.into_iter().find(|side| side.get_name() == handler);
            node.inputs[side.with_context(|| format!("`{handler}` is not a side of a join"))?.get_replay_input_index()]
        }
        (Some(handler), _)
            if let Some(index) =
                (0..node.inputs.len()).rfind(|&index| node.get_name_of_input(index) == Some(handler)) =>
        {
            node.inputs[index]
        }
        (Some(handler), Some(binding)) => {
            let controls = node.get_controls().iter().filter(|control| plan.ports[control.port].is_replay());
            let found =
                controls.into_iter().find(|control| binding.function.controls[control.handler].name == *handler);
            found.with_context(|| format!("`{}` no longer takes controls for `{handler}`", node.name))?.port
        }
        _ => node.replay,
    };
    let (mut row, mut checked) = (record.row(), Vec::new());
    // Past its source, JSON is taken on trust, and this payload may have been edited.
    if format == Format::Json && !row.tombstone {
        match Converter::new(&Format::Bytes, &Format::Json).convert(row.value, &mut checked) {
            Ok(()) => row = Row { value: &checked, ..row },
            Err(_) if matches!(node.kind, Kind::Source(_)) => {}
            Err(_) => format = Format::Bytes,
        }
    }
    match owned_batches.last_mut() {
        Some((last, owned_batch))
            if *last == port && *owned_batch.format() == format && owned_batch.len() < MAX_BATCH_ROWS =>
        {
            owned_batch.push(&row)
        }
        _ => owned_batches.push_mut((port, OwnedBatch::new(format))).1.push(&row),
    }
    Ok(())
}
