//! Binds SQL expressions as convert and trigger functions, so that steps call them as they call a plugin's.

use std::sync::Arc;

use super::bind::Binder;
use super::call_scope::CallScope;
use super::{Binding, Function, Output, Port, Role};
use crate::config::tables::FunctionOrExpression;
use crate::config::{Diagnostics, Short};
use crate::expr::{
    CompileError, DataType, Expression, InputFields, RowReader, RowType, SelectList, compile_as, compile_expression,
    create_row_schema, parse_expression, parse_select,
};
use crate::formats::{Format, Schema};
use crate::index::NodeId;

#[derive(Debug)]
pub struct ExpressionFunction {
    pub reader: RowReader,
    /// A trigger fires, and a convert function emits, only for the rows for which it is true.
    pub condition: Option<Expression>,
    pub output: Option<ExpressionOutput>,
    /// The plugins' functions that it calls, by call index.
    pub callees: Vec<Arc<Binding>>,
}

#[derive(Debug)]
pub enum ExpressionOutput {
    Value(Expression),
    Row(SelectList),
}

impl ExpressionFunction {
    /// The fields that its select list writes, if all are known.
    pub(super) fn get_select_type(&self) -> Option<Schema> {
        let Some(ExpressionOutput::Row(select)) = &self.output else { return None };
        select.get_row_type().list_fields().map(create_row_schema)
    }
}

/// A record's fields, and the functions of the job's plugins.
pub(super) type RecordScope<'a> = CallScope<'a, InputFields>;

impl<'a> RecordScope<'a> {
    pub fn for_input(binder: &'a Binder<'a>, node: NodeId) -> Self {
        Self::new(binder, binder.create_input_fields(node, 0, binder.get_input_type(node)))
    }

    fn compile_condition(&mut self, text: &str) -> Result<Expression, CompileError> {
        compile_as(&parse_expression(text)?, DataType::Bool, self)
    }

    fn compile_select(&mut self, text: &str) -> Result<SelectList, CompileError> {
        SelectList::compile(&parse_select(text)?, self)
    }
}

impl Binder<'_> {
    pub(super) fn find_select_type(&self, node: NodeId, select: &str) -> Option<RowType> {
        // Finding this first keeps the scope off the stack of the search upstream.
        self.get_input_type(node);
        RecordScope::for_input(self, node).compile_select(select).ok().map(|select| select.get_row_type())
    }

    /// Binds the setting `at`. The outer `None` is a validation error, and the inner one is a missing setting.
    pub fn bind_function_or_expression(
        &mut self,
        node: NodeId,
        at: &str,
        setting: &Option<Short<FunctionOrExpression>>,
        role: Role,
        diagnostics: &mut Diagnostics,
    ) -> Option<Option<Arc<Binding>>> {
        let Some(Short(FunctionOrExpression { function, config, expression })) = setting else { return Some(None) };
        let binding = match (function, expression) {
            (Some(name), None) if name.contains(['<', '>', '=', '(', '*']) => {
                let path = self.job.nodes[node].section.path(at);
                diagnostics.add(&path, "expected `plugin.function`").fix("write SQL as `{ expression = \"…\" }`");
                None
            }
            (Some(name), None) => self.bind(node, at, (name, config), role, diagnostics),
            (None, Some(text)) if config.is_empty() => {
                self.bind_expression(node, &format!("{at}.expression"), text, role, diagnostics)
            }
            _ => {
                let path = self.job.nodes[node].section.path(at);
                diagnostics.add(&path, "expected either `function`, with any `config`, or `expression`");
                None
            }
        };
        binding.map(Some)
    }

    /// Binds the expression of the setting `at` as a trigger, or as a convert function that emits its value.
    pub fn bind_expression(
        &mut self,
        node: NodeId,
        at: &str,
        text: &str,
        role: Role,
        diagnostics: &mut Diagnostics,
    ) -> Option<Arc<Binding>> {
        let mut scope = RecordScope::for_input(self, node);
        let compiled = match role {
            Role::Trigger => scope.compile_condition(text).map(|condition| (Some(condition), None)),
            _ => parse_expression(text)
                .and_then(|ast| compile_expression(&ast, &mut scope))
                .map(|value| (None, Some(ExpressionOutput::Value(value)))),
        };
        let path = self.job.nodes[node].section.path(at);
        let (condition, output) = compiled.map_err(|error| error.report(text, &path, diagnostics)).ok()?;
        let CallScope { inner: fields, callees, .. } = scope;
        let callees = self.bind_callees(node, at, callees, diagnostics)?;
        let function = ExpressionFunction { reader: fields.into_reader(), condition, output, callees };
        Some(create_binding(node, text, function))
    }

    /// Binds a step's `select`, with any `where`, as one convert function.
    pub fn bind_select(
        &mut self,
        node: NodeId,
        condition: Option<&str>,
        select: &str,
        diagnostics: &mut Diagnostics,
    ) -> Option<Arc<Binding>> {
        let (mut scope, section) = (RecordScope::for_input(self, node), &self.job.nodes[node].section);
        let mut report = |error: CompileError, text, at| error.report(text, &section.path(at), diagnostics);
        let compile = |text| scope.compile_condition(text).map_err(|error| report(error, text, "where"));
        let compiled_condition = condition.map(compile).transpose();
        let select_list = scope.compile_select(select).map_err(|error| report(error, select, "select"));
        let (condition, output) = (compiled_condition.ok()?, Some(ExpressionOutput::Row(select_list.ok()?)));
        let CallScope { inner: fields, callees, .. } = scope;
        let callees = self.bind_callees(node, "select", callees, diagnostics)?;
        let function = ExpressionFunction { reader: fields.into_reader(), condition, output, callees };
        Some(create_binding(node, &format!("select {select}"), function))
    }
}

