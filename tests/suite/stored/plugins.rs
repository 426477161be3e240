//! Plugins that are built from the release's source, with the release's SDK and WIT.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::buffers::numbered::EVERYTHING;
use crate::harness::{Dir, repo, tools};

const RELEASE_COMMIT: &str = "8d1f2b7";

/// Extracts the release to a fixed path, so that later test runs reuse its built plugins.
fn extract_release() -> PathBuf {
    let release_directory = tools().join(format!("release-{RELEASE_COMMIT}"));
    if release_directory.exists() {
        return release_directory;
    }
    std::fs::create_dir_all(tools()).unwrap();
    let staging = tempfile::tempdir_in(tools()).unwrap();
    let archive = staging.path().join("release.tar");
    let mut git = Command::new("git");
    git.current_dir(repo()).args(["archive", "--output"]).arg(&archive);
    git.args([RELEASE_COMMIT, "guest-sdk/rust", "wit", "tests/plugins"]);
    assert!(git.status().unwrap().success(), "cannot read commit {RELEASE_COMMIT}; run `git fetch --unshallow`");
    assert!(Command::new("tar").current_dir(&staging).arg("-xf").arg(&archive).status().unwrap().success());
    // The rename fails if a concurrent test process has extracted the release first.
    let result = std::fs::rename(&staging, &release_directory);
    assert!(release_directory.exists(), "{result:?}");
    release_directory
}

/// Returns the Wasm of the release's `tests/plugins/NAME`, which is built once and cached.
pub fn build_released_plugin(name: &str) -> Vec<u8> {
    static BUILD_LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _guard = BUILD_LOCK.lock();
    let release_directory = extract_release();
    let wasm_path = release_directory.join(format!("{name}.wasm"));
    if !wasm_path.exists() {
        let output = tempfile::NamedTempFile::new_in(&release_directory).unwrap();
        let source = release_directory.join("tests/plugins").join(name);
        Dir::new().eddy("plugin build --output").arg(output.path()).arg(source).ok();
        output.persist(&wasm_path).unwrap();
    }
    std::fs::read(wasm_path).unwrap()
}

/// The fixtures run the remaining roles: process, aggregate and lookup.
#[test]
fn plugin_built_with_released_sdk_loads_and_runs() {
    let dir = Dir::with_job(
        r#"
        plugins.kit = "conformance.wasm"
        sources.values = { type = "file", path = "values.jsonl" }
        steps.echo = { type = "convert", inputs = ["values"], function = "kit.echo" }
        sinks.echoed = { type = "file", inputs = ["echo"], path = "echoed.jsonl" }

        sources.items = { type = "file", path = "items.jsonl" }
        steps.check = { type = "convert", inputs = ["items"], function = "kit.misbehave" }
        steps.scale = { type = "convert", inputs = ["check"], function = "kit.scale", config.factor = 10 }
        steps.route = { type = "convert", inputs = ["scale"], function = "kit.route" }
        steps.rekey = { type = "convert", inputs = ["route"], function = "kit.rekey" }
        steps.stamp = { type = "convert", inputs = ["rekey"], function = "kit.stamp" }
        steps.inspect = { type = "convert", inputs = ["stamp"], function = "kit.inspect" }
        sinks.inspected = { type = "file", inputs = ["inspect"], path = "inspected.jsonl" }
        sinks.negative = { type = "file", inputs = ["route.negative"], path = "negative.txt" }
        sinks.errors = { type = "file", inputs = ["check.errors"], path = "errors.jsonl" }
        "#,
    );
    let items = [("log", 1), ("error", 2), ("panic", 3), ("below", -4)];
    dir.write("conformance.wasm", build_released_plugin("conformance")).write("values.jsonl", EVERYTHING);
    dir.write("items.jsonl", items.map(|(id, n)| format!("{}\n", json!({ "id": id, "n": n }))).concat());
    dir.eddy("run job.toml").ok().says("saw 1");

    let mut expected: serde_json::Value = EVERYTHING.parse().unwrap();
    expected["type"] = "plain".into();
    assert_eq!(dir.json("echoed.jsonl"), [expected]);
    assert_eq!(dir.json("inspected.jsonl"), [json!({ "key": "log", "time": "1970-01-01T00:00:10Z", "header": "log" })]);
    assert_eq!(dir.read("negative.txt"), "below\n");
    let [error, panic] = &dir.json("errors.jsonl")[..] else { panic!("{}", dir.read("errors.jsonl")) };
    assert!(error["cause"].as_str().unwrap().contains("refused 2"), "{error}");
    assert!(panic["cause"].as_str().unwrap().contains("gave up at 3"), "{panic}");
}
