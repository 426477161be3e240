//! Wires graphs at random and keeps those that `eddy check` accepts, so that the validation rules alone decide which
//! graphs are tested. The probabilities only make rejections rare and loops common.

use eddy_host::runtime::CompiledJob;
use fastrand::Rng;

use super::case::{
    Case, Control, ConvertFunction, Feedback, JoinCondition, Node, NodeIndex, NodeKind, Port, PortKind,
    ProcessFunction, TimeSettings, WindowAssigner,
};
use super::logic::Settings;
use crate::simulation::check_job;
use crate::simulation::source::{InputLine, SourceMode, SplitAnnouncement};

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    /// Only features whose output is a function of the input.
    Deterministic,
    /// Also unordered lookups, `eventual` feedback, several unbounded sources and the wall clock. Each port has a sink
    /// of its own, and each record a weight.
    Nondeterministic,
    /// Like `Deterministic`, with at least one join or deduplicate step.
    Joins,
    /// One loop with one plain process step, and no input.
    SingleLoop,
    /// A process step with no timers and feedback to itself, which its plugin can run as a chain.
    ChainedLoop,
}

struct Generator<'a> {
    random: &'a mut Rng,
    profile: Profile,
    case: Case,
    /// Whether records can be malformed and functions can fail.
    has_faults: bool,
    /// The percentages of sources with a `key` and with a `time`.
    keyed_percent: u8,
    timed_percent: u8,
}

pub fn generate_case(profile: Profile, random: &mut Rng) -> (Case, CompiledJob) {
    loop {
        let case =
            Case { nodes: Vec::new(), table_order: Vec::new(), runs: Vec::new(), is_sorted: random.u8(..3) == 0 };
        let has_faults = profile == Profile::SingleLoop || random.u8(..4) > 0;
        let keyed_percent = random.choice([0, 60, 100, 100, 100]).unwrap();
        let timed_percent = random.choice([0, 60, 100, 100, 100]).unwrap();
        let mut generator = Generator { random, profile, case, has_faults, keyed_percent, timed_percent };
        generator.add_nodes();
        if profile == Profile::Joins && !has_suitable_joins(&generator.case) {
            continue;
        }
        if let Ok(compiled_job) = check_job(&generator.case.format_job()) {
            generator.add_input();
            return (generator.case, compiled_job);
        }
    }
}

/// An interval join with both sides in its own loop would square the number of records in each round.
fn has_suitable_joins(case: &Case) -> bool {
    let is_squaring = |(index, node): (NodeIndex, &Node)| {
        matches!(node.kind, NodeKind::Join { condition: JoinCondition::Interval { .. }, .. })
            && node.inputs.iter().all(|port| case.find_ancestors(port.node).contains(&index))
    };
    case.nodes.iter().any(|node| node.is_join() || matches!(node.kind, NodeKind::Deduplicate { .. }))
        && !case.nodes.iter().enumerate().any(is_squaring)
}

