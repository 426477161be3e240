//! Computes a deterministic case's output one record at a time, with no batches, shards, speculation or checkpoints.
//! A lookup is a convert step here.

mod joins;
mod keyed;
mod record;
mod topology;
mod watermarks;
mod windows;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use serde_json::Value;

use self::keyed::KeyedStage;
use self::record::{Ports, Position, decode_line, run_stateless_node};
use self::topology::{Topology, find_downstream_sources, find_record_ancestors, find_time_nodes};
use self::watermarks::{Watermark, WatermarkGenerator};
use super::case::{Case, NodeIndex, NodeKind};
use crate::simulation::source::{InputLine, SAMPLE_RECORD_COUNT, SplitAnnouncement};

#[derive(Default, PartialEq)]
pub struct Prediction {
    /// By sink. An error record has only the fields that the model predicts.
    pub rows: BTreeMap<NodeIndex, Vec<Rc<Value>>>,
    /// The nodes whose unread `errors` port gets a record, which fails the job.
    pub failing_nodes: BTreeSet<NodeIndex>,
    /// Whether the end of input fired a timer or closed a window before the last run.
    pub has_fired_before_append: bool,
    pub late_counts: BTreeMap<NodeIndex, usize>,
}

/// A source record, a firing or a watermark change, on its way through the stages.
#[derive(Default)]
struct Input {
    ports: Ports,
    /// The new watermarks of nodes that have a `time`.
    watermarks: BTreeMap<NodeIndex, Watermark>,
    is_end_of_input: bool,
}

struct StageState<'a> {
    keyed: KeyedStage<'a>,
    input_watermarks: BTreeMap<NodeIndex, Watermark>,
    /// Those of other sources that feed a timed step downstream. They apply once all inputs have ended.
    fallback_watermarks: BTreeMap<NodeIndex, Watermark>,
    watermark: i64,
}

struct Model<'a> {
    case: &'a Case,
    topology: &'a Topology,
    /// By the index of the stage.
    stateful_stages: BTreeMap<usize, StageState<'a>>,
    generators: BTreeMap<NodeIndex, WatermarkGenerator>,
    unread_lines: BTreeMap<NodeIndex, VecDeque<(Position, &'a InputLine)>>,
    line_counts: BTreeMap<NodeIndex, usize>,
    has_fired_at_end: bool,
    prediction: Prediction,
}

pub fn predict_output(case: &Case) -> Prediction {
    let topology = Topology::new(case);
    let mut model = Model::new(case, &topology);
    for lines in &case.runs {
        model.prediction.has_fired_before_append = model.has_fired_at_end;
        model.begin_run(lines);
        model.read_sources();
        model.run_stages(Input { is_end_of_input: true, ..Input::default() }, 0);
    }
    let late_counts = model.stateful_stages.into_values().flat_map(|stage| stage.keyed.late_counts).collect();
    Prediction { late_counts, ..model.prediction }
}

impl<'a> Model<'a> {
    fn new(case: &'a Case, topology: &'a Topology) -> Self {
        let mut stateful_stages = BTreeMap::new();
        for (index, members) in topology.stages.iter().enumerate() {
            if members.iter().any(|&member| case.nodes[member].is_stateful()) {
                let [input_watermarks, fallback_watermarks] =
                    [find_time_nodes(case, members[0]), find_downstream_sources(case, members)]
                        .map(|nodes| nodes.into_iter().map(|node| (node, Watermark::INITIAL)).collect());
                let keyed = KeyedStage::new(case, members.clone());
                stateful_stages
                    .insert(index, StageState { keyed, input_watermarks, fallback_watermarks, watermark: i64::MIN });
            }
        }
        let create_generator = |index: NodeIndex| {
            let (settings, ancestors) = (case.nodes[index].time?, find_record_ancestors(case, index));
            let mut sources: Vec<_> = match ancestors.iter().any(|&node| case.nodes[node].has_timers()) {
                true => vec![None],
                false => ancestors.into_iter().filter(|&node| case.nodes[node].is_source()).map(Some).collect(),
            };
            sources.sort_by_key(|source| topology.stages.iter().position(|members| Some(members[0]) == *source));
            Some((index, WatermarkGenerator::new(settings, sources)))
        };
        Self {
            case,
            topology,
            stateful_stages,
            generators: (0..case.nodes.len()).filter_map(create_generator).collect(),
            unread_lines: BTreeMap::new(),
            line_counts: BTreeMap::new(),
            has_fired_at_end: false,
            prediction: Prediction::default(),
        }
    }

    fn begin_run(&mut self, lines: &'a [(NodeIndex, InputLine)]) {
        self.generators.values_mut().for_each(WatermarkGenerator::begin_run);
        for stage in self.stateful_stages.values_mut() {
            stage.keyed.begin_run();
            stage.input_watermarks.values_mut().for_each(|watermark| watermark.has_ended = false);
        }
        let mut splits = BTreeMap::<_, Vec<_>>::new();
        for &(source, ref line) in lines {
            let line_number = *self.line_counts.entry(source).and_modify(|count| *count += 1).or_insert(1);
            let position = Position { source, split_index: line.split_index, line_number };
            self.unread_lines.entry(source).or_default().push_back((position, line));
            splits.entry((source, line.split_index)).or_default().push((position, line));
        }
        for ((source, split_index), lines) in splits {
            let NodeKind::Source { announcement, .. } = self.case.nodes[source].kind else { continue };
            if announcement == SplitAnnouncement::None {
                continue;
            }
            let sample = lines.into_iter().take(SAMPLE_RECORD_COUNT);
            let sample: Vec<_> = sample.map(|(position, line)| self.convert_sample_line(position, line)).collect();
            for (&node, generator) in &mut self.generators {
                let times = sample.iter().flat_map(|ports| ports.read_outputs(node)).filter_map(|record| record.time);
                generator.add_split(
                    source,
                    split_index,
                    (announcement == SplitAnnouncement::WithSample).then(|| times.collect()),
                );
            }
        }
    }

