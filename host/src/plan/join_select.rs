//! Compiles the `where` and `select` of a join, in which each field is qualified by the name of its side.

use std::sync::Arc;

use super::Binding;
use super::bind::Binder;
use super::call_scope::{CallScope, Callee};
use crate::config::{self, Diagnostics};
use crate::expr::{
    Ast, AstKind, CompileError, DataType, Expression, InputFields, Position, RowReader, Scope, SelectItem, SelectList,
    Wildcard, compile_as, parse_expression, parse_select,
};
use crate::index::NodeId;

/// Its slots are the left side's and then the right side's.
#[derive(Debug)]
pub struct JoinSelect {
    pub readers: [RowReader; 2],
    pub condition: Option<Expression>,
    pub select_list: SelectList,
    /// The plugins' functions that it calls, by call index.
    pub callees: Vec<Arc<Binding>>,
}

struct PairScope<'a> {
    names: [&'a str; 2],
    sides: [InputFields; 2],
}

impl PairScope<'_> {
    fn find_side(&mut self, name: &str, position: Position) -> Result<&mut InputFields, CompileError> {
        let [left, right] = self.names;
        match self.names.iter().position(|side_name| *side_name == name) {
            Some(index) => Ok(&mut self.sides[index]),
            None => Err(CompileError::new(position, format!("`{name}` names no side of the join"))
                .with_fix(format!("begin each field with `{left}.` or `{right}.`"))),
        }
    }

    /// Replaces `*` by all the fields of the left side, and then those of the right.
    fn expand_wildcard(&self, item: SelectItem) -> Vec<SelectItem> {
        match item {
            SelectItem::Wildcard { qualifier: None, excluded, position } if excluded.is_empty() => {
                let create_item = |name: &str| SelectItem::Wildcard {
                    qualifier: Some(name.to_owned()),
                    excluded: Vec::new(),
                    position,
                };
                self.names.map(create_item).into()
            }
            other => vec![other],
        }
    }
}

impl CallScope<'_, PairScope<'_>> {
    fn compile_select(&mut self, text: &str) -> Result<SelectList, CompileError> {
        let items: Vec<_> = parse_select(text)?.into_iter().flat_map(|item| self.inner.expand_wildcard(item)).collect();
        SelectList::compile(&items, self)
    }
}

impl Binder<'_> {
    /// Returns `None` after a validation error, or if the join has no `select`. The callees are returned unbound.
    pub(super) fn compile_join_select(
        &self,
        id: NodeId,
        settings: &config::Join,
        diagnostics: &mut Diagnostics,
    ) -> Option<(JoinSelect, Vec<Callee>)> {
        let sides = [(0, &settings.left), (1, &settings.right)]
            .map(|(index, side)| self.create_input_fields(id, index, self.get_port_type(&side.input)));
        let mut scope = CallScope::new(self, PairScope { names: settings.get_names(), sides });
        let section = &self.job.nodes[id].section;
        let compile_condition = |text| {
            let compiled = parse_expression(text).and_then(|ast| compile_as(&ast, DataType::Bool, &mut scope));
            compiled.map_err(|error| error.report(text, &section.path("where"), diagnostics))
        };
        let condition = settings.condition.as_deref().map(compile_condition).transpose();
        let select = settings.select.as_deref()?;
        let select_list = scope
            .compile_select(select)
            .map_err(|error| error.report(select, &section.path("select"), diagnostics))
            .ok()?;
        let readers = scope.inner.sides.map(InputFields::into_projected_reader);
        Some((JoinSelect { readers, condition: condition.ok()?, select_list, callees: Vec::new() }, scope.callees))
    }
}

impl Scope for PairScope<'_> {
    fn resolve_field(&mut self, path: &[String], position: Position) -> Result<Expression, CompileError> {
        let side = self.find_side(&path[0], position)?;
        match path {
            [name] => Err(CompileError::new(position, format!("`{name}` is a side of the join, and not a field"))
                .with_fix(format!("write `{name}.FIELD` or `{name}.*`"))),
            _ => side.resolve_field(&path[1..], position),
        }
    }

    /// The key and the time are those of the output.
    fn resolve_node(&mut self, ast: &Ast) -> Result<Option<Expression>, CompileError> {
        match &ast.kind {
            AstKind::Call(call) if ["record_key", "record_time"].contains(&&*call.name) => {
                self.sides[0].resolve_node(ast)
            }
            AstKind::Call(call) if call.name == "record_value" => {
                let [left, right] = self.names;
                Err(CompileError::new(ast.position, "a pair of a join is two records, so it has no whole value")
                    .with_fix(format!("build an object, as in `{{a: {left}.a, b: {right}.b}}`")))
            }
            _ => Ok(None),
        }
    }

    fn resolve_wildcard(
        &mut self,
        qualifier: Option<&str>,
        excluded: &[(String, Position)],
        position: Position,
    ) -> Result<Wildcard, CompileError> {
        let Some(qualifier) = qualifier else {
            let fix = format!("name the side, as in `{}.* exclude (…)`", self.names[0]);
            return Err(CompileError::new(position, "`* exclude` is ambiguous in a join").with_fix(fix));
        };
        let (name, nested) = qualifier.split_once('.').map_or((qualifier, None), |(name, nested)| (name, Some(nested)));
        self.find_side(name, position)?.resolve_wildcard(nested, excluded, position)
    }
}
