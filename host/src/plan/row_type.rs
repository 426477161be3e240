//! Finds the type of a stream's records from the job alone, so that expressions compile before the nodes are wired.

use super::bind::Binder;
use super::declared_schema::parse_declared_schema;
use super::{Function, Role};
use crate::config::{self, Diagnostics};
use crate::expr::{InputFields, RowType};
use crate::formats::{Format, TimeParser};
use crate::index::NodeId;

/// A type is unknown past this many nodes upstream, which also ends the search in an invalid cycle.
const MAX_UPSTREAM_DEPTH: usize = 64;

impl Binder<'_> {
    /// Returns an empty scope for the expressions of `node`.
    pub fn create_input_fields(&self, node: NodeId, input_index: usize, row_type: RowType) -> InputFields {
        let parsers = match &self.job.nodes[node].kind {
            Some(config::Kind::Source(source)) => list_own_time_parsers(source),
            _ => self.list_time_parsers(node),
        };
        InputFields::new(input_index, row_type, parsers)
    }

    /// The type of the records that `node` receives.
    pub fn get_input_type(&self, node: NodeId) -> RowType {
        let node = &self.job.nodes[node];
        let watched =
            if let Some(config::Kind::Feedback(feedback, _)) = &node.kind { Some(&feedback.from) } else { None };
        let types = node.inputs.iter().chain(watched).map(|name| self.get_port_type(name));
        types.reduce(|first, second| if first == second { first } else { RowType::Unknown }).unwrap_or_default()
    }

    /// The type of the records on a port, which is named as in `inputs`.
    pub fn get_port_type(&self, name: &str) -> RowType {
        if let Some(row_type) = self.port_types.borrow().get(name) {
            return row_type.clone();
        }
        let depth = self.upstream_depth.replace(self.upstream_depth.get() + 1);
        let row_type = (depth < MAX_UPSTREAM_DEPTH).then(|| self.find_port_type(name)).flatten().unwrap_or_default();
        self.upstream_depth.set(depth);
        self.port_types.borrow_mut().insert(name.to_owned(), row_type.clone());
        row_type
    }

    fn find_port_type(&self, name: &str) -> Option<RowType> {
        let (node_name, port_name) = name.split_once('.').unwrap_or((name, ""));
        let id = self.job.find_node_id(node_name).filter(|_| port_name != "errors")?;
        let node = &self.job.nodes[id];
        let get_output_type = |function: &Function| {
            let index = function.outputs.iter().position(|output| output.name == port_name)?;
            Some(RowType::from_format(&function.get_output_format(index)))
        };
        let find_output_type =
            |name: &str, role| get_output_type(&self.find(name, role, "", &mut Diagnostics::default())?.1);
        match node.kind.as_ref()? {
            config::Kind::Window(..) | config::Kind::Deduplicate(..) if port_name == "late" => {
                Some(self.get_input_type(id))
            }
            config::Kind::Source(source) => self.find_source_type(id, source),
            config::Kind::Convert(convert) => match (&convert.function, &convert.select) {
                (Some(function), _) => find_output_type(function, Role::Convert),
                (None, Some(select)) => self.find_select_type(id, select),
                (None, None) => Some(self.get_input_type(id)),
            },
            config::Kind::Process(call, ..) => find_output_type(&call.function, Role::Process),
            config::Kind::Lookup(call, ..) => find_output_type(&call.function, Role::Lookup),
            config::Kind::Window(aggregation, ..) => match &aggregation.function {
                Some(function) => find_output_type(function, Role::Aggregate),
                None => self.find_window_select_type(id),
            },
            config::Kind::Deduplicate(..) | config::Kind::Sink(_) => Some(self.get_input_type(id)),
            config::Kind::Join(_) if port_name == "late" => Some(self.get_input_type(id)),
            config::Kind::Join(join) => match &join.function {
                Some(function) => find_output_type(function, Role::Convert),
                None => {
                    Some(self.compile_join_select(id, join, &mut Diagnostics::default())?.0.select_list.get_row_type())
                }
            },
            config::Kind::Feedback(..) => None,
        }
    }

    fn find_source_type(&self, id: NodeId, source: &config::tables::Source) -> Option<RowType> {
        if let Some(columns) = &source.schema {
            return parse_declared_schema(columns, "", &mut Diagnostics::default()).map(RowType::Typed);
        }
        match self.job.find_repartition_sink(&self.job.nodes[id]).filter(|_| self.job.cluster.is_some()) {
            Some(sink) => Some(self.get_port_type(sink.inputs.first()?)),
            None => self.source_capabilities[id].is_opaque.then(|| RowType::from_format(&Format::Text)),
        }
    }
}

/// The parser for a source's own `time` table.
pub(super) fn list_own_time_parsers(source: &config::tables::Source) -> Vec<TimeParser> {
    source
        .time
        .iter()
        .filter_map(|time| TimeParser::new(time.field.as_deref(), &time.format, &time.zone).ok())
        .collect()
}
