//! Propagates types, keys and event times along the edges, and reports mismatches.

use std::collections::BTreeSet;

use index_vec::{IndexVec, index_vec};

use super::wire::{Graph, parse_input_index};
use super::{
    Binding, ExpressionFunction, Join, JoinCondition, JoinOutput, JoinSide, Key, KeyOrigin, Kind, Node, Port, Process,
    Source, SourceCapabilities, Window,
};
use crate::config::Diagnostics;
use crate::expr::create_row_schema;
use crate::formats::{FieldPath, Format, Schema, Struct, check_fit};
use crate::index::{NodeId, PortId};

/// What is known about the records on a port.
#[derive(Clone, Default)]
struct StreamProperties {
    /// The formats that are known before the job runs.
    formats: Vec<Format>,
    /// The fields of those that a select list writes as JSON.
    select_types: Vec<Schema>,
    /// Some of the fields of those that a function with `keep_fields` emits.
    partial_types: Vec<Struct>,
    /// The origins of their keys. Empty if all share one key.
    key_origins: BTreeSet<KeyOrigin>,
    has_time: bool,
}

impl StreamProperties {
    fn merge(&mut self, other: &StreamProperties) {
        self.formats.extend(other.formats.iter().filter(|f| !self.formats.contains(f)).cloned().collect::<Vec<_>>());
        let select_types = other.select_types.iter().filter(|schema| !self.select_types.contains(schema));
        self.select_types.extend(select_types.cloned().collect::<Vec<_>>());
        let partial_types = other.partial_types.iter().filter(|shape| !self.partial_types.contains(shape));
        self.partial_types.extend(partial_types.cloned().collect::<Vec<_>>());
        self.key_origins.extend(other.key_origins.iter().cloned());
        self.has_time |= other.has_time;
    }

    fn key_by(&mut self, origin: KeyOrigin) {
        self.key_origins = BTreeSet::from([origin]);
    }

    fn check_and_key_by(&mut self, key: &Key, path: &str, diagnostics: &mut Diagnostics) {
        key.list_fields().for_each(|field| self.check_field(field, path, diagnostics));
        self.key_by(KeyOrigin::Field(key.to_string()));
    }

    fn check_type(&self, expected: &Schema, from: &str, reader: &str, path: &str, diagnostics: &mut Diagnostics) {
        let mut check = |actual: &Schema, checked_part: &Schema| {
            if let Err(reasons) = check_fit(actual, checked_part) {
                let problem = format!("`{from}` gives {actual}, but {reader} takes {expected}: {}", reasons.join("; "));
                diagnostics.add(path, problem).fix("make the types agree, or put a convert step between them");
            }
        };
        self.list_typed().chain(&self.select_types).for_each(|actual| check(actual, expected));
        let Schema::Struct(expected) = expected else { return };
        for actual in &self.partial_types {
            let mut checked_part = expected.clone();
            checked_part.fields.retain(|field| actual.fields.iter().any(|known| known.name == field.name));
            check(&Schema::Struct(actual.clone()), &Schema::Struct(checked_part));
        }
    }

    fn check_field(&self, field: &FieldPath, path: &str, diagnostics: &mut Diagnostics) {
        let report_missing = |schema: &Schema| {
            let names = if let Schema::Struct(found) = schema { &found.fields[..] } else { &[] };
            let diagnostic = diagnostics.add(path, format!("{schema} has no field `{field}`"));
            diagnostic.suggest(&field.to_string(), names.iter().map(|field| field.name.as_str()));
        };
        let typed = self.list_typed().filter(|schema| has_fixed_fields(schema));
        typed.chain(&self.select_types).filter(|schema| schema.field(field).is_none()).for_each(report_missing);
        if let Some(format) = self.formats.iter().find(|format| matches!(format, Format::Text | Format::Bytes)) {
            diagnostics
                .add(path, format!("these records are plain {format}, with no field `{field}`"))
                .fix("parse them in a convert step, and put this setting there");
        }
    }

    fn apply_window(&mut self, window: &Window) {
        let is_partial = window.top.is_some_and(|top| top.is_partial);
        if let Some(select) = window.select.as_ref().filter(|_| !is_partial) {
            self.select_types.extend(select.output.get_row_type().list_fields().map(create_row_schema));
        }
        if window.top.is_some() {
            self.key_origins.clear();
        }
        // No watermark follows the wall-clock times of these results, except in a cluster's step that merges candidates.
        if window.layout.is_processing_time {
            self.has_time = is_partial;
        }
    }

