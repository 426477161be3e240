//! `eddy plugin new`, building from source, and the examples of `docs/plugins`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{Dir, repo};

#[derive(Clone, Copy)]
struct Language {
    name: &'static str,
    /// The starter's source, in which `to_control` divides with `/ 2`.
    file: &'static str,
}

macro_rules! languages {
    ($($name:ident $file:literal),*) => {$(
        mod $name {
            #[test]
            fn a_new_plugin_works_and_is_rebuilt_when_edited() {
                super::a_new_plugin_works_and_is_rebuilt_when_edited(super::Language {
                    name: stringify!($name),
                    file: $file,
                });
            }
        }
    )*};
}

languages!(rust "src/lib.rs", go "main.go", c "plugin.c", python "plugin.py", typescript "plugin.ts");

/// A directory with a new plugin in `new plugins/sensors`.
fn scaffold(language: &str) -> Dir {
    let dir = Dir::new();
    dir.eddy("plugin new --lang").arg(language).arg(place("")).ok();
    dir
}

/// With a space, as people's directories have.
fn place(file: &str) -> String {
    format!("new plugins/sensors/{file}")
}

fn replace(dir: &Dir, file: &str, old: &str, new: &str) {
    let text = dir.read(file);
    assert!(text.contains(old), "no {old:?} in {file}");
    dir.write(file, text.replace(old, new));
}

/// The sample's last reading, which the loop has scaled, and whether the run built the plugin.
#[track_caller]
fn last_value(dir: &Dir) -> (f64, bool) {
    let ran = dir.eddy("run").arg(place("job.toml")).ok();
    (ran.json()[3]["value"].as_f64().unwrap(), ran.stderr.contains("Building"))
}

fn all_files(dir: &Dir) -> BTreeSet<std::path::PathBuf> {
    walkdir::WalkDir::new(dir.path("")).into_iter().map(|entry| entry.unwrap().into_path()).collect()
}

fn a_new_plugin_works_and_is_rebuilt_when_edited(language: Language) {
    let dir = scaffold(language.name);
    let made = all_files(&dir);
    assert_eq!(last_value(&dir), (40.0, true));
    assert_eq!(last_value(&dir), (40.0, false));
    assert!(dir.eddy("test").arg(place("job.toml")).ok().stdout.contains(" passed, 0 failed"));
    assert_eq!(all_files(&dir), made);

    let file = place(language.file);
    replace(&dir, &file, "/ 2", "/ (2");
    let name = language.file.rsplit('/').next().unwrap();
    let broken = dir.eddy("run").arg(place("job.toml")).run().exits(2).says(name);
    assert_eq!(broken.stdout, "");

    replace(&dir, &file, "/ (2", "/ 4");
    assert_eq!(last_value(&dir), (20.0, true));
    dir.eddy("test").arg(place("job.toml")).run().exits(1);
}

#[test]
fn an_edit_outside_the_directory_is_noticed() {
    let dir = scaffold("c");
    dir.write("new plugins/divisor.h", "#define DIVISOR 4\n");
    replace(&dir, &place("plugin.c"), "#include <eddy.h>", "#include <eddy.h>\n#include \"../divisor.h\"");
    replace(&dir, &place("plugin.c"), "/ 2", "/ DIVISOR");
    assert_eq!(last_value(&dir), (20.0, true));
    for (divisor, value) in [(8, 10.0), (4, 20.0), (16, 5.0)] {
        dir.write("new plugins/divisor.h", format!("#define DIVISOR {divisor}\n"));
        assert_eq!(last_value(&dir), (value, true));
    }
}

#[test]
fn a_failed_c_assert_is_the_records_error() {
    let dir = scaffold("c");
    replace(&dir, &place("plugin.c"), "#include <eddy.h>", "#include <assert.h>\n#include <eddy.h>");
    replace(&dir, &place("plugin.c"), "/ 2;", "/ 2; assert(factor > 1);");
    dir.eddy("run").arg(place("job.toml")).run().exits(1).says("plugin.c:").says("assert(factor > 1) failed");
}

#[test]
fn two_rust_plugins_with_one_name_stay_apart_and_follow_their_dependencies() {
    let (halving, other) = (scaffold("rust"), scaffold("rust"));
    other.write("divisor/Cargo.toml", "[package]\nname = 'divisor'\nedition = '2024'");
    other.write("divisor/src/lib.rs", "pub const DIVISOR: f64 = 4.0;");
    replace(&other, &place("Cargo.toml"), "[dependencies]", "[dependencies]\ndivisor.path = '../../divisor'");
    replace(&other, &place("src/lib.rs"), "/ 2.0", "/ divisor::DIVISOR");
    assert_eq!((last_value(&halving).0, last_value(&other).0), (40.0, 20.0));

    replace(&other, "divisor/src/lib.rs", "4.0", "8.0");
    assert_eq!((last_value(&halving), last_value(&other)), ((40.0, false), (10.0, true)));
}

#[test]
fn runs_at_the_same_time_build_once() {
    let dir = scaffold("c");
    let runs: Vec<_> = (0..4).map(|_| dir.eddy("run").arg(place("job.toml")).spawn()).collect();
    let builds = runs.into_iter().map(|run| run.finish().ok()).filter(|ran| ran.stderr.contains("Building"));
    assert_eq!(builds.count(), 1);
}

#[test]
fn a_missing_compiler_is_named_and_a_built_plugin_needs_none() {
    let dir = scaffold("go");
    dir.eddy("run").arg(place("job.toml")).env("PATH", "").run().exits(2).says("https://go.dev/dl");

    let dir = scaffold("c");
    dir.eddy("plugin build").arg(place("")).ok();
    dir.eddy("run").arg(place("job.toml")).env("PATH", "").ok();
}

