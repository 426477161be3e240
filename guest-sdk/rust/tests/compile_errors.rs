//! The compiler's messages for invalid plugins.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Each item, and what its error must say.
const INVALID_ITEMS: &[(&str, &str)] = &[
    ("#[data] struct A { a: std::collections::HashMap<String, u8> }", "wrap any serde type in `Json<T>`"),
    ("#[data] struct B { #[serde(skip)] a: u8 }", "derive serde's traits yourself and use `Json<T>`"),
    ("#[data] struct C { a: u8, #[rename(\"a\")] b: u8 }", "the name `a` is used twice"),
    ("#[convert] fn d(_: &str) -> (u8, u8) { (1, 2) }", "a plugin function cannot return `(u8, u8)`"),
    ("#[convert] fn e(_: &str, limit: f64) -> f64 { limit }", "`e` takes the record, apart from"),
    ("#[trigger] fn f(_: &str) -> f64 { 1.0 }", "must return `bool` or `Result<bool>`"),
    ("#[convert] fn g(_: &str, #[now] _now: Timestamp) {}", "`g` cannot take #[now]"),
    ("#[convert] fn h(_: &str, #[key] _key: u32) {}", "this parameter cannot be `u32`"),
    ("#[data] struct I; #[aggregate] impl I { fn add(&mut self, _: &str) {} }", "needs a method `merge`"),
    ("#[ports] enum J { Errors(String) }", "the host has its own port named `errors`"),
    (
        "#[data] struct K; #[process] impl K { fn record(_: &str, #[state] _a: &mut SetState<f64>) {} }",
        "`f64` cannot be the key",
    ),
    (
        "#[data] struct L; #[process] impl L { fn record(_: &str, #[state] _a: &mut Vec<u8>) {} }",
        "#[state] parameter cannot be",
    ),
    ("#[convert] fn m(_: &str, #[state] _a: &mut SetState<u8>) {}", "`m` cannot take #[state]"),
];

#[test]
fn each_invalid_item_has_an_explanation() {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("invalid");
    let sdk = Path::new(env!("CARGO_MANIFEST_DIR"));
    let package = "[package]\nname = 'invalid'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]";
    let items: Vec<_> = INVALID_ITEMS.iter().map(|(item, _)| *item).collect();
    fs::create_dir_all(&directory).unwrap();
    fs::copy(sdk.join("Cargo.lock"), directory.join("Cargo.lock")).unwrap();
    fs::write(directory.join("Cargo.toml"), format!("{package}\n[dependencies]\neddy-sdk.path = {sdk:?}")).unwrap();
    fs::write(directory.join("lib.rs"), format!("#[eddy_sdk::plugin]\nmod plugin {{\n{}\n}}", items.join("\n")))
        .unwrap();

    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["check", "-q", "--target-dir"]).arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join(".."));
    let errors = String::from_utf8(cargo.current_dir(&directory).output().unwrap().stderr).unwrap();
    for (item, expected) in INVALID_ITEMS {
        assert!(errors.contains(expected), "no {expected:?} for {item} in:\n{errors}");
    }
}