impl Generator<'_> {
    fn sample(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn sample_nondeterminism(&mut self, percent: u8) -> bool {
        self.profile == Profile::Nondeterministic && self.sample(percent)
    }

    /// The wall clock may make sorted records late.
    fn sample_wall_clock(&mut self) -> bool {
        !self.case.is_sorted && self.sample_nondeterminism(15)
    }

    fn add_node(&mut self, kind: NodeKind, inputs: Vec<Port>) -> NodeIndex {
        let index = self.case.nodes.len();
        let settings = Settings {
            salt: index as u32,
            can_fail: self.has_faults,
            state_count: self.random.choice([1, 10, u32::MAX, u32::MAX]).unwrap(),
            padding_bytes: self.random.choice([0, 0, 600]).unwrap(),
            entry_key_count: self.random.choice([0, 0, 3, 30]).unwrap(),
            sets_past_timers: !self.case.is_sorted,
            uses_wall_clock: self.sample_wall_clock(),
        };
        self.case.nodes.push(Node { kind, inputs, has_key: false, time: None, settings });
        self.case.table_order.insert(self.random.usize(..=index), index);
        index
    }

    fn add_nodes(&mut self) {
        if self.profile == Profile::SingleLoop {
            self.keyed_percent = 100;
            self.add_source(true);
            self.add_loop();
            return self.add_sinks();
        }
        let source_count = self.random.choice([1, 1, 1, 2, 2, 2, 3, 4]).unwrap();
        (0..source_count).for_each(|_| self.add_source(source_count == 1));
        if self.profile == Profile::ChainedLoop {
            let (kind, inputs) = (self.generate_process_kind(), self.choose_inputs(0));
            let step = self.add_step_with_inputs(kind, inputs);
            self.add_feedback_edge(Port { node: step, kind: PortKind::Main }, step);
            return self.add_sinks();
        }
        let max_node_count = self.case.nodes.len() + self.random.usize(1..=6);
        while self.case.nodes.len() < max_node_count {
            match self.random.u8(..100) {
                0..12 => self.add_loop(),
                12..20 => self.add_feedback(),
                20..23 if self.profile == Profile::Nondeterministic => self.add_step(NodeKind::Sink),
                _ => {
                    let kind = self.generate_step_kind();
                    self.add_step(kind);
                }
            }
        }
        self.add_sinks();
    }

    fn add_source(&mut self, is_only_source: bool) {
        let mode = match (is_only_source && self.sample(30)) || self.sample_nondeterminism(40) {
            true => self.random.choice([SourceMode::Unbounded, SourceMode::Logged]).unwrap(),
            false => SourceMode::Bounded { retains_history: self.sample(60) },
        };
        let announcement = match self.random.u8(..10) {
            0..3 if mode != SourceMode::Logged => SplitAnnouncement::WithSample,
            3 if mode != SourceMode::Logged => SplitAnnouncement::WithoutSample,
            _ => SplitAnnouncement::None,
        };
        let index = self.add_node(NodeKind::Source { mode, announcement }, Vec::new());
        self.case.nodes[index].has_key = self.sample(self.keyed_percent);
        self.case.nodes[index].time = self.sample(self.timed_percent).then(|| self.generate_time(true));
    }

    fn generate_time(&mut self, has_field: bool) -> TimeSettings {
        TimeSettings {
            has_field,
            out_of_order: self.random.choice([0, 0, 3000, 10_000]).unwrap(),
            max_jump: self.random.choice([30_000, 3_600_000_000]).unwrap(),
            has_idle_timeout: self.sample_wall_clock(),
        }
    }

    fn generate_process_kind(&mut self) -> NodeKind {
        let function = match self.random.u8(..10) {
            _ if self.profile == Profile::SingleLoop => ProcessFunction::Plain,
            0..3 => ProcessFunction::Plain,
            3 => ProcessFunction::WithBroadcast,
            _ if self.profile == Profile::ChainedLoop => ProcessFunction::Plain,
            _ => ProcessFunction::WithTimers,
        };
        NodeKind::Process { function, controls: Vec::new(), has_ttl: self.sample_wall_clock() }
    }

    fn generate_join_or_deduplicate_kind(&mut self) -> NodeKind {
        let (is_left, drops_late) = (self.sample(50), self.sample(15));
        let [before, after] = [(); 2].map(|()| self.random.choice([0, 1000, 3000, 8000]).unwrap());
        match self.random.u8(..8) {
            0..3 => NodeKind::Join { condition: JoinCondition::Interval { before, after }, is_left, drops_late },
            3..6 => NodeKind::Join { condition: JoinCondition::AsOf, is_left, drops_late },
            _ => NodeKind::Deduplicate { horizon: self.sample(80).then_some(before + 1000), drops_late },
        }
    }

    fn generate_step_kind(&mut self) -> NodeKind {
        use ConvertFunction::{Mix, Recover, Route, SetKey, SetTime};
        if self.profile == Profile::Joins && self.sample(45) {
            return self.generate_join_or_deduplicate_kind();
        }
        match self.random.u8(..100) {
            0..10 => NodeKind::Convert(None),
            10..30 => NodeKind::Convert(self.random.choice([Mix, Mix, Mix, Recover, Route, SetKey, SetTime])),
            30..55 => self.generate_process_kind(),
            55..80 => {
                let length_millis = self.random.choice([2, 5, 10, 20]).unwrap();
                let (slide, size) = (length_millis * 1000, self.random.i64(length_millis..=3 * length_millis) * 1000);
                let assigner = match self.random.u8(..7) {
                    0 | 1 => WindowAssigner::Sliding { size: slide, slide },
                    2 | 3 => WindowAssigner::Sliding { size, slide },
                    4 | 5 => WindowAssigner::Session { gap: slide },
                    _ => WindowAssigner::Count(self.random.u32(1..5)),
                };
                NodeKind::Window { assigner, has_early: self.sample(20), drops_late: self.sample(15) }
            }
            _ => {
                let order = match self.sample_nondeterminism(75) {
                    true => self.random.choice(["unordered", "key-ordered"]).unwrap(),
                    false => "ordered",
                };
                NodeKind::Lookup {
                    order,
                    capacity: self.random.choice([1, 4, 100]).unwrap(),
                    has_cache: self.sample(20),
                }
            }
        }
    }

    /// Prefers outputs that have no reader yet.
    fn choose_port(&mut self, first_node: NodeIndex) -> Port {
        let ports: Vec<_> = self.case.list_ports().filter(|port| port.node >= first_node).collect();
        loop {
            let port = *self.random.choice(&ports).unwrap();
            let percent = match port.kind {
                PortKind::Errors => 6,
                PortKind::Late => 30,
                _ if self.case.is_read(port) => 25,
                _ => 100,
            };
            if self.sample(percent) {
                return port;
            }
        }
    }

    fn choose_inputs(&mut self, first_node: NodeIndex) -> Vec<Port> {
        let input_count = self.random.choice([1, 1, 1, 2, 2, 3]).unwrap();
        let mut inputs = Vec::new();
        for _ in 0..input_count {
            let port = self.choose_port(first_node);
            inputs.extend((!inputs.contains(&port)).then_some(port));
        }
        inputs
    }

    fn add_step_with_inputs(&mut self, mut kind: NodeKind, mut inputs: Vec<Port>) -> NodeIndex {
        if matches!(kind, NodeKind::Join { .. }) {
            inputs.truncate(1);
            while inputs.len() < 2 {
                let port = self.choose_port(0);
                inputs.extend((port != inputs[0]).then_some(port));
            }
            self.random.shuffle(&mut inputs);
        }
        if let NodeKind::Process { function, controls, .. } = &mut kind {
            while self.profile != Profile::SingleLoop && controls.len() < 2 && self.sample(35) {
                let port = self.choose_port(0);
                controls.push(Control { port, is_broadcast: *function != ProcessFunction::Plain && self.sample(45) });
            }
        }
        self.add_node(kind, inputs)
    }

    fn add_step(&mut self, kind: NodeKind) {
        let inputs = self.choose_inputs(0);
        let is_convert = matches!(kind, NodeKind::Convert(_));
        let index = self.add_step_with_inputs(kind, inputs);
        self.case.nodes[index].has_key = !self.case.nodes[index].is_sink() && self.sample(15);
        if is_convert && self.sample(if self.timed_percent == 100 { 20 } else { 50 }) {
            let has_field = self.sample(85);
            self.case.nodes[index].time = Some(self.generate_time(has_field));
        }
    }

    /// Adds a process step, up to three steps behind it, and one or two feedback nodes.
    fn add_loop(&mut self) {
        let (kind, inputs) = (self.generate_process_kind(), self.choose_inputs(0));
        let head = self.add_step_with_inputs(kind, inputs);
        self.case.nodes[head].has_key = self.sample(10);
        for _ in 0..self.random.choice([0, 1, 1, 2, 3]).unwrap() {
            let kind = match self.profile {
                Profile::SingleLoop => NodeKind::Convert(Some(ConvertFunction::Mix)),
                _ => self.generate_step_kind(),
            };
            let first_node = if self.sample(75) { head } else { 0 };
            let inputs = self.choose_inputs(first_node);
            self.add_step_with_inputs(kind, inputs);
        }
        self.add_feedback_edge(Port { node: self.case.nodes.len() - 1, kind: PortKind::Main }, head);
        if self.sample(30) {
            self.add_feedback();
        }
    }

    /// Adds feedback from any port to any process step.
    fn add_feedback(&mut self) {
        let nodes = &self.case.nodes;
        let targets: Vec<_> =
            (0..nodes.len()).filter(|&index| matches!(nodes[index].kind, NodeKind::Process { .. })).collect();
        let Some(target) = self.random.choice(targets) else { return };
        let port = match self.case.nodes.iter().position(Node::is_sink) {
            Some(sink) => Port { node: sink, kind: PortKind::Main },
            None => self.choose_port(0),
        };
        self.add_feedback_edge(port, target);
    }

    fn add_feedback_edge(&mut self, port: Port, target: NodeIndex) {
        let is_eventual = self.sample_nondeterminism(75);
        let is_broadcast = is_eventual && self.sample(15);
        let has_convert = self.sample(80);
        // A record that reaches `max_rounds` is re-executed unchained, so a chained loop needs a higher limit.
        let max_rounds = self.random.u32(1..=if self.profile == Profile::ChainedLoop { 12 } else { 3 });
        let prevents_chaining = self.profile != Profile::ChainedLoop && self.sample(30);
        self.add_node(
            NodeKind::Feedback(Feedback {
                target,
                has_convert,
                max_rounds,
                is_eventual,
                is_broadcast,
                prevents_chaining,
            }),
            vec![port],
        );
    }

    fn add_sinks(&mut self) {
        let mut ports: Vec<_> = self.case.list_ports().collect();
        if self.profile == Profile::Nondeterministic {
            return ports.into_iter().for_each(|port| _ = self.add_node(NodeKind::Sink, vec![port]));
        }
        self.random.shuffle(&mut ports);
        let mut sink_inputs = vec![Vec::new(); self.random.usize(1..=3)];
        for port in ports {
            let percent = match port.kind {
                _ if self.profile == Profile::SingleLoop => 100,
                // The job fails if a record reaches an unread `errors` port.
                PortKind::Errors if self.has_faults && !self.case.is_read(port) => 99,
                PortKind::Errors => 50,
                PortKind::Late => 75,
                _ if self.case.is_read(port) => 50,
                _ => 100,
            };
            if self.sample(percent) {
                self.random.shuffle(&mut sink_inputs);
                let reader_count = if self.sample(20) { 2 } else { 1 };
                sink_inputs.iter_mut().take(reader_count).for_each(|inputs| inputs.push(port));
            }
        }
        let mut previous_sink = None;
        for mut inputs in sink_inputs.into_iter().filter(|inputs| !inputs.is_empty()) {
            inputs.extend(previous_sink.filter(|_| self.sample(15)).map(|node| Port { node, kind: PortKind::Errors }));
            previous_sink = Some(self.add_node(NodeKind::Sink, inputs));
        }
    }

    fn add_input(&mut self) {
        let run_count = if self.profile == Profile::SingleLoop { 0 } else { self.random.choice([1, 1, 1, 2]).unwrap() };
        self.case.runs = vec![Vec::new(); run_count];
        let source_count = self.case.nodes.iter().filter(|node| node.is_source()).count();
        let group_count = self.random.choice([1, 3, 3, 12]).unwrap();
        for source in 0..source_count {
            let has_splits = matches!(self.case.nodes[source].kind, NodeKind::Source { announcement, .. } if announcement != SplitAnnouncement::None);
            let split_count = if has_splits { self.random.usize(1..=3) } else { 1 };
            let mut split_millis: Vec<_> = (0..split_count).map(|_| self.random.i64(-20..20)).collect();
            let mut split_index = 0;
            for run_index in 0..run_count {
                let line_count =
                    if self.sample(7) { 0 } else { self.random.usize(1..=(40 / source_count + 4) / run_count) };
                for _ in 0..line_count {
                    if self.sample(25) {
                        split_index = self.random.usize(..split_count);
                    }
                    let text = self.generate_line(&mut split_millis[split_index], group_count);
                    self.case.runs[run_index].push((source, InputLine { split_index, text }));
                }
            }
        }
    }

    /// Advances `newest_millis`, and returns a record at about that time.
    fn generate_line(&mut self, newest_millis: &mut i64, group_count: u32) -> String {
        *newest_millis += if self.sample(6) { self.random.i64(20..200) } else { self.random.i64(0..5) };
        let millis = match self.random.u8(..if self.case.is_sorted { 1 } else { 40 }) {
            1 => *newest_millis + 500,
            2..14 => *newest_millis - self.random.i64(0..20),
            _ => *newest_millis,
        };
        let (group, value) = (self.random.u32(..group_count), self.random.u32(..));
        let weight = if self.profile == Profile::Nondeterministic { self.random.u32(1..) } else { 0 };
        match self.random.u8(..if self.has_faults { 80 } else { 1 }) {
            1 => "not JSON".to_owned(),
            2 => format!(r#"{{"millis":{millis},"value":{value},"weight":{weight}}}"#),
            3 => format!(r#"{{"group":{group},"value":{value},"weight":{weight}}}"#),
            _ => format!(r#"{{"group":{group},"millis":{millis},"value":{value},"weight":{weight}}}"#),
        }
    }
}
