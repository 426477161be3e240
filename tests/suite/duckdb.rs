//! Runs DuckDB and PyArrow, which `tests/tools/duckdb` installs.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Dir, tools};

/// Prints one line for each statement: its rows as objects, or its error. A timestamp is RFC 3339, as Eddy writes it.
const SCRIPT: &str = r#"
import datetime, math

def to_json(value):
    if isinstance(value, datetime.datetime):
        return value.isoformat(timespec="microseconds").rstrip("0").rstrip(".") + "Z"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value

def convert_other(value):
    return value.isoformat() if isinstance(value, datetime.date) else float(value)

database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
for statement in json.load(open("duckdb-statements.json")):
    try:
        cursor = database.execute(statement)
        names = [column[0] for column in cursor.description or []]
        result = {"Ok": [dict(zip(names, map(to_json, row))) for row in cursor.fetchall()]}
    except duckdb.Error as error:
        result = {"Err": str(error)}
    print(json.dumps(result, default=convert_other))
"#;

/// Runs `statements` in order, in one database and with `dir` as the working directory.
pub fn try_query_duckdb(dir: &Dir, statements: &[impl AsRef<str>]) -> Vec<Result<Vec<Value>, String>> {
    let statements: Vec<_> = statements.iter().map(AsRef::as_ref).collect();
    dir.write("duckdb-statements.json", serde_json::to_string(&statements).unwrap());
    let output = run_python(dir, SCRIPT);
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Runs a script that must succeed, and returns its output. DuckDB, PyArrow and some standard modules are imported.
#[track_caller]
pub fn run_python(dir: &Dir, script: &str) -> String {
    let pyarrow_import = if script.contains("pyarrow") { "import pyarrow.parquet" } else { "" };
    let mut command = Command::new(tools().join("duckdb/env/bin/python"));
    command.args(["-c", &format!("import glob, json, os, duckdb\n{pyarrow_import}\n{script}")]);
    let output = command.current_dir(dir.path("")).output().expect("run tests/tools/duckdb first");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Returns the rows of each statement, all of which must succeed.
pub fn query_duckdb(dir: &Dir, statements: &[impl AsRef<str>]) -> Vec<Vec<Value>> {
    let results = try_query_duckdb(dir, statements).into_iter().zip(statements);
    results.map(|(rows, statement)| rows.unwrap_or_else(|error| panic!("{}: {error}", statement.as_ref()))).collect()
}
