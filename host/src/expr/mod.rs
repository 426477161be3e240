//! SQL expressions: parsed into an [`Ast`], compiled against a [`Scope`] into an [`Expression`], and evaluated on one
//! row at a time. `docs/expressions.md` defines the language.
//!
//! A scope binds names to *slots*. [`InputFields`] is the scope of a record's fields, and builds the [`RowReader`] that
//! fills their slots. Values borrow from the row or from an [`Arena`], which the caller resets between rows.

mod arithmetic;
mod ast;
mod cast;
mod compiler;
mod encoding;
mod error;
mod evaluator;
mod functions;
mod input;
mod json;
mod lowering;
mod parser;
mod reference;
mod row_reader;
mod select;
mod temporal;
mod value;

pub use bumpalo::Bump as Arena;

pub use self::arithmetic::ArithmeticOperator;
pub use self::ast::{Ast, AstKind, Call, OrderItem, SelectItem};
pub use self::compiler::{Scope, compile_as, compile_expression};
pub use self::error::{CompileError, Position};
pub use self::evaluator::{Context, Expression, ExternalFunctions};
pub use self::input::{InputFields, RowType};
pub use self::parser::{parse_expression, parse_order_by, parse_select};
pub use self::reference::format_function_reference;
pub use self::row_reader::{RecordMetadata, RowReader, create_row_schema};
pub use self::select::{SelectList, Wildcard};
pub use self::temporal::Interval;
pub use self::value::{DataType, OwnedValue, Value};
