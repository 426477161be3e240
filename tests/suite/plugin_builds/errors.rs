//! An error in a plugin's source names the author's file and line, and a fix.

use super::run_step;
use crate::harness::Dir;

/// Each case is the code after `imports`, the line of its error, and a part of the message.
fn check_errors(file_name: &str, imports: &str, cases: &[(&str, usize, &str)]) {
    let dir = Dir::new();
    for (code, line_number, expected_text) in cases {
        dir.write(file_name, format!("{imports}\n{code}\n"));
        let ran = run_step(&dir, file_name, "1").exits(2);
        let ran = ran.says(&format!(" {file_name}:{line_number}: ")).says(expected_text);
        for internal_text in ["Traceback", "eddy_sdk/", "bundle.js", "/0/", "wasm backtrace", "messages are above"] {
            assert!(!ran.stderr.contains(internal_text), "{}", ran.stderr);
        }
    }
}

#[test]
fn python_errors_name_the_line_and_a_fix() {
    let imports = "from dataclasses import dataclass; from eddy_sdk import convert, process";
    let bad_field = "@dataclass\nclass R:\n    a: int\n    b: complex\n@convert\ndef step(r: R) -> int: ...";
    let cases = [
        ("\ndef step(n: int) -> int\n    return n", 3, "SyntaxError: expected ':'"),
        ("import numpy", 2, "list it in a requirements.txt"),
        ("import ssl", 2, "Eddy's Python runtime does not have `_ssl`"),
        ("from eddy_sdk import convrt", 2, "Did you mean: 'convert'?"),
        ("@convert\ndef step(n: complex) -> int: ...", 3, "use a dataclass, or Json"),
        ("@convert\ndef step(n: Readng) -> int: ...", 3, "name 'Readng' is not defined"),
        (bad_field, 5, "R.b: "),
        ("@process\n@dataclass\nclass S:\n    def record(self, n) -> int: ...", 5, "`n` needs a type hint"),
        ("@process\n@dataclass\nclass S:\n    n: int", 5, "the field `n` needs a default"),
        ("@process\n@dataclass\nclass S:\n    n: int = 0", 4, "it needs a `record` method"),
        ("@convert()\ndef step(n: int) -> int: ...", 2, "Write `@convert` with no parentheses"),
        ("@convert\nclass S: ...", 3, "for a class, use @process"),
        ("raise SystemExit(3)", 2, "SystemExit: 3"),
    ];
    check_errors("rules.py", imports, &cases);
}

#[test]
fn typescript_errors_name_the_line_and_a_fix() {
    let cases = [
        ("\nconst a = (;", 3, "Unexpected \";\""),
        ("import 'left-pad';", 2, "Add the package to the `dependencies` of package.json"),
        ("import 'node:fs';", 2, "does not run in Node.js"),
        ("import { convrt } from 'eddy-sdk'; convrt();", 2, "Did you mean to import \"convert\""),
        ("\nexport const step = convert({ input: t.strng, run() {} });", 3, "`step.input` needs a type from `t`"),
        ("t.struct('R', { a: String });", 2, "`R.a` needs a type from `t`"),
        ("export const step = convert({ input: t.i32 });", 2, "`step` has no `run`"),
        ("export const step = convert((n) => n);", 2, "convert takes an object"),
        ("setTimeout(() => {}, 5);", 2, "cannot set a timer"),
    ];
    check_errors("rules.ts", "import { convert, t } from 'eddy-sdk';", &cases);
}