    /// Runs a line through the convert steps only.
    fn convert_sample_line(&self, position: Position, line: &InputLine) -> Ports {
        let mut ports = decode_line(self.case, line, position);
        for &index in self.topology.stages.iter().flatten() {
            let node = &self.case.nodes[index];
            if matches!(node.kind, NodeKind::Convert(_)) {
                run_stateless_node(self.case, index, ports.read(&node.inputs), &mut ports);
            }
        }
        ports
    }

    /// The position and the event time of the source's next record. The time is `None` if the record is unreadable.
    fn peek_record(&self, source: NodeIndex) -> Option<(Position, Option<i64>)> {
        let &(position, line) = self.unread_lines.get(&source)?.front()?;
        Some((
            position,
            decode_line(self.case, line, position).read_outputs(source).pop().and_then(|record| record.time),
        ))
    }

    fn read_sources(&mut self) {
        for &source in &self.topology.sequential_sources {
            while self.peek_record(source).is_some() {
                self.read_record(source);
            }
            self.end_source(source);
        }
        for sources in &self.topology.merged_sources {
            let empty_sources: Vec<_> = sources.iter().filter(|&&source| self.peek_record(source).is_none()).collect();
            empty_sources.into_iter().for_each(|&source| self.end_source(source));
            while let Some((Position { source, .. }, _)) =
                sources.iter().filter_map(|&source| self.peek_record(source)).min_by_key(|(_, time)| *time)
            {
                for &waiting in sources.iter().filter(|&&other| other != source) {
                    if let Some((position, Some(time))) = self.peek_record(waiting) {
                        self.generators.get_mut(&waiting).unwrap().look_ahead(position, time);
                    }
                }
                self.read_record(source);
                if self.peek_record(source).is_none() {
                    self.end_source(source);
                }
            }
        }
    }

    fn read_record(&mut self, source: NodeIndex) {
        let (position, line) = self.unread_lines.get_mut(&source).unwrap().pop_front().unwrap();
        self.run_stages(Input { ports: decode_line(self.case, line, position), ..Input::default() }, 0);
        if self.unread_lines[&source].iter().all(|(_, unread)| unread.split_index != line.split_index) {
            self.generators.values_mut().for_each(|generator| generator.finish_split(source, line.split_index));
        }
    }

    fn end_source(&mut self, source: NodeIndex) {
        self.generators.values_mut().for_each(|generator| generator.end_source(source));
        self.run_stages(Input::default(), 0);
    }

    fn run_stages(&mut self, mut input: Input, first_stage: usize) {
        for (stage_index, members) in self.topology.stages.iter().enumerate().skip(first_stage) {
            let (index, node) = (members[0], &self.case.nodes[members[0]]);
            if self.stateful_stages.contains_key(&stage_index) {
                self.run_stateful_stage(stage_index, &mut input);
            } else if node.is_sink() {
                let rows = input.ports.read(&node.inputs).into_iter().map(|record| record.value);
                self.prediction.rows.entry(index).or_default().extend(rows);
            } else if !node.is_source() {
                run_stateless_node(self.case, index, input.ports.read(&node.inputs), &mut input.ports);
            }
            if let Some(generator) = self.generators.get_mut(&index) {
                let outputs = input.ports.read_outputs(index);
                outputs.iter().for_each(|record| generator.observe(record.position, record.time.unwrap()));
                // A firing carries only the watermark changes that its own outputs cause.
                if first_stage == 0 || !outputs.is_empty() {
                    input.watermarks.insert(index, generator.watermark);
                }
            }
        }
        let failing = input.ports.0.keys().filter(|port| self.topology.unread_error_ports.contains(port));
        self.prediction.failing_nodes.extend(failing.map(|port| port.node));
    }

    /// Each due timer goes through the later stages as an input of its own, before `input` enters this stage.
    fn run_stateful_stage(&mut self, stage_index: usize, input: &mut Input) {
        let stage = self.stateful_stages.get_mut(&stage_index).unwrap();
        for (node, watermark) in stage.input_watermarks.iter_mut().chain(&mut stage.fallback_watermarks) {
            *watermark = input.watermarks.get(node).copied().unwrap_or(*watermark);
        }
        let combined = Watermark::combine(stage.input_watermarks.values().copied());
        let is_following = combined.has_ended && !stage.input_watermarks.is_empty();
        let fallback_times =
            stage.fallback_watermarks.values().filter(|_| is_following).map(|watermark| watermark.time);
        stage.watermark = fallback_times.fold(stage.watermark.max(combined.time), i64::max);
        let watermark = if input.is_end_of_input { i64::MAX } else { stage.watermark };
        loop {
            let keyed = &mut self.stateful_stages.get_mut(&stage_index).unwrap().keyed;
            let Some((key, timer)) = keyed.find_due_timer(watermark) else {
                return keyed.handle_input(watermark, &mut input.ports);
            };
            let mut firing = Input::default();
            keyed.fire_timer(&key, timer, input.is_end_of_input, &mut firing.ports);
            self.has_fired_at_end |= input.is_end_of_input;
            self.run_stages(firing, stage_index + 1);
        }
    }
}
