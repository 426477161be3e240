//! A stateful step, or a `next-record` loop. Each record's controls and overdue timers are handled before the next.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use eddy_host::record::VALID_TIMES;
use serde_json::json;

use super::joins::KeyJoin;
use super::record::{Ports, Record, run_stateless_node};
use super::topology::{Stage, is_feedback_output, is_read_outside};
use super::windows::KeyWindows;
use crate::simulation::graphs::case::{Case, JoinCondition, NodeIndex, NodeKind, Port, PortKind, WindowAssigner};
use crate::simulation::graphs::logic::{self, Accumulator, Context, DigestInput, DigestState, Failure, TimerChange};

/// Where a record from outside the stage, or from the previous round, arrives.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    /// An index into the member's controls.
    Control(NodeIndex, usize),
    Input(NodeIndex, Port),
}

/// What one key handles in one run through the members.
#[derive(Default)]
struct Round {
    arrivals: Vec<(Edge, Record)>,
    timer: Option<DueTimer>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DueTimer {
    pub time: i64,
    member_index: usize,
}

/// The event time of one key, while it handles a record or a firing and all that follows from it.
#[derive(Clone, Copy)]
struct KeyTime {
    /// The watermark that windows apply to this round's records.
    watermark: i64,
    /// Timers up to this time are overdue.
    reached: i64,
    /// The input has ended, so new timers are dropped.
    is_closing: bool,
}

#[derive(Default)]
struct KeyState {
    digests: BTreeMap<NodeIndex, (DigestState, BTreeMap<u32, u32>)>,
    timers: BTreeSet<DueTimer>,
    windows: BTreeMap<usize, KeyWindows>,
    joins: BTreeMap<usize, KeyJoin>,
    /// For each deduplicate step, the time until which the key's records are duplicates.
    seen_until: BTreeMap<NodeIndex, i64>,
}

impl KeyState {
    fn find_next_timer(&self) -> Option<DueTimer> {
        let window_times = self.windows.iter().map(|(&member_index, windows)| (member_index, windows.get_due_time()));
        let join_times = self.joins.iter().map(|(&member_index, join)| (member_index, join.get_due_time()));
        let timers = window_times
            .chain(join_times)
            .filter_map(|(member_index, time)| Some(DueTimer { time: time?, member_index }));
        timers.chain(self.timers.first().copied()).min()
    }
}

impl logic::EntryMap for BTreeMap<u32, u32> {
    fn get_entry(&self, key: u32) -> Option<u32> {
        self.get(&key).copied()
    }

    fn put_entry(&mut self, key: u32, value: u32) -> bool {
        self.insert(key, value).is_none()
    }

    fn remove_entry(&mut self, key: u32) -> bool {
        self.remove(&key).is_some()
    }

    fn scan_entries(&self, keys: Range<u32>) -> impl DoubleEndedIterator<Item = (u32, u32)> {
        self.range(keys).map(|(&key, &value)| (key, value))
    }

    fn count_entries(&self) -> u32 {
        self.len() as u32
    }

    fn clear_entries(&mut self) {
        self.clear();
    }
}

pub struct KeyedStage<'a> {
    case: &'a Case,
    members: Stage,
    /// The members' ports that are read, and only by members.
    internal_ports: BTreeSet<Port>,
    keys: BTreeMap<String, KeyState>,
    shared_states: BTreeMap<NodeIndex, u32>,
    /// For each timed step, the time up to which the end of input closes its windows or evicts its rows, now and when
    /// this run began.
    closed_until: BTreeMap<NodeIndex, i64>,
    previously_closed_until: BTreeMap<NodeIndex, i64>,
    /// The late records of each window step.
    pub late_counts: BTreeMap<NodeIndex, usize>,
}

impl<'a> KeyedStage<'a> {
    pub fn new(case: &'a Case, members: Stage) -> Self {
        let is_internal = |port: &Port| case.is_read(*port) && !is_read_outside(case, &members, *port);
        Self {
            case,
            internal_ports: case.list_ports().filter(is_internal).collect(),
            members,
            keys: BTreeMap::new(),
            shared_states: BTreeMap::new(),
            closed_until: BTreeMap::new(),
            previously_closed_until: BTreeMap::new(),
            late_counts: BTreeMap::new(),
        }
    }

    pub fn begin_run(&mut self) {
        self.previously_closed_until.clone_from(&self.closed_until);
        // The end of input has evicted the keys that have a horizon.
        self.keys.values_mut().for_each(|state| state.seen_until.retain(|_, time| *time == i64::MAX));
    }

