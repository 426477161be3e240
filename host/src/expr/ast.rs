//! The syntax tree of the supported subset of SQL.

use super::arithmetic::ArithmeticOperator;
use super::cast::CastTarget;
use super::error::Position;
use super::value::OwnedValue;

/// Equality ignores positions.
#[derive(Clone, Debug)]
pub struct Ast {
    pub kind: AstKind,
    pub position: Position,
}

impl PartialEq for Ast {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum AstKind {
    Literal(OwnedValue),
    /// A dotted name, which has at least one segment.
    Field(Vec<String>),
    /// Also an operator that the function table implements, such as `like`.
    Call(Call),
    /// `container[key]`: a member of an object, or an item of an array, counting from 1.
    Subscript(Box<Ast>, Box<Ast>),
    Not(Box<Ast>),
    And(Vec<Ast>),
    Or(Vec<Ast>),
    IsNull(Box<Ast>),
    Comparison(ComparisonOperator, Box<Ast>, Box<Ast>),
    Arithmetic(ArithmeticOperator, Box<Ast>, Box<Ast>),
    In(Box<Ast>, Vec<Ast>),
    Case {
        operand: Option<Box<Ast>>,
        /// Each `when` with its `then`.
        branches: Vec<(Ast, Ast)>,
        default: Box<Ast>,
    },
    Cast {
        operand: Box<Ast>,
        target: CastTarget,
        is_try: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ComparisonOperator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    /// In lower case, unless it is a plugin's `plugin.function`.
    pub name: String,
    pub arguments: Vec<Ast>,
    /// `name(*)`, which has no `arguments`.
    pub has_wildcard: bool,
    /// `name(distinct …)`.
    pub is_distinct: bool,
    /// `name(…) filter (where …)`.
    pub filter: Option<Box<Ast>>,
}

#[derive(Clone, Debug)]
pub enum SelectItem {
    Expression { ast: Ast, alias: Option<String> },
    Wildcard { qualifier: Option<String>, excluded: Vec<(String, Position)>, position: Position },
}

#[derive(Clone, Debug)]
pub struct OrderItem {
    pub ast: Ast,
    pub is_descending: bool,
    /// Nulls are last by default, in either direction.
    pub has_nulls_first: bool,
}
