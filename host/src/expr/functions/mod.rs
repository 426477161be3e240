//! The function table. Type checks, suggestions and the function reference all come from its signatures.

mod conditional;
mod json;
mod like;
mod math;
mod regex;
mod text;
mod time;

use super::Arena;
use super::ast::Call;
use super::compiler::Scope;
use super::error::{CompileError, CompileResult, Position};
use super::evaluator::Kernel;
use super::temporal::Interval;
use super::value::{DataType, Result, Value};

/// Each section of the reference, with its functions.
pub const SECTIONS: &[(&str, &[Function])] = &[
    ("Conditional", conditional::FUNCTIONS),
    ("Numbers", math::FUNCTIONS),
    ("Text", text::FUNCTIONS),
    ("Regular expressions", regex::FUNCTIONS),
    ("JSON", json::FUNCTIONS),
    ("Time", time::FUNCTIONS),
];
/// The functions that only an operator's syntax calls.
const OPERATORS: &[&[Function]] =
    &[conditional::OPERATORS, math::OPERATORS, text::OPERATORS, like::OPERATORS, time::OPERATORS];

type PlainKernel = for<'a> fn(&[Value<'a>], &'a Arena) -> Result<Value<'a>>;
/// The index of the invalid argument, and the cause.
type PrepareError = (usize, String);
type PrepareResult = std::result::Result<Kernel, PrepareError>;

pub struct Function {
    /// `name / alias(parameter type, optional type?, repeated type...) -> type`.
    pub signature: &'static str,
    pub description: &'static str,
    pub example: &'static str,
    pub body: Body,
    /// Otherwise a null argument gives null, and the body is not called.
    pub accepts_nulls: bool,
    /// Derives the result's type from the first argument's, in place of the signature.
    pub derive_result_type: Option<fn(DataType) -> DataType>,
}

/// A kernel's arguments have the types of the signature.
#[derive(Clone, Copy)]
pub enum Body {
    Plain(PlainKernel),
    /// Builds the kernel from those arguments that are constant.
    Prepared(fn(&[Option<Value>]) -> PrepareResult),
    Coalesce,
    Try,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ParameterType {
    Exact(DataType),
    /// `number`: a bigint or a double. As a result, the type of those arguments.
    Number,
    /// `T`: the one type to which all the arguments convert.
    Common,
    /// `any`: a value that is cast to text.
    Printable,
}

pub struct Signature {
    pub names: Vec<&'static str>,
    parameter_types: Vec<ParameterType>,
    required_count: usize,
    is_variadic: bool,
    pub result_type: ParameterType,
}

const fn define(
    signature: &'static str,
    description: &'static str,
    example: &'static str,
    kernel: PlainKernel,
) -> Function {
    Function::new(signature, description, example, Body::Plain(kernel))
}

const fn define_operator(signature: &'static str, kernel: PlainKernel) -> Function {
    define(signature, "", "", kernel)
}

fn create_kernel(
    kernel: impl for<'a> Fn(&[Value<'a>], &'a Arena) -> Result<Value<'a>> + Send + Sync + 'static,
) -> PrepareResult {
    Ok(std::sync::Arc::new(kernel))
}

fn get_constant_text<'a>(constants: &[Option<Value<'a>>], index: usize) -> std::result::Result<&'a str, PrepareError> {
    let constant = constants[index].filter(|constant| !constant.is_null());
    constant.map(Value::get_str).ok_or_else(|| (index, "expected a constant string".to_owned()))
}

/// Accessors for a kernel's arguments, which have the types of its signature.
impl<'a> Value<'a> {
    #[inline]
    fn get_bytes(self) -> &'a [u8] {
        if let Self::Text(text) = self { text } else { &[] }
    }

    fn get_str(self) -> &'a str {
        str::from_utf8(self.get_bytes()).unwrap_or_default()
    }

    /// An integer, or a timestamp's microseconds.
    #[inline]
    fn get_integer(self) -> i64 {
        if let Self::Integer(integer) | Self::Timestamp(integer) = self { integer } else { 0 }
    }

    #[inline]
    fn get_float(self) -> f64 {
        if let Self::Float(float) = self { float } else { 0.0 }
    }

    fn get_interval(self) -> Interval {
        if let Self::Interval(interval) = self { interval } else { Interval::default() }
    }
}

