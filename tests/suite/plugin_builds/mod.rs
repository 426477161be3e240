//! What an edit rebuilds and recompiles, the errors of a build, and the pruning of the caches.

mod caches;
mod errors;
mod requirements;
mod snapshots;

use crate::harness::{Dir, Ran};

/// Runs the function `step` of `plugin` on one record.
fn run_step(dir: &Dir, plugin: &str, record: &str) -> Ran {
    dir.eddy("plugin run").arg(plugin).arg("step").feed(record)
}

/// A Python plugin whose `step` returns `expression` of the integer `n`. `prologue` is module-level code.
fn format_python_plugin(prologue: &str, expression: &str) -> String {
    format!("from eddy_sdk import convert\n{prologue}\n@convert\ndef step(n: int) -> int:\n    return {expression}\n")
}

/// As `format_python_plugin`, for TypeScript.
fn format_typescript_plugin(prologue: &str, expression: &str) -> String {
    format!(
        "import {{ convert, t }} from 'eddy-sdk';\n{prologue}\n\
         export const step = convert({{ input: t.i32, output: t.i32, run: (n) => {expression} }});\n"
    )
}
