//! Creates a job's nodes, and connects them by the ports that they name.

use index_vec::IndexVec;

use super::bind::Binder;
use super::{
    Control, Convert, Deduplicate, Feedback, Join, JoinSide, Kind, LateOutput, Lookup, Node, PortInfo, Process, Role,
    Sink, Source, Top, Window, WindowLayout,
};
use crate::config;
use crate::config::tables::{Delivery, Late};
use crate::config::{Diagnostics, Job, Short, tables};
use crate::index::{NodeId, PortId};

/// A plan under construction. A node with a validation error is `None`, and the others are still checked.
pub(super) struct Graph<'a> {
    pub job: &'a Job,
    pub nodes: IndexVec<NodeId, Option<Node>>,
    pub ports: IndexVec<PortId, PortInfo>,
    /// Each edge as the job has it: the reader, the port, and the setting that names it.
    pub edges: Vec<(NodeId, PortId, String)>,
}

/// No job can name this port.
const REPLAY: &str = "(replay)";

/// Returns the index in a path such as `steps.adjust.inputs.0`. A node's name has no dot, but may itself be `inputs`.
pub(super) fn parse_input_index(path: &str) -> Option<usize> {
    path.splitn(3, '.').nth(2)?.strip_prefix("inputs.")?.parse().ok()
}

impl<'a> Graph<'a> {
    pub fn new(job: &'a Job, binder: &mut Binder, diagnostics: &mut Diagnostics) -> Self {
        let mut graph = Self { job, nodes: IndexVec::new(), ports: IndexVec::new(), edges: Vec::new() };
        for id in job.nodes.indices() {
            let node = graph.create_node(id, binder, diagnostics);
            graph.nodes.push(node);
        }
        let mut is_complete = graph.nodes.iter().all(Option::is_some);
        for id in job.nodes.indices() {
            is_complete &= graph.wire_node(id, diagnostics);
        }
        // A port whose reader misspelt its name would look unread.
        if is_complete {
            graph.report_unread(diagnostics);
        }
        for id in job.nodes.indices() {
            graph.add_replay_edges(id);
        }
        graph
    }