    fn list_typed(&self) -> impl Iterator<Item = &Schema> {
        self.formats.iter().filter_map(|format| if let Format::Typed(schema) = format { Some(&**schema) } else { None })
    }
}

fn has_fixed_fields(schema: &Schema) -> bool {
    match schema {
        Schema::Json | Schema::Map(_) | Schema::Enum(_) => false,
        Schema::Option(inner) => has_fixed_fields(inner),
        Schema::Struct(found) => found.fields.iter().all(|field| has_fixed_fields(&field.schema)),
        _ => true,
    }
}

pub(super) fn check(
    graph: &mut Graph,
    source_capabilities: &IndexVec<NodeId, SourceCapabilities>,
    diagnostics: &mut Diagnostics,
) {
    let mut port_properties: IndexVec<PortId, _> = index_vec![StreamProperties::default(); graph.ports.len()];
    let mut received: IndexVec<NodeId, _> = index_vec![StreamProperties::default(); graph.nodes.len()];
    let order = graph.forward_order();
    for &id in &order {
        received[id] = propagate_properties(graph.node(id), source_capabilities[id], &mut port_properties, diagnostics);
    }
    // With a node missing upstream, keys and times would be missing too.
    let is_graph_complete = diagnostics.is_empty();
    for (reader, port, path) in &graph.edges {
        if let Some(node) = &graph.nodes[*reader] {
            let edge = Edge {
                node,
                port: *port,
                from: graph.format_port_name(*port),
                path,
                properties: &port_properties[*port],
            };
            edge.check(&received[*reader], is_graph_complete, diagnostics);
        }
    }
    for &id in &order {
        let is_source = matches!(graph.node(id).kind, Kind::Source(_));
        let (projection, is_control) =
            (find_projection(graph, graph.node(id)), is_source && feeds_only_controls(graph, id));
        let Some(node) = &mut graph.nodes[id] else { continue };
        node.key_origins = received[id].key_origins.clone();
        match &mut node.kind {
            Kind::Source(source) => (source.projection, source.is_control) = (projection, is_control),
            Kind::Window(window) => window.is_late_wired = !graph.ports[window.late].readers.is_empty(),
            Kind::Deduplicate(deduplicate) => {
                deduplicate.late.is_wired = !graph.ports[deduplicate.late.port].readers.is_empty();
                if is_graph_complete && node.key_origins.is_empty() {
                    diagnostics
                        .add(&node.path, "its records have no key, so all but the first would be duplicates")
                        .fix("add `key`, with the field or fields that identify a record");
                }
            }
            Kind::Join(join) => {
                join.late.is_wired = !graph.ports[join.late.port].readers.is_empty();
                let sides = [0, 1].map(|index| &port_properties[node.inputs[index]]);
                check_join_sides(join, sides, &node.path, is_graph_complete, diagnostics);
                node.key_origins = &join.left.key_origins | &join.right.key_origins;
            }
            Kind::Sink(sink) => {
                let typed =
                    |format: &Format| if let Format::Typed(schema) = format { Some(schema.clone()) } else { None };
                sink.row_types = received[id].formats.iter().filter_map(typed).collect();
            }
            _ => {}
        }
    }
}

