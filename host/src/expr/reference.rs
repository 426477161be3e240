//! Generates docs/functions.md from the function table. Each example's result is computed.

use std::fmt::Write;

use super::functions::{Function, SECTIONS};
use super::{Arena, Context, InputFields, RowType, compile_expression, parse_expression};

pub fn format_function_reference() -> String {
    let mut page = "# SQL functions\n\n<!-- Made by `eddy schema --functions`. Edit the function table in host/src/expr. -->\n\n\
        The functions of [expressions](expressions.md). A null argument gives null, unless a function says otherwise.\n\n\
        In a signature, `?` marks an optional parameter and `...` a repeated one. `number` is a `bigint` or a `double`, `T` \
        is the\ncommon type of the arguments, `any` is cast to text, and `json` takes every value. A pattern, a format, a \
        unit or a zone\nmust be a constant.\n"
        .to_owned();
    for (title, functions) in SECTIONS {
        _ = write!(page, "\n## {title}\n\n| Function | Meaning | Example | Result |\n|---|---|---|---|\n");
        for Function { signature, description, example, .. } in *functions {
            _ = writeln!(page, "| `{signature}` | {description} | `{example}` | `{}` |", evaluate_example(example));
        }
    }
    page
}

fn evaluate_example(example: &str) -> String {
    let mut scope = InputFields::new(0, RowType::Unknown, Vec::new());
    let compiled = parse_expression(example).and_then(|ast| compile_expression(&ast, &mut scope));
    let (expression, arena, mut json) = (compiled.expect("each example compiles"), Arena::new(), Vec::new());
    let written = expression.evaluate(&Context::new(&[], &arena)).and_then(|value| value.write_json(&mut json));
    written.expect("each example evaluates");
    String::from_utf8_lossy(&json).into_owned()
}
