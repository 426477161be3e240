//! Resolves the names in an [`Ast`], checks its types, and folds its constants.

use super::Arena;
use super::arithmetic::ArithmeticOperator;
use super::ast::{Ast, AstKind, Call};
use super::cast::CastTarget;
use super::error::{CompileError, CompileResult, Position};
use super::evaluator::{Context, Expression, Node};
use super::functions::{self, Body, ParameterType};
use super::select::Wildcard;
use super::value::{DataType, Value};

/// Binds the names in an expression, usually to [`Expression::from_slot`].
pub trait Scope {
    /// `path` has the segments of a dotted name.
    fn resolve_field(&mut self, path: &[String], position: Position) -> CompileResult<Expression>;

    /// Sees each node before its operands. It returns `Some` for those that it defines, such as aggregate calls.
    fn resolve_node(&mut self, _ast: &Ast) -> CompileResult<Option<Expression>> {
        Ok(None)
    }

    /// Resolves `*` or `qualifier.*` in a select list. The fields named in `excluded` are dropped by the caller.
    fn resolve_wildcard(
        &mut self,
        _qualifier: Option<&str>,
        _excluded: &[(String, Position)],
        position: Position,
    ) -> CompileResult<Wildcard> {
        Err(CompileError::new(position, "`*` is not allowed here").with_fix("list the fields"))
    }

