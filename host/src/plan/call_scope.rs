//! Resolves the calls that expressions make to plugins' functions.

use std::sync::Arc;

use serde_json::Map;

use super::bind::Binder;
use super::{Binding, Role};
use crate::config::Diagnostics;
use crate::expr::{
    Ast, AstKind, Call, CompileError, DataType, Expression, Position, Scope, Wildcard, compile_expression,
};
use crate::formats::Format;
use crate::index::NodeId;

/// A plugin's function, as an expression names it.
pub(super) struct Callee {
    name: String,
    role: Role,
    config: Map<String, serde_json::Value>,
}

/// The names of `inner`, and the functions of the job's plugins.
pub(super) struct CallScope<'a, S> {
    pub binder: &'a Binder<'a>,
    pub inner: S,
    /// By call index.
    pub callees: Vec<Callee>,
}

impl<'a, S: Scope> CallScope<'a, S> {
    pub fn new(binder: &'a Binder<'a>, inner: S) -> Self {
        Self { binder, inner, callees: Vec::new() }
    }

    fn compile_plugin_call(&mut self, call: &Call, position: Position) -> Result<Expression, CompileError> {
        let name = &call.name;
        let find_function = |role, diagnostics: &mut _| Some(self.binder.find(name, role, "", diagnostics)?.1);
        let mut diagnostics = Diagnostics::default();
        let function = find_function(Role::Trigger, &mut Diagnostics::default());
        let Some(function) = function.or_else(|| find_function(Role::Convert, &mut diagnostics)) else {
            return Err(match diagnostics.into_first() {
                Some(diagnostic) => CompileError { position, message: diagnostic.message, fix: diagnostic.fix },
                None => CompileError::new(position, format!("the plugin of `{name}` did not load")),
            });
        };
        let data_type = match (function.role, &function.outputs[..]) {
            (Role::Trigger, _) => DataType::Bool,
            (_, [output]) => match output.port.format() {
                Format::Typed(schema) => DataType::from_schema(&schema),
                Format::Json => DataType::Any,
                _ => DataType::Text,
            },
            _ => return Err(CompileError::new(position, format!("`{name}` must have exactly one output"))),
        };
        if call.arguments.len() > 2 || call.is_distinct || call.filter.is_some() {
            return Err(CompileError::new(position, format!("`{name}` takes one value, and optionally a config")));
        }
        let record = Ast { kind: AstKind::Call(Call { name: "record_value".to_owned(), ..Call::default() }), position };
        let argument = compile_expression(call.arguments.first().unwrap_or(&record), self)?;
        let config = call.arguments.get(1).map(|ast| self.compile_config(ast)).transpose()?.unwrap_or_default();
        self.callees.push(Callee { name: name.clone(), role: function.role, config });
        Ok(Expression::from_external_call(self.callees.len() - 1, argument, data_type))
    }

    fn compile_config(&mut self, ast: &Ast) -> Result<Map<String, serde_json::Value>, CompileError> {
        let (config, mut json) = (compile_expression(ast, self)?, Vec::new());
        let parsed = config.as_constant().and_then(|value| value.write_json(&mut json).ok());
        parsed.and_then(|()| serde_json::from_slice(&json).ok()).ok_or_else(|| {
            CompileError::new(ast.position, "a config must be an object of constants")
                .with_fix("write it as `{gain: 2}`")
        })
    }
}

impl<S: Scope> Scope for CallScope<'_, S> {
    fn resolve_field(&mut self, path: &[String], position: Position) -> Result<Expression, CompileError> {
        self.inner.resolve_field(path, position)
    }

    fn resolve_node(&mut self, ast: &Ast) -> Result<Option<Expression>, CompileError> {
        // `inner` is asked first, because a window resolves a call that is a part of its key.
        match (self.inner.resolve_node(ast)?, &ast.kind) {
            (None, AstKind::Call(call)) if call.name.contains('.') => {
                self.compile_plugin_call(call, ast.position).map(Some)
            }
            (resolved, _) => Ok(resolved),
        }
    }

    fn list_function_names(&self) -> Vec<&'static str> {
        self.inner.list_function_names()
    }

    fn resolve_wildcard(
        &mut self,
        qualifier: Option<&str>,
        excluded: &[(String, Position)],
        position: Position,
    ) -> Result<Wildcard, CompileError> {
        self.inner.resolve_wildcard(qualifier, excluded, position)
    }
}

impl Binder<'_> {
    /// `at` is the setting that has the calls.
    pub(super) fn bind_callees(
        &mut self,
        node: NodeId,
        at: &str,
        callees: Vec<Callee>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Vec<Arc<Binding>>> {
        let bind_callee =
            |callee: Callee| self.bind(node, at, (&callee.name, &callee.config), callee.role, diagnostics);
        callees.into_iter().map(bind_callee).collect()
    }
}