    pub fn list_nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter_enumerated().filter_map(|(id, node)| Some((id, node.as_ref()?)))
    }

    /// A port as a job writes it.
    pub fn format_port_name(&self, port: PortId) -> String {
        let PortInfo { node, name, .. } = &self.ports[port];
        let node = &self.job.nodes[*node].name;
        if name.is_empty() { node.clone() } else { format!("{node}.{name}") }
    }

    fn add_port(&mut self, node: NodeId, name: &str) -> PortId {
        self.ports.push(PortInfo { node, name: name.to_owned(), readers: Vec::new() })
    }

    fn add_late_output(&mut self, node: NodeId, late: Late) -> LateOutput {
        LateOutput { port: self.add_port(node, "late"), is_wired: false, is_dropped: late == Late::Drop }
    }

    fn create_node(&mut self, id: NodeId, binder: &mut Binder, diagnostics: &mut Diagnostics) -> Option<Node> {
        let node_config = &self.job.nodes[id];
        let kind = self.create_kind(id, binder, diagnostics)?;
        let (errors, replay) = (self.add_port(id, "errors"), self.add_port(id, REPLAY));
        let (name, path, type_name) =
            (node_config.name.clone(), node_config.section.path(""), node_config.type_name.clone());
        let (inputs, outputs, key_origins) = (Vec::new(), Vec::new(), Default::default());
        let mut node = Node { name, path, type_name, inputs, outputs, errors, replay, key_origins, kind };
        node.outputs = match node.get_function().cloned() {
            Some(binding) => binding.function.outputs.iter().map(|output| self.add_port(id, &output.name)).collect(),
            None => vec![self.add_port(id, "")],
        };
        if matches!(node.kind, Kind::Feedback(_)) && node.outputs.len() != 1 {
            diagnostics
                .add(&node_config.section.path("convert"), "a function that makes controls must have one output");
            return None;
        }
        Some(node)
    }

    fn create_kind(&mut self, id: NodeId, binder: &mut Binder, diagnostics: &mut Diagnostics) -> Option<Kind> {
        let node_config = &self.job.nodes[id];
        Some(match node_config.kind.as_ref()? {
            config::Kind::Source(source) => Kind::Source(Source::new(id, source, binder, diagnostics)),
            config::Kind::Convert(convert) => Kind::Convert(Convert::new(id, convert, binder, diagnostics)?),
            config::Kind::Process(call, rekey, process) => {
                Kind::Process(Process::new(id, call, &rekey.key, process, binder, diagnostics)?)
            }
            config::Kind::Lookup(call, rekey) => {
                let function = binder.bind(id, "", (&call.function, &call.config), Role::Lookup, diagnostics)?;
                Kind::Lookup(Lookup { function, key: binder.bind_input_key(id, &rekey.key, diagnostics) })
            }
            config::Kind::Window(aggregation, rekey, window) => {
                let bound = binder.bind_window_aggregation(id, aggregation, diagnostics);
                let early = binder.bind_function_or_expression(id, "early", &window.early, Role::Trigger, diagnostics);
                let layout = WindowLayout::new(node_config, window, diagnostics);
                let top_path = node_config.section.path("top");
                let top = Top::new(aggregation, layout.as_ref(), window.early.is_some(), &top_path, diagnostics);
                let (function, select) = bound?;
                Kind::Window(Window {
                    function,
                    select,
                    top,
                    key: binder.bind_input_key(id, &rekey.key, diagnostics),
                    layout: layout?,
                    early: early?,
                    late: self.add_port(id, "late"),
                    is_late_wired: false,
                    drops_late: window.late == Late::Drop,
                    state: tables::State { ttl: None, max_bytes: window.max_bytes },
                })
            }
            config::Kind::Deduplicate(rekey, settings) => {
                let horizon = settings.horizon.map(|horizon| horizon.micros());
                if horizon == Some(0) {
                    diagnostics.add(&node_config.section.path("horizon"), "`horizon` cannot be zero");
                }
                Kind::Deduplicate(Deduplicate {
                    key: binder.bind_input_key(id, &rekey.key, diagnostics),
                    horizon,
                    late: self.add_late_output(id, settings.late),
                    state: tables::State { ttl: None, max_bytes: settings.max_bytes },
                })
            }
            config::Kind::Join(settings) => {
                let late = self.add_late_output(id, settings.late);
                Kind::Join(Box::new(Join::new(id, settings, late, binder, diagnostics)?))
            }
            config::Kind::Feedback(feedback, queue) => {
                let when = binder.bind_function_or_expression(id, "when", &feedback.when, Role::Trigger, diagnostics);
                let convert =
                    binder.bind_function_or_expression(id, "convert", &feedback.convert, Role::Convert, diagnostics);
                let to = match self.find_topic_sink(id) {
                    None => self.find_process(&feedback.to, &node_config.section.path("to"), diagnostics),
                    sink => sink,
                };
                Kind::Feedback(Feedback { when: when?, convert: convert?, to: to?, queue: *queue })
            }
            config::Kind::Sink(sink) => {
                let when = binder.bind_function_or_expression(
                    id,
                    "buffer.when",
                    &sink.buffer.when,
                    Role::Trigger,
                    diagnostics,
                )?;
                let input_fields = binder.create_input_fields(id, 0, binder.get_input_type(id));
                Kind::Sink(Sink { buffer: sink.buffer.clone(), when, row_types: Vec::new(), input_fields })
            }
        })
    }

    /// The sink that this feedback node is addressed to, which is how a cluster sends controls through a topic.
    fn find_topic_sink(&self, id: NodeId) -> Option<NodeId> {
        let node = &self.job.nodes[id];
        let Some(config::Kind::Feedback(feedback, queue)) = &node.kind else { return None };
        let takes =
            |sink: &config::Node| sink.group == "sinks" && sink.name == feedback.to && sink.inputs == [&*node.name];
        let is_allowed = self.job.cluster.is_some() && queue.delivery == Delivery::Eventual;
        self.job.nodes.position(takes).filter(|_| is_allowed)
    }

    fn find_process(&self, name: &str, path: &str, diagnostics: &mut Diagnostics) -> Option<NodeId> {
        let is_process = |node: &&config::Node| node.type_name == "process";
        let found = self.job.nodes.position(|node| node.name == name && (is_process(&node) || node.kind.is_none()));
        if found.is_none() {
            let processes = self.job.nodes.iter().filter(is_process).map(|node| node.name.as_str());
            diagnostics.add(path, format!("`{name}` is not a process step")).suggest(name, processes);
        }
        found
    }

    /// Whether all the ports that it names were found.
    fn wire_node(&mut self, id: NodeId, diagnostics: &mut Diagnostics) -> bool {
        let node_config = &self.job.nodes[id];
        let mut names: Vec<_> =
            node_config.inputs.iter().enumerate().map(|(i, name)| (node_config.format_input_path(i), name)).collect();
        if let Some(config::Kind::Feedback(feedback, _)) = &node_config.kind {
            names.push(("from".to_owned(), &feedback.from));
        }
        let mut is_complete = true;
        for (at, name) in names {
            let port = self.connect(id, name, &at, diagnostics);
            is_complete &= port.is_some();
            for node in self.nodes[id].iter_mut() {
                // An input that was not found keeps its index, which is its side in a join.
                node.inputs.push(port.unwrap_or(node.replay));
            }
        }
        match &node_config.kind {
            Some(config::Kind::Process(_, _, process)) => {
                for (index, Short(control)) in process.controls.iter().enumerate() {
                    let at = format!("controls.{index}");
                    let port = self.connect(id, &control.from, &at, diagnostics);
                    is_complete &= port.is_some();
                    let choice = (control.handler.as_deref(), control.broadcast);
                    port.into_iter().for_each(|port| {
                        self.add_control(id, port, choice, node_config.section.path(&at), diagnostics)
                    });
                }
            }
            Some(config::Kind::Feedback(feedback, queue)) if self.find_topic_sink(id).is_none() => {
                let Some(Node { kind: Kind::Feedback(Feedback { to, .. }), outputs, .. }) = &self.nodes[id] else {
                    return false;
                };
                let (to, port) = (*to, outputs[0]);
                if feedback.broadcast == Some(true) && queue.delivery == Delivery::NextRecord {
                    let problem = "a broadcast reaches all keys, so it cannot be ordered before one key's next record";
                    diagnostics
                        .add(&node_config.section.path("broadcast"), problem)
                        .fix("add `delivery = \"eventual\"`");
                }
                self.ports[port].readers.push(to);
                self.edges.push((to, port, node_config.section.path("to")));
                let choice = (feedback.handler.as_deref(), Some(feedback.broadcast == Some(true)));
                self.add_control(to, port, choice, node_config.section.path("handler"), diagnostics);
            }
            _ => {}
        }
        is_complete
    }

    fn connect(&mut self, reader: NodeId, name: &str, at: &str, diagnostics: &mut Diagnostics) -> Option<PortId> {
        let path = self.job.nodes[reader].section.path(at);
        let (node_name, port_name) = name.split_once('.').unwrap_or((name, ""));
        let Some(node) = self.job.nodes.position(|node| node.name == node_name) else {
            let others = self.job.nodes.iter_enumerated().filter(|&(id, _)| id != reader);
            let diagnostic = diagnostics.add(&path, format!("there is no node `{node_name}`"));
            diagnostic.suggest(node_name, others.map(|(_, node)| node.name.as_str()));
            return None;
        };
        let emitter = self.nodes[node].as_ref()?;
        let watches = self.job.nodes[reader].type_name == "feedback";
        let is_offered = |&port: &PortId| match emitter.kind {
            Kind::Sink(_) if watches => true,
            Kind::Feedback(_) if self.find_topic_sink(node) == Some(reader) => true,
            Kind::Sink(_) | Kind::Feedback(_) => port == emitter.errors,
            _ => true,
        };
        let offered: Vec<_> = emitter.list_output_ports().filter(is_offered).collect();
        let Some(&port) = offered.iter().find(|&&port| self.ports[port].name == port_name) else {
            let names: Vec<_> = offered.iter().map(|&port| self.format_port_name(port)).collect();
            let diagnostic = diagnostics.add(&path, format!("`{name}` is not an output that can be read here"));
            diagnostic.suggest(name, names.iter().map(String::as_str));
            return None;
        };
        let get_handler = |path: &str| {
            let index = parse_input_index(path)?;
            Some(self.job.nodes[reader].section.get(&format!("inputs.{index}.handler")).map(|setting| &setting.value))
        };
        let mut earlier_paths = self.edges.iter().filter(|edge| (edge.0, edge.1) == (reader, port)).map(|edge| &edge.2);
        if get_handler(&path).is_some() && earlier_paths.any(|earlier| get_handler(earlier) == get_handler(&path)) {
            diagnostics.add(&path, format!("`{name}` is listed twice")).fix("remove one");
        }
        self.ports[port].readers.push(reader);
        self.edges.push((reader, port, path));
        Some(port)
    }

    fn add_control(
        &mut self,
        step: NodeId,
        port: PortId,
        (name, broadcast): (Option<&str>, Option<bool>),
        path: String,
        diagnostics: &mut Diagnostics,
    ) {
        let Some(Node { kind: Kind::Process(process), .. }) = &mut self.nodes[step] else { return };
        let (handlers, function) = (&process.function.function.controls, &process.function.name);
        let fits = |index: &usize| {
            let handler = &handlers[*index];
            !handler.is_input
                && name.is_none_or(|name| name == handler.name)
                && broadcast.is_none_or(|expected| expected == handler.broadcast)
        };
        let fitting: Vec<_> = (0..handlers.len()).filter(fits).collect();
        let names = || handlers.iter().filter(|handler| !handler.is_input).map(|handler| handler.name.as_str());
        match fitting[..] {
            [handler] => process.controls.push(Control { port, handler, broadcast: handlers[handler].broadcast }),
            [] if let Some(input) = handlers.iter().find(|handler| handler.is_input && name == Some(&handler.name)) => {
                diagnostics
                    .add(&path, format!("`{}` is a named input of `{function}`, and not a control handler", input.name))
                    .fix("list its node in the step's `inputs`");
            }
            [] if names().next().is_none() => {
                diagnostics.add(&path, format!("`{function}` takes no controls")).fix("give it a control handler");
            }
            [] => match name.filter(|name| names().all(|known| known != *name)) {
                Some(name) => {
                    diagnostics.add(&path, format!("`{function}` has no handler `{name}`")).suggest(name, names())
                }
                None if broadcast == Some(true) => diagnostics
                    .add(&path, format!("`{function}` has no such broadcast handler"))
                    .fix("remove `broadcast`, or give the function a handler that updates its shared state"),
                None => diagnostics
                    .add(&path, format!("the handler of `{function}` updates the state that all keys read"))
                    .fix("add `broadcast = true`"),
            },
            _ => {
                let choices: Vec<_> = fitting.iter().map(|&index| handlers[index].name.as_str()).collect();
                let fix = format!("set `handler` to one of `{}`", choices.join("`, `"));
                diagnostics.add(&path, format!("`{function}` has several control handlers")).fix(fix);
            }
        }
    }

    fn report_unread(&self, diagnostics: &mut Diagnostics) {
        for (_, node) in self.list_nodes().filter(|(_, node)| !matches!(node.kind, Kind::Sink(_))) {
            let unread = node.outputs.iter().filter(|&&port| self.ports[port].readers.is_empty());
            let names: Vec<_> = unread.map(|&port| self.format_port_name(port)).collect();
            if !names.is_empty() {
                diagnostics
                    .add(&node.path, format!("nothing reads `{}`, so its records would be lost", names.join("` or `")))
                    .fix("add it to a node's `inputs`; a sink of `type = \"discard\"` drops records on purpose");
            }
        }
    }

    fn add_replay_edges(&mut self, id: NodeId) {
        let Some(mut node) = self.nodes[id].take() else { return };
        if let Kind::Join(_) = node.kind {
            node.inputs.extend(JoinSide::BOTH.map(|_| self.add_port(id, REPLAY)));
        }
        if let Kind::Process(process) = &node.kind {
            node.inputs.extend(process.inputs[1..].iter().map(|_| self.add_port(id, REPLAY)));
        }
        node.inputs.push(node.replay);
        if let Kind::Process(process) = &mut node.kind {
            let mut wired = process.controls.clone();
            wired.sort_by_key(|control| control.handler);
            wired.dedup_by_key(|control| control.handler);
            for control in wired {
                process.controls.push(Control { port: self.add_port(id, REPLAY), ..control });
            }
        }
        self.nodes[id] = Some(node);
    }
}

impl PortInfo {
    pub fn is_replay(&self) -> bool {
        self.name == REPLAY
    }
}