fn create_binding(node: NodeId, text: &str, expression: ExpressionFunction) -> Arc<Binding> {
    let role = if expression.output.is_some() { Role::Convert } else { Role::Trigger };
    let output_format = expression.output.is_some().then_some(&Format::Json);
    let mut function = create_host_function(text, role, expression.reader.get_format(), output_format);
    let callee_columns = expression.callees.iter().flat_map(|callee| callee.function.reads.clone());
    function.reads = callee_columns.filter(|name| name != "tombstone").collect();
    function.reads.extend(expression.reader.list_metadata_columns());
    // A condition that reads no field can route tombstones, as by their key or a header.
    if let (Role::Trigger, Format::Typed(schema)) = (role, expression.reader.get_format())
        && matches!(&**schema, Schema::Struct(row) if row.fields.is_empty())
    {
        function.reads.push("tombstone".to_owned());
    }
    function.reads.sort();
    function.reads.dedup();
    Binding::for_host_function(node, function, Some(expression))
}

/// The start of `text` names the function in diagrams and errors.
fn create_host_function(text: &str, role: Role, input: &Format, output: Option<&Format>) -> Function {
    let name = crate::formats::excerpt(text.split_whitespace().collect::<Vec<_>>().join(" ").as_bytes());
    let outputs = output.map(|format| Output { name: String::new(), port: Port::from_format(format) });
    Function { outputs: outputs.into_iter().collect(), ..Function::new(&name, role, Port::from_format(input)) }
}

impl Binding {
    fn for_host_function(node: NodeId, function: Function, expression: Option<ExpressionFunction>) -> Arc<Self> {
        let (name, function) = (function.name.clone(), Arc::new(function));
        Arc::new(Self {
            id: 0,
            node,
            plugin: 0,
            expression,
            name,
            function,
            config: Vec::new(),
            config_path: String::new(),
        })
    }

    /// Describes the ports of aggregates that the window step computes itself. It is never called.
    pub fn create_built_in(node: NodeId, text: &str, input: &Format, output: &Format) -> Arc<Self> {
        let state = Some(Port::from_format(&Format::Bytes));
        Self::for_host_function(
            node,
            Function { state, ..create_host_function(text, Role::Aggregate, input, Some(output)) },
            None,
        )
    }
}
