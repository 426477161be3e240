//! A server's data directory: its token, uploaded plugins, job versions and checkpoints.

use serde_json::{Value, json};

use super::fixture::Fixture;
use crate::harness::{Eddy, Running};

const TOKEN: &str = "token-of-the-stored-fixture";

fn build_command(fixture: &Fixture, args: &str) -> Eddy {
    fixture.eddy(args).env("EDDY_DATA_DIR", fixture.dir.path("data"))
}

fn start_server(fixture: &Fixture) -> Running {
    let mut server = build_command(fixture, "serve --listen 127.0.0.1:0 --allow .").spawn();
    server.until("the server listens", |server| server.stderr().contains("listening on"));
    server
}

fn get_status(fixture: &Fixture, job: &str) -> Value {
    build_command(fixture, &format!("job status {job} --json")).ok().json().remove(0)
}

fn get_plugin_digest(fixture: &Fixture) -> String {
    blake3::hash(&std::fs::read(fixture.dir.path("conformance.wasm")).unwrap()).to_string()
}

/// Appends a record with the key `a`, and waits until the job `running` has written `line_count` lines.
fn append_item(fixture: &Fixture, server: &mut Running, n: i64, line_count: usize) {
    fixture.dir.append("in.jsonl", format!("{}\n", json!({ "id": "a", "n": n })));
    fixture.wait_for_lines(server, "running.jsonl", line_count);
}

#[test]
#[ignore = "captures a fixture"]
fn capture_server() {
    let mut fixture = Fixture::start_capture(
        r#"
        name = "running"
        plugins.kit = "kit@1"
        sources.items = { type = "file", path = "in.jsonl", key = "id", follow = true }
        steps.scale = { type = "convert", inputs = ["items"], function = "kit.scale", config.factor = 1 }
        steps.total = { type = "process", inputs = ["scale"], function = "kit.total" }
        sinks.out = { type = "file", inputs = ["total"], path = "running.jsonl" }
        "#,
    )
    .with_plugin("conformance");
    fixture.dir.write("data/token", TOKEN).write("in.jsonl", "");
    let mut server = start_server(&fixture);
    let run = |args: &str| build_command(&fixture, args).ok();
    run("plugin upload conformance.wasm kit@1");
    run("job submit job.toml");
    append_item(&fixture, &mut server, 1, 1);
    run("job submit job.toml --set name=paused --set sinks.out.path=paused.jsonl");
    fixture.wait_for_lines(&mut server, "paused.jsonl", 1);
    run("job pause paused");
    run("job submit job.toml --set name=finished --set sinks.out.path=finished.jsonl --set sources.items.follow=false");
    server.until("the job finishes", |_| get_status(&fixture, "finished")["state"] == "finished");
    run("job update job.toml --set steps.scale.config.factor=10");
    append_item(&fixture, &mut server, 2, 2);
    server.stop().ok();
    fixture.set_metadata("plugin_digest", get_plugin_digest(&fixture));
    fixture.save("server");
}

#[test]
fn server_restores_jobs_versions_and_plugins() {
    let fixture = Fixture::restore("format-1/server").with_plugin("conformance");
    // The digest depends on the compiler that builds the plugin.
    let digest = get_plugin_digest(&fixture);
    fixture.relocate("plugin_digest", &digest);
    std::fs::rename(fixture.dir.path("conformance.wasm"), fixture.dir.path(&format!("data/plugins/{digest}.wasm")))
        .unwrap();
    // A crash during an update of `paused` leaves its checkpoint in a backup, and another version's in its place.
    let backup = fixture.dir.path("data/jobs/paused/state-of-version-1");
    std::fs::rename(fixture.dir.path("data/jobs/paused/state"), &backup).unwrap();
    fixture.dir.write("data/jobs/paused/state/head", "another version's manifest");
    let mut server = start_server(&fixture);
    append_item(&fixture, &mut server, 3, 3);
    assert!(!backup.exists());
    for (job, version) in [("running", 2), ("paused", 1), ("finished", 1)] {
        let status = get_status(&fixture, job);
        assert_eq!((&status["state"], &status["version"]), (&json!(job), &json!(version)));
    }
    build_command(&fixture, "job rollback running").ok();
    append_item(&fixture, &mut server, 4, 4);
    build_command(&fixture, "job resume paused").ok();
    fixture.wait_for_lines(&mut server, "paused.jsonl", 4);
    server.stop().ok();

    let read_sums = |path| fixture.dir.json(path).iter().map(|row| row["sum"].as_i64().unwrap()).collect::<Vec<_>>();
    assert_eq!(read_sums("running.jsonl"), [1, 21, 51, 55]);
    assert_eq!(read_sums("paused.jsonl"), [1, 3, 6, 10]);
    assert_eq!(read_sums("finished.jsonl"), [1]);
    assert_eq!(fixture.dir.read("data/token"), TOKEN);
}