#[test]
fn invalid_arguments_change_nothing() {
    let dir = Dir::new();
    dir.write("taken/notes.txt", "mine");
    let before = all_files(&dir);
    dir.eddy("plugin new taken").run().exits(2).says("already exists");
    dir.eddy("plugin new a.b").run().exits(2).says("cannot name a plugin");
    dir.eddy("plugin new a --lang cobol").run().exits(2).says("rust");
    dir.eddy("plugin build taken").run().exits(2).says("a directory with a Cargo.toml");
    assert_eq!(all_files(&dir), before);
}

/// A page's code blocks in one language, joined.
fn code_of(page: &str, language: &str) -> String {
    let page = std::fs::read_to_string(repo().join("docs/plugins").join(page)).unwrap();
    page.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Each language's page has the same functions.
fn assert_page_works(dir: &Dir) {
    let job = r#"
        plugins.p = "new plugins/sensors"
        sources.in = { type = "file", path = "in.jsonl", key = "id" }
        sources.offsets = { type = "file", path = "offsets.jsonl" }
        steps.converted = { type = "convert", inputs = ["in"], function = "p.to_fahrenheit" }
        steps.sorted = { type = "convert", inputs = ["in"], function = "p.sort" }
        steps.means = { type = "window", inputs = ["sorted"], function = "p.mean", count = 2 }
        sinks.a = { type = "file", inputs = ["converted"], path = "converted.jsonl" }
        sinks.b = { type = "file", inputs = ["converted.errors"], path = "errors.jsonl" }
        sinks.c = { type = "file", inputs = ["sorted.frozen"], path = "frozen.txt" }
        sinks.d = { type = "file", inputs = ["means"], path = "means.jsonl" }
        sinks.e = { type = "file", inputs = ["watched"], path = "watched.jsonl" }
        sinks.f = { type = "discard", inputs = ["watched.silent"] }
        sources.charges = { type = "file", path = "charges.jsonl" }
        sources.refunds = { type = "file", path = "refunds.jsonl" }
        sinks.g = { type = "file", inputs = ["balances"], path = "balances.jsonl" }
        [steps.balances]
        type = "process"
        function = "p.wallet"
        key = "id"
        inputs = ["charges", { from = "refunds", handler = "refund", key = "customer" }]
        [steps.watched]
        type = "process"
        inputs = ["sorted"]
        function = "p.watch"
        controls = [{ from = "offsets", handler = "calibrate_site" }]
        "#;
    let reading = |id, celsius: f64| json!({ "id": id, "celsius": celsius });
    dir.write("charges.jsonl", "{\"id\":\"a\",\"amount\":2.5,\"day\":\"2024-05-31\"}\n");
    dir.write("refunds.jsonl", "{\"customer\":\"a\",\"refunded\":0.25}\n");
    dir.write("job.toml", job).write("in.jsonl", "").write("offsets.jsonl", "0.5\n").eddy("run job.toml").ok();
    dir.append("in.jsonl", format!("{}\n{}\n{}\n", reading("a", 100.0), reading("b", -300.0), reading("a", 0.0)));
    dir.eddy("run job.toml").ok();

    let fahrenheit: Vec<Value> = dir.json("converted.jsonl").iter().map(|row| row["fahrenheit"].clone()).collect();
    assert_eq!(fahrenheit, [212.0, 32.0]);
    assert!(dir.read("errors.jsonl").contains("-300 is below absolute zero"));
    assert_eq!(dir.read("frozen.txt"), "b\n");
    assert_eq!(dir.json("means.jsonl"), [reading("a", 50.0)]);
    assert_eq!(dir.json("watched.jsonl"), [reading("a", 100.5), reading("a", 0.5)]);
    let refund = json!({ "customer": "a", "refunded": 0.25, "balance": 2.25, "since": "2024-05-31" });
    assert_eq!(dir.json("balances.jsonl")[1..], [refund]);
}

#[test]
fn the_rust_page_works() {
    let dir = scaffold("rust");
    dir.write(&place("src/lib.rs"), format!("#[eddy_sdk::plugin]\nmod plugin {{\n{}}}", code_of("rust.md", "rust")));
    assert_page_works(&dir);
}

#[test]
fn the_go_page_works() {
    assert_page_works(scaffold("go").write(&place("main.go"), code_of("go.md", "go")));
}

#[test]
fn the_python_page_works() {
    assert_page_works(scaffold("python").write(&place("plugin.py"), code_of("python.md", "python")));
}

#[test]
fn the_typescript_page_works() {
    assert_page_works(scaffold("typescript").write(&place("plugin.ts"), code_of("typescript.md", "ts")));
}

#[test]
fn the_c_page_works() {
    assert_page_works(scaffold("c").write(&place("plugin.c"), code_of("c.md", "c")));
}

#[test]
fn the_page_on_plugins_with_no_sdk_works() {
    let dir = Dir::with_job(
        r#"
        plugins.p = "shout"
        sources.in = { type = "stdin", format = "text" }
        steps.loud = { type = "convert", inputs = ["in"], function = "p.shout" }
        sinks.out = { type = "stdout", inputs = ["loud"], format = "text" }
        sinks.rejects = { type = "file", inputs = ["loud.errors"], path = "errors.jsonl" }
        "#,
    );
    dir.write("shout/Cargo.toml", code_of("no-sdk.md", "toml")).write("shout/src/lib.rs", code_of("no-sdk.md", "rust"));
    dir.write("shout/plugin.wit", std::fs::read(repo().join("wit/plugin.wit")).unwrap());
    assert_eq!(dir.eddy("run job.toml").feed("hello\né\nthere\n").ok().stdout, "HELLO\nTHERE\n");
    assert_eq!(dir.json("errors.jsonl")[0]["cause"], "not ASCII");
}