    /// The names of the functions that `resolve_node` defines, for suggestions.
    fn list_function_names(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

pub fn compile_expression(ast: &Ast, scope: &mut dyn Scope) -> CompileResult<Expression> {
    if let Some(resolved) = scope.resolve_node(ast)? {
        return Ok(resolved);
    }
    let (node, data_type) = match &ast.kind {
        AstKind::Literal(literal) => return Ok(Expression::from_constant(literal.as_value())),
        AstKind::Field(path) => return scope.resolve_field(path, ast.position),
        AstKind::Call(call) if let ("if", [condition, result, default]) = (call.name.as_str(), &call.arguments[..]) => {
            return compile_case(None, &[(condition.clone(), result.clone())], default, scope);
        }
        AstKind::Call(call) => return compile_call(call, ast.position, scope),
        AstKind::Cast { operand, target, is_try } => return compile_cast(operand, *target, *is_try, scope),
        AstKind::Arithmetic(operator, left, right) => return compile_arithmetic(*operator, left, right, scope),
        AstKind::Case { operand, branches, default } => {
            return compile_case(operand.as_deref(), branches, default, scope);
        }
        AstKind::Subscript(container, key) => {
            let container = compile_expression(container, scope)?;
            if container.data_type != DataType::Any {
                return Err(create_type_error(ast.position, "an object or an array", container.data_type));
            }
            (Node::Subscript(Box::new([container, compile_expression(key, scope)?])), DataType::Any)
        }
        AstKind::Not(operand) => (Node::Not(Box::new(compile_as(operand, DataType::Bool, scope)?)), DataType::Bool),
        AstKind::And(operands) | AstKind::Or(operands) => {
            let operands = operands.iter().map(|operand| compile_as(operand, DataType::Bool, scope));
            let (operands, decisive_value) = (operands.collect::<Result<_, _>>()?, matches!(ast.kind, AstKind::Or(_)));
            (Node::Junction { decisive_value, operands }, DataType::Bool)
        }
        AstKind::IsNull(operand) => (Node::IsNull(Box::new(compile_expression(operand, scope)?)), DataType::Bool),
        AstKind::Comparison(operator, left, right) => {
            let mut operands = compile_unified([&**left, right], scope)?.0;
            (Node::Comparison(*operator, Box::new([operands.remove(0), operands.remove(0)])), DataType::Bool)
        }
        AstKind::In(operand, items) => {
            let mut items = compile_unified([&**operand].into_iter().chain(items), scope)?.0;
            (Node::In(Box::new(items.remove(0)), items), DataType::Bool)
        }
    };
    Ok(Expression { node, data_type })
}

/// Compiles an expression whose values must be of type `expected`, such as a condition.
pub fn compile_as(ast: &Ast, expected: DataType, scope: &mut dyn Scope) -> CompileResult<Expression> {
    coerce_expression(compile_expression(ast, scope)?, expected, ast.position)
}

fn coerce_expression(expression: Expression, expected: DataType, position: Position) -> CompileResult<Expression> {
    let actual = expression.data_type;
    let converted = match expression.as_constant() {
        // A plugin's `u64` may be out of range, which the conversion reports.
        None if expected == DataType::Integer && actual == expected => {
            return Ok(Expression { node: Node::Coerce(Box::new(expression)), data_type: expected });
        }
        _ if expected == DataType::Any || actual == expected => return Ok(expression),
        // A string literal has the type that its context needs.
        Some(text @ Value::Text(_)) => text.cast(expected, &Arena::new()).map(Expression::from_constant),
        _ if actual != DataType::Any && actual.unify(expected) != Some(expected) => {
            return Err(create_type_error(position, expected.get_name(), actual));
        }
        Some(constant) => constant.coerce(expected, &Arena::new()).map(Expression::from_constant),
        None => return Ok(expression.coerce_to(expected)),
    };
    let converted = converted.map_err(|cause| CompileError::new(position, cause.to_string()))?;
    Ok(Expression { data_type: expected, ..converted })
}

fn create_type_error(position: Position, expected: &str, actual: DataType) -> CompileError {
    CompileError::new(position, format!("expected {expected}, found {actual}")).with_fix("convert it with `cast`")
}

fn is_string_literal(expression: &Expression) -> bool {
    matches!(expression.as_constant(), Some(Value::Text(_)))
}

/// Compiles expressions that must have a common type, and returns that too.
fn compile_unified<'a>(
    asts: impl IntoIterator<Item = &'a Ast>,
    scope: &mut dyn Scope,
) -> CompileResult<(Vec<Expression>, DataType)> {
    let (mut operands, mut common_type) = (Vec::new(), DataType::Null);
    for ast in asts {
        let operand = compile_expression(ast, scope)?;
        if !is_string_literal(&operand) {
            let create_error = || create_type_error(ast.position, common_type.get_name(), operand.data_type);
            common_type = common_type.unify(operand.data_type).ok_or_else(create_error)?;
        }
        operands.push((operand, ast.position));
    }
    if common_type == DataType::Null && operands.iter().any(|(operand, _)| is_string_literal(operand)) {
        common_type = DataType::Text;
    }
    let operands = operands.into_iter().map(|(operand, position)| coerce_expression(operand, common_type, position));
    Ok((operands.collect::<Result<_, _>>()?, common_type))
}

fn compile_arithmetic(
    operator: ArithmeticOperator,
    left_ast: &Ast,
    right_ast: &Ast,
    scope: &mut dyn Scope,
) -> CompileResult<Expression> {
    let (left, right) = (compile_expression(left_ast, scope)?, compile_expression(right_ast, scope)?);
    let data_type = operator.get_result_type(left.data_type, right.data_type).ok_or_else(|| {
        let message = format!("`{operator}` is not defined for {} and {}", left.data_type, right.data_type);
        let fix = "convert an operand with `cast`, or concatenate text with `||`";
        CompileError::new(left_ast.position, message).with_fix(fix)
    })?;
    let is_constant = left.as_constant().and(right.as_constant()).is_some();
    Ok(fold_if(is_constant, Expression { node: Node::Arithmetic(operator, Box::new([left, right])), data_type }))
}

fn compile_cast(ast: &Ast, target: CastTarget, is_try: bool, scope: &mut dyn Scope) -> CompileResult<Expression> {
    let (operand, data_type) = (compile_expression(ast, scope)?, target.data_type);
    if !target.accepts(operand.data_type) {
        let error = CompileError::new(ast.position, format!("cannot cast {} to {data_type}", operand.data_type));
        let is_time = [operand.data_type, data_type].contains(&DataType::Timestamp);
        return Err(if is_time { error.with_fix("use `epoch_ms` or `to_timestamp`") } else { error });
    }
    if let (AstKind::Literal(literal), false) = (&ast.kind, is_try)
        && let Err(cause) = target.cast_value(literal.as_value(), &Arena::new())
    {
        return Err(CompileError::new(ast.position, cause.to_string()));
    }
    let is_constant = operand.as_constant().is_some();
    Ok(fold_if(is_constant, Expression { node: Node::Cast { operand: Box::new(operand), target, is_try }, data_type }))
}

fn compile_case(
    operand: Option<&Ast>,
    branches: &[(Ast, Ast)],
    default: &Ast,
    scope: &mut dyn Scope,
) -> CompileResult<Expression> {
    let conditions = branches.iter().map(|(condition, _)| condition);
    let mut conditions = match operand {
        Some(operand) => compile_unified([operand].into_iter().chain(conditions), scope)?.0,
        None => conditions.map(|condition| compile_as(condition, DataType::Bool, scope)).collect::<Result<_, _>>()?,
    };
    let operand = operand.map(|_| Box::new(conditions.remove(0)));
    let (mut results, data_type) = compile_unified(branches.iter().map(|(_, result)| result).chain([default]), scope)?;
    let default = Box::new(results.remove(branches.len()));
    let branches = conditions.into_iter().zip(results).collect();
    Ok(Expression { node: Node::Case { operand, branches, default }, data_type })
}

fn compile_call(call: &Call, position: Position, scope: &mut dyn Scope) -> CompileResult<Expression> {
    let (function, signature) = functions::find_function(call, position, scope)?;
    let mut common_type = DataType::Null;
    let mut arguments = Vec::new();
    if signature.get_parameter_type(0) == Some(ParameterType::Common) {
        (arguments, common_type) = compile_unified(&call.arguments, scope)?;
    }
    for (index, ast) in call.arguments.iter().enumerate().skip(arguments.len()) {
        let argument = compile_expression(ast, scope)?;
        arguments.push(match signature.get_parameter_type(index) {
            Some(ParameterType::Exact(expected)) => coerce_expression(argument, expected, ast.position)?,
            Some(ParameterType::Number) if !argument.data_type.is_numeric() => {
                return Err(create_type_error(ast.position, "a number", argument.data_type));
            }
            Some(ParameterType::Number) => {
                common_type = common_type.unify(argument.data_type).unwrap_or(DataType::Any);
                argument
            }
            Some(ParameterType::Printable) if argument.data_type != DataType::Text => compile_to_text(argument),
            _ => argument,
        });
    }
    let data_type = match (function.derive_result_type, signature.result_type) {
        (Some(derive_result_type), _) => derive_result_type(arguments[0].data_type),
        (None, ParameterType::Exact(data_type)) => data_type,
        _ => common_type,
    };
    let is_constant = arguments.iter().all(|argument| argument.as_constant().is_some());
    let kernel = match function.body {
        Body::Coalesce => return Ok(Expression { node: Node::Coalesce(arguments), data_type }),
        Body::Try => return Ok(Expression { node: Node::Try(Box::new(arguments.remove(0))), data_type }),
        Body::Plain(kernel) => std::sync::Arc::new(kernel),
        Body::Prepared(prepare) => {
            let constants: Vec<_> = arguments.iter().map(Expression::as_constant).collect();
            prepare(&constants).map_err(|(index, message)| {
                CompileError::new(call.arguments.get(index).map_or(position, |argument| argument.position), message)
            })?
        }
    };
    let node = Node::Call { name: signature.names[0], kernel, accepts_nulls: function.accepts_nulls, arguments };
    Ok(fold_if(is_constant, Expression { node, data_type }))
}

fn compile_to_text(operand: Expression) -> Expression {
    fold_if(operand.as_constant().is_some(), operand.coerce_to(DataType::Text))
}

/// Replaces an expression of constants by its value. One that fails is kept, since no row may reach it.
fn fold_if(is_constant: bool, expression: Expression) -> Expression {
    const MAX_CONSTANT_BYTES: usize = 64 * 1024;
    let arena = Arena::new();
    match is_constant.then(|| expression.evaluate(&Context::new(&[], &arena))) {
        Some(Ok(value)) if arena.allocated_bytes() <= MAX_CONSTANT_BYTES => {
            Expression { data_type: expression.data_type, ..Expression::from_constant(value) }
        }
        _ => expression,
    }
}
