//! A compiled expression, and its evaluation on one row.

use std::fmt;
use std::sync::Arc;

use super::Arena;
use super::arithmetic::ArithmeticOperator;
use super::ast::ComparisonOperator;
use super::cast::CastTarget;
use super::value::{DataType, OwnedValue, Result, Value};
use crate::formats::ValueError;

pub type Kernel = Arc<dyn for<'a> Fn(&[Value<'a>], &'a Arena) -> Result<Value<'a>> + Send + Sync>;

/// What an expression reads for one row.
#[derive(Clone, Copy)]
pub struct Context<'c, 'a> {
    /// The slots of each input.
    pub inputs: &'c [&'c [Value<'a>]],
    pub arena: &'a Arena,
    pub external_functions: Option<&'c dyn ExternalFunctions<'a>>,
}

impl<'c, 'a> Context<'c, 'a> {
    #[inline(always)]
    pub fn new(inputs: &'c [&'c [Value<'a>]], arena: &'a Arena) -> Self {
        Self { inputs, arena, external_functions: None }
    }
}

/// The functions that a scope has bound with [`Expression::from_external_call`].
pub trait ExternalFunctions<'a> {
    fn call_function(&self, call_index: usize, argument: Value<'a>) -> Result<Value<'a>>;
}

#[derive(Clone)]
pub struct Expression {
    pub(super) node: Node,
    pub(super) data_type: DataType,
}

#[derive(Clone)]
pub(super) enum Node {
    Constant(OwnedValue),
    Slot {
        input_index: usize,
        slot_index: usize,
    },
    Subscript(Box<[Expression; 2]>),
    Not(Box<Expression>),
    /// `and` if `decisive_value` is false, and `or` if it is true.
    Junction {
        decisive_value: bool,
        operands: Vec<Expression>,
    },
    IsNull(Box<Expression>),
    Comparison(ComparisonOperator, Box<[Expression; 2]>),
    Arithmetic(ArithmeticOperator, Box<[Expression; 2]>),
    In(Box<Expression>, Vec<Expression>),
    Case {
        operand: Option<Box<Expression>>,
        branches: Vec<(Expression, Expression)>,
        default: Box<Expression>,
    },
    Coalesce(Vec<Expression>),
    Try(Box<Expression>),
    Cast {
        operand: Box<Expression>,
        target: CastTarget,
        is_try: bool,
    },
    /// An implicit conversion to the expression's type.
    Coerce(Box<Expression>),
    Call {
        name: &'static str,
        kernel: Kernel,
        accepts_nulls: bool,
        arguments: Vec<Expression>,
    },
    ExternalCall {
        call_index: usize,
        argument: Box<Expression>,
    },
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expression({})", self.data_type)
    }
}

impl Expression {
    /// The expression whose value is `context.inputs[input_index][slot_index]`.
    pub fn from_slot(input_index: usize, slot_index: usize, data_type: DataType) -> Self {
        Self { node: Node::Slot { input_index, slot_index }, data_type }
    }

    pub fn from_constant(value: Value) -> Self {
        Self { node: Node::Constant(value.into()), data_type: value.get_type() }
    }

    pub fn from_external_call(call_index: usize, argument: Self, data_type: DataType) -> Self {
        let node = Node::ExternalCall { call_index, argument: Box::new(argument) };
        Self { node, data_type: DataType::Any }.coerce_to(data_type)
    }

    pub fn get_type(&self) -> DataType {
        self.data_type
    }

    /// Returns the expression for a nested field of its value.
    pub fn select_members(self, path: &[String]) -> Self {
        path.iter().fold(self, |object, name| {
            let name = Self::from_constant(Value::Text(name.as_bytes()));
            Self { node: Node::Subscript(Box::new([object, name])), data_type: DataType::Any }
        })
    }

    pub(super) fn coerce_to(self, data_type: DataType) -> Self {
        if data_type == self.data_type || data_type == DataType::Any {
            return self;
        }
        Self { node: Node::Coerce(Box::new(self)), data_type }
    }

    pub fn as_constant(&self) -> Option<Value<'_>> {
        if let Node::Constant(constant) = &self.node { Some(constant.as_value()) } else { None }
    }

