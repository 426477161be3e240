//! One version of a job, as the data directory keeps it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::wire;
use super::wire::{Graph, GraphEdge, GraphNode};
use crate::config::{Document, Setting, Value};
use crate::plan::draw;
use crate::runtime::CompiledJob;

#[derive(Serialize, Deserialize)]
pub(super) struct Version {
    pub number: u32,
    pub submitted_at: String,
    /// It may hold secrets, and never leaves the server.
    pub document: Document,
    pub plugins: Vec<String>,
    pub graph: Graph,
    /// The files that its sinks write.
    pub outputs: Vec<PathBuf>,
    /// The nodes that buffer records, including sources with a log.
    pub holders: Vec<String>,
}

impl Version {
    pub fn new(number: u32, compiled_job: &CompiledJob) -> Self {
        let CompiledJob { job, plan, .. } = compiled_job;
        let node = |(id, node): (_, &crate::config::Node)| GraphNode {
            name: node.name.clone(),
            group: node.group.to_owned(),
            caption: draw::caption(plan, id),
        };
        let edge = |draw::Link { from, to, port, is_control }| GraphEdge {
            from: from.index(),
            to: to.index(),
            port,
            is_control,
        };
        Self {
            number,
            submitted_at: wire::now(),
            document: compiled_job.document.clone(),
            plugins: job.plugins.iter().map(|(_, reference)| reference.clone()).collect(),
            graph: Graph {
                nodes: job.nodes.iter_enumerated().map(node).collect(),
                edges: draw::links(plan).into_iter().map(edge).collect(),
            },
            outputs: compiled_job.sinks.values().filter_map(|sink| sink.file()).map(PathBuf::from).collect(),
            holders: (plan.nodes.iter_enumerated())
                .filter(|(id, node)| {
                    node.get_properties().buffers_records
                        || compiled_job.sources.get(id).is_some_and(|it| !it.get_properties().is_replayable)
                })
                .map(|(_, node)| node.name.clone())
                .collect(),
        }
    }

    /// Names the settings that differ in `next`, and none of their values.
    pub fn changes(&self, next: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        compare("", &self.document.root, &next.document.root, &mut changes);
        changes.extend((self.document.dir != next.document.dir).then(|| "changed the job's directory".to_owned()));
        changes
    }
}

fn compare(path: &str, old: &Setting, new: &Setting, changes: &mut Vec<String>) {
    let (Value::Table(before), Value::Table(after)) = (&old.value, &new.value) else {
        return changes.extend((!is_same(old, new)).then(|| format!("changed {path}")));
    };
    let inner = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    for (name, setting) in after {
        match old.child(name) {
            Some(was) => compare(&inner(name), was, setting, changes),
            None => changes.push(format!("added {}", inner(name))),
        }
    }
    let gone = before.iter().filter(|(name, _)| new.child(name).is_none());
    changes.extend(gone.map(|(name, _)| format!("removed {}", inner(name))));
}

/// Wherever in their files they stand.
fn is_same(old: &Setting, new: &Setting) -> bool {
    match (&old.value, &new.value) {
        (Value::List(old), Value::List(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(a, b)| is_same(a, b))
        }
        (Value::Table(before), Value::Table(after)) => {
            before.len() == after.len()
                && before.iter().all(|(name, was)| new.child(name).is_some_and(|now| is_same(was, now)))
        }
        (Value::Text(old) | Value::Bare(old), Value::Text(new) | Value::Bare(new)) => old == new,
        (old, new) => old == new,
    }
}
