//! Replaces each repartition edge of a job by a `kafka` sink, an internal topic and a `kafka` source.

use super::partitioning::{RepartitionEdge, list_keyed_stages};
use crate::checkpoint::format_v1_key_origins;
use crate::config::tables::{Delivery, Time};
use crate::config::{Diagnostics, Document, Period, Place, Section, Setting, Value};
use crate::formats::Format;
use crate::formats::registry::DEBEZIUM_NAME;
use crate::index::{NodeId, PortId};
use crate::plan::{Kind, Plan};
use crate::runtime::CompiledJob;

/// A topic that Eddy creates for a job.
pub(super) struct InternalTopic {
    pub name: String,
    /// The name of the sink that writes it.
    pub sink: String,
    pub is_broadcast: bool,
}

pub(super) struct Rewriter<'a> {
    compiled_job: &'a CompiledJob,
    /// The table of the source whose brokers hold the topics.
    primary_source: &'a Section,
    group: &'a str,
    /// The id of the cluster's state. State with another id uses other topics.
    state_id: &'a str,
    pub document: Document,
    pub topics: Vec<InternalTopic>,
}

fn create_setting(value: Value) -> Setting {
    Setting { value, place: Place::Flag }
}

pub(super) fn text(text: impl ToString) -> Setting {
    create_setting(Value::Text(text.to_string()))
}

pub(super) fn table<'a>(entries: impl IntoIterator<Item = (&'a str, Setting)>) -> Setting {
    create_setting(Value::Table(entries.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()))
}

pub(super) fn list(item: &str) -> Setting {
    create_setting(Value::List(vec![text(item)]))
}

pub(super) fn append_item(root: &mut Setting, path: [&str; 3], item: Setting) {
    let items = match root.descend(path) {
        Some(Setting { value: Value::List(items), .. }) => items.clone(),
        other => other.cloned().into_iter().collect(),
    };
    root.replace(&path, Some(create_setting(Value::List([items, vec![item]].concat()))));
}

impl<'a> Rewriter<'a> {
    pub fn new(compiled_job: &'a CompiledJob, primary_source: NodeId, group: &'a str, state_id: &'a str) -> Self {
        let (primary_source, document) =
            (&compiled_job.job.nodes[primary_source].section, compiled_job.document.clone());
        Self { compiled_job, primary_source, group, state_id, document, topics: Vec::new() }
    }