/// Sets the properties of the outputs of `node`, and returns those of its input.
fn propagate_properties(
    node: &Node,
    capabilities: SourceCapabilities,
    port_properties: &mut IndexVec<PortId, StreamProperties>,
    diagnostics: &mut Diagnostics,
) -> StreamProperties {
    let format_path = |field: &str| format!("{}.{field}", node.path);
    let mut received = StreamProperties::default();
    match &node.kind {
        Kind::Process(process) => received = check_process_inputs(node, process, port_properties, diagnostics),
        _ => node.inputs.iter().for_each(|&port| received.merge(&port_properties[port])),
    }
    if capabilities.has_envelopes {
        received.key_by(KeyOrigin::Message);
        received.has_time = true;
    }
    received.formats.extend(capabilities.is_opaque.then_some(Format::Text));
    if let Kind::Source(Source { schema: Some(schema), .. }) = &node.kind {
        received.formats = vec![Format::Typed(schema.row_type.clone())];
    }
    if let Some(key) = node.get_input_key().filter(|_| !matches!(node.kind, Kind::Process(_))) {
        received.check_and_key_by(key, &format_path("key"), diagnostics);
    }
    if let Kind::Join(join) = &node.kind {
        let keys = [&join.left.key, &join.right.key].into_iter().flatten();
        keys.take(1).for_each(|key| received.key_by(KeyOrigin::Field(key.to_string())));
    }
    for (index, &port) in node.outputs.iter().enumerate() {
        let mut emitted = received.clone();
        if let Kind::Join(join) = &node.kind
            && let JoinOutput::Select(select) = &join.output
        {
            (emitted.formats, emitted.partial_types) = (vec![Format::Json], Vec::new());
            emitted.select_types =
                select.select_list.get_row_type().list_fields().map(create_row_schema).into_iter().collect();
        }
        if let Some(Binding { function, expression, .. }) = node.get_function().map(|binding| &**binding) {
            emitted.formats = vec![function.get_output_format(index)];
            emitted.partial_types = function.get_merged_type(index).cloned().into_iter().collect();
            emitted.select_types = expression.iter().filter_map(ExpressionFunction::get_select_type).collect();
            emitted.has_time |= function.writes("time");
            if function.writes("key") {
                emitted.key_by(KeyOrigin::Function);
            }
        }
        if let Some(key) = node.get_key_time_fields().and_then(|key_time_fields| key_time_fields.key.as_ref()) {
            emitted.check_and_key_by(key, &format_path("key"), diagnostics);
        }
        match node.get_time_settings().map(|time| &time.field) {
            Some(Some(field)) => emitted.check_field(field, &format_path("time.field"), diagnostics),
            Some(None) if !emitted.has_time => {
                diagnostics
                    .add(&format_path("time"), "these records carry no time of their own")
                    .fix("name the `field` that holds it");
            }
            _ => {}
        }
        emitted.has_time |= node.get_time_settings().is_some();
        if let Kind::Window(window) = &node.kind {
            emitted.apply_window(window);
        }
        port_properties[port] = emitted;
    }
    if let Some(late) = node.get_late_port() {
        port_properties[late] = received.clone();
    }
    port_properties[node.errors] = StreamProperties {
        formats: vec![Format::Json],
        select_types: Vec::new(),
        partial_types: Vec::new(),
        ..received.clone()
    };
    received
}

/// Checks the keys of a process step's inputs, and returns the properties of its main input. State depends only on that
/// input's key origins, so a named input can be added to a running job.
fn check_process_inputs(
    node: &Node,
    process: &Process,
    port_properties: &IndexVec<PortId, StreamProperties>,
    diagnostics: &mut Diagnostics,
) -> StreamProperties {
    let is_graph_complete = diagnostics.is_empty();
    let mut received = vec![StreamProperties::default(); process.inputs.len()];
    (node.inputs.iter().zip(&process.input_indices))
        .for_each(|(&port, &index)| received[index].merge(&port_properties[port]));
    for (input, properties) in process.inputs.iter().zip(&mut received) {
        if let Some(key) = &input.key {
            properties.check_and_key_by(key, &format!("{}.{}", node.path, input.key_setting), diagnostics);
        }
    }
    let mut main = received.remove(0);
    for (input, properties) in process.inputs[1..].iter().zip(received) {
        main.has_time |= properties.has_time;
        let part_counts = [&process.inputs[0], input].map(|input| input.key.as_ref().map(|key| key.get_parts().len()));
        let (problem, fix) = match part_counts {
            _ if is_graph_complete && main.key_origins.is_empty() != properties.key_origins.is_empty() => {
                ("only one has a key", "give both a `key`")
            }
            [Some(main_count), Some(count)] if main_count != count => {
                ("the keys have different numbers of parts", "list the same parts in both keys")
            }
            _ => continue,
        };
        let name = input.handler.map_or("", |handler| &process.function.function.controls[handler].name);
        let message = format!("the input `{name}` would share no state with the main input: {problem}");
        diagnostics.add(&format!("{}.inputs", node.path), message).fix(fix);
    }
    main
}

/// Checks the keys, times and types of a join's two inputs, and sets their key origins.
fn check_join_sides(
    join: &mut Join,
    sides: [&StreamProperties; 2],
    node_path: &str,
    is_graph_complete: bool,
    diagnostics: &mut Diagnostics,
) {
    for ((side, input), properties) in JoinSide::BOTH.into_iter().zip([&mut join.left, &mut join.right]).zip(sides) {
        let (path, mut properties) = (format!("{node_path}.{}", side.get_name()), properties.clone());
        if let Some(key) = &input.key {
            properties.check_and_key_by(key, &format!("{path}.key"), diagnostics);
        }
        let is_table = side == JoinSide::Right && join.condition == JoinCondition::AsOf;
        if is_graph_complete && !is_table && !properties.has_time {
            report_missing_time(&input.name, &path, diagnostics);
        }
        properties.check_type(&input.row_type, &input.name, "the join", &path, diagnostics);
        input.key_origins = properties.key_origins;
    }
    if is_graph_complete && join.left.key_origins.is_empty() != join.right.key_origins.is_empty() {
        let side = if join.left.key_origins.is_empty() { JoinSide::Left } else { JoinSide::Right };
        let problem =
            format!("`{}` has no key and the other side has one, so nothing would match", join.get_input(side).name);
        diagnostics.add(&format!("{node_path}.{}", side.get_name()), problem).fix("add `key`");
    }
}

