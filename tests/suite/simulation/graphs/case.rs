//! A generated test case: a graph, the order of its tables and its input. It renders itself as a job file.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::logic::Settings;
use crate::simulation::source::{InputLine, SourceMode, SplitAnnouncement};

pub type NodeIndex = usize;

/// The `where` and `select` of every join, which `model/joins.rs` mirrors. An error record has none of these fields.
const JOIN_WHERE: &str = "(coalesce(l.value, 0) + coalesce(r.value, 0)) % 3 <> 1";
const JOIN_SELECT: &str = r#"coalesce(l."group", 0) as "group", coalesce(r.millis, l.millis, 0) as millis,
    g.recover({value: coalesce(l.value, 0) + 3 * coalesce(r.value, 1)}).value as value, 0 as weight"#;

#[derive(Clone)]
pub struct Case {
    pub nodes: Vec<Node>,
    /// The order of the nodes' tables in the job file.
    pub table_order: Vec<NodeIndex>,
    /// For each run, the lines that are appended before it, each with its source.
    pub runs: Vec<Vec<(NodeIndex, InputLine)>>,
    /// Whether the times of each split ascend, and no timer is set in the past.
    pub is_sorted: bool,
}

#[derive(Clone)]
pub struct Node {
    pub kind: NodeKind,
    pub inputs: Vec<Port>,
    /// Whether it has `key = "group"`.
    pub has_key: bool,
    pub time: Option<TimeSettings>,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub node: NodeIndex,
    pub kind: PortKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortKind {
    Main,
    Side,
    Late,
    Errors,
}

#[derive(Clone, Debug)]
pub enum NodeKind {
    Source {
        mode: SourceMode,
        announcement: SplitAnnouncement,
    },
    Convert(Option<ConvertFunction>),
    Process {
        function: ProcessFunction,
        controls: Vec<Control>,
        has_ttl: bool,
    },
    Window {
        assigner: WindowAssigner,
        has_early: bool,
        drops_late: bool,
    },
    Deduplicate {
        horizon: Option<i64>,
        drops_late: bool,
    },
    /// Its two `inputs` are its left and right sides.
    Join {
        condition: JoinCondition,
        is_left: bool,
        drops_late: bool,
    },
    Lookup {
        order: &'static str,
        capacity: usize,
        has_cache: bool,
    },
    Feedback(Feedback),
    Sink,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConvertFunction {
    Mix,
    Recover,
    SetKey,
    SetTime,
    Route,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProcessFunction {
    Plain,
    WithBroadcast,
    WithTimers,
}

#[derive(Clone, Copy, Debug)]
pub struct Control {
    pub port: Port,
    pub is_broadcast: bool,
}

/// Lengths are in microseconds. A tumbling window slides by its size.
#[derive(Clone, Copy, Debug)]
pub enum WindowAssigner {
    Sliding { size: i64, slide: i64 },
    Session { gap: i64 },
    Count(u32),
}

/// Lengths are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinCondition {
    Interval { before: i64, after: i64 },
    AsOf,
}

#[derive(Clone, Copy, Debug)]
pub struct Feedback {
    pub target: NodeIndex,
    pub has_convert: bool,
    pub max_rounds: u32,
    pub is_eventual: bool,
    /// Whether it lowers `max_bytes`, which has no effect here but to keep the loop from being chained.
    pub prevents_chaining: bool,
    pub is_broadcast: bool,
}

/// Lengths are in microseconds.
#[derive(Clone, Copy)]
pub struct TimeSettings {
    /// If not, it uses the time that records already have.
    pub has_field: bool,
    pub out_of_order: i64,
    pub max_jump: i64,
    pub has_idle_timeout: bool,
}

impl Node {
    pub fn is_source(&self) -> bool {
        matches!(self.kind, NodeKind::Source { .. })
    }

    pub fn is_sink(&self) -> bool {
        matches!(self.kind, NodeKind::Sink)
    }

    pub fn is_stateful(&self) -> bool {
        matches!(self.kind, NodeKind::Process { .. } | NodeKind::Window { .. } | NodeKind::Deduplicate { .. })
            || self.is_join()
    }

    pub fn is_join(&self) -> bool {
        matches!(self.kind, NodeKind::Join { .. })
    }

    /// The `handler` of the error records of one of its `inputs`.
    pub fn get_input_name(&self, port: Port) -> Option<&'static str> {
        self.is_join().then(|| if port == self.inputs[0] { "left" } else { "right" })
    }

    pub fn is_lookup(&self) -> bool {
        matches!(self.kind, NodeKind::Lookup { .. })
    }

    pub fn has_timers(&self) -> bool {
        matches!(
            self.kind,
            NodeKind::Process { function: ProcessFunction::WithTimers, .. }
                | NodeKind::Window { .. }
                | NodeKind::Deduplicate { horizon: Some(_), .. }
                | NodeKind::Join { .. }
        )
    }

    pub fn get_feedback(&self) -> Option<Feedback> {
        if let NodeKind::Feedback(feedback) = self.kind { Some(feedback) } else { None }
    }

