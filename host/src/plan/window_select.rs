//! Compiles a window's `select` and `top.order_by` into aggregate calls on records, and expressions over their results.

use std::sync::Arc;

use super::Binding;
use super::call_scope::{CallScope, Callee};
use super::expression::RecordScope;
use crate::expr::{
    Ast, AstKind, Call, CompileError, DataType, Expression, OrderItem, Position, RowReader, Scope, SelectItem,
    SelectList, compile_as, compile_expression,
};

const MAX_AGGREGATE_COUNT: usize = 200;
const BOUND_NAMES: [&str; 2] = ["window_start", "window_end"];
/// The inputs of the expressions over a window's results, by their index in `Context::inputs`.
const BOUNDS_INPUT: usize = 0;
const DISTINCT_COUNTS_INPUT: usize = 1;
const AGGREGATES_INPUT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
    /// A part of the key, which is the same in all records.
    Key,
}

const AGGREGATE_FUNCTIONS: [(&str, AggregateFunction); 7] = [
    ("count", AggregateFunction::Count),
    ("sum", AggregateFunction::Sum),
    ("avg", AggregateFunction::Avg),
    ("min", AggregateFunction::Min),
    ("max", AggregateFunction::Max),
    ("first", AggregateFunction::First),
    ("last", AggregateFunction::Last),
];

/// Its expressions read a record.
#[derive(Debug)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// `None` for `count(*)`.
    pub argument: Option<Expression>,
    pub filter: Option<Expression>,
}

#[derive(Debug)]
pub struct SortExpression {
    pub expression: Expression,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

#[derive(Debug)]
pub struct WindowSelect {
    pub reader: RowReader,
    /// Each `count(distinct …)`.
    pub distinct_counts: Vec<AggregateCall>,
    pub aggregates: Vec<AggregateCall>,
    /// It reads three inputs: the window's start and end, then the results of the two lists above.
    pub output: SelectList,
    /// It reads the same inputs as `output`. Empty without `top`.
    pub order_by: Vec<SortExpression>,
    /// The plugins' functions that the aggregates' arguments and filters call, by call index.
    pub argument_callees: Vec<Arc<Binding>>,
    /// Those that `output` and `order_by` call.
    pub result_callees: Vec<Arc<Binding>>,
    /// Identifies the text of both settings in checkpoints. The text itself might have a secret.
    pub text_hash: String,
}

pub(super) struct WindowScope<'a> {
    fields: RecordScope<'a>,
    key_parts: Vec<Ast>,
    distinct_counts: Vec<AggregateCall>,
    aggregates: Vec<AggregateCall>,
    /// Repeated calls share one accumulator.
    resolved_calls: Vec<(Ast, Expression)>,
    /// The output fields, once `order_by` is being compiled.
    aliases: Vec<(String, Expression)>,
    /// The compiled text, split at white space.
    words: Vec<String>,
}

/// The scope of an aggregate's argument or filter.
struct ArgumentScope<'a>(&'a mut dyn Scope);

fn split_words(text: &str) -> impl Iterator<Item = String> {
    text.split_whitespace().map(str::to_owned)
}

fn find_aggregate(ast: &Ast) -> Option<(AggregateFunction, &Call)> {
    let AstKind::Call(call) = &ast.kind else { return None };
    AGGREGATE_FUNCTIONS.iter().find(|(name, _)| *name == call.name).map(|&(_, function)| (function, call))
}

impl Scope for ArgumentScope<'_> {
    fn resolve_field(&mut self, path: &[String], position: Position) -> Result<Expression, CompileError> {
        self.0.resolve_field(path, position)
    }

    fn resolve_node(&mut self, ast: &Ast) -> Result<Option<Expression>, CompileError> {
        match find_aggregate(ast) {
            Some(_) => Err(CompileError::new(ast.position, "aggregates cannot be nested")),
            None => self.0.resolve_node(ast),
        }
    }
}

impl CallScope<'_, WindowScope<'_>> {
    pub fn compile_output(&mut self, items: &[SelectItem]) -> Result<SelectList, CompileError> {
        SelectList::compile(items, self)
    }

    pub fn compile_order_by(
        &mut self,
        items: &[OrderItem],
        output: &SelectList,
        text: &str,
    ) -> Result<Vec<SortExpression>, CompileError> {
        self.inner.words.extend(split_words(text));
        self.inner.aliases =
            output.list_fields().map(|(name, expression)| (name.to_owned(), expression.clone())).collect();
        let compile_item = |&OrderItem { ref ast, is_descending, has_nulls_first }| {
            if matches!(ast.kind, AstKind::Literal(_)) {
                return Err(CompileError::new(ast.position, "a constant does not order the results")
                    .with_fix("name an output field"));
            }
            Ok(SortExpression { expression: compile_expression(ast, self)?, is_descending, has_nulls_first })
        };
        items.iter().map(compile_item).collect()
    }

    /// Also returns the callees of the arguments and of the results, unbound.
    pub fn finish(self, output: SelectList, order_by: Vec<SortExpression>) -> (WindowSelect, [Vec<Callee>; 2]) {
        let WindowScope { fields, distinct_counts, aggregates, words, .. } = self.inner;
        let text_hash = blake3::hash(words.join(" ").as_bytes()).to_hex()[..16].to_owned();
        let select = WindowSelect {
            reader: fields.inner.into_reader(),
            distinct_counts,
            aggregates,
            output,
            order_by,
            argument_callees: Vec::new(),
            result_callees: Vec::new(),
            text_hash,
        };
        (select, [fields.callees, self.callees])
    }
}