fn report_missing_time(from: &str, path: &str, diagnostics: &mut Diagnostics) {
    diagnostics
        .add(path, format!("the records of `{from}` have no event time"))
        .fix("give their source `time = { field = \"...\" }`");
}

struct Edge<'a> {
    node: &'a Node,
    port: PortId,
    from: String,
    path: &'a str,
    properties: &'a StreamProperties,
}

impl Edge<'_> {
    fn check(&self, received: &StreamProperties, is_graph_complete: bool, diagnostics: &mut Diagnostics) {
        let Self { node, from, path, .. } = self;
        if let Some(index) = parse_input_index(path)
            && let Some((binding, name)) = node.get_function().zip(node.get_name_of_input(index))
        {
            let reader = format!("the input `{name}` of `{}`", binding.name);
            return self.check_type(binding.function.get_port(node.get_handler_of_input(index)), &reader, diagnostics);
        }
        // The field comes after the group and the node's name, which may itself be `inputs`.
        if matches!(path.split('.').nth(2), Some("inputs" | "from")) {
            for binding in node.get_trigger().into_iter().chain(node.get_function()) {
                self.check_type(&binding.function.input, &format!("`{}`", binding.name), diagnostics);
            }
            let is_timed = matches!(&node.kind, Kind::Window(window) if window.layout.needs_event_time())
                || matches!(&node.kind, Kind::Deduplicate(deduplicate) if deduplicate.horizon.is_some());
            if is_graph_complete && is_timed && !self.properties.has_time {
                report_missing_time(from, path, diagnostics);
            }
        } else if let Kind::Process(process) = &node.kind {
            for control in process.controls.iter().filter(|control| control.port == self.port) {
                let handler = &process.function.function.controls[control.handler];
                self.check_type(
                    &handler.port,
                    &format!("the handler `{}` of `{}`", handler.name, node.name),
                    diagnostics,
                );
                if is_graph_complete
                    && !control.broadcast
                    && self.properties.key_origins.is_empty() != received.key_origins.is_empty()
                {
                    let (keyed, unkeyed) =
                        if received.key_origins.is_empty() { (from, &node.name) } else { (&node.name, from) };
                    diagnostics
                        .add(
                            path,
                            format!("`{keyed}` has keys and `{unkeyed}` has none, so no control would meet a record"),
                        )
                        .fix("give both a `key`, or use a broadcast handler to reach all keys");
                }
            }
        }
    }

    fn check_type(&self, expected: &Port, reader: &str, diagnostics: &mut Diagnostics) {
        let Some(expected) = &expected.schema else { return };
        self.properties.check_type(expected, &self.from, reader, self.path, diagnostics);
    }
}

fn find_projection(graph: &Graph, source: &Node) -> Option<std::sync::Arc<Schema>> {
    let port = *source.outputs.first()?;
    let readers = graph.ports[port].readers.iter().filter_map(|&reader| graph.nodes[reader].as_ref());
    readers.filter_map(|reader| Some((reader, reader.inputs.iter().position(|&input| input == port)?))).find_map(
        |(reader, index)| match reader.get_trigger() {
            Some(trigger) => trigger.function.input.schema.clone(),
            None => reader.get_type_of_input(index).cloned(),
        },
    )
}

/// Whether its records reach a `controls` list, and no stateful step's `inputs`.
fn feeds_only_controls(graph: &Graph, source: NodeId) -> bool {
    let (mut visited, mut next, mut is_control) = (foldhash::HashSet::from_iter([source]), vec![source], false);
    while let Some(id) = next.pop() {
        for &port in &graph.node(id).outputs {
            for &reader in graph.ports[port].readers.iter().filter(|&&reader| graph.nodes[reader].is_some()) {
                match &graph.node(reader).kind {
                    Kind::Process(_) if !graph.node(reader).inputs.contains(&port) => is_control = true,
                    _ if graph.node(reader).get_properties().is_stateful => return false,
                    _ => next.extend(visited.insert(reader).then_some(reader)),
                }
            }
        }
    }
    is_control
}