    /// The first timer or window that is due at `watermark`, by time and then by key.
    pub fn find_due_timer(&self, watermark: i64) -> Option<(String, DueTimer)> {
        let timers = self.keys.iter().filter_map(|(key, state)| Some((key, state.find_next_timer()?)));
        let (key, timer) =
            timers.filter(|(_, timer)| timer.time <= watermark).min_by_key(|(key, timer)| (timer.time, *key))?;
        Some((key.clone(), timer))
    }

    pub fn fire_timer(&mut self, key: &str, timer: DueTimer, is_closing: bool, ports: &mut Ports) {
        // Its outputs are not late for windows that end at the same time.
        let time = KeyTime { watermark: timer.time - 1, reached: timer.time, is_closing };
        self.run_rounds(key, Round { timer: Some(timer), ..Round::default() }, time, ports);
    }

    /// Handles what one input has brought to the stage: broadcasts, control streams, records, and then feedback.
    pub fn handle_input(&mut self, watermark: i64, ports: &mut Ports) {
        let (case, mut arrivals, mut broadcasts) = (self.case, Vec::new(), Vec::new());
        let is_outside = |port: &Port| !self.members.contains(&port.node);
        for &member in &self.members {
            for port in case.nodes[member].inputs.iter().copied().filter(is_outside) {
                for record in ports.read(&[port]) {
                    match if case.nodes[member].has_key { record.with_key_from_field() } else { Some(record.clone()) } {
                        Some(keyed) => arrivals.push((1, Edge::Input(member, port), keyed)),
                        None => ports.emit_error(case, member, &record, case.nodes[member].get_input_name(port)),
                    }
                }
            }
            for (index, control) in
                case.list_controls(member).into_iter().enumerate().filter(|(_, control)| is_outside(&control.port))
            {
                let priority = if is_feedback_output(case, control.port) { 2 } else { 0 };
                for record in ports.read(&[control.port]) {
                    match control.is_broadcast {
                        true => broadcasts.push((member, record)),
                        false => arrivals.push((priority, Edge::Control(member, index), record)),
                    }
                }
            }
        }
        for (member, record) in broadcasts {
            let mut shared = self.shared_states.get(&member).copied().unwrap_or(0);
            match record
                .decode_event()
                .map(|event| logic::update_shared_state(&mut shared, &event, &case.nodes[member].settings))
            {
                Some(Ok(())) => _ = self.shared_states.insert(member, shared),
                _ => ports.emit_error(case, member, &record, Some("broadcast")),
            }
        }
        arrivals.sort_by_key(|(priority, ..)| *priority);
        for (_, edge, record) in arrivals {
            let (key, time) = (record.key.clone(), KeyTime { watermark, reached: watermark, is_closing: false });
            self.run_rounds(&key, Round { arrivals: vec![(edge, record)], timer: None }, time, ports);
        }
    }

    fn run_rounds(&mut self, key: &str, mut round: Round, mut time: KeyTime, ports: &mut Ports) {
        let mut state = self.keys.remove(key).unwrap_or_default();
        loop {
            let emitted = self.run_round(key, &mut state, &round, time);
            round = Round::default();
            for &member in &self.members {
                for (index, control) in self.case.list_controls(member).into_iter().enumerate() {
                    let controls = emitted
                        .read(&[control.port])
                        .into_iter()
                        .filter(|_| is_feedback_output(self.case, control.port));
                    round.arrivals.extend(controls.map(|record| (Edge::Control(member, index), record)));
                }
            }
            // An error record that only the loop reads has been handled.
            for (port, records) in emitted.0 {
                if !self.internal_ports.contains(&port) {
                    ports.0.entry(port).or_default().extend(records);
                }
            }
            if round.arrivals.is_empty() {
                round.timer = state.find_next_timer().filter(|timer| timer.time <= time.reached);
                if round.timer.is_none() {
                    break;
                }
            } else {
                time.watermark = time.reached;
            }
        }
        self.keys.insert(key.to_owned(), state);
    }

