//! Converts `sqlparser`'s syntax tree to an [`Ast`], and rejects the SQL that is not supported.

use sqlparser::ast::{self as sql, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, UnaryOperator};
use sqlparser::tokenizer::Location;

use super::arithmetic::ArithmeticOperator;
use super::ast::{Ast, AstKind, Call, ComparisonOperator, OrderItem, SelectItem};
use super::cast::CastTarget;
use super::error::{CompileError, CompileResult, Position};
use super::value::{DataType, OwnedValue, Value};

pub const MAX_DEPTH: usize = 64;

pub fn create_depth_error(position: Position) -> CompileError {
    CompileError::new(position, format!("the expression nests more than {MAX_DEPTH} levels deep"))
}

pub fn to_position(location: Location) -> Option<Position> {
    (location.line > 0).then_some(Position { line: location.line as usize, column: location.column.max(1) as usize })
}

#[derive(Clone, Copy)]
pub struct Lowering {
    depth: usize,
    /// Only names and literals have a position, so any other node takes that of its first operand or of its parent.
    position: Position,
}

impl Lowering {
    pub fn new(position: Position) -> Self {
        Self { depth: 0, position }
    }

    pub fn lower_select_item(self, item: &sql::SelectItem) -> CompileResult<SelectItem> {
        let (qualifier, options) = match item {
            sql::SelectItem::UnnamedExpr(expr) => {
                return Ok(SelectItem::Expression { ast: self.lower_expression(expr)?, alias: None });
            }
            sql::SelectItem::ExprWithAlias { expr, alias } => {
                let alias = Some(alias.value.clone());
                return Ok(SelectItem::Expression { ast: self.lower_expression(expr)?, alias });
            }
            sql::SelectItem::Wildcard(options) => (None, options),
            sql::SelectItem::QualifiedWildcard(sql::SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                (Some(self.join_name(name)?), options)
            }
            _ => return Err(self.reject_syntax(item)),
        };
        if options.opt_replace.is_some() || options.opt_rename.is_some() || options.opt_except.is_some() {
            return Err(self.reject_syntax(item).with_fix("write `*, expression as name`, which replaces that field"));
        }
        let excluded = match &options.opt_exclude {
            None => &[][..],
            Some(sql::ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(sql::ExcludeSelectItem::Multiple(names)) => names,
        };
        let lower_name = |name| Ok((self.join_name(name)?, self.at_name(name).position));
        let excluded = excluded.iter().map(lower_name).collect::<CompileResult<_>>()?;
        Ok(SelectItem::Wildcard { qualifier, excluded, position: self.position })
    }

    pub fn lower_order_item(self, item: &sql::OrderByExpr) -> CompileResult<OrderItem> {
        if matches!(item.options.sort, Some(sql::OrderBySort::Using(_))) {
            return Err(self.reject_syntax(item));
        }
        Ok(OrderItem {
            ast: self.lower_expression(&item.expr)?,
            is_descending: matches!(item.options.sort, Some(sql::OrderBySort::Desc)),
            has_nulls_first: item.options.nulls_first == Some(true),
        })
    }

    pub fn lower_expression(self, expr: &Expr) -> CompileResult<Ast> {
        if self.depth >= MAX_DEPTH {
            return Err(create_depth_error(self.position));
        }
        Self { depth: self.depth + 1, ..self }.lower_node(expr)
    }

    fn lower_node(self, expr: &Expr) -> CompileResult<Ast> {
        let lower = |expr| self.lower_expression(expr);
        Ok(match expr {
            Expr::Nested(inner) => lower(inner)?,
            Expr::Identifier(name) => self.create_field(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(names) => self.create_field(names),
            Expr::CompoundFieldAccess { root, access_chain } => self.lower_accesses(root, access_chain)?,
            Expr::Value(literal) => self.at(literal.span.start).lower_literal(&literal.value)?,
            Expr::Function(function) => {
                self.at_name(&function.name).lower_call(self.join_name(&function.name)?, function)?
            }
            Expr::BinaryOp { left, op, right } => self.lower_binary(left, op, right)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => negate_if(true, lower(expr)?),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                // The magnitude of the least integer is not an integer.
                Expr::Value(sql::ValueWithSpan { value: sql::Value::Number(digits, _), span }) => {
                    self.at(span.start).lower_number(&format!("-{digits}"))?
                }
                _ => self.lower_operator("-", [expr])?,
            },
            Expr::UnaryOp { op: UnaryOperator::Plus, expr } => self.lower_operator("+", [expr])?,
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => {
                negate_if(matches!(expr, Expr::IsNotNull(_)), wrap_operand(lower(operand)?, AstKind::IsNull))
            }
            Expr::IsTrue(operand) | Expr::IsNotTrue(operand) => {
                negate_if(matches!(expr, Expr::IsNotTrue(_)), self.lower_operator("is true", [operand])?)
            }
            Expr::IsFalse(operand) | Expr::IsNotFalse(operand) => {
                negate_if(matches!(expr, Expr::IsNotFalse(_)), self.lower_operator("is false", [operand])?)
            }
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => negate_if(
                matches!(expr, Expr::IsNotDistinctFrom(..)),
                self.lower_operator("is distinct from", [left, right])?,
            ),
            Expr::In { expr, target: sql::InTarget::List(items), negated, .. } => {
                let (operand, items) = (lower(expr)?, items.iter().map(lower).collect::<CompileResult<_>>()?);
                negate_if(*negated, wrap_operand(operand, |operand| AstKind::In(operand, items)))
            }
            Expr::Between { expr, negated, low, high } => {
                negate_if(*negated, self.lower_operator("between", [expr, low, high])?)
            }
            Expr::Like { negated, any: false, expr: operand, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: operand, pattern, escape_char } => {
                let name = if matches!(expr, Expr::Like { .. }) { "like" } else { "ilike" };
                negate_if(*negated, self.lower_operator(name, [operand, pattern].into_iter().chain(escape_char))?)
            }
            Expr::SimilarTo { negated, expr, pattern, escape_char: None } => {
                negate_if(*negated, self.lower_operator("regexp_full_match", [expr, pattern])?)
            }
            Expr::Case { case_token, operand, conditions, else_result, .. } => {
                self.at(case_token.0.span.start).lower_case(operand.as_deref(), conditions, else_result.as_deref())?
            }
            Expr::Cast { kind, expr, data_type, format: None } => {
                let is_try = matches!(kind, sql::CastKind::TryCast | sql::CastKind::SafeCast);
                create_cast(lower(expr)?, data_type, is_try)?
            }
            Expr::TypedString(sql::TypedString { data_type, value, .. }) => {
                create_cast(self.at(value.span.start).lower_literal(&value.value)?, data_type, false)?
            }
            _ => self.lower_special_call(expr)?,
        })
    }

    /// Lowers the functions that have a syntax of their own.
    fn lower_special_call(self, expr: &Expr) -> CompileResult<Ast> {
        use sql::CeilFloorKind::DateTimeField;
        match expr {
            Expr::Ceil { expr, field: DateTimeField(sql::DateTimeField::NoDateTime) } => {
                self.lower_operator("ceil", [expr])
            }
            Expr::Floor { expr, field: DateTimeField(sql::DateTimeField::NoDateTime) } => {
                self.lower_operator("floor", [expr])
            }
            Expr::Position { expr, r#in } => self.lower_operator("strpos", [r#in, expr]),
            Expr::Substring { expr, substring_from: Some(start), substring_for, .. } => {
                self.lower_operator("substring", [expr, start].into_iter().chain(substring_for))
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(sql::TrimWhereField::Leading) => "ltrim",
                    Some(sql::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let operands =
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten());
                Ok(self.create_call(name, self.lower_list(operands)?))
            }
            Expr::AtTimeZone { timestamp, time_zone } => self.lower_operator("timezone", [time_zone, timestamp]),
            Expr::Extract { field: sql::DateTimeField::Epoch, expr, .. } => self.lower_operator("epoch", [expr]),
            Expr::Extract { field, expr, .. } => {
                let operand = self.lower_expression(expr)?;
                let part =
                    Self { position: operand.position, ..self }.create_text(field.to_string().trim_matches('\''));
                Ok(self.create_call("date_part", vec![part, operand]))
            }
            Expr::Interval(sql::Interval { value, leading_field, last_field: None, .. }) => {
                let value = self.lower_expression(value)?;
                Ok(match leading_field {
                    Some(unit) => self.create_call("interval", vec![value, self.create_text(&unit.to_string())]),
                    None => wrap_operand(value, |operand| AstKind::Cast {
                        operand,
                        target: DataType::Interval.into(),
                        is_try: false,
                    }),
                })
            }
            Expr::Array(array) => Ok(self.create_call("json_array", self.lower_list(&array.elem)?)),
            Expr::Dictionary(fields) => {
                let mut arguments = Vec::new();
                for sql::DictionaryField { key, value } in fields {
                    arguments.extend([self.at(key.span.start).create_text(&key.value), self.lower_expression(value)?]);
                }
                Ok(self.create_call("json_object", arguments))
            }
            _ => Err(self.reject_syntax(expr)),
        }
    }

    fn lower_binary(self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> CompileResult<Ast> {
        use BinaryOperator as Sql;
        let create_node = |create_kind: &dyn Fn(Box<Ast>, Box<Ast>) -> AstKind| {
            let (left, right) = (self.lower_expression(left)?, self.lower_expression(right)?);
            Ok(wrap_operand(left, |left| create_kind(left, Box::new(right))))
        };
        let create_comparison = |operator| create_node(&|left, right| AstKind::Comparison(operator, left, right));
        let create_arithmetic = |operator| create_node(&|left, right| AstKind::Arithmetic(operator, left, right));
        let create_call =
            |name| Ok(self.create_call(name, vec![self.lower_expression(left)?, self.lower_expression(right)?]));
        match operator {
            Sql::And | Sql::Or | Sql::StringConcat => self.lower_chain(left, operator, right),
            Sql::Eq => create_comparison(ComparisonOperator::Equal),
            Sql::NotEq => create_comparison(ComparisonOperator::NotEqual),
            Sql::Lt => create_comparison(ComparisonOperator::Less),
            Sql::LtEq => create_comparison(ComparisonOperator::LessOrEqual),
            Sql::Gt => create_comparison(ComparisonOperator::Greater),
            Sql::GtEq => create_comparison(ComparisonOperator::GreaterOrEqual),
            Sql::Plus => create_arithmetic(ArithmeticOperator::Add),
            Sql::Minus => create_arithmetic(ArithmeticOperator::Subtract),
            Sql::Multiply => create_arithmetic(ArithmeticOperator::Multiply),
            Sql::Divide => create_arithmetic(ArithmeticOperator::Divide),
            Sql::DuckIntegerDivide => create_arithmetic(ArithmeticOperator::IntegerDivide),
            Sql::Modulo => create_arithmetic(ArithmeticOperator::Remainder),
            Sql::BitwiseAnd => create_call("&"),
            Sql::BitwiseOr => create_call("|"),
            Sql::Arrow => create_call("json_extract"),
            Sql::LongArrow => create_call("json_extract_string"),
            _ => {
                let position = self.lower_expression(left)?.position;
                Err(CompileError::new(position, format!("the operator `{operator}` is not supported")))
            }
        }
    }

    /// Flattens a chain of one associative operator, so that its length does not count as nesting.
    fn lower_chain(self, mut left: &Expr, operator: &BinaryOperator, right: &Expr) -> CompileResult<Ast> {
        let mut operands = vec![right];
        while let Expr::BinaryOp { left: next_left, op, right } = left
            && op == operator
        {
            operands.push(right);
            left = next_left;
        }
        let operands = self.lower_list([left].into_iter().chain(operands.into_iter().rev()))?;
        let position = operands[0].position;
        Ok(match operator {
            BinaryOperator::And => Ast { kind: AstKind::And(operands), position },
            BinaryOperator::Or => Ast { kind: AstKind::Or(operands), position },
            _ => self.create_call("||", operands),
        })
    }

    fn lower_case(
        self,
        operand: Option<&Expr>,
        branches: &[sql::CaseWhen],
        default: Option<&Expr>,
    ) -> CompileResult<Ast> {
        let lower = |expr| self.lower_expression(expr);
        let branches = branches.iter().map(|branch| Ok((lower(&branch.condition)?, lower(&branch.result)?)));
        Ok(self.create_node(AstKind::Case {
            operand: operand.map(lower).transpose()?.map(Box::new),
            branches: branches.collect::<CompileResult<_>>()?,
            default: Box::new(default.map_or_else(|| Ok(self.create_literal(Value::Null)), lower)?),
        }))
    }

    fn lower_accesses(self, root: &Expr, accesses: &[sql::AccessExpr]) -> CompileResult<Ast> {
        let deeper = Self { depth: self.depth + accesses.len(), ..self };
        accesses.iter().try_fold(deeper.lower_expression(root)?, |mut container, access| {
            let key = match (access, &mut container.kind) {
                (sql::AccessExpr::Dot(Expr::Identifier(name)), AstKind::Field(path)) => {
                    path.push(name.value.clone());
                    return Ok(container);
                }
                // The parser splits `plugin.function(…).field` after the plugin's name.
                (sql::AccessExpr::Dot(Expr::Function(function)), AstKind::Field(path)) => {
                    let name = format!("{}.{}", path.join("."), self.join_name(&function.name)?);
                    return Self { position: container.position, ..deeper }.lower_call(name, function);
                }
                (sql::AccessExpr::Dot(Expr::Identifier(name)), _) => self.at(name.span.start).create_text(&name.value),
                (sql::AccessExpr::Subscript(sql::Subscript::Index { index }), _) => deeper.lower_expression(index)?,
                _ => return Err(Self { position: container.position, ..self }.reject_syntax(access)),
            };
            Ok(wrap_operand(container, |container| AstKind::Subscript(container, Box::new(key))))
        })
    }

    fn lower_call(self, name: String, function: &sql::Function) -> CompileResult<Ast> {
        let name = if name.contains('.') { name } else { name.to_lowercase() };
        let mut call = Call { name, ..Call::default() };
        let has_clauses = function.over.is_some()
            || function.null_treatment.is_some()
            || !function.within_group.is_empty()
            || function.parameters != sql::FunctionArguments::None;
        let list = match &function.args {
            sql::FunctionArguments::List(list) if list.clauses.is_empty() && !has_clauses => list,
            _ => return Err(self.reject_syntax(function)),
        };
        call.is_distinct = list.duplicate_treatment == Some(sql::DuplicateTreatment::Distinct);
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => call.arguments.push(self.lower_expression(expr)?),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if list.args.len() == 1 => call.has_wildcard = true,
                // A plugin's function, called with the whole record and a config.
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard)
                    if call.name.contains('.') && call.arguments.is_empty() =>
                {
                    call.arguments.push(self.create_call("record_value", Vec::new()));
                }
                _ => return Err(self.reject_syntax(argument)),
            }
        }
        call.filter = function.filter.as_ref().map(|filter| self.lower_expression(filter)).transpose()?.map(Box::new);
        Ok(self.create_node(AstKind::Call(call)))
    }

