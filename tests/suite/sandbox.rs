//! A plugin that misbehaves costs one record, and nothing else.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::feedback::column;
use crate::harness::{Dir, Ran};

const JOB: &str = r#"
plugins.faulty = "${TEST_PLUGINS}/faulty"
sources.rows = { type = "file", path = "in.jsonl" }
steps.step = { type = "convert", inputs = ["rows"] }
sinks.out = { type = "file", inputs = ["step"], path = "out.jsonl" }
sinks.errors = { type = "file", inputs = ["step.errors"], path = "errors.jsonl" }
"#;

fn rows(count: u64) -> String {
    (1..=count).map(|seq| format!("{{\"seq\":{seq},\"more\":\"kept\"}}\n")).collect()
}

fn run(function: &str, count: u64, settings: &str) -> (Dir, Ran) {
    let dir = Dir::with_job(JOB);
    let ran = dir
        .write("in.jsonl", rows(count))
        .eddy(&format!("run job.toml --set steps.step.function=faulty.{function} {settings}"))
        .ok();
    (dir, ran)
}

fn all_but(count: u64, missing: u64) -> Value {
    (1..=count).filter(|&seq| seq != missing).collect()
}

#[test]
fn each_misdeed_on_one_row_is_that_rows_error() {
    let misdeeds = [
        ("panic", "gave up at 500", ""),
        ("fail", "refused 500", ""),
        ("exit", "the plugin trapped", ""),
        ("recurse", "overflowed its stack", ""),
        ("spin", "time limit of 300ms", "--set limits.plugin_time=300ms"),
        ("sleep", "time limit of 5s", ""),
        ("hog", "memory limit of 64 MiB", "--set limits.plugin_memory=64MiB"),
        (
            "huge",
            "more than its limit of 1 MiB",
            "--set limits.plugin_output=1MiB --set steps.step.config.bytes=2000000",
        ),
    ];
    for (function, cause, settings) in misdeeds {
        let (dir, _) = run(function, 1000, &format!("--batch-size 1000 --set steps.step.config.at=500 {settings}"));
        assert_eq!(column(&dir.json("out.jsonl"), "seq"), all_but(1000, 500), "{function}");
        let [error] = &dir.json("errors.jsonl")[..] else { panic!("{function} should fail one row") };
        assert!(error["cause"].as_str().unwrap().contains(cause), "{error}");
        assert_eq!((&error["node"], &error["position"]["line"]), (&json!("step"), &json!(500)));
        assert_eq!(error["payload"], json!({ "seq": 500, "more": "kept" }));
    }
}

#[test]
fn a_failed_row_leaves_no_half_written_state() {
    for setting in ["panic_at", "fail_at"] {
        let (dir, _) = run(
            "counter",
            1000,
            &format!("--batch-size 1000 --set steps.step.type=process --set steps.step.config.{setting}=500"),
        );
        let rows = dir.json("out.jsonl");
        assert_eq!((column(&rows, "seq"), column(&rows, "count")), (all_but(1000, 500), all_but(999, 0)));
        assert_eq!(dir.count_lines("errors.jsonl"), 1);
    }
}

#[test]
fn an_unwired_error_stops_the_job_at_its_line() {
    let dir = Dir::with_job(JOB.split("sinks.errors").next().unwrap());
    let ran = dir
        .write("in.jsonl", rows(1000))
        .eddy("run job.toml --set steps.step.function=faulty.panic --set steps.step.config.at=500")
        .run();
    ran.exits(1).says("`step` failed on line 500 of").says("in.jsonl").says("gave up at 500").says("step.errors");
    assert_eq!(column(&dir.json("out.jsonl"), "seq"), all_but(499, 0));

    // Wiring the port is the way on, and needs no --fresh.
    dir.write("job.toml", JOB)
        .eddy("run job.toml --set steps.step.function=faulty.panic --set steps.step.config.at=500")
        .ok();
    assert_eq!(column(&dir.json("out.jsonl"), "seq"), all_but(1000, 500));
}