    /// The ports that a step or a sink may read.
    pub fn list_port_kinds(&self) -> &'static [PortKind] {
        match self.kind {
            NodeKind::Feedback(_) | NodeKind::Sink => &[PortKind::Errors],
            NodeKind::Convert(Some(ConvertFunction::Route)) => &[PortKind::Main, PortKind::Side, PortKind::Errors],
            NodeKind::Window { drops_late: false, .. }
            | NodeKind::Deduplicate { drops_late: false, .. }
            | NodeKind::Join { drops_late: false, .. } => &[PortKind::Main, PortKind::Late, PortKind::Errors],
            _ => &[PortKind::Main, PortKind::Errors],
        }
    }
}

impl Case {
    pub fn get_name(&self, index: NodeIndex) -> String {
        format!("n{index}")
    }

    pub fn list_ports(&self) -> impl Iterator<Item = Port> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(index, node)| node.list_port_kinds().iter().map(move |&kind| Port { node: index, kind }))
    }

    /// Its `controls`, and then the feedback nodes that target it.
    pub fn list_controls(&self, index: NodeIndex) -> Vec<Control> {
        let NodeKind::Process { controls, .. } = &self.nodes[index].kind else { return Vec::new() };
        let feedback_controls = self.table_order.iter().filter_map(|&node| {
            let feedback = self.nodes[node].get_feedback().filter(|feedback| feedback.target == index)?;
            Some(Control { port: Port { node, kind: PortKind::Main }, is_broadcast: feedback.is_broadcast })
        });
        controls.iter().copied().chain(feedback_controls).collect()
    }

    /// The ports of its controls, and then its inputs.
    pub fn list_read_ports(&self, index: NodeIndex) -> Vec<Port> {
        let controls = self.list_controls(index).into_iter().map(|control| control.port);
        controls.chain(self.nodes[index].inputs.iter().copied()).collect()
    }

    pub fn is_read(&self, port: Port) -> bool {
        (0..self.nodes.len()).any(|index| self.list_read_ports(index).contains(&port))
    }

    /// The nodes with a path to `index`. It is among them only if it is in a loop.
    pub fn find_ancestors(&self, index: NodeIndex) -> BTreeSet<NodeIndex> {
        find_reachable(index, |node| self.list_read_ports(node).iter().map(|port| port.node).collect())
    }

    pub fn is_in_loop(&self, index: NodeIndex) -> bool {
        self.find_ancestors(index).contains(&index)
    }

    fn format_port(&self, port: Port) -> String {
        let suffix = match port.kind {
            PortKind::Main => "",
            PortKind::Side => ".side",
            PortKind::Late => ".late",
            PortKind::Errors => ".errors",
        };
        self.get_name(port.node) + suffix
    }

    pub fn format_job(&self) -> String {
        let format_table = |&index: &NodeIndex| {
            let (group, mut fields) = self.build_table(index);
            let node = &self.nodes[index];
            if matches!(group, "steps" | "sinks") && !node.is_join() {
                fields["inputs"] = node.inputs.iter().map(|&port| self.format_port(port)).collect();
            }
            fields["key"] = json!((node.has_key && !node.is_join()).then_some("group"));
            fields["time"] = json!(node.time.map(|time| json!({
                "field": time.has_field.then_some("millis"),
                "format": "unix-ms",
                "out_of_order": format_duration(time.out_of_order),
                "max_jump": format_duration(time.max_jump),
                "idle": time.has_idle_timeout.then_some("3ms"),
            })));
            format!("{group}.{} = {}\n", self.get_name(index), format_toml(&fields))
        };
        "plugins.g = 'tests/plugins/graphs'\n".to_owned()
            + &self.table_order.iter().map(format_table).collect::<String>()
    }

    /// Returns the node's group in the job file, and the fields that are specific to its kind.
    fn build_table(&self, index: NodeIndex) -> (&'static str, Value) {
        let node = &self.nodes[index];
        let build_call =
            |name: &str| json!({ "function": format!("g.{name}"), "config": { "settings": node.settings } });
        let build_step = |type_name: &str, function: &str, mut fields: Value| {
            fields.as_object_mut().unwrap().append(build_call(function).as_object_mut().unwrap());
            fields["type"] = type_name.into();
            ("steps", fields)
        };
        let get_handler = |is_broadcast| if is_broadcast { "broadcast" } else { "control" };
        match node.kind {
            NodeKind::Source { .. } => ("sources", json!({ "type": "file", "path": format!("input/{index}.jsonl") })),
            NodeKind::Sink => ("sinks", json!({ "type": "file", "path": self.get_output_file(index) })),
            NodeKind::Convert(None) => ("steps", json!({ "type": "convert" })),
            NodeKind::Convert(Some(function)) => {
                let name = match function {
                    ConvertFunction::Mix => return build_step("convert", "mix", json!({})),
                    ConvertFunction::Recover => "g.recover",
                    ConvertFunction::SetKey => "g.set_key",
                    ConvertFunction::SetTime => "g.set_time",
                    ConvertFunction::Route => "g.route",
                };
                ("steps", json!({ "type": "convert", "function": name }))
            }
            NodeKind::Process { function, ref controls, has_ttl } => {
                let name = match function {
                    ProcessFunction::Plain => "digest",
                    ProcessFunction::WithBroadcast => "shared_digest",
                    ProcessFunction::WithTimers => "timer_digest",
                };
                let build_control = |control: &Control| json!({ "from": self.format_port(control.port), "handler": get_handler(control.is_broadcast) });
                let controls: Value = controls.iter().map(build_control).collect();
                build_step(
                    "process",
                    name,
                    json!({ "controls": controls, "state": has_ttl.then(|| json!({ "ttl": "5ms" })) }),
                )
            }
            NodeKind::Window { assigner, has_early, drops_late } => {
                let mut fields = match assigner {
                    WindowAssigner::Sliding { size, slide } if size == slide => {
                        json!({ "tumbling": format_duration(size) })
                    }
                    WindowAssigner::Sliding { size, slide } => {
                        json!({ "sliding": { "size": format_duration(size), "slide": format_duration(slide) } })
                    }
                    WindowAssigner::Session { gap } => json!({ "session": format_duration(gap) }),
                    WindowAssigner::Count(count) => json!({ "count": count }),
                };
                fields["early"] = json!(has_early.then(|| build_call("is_selected")));
                fields["late"] = json!(drops_late.then_some("drop"));
                build_step("window", "checksum", fields)
            }
            NodeKind::Deduplicate { horizon, drops_late } => {
                let (horizon, late) = (horizon.map(format_duration), drops_late.then_some("drop"));
                ("steps", json!({ "type": "deduplicate", "horizon": horizon, "late": late }))
            }
            NodeKind::Join { condition, is_left, drops_late } => {
                let build_side = |index: usize, name: &str| json!({ "input": self.format_port(node.inputs[index]), "name": name, "key": node.has_key.then_some("group") });
                let mut fields = json!({
                    "type": "join",
                    "left": build_side(0, "l"),
                    "right": build_side(1, "r"),
                    "kind": is_left.then_some("left"),
                    "where": JOIN_WHERE,
                    "select": JOIN_SELECT,
                    "late": drops_late.then_some("drop"),
                });
                match condition {
                    JoinCondition::Interval { before, after } => {
                        fields["interval"] =
                            json!({ "before": format_duration(before), "after": format_duration(after) });
                    }
                    JoinCondition::AsOf => fields["as_of"] = true.into(),
                }
                ("steps", fields)
            }
            NodeKind::Lookup { order, capacity, has_cache } => {
                let fields = json!({
                    "http": { "url": "http://127.0.0.1:9" },
                    "order": order,
                    "capacity": capacity,
                    "max_records": capacity.max(16),
                    "timeout": "1h",
                    "retry": { "backoff": "1ms", "max_backoff": "2ms" },
                    "cache": has_cache.then(|| json!({ "ttl": "10ms" })),
                });
                build_step("lookup", "remote_mix", fields)
            }
            NodeKind::Feedback(feedback) => {
                let fields = json!({
                    "from": self.format_port(node.inputs[0]),
                    "to": self.get_name(feedback.target),
                    "when": build_call("is_selected"),
                    "convert": feedback.has_convert.then(|| build_call("mix")),
                    "max_rounds": feedback.max_rounds,
                    "max_bytes": feedback.prevents_chaining.then_some("1MiB"),
                    "delivery": feedback.is_eventual.then_some("eventual"),
                    "broadcast": feedback.is_broadcast.then_some(true),
                });
                ("feedback", fields)
            }
        }
    }

    pub fn get_output_file(&self, sink: NodeIndex) -> String {
        format!("{}.jsonl", self.get_name(sink))
    }

    /// The job and its input, for a failure message.
    pub fn describe(&self) -> String {
        let mut text = self.format_job();
        for (index, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.is_source()) {
            text += &format!("{}: {:?}\n", self.get_name(index), node.kind);
            for (run_index, lines) in self.runs.iter().enumerate() {
                for (_, line) in lines.iter().filter(|(source, _)| *source == index) {
                    text += &format!("  run {run_index}, split {}: {}\n", line.split_index, line.text);
                }
            }
        }
        text
    }
}

/// The nodes that one or more steps of `list_neighbors` reach from `start`.
pub fn find_reachable(start: NodeIndex, list_neighbors: impl Fn(NodeIndex) -> Vec<NodeIndex>) -> BTreeSet<NodeIndex> {
    let (mut reached, mut unvisited) = (BTreeSet::new(), vec![start]);
    while let Some(node) = unvisited.pop() {
        unvisited.extend(list_neighbors(node).into_iter().filter(|&neighbor| reached.insert(neighbor)));
    }
    reached
}

fn format_duration(micros: i64) -> String {
    format!("{}ms", micros / 1000)
}

/// Formats `value` as inline TOML, and omits null fields.
fn format_toml(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(_, value)| !value.is_null());
            let fields: Vec<_> = fields.map(|(name, value)| format!("{name} = {}", format_toml(value))).collect();
            format!("{{ {} }}", fields.join(", "))
        }
        Value::Array(items) => format!("[{}]", items.iter().map(format_toml).collect::<Vec<_>>().join(", ")),
        scalar => scalar.to_string(),
    }
}