impl Function {
    const fn new(signature: &'static str, description: &'static str, example: &'static str, body: Body) -> Self {
        Self { signature, description, example, body, accepts_nulls: false, derive_result_type: None }
    }

    const fn with_result_type(self, derive_result_type: fn(DataType) -> DataType) -> Self {
        Self { derive_result_type: Some(derive_result_type), ..self }
    }

    const fn with_null_arguments(self) -> Self {
        Self { accepts_nulls: true, ..self }
    }

    fn list_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let names = self.signature.split('(').next().unwrap_or_default();
        names.split(" / ")
    }

    fn parse_signature(&self) -> Signature {
        let parse_type = |name: &str| match name.trim_end_matches(['?', '.']) {
            "number" => ParameterType::Number,
            "T" => ParameterType::Common,
            "any" => ParameterType::Printable,
            name => ParameterType::Exact(DataType::from_name(name).expect("a signature has known types")),
        };
        let (_, rest) = self.signature.split_once('(').expect("a signature has parameters");
        let (parameters, result_type) = rest.split_once(") -> ").expect("a signature has a result type");
        let type_names: Vec<_> =
            parameters.split(", ").filter_map(|parameter| Some(parameter.split_once(' ')?.1)).collect();
        Signature {
            names: self.list_names().collect(),
            parameter_types: type_names.iter().map(|name| parse_type(name)).collect(),
            required_count: type_names.iter().filter(|name| !name.contains('?')).count(),
            is_variadic: parameters.ends_with("..."),
            result_type: parse_type(result_type),
        }
    }
}

impl Signature {
    pub fn get_parameter_type(&self, index: usize) -> Option<ParameterType> {
        self.parameter_types.get(index).or(self.parameter_types.last().filter(|_| self.is_variadic)).copied()
    }
}

fn list_functions() -> impl Iterator<Item = &'static Function> {
    SECTIONS.iter().flat_map(|(_, functions)| *functions)
}

/// Finds the function of `call`, and checks the number of its arguments.
pub fn find_function(
    call: &Call,
    position: Position,
    scope: &dyn Scope,
) -> CompileResult<(&'static Function, Signature)> {
    let name = &call.name;
    let mut functions = list_functions().chain(OPERATORS.iter().copied().flatten());
    let Some(function) = functions.find(|function| function.list_names().any(|other| other == name)) else {
        let names = list_functions().flat_map(Function::list_names).chain(scope.list_function_names()).chain(["if"]);
        let fix = match crate::config::nearest(name, names) {
            _ if ["count", "sum", "avg", "min", "max"].contains(&name.as_str()) => {
                "call an aggregate in a window's `select`, outside other aggregates".to_owned()
            }
            _ if name.contains('.') => {
                "a plugin cannot be called here; call it in the `select` of an earlier convert step".to_owned()
            }
            _ if name == "if" => "write `if(condition, value, other_value)`".to_owned(),
            _ if ["now", "random", "uuid"].contains(&name.as_str()) => {
                "an expression depends only on its record; `record_time()` is the event time".to_owned()
            }
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => "see docs/functions.md for the list of functions".to_owned(),
        };
        return Err(CompileError::new(position, format!("unknown function `{name}`")).with_fix(fix));
    };
    if call.has_wildcard || call.is_distinct || call.filter.is_some() {
        let message = format!("`{name}` is not an aggregate, so it takes no `*`, `distinct` or `filter`");
        return Err(CompileError::new(position, message));
    }
    let (signature, argument_count) = (function.parse_signature(), call.arguments.len());
    if argument_count < signature.required_count
        || argument_count > signature.parameter_types.len() && !signature.is_variadic
    {
        let message = format!("`{name}` does not take {}", crate::config::Count(argument_count as u64, "argument"));
        return Err(CompileError::new(position, message).with_fix(format!("its signature is `{}`", function.signature)));
    }
    Ok((function, signature))
}
