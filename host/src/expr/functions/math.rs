//! Numeric functions. A result that is not finite is an error.

use super::{Function, define, define_operator};
use crate::expr::value::{Result, Value};
use crate::formats::ValueError;

macro_rules! define_unary {
    ($names:literal, $description:literal, $example:literal, $compute:expr) => {
        define(concat!($names, "(x double) -> double"), $description, $example, |args, _| {
            check_finite($compute(args[0].get_float()), args)
        })
    };
}

pub const FUNCTIONS: &[Function] = &[
    define("abs(x number) -> number", "The absolute value.", "abs(-3)", |args, _| {
        map_number(args, i64::checked_abs, f64::abs)
    }),
    define("sign(x double) -> bigint", "-1, 0 or 1.", "sign(-2.5)", |args, _| {
        Ok(Value::Integer(args[0].get_float().partial_cmp(&0.0).map_or(0, |ordering| ordering as i64)))
    }),
    define(
        "round(x number, digits bigint?) -> number",
        "Rounds to `digits` decimal places, with halves away from zero.",
        "round(2.567, 2)",
        |args, _| round_number(args),
    ),
    define("trunc(x number) -> number", "Drops the fraction.", "trunc(-2.7)", |args, _| {
        map_number(args, Some, f64::trunc)
    }),
    define_unary!("floor", "Rounds down.", "floor(-2.5)", f64::floor),
    define_unary!("ceil / ceiling", "Rounds up.", "ceil(2.1)", f64::ceil),
    define_unary!("sqrt", "The square root.", "sqrt(2.25)", f64::sqrt),
    define_unary!("cbrt", "The cube root.", "cbrt(8)", f64::cbrt),
    define("pow / power(x double, y double) -> double", "`x` to the power `y`.", "pow(2, 10)", |args, _| {
        check_finite(args[0].get_float().powf(args[1].get_float()), args)
    }),
    define_unary!("exp", "e to the power `x`.", "exp(0)", f64::exp),
    define_unary!("ln", "The natural logarithm.", "ln(1)", f64::ln),
    define_unary!("log10 / log", "The logarithm to base 10.", "log10(1000)", f64::log10),
    define_unary!("log2", "The logarithm to base 2.", "log2(8)", f64::log2),
    define("pi() -> double", "π.", "pi()", |_, _| Ok(Value::Float(std::f64::consts::PI))),
    define_unary!("degrees", "Radians in degrees.", "degrees(pi())", f64::to_degrees),
    define_unary!("radians", "Degrees in radians.", "radians(180)", f64::to_radians),
    define_unary!("sin", "The sine.", "sin(0)", f64::sin),
    define_unary!("cos", "The cosine.", "cos(0)", f64::cos),
    define_unary!("tan", "The tangent.", "tan(0)", f64::tan),
    define_unary!("asin", "The arcsine.", "asin(0)", f64::asin),
    define_unary!("acos", "The arccosine.", "acos(1)", f64::acos),
    define_unary!("atan", "The arctangent.", "atan(0)", f64::atan),
    define("atan2(y double, x double) -> double", "The angle of the point (x, y).", "atan2(0, 1)", |args, _| {
        check_finite(args[0].get_float().atan2(args[1].get_float()), args)
    }),
    define("xor(x bigint, y bigint) -> bigint", "The bitwise exclusive or.", "xor(5, 3)", |args, _| {
        Ok(Value::Integer(args[0].get_integer() ^ args[1].get_integer()))
    }),
];

pub const OPERATORS: &[Function] = &[
    define_operator("-(x number) -> number", |args, _| map_number(args, i64::checked_neg, |float| -float)),
    define_operator("+(x number) -> number", |args, _| map_number(args, Some, |float| float)),
    define_operator("&(x bigint, y bigint) -> bigint", |args, _| {
        Ok(Value::Integer(args[0].get_integer() & args[1].get_integer()))
    }),
    define_operator("|(x bigint, y bigint) -> bigint", |args, _| {
        Ok(Value::Integer(args[0].get_integer() | args[1].get_integer()))
    }),
];

fn check_finite(result: f64, args: &[Value]) -> Result<Value<'static>> {
    if result.is_finite() {
        return Ok(Value::Float(result));
    }
    let args: Vec<_> = args.iter().map(Value::to_string).collect();
    Err(ValueError::new(format_args!("the result for {} is not a finite number", args.join(", "))))
}

fn map_number(
    args: &[Value],
    map_integer: impl FnOnce(i64) -> Option<i64>,
    map_float: impl FnOnce(f64) -> f64,
) -> Result<Value<'static>> {
    match args[0] {
        Value::Integer(integer) => map_integer(integer)
            .map(Value::Integer)
            .ok_or_else(|| ValueError::new(format_args!("overflow for {integer}"))),
        Value::Float(float) => check_finite(map_float(float), args),
        other => Err(ValueError::new(format_args!("expected a number, found {other}"))),
    }
}

fn round_number(args: &[Value]) -> Result<Value<'static>> {
    let digits = args.get(1).map_or(0, |digits| digits.get_integer()).clamp(-400, 400) as i32;
    let round_integer = |integer: i64| {
        let unit = 10i128.pow((-digits).clamp(0, 20) as u32);
        i64::try_from((i128::from(integer) + unit / 2 * i128::from(integer.signum())) / unit * unit).ok()
    };
    let round_float = |float: f64| {
        let scale = 10f64.powf(digits.abs().into());
        let rounded = if digits < 0 { (float / scale).round() * scale } else { (float * scale).round() / scale };
        match rounded.is_finite() {
            true => rounded,
            false if digits < 0 => 0.0,
            false => float,
        }
    };
    map_number(args, round_integer, round_float)
}
