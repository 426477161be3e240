//! Properties that hold for every interleaving, including those that the model cannot predict.

use std::collections::BTreeMap;
use std::num::Wrapping;

use anyhow::ensure;
use serde::Deserialize;
use serde_json::Value;

use super::case::{Case, ConvertFunction, NodeIndex, NodeKind, Port, PortKind, WindowAssigner};
use super::logic::{self, Event};
use crate::harness::json_lines;

/// Whether no record can be late at the window step `index`: each has the time of a sorted split, or of a timer or
/// window upstream that is not overdue.
pub fn expects_no_late_records(case: &Case, index: NodeIndex) -> bool {
    let ancestors = case.find_ancestors(index);
    let preserves_order = |&ancestor: &NodeIndex| {
        let node = &case.nodes[ancestor];
        match node.kind {
            NodeKind::Source { .. } => node.time.is_some(),
            NodeKind::Convert(_) if node.time.is_some() => {
                node.inputs.iter().all(|port| case.nodes[port.node].is_source() && port.kind == PortKind::Main)
                    && matches!(node.kind, NodeKind::Convert(None | Some(ConvertFunction::Mix)))
            }
            NodeKind::Convert(function) => function != Some(ConvertFunction::SetTime),
            NodeKind::Window { assigner, has_early, .. } => {
                !has_early && !matches!(assigner, WindowAssigner::Count(_)) && !case.is_in_loop(ancestor)
            }
            NodeKind::Join { .. } => !case.is_in_loop(ancestor),
            _ => true,
        }
    };
    case.is_sorted && case.runs.len() == 1 && ancestors.iter().all(preserves_order)
}

fn sum_weights<'a>(rows: impl IntoIterator<Item = &'a Value>) -> Wrapping<u32> {
    rows.into_iter().map(|row| Wrapping(logic::recover_event(row).weight)).sum()
}

/// Checks that each record has exactly one outcome at each node, and that no sorted record is late. Every port of
/// `case` must have a sink of its own.
pub fn check_invariants(case: &Case, files: &BTreeMap<String, String>) -> anyhow::Result<()> {
    let mut rows = BTreeMap::new();
    for (index, node) in case.nodes.iter().enumerate().filter(|(_, node)| node.is_sink()) {
        let sink_rows = json_lines(files.get(&case.get_output_file(index)).map_or("", String::as_str));
        if let [port] = node.inputs[..] {
            rows.insert(port, sink_rows.clone());
        }
        rows.insert(Port { node: index, kind: PortKind::Main }, sink_rows);
    }
    let get_rows = |node, kind| rows.get(&Port { node, kind }).into_iter().flatten();
    let get_weight = |port: Port| match case.nodes[port.node].get_feedback() {
        // No sink can read controls. They are the selected records that did not fail.
        Some(_) if port.kind == PortKind::Main => {
            let node = &case.nodes[port.node];
            let is_ignored = |row: &Value| {
                Event::deserialize(row)
                    .is_ok_and(|event| matches!(logic::is_selected(&event, &node.settings), Ok(false)))
            };
            let watched = get_rows(node.inputs[0].node, node.inputs[0].kind);
            sum_weights(watched.filter(|row| !is_ignored(row))) - sum_weights(get_rows(port.node, PortKind::Errors))
        }
        _ => sum_weights(get_rows(port.node, port.kind)),
    };
    for (index, node) in case.nodes.iter().enumerate().filter(|(_, node)| node.get_feedback().is_none()) {
        let name = case.get_name(index);
        let lines = case.runs.iter().flatten().filter(|(source, _)| *source == index);
        let lines: Vec<Value> = lines.filter_map(|(_, line)| serde_json::from_str(&line.text).ok()).collect();
        let controls = case.list_controls(index).into_iter().filter(|control| !control.is_broadcast);
        let read_ports = controls.map(|control| control.port).chain(node.inputs.iter().copied());
        let received = sum_weights(&lines) + read_ports.map(get_weight).sum::<Wrapping<u32>>();
        let errors = get_rows(index, PortKind::Errors).filter(|row| row["handler"] != "broadcast");
        let outputs =
            [PortKind::Main, PortKind::Side, PortKind::Late].into_iter().flat_map(|kind| get_rows(index, kind));
        let emitted = sum_weights(outputs.chain(errors));
        let conserves_weight = match node.kind {
            NodeKind::Window { assigner, has_early, drops_late } => {
                let has_no_late_records = expects_no_late_records(case, index);
                let late_count = get_rows(index, PortKind::Late).count();
                ensure!(!has_no_late_records || late_count == 0, "{late_count} sorted records are late at {name}");
                let overlaps = matches!(assigner, WindowAssigner::Sliding { size, slide } if size != slide);
                !has_early && !overlaps && (!drops_late || has_no_late_records)
            }
            _ => true,
        };
        ensure!(
            !conserves_weight || received == emitted,
            "{name} lost or duplicated a record: it received weight {received} and emitted {emitted}"
        );
    }
    Ok(())
}