    pub fn insert_topic(&mut self, edge: &RepartitionEdge, diagnostics: &mut Diagnostics) {
        let plan = &self.compiled_job.plan;
        let (step, port_info) = (&plan.nodes[edge.step], &plan.ports[edge.port]);
        let from = &plan.nodes[port_info.node];
        let is_feedback = matches!(from.kind, Kind::Feedback(_)) && edge.port != from.errors;
        if is_feedback && from.is_feedback(Delivery::NextRecord) {
            let problem =
                format!("in a cluster these controls reach `{}` through a topic, which takes time", step.name);
            return diagnostics.add(&from.path, problem).fix("set `delivery = \"eventual\"`");
        }
        let handler = edge.control.zip(step.get_function());
        let handler = handler.map(|(control, binding)| &*binding.function.controls[control.handler].name);
        let join_input = step.get_join_input(edge.index);
        let side = join_input.map(|(side, _)| side.get_name());
        let input_name = edge.control.is_none().then(|| step.get_name_of_input(edge.index)).flatten();
        let side_path: Vec<_> = ["steps", &step.name].into_iter().chain(side).collect();
        let label = [&*from.name, &port_info.name, "to", &step.name, handler.or(input_name).unwrap_or_default()];
        let label = label.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        let [key_step, sink, source] = ["key", "write", "read"].map(|role| format!("{label}-{role}"));
        let key_origins = join_input.map_or(&step.key_origins, |(_, input)| &input.key_origins);
        let named_input_key = input_name.filter(|_| side.is_none()).and_then(|_| step.get_key_of_input(edge.index));
        let key_name = named_input_key.map_or_else(|| format_v1_key_origins(key_origins), ToString::to_string);
        let topic = self.build_topic_name(&label, &key_name);

        let mut upstream = match is_feedback || port_info.name.is_empty() {
            true => from.name.clone(),
            false => format!("{}.{}", from.name, port_info.name),
        };
        let mut added = vec![&sink, &source];
        let key_path = [&side_path[..], &["key"]].concat();
        let (root, index) = (&self.compiled_job.document.root, edge.index.to_string());
        let key_setting = (root.descend(["steps", &step.name, "inputs", &index, "key"]))
            .or_else(|| root.descend(key_path.iter().copied()));
        if let Some(key) = key_setting.filter(|_| handler.is_none()) {
            let fields = [("type", text("convert")), ("inputs", list(&upstream)), ("key", key.clone())];
            self.add("steps", &key_step, table(fields), diagnostics);
            self.set(&key_path, None);
            upstream = key_step.clone();
            added.push(&key_step);
        }
        let format = self.get_format(edge.port);
        // If a user enables compaction, `min.compaction.lag.ms` must count from the time of writing.
        let timestamp = text(if edge.is_broadcast() { "now" } else { "record" });
        let fields = [("inputs", list(&upstream)), ("topic", text(&topic)), ("timestamp", timestamp)];
        self.add("sinks", &sink, self.build_kafka_settings(&format, fields), diagnostics);
        // The default partitioner would distribute records with an empty key randomly.
        self.set(&["sinks", &sink, "properties", "partitioner"], Some(text("murmur2")));
        let time = self.build_time_settings(edge, diagnostics).map(|time| ("time", time));
        self.add(
            "sources",
            &source,
            self.build_kafka_settings(&format, time.into_iter().chain([("topics", list(&topic))])),
            diagnostics,
        );

        match handler.map(|handler| table([("from", text(&source)), ("handler", text(handler))])) {
            None if let Some((_, input)) = join_input => {
                self.set(&side_path, Some(table([("input", text(&source)), ("name", text(&input.name))])))
            }
            None => {
                let named_input = input_name.map(|name| table([("from", text(&source)), ("handler", text(name))]));
                self.set(&["steps", &step.name, "inputs", &index], named_input.or(Some(text(&source))))
            }
            Some(control) if is_feedback => {
                append_item(&mut self.document.root, ["steps", &step.name, "controls"], control);
                for (field, value) in [("to", Some(text(&sink))), ("handler", None), ("broadcast", None)] {
                    self.set(&["feedback", &from.name, field], value);
                }
            }
            control => self.set(&["steps", &step.name, "controls", &index], control),
        }
        let error_sinks = plan.ports[step.errors].readers.iter().map(|&reader| &plan.nodes[reader]);
        for error_sink in error_sinks.filter(|reader| matches!(reader.kind, Kind::Sink(_))) {
            added.iter().for_each(|node| {
                append_item(
                    &mut self.document.root,
                    ["sinks", &error_sink.name, "inputs"],
                    text(format!("{node}.errors")),
                )
            });
        }
        self.topics.push(InternalTopic { name: topic, sink, is_broadcast: edge.is_broadcast() });
    }