    fn run_round(&mut self, key: &str, state: &mut KeyState, round: &Round, time: KeyTime) -> Ports {
        let (case, mut ports) = (self.case, Ports::default());
        for (member_index, member) in self.members.clone().into_iter().enumerate() {
            let receive = |edge: Edge, port: Port| {
                let arrivals = round.arrivals.iter().filter(move |(arrival_edge, _)| *arrival_edge == edge);
                arrivals.map(|(_, record)| record.clone()).chain(ports.read(&[port]))
            };
            let node = &case.nodes[member];
            let records: Vec<_> =
                node.inputs.iter().flat_map(|&port| receive(Edge::Input(member, port), port)).collect();
            let timer = round.timer.filter(|timer| timer.member_index == member_index);
            match node.kind {
                NodeKind::Process { .. } => {
                    let mut inputs = Vec::new();
                    if let Some(timer) = timer {
                        state.timers.remove(&timer);
                        inputs.push((
                            Some("timer"),
                            Record { key: key.to_owned(), time: Some(timer.time), ..Record::default() },
                        ));
                    }
                    for (index, control) in case.list_controls(member).into_iter().enumerate() {
                        inputs.extend(
                            receive(Edge::Control(member, index), control.port).map(|record| (Some("control"), record)),
                        );
                    }
                    for (handler, record) in inputs.into_iter().chain(records.into_iter().map(|record| (None, record)))
                    {
                        if self.call_process(member_index, state, handler, &record, time, &mut ports).is_none() {
                            ports.emit_error(case, member, &record, handler);
                        }
                    }
                }
                NodeKind::Window { assigner, .. } => {
                    let windows = state.windows.entry(member_index).or_insert_with(|| KeyWindows::new(assigner));
                    timer.into_iter().for_each(|timer| self.fire_windows(member, key, windows, timer, &mut ports));
                    let mut failed = records;
                    failed.retain(|record| self.add_to_windows(member, windows, record, time, &mut ports).is_err());
                    failed.iter().for_each(|record| ports.emit_error(case, member, record, None));
                }
                NodeKind::Deduplicate { horizon, .. } => {
                    let seen_until = state.seen_until.entry(member).or_insert(i64::MIN);
                    records.iter().for_each(|record| {
                        self.deduplicate_record(member, horizon, seen_until, record, time, &mut ports)
                    });
                }
                NodeKind::Join { condition, is_left, .. } => {
                    let join = state.joins.entry(member_index).or_insert_with(|| KeyJoin::new(condition, is_left));
                    let left_count = receive(Edge::Input(member, node.inputs[0]), node.inputs[0]).count();
                    for (index, record) in records.iter().enumerate() {
                        self.add_to_join(
                            member,
                            join,
                            node.inputs[usize::from(index >= left_count)],
                            record,
                            time,
                            &mut ports,
                        );
                    }
                    let outputs = timer.map(|_| join.fire()).unwrap_or_default();
                    outputs.into_iter().for_each(|output| ports.emit(member, PortKind::Main, output));
                }
                _ => run_stateless_node(case, member, records, &mut ports),
            }
        }
        ports
    }

    /// Returns `None` if the record fails, in which case it changes nothing.
    fn call_process(
        &self,
        member_index: usize,
        state: &mut KeyState,
        handler: Option<&str>,
        record: &Record,
        time: KeyTime,
        ports: &mut Ports,
    ) -> Option<()> {
        let member = self.members[member_index];
        let node = &self.case.nodes[member];
        let input = match handler {
            Some("timer") => DigestInput::Timer,
            Some(_) => DigestInput::Control(record.decode_event()?),
            None => DigestInput::Record(record.decode_event()?),
        };
        let context = Context { time: record.time.filter(|_| node.has_timers()), ..record.get_context(&node.settings) };
        let (mut digest, mut entries) = state.digests.get(&member).cloned().unwrap_or_default();
        let (outputs, timer_changes) =
            digest.handle_input(input, self.shared_states.get(&member).copied().unwrap_or(0), &mut entries, context);
        ports.emit_events(member, record, &outputs.ok()?);
        state.digests.insert(member, (digest, entries));
        for change in timer_changes {
            match change {
                TimerChange::Set(_) if time.is_closing => {}
                TimerChange::Set(time) => _ = state.timers.insert(DueTimer { time, member_index }),
                TimerChange::Cancel(time) => _ = state.timers.remove(&DueTimer { time, member_index }),
            }
        }
        Some(())
    }

    fn extend_closed_until(&mut self, member: NodeIndex, time: i64) {
        self.closed_until.entry(member).and_modify(|end| *end = time.max(*end)).or_insert(time);
    }

    /// The watermark that decides whether `record` is late at a join or a deduplicate step.
    fn get_lateness_watermark(&self, member: NodeIndex, record: &Record, time: KeyTime) -> i64 {
        let closed_until = self.previously_closed_until.get(&member).copied().unwrap_or(i64::MIN);
        if time.is_closing && record.round > 0 { i64::MAX } else { time.watermark.max(closed_until) }
    }