#[test]
fn plugins_that_spin_on_every_worker_of_one_core_all_time_out() {
    let dir = Dir::with_job(JOB);
    let mut command = std::process::Command::new("taskset");
    command.args(["-c", "0", env!("CARGO_BIN_EXE_eddy")]);
    dir.write("in.jsonl", rows(8)).eddy("check job.toml").ok();
    let args =
        "run job.toml --workers 4 --batch-size 1 --set steps.step.function=faulty.spin --set limits.plugin_time=100ms";
    dir.eddy(args).under(command).ok();
    assert_eq!(dir.count_lines("errors.jsonl"), 8);
}

#[test]
fn first_timeout_is_logged_while_the_job_runs() {
    let dir = Dir::with_job(JOB);
    dir.write("in.jsonl", rows(100_000));
    let mut running =
        dir.eddy("run job.toml --set steps.step.function=faulty.spin --set limits.plugin_time=50ms").spawn();
    running.until("a timeout is logged", |running| running.stderr().contains("timed out"));
    running.kill().says("call to `faulty.spin` in `steps.step` timed out").says("(timeouts so far: 1)");
}

/// Feeds rows on stdin, and returns the peak memory once each lot is done.
fn peaks(function: &str, settings: &str, file: &str, lots: [u64; 2]) -> ([u64; 2], Ran) {
    let dir = Dir::with_job(&JOB.replace(r#""file", path = "in.jsonl""#, r#""stdin""#));
    let mut running =
        dir.eddy(&format!("run job.toml --workers 2 --set steps.step.function=faulty.{function} {settings}")).spawn();
    let mut sent = 0;
    let peaks = lots.map(|lot| {
        running.send(rows(lot));
        sent += lot as usize;
        running.until("the rows are through", |_| dir.count_lines(file) == sent);
        running.peak_bytes()
    });
    (peaks, running.finish().ok())
}

#[test]
fn a_leak_is_named_and_bounded() {
    let ([before, after], ran) = peaks("leak", "--set limits.plugin_memory=64MiB", "out.jsonl", [1, 1000]);
    ran.says("memory limit of 64 MiB");
    assert!(after < before + 3 * (64 << 20), "{before} bytes grew to {after}");
}

#[test]
fn twenty_thousand_traps_leave_memory_flat() {
    let ([before, after], _) = peaks("panic", "--batch-size 1", "errors.jsonl", [2000, 18_000]);
    assert!(after < before + (16 << 20), "{before} bytes grew to {after}");
}

#[test]
fn a_flood_of_logs_is_cut() {
    let (dir, ran) = run("flood", 1, "--set limits.plugin_time=100s");
    assert_eq!(dir.count_lines("out.jsonl"), 1);
    assert!(ran.says("the rest are dropped").stderr.lines().count() < 3000);
}

#[test]
fn a_plugin_has_no_files_network_or_environment() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let target = Dir::new();
    let path = target.write("secret", "x").path("secret");
    let port = listener.local_addr().unwrap().port();
    let (dir, _) = run(
        "escape",
        1,
        &format!("--set steps.step.config.path={} --set steps.step.config.port={port}", path.display()),
    );
    let nothing = json!({ "read": false, "wrote": false, "connected": false, "environment": [], "arguments": [] });
    assert_eq!(dir.json("out.jsonl"), [nothing]);
}

#[test]
fn a_file_that_is_no_plugin_says_why() {
    let dir = Dir::new();
    let component = |section: &[u8]| [b"\0asm\x0d\0\x01\0", section].concat();
    // An empty instance type, and one import of that type.
    let importing = |name: &str| {
        let import = [&[1, 0, name.len() as u8], name.as_bytes(), &[5, 0]].concat();
        component(&[&[7, 3, 1, 0x42, 0, 10, import.len() as u8], &import[..]].concat())
    };
    let files = [
        (b"#!/bin/sh".to_vec(), "not a WebAssembly file"),
        (component(b"\xff\xff"), "not a valid component"),
        (component(b""), "eddy:plugin/functions is missing"),
        (importing("wasi:http/types@0.2.0"), "imports wasi:http/types@0.2.0, which is forbidden"),
        (importing("eddy:plugin/host@2.0.0"), "upgrade Eddy"),
    ];
    for (bytes, cause) in files {
        dir.write("p.wasm", bytes).eddy("plugin inspect p.wasm").run().exits(2).says(cause);
    }
    std::fs::File::create(dir.path("p.wasm")).unwrap().set_len(1 << 30).unwrap();
    dir.eddy("plugin inspect p.wasm").run().exits(2).says("larger than a plugin may be");
}

#[test]
fn compiled_code_is_cached_by_digest_and_a_damaged_copy_is_replaced() {
    let dir = Dir::new();
    dir.eddy("plugin build -o first.wasm").arg(crate::harness::repo().join("plugins/regulator")).ok();
    std::fs::copy(dir.path("first.wasm"), dir.path("second.wasm")).unwrap();
    let inspect =
        |name: &str| dir.eddy(&format!("plugin inspect {name}")).env("EDDY_CACHE_DIR", dir.path("cache")).ok().stdout;
    assert!(inspect("first.wasm").contains("Reading { id: string, seq: u64, value: f64 }"));
    let cached = || {
        std::fs::read_dir(dir.path("cache/compiled"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().unwrap() == "cwasm")
            .collect::<Vec<_>>()
    };
    std::fs::write(&cached()[0], "damaged").unwrap();
    assert_eq!(inspect("second.wasm"), inspect("first.wasm"));
    assert_eq!(cached().len(), 1);
}

/// Writes `NAME.wasm`, from the repository's `PARENT/NAME`.
fn copy_built_plugin(dir: &Dir, parent: &str, name: &str) {
    let wasm = eddy_host::toolchain::build_if_stale(&crate::harness::repo().join(parent).join(name)).unwrap();
    std::fs::copy(wasm, dir.path(&format!("{name}.wasm"))).unwrap();
}

/// A directory with `regulator.wasm`, and the cache file for it, in which `faulty`'s code has been planted.
fn plant_compiled_code() -> (Dir, PathBuf) {
    let dir = Dir::new();
    let [regulator, faulty] = [("regulator", "plugins"), ("faulty", "tests/plugins")].map(|(name, parent)| {
        copy_built_plugin(&dir, parent, name);
        dir.eddy(&format!("plugin inspect {name}.wasm")).env("EDDY_CACHE_DIR", dir.path(name)).ok();
        std::fs::read_dir(dir.path(name).join("compiled")).unwrap().next().unwrap().unwrap().path()
    });
    std::fs::rename(faulty, &regulator).unwrap();
    (dir, regulator)
}

#[test]
fn cache_that_other_users_can_write_is_not_used() {
    let (dir, planted_file) = plant_compiled_code();
    let inspect = || dir.eddy("plugin inspect regulator.wasm").env("EDDY_CACHE_DIR", dir.path("regulator")).ok();
    assert!(inspect().stdout.contains("spin"), "a trusted cache must be used");
    let paths = [(dir.path("regulator/compiled"), 0o1777), (dir.path("regulator"), 0o757), (planted_file, 0o666)];
    for (path, mode) in paths {
        std::fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
        let ran = inspect().says(&format!("{} is writable by other users (mode {mode:o})", path.display()));
        assert!(ran.stdout.contains("adjust") && !ran.stdout.contains("spin"), "{}", ran.stdout);
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o700)).unwrap();
    }
}

