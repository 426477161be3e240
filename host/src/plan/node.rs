//! One node of a plan: the settings of each kind, and the properties that all kinds have.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{
    Binding, Control, Join, JoinInput, JoinOutput, JoinSide, Key, KeyOrigin, Port, Process, Top, WindowLayout,
    WindowSelect,
};
use crate::config::tables;
use crate::expr::InputFields;
use crate::formats::{FieldPath, Format, Schema, TimeFormat};
use crate::index::{NodeId, PortId};
use crate::record::Micros;

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// Its table in the job, such as `steps.adjust`.
    pub path: String,
    /// Its `type`, or "feedback".
    pub type_name: String,
    pub inputs: Vec<PortId>,
    /// One for each of its function's outputs, or a single one.
    pub outputs: Vec<PortId>,
    pub errors: PortId,
    /// The last of `inputs`, on which `eddy replay` re-injects its error records.
    pub replay: PortId,
    /// The origins of its input's keys. Saved state is compatible only while these are unchanged.
    pub key_origins: BTreeSet<KeyOrigin>,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Source(Source),
    Convert(Convert),
    Process(Process),
    Window(Window),
    Deduplicate(Deduplicate),
    Join(Box<Join>),
    Lookup(Lookup),
    Feedback(Feedback),
    Sink(Sink),
}

/// What planning and scheduling need to know about a node, whatever its kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeProperties {
    /// It has state for each key, so it runs in a keyed stage.
    pub is_stateful: bool,
    /// Records wait at it from one micro-batch to a later one.
    pub buffers_records: bool,
    /// It emits when time advances.
    pub has_timers: bool,
    /// Its plugin or its records set any number of timers for a key, so their number cannot be predicted.
    pub has_user_timers: bool,
    /// No on-time record can change what an earlier timer does, nor the reverse.
    pub has_commuting_timers: bool,
    /// If one record causes repeated firings, as in sliding windows: the least time between them.
    pub firing_interval: Option<Micros>,
}

/// Takes keys and event times from the fields of what a node emits.
#[derive(Clone, Debug, Default)]
pub struct KeyTimeFields {
    pub key: Option<Key>,
    pub time: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct Time {
    pub field: Option<FieldPath>,
    pub format: TimeFormat,
    pub settings: tables::Time,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub key_time_fields: KeyTimeFields,
    pub schema: Option<SourceSchema>,
    /// The type of its first typed consumer, which it decodes to while it parses.
    pub projection: Option<Arc<Schema>>,
    /// It feeds only controls, which go before other input.
    pub is_control: bool,
}

#[derive(Clone, Debug)]
pub struct SourceSchema {
    /// The type of the records that the source emits.
    pub row_type: Arc<Schema>,
    /// The same type, with its timestamps read by the source's `time` settings.
    pub parsed_type: Arc<Schema>,
}

#[derive(Clone, Debug)]
pub struct Convert {
    /// A `where` with no `select`. The records that meet it pass unchanged.
    pub filter: Option<Arc<Binding>>,
    pub function: Option<Arc<Binding>>,
    pub key_time_fields: KeyTimeFields,
}

#[derive(Clone, Debug)]
pub struct Window {
    pub function: Arc<Binding>,
    pub key: Option<Key>,
    pub layout: WindowLayout,
    /// If it has one, `function` only describes its ports.
    pub select: Option<Arc<WindowSelect>>,
    /// With no `select`, the step merges the candidates of a cluster's partitions.
    pub top: Option<Top>,
    pub early: Option<Arc<Binding>>,
    pub late: PortId,
    pub is_late_wired: bool,
    pub drops_late: bool,
    pub state: tables::State,
}

#[derive(Clone, Debug)]
pub struct Deduplicate {
    pub key: Option<Key>,
    pub horizon: Option<Micros>,
    pub late: LateOutput,
    pub state: tables::State,
}

/// Where a step's late records go.
#[derive(Clone, Copy, Debug)]
pub struct LateOutput {
    pub port: PortId,
    pub is_wired: bool,
    pub is_dropped: bool,
}

#[derive(Clone, Debug)]
pub struct Lookup {
    pub function: Arc<Binding>,
    pub key: Option<Key>,
}

#[derive(Clone, Debug)]
pub struct Feedback {
    pub when: Option<Arc<Binding>>,
    pub convert: Option<Arc<Binding>>,
    pub to: NodeId,
    pub queue: tables::Queue,
}

#[derive(Clone, Debug)]
pub struct Sink {
    pub buffer: tables::Buffer,
    pub when: Option<Arc<Binding>>,
    /// The types of those of its inputs that have one.
    pub row_types: Vec<Arc<Schema>>,
    /// An empty scope for the connector's own expressions.
    pub input_fields: InputFields,
}

impl Node {
    pub fn get_controls(&self) -> &[Control] {
        if let Kind::Process(process) = &self.kind { &process.controls } else { &[] }
    }

