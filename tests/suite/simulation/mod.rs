//! Drives the real pipeline, operators, plugins and checkpoints on one thread, in an order that a seed chooses,
//! on a disk that loses power. `SEED=n` repeats one case, and `SEED_COUNT=n` sets the number of cases.

mod disk;
mod driver;
mod graphs;
mod lookups;
mod loops;
mod recovery;
mod savepoints;
mod service;
mod source;
mod state_table;
mod windows;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use eddy_host::config::{Diagnostics, Document, ValidationErrors};
use eddy_host::functions::wasm::{Plugin, Sandbox};
use eddy_host::runtime::CompiledJob;
use eddy_host::{config, toolchain};

use self::driver::Simulation;

fn list_seeds(default_count: u64) -> Range<u64> {
    let read_number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    read_number("SEED").map_or_else(|| 0..read_number("SEED_COUNT").unwrap_or(default_count), |seed| seed..seed + 1)
}

fn load_plugin(path: &str) -> anyhow::Result<Arc<Plugin>> {
    static SANDBOX: LazyLock<Sandbox> =
        LazyLock::new(|| Sandbox::new(toolchain::cache_dir().unwrap().join("compiled")).unwrap());
    static LOADED: LazyLock<Mutex<HashMap<String, Arc<Plugin>>>> = LazyLock::new(Mutex::default);
    let load = || SANDBOX.load_file(&toolchain::build_if_stale(&crate::harness::repo().join(path)).unwrap()).unwrap();
    Ok(LOADED.lock().unwrap().entry(path.to_owned()).or_insert_with(load).clone())
}

/// Validates `job` as `eddy check` does. Plugins are named by their path in the repository.
fn check_job(job: &str) -> Result<CompiledJob, ValidationErrors> {
    let root = config::Setting::parse(job).unwrap();
    let document = Document { file: "job.toml".into(), dir: "/simulated".into(), root };
    CompiledJob::check(document, Diagnostics::default(), &|_, path| load_plugin(path))
}

fn compile_job(job: &str) -> CompiledJob {
    check_job(job).unwrap_or_else(|errors| panic!("{errors}\n{job}"))
}

/// Returns an argument for [`Simulation::run`].
fn generate_failure_points(random: &mut fastrand::Rng) -> Vec<usize> {
    (0..random.usize(1..4)).map(|_| random.usize(..90)).collect()
}
