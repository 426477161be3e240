//! Splits each window step with `top` in two. The first emits each partition's best candidates, which have no key. The
//! second reads them all in one partition, through the topic that repartitioning then adds.

use super::rewrite::{append_item, list, table, text};
use crate::config::{Diagnostics, Document, Setting, Value};
use crate::plan::{Kind, Node, Plan};

/// The settings that name a port to read.
const INPUT_FIELDS: [&str; 6] = ["inputs", "from", "controls", "left", "right", "input"];

/// Returns the changed document, or `None` if no step has `top`.
pub(super) fn split_top_steps(document: &Document, plan: &Plan, diagnostics: &mut Diagnostics) -> Option<Document> {
    let mut changed = None;
    for node in &plan.nodes {
        if let Some(top) = node.get_top() {
            let merge_step = format!("{}-top", node.name);
            let added_names = [merge_step.clone(), format!("{merge_step}-time")];
            for other in plan.nodes.iter().filter(|other| added_names.contains(&other.name)) {
                diagnostics.add(&other.path, "the cluster needs this name for a node of its own").fix("rename it");
            }
            split_step(&mut changed.get_or_insert_with(|| document.clone()).root, plan, node, &merge_step, top.limit);
        }
    }
    changed
}

fn split_step(root: &mut Setting, plan: &Plan, node: &Node, merge_step: &str, limit: usize) {
    for reader in plan.ports[node.outputs[0]].readers.iter().map(|&id| &plan.nodes[id]) {
        let group = reader.path.split('.').next().unwrap_or_default();
        let renamed = root.descend([group, &reader.name]).map(|table| rename_input(table, &node.name, merge_step));
        root.replace(&[group, &reader.name], renamed);
    }
    for reader in plan.ports[node.errors].readers.iter().map(|&id| &plan.nodes[id]) {
        if matches!(reader.kind, Kind::Sink(_)) {
            append_item(root, ["sinks", &reader.name, "inputs"], text(format!("{merge_step}.errors")));
        }
    }
    root.replace(&["steps", &node.name, "top", "cluster_phase"], Some(text("partial")));
    let limit = Setting { value: Value::Bare(limit.to_string()), ..text("") };
    let top = table([("limit", limit), ("order_by", text("")), ("cluster_phase", text("merge"))]);
    let mut input = node.name.clone();
    if matches!(&node.kind, Kind::Window(window) if window.layout.is_processing_time) {
        // The merge follows a watermark, which advances with the wall clock while there are no candidates.
        let fields = [("type", text("convert")), ("inputs", list(&input)), ("time", table([("idle", text("1s"))]))];
        input = format!("{merge_step}-time");
        root.replace(&["steps", &input], Some(table(fields)));
    }
    // A candidate's time is its window's last microsecond, so each of these windows has the candidates of one.
    let fields = [("type", text("window")), ("inputs", list(&input)), ("tumbling", text("1us")), ("top", top)];
    root.replace(&["steps", merge_step], Some(table(fields)));
}

fn rename_input(setting: &Setting, old_name: &str, new_name: &str) -> Setting {
    let rename = |child: &Setting| rename_input(child, old_name, new_name);
    let rename_entry = |(name, child): &(String, Setting)| {
        (name.clone(), if INPUT_FIELDS.contains(&name.as_str()) { rename(child) } else { child.clone() })
    };
    let value = match &setting.value {
        Value::Text(name) | Value::Bare(name) if name == old_name => Value::Text(new_name.to_owned()),
        Value::List(items) => Value::List(items.iter().map(rename).collect()),
        Value::Table(entries) => Value::Table(entries.iter().map(rename_entry).collect()),
        other => other.clone(),
    };
    Setting { value, ..setting.clone() }
}