    /// Whether a condition is true, and neither false nor null.
    #[inline(always)]
    pub fn is_true<'a>(&'a self, context: &Context<'_, 'a>) -> Result<bool> {
        Ok(matches!(self.evaluate(context)?, Value::Bool(true)))
    }

    #[inline(always)]
    pub fn evaluate<'a>(&'a self, context: &Context<'_, 'a>) -> Result<Value<'a>> {
        match &self.node {
            Node::Constant(constant) => Ok(constant.as_value()),
            // Copying the whole value would wait for the narrower stores that have just written it.
            _ if let Some(json) = self.get_json_field(context) => Value::Json(json).normalize(context.arena),
            _ => self.evaluate_raw(context)?.normalize(context.arena),
        }
    }

    /// `None` unless the expression is a field whose value has not been parsed.
    #[inline(always)]
    pub fn get_json_field<'a>(&self, context: &Context<'_, 'a>) -> Option<&'a [u8]> {
        let Node::Slot { input_index, slot_index } = self.node else { return None };
        if let Value::Json(json) = context.inputs[input_index][slot_index] { Some(json) } else { None }
    }

    /// The same as [`Self::evaluate`], but a field of a JSON record stays the JSON that it was written as.
    #[inline(always)]
    pub fn evaluate_raw<'a>(&'a self, context: &Context<'_, 'a>) -> Result<Value<'a>> {
        match &self.node {
            Node::Slot { input_index, slot_index } => Ok(context.inputs[*input_index][*slot_index]),
            Node::Comparison(operator, operands) => evaluate_comparison(*operator, operands, context),
            Node::Arithmetic(operator, operands) => evaluate_arithmetic(*operator, operands, context),
            _ => self.evaluate_other(context),
        }
    }

    #[inline(never)]
    fn evaluate_other<'a>(&'a self, context: &Context<'_, 'a>) -> Result<Value<'a>> {
        match &self.node {
            Node::Constant(constant) => Ok(constant.as_value()),
            Node::Slot { .. } | Node::Comparison(..) | Node::Arithmetic(..) => self.evaluate_raw(context),
            Node::Subscript(operands) => evaluate_subscript(operands, context),
            Node::Not(operand) => {
                Ok(if let Value::Bool(flag) = operand.evaluate(context)? { Value::Bool(!flag) } else { Value::Null })
            }
            Node::Junction { decisive_value, operands } => evaluate_junction(*decisive_value, operands, context),
            Node::IsNull(operand) => Ok(Value::Bool(operand.evaluate_raw(context)?.is_null())),
            Node::In(operand, items) => evaluate_in(operand, items, context),
            Node::Case { operand, branches, default } => {
                select_branch(operand.as_deref(), branches, context)?.unwrap_or(default).evaluate_raw(context)
            }
            Node::Coalesce(operands) => {
                let mut values = operands.iter().map(|operand| operand.evaluate_raw(context));
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
            }
            Node::Try(operand) => operand.evaluate_raw(context).or(Ok(Value::Null)),
            Node::Cast { operand, target, is_try } => {
                let converted = target.cast_value(operand.evaluate_raw(context)?, context.arena);
                if *is_try { converted.or(Ok(Value::Null)) } else { converted }
            }
            Node::Coerce(operand) => operand.evaluate_raw(context)?.coerce(self.data_type, context.arena),
            Node::Call { name, kernel, accepts_nulls, arguments } => {
                let values = context.arena.alloc_slice_fill_copy(arguments.len(), Value::Null);
                for (value, argument) in values.iter_mut().zip(arguments) {
                    *value = argument.evaluate(context)?;
                }
                if !accepts_nulls && values.iter().any(|value| value.is_null()) {
                    return Ok(Value::Null);
                }
                kernel(values, context.arena).map_err(|cause| ValueError::new(format_args!("`{name}`: {cause}")))
            }
            Node::ExternalCall { call_index, argument } => match context.external_functions {
                Some(functions) => functions.call_function(*call_index, argument.evaluate_raw(context)?),
                None => Err(ValueError::new("a plugin's function cannot be called here")),
            },
        }
    }
}

#[inline(never)]
fn evaluate_comparison<'a>(
    operator: ComparisonOperator,
    [left, right]: &'a [Expression; 2],
    context: &Context<'_, 'a>,
) -> Result<Value<'a>> {
    let (left, right) = (left.evaluate(context)?, right.evaluate(context)?);
    if left.is_null() || right.is_null() {
        return Ok(Value::Null);
    }
    Ok(Value::Bool(match operator {
        ComparisonOperator::Equal => left.equals(right)?,
        ComparisonOperator::NotEqual => !left.equals(right)?,
        ComparisonOperator::Less => left.compare(right)?.is_lt(),
        ComparisonOperator::LessOrEqual => left.compare(right)?.is_le(),
        ComparisonOperator::Greater => left.compare(right)?.is_gt(),
        ComparisonOperator::GreaterOrEqual => left.compare(right)?.is_ge(),
    }))
}

#[inline(never)]
fn evaluate_arithmetic<'a>(
    operator: ArithmeticOperator,
    [left, right]: &'a [Expression; 2],
    context: &Context<'_, 'a>,
) -> Result<Value<'a>> {
    operator.apply(left.evaluate(context)?, right.evaluate(context)?)
}

fn evaluate_subscript<'a>([container, key]: &'a [Expression; 2], context: &Context<'_, 'a>) -> Result<Value<'a>> {
    let container = container.evaluate_raw(context)?;
    match key.evaluate(context)? {
        Value::Text(name) => container.get_member(name),
        Value::Null | Value::Integer(0) => Ok(Value::Null),
        Value::Integer(index) => container.get_item(if index > 0 { index - 1 } else { index }),
        other => Err(ValueError::new(format_args!("expected a name or an integer as a subscript, found {other}"))),
    }
}

fn evaluate_junction<'a>(
    decisive_value: bool,
    operands: &'a [Expression],
    context: &Context<'_, 'a>,
) -> Result<Value<'a>> {
    let mut result = Value::Bool(!decisive_value);
    for operand in operands {
        match operand.evaluate(context)? {
            Value::Bool(flag) if flag == decisive_value => return Ok(Value::Bool(flag)),
            Value::Null => result = Value::Null,
            _ => {}
        }
    }
    Ok(result)
}

fn evaluate_in<'a>(operand: &'a Expression, items: &'a [Expression], context: &Context<'_, 'a>) -> Result<Value<'a>> {
    let (value, mut result) = (operand.evaluate(context)?, Value::Bool(false));
    if value.is_null() {
        return Ok(Value::Null);
    }
    for item in items {
        match item.evaluate(context)? {
            Value::Null => result = Value::Null,
            item if value.equals(item)? => return Ok(Value::Bool(true)),
            _ => {}
        }
    }
    Ok(result)
}

fn select_branch<'a>(
    operand: Option<&'a Expression>,
    branches: &'a [(Expression, Expression)],
    context: &Context<'_, 'a>,
) -> Result<Option<&'a Expression>> {
    let expected = operand.map_or(Ok(Value::Bool(true)), |operand| operand.evaluate(context))?;
    for (condition, result) in branches {
        let value = condition.evaluate(context)?;
        if !value.is_null() && !expected.is_null() && value.equals(expected)? {
            return Ok(Some(result));
        }
    }
    Ok(None)
}