    fn lower_literal(self, literal: &sql::Value) -> CompileResult<Ast> {
        match literal {
            sql::Value::Null => Ok(self.create_literal(Value::Null)),
            sql::Value::Boolean(flag) => Ok(self.create_literal(Value::Bool(*flag))),
            sql::Value::SingleQuotedString(text) | sql::Value::EscapedStringLiteral(text) => Ok(self.create_text(text)),
            sql::Value::Number(digits, false) => self.lower_number(digits),
            _ => Err(self.reject_syntax(literal)),
        }
    }

    fn lower_number(self, text: &str) -> CompileResult<Ast> {
        let digits = text.replace('_', "");
        let value = match digits.contains(['.', 'e', 'E']) {
            true => digits.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float),
            false => digits.parse().ok().map(Value::Integer),
        };
        let create_error = || CompileError::new(self.position, format!("the number {text} is out of range"));
        value.map(|value| self.create_literal(value)).ok_or_else(create_error)
    }

    fn lower_list<'a>(self, exprs: impl IntoIterator<Item = &'a Expr>) -> CompileResult<Vec<Ast>> {
        exprs.into_iter().map(|expr| self.lower_expression(expr)).collect()
    }

    fn lower_operator<'a>(self, name: &str, operands: impl IntoIterator<Item = &'a Box<Expr>>) -> CompileResult<Ast> {
        Ok(self.create_call(name, self.lower_list(operands.into_iter().map(Box::as_ref))?))
    }

    fn create_call(self, name: &str, arguments: Vec<Ast>) -> Ast {
        let position = arguments.first().map_or(self.position, |first| first.position);
        Ast { kind: AstKind::Call(Call { name: name.to_owned(), arguments, ..Call::default() }), position }
    }

    fn create_field(self, names: &[sql::Ident]) -> Ast {
        let located = names.first().map_or(self, |first| self.at(first.span.start));
        located.create_node(AstKind::Field(names.iter().map(|name| name.value.clone()).collect()))
    }

    fn create_text(self, text: &str) -> Ast {
        self.create_literal(Value::Text(text.as_bytes()))
    }

    fn create_literal(self, value: Value) -> Ast {
        self.create_node(AstKind::Literal(OwnedValue::from(value)))
    }

    fn create_node(self, kind: AstKind) -> Ast {
        Ast { kind, position: self.position }
    }

    fn join_name(self, name: &sql::ObjectName) -> CompileResult<String> {
        let parts: Option<Vec<_>> = name.0.iter().map(|part| Some(part.as_ident()?.value.as_str())).collect();
        parts.map(|parts| parts.join(".")).ok_or_else(|| self.reject_syntax(name))
    }

    fn at(self, location: Location) -> Self {
        Self { position: to_position(location).unwrap_or(self.position), ..self }
    }

    fn at_name(self, name: &sql::ObjectName) -> Self {
        name.0.first().and_then(sql::ObjectNamePart::as_ident).map_or(self, |first| self.at(first.span.start))
    }

    fn reject_syntax(self, syntax: &impl std::fmt::Display) -> CompileError {
        use std::io::Write;
        // Printing stops when the buffer is full.
        let mut excerpt = std::io::Cursor::new([0; 60]);
        let ellipsis = if write!(excerpt, "{syntax}").is_ok() { "" } else { "…" };
        let excerpt = String::from_utf8_lossy(&excerpt.get_ref()[..excerpt.position() as usize]);
        CompileError::new(self.position, format!("`{excerpt}{ellipsis}` is not supported in an expression"))
    }
}

fn wrap_operand(operand: Ast, create_kind: impl FnOnce(Box<Ast>) -> AstKind) -> Ast {
    Ast { position: operand.position, kind: create_kind(Box::new(operand)) }
}

fn negate_if(is_negated: bool, operand: Ast) -> Ast {
    if is_negated { wrap_operand(operand, AstKind::Not) } else { operand }
}

fn create_cast(operand: Ast, data_type: &sql::DataType, is_try: bool) -> CompileResult<Ast> {
    let name = data_type.to_string().to_lowercase();
    let target = CastTarget::from_name(&name).ok_or_else(|| {
        CompileError::new(operand.position, format!("`{name}` is not a supported type"))
            .with_suggestion(&name, DataType::ALL.map(DataType::get_name))
    })?;
    Ok(wrap_operand(operand, |operand| AstKind::Cast { operand, target, is_try }))
}
