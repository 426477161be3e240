//! The model's records, and the nodes that hold no state.

use std::collections::BTreeMap;
use std::rc::Rc;

use eddy_host::formats::format_timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::simulation::graphs::case::{Case, ConvertFunction, Feedback, Node, NodeIndex, NodeKind, Port, PortKind};
use crate::simulation::graphs::logic::{self, Context, Event, Settings};
use crate::simulation::source::{InputLine, format_split_name};

#[derive(Clone, Copy)]
pub struct Position {
    pub source: NodeIndex,
    pub split_index: usize,
    pub line_number: usize,
}

#[derive(Clone, Default)]
pub struct Record {
    pub value: Rc<Value>,
    pub key: String,
    pub time: Option<i64>,
    pub round: u32,
    /// `None` for what a timer or a window emits.
    pub position: Option<Position>,
}

/// What has been emitted on each port for one input.
#[derive(Default)]
pub struct Ports(pub BTreeMap<Port, Vec<Record>>);

impl Record {
    pub fn decode_event(&self) -> Option<Event> {
        Event::deserialize(&*self.value).ok()
    }

    pub fn get_context<'a>(&'a self, settings: &'a Settings) -> Context<'a> {
        Context { key: &self.key, time: self.time, settings }
    }

    pub fn with_event(&self, event: &Event) -> Self {
        Self { value: Rc::new(json!(event)), ..self.clone() }
    }

    /// Returns `None` if the field is missing.
    pub fn with_key_from_field(&self) -> Option<Self> {
        Some(Self { key: self.value["group"].as_u64()?.to_string(), ..self.clone() })
    }

    /// Applies the `key` and `time` of a source or a convert step.
    fn extract_key_and_time(self, node: &Node) -> Option<Self> {
        let mut record = if node.has_key { self.with_key_from_field()? } else { self };
        if let Some(time) = node.time {
            record.time = Some(if time.has_field { record.value["millis"].as_i64()? * 1000 } else { record.time? });
        }
        Some(record)
    }
}

impl Ports {
    pub fn emit(&mut self, node: NodeIndex, kind: PortKind, record: Record) {
        self.0.entry(Port { node, kind }).or_default().push(record);
    }

    pub fn emit_events(&mut self, node: NodeIndex, cause: &Record, events: &[Event]) {
        events.iter().for_each(|event| self.emit(node, PortKind::Main, cause.with_event(event)));
    }

    /// The error record omits the fields that the model does not predict.
    pub fn emit_error(&mut self, case: &Case, node: NodeIndex, record: &Record, handler: Option<&str>) {
        let time = record.time.map(format_timestamp);
        let mut value = json!({ "node": case.get_name(node), "key": record.key, "time": time, "handler": handler });
        if !record.value.is_null() {
            value["payload"] = (*record.value).clone();
        }
        if let Some(Position { source, split_index, line_number }) = record.position {
            value["position"] = json!({ "source": case.get_name(source), "input": format_split_name(split_index), "line": line_number });
        }
        self.emit(node, PortKind::Errors, Record { value: Rc::new(value), ..record.clone() });
    }

    pub fn emit_late(&mut self, case: &Case, node: NodeIndex, record: &Record, handler: Option<&str>) {
        let port = Port { node, kind: PortKind::Late };
        if case.is_read(port) {
            self.emit(node, PortKind::Late, record.clone());
        } else if case.nodes[node].list_port_kinds().contains(&PortKind::Late) {
            self.emit_error(case, node, record, handler);
        }
    }

    pub fn read(&self, ports: &[Port]) -> Vec<Record> {
        ports.iter().filter_map(|port| self.0.get(port)).flatten().cloned().collect()
    }

    pub fn read_outputs(&self, node: NodeIndex) -> Vec<Record> {
        self.read(&[PortKind::Main, PortKind::Side].map(|kind| Port { node, kind }))
    }
}

