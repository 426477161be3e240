//! Simulates cases, and compares their output with the model's and with each other's.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use eddy_host::runtime::CompiledJob;
use fastrand::Rng;
use serde_json::Value as JsonValue;

use super::case::{Case, NodeKind};
use super::generator::{Profile, generate_case};
use super::invariants::expects_no_late_records;
use super::model::{Prediction, predict_output};
use crate::harness::json_lines;
use crate::simulation::driver::StartCallback;
use crate::simulation::source::{SimulatedSource, SourceMode};
use crate::simulation::{Simulation, generate_failure_points, list_seeds};

pub type Files = BTreeMap<String, String>;

pub struct SimulationResult {
    pub files: Files,
    /// Whether the run after an append read the earlier input again.
    has_started_over: bool,
}

pub fn simulate_case(
    case: &Case,
    compiled_job: CompiledJob,
    has_failures: bool,
    on_start: StartCallback,
    random: &mut Rng,
) -> anyhow::Result<SimulationResult> {
    let mut sources = BTreeMap::new();
    for (index, node) in case.nodes.iter().enumerate() {
        if let NodeKind::Source { mode, announcement } = node.kind {
            let name = case.get_name(index);
            sources.insert(name.clone(), (index, Arc::new(SimulatedSource::new(&name, mode, announcement))));
        }
    }
    let mut simulation = Simulation::new(compiled_job, |name| sources[name].1.clone(), random.u64(..));
    simulation.on_start = on_start;
    if has_failures && random.u8(..4) == 0 {
        simulation.enable_savepoints();
    }
    for lines in &case.runs {
        for (index, source) in sources.values() {
            source.append_lines(lines.iter().filter(|line| line.0 == *index).map(|(_, line)| line.clone()));
        }
        simulation.run(&if has_failures { generate_failure_points(random) } else { Vec::new() })?;
    }
    let has_started_over = sources.values().any(|(_, source)| source.has_reread_input());
    Ok(SimulationResult { files: simulation.read_outputs(), has_started_over })
}

/// Whether `actual` has every field of `expected`, with the same value.
fn matches_fields(expected: &JsonValue, actual: &JsonValue) -> bool {
    match expected {
        JsonValue::Object(fields) => fields.iter().all(|(name, value)| matches_fields(value, &actual[name])),
        scalar => scalar == actual,
    }
}

pub fn compare_rows(case: &Case, prediction: &Prediction, read_file: impl Fn(&str) -> String) -> anyhow::Result<()> {
    for (&sink, expected_rows) in &prediction.rows {
        let file = case.get_output_file(sink);
        let actual_rows = json_lines(&read_file(&file));
        for index in 0..expected_rows.len().max(actual_rows.len()) {
            let expected = expected_rows.get(index).map_or(&JsonValue::Null, |row| row);
            let actual = actual_rows.get(index).unwrap_or(&JsonValue::Null);
            ensure!(
                matches_fields(expected, actual),
                "row {index} of {file} differs from the model: expected {expected}, found {actual}"
            );
        }
    }
    Ok(())
}

/// Simulates `case` and compares the result with the model. Returns `None` if the job fails as the model predicts.
pub fn check_against_model(
    case: &Case,
    compiled_job: CompiledJob,
    has_failures: bool,
    on_start: StartCallback,
    random: &mut Rng,
) -> anyhow::Result<Option<Files>> {
    let incremental = predict_output(case);
    let from_scratch =
        (case.runs.len() > 1).then(|| predict_output(&Case { runs: vec![case.runs.concat()], ..case.clone() }));
    let SimulationResult { files, has_started_over } =
        match simulate_case(case, compiled_job, has_failures, on_start, random) {
            Ok(result) => result,
            Err(error) => {
                let mut failing_nodes =
                    from_scratch.iter().chain([&incremental]).flat_map(|prediction| &prediction.failing_nodes);
                let is_expected = failing_nodes
                    .any(|&node| error.to_string().starts_with(&format!("`{}` failed on", case.get_name(node))));
                return if is_expected { Ok(None) } else { Err(error) };
            }
        };
    let is_retained = |mode| mode == SourceMode::Bounded { retains_history: true };
    let can_start_over =
        case.nodes.iter().all(|node| !matches!(node.kind, NodeKind::Source { mode, .. } if !is_retained(mode)));
    let must_start_over = can_start_over && incremental.has_fired_before_append;
    let prediction = from_scratch.filter(|_| has_started_over || must_start_over).unwrap_or(incremental);
    ensure!(prediction.failing_nodes.is_empty(), "the job did not fail at the nodes {:?}", prediction.failing_nodes);
    compare_rows(case, &prediction, |name| files.get(name).cloned().unwrap_or_default())?;
    if let Some(&window) = prediction.late_counts.keys().find(|&&window| expects_no_late_records(case, window)) {
        bail!("sorted records are late at {}", case.get_name(window));
    }
    Ok(Some(files))
}

/// Checks a case for each seed. On failure it lists the failing seeds, and shows the first with a minimized input.
pub fn check_seeds(
    profile: Profile,
    default_count: u64,
    check_case: impl Fn(&Case, CompiledJob, &mut Rng) -> anyhow::Result<()>,
) {
    const MAX_FAILURE_COUNT: usize = 40;
    let run_check = |case: &Case, compiled_job: &CompiledJob, seed: u64| {
        let result =
            catch_unwind(AssertUnwindSafe(|| check_case(case, compiled_job.clone(), &mut Rng::with_seed(!seed))));
        result.unwrap_or_else(|panic| Err(anyhow!("panic: {:?}", panic.downcast_ref::<String>())))
    };
    let find_failure = |seed| {
        let (case, compiled_job) = generate_case(profile, &mut Rng::with_seed(seed));
        let error = run_check(&case, &compiled_job, seed).err()?;
        eprintln!("seed {seed}: {error:#}");
        Some((seed, case, compiled_job, error))
    };
    let failures: Vec<_> = list_seeds(default_count).filter_map(find_failure).take(MAX_FAILURE_COUNT).collect();
    let failing_seeds: Vec<_> = failures.iter().map(|(seed, ..)| *seed).collect();
    let Some((seed, mut case, compiled_job, mut error)) = failures.into_iter().next() else { return };
    for run_index in 0..case.runs.len() {
        for line_index in (0..case.runs[run_index].len()).rev() {
            let mut smaller = case.clone();
            smaller.runs[run_index].remove(line_index);
            if let Err(smaller_error) = run_check(&smaller, &compiled_job, seed) {
                (case, error) = (smaller, smaller_error);
            }
        }
    }
    panic!("failing seeds: {failing_seeds:?}\nseed {seed}, minimized: {error:#}\n{}", case.describe());
}

pub fn compare_bytes(expected: &Option<Files>, actual: &Option<Files>) -> anyhow::Result<()> {
    let (Some(expected), Some(actual)) = (expected, actual) else {
        ensure!(expected == actual, "the job failed in only one of two simulations");
        return Ok(());
    };
    let mut line_pairs =
        expected.values().flat_map(|file| file.lines()).zip(actual.values().flat_map(|file| file.lines()));
    ensure!(expected == actual, "the bytes differ: {:?}", line_pairs.find(|(expected, actual)| expected != actual));
    Ok(())
}