    /// A new key gives a new name, so a checkpoint rejects the topic as it would reject the key.
    fn build_topic_name(&self, label: &str, key: &str) -> String {
        let (group, id) = (self.group, self.state_id);
        let sanitize = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '-' };
        let readable: String = format!("{group}.{label}").chars().map(sanitize).take(200).collect();
        format!("{readable}.{}", &blake3::hash(format!("{id}\0{label}\0{key}").as_bytes()).to_hex()[..8])
    }

    fn build_kafka_settings(
        &self,
        format: &Setting,
        fields: impl IntoIterator<Item = (&'static str, Setting)>,
    ) -> Setting {
        let connection = ["type", "brokers", "tls", "sasl", "properties"].into_iter();
        let connection = connection.filter_map(|field| Some((field, self.primary_source.get(field)?.clone())));
        table(connection.chain([("format", format.clone())]).chain(fields))
    }

    /// The `format` in which a port's values come back unchanged.
    fn get_format(&self, port: PortId) -> Setting {
        let id = self.compiled_job.plan.ports[port].node;
        let node = &self.compiled_job.plan.nodes[id];
        let function_output = node.get_function().zip(node.outputs.iter().position(|&output| output == port));
        match function_output.map(|(binding, index)| binding.function.outputs[index].port.format()) {
            Some(Format::Text) => text("text"),
            Some(Format::Bytes) => text("bytes"),
            Some(_) => text("json"),
            None if port == node.errors || matches!(node.kind, Kind::Join(_)) => text("json"),
            None if matches!(node.kind, Kind::Source(_)) => {
                let section = &self.compiled_job.job.nodes[id].section;
                section
                    .get("format")
                    .filter(|&format| section.get("schema").is_none() && !is_debezium(format))
                    .cloned()
                    .unwrap_or_else(|| text("json"))
            }
            None => self.get_format(node.inputs[0]),
        }
    }

    /// The `time` setting of an internal topic's source, if a later step uses event time.
    fn build_time_settings(&self, edge: &RepartitionEdge, diagnostics: &mut Diagnostics) -> Option<Setting> {
        let plan = &self.compiled_job.plan;
        let before = find_upstream_time_settings(plan, edge.port).filter(|_| edge.control.is_none())?;
        let after = list_reachable(edge.step, |id| {
            plan.nodes[id].list_output_ports().flat_map(|port| plan.ports[port].readers.clone())
        });
        let timed = list_keyed_stages(plan)
            .find(|it| it.is_timed && !it.watermark_generators.is_empty() && after.contains(&it.nodes[0]))?;
        let Some(lag) = self.compiled_job.job.cluster.as_ref()?.out_of_order else {
            let (step, timed) = (&plan.nodes[edge.step].name, &plan.nodes[timed.nodes[0]].name);
            let problem = format!(
                "`{timed}` follows event time, but records reach `{step}` through a topic, from partitions that do \
                 not keep pace with each other"
            );
            diagnostics
                .add("cluster", problem)
                .fix("set `out_of_order` here to more than a handover takes, such as \"1m\"");
            return None;
        };
        let period = |period: Period| text(format!("{}us", period.micros()));
        let limits = [("out_of_order", period(lag)), ("max_ahead", period(before.max_ahead))];
        Some(table(before.idle.map(|idle| ("idle", period(idle))).into_iter().chain(limits)))
    }

    fn add(&mut self, group: &str, name: &str, node: Setting, diagnostics: &mut Diagnostics) {
        let path = format!("{group}.{name}");
        if self.document.root.descend([group, name]).is_some() {
            diagnostics.add(&path, "the cluster needs this name for a node of its own").fix("rename it");
        }
        self.set(&[group, name], Some(node));
    }

    fn set(&mut self, path: &[&str], value: Option<Setting>) {
        self.document.root.replace(path, value);
    }
}

fn find_upstream_time_settings(plan: &Plan, port: PortId) -> Option<&Time> {
    let before =
        list_reachable(plan.ports[port].node, |id| plan.nodes[id].inputs.iter().map(|&port| plan.ports[port].node));
    before.into_iter().find_map(|id| Some(&plan.nodes[id].get_time_settings()?.settings))
}

/// A node and all that `next` leads to from it, nearest first.
fn list_reachable<I: Iterator<Item = NodeId>>(first: NodeId, next: impl Fn(NodeId) -> I) -> Vec<NodeId> {
    let (mut seen, mut done) = (vec![first], 0);
    while let Some(&id) = seen.get(done) {
        next(id).for_each(|id| seen.extend(Some(id).filter(|id| !seen.contains(id))));
        done += 1;
    }
    seen
}

/// Such a source emits the rows that its messages contain, as JSON.
fn is_debezium(format: &Setting) -> bool {
    matches!(&format.value, Value::Text(name) | Value::Bare(name) if name == DEBEZIUM_NAME)
}