    /// Its inputs and its control streams.
    pub fn list_input_ports(&self) -> impl Iterator<Item = PortId> {
        self.inputs.iter().copied().chain(self.get_controls().iter().map(|control| control.port))
    }

    /// Every port that it emits on.
    pub fn list_output_ports(&self) -> impl Iterator<Item = PortId> {
        self.outputs.iter().copied().chain(self.get_late_port()).chain([self.errors])
    }

    pub fn get_late_port(&self) -> Option<PortId> {
        match &self.kind {
            Kind::Window(window) => Some(window.late),
            Kind::Deduplicate(Deduplicate { late, .. }) => Some(late.port),
            Kind::Join(join) => Some(join.late.port),
            _ => None,
        }
    }

    /// The format of the states in its keys' values. `None` if it has no keyed state to checkpoint.
    pub fn get_state_format(&self) -> Option<Format> {
        match &self.kind {
            Kind::Deduplicate(_) => Some(Format::Bytes),
            Kind::Join(join) => Some(Format::Typed(Arc::new(join.get_state_type()))),
            _ => self.get_function()?.function.state.as_ref().map(Port::format),
        }
    }

    /// The function that makes its outputs.
    pub fn get_function(&self) -> Option<&Arc<Binding>> {
        match &self.kind {
            Kind::Convert(Convert { function, .. }) | Kind::Feedback(Feedback { convert: function, .. }) => {
                function.as_ref()
            }
            Kind::Process(Process { function, .. })
            | Kind::Window(Window { function, .. })
            | Kind::Lookup(Lookup { function, .. }) => Some(function),
            Kind::Join(join) => {
                if let JoinOutput::Function(function) = &join.output {
                    Some(function)
                } else {
                    None
                }
            }
            Kind::Source(_) | Kind::Deduplicate(_) | Kind::Sink(_) => None,
        }
    }

    /// The trigger that looks at its input.
    pub fn get_trigger(&self) -> Option<&Arc<Binding>> {
        match &self.kind {
            Kind::Feedback(Feedback { when, .. })
            | Kind::Sink(Sink { when, .. })
            | Kind::Convert(Convert { filter: when, .. })
            | Kind::Window(Window { early: when, .. }) => when.as_ref(),
            Kind::Source(_) | Kind::Process(_) | Kind::Lookup(_) => None,
            Kind::Deduplicate(_) | Kind::Join(_) => None,
        }
    }

    /// The field by which it keys what it receives. For a process step, that of its main input.
    pub fn get_input_key(&self) -> Option<&Key> {
        match &self.kind {
            Kind::Process(process) => process.inputs[0].key.as_ref(),
            Kind::Window(Window { key, .. })
            | Kind::Deduplicate(Deduplicate { key, .. })
            | Kind::Lookup(Lookup { key, .. }) => key.as_ref(),
            Kind::Source(_) | Kind::Convert(_) | Kind::Join(_) | Kind::Feedback(_) | Kind::Sink(_) => None,
        }
    }

    /// For a join: the side that one of its `inputs` belongs to.
    pub fn get_join_input(&self, index: usize) -> Option<(JoinSide, &JoinInput)> {
        let Kind::Join(join) = &self.kind else { return None };
        JoinSide::from_input_index(index).map(|side| (side, join.get_input(side)))
    }