impl<'a> WindowScope<'a> {
    /// `key_parts` are the expressions that the window's input is keyed by.
    pub fn new(fields: RecordScope<'a>, key_parts: Vec<Ast>, text: &str) -> Self {
        let (distinct_counts, aggregates, resolved_calls, aliases) = Default::default();
        Self {
            fields,
            key_parts,
            distinct_counts,
            aggregates,
            resolved_calls,
            aliases,
            words: split_words(text).collect(),
        }
    }

    fn compile_aggregate(
        &mut self,
        function: AggregateFunction,
        call: &Call,
        position: Position,
    ) -> Result<AggregateCall, CompileError> {
        let (name, scope) = (&call.name, &mut ArgumentScope(&mut self.fields));
        let is_count = function == AggregateFunction::Count;
        if call.is_distinct && !is_count {
            return Err(CompileError::new(position, format!("`distinct` applies only to `count`, not to `{name}`")));
        }
        let argument = match &call.arguments[..] {
            [] if is_count && !call.is_distinct => None,
            [ast] => {
                let argument = compile_expression(ast, scope)?;
                let data_type = argument.get_type();
                if matches!(function, AggregateFunction::Sum | AggregateFunction::Avg) && !data_type.is_numeric() {
                    return Err(CompileError::new(ast.position, format!("`{name}` takes numbers, found {data_type}"))
                        .with_fix("convert it with `cast`"));
                }
                Some(argument)
            }
            _ => return Err(CompileError::new(position, format!("`{name}` takes one argument"))),
        };
        let filter = call.filter.as_ref().map(|filter| compile_as(filter, DataType::Bool, scope)).transpose()?;
        Ok(AggregateCall { function, argument, filter })
    }

    fn is_key_part(&self, ast: &Ast) -> bool {
        self.key_parts.contains(ast) || matches!(&ast.kind, AstKind::Call(call) if call.name == "record_key")
    }

    /// Resolves an output field in `order_by`, or a bound of the window.
    fn find_result_field(&self, ast: &Ast) -> Option<Expression> {
        let AstKind::Field(path) = &ast.kind else { return None };
        let [name] = &path[..] else { return None };
        let alias = self.aliases.iter().find(|(alias, _)| alias == name).map(|(_, expression)| expression.clone());
        let bound_index = BOUND_NAMES.iter().position(|bound| bound == name);
        alias.or(bound_index.map(|index| Expression::from_slot(BOUNDS_INPUT, index, DataType::Timestamp)))
    }
}

impl Scope for WindowScope<'_> {
    fn resolve_field(&mut self, path: &[String], position: Position) -> Result<Expression, CompileError> {
        let name = path.join(".");
        let error = CompileError::new(position, format!("`{name}` is neither in an aggregate nor a part of the key"));
        if self.aliases.is_empty() {
            return Err(error.with_fix(format!("add it to `key`, or use an aggregate such as `first({name})`")));
        }
        Err(error.with_suggestion(&name, self.aliases.iter().map(|(alias, _)| alias.as_str())))
    }

    fn resolve_node(&mut self, ast: &Ast) -> Result<Option<Expression>, CompileError> {
        let repeated_call = self.resolved_calls.iter().find(|(call, _)| call == ast);
        if let Some(expression) = self.find_result_field(ast).or(repeated_call.map(|(_, result)| result.clone())) {
            return Ok(Some(expression));
        }
        let (call, is_distinct) = match find_aggregate(ast) {
            Some((function, call)) => (self.compile_aggregate(function, call, ast.position)?, call.is_distinct),
            None if self.is_key_part(ast) => {
                let argument = Some(compile_expression(ast, &mut self.fields)?);
                (AggregateCall { function: AggregateFunction::Key, argument, filter: None }, false)
            }
            None if matches!(&ast.kind, AstKind::Call(call) if call.name.starts_with("record_") && !call.name.contains('.')) =>
            {
                return Err(CompileError::new(ast.position, "this reads one record, so it must be in an aggregate"));
            }
            None => return Ok(None),
        };
        if self.resolved_calls.len() == MAX_AGGREGATE_COUNT {
            let message = format!("a window may have at most {MAX_AGGREGATE_COUNT} aggregates and key fields");
            return Err(CompileError::new(ast.position, message));
        }
        let data_type = match (call.function, &call.argument) {
            (AggregateFunction::Count, _) | (_, None) => DataType::Integer,
            (AggregateFunction::Avg, _) => DataType::Float,
            (_, Some(argument)) => argument.get_type(),
        };
        let (input_index, calls) = match is_distinct {
            true => (DISTINCT_COUNTS_INPUT, &mut self.distinct_counts),
            false => (AGGREGATES_INPUT, &mut self.aggregates),
        };
        let result = Expression::from_slot(input_index, calls.len(), data_type);
        calls.push(call);
        self.resolved_calls.push((ast.clone(), result.clone()));
        Ok(Some(result))
    }

    fn list_function_names(&self) -> Vec<&'static str> {
        AGGREGATE_FUNCTIONS.iter().map(|(name, _)| *name).collect()
    }
}
