//! Python and TypeScript plugins, which are snapshots of an interpreter that all of them share.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use eddy_host::functions::wasm::{Sandbox, memory_image};
use eddy_host::toolchain;
use wasm_encoder::{ConstExpr, CoreTypeSection, DataSection, MemorySection, MemoryType, ModuleType};

use super::{format_python_plugin, format_typescript_plugin, run_step};
use crate::harness::Dir;

struct Observation {
    output: String,
    was_built: bool,
    /// The cached native code that the process had mapped.
    code_files: BTreeSet<String>,
}

fn observe_job(dir: &Dir) -> Observation {
    let mut job = dir.eddy("run job.toml").spawn();
    job.send("10\n");
    job.until("the first output", |job| job.stdout().ends_with('\n'));
    let maps = fs::read_to_string(format!("/proc/{}/maps", job.child.id())).unwrap();
    let code_files = maps.lines().filter(|line| line.ends_with(".cwasm")).filter_map(|line| line.rsplit('/').next());
    let code_files = code_files.map(str::to_owned).collect();
    let ran = job.finish().ok();
    Observation { output: ran.stdout, was_built: ran.stderr.contains("Building"), code_files }
}

fn check_edit_cycle(file_name: &str, format_plugin: fn(&str, &str) -> String) {
    let dir = Dir::with_job(&format!(
        r#"
        plugins.p = "{file_name}"
        sources.in = {{ type = "stdin" }}
        steps.step = {{ type = "convert", inputs = ["in"], function = "p.step" }}
        sinks.out = {{ type = "stdout", inputs = ["step"] }}
        "#
    ));
    dir.write(file_name, format_plugin("", "n * 2"));
    // The first build of all may compile the interpreter, which takes longer than `until` waits.
    dir.eddy("check job.toml").ok();
    let first = observe_job(&dir);
    assert_eq!((&*first.output, first.was_built), ("20\n", false));

    let source = File::open(dir.path(file_name)).unwrap();
    source.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    let touched = observe_job(&dir);
    assert_eq!((touched.was_built, &touched.code_files), (false, &first.code_files));

    dir.write(file_name, format_plugin("", "n * 3"));
    let edited = observe_job(&dir);
    assert_eq!((&*edited.output, edited.was_built), ("30\n", true));
    let reused_files: Vec<_> = edited.code_files.intersection(&first.code_files).collect();
    assert!(matches!(reused_files[..], [name] if name.starts_with("shared-")), "{reused_files:?}");
    let new_files: Vec<_> = edited.code_files.difference(&first.code_files).collect();
    assert!(matches!(new_files[..], [name] if name.contains("-image-")), "{new_files:?}");

    let wasm = fs::read(toolchain::build_if_stale(&dir.path(file_name)).unwrap()).unwrap();
    wasmparser::Validator::new().validate_all(&wasm).expect("the plugin is a valid component as it is");
}

#[test]
fn python_edit_compiles_only_the_memory_image_and_touch_builds_nothing() {
    check_edit_cycle("rules.py", format_python_plugin);
}

#[test]
fn typescript_edit_compiles_only_the_memory_image_and_touch_builds_nothing() {
    check_edit_cycle("rules.ts", format_typescript_plugin);
}

/// The plugin prints `at build time` in module-level code, and its `step` prints `at run time` and is random.
fn check_module_level_code_runs_once(file_name: &str, source: String) {
    let dir = Dir::new();
    dir.write(file_name, source);
    let first = run_step(&dir, file_name, "1").ok().says("at build time").says("at run time");
    let second = run_step(&dir, file_name, "1").ok().says("at run time");
    assert!(!second.stderr.contains("at build time"), "{}", second.stderr);
    assert_ne!(first.stdout, second.stdout);
}

#[test]
fn python_snapshot_keeps_no_file_descriptors_or_random_state() {
    let prologue = "import random, sys
print('at build time', random.random(), len(open(__file__).read()))
print('and on stderr', file=sys.stderr)";
    let expression =
        "print('at run time', file=sys.stderr) or print(len(open(__file__).read())) or random.getrandbits(60)";
    check_module_level_code_runs_once("rules.py", format_python_plugin(prologue, expression));
}

#[test]
fn typescript_snapshot_has_top_level_await_and_keeps_no_random_state() {
    let prologue = "console.log(await Promise.resolve('at build time'), Math.random(), Date.now(), import.meta.url);";
    let expression = "(console.log('at run time', Date.now()), Math.floor(Math.random() * 2 ** 31))";
    check_module_level_code_runs_once("rules.ts", format_typescript_plugin(prologue, expression));
}

#[test]
fn source_files_include_the_imports_of_a_failed_build() {
    let dir = Dir::new();
    dir.write("rules.ts", format_typescript_plugin("import './broken.ts';\nimport './missing.ts';", "n"));
    dir.write("broken.ts", "const = 1;");
    run_step(&dir, "rules.ts", "1").exits(2);
    let source_files = toolchain::list_source_files(&dir.path("rules.ts")).unwrap();
    for name in ["rules.ts", "broken.ts", "missing.ts"] {
        assert!(source_files.iter().any(|path| path.ends_with(name)), "{name} is not in {source_files:?}");
    }
}

#[test]
fn damaged_memory_image_is_rejected() {
    let (mut memories, mut data, mut types) = (MemorySection::new(), DataSection::new(), CoreTypeSection::new());
    memories.memory(MemoryType { minimum: 1, ..memory_image::MEMORY_TYPE });
    data.active(0, &ConstExpr::i32_const(8), *b"data");
    types.ty().module(ModuleType::new().export(memory_image::MEMORY_EXPORT_NAME, memory_image::MEMORY_TYPE.into()));
    let mut component = memory_image::start_component(&memories, &data);
    component.section(&types);
    let wasm = component.finish();

    let dir = Dir::new();
    let sandbox = Sandbox::new(dir.path("compiled")).unwrap();
    let load_error = |wasm: &[u8]| sandbox.load(wasm).err().expect("it is not a plugin").to_string();
    assert!(load_error(&wasm).contains("eddy:plugin/functions is missing"));
    for index in 0..wasm.len() {
        load_error(&wasm[..index]);
        let mut damaged = wasm.clone();
        damaged[index] ^= 0xff;
        load_error(&damaged);
    }
}