pub fn decode_line(case: &Case, line: &InputLine, position: Position) -> Ports {
    let parsed: Option<Value> = serde_json::from_str(&line.text).ok();
    let is_json = parsed.is_some();
    let value = Rc::new(parsed.unwrap_or_else(|| line.text.as_str().into()));
    let (record, mut ports) = (Record { value, position: Some(position), ..Record::default() }, Ports::default());
    match record.clone().extract_key_and_time(&case.nodes[position.source]).filter(|_| is_json) {
        Some(decoded) => ports.emit(position.source, PortKind::Main, decoded),
        None => ports.emit_error(case, position.source, &record, None),
    }
    ports
}

/// Runs a convert step, a lookup or a feedback node on its input `records`.
pub fn run_stateless_node(case: &Case, index: NodeIndex, records: Vec<Record>, ports: &mut Ports) {
    let node = &case.nodes[index];
    if let Some(feedback) = node.get_feedback() {
        return run_feedback(case, index, feedback, records, ports);
    }
    let mut emit_result = |record: &Record, outputs: Option<Vec<(PortKind, Record)>>| match outputs {
        Some(outputs) => outputs.into_iter().for_each(|(kind, output)| ports.emit(index, kind, output)),
        None => ports.emit_error(case, index, record, None),
    };
    for record in records {
        match node.kind {
            NodeKind::Convert(function) => {
                let extract = |(kind, output): (_, Record)| Some((kind, output.extract_key_and_time(node)?));
                let outputs = call_convert(function, &record, &node.settings);
                emit_result(&record, outputs.and_then(|outputs| outputs.into_iter().map(extract).collect()));
            }
            NodeKind::Lookup { .. } => {
                match if node.has_key { record.with_key_from_field() } else { Some(record.clone()) } {
                    Some(keyed) => {
                        emit_result(&keyed, call_convert(Some(ConvertFunction::Mix), &keyed, &node.settings))
                    }
                    None => emit_result(&record, None),
                }
            }
            _ => unreachable!("node {index} is not a stateless step"),
        }
    }
}

/// Applies `when`, `max_rounds` and `convert` in turn, each to all `records`, which decides the order of errors.
fn run_feedback(case: &Case, index: NodeIndex, feedback: Feedback, mut records: Vec<Record>, ports: &mut Ports) {
    let settings = &case.nodes[index].settings;
    records.retain(|record| {
        let is_selected = record.decode_event().and_then(|event| logic::is_selected(&event, settings).ok());
        if is_selected.is_none() {
            ports.emit_error(case, index, record, None);
        }
        is_selected == Some(true)
    });
    let exhausted = records.extract_if(.., |record| record.round >= feedback.max_rounds);
    exhausted.for_each(|record| ports.emit_error(case, index, &record, None));
    for record in records {
        let next_round = Record { round: record.round + 1, ..record.clone() };
        match call_convert(feedback.has_convert.then_some(ConvertFunction::Mix), &next_round, settings) {
            Some(controls) => controls.into_iter().for_each(|(kind, control)| ports.emit(index, kind, control)),
            None => ports.emit_error(case, index, &record, None),
        }
    }
}

/// Returns `None` if the record fails.
fn call_convert(
    function: Option<ConvertFunction>,
    record: &Record,
    settings: &Settings,
) -> Option<Vec<(PortKind, Record)>> {
    let outputs = match function {
        None => vec![record.clone()],
        Some(ConvertFunction::Recover) => vec![record.with_event(&logic::recover_event(&record.value))],
        Some(ConvertFunction::SetKey) => {
            vec![Record { key: logic::compute_key(&record.decode_event()?), ..record.clone() }]
        }
        Some(ConvertFunction::SetTime) => {
            vec![Record { time: Some(logic::compute_time(&record.decode_event()?)), ..record.clone() }]
        }
        Some(ConvertFunction::Route) if logic::is_side_output(&record.decode_event()?) => {
            return Some(vec![(PortKind::Side, record.clone())]);
        }
        Some(ConvertFunction::Route) => vec![record.clone()],
        Some(ConvertFunction::Mix) => {
            let events = logic::mix_event(&record.decode_event()?, record.get_context(settings)).ok()?;
            events.iter().map(|event| record.with_event(event)).collect()
        }
    };
    Some(outputs.into_iter().map(|output| (PortKind::Main, output)).collect())
}