    /// What it keys one of its `inputs` by.
    pub fn get_key_of_input(&self, index: usize) -> Option<&Key> {
        match &self.kind {
            Kind::Process(process) => process.get_input(index).key.as_ref(),
            _ => self.get_join_input(index).map_or(self.get_input_key(), |(_, input)| input.key.as_ref()),
        }
    }

    /// If one of its `inputs` goes to a named input of its function: the index of that handler.
    pub fn get_handler_of_input(&self, index: usize) -> Option<usize> {
        if let Kind::Process(process) = &self.kind { process.get_input(index).handler } else { None }
    }

    /// The `handler` of the error records of one of its `inputs`: a named input, or a side of a join.
    pub fn get_name_of_input(&self, index: usize) -> Option<&str> {
        match self.get_handler_of_input(index) {
            Some(handler) => Some(&self.get_function()?.function.controls[handler].name),
            None => self.get_join_input(index).map(|(side, _)| side.get_name()),
        }
    }

    /// The type in which it takes one of its `inputs`, if it has one.
    pub fn get_type_of_input(&self, index: usize) -> Option<&Arc<Schema>> {
        match self.get_join_input(index) {
            Some((_, input)) => Some(&input.projection),
            None => self.get_function()?.function.get_port(self.get_handler_of_input(index)).schema.as_ref(),
        }
    }

    pub fn get_key_time_fields(&self) -> Option<&KeyTimeFields> {
        match &self.kind {
            Kind::Source(Source { key_time_fields, .. }) | Kind::Convert(Convert { key_time_fields, .. }) => {
                Some(key_time_fields)
            }
            Kind::Process(_) | Kind::Window(_) | Kind::Lookup(_) | Kind::Feedback(_) | Kind::Sink(_) => None,
            Kind::Deduplicate(_) | Kind::Join(_) => None,
        }
    }

    /// Whether what it emits may have another key than the one that it works under.
    pub fn changes_key(&self) -> bool {
        self.get_function().is_some_and(|binding| binding.function.writes("key"))
            || self.get_top().is_some()
            || self.get_key_time_fields().is_some_and(|key_time_fields| key_time_fields.key.is_some())
    }

    pub fn get_top(&self) -> Option<Top> {
        if let Kind::Window(window) = &self.kind { window.top } else { None }
    }

    /// Inside its stage, such a port has candidates and not results.
    pub fn is_top_output(&self, port: PortId) -> bool {
        self.get_top().is_some() && self.outputs.contains(&port)
    }

    pub fn get_time_settings(&self) -> Option<&Time> {
        self.get_key_time_fields()?.time.as_ref()
    }

    /// Every kind of node must decide each property here.
    pub fn get_properties(&self) -> NodeProperties {
        let stateless = NodeProperties::default();
        let stateful = NodeProperties { is_stateful: true, ..stateless };
        match &self.kind {
            Kind::Source(_) | Kind::Convert(_) => stateless,
            Kind::Process(process) => {
                let has_timers = process.function.function.timers;
                NodeProperties { has_timers, has_user_timers: has_timers, ..stateful }
            }
            Kind::Window(window) => {
                NodeProperties { has_timers: true, firing_interval: window.layout.get_firing_interval(), ..stateful }
            }
            Kind::Deduplicate(deduplicate) => {
                let has_timers = deduplicate.horizon.is_some();
                NodeProperties { has_timers, has_commuting_timers: has_timers, ..stateful }
            }
            Kind::Join(_) => {
                NodeProperties { has_timers: true, has_user_timers: true, has_commuting_timers: true, ..stateful }
            }
            Kind::Lookup(_) | Kind::Sink(_) => NodeProperties { buffers_records: true, ..stateless },
            Kind::Feedback(_) => {
                NodeProperties { buffers_records: self.is_feedback(tables::Delivery::Eventual), ..stateless }
            }
        }
    }

    pub fn is_control_source(&self) -> bool {
        matches!(&self.kind, Kind::Source(source) if source.is_control)
    }

    pub fn is_feedback(&self, delivery: tables::Delivery) -> bool {
        matches!(&self.kind, Kind::Feedback(feedback) if feedback.queue.delivery == delivery)
    }
}
