//! A plan as a picture: for a terminal, for Mermaid and for Graphviz.

use std::fmt::Write;

use serde::Serialize;

use super::{Kind, Plan, Stage};
use crate::config::tables::Delivery;
use crate::index::NodeId;

#[derive(Debug, Serialize)]
pub struct Link {
    pub from: NodeId,
    pub to: NodeId,
    /// The port that it leaves by. Empty for the node's own output.
    pub port: String,
    pub is_control: bool,
}

impl Link {
    fn label(&self) -> String {
        [self.port.as_str(), if self.is_control { "controls" } else { "" }].join(" ").trim().to_owned()
    }
}

pub fn links(plan: &Plan) -> Vec<Link> {
    let mut links = Vec::new();
    for (to, node) in plan.nodes.iter_enumerated() {
        for (index, port) in node.list_input_ports().enumerate() {
            let port_info = &plan.ports[port];
            if !port_info.is_replay() {
                links.push(Link {
                    from: port_info.node,
                    to,
                    port: port_info.name.clone(),
                    is_control: index >= node.inputs.len(),
                });
            }
        }
    }
    links
}

/// What a node does, in a few words.
pub fn caption(plan: &Plan, id: NodeId) -> String {
    let node = &plan.nodes[id];
    let mut parts = vec![match &node.kind {
        Kind::Source(_) => format!("{} source", node.type_name),
        Kind::Sink(_) => format!("{} sink", node.type_name),
        Kind::Feedback(_) if node.is_feedback(Delivery::Eventual) => "eventual feedback".to_owned(),
        Kind::Feedback(_) => "next-record feedback".to_owned(),
        _ => node.type_name.clone(),
    }];
    parts.extend(node.get_trigger().map(|binding| format!("when {}", binding.name)));
    parts.extend(node.get_function().map(|binding| binding.name.clone()));
    parts.extend(
        node.get_input_key()
            .or(node.get_key_time_fields().and_then(|key_time_fields| key_time_fields.key.as_ref()))
            .map(|key| format!("key {key}")),
    );
    parts.join(", ")
}

pub fn text(plan: &Plan) -> String {
    let links = links(plan);
    let order = plan.stages.iter().flat_map(Stage::get_nodes).copied();
    let mut out = String::new();
    for id in order {
        _ = writeln!(out, "{} ({})", plan.nodes[id].name, caption(plan, id));
        let mut leaving = links.iter().filter(|link| link.from == id).peekable();
        while let Some(link) = leaving.next() {
            let branch = if leaving.peek().is_some() { '├' } else { '└' };
            let arrow = if matches!(plan.nodes[id].kind, Kind::Feedback(_)) && link.is_control { '↺' } else { '▶' };
            let label = Some(link.label()).filter(|label| !label.is_empty()).map(|label| format!(" {label} ─"));
            _ = writeln!(out, "  {branch}─{}{arrow} {}", label.unwrap_or_default(), plan.nodes[link.to].name);
        }
    }
    out
}

pub fn mermaid(plan: &Plan) -> String {
    let plain = |text: &str| -> String {
        text.chars().map(|c| if "\"<>&#|\n".contains(c) { format!("#{};", c as u32) } else { c.to_string() }).collect()
    };
    let mut out = "flowchart LR\n".to_owned();
    for (id, node) in plan.nodes.iter_enumerated() {
        _ = writeln!(out, "  n{id}[\"{}<br>{}\"]", node.name, plain(&caption(plan, id)));
    }
    for link in links(plan) {
        let label =
            Some(link.label()).filter(|label| !label.is_empty()).map(|label| format!("|\"{}\"|", plain(&label)));
        let arrow = if link.is_control { "-.->" } else { "-->" };
        _ = writeln!(out, "  n{} {arrow}{} n{}", link.from, label.unwrap_or_default(), link.to);
    }
    out
}

pub fn dot(plan: &Plan) -> String {
    let mut out = "digraph {\n  rankdir=LR;\n  node [shape=box];\n".to_owned();
    for (id, node) in plan.nodes.iter_enumerated() {
        _ = writeln!(out, "  n{id} [label={:?}];", format!("{}\n{}", node.name, caption(plan, id)));
    }
    for link in links(plan) {
        let style = if link.is_control { "dashed" } else { "solid" };
        _ = writeln!(out, "  n{} -> n{} [label={:?}, style={style}];", link.from, link.to, link.label());
    }
    out + "}\n"
}