#[test]
fn build_cache_that_other_users_can_write_is_rejected() {
    let dir = Dir::new();
    dir.write("cache/placeholder", "").write("plugin.py", "");
    std::fs::set_permissions(dir.path("cache"), PermissionsExt::from_mode(0o777)).unwrap();
    let ran = dir.eddy("plugin inspect plugin.py").env("EDDY_CACHE_DIR", dir.path("cache")).run();
    ran.exits(2).says("writable by other users").says("EDDY_CACHE_DIR");
}

#[cfg(target_os = "linux")]
#[test]
fn cache_on_a_noexec_mount_works() {
    let dir = Dir::new();
    dir.write("cache/placeholder", "");
    copy_built_plugin(&dir, "plugins", "regulator");
    // The first run compiles the plugin, and the second finds it in the cache.
    let script = r#"mount -t tmpfs -o noexec,mode=700 tmpfs cache && "$@" && "$@" && ls cache/compiled"#;
    let mut command = std::process::Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh", env!("CARGO_BIN_EXE_eddy")]);
    let ran = dir.eddy("plugin inspect regulator.wasm").env("EDDY_CACHE_DIR", dir.path("cache")).under(command).ok();
    assert!(ran.stdout.contains("adjust") && ran.stdout.contains(".cwasm"), "{}", ran.stdout);
}
