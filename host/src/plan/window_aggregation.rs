//! Binds what a window step computes: a plugin's aggregate function, or a `select` with any `top`.

use std::sync::Arc;

use super::bind::Binder;
use super::call_scope::{CallScope, Callee};
use super::expression::RecordScope;
use super::window_select::{WindowScope, WindowSelect};
use super::{Binding, Role, WindowKind, WindowLayout};
use crate::config::{Diagnostics, TopPhase, WindowAggregation, tables};
use crate::expr::{Ast, RowType, parse_order_by, parse_select};
use crate::formats::Format;
use crate::index::NodeId;

#[derive(Clone, Copy, Debug)]
pub struct Top {
    pub limit: usize,
    /// It emits candidates, which a cluster merges with those of the other partitions.
    pub is_partial: bool,
}

impl Top {
    /// Returns the step's `top`, and reports settings that conflict with it.
    pub(super) fn new(
        settings: &WindowAggregation,
        layout: Option<&WindowLayout>,
        has_early_trigger: bool,
        path: &str,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let top = settings.top.as_ref()?;
        if layout.is_some_and(|layout| matches!(layout.kind, WindowKind::Session { .. } | WindowKind::Count(_))) {
            diagnostics.add(path, "`top` needs tumbling or sliding windows, whose bounds all keys share");
        } else if has_early_trigger {
            diagnostics
                .add(path, "`top` compares all keys, and an `early` result has only one")
                .fix("remove one of them");
        }
        Some(Self { limit: top.limit.get().into(), is_partial: top.cluster_phase == Some(TopPhase::Partial) })
    }
}

impl Binder<'_> {
    pub(super) fn bind_window_aggregation(
        &mut self,
        node: NodeId,
        settings: &WindowAggregation,
        diagnostics: &mut Diagnostics,
    ) -> Option<(Arc<Binding>, Option<Arc<WindowSelect>>)> {
        let phase = settings.top.as_ref().and_then(|top| top.cluster_phase);
        let (field, problem) = match (&settings.function, &settings.select) {
            (None, _) if !settings.config.is_empty() => ("function", "there is a config but no function"),
            (None, None) if phase == Some(TopPhase::Merge) => {
                return Some((Binding::create_built_in(node, "top", &Format::Bytes, &Format::Json), None));
            }
            (Some(_), None) if settings.top.is_some() => ("top", "`top` needs `select`, not `function`"),
            (Some(name), None) => {
                return Some((self.bind(node, "", (name, &settings.config), Role::Aggregate, diagnostics)?, None));
            }
            (None, Some(text)) => {
                let (mut select, [argument_callees, result_callees]) =
                    self.compile_window_select(node, settings, diagnostics)?;
                select.argument_callees = self.bind_callees(node, "select", argument_callees, diagnostics)?;
                select.result_callees = self.bind_callees(node, "select", result_callees, diagnostics)?;
                let output = if phase == Some(TopPhase::Partial) { Format::Bytes } else { Format::Json };
                let binding =
                    Binding::create_built_in(node, &format!("select {text}"), select.reader.get_format(), &output);
                return Some((binding, Some(Arc::new(select))));
            }
            _ => ("type", "a window needs exactly one of `select` and `function`"),
        };
        diagnostics.add(&self.job.nodes[node].section.path(field), problem);
        None
    }

    /// The type of the results of a window with no plugin function.
    pub(super) fn find_window_select_type(&self, node: NodeId) -> Option<RowType> {
        // A step that merges candidates has the type of the step before it.
        let select_node =
            self.list_first_inputs(node).find(|&id| self.job.nodes[id].section.get("select").is_some())?;
        let settings = self.job.nodes[select_node].section.clone().take(&mut Diagnostics::default())?;
        Some(self.compile_window_select(select_node, &settings, &mut Diagnostics::default())?.0.output.get_row_type())
    }

    fn compile_window_select(
        &self,
        node: NodeId,
        settings: &WindowAggregation,
        diagnostics: &mut Diagnostics,
    ) -> Option<(WindowSelect, [Vec<Callee>; 2])> {
        let (text, section) = (settings.select.as_ref()?, &self.job.nodes[node].section);
        let fields = RecordScope::for_input(self, node);
        let mut scope = CallScope::new(self, WindowScope::new(fields, self.find_key_parts(node), text));
        let output = parse_select(text).and_then(|items| scope.compile_output(&items));
        let output = output.map_err(|error| error.report(text, &section.path("select"), diagnostics)).ok()?;
        let Some(top) = &settings.top else { return Some(scope.finish(output, Vec::new())) };
        let order_by =
            parse_order_by(&top.order_by).and_then(|items| scope.compile_order_by(&items, &output, &top.order_by));
        let order_by =
            order_by.map_err(|error| error.report(&top.order_by, &section.path("top.order_by"), diagnostics));
        Some(scope.finish(output, order_by.ok()?))
    }

    /// `node`, the node of its first input, and so on, through a cluster's internal topics.
    fn list_first_inputs(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let find_input = |&id: &NodeId| {
            let node = &self.job.nodes[id];
            let port = self.job.find_repartition_sink(node).unwrap_or(node).inputs.first()?;
            self.job.nodes.position(|other| Some(other.name.as_str()) == port.split('.').next())
        };
        // The limit ends the search in an invalid cycle.
        std::iter::successors(Some(node), find_input).take(self.job.nodes.len())
    }

    /// The parts of the nearest `key` setting, at `node` or upstream of it.
    fn find_key_parts(&self, node: NodeId) -> Vec<Ast> {
        let ignored = &mut Diagnostics::default();
        let find_key = |id: NodeId| {
            let key = self.job.nodes[id].section.clone().take::<tables::Rekey>(ignored)?.key?;
            Some(self.compile_key(id, "key", &key, &|_| RowType::default(), ignored))
        };
        let key = self.list_first_inputs(node).find_map(find_key).flatten();
        key.iter().flat_map(|(key, _)| key.get_parts()).map(|part| part.to_ast()).collect()
    }
}