    fn deduplicate_record(
        &mut self,
        member: NodeIndex,
        horizon: Option<i64>,
        seen_until: &mut i64,
        record: &Record,
        time: KeyTime,
        ports: &mut Ports,
    ) {
        *seen_until = match (horizon, record.time) {
            (None, _) if *seen_until == i64::MAX => return,
            (None, _) => i64::MAX,
            (Some(_), None) => return ports.emit_error(self.case, member, record, None),
            (Some(_), Some(record_time)) if record_time.max(time.watermark) < *seen_until => return,
            (Some(horizon), Some(record_time)) => {
                if record_time + horizon <= self.get_lateness_watermark(member, record, time) {
                    return ports.emit_late(self.case, member, record, None);
                }
                self.extend_closed_until(member, record_time + horizon);
                record_time + horizon
            }
        };
        ports.emit(member, PortKind::Main, record.clone());
    }

    fn add_to_join(
        &mut self,
        member: NodeIndex,
        join: &mut KeyJoin,
        port: Port,
        record: &Record,
        time: KeyTime,
        ports: &mut Ports,
    ) {
        let (case, node) = (self.case, &self.case.nodes[member]);
        let (is_left, handler) = (port == node.inputs[0], node.get_input_name(port));
        let is_table_change = !is_left && matches!(node.kind, NodeKind::Join { condition: JoinCondition::AsOf, .. });
        let watermark = self.get_lateness_watermark(member, record, time);
        let Some(record_time) = record.time.or(is_table_change.then_some(watermark.min(VALID_TIMES.end))) else {
            return ports.emit_error(case, member, record, handler);
        };
        if record_time < watermark {
            return ports.emit_late(case, member, record, handler);
        }
        if record_time != i64::MIN {
            self.extend_closed_until(member, join.get_last_matching_time(is_left, record_time) + 1);
        }
        join.add_record(is_left, record_time, record)
            .into_iter()
            .for_each(|output| ports.emit(member, PortKind::Main, output));
    }

    fn fire_windows(
        &mut self,
        member: NodeIndex,
        key: &str,
        windows: &mut KeyWindows,
        timer: DueTimer,
        ports: &mut Ports,
    ) {
        if ![i64::MIN, i64::MAX].contains(&timer.time) {
            self.extend_closed_until(member, timer.time);
        }
        for window in windows.fire() {
            let (value, time) = (Rc::new(json!(window.accumulator)), window.get_bounds().map(|(_, end)| end - 1));
            let record = Record { value, key: key.to_owned(), time, ..Record::default() };
            match window.accumulator.compute_results(key, window.get_bounds(), &self.case.nodes[member].settings) {
                Ok(events) => ports.emit_events(member, &record, &events),
                Err(_) => ports.emit_error(self.case, member, &record, Some("timer")),
            }
        }
    }

    /// Returns the failure of the function's `add`. Those errors follow the round's other errors.
    fn add_to_windows(
        &mut self,
        member: NodeIndex,
        windows: &mut KeyWindows,
        record: &Record,
        time: KeyTime,
        ports: &mut Ports,
    ) -> Result<(), Failure> {
        let (case, node) = (self.case, &self.case.nodes[member]);
        let NodeKind::Window { assigner, has_early, .. } = node.kind else { return Ok(()) };
        let has_required_time = record.time.is_some() || matches!(assigner, WindowAssigner::Count(_));
        let decoded = record.decode_event().filter(|_| has_required_time).and_then(|event| {
            let requests_early = has_early && logic::is_selected(&event, &node.settings).ok()?;
            Some((event, requests_early))
        });
        let Some((event, requests_early)) = decoded else {
            ports.emit_error(case, member, record, None);
            return Ok(());
        };
        let closed_until = self.previously_closed_until.get(&member).copied().unwrap_or(i64::MIN);
        let bounds = windows.assign_windows(record.time, time.watermark, closed_until);
        if bounds.is_empty() || (time.is_closing && record.round > 0) {
            *self.late_counts.entry(member).or_default() += 1;
            ports.emit_late(case, member, record, None);
            return Ok(());
        }
        let accumulator = Accumulator::from_event(&event, record.get_context(&node.settings))?;
        bounds.into_iter().for_each(|bounds| windows.add_record(bounds, accumulator.clone()));
        windows.early_times.extend(requests_early.then_some(record.time));
        Ok(())
    }
}
