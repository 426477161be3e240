//! The functions and operators that test or choose values.

use std::cmp::Ordering;

use super::{Body, Function, define, define_operator};
use crate::expr::value::{Result, Value};

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "coalesce / ifnull(value T...) -> T",
        "The first value that is not null. Later ones are not evaluated.",
        "coalesce(null, 2, 3)",
        Body::Coalesce,
    ),
    define(
        "nullif(value T, other T) -> T",
        "Null if the two are equal, or else `value`.",
        "nullif('', '')",
        |args, _| Ok(if is_distinct(args[0], args[1])? { args[0] } else { Value::Null }),
    )
    .with_null_arguments(),
    define("greatest(value T...) -> T", "The greatest value that is not null.", "greatest(1, null, 3)", |args, _| {
        find_extreme(args, Ordering::Greater)
    })
    .with_null_arguments(),
    define("least(value T...) -> T", "The least value that is not null.", "least(2, 1.5)", |args, _| {
        find_extreme(args, Ordering::Less)
    })
    .with_null_arguments(),
    Function::new("try(value T) -> T", "Null if evaluating `value` fails.", "try(1 // 0)", Body::Try),
];

pub const OPERATORS: &[Function] = &[
    define_operator("is true(value boolean) -> boolean", |args, _| Ok(Value::Bool(args[0] == Value::Bool(true))))
        .with_null_arguments(),
    define_operator("is false(value boolean) -> boolean", |args, _| Ok(Value::Bool(args[0] == Value::Bool(false))))
        .with_null_arguments(),
    define_operator("is distinct from(left T, right T) -> boolean", |args, _| {
        is_distinct(args[0], args[1]).map(Value::Bool)
    })
    .with_null_arguments(),
    define_operator("between(value T, low T, high T) -> boolean", |args, _| {
        let is_above =
            |left: Value, right: Value| Ok(!left.is_null() && !right.is_null() && left.compare(right)?.is_gt());
        Ok(match is_above(args[1], args[0])? || is_above(args[0], args[2])? {
            true => Value::Bool(false),
            false if args.iter().any(|value| value.is_null()) => Value::Null,
            false => Value::Bool(true),
        })
    })
    .with_null_arguments(),
];

fn is_distinct(left: Value, right: Value) -> Result<bool> {
    Ok(if left.is_null() || right.is_null() { left.is_null() != right.is_null() } else { !left.equals(right)? })
}

fn find_extreme<'a>(values: &[Value<'a>], direction: Ordering) -> Result<Value<'a>> {
    values.iter().filter(|value| !value.is_null()).try_fold(Value::Null, |extreme, &value| {
        Ok(if extreme.is_null() || value.compare(extreme)? == direction { value } else { extreme })
    })
}
