//! Finds the `time` settings that apply to the records which a node receives.

use super::tables::Time;
use super::{Job, Kind, Node, Short};
use crate::formats::TimeParser;

impl Job {
    /// For each source upstream of the node `node_name`: the source's name, and a parser for the nearest `time`
    /// table on the path from it.
    pub fn find_time_parsers(&self, node_name: &str) -> Vec<(String, TimeParser)> {
        self.find_node_id(node_name).map(|id| self.search_time_parsers(&self.nodes[id])).unwrap_or_default()
    }

    /// As [`Self::find_time_parsers`], for only those inputs of `node` that go to `handler`.
    pub fn find_input_time_parsers(&self, node: &Node, handler: Option<&str>) -> Vec<(String, TimeParser)> {
        let Some(Kind::Process(_, _, process)) = &node.kind else { return self.search_time_parsers(node) };
        let inputs = process.inputs.iter().filter(|Short(input)| input.handler.as_deref() == handler);
        self.search_time_parsers(&Node {
            inputs: inputs.map(|Short(input)| input.from.clone()).collect(),
            ..node.clone()
        })
    }

    fn search_time_parsers(&self, start: &Node) -> Vec<(String, TimeParser)> {
        let find_node = |name: &str| self.find_node_id(name).map(|id| &self.nodes[id]);
        let mut parsers = Vec::new();
        let mut visited = foldhash::HashSet::default();
        // Each entry is a node whose inputs are yet to be followed, with the nearest node so far that sets `time`.
        let mut pending: Vec<(&Node, Option<&Node>)> = vec![(start, None)];
        while let Some((consumer, nearest)) = pending.pop() {
            let feedback_input =
                if let Some(Kind::Feedback(feedback, _)) = &consumer.kind { Some(&feedback.from) } else { None };
            for input in consumer.inputs.iter().chain(feedback_input) {
                let (producer_name, port) = input.split_once('.').unwrap_or((input, ""));
                // An error record has fields of its own.
                let Some(producer) = find_node(producer_name).filter(|_| port != "errors") else { continue };
                let nearest = nearest.or(get_time(producer).map(|_| producer));
                if !visited.insert((&producer.name, nearest.map(|node| &node.name))) {
                    continue;
                }
                if let Some(sink) = self.find_repartition_sink(producer) {
                    pending.push((sink, nearest));
                } else if producer.group == "sources" {
                    // The plan reports an invalid `time` table.
                    let build_parser =
                        |time: &Time| TimeParser::new(time.field.as_deref(), &time.format, &time.zone).ok();
                    parsers.push((
                        producer.name.clone(),
                        nearest.and_then(get_time).and_then(build_parser).unwrap_or_default(),
                    ));
                } else {
                    pending.push((producer, nearest));
                }
            }
        }
        parsers
    }

    /// In a cluster, records change partition through a topic that one node writes and `source` reads back.
    pub fn find_repartition_sink(&self, source: &Node) -> Option<&Node> {
        let source = Some(source).filter(|source| source.group == "sources" && get_time(source).is_none())?;
        let topic = &source.section.get("topics.0")?.value;
        self.nodes.iter().find(|node| node.section.get("topic").is_some_and(|setting| setting.value == *topic))
    }
}

/// A `time` table with no `field` and no `zone` says nothing about the records' fields.
fn get_time(node: &Node) -> Option<&Time> {
    let time = match &node.kind {
        Some(Kind::Source(source)) => source.time.as_ref()?,
        Some(Kind::Convert(convert)) => convert.time.as_ref()?,
        _ => return None,
    };
    (time.field.is_some() || time.zone != Time::default().zone).then_some(time)
}
