//! What is particular to Python and TypeScript. Each build takes a while, so each test makes few.

use std::process::Command;

use serde_json::json;

use crate::harness::{Dir, readings, regulated, repo};

/// Reads `in.jsonl` through the function `step` of a plugin.
fn job(plugin: &str) -> Dir {
    Dir::with_job(&format!(
        r#"
        plugins.p = "{plugin}"
        sources.in = {{ type = "file", path = "in.jsonl" }}
        steps.step = {{ type = "convert", inputs = ["in"], function = "p.step" }}
        sinks.out = {{ type = "file", inputs = ["step"], path = "out.jsonl" }}
        sinks.rejects = {{ type = "file", inputs = ["step.errors"], path = "errors.jsonl" }}
        "#
    ))
}

fn causes(dir: &Dir) -> Vec<String> {
    dir.json("errors.jsonl").iter().map(|error| error["cause"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn one_loop_mixes_python_typescript_and_rust() {
    let dir = Dir::with_job(
        r#"
        plugins.python = "${PLUGINS}/regulator-python"
        plugins.typescript = "${PLUGINS}/regulator-typescript"
        plugins.rust = "${PLUGINS}/regulator"
        sources.in = { type = "file", path = "in.jsonl", key = "id" }
        steps.adjust = { type = "process", inputs = ["in"], function = "python.adjust" }
        sinks.out = { type = "file", inputs = ["adjust"], path = "out.jsonl" }
        [feedback.band]
        from = "adjust"
        when = { function = "typescript.out_of_band", config = { low = 40.0, high = 100.0 } }
        convert = { function = "rust.to_control", config = { high = 100.0 } }
        to = "adjust"
        "#,
    );
    let input = readings(3000, 20, 3);
    dir.write("in.jsonl", &input).eddy("run job.toml").ok();
    assert!(dir.json("out.jsonl") == regulated(&input));
}

#[test]
fn exceptions_name_the_file_and_line() {
    for (directory, file) in [("conformance-python", "plugin.py"), ("conformance-typescript", "plugin.ts")] {
        let directory = repo().join("tests/plugins").join(directory);
        let source = std::fs::read_to_string(directory.join(file)).unwrap();
        let line = 1 + source.lines().position(|line| line.contains("refused")).unwrap();
        let ran = Dir::new().eddy("plugin run").arg(directory).arg("misbehave").feed(r#"{"id":"error","n":1}"#);
        ran.exits(1).says(&format!(" {file}:{line}: ")).says("Error: refused 1");
    }
}

/// Runs `tests/plugins/runtime-LANGUAGE` on `in.jsonl`, whose rows name its checks. A check throws if it fails.
fn run_runtime_checks(language: &str, checks: &[&str]) {
    let dir = job(&format!("${{TEST_PLUGINS}}/runtime-{language}"));
    let row = |check| format!(r#"{{"check":"{check}","price":12345678901234567.89,"rate":1.00000000000000000001}}"#);
    dir.write("in.jsonl", checks.iter().map(|check| row(check) + "\n").collect::<String>());
    dir.eddy("run job.toml --set limits.plugin_time=120s").ok();
    assert_eq!(causes(&dir), Vec::<String>::new());
    let expected_rows = checks.iter().map(|check| row(check).replace('}', ",\"passed\":1}\n"));
    assert_eq!(dir.read("out.jsonl"), expected_rows.collect::<String>());
}

#[test]
fn python_has_the_standard_library_and_time_zones_but_no_host_files() {
    run_runtime_checks("python", &["imports", "codecs", "time_zones", "file_system"]);
}

#[test]
fn typescript_rejects_locales_that_it_cannot_apply() {
    run_runtime_checks("typescript", &["locales", "defaults"]);
}

#[test]
fn a_long_run_stays_far_below_the_memory_limit() {
    // More bytes than the limit cross the bindings, which leak them.
    let input = format!("{}\n", "x".repeat(100_000)).repeat(1200);
    for directory in ["conformance-python", "conformance-typescript"] {
        let dir = Dir::with_job(&format!(
            r#"
            plugins.p = "${{TEST_PLUGINS}}/{directory}"
            limits.plugin_memory = "96MiB"
            sources.in = {{ type = "stdin", format = "text" }}
            steps.step = {{ type = "convert", inputs = ["in"], function = "p.words" }}
            sinks.out = {{ type = "discard", inputs = ["step"] }}
            "#
        ));
        let ran = dir.eddy("run job.toml --workers 1 --batch-size 4").feed(&input).ok().says("1,200 records");
        assert!(!ran.stderr.contains("plugin_memory"), "{}", ran.stderr);
    }
}

#[test]
fn a_python_directory_has_modules_and_requirements() {
    let dir = job("p");
    // A wheel is a zip of these.
    dir.write("wheel/doubling/__init__.py", "").write("wheel/doubling/factor.txt", "2");
    let module = "from importlib.resources import files
def double(n: int) -> int:
    return int(files('doubling').joinpath('factor.txt').read_text()) * n
";
    dir.write("wheel/doubling/lazy.py", module);
    dir.write("wheel/doubling-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: doubling\nVersion: 1\n");
    dir.write("wheel/doubling-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    dir.write("wheel/doubling-1.dist-info/RECORD", "").write("p/requirements.txt", "./doubling-1-py3-none-any.whl\n");
    let zip = ["-m", "zipfile", "-c", "../p/doubling-1-py3-none-any.whl", "doubling", "doubling-1.dist-info"];
    assert!(Command::new("python3").args(zip).current_dir(dir.path("wheel")).status().unwrap().success());
    dir.write("p/lib/shares.py", "def share(n: int) -> int:\n    return 12 // n\n");
    let plugin = "from datetime import datetime
from eddy_sdk import convert

@convert
def step(n: int) -> int:
    from doubling.lazy import double
    from lib.shares import share
    print('day', datetime.strptime('31 May 2024', '%d %b %Y').day)
    return 'text' if n < 0 else double(share(n))
";
    dir.write("p/plugin.py", plugin).write("in.jsonl", "3\n0\n-1\n4\n").eddy("run job.toml").ok().says("day 31");
    assert_eq!(dir.json("out.jsonl"), [8, 6]);
    let causes = causes(&dir);
    assert!(causes[0].starts_with("lib/shares.py:2: ZeroDivisionError"), "{causes:?}");
    assert!(causes[1].contains("'text' does not fit i64"), "{causes:?}");
}

#[test]
fn a_typescript_file_has_modules_and_dependencies() {
    let dir = job("my rules.ts");
    dir.write("doubling/package.json", json!({ "name": "doubling", "version": "1.0.0" }).to_string());
    dir.write("doubling/index.js", "exports.double = (n) => 2 * n;");
    dir.write("package.json", json!({ "dependencies": { "doubling": "file:doubling" } }).to_string());
    dir.write("lib/shares.ts", "export function share(n: bigint): bigint {\n  return 12n / n;\n}\n");
    let plugin = "import { double } from 'doubling';
import { convert, t } from 'eddy-sdk';
import { share } from './lib/shares.ts';
export const step = convert({ input: t.i64, output: t.i32, run: (n) => (n < 0n ? 0.5 : double(Number(share(n)))) });
";
    dir.write("my rules.ts", plugin).write("in.jsonl", "3\n0\n-1\n4\n").eddy("run job.toml").ok();
    assert_eq!(dir.json("out.jsonl"), [8, 6]);
    let causes = causes(&dir);
    assert!(causes[0].starts_with("lib/shares.ts:2: RangeError"), "{causes:?}");
    assert!(causes[1].contains("expected an i32, found 0.5"), "{causes:?}");
    assert!(!dir.path("node_modules").exists());

    dir.write("lib/shares.ts", "export const share = 1;\nthrow new Error('no good');\n");
    dir.eddy("run job.toml").run().exits(2).says("lib/shares.ts:2").says("no good");
}

#[test]
fn a_python_file_that_cannot_load_says_why() {
    let dir = job("my-rules.py");
    dir.write("my-rules.py", "from eddy_sdk import convert\n\n@convert\ndef step(record) -> int:\n    return 1\n");
    dir.eddy("check job.toml").run().exits(2).says("`record` needs a type hint");
}
