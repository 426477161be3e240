//! A loop that its plugin runs as a chain is indistinguishable from one that the host runs.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::ensure;
use eddy_host::metrics::tap::{TapEvent, TapKind};
use eddy_host::runtime::{CompiledJob, Pipeline, Report, TapRequest};
use fastrand::Rng;

use super::case::{Case, NodeKind};
use super::checks::{Files, check_against_model, check_seeds, compare_bytes};
use super::generator::Profile;
use crate::simulation::{compile_job, list_seeds};

const SEED_COUNT: u64 = 200;

struct Observation {
    files: Option<Files>,
    /// For each start and node: its name, and its counts of inputs, outputs, errors and controls.
    counts: Vec<(String, [u64; 4])>,
    chained_count: u64,
    tap_records: Vec<String>,
}

/// Simulates `case` with a tap on key `tapped_key` of its process step, if there is such a key.
fn observe_case(
    case: &Case,
    compiled_job: CompiledJob,
    has_failures: bool,
    tapped_key: Option<u8>,
    random: &mut Rng,
) -> anyhow::Result<Observation> {
    let node = case.get_name(case.nodes.iter().position(|node| node.is_stateful()).unwrap());
    let (reader, mut samples) = tokio::sync::mpsc::channel(100_000);
    let tap =
        tapped_key.map(|key| TapRequest { node, key: Some(key.to_string().into()), per_second: u32::MAX, reader });
    let pipelines = Rc::new(RefCell::new(Vec::new()));
    let started_pipelines = pipelines.clone();
    let on_start = move |pipeline: &Arc<Pipeline>| {
        assert!(tap.as_ref().is_none_or(|tap| pipeline.observer.add_tap(tap)));
        started_pipelines.borrow_mut().push(pipeline.clone());
    };
    let files = check_against_model(case, compiled_job, has_failures, Box::new(on_start), random)?;
    let nodes: Vec<_> = pipelines.take().iter().flat_map(|pipeline| Report::new(pipeline, 1.0).nodes).collect();
    // A state is sampled once for each superstep, so those samples depend on batch sizes.
    let events = std::iter::from_fn(|| samples.try_recv().ok()).map(TapEvent::from);
    let mut events: Vec<_> = events.filter(|event| event.kind != TapKind::State).collect();
    // Errors are sampled when their micro-batch completes, so they are ordered only among themselves.
    events.sort_by_key(|event| event.kind == TapKind::Error);
    Ok(Observation {
        files,
        chained_count: nodes.iter().map(|node| node.chained).sum(),
        counts: nodes
            .into_iter()
            .map(|node| (node.name, [node.counts.input, node.counts.out, node.counts.errors, node.counts.controls]))
            .collect(),
        tap_records: events.iter().map(|event| serde_json::to_string(event).unwrap()).collect(),
    })
}

/// Returns whether any record was chained.
fn compare_with_unchained(case: &Case, compiled_job: CompiledJob, random: &mut Rng) -> anyhow::Result<bool> {
    let mut unchained_case = case.clone();
    for node in &mut unchained_case.nodes {
        if let NodeKind::Feedback(feedback) = &mut node.kind {
            feedback.prevents_chaining = true;
        }
    }
    let (has_failures, tapped_key) = (random.u8(..3) == 0, random.bool().then(|| random.u8(..3)));
    let unchained =
        observe_case(&unchained_case, compile_job(&unchained_case.format_job()), false, tapped_key, random)?;
    let chained = observe_case(case, compiled_job, has_failures, tapped_key, random)?;
    ensure!(unchained.chained_count == 0, "a loop with a low `max_bytes` was chained");
    compare_bytes(&unchained.files, &chained.files)?;
    // A restart counts and samples some records again, and a job that fails has run past the failing record.
    if !has_failures && chained.files.is_some() {
        let (expected, actual) = (&unchained.counts, &chained.counts);
        ensure!(expected == actual, "the counts differ: expected {expected:?}, found {actual:?}");
        let (expected, actual) = (&unchained.tap_records, &chained.tap_records);
        ensure!(expected == actual, "the taps differ: expected {expected:?}, found {actual:?}");
    }
    Ok(chained.chained_count > 0)
}

#[test]
fn chained_loops_match_unchained_loops() {
    let chained_case_count = Cell::new(0);
    check_seeds(Profile::ChainedLoop, SEED_COUNT, |case, compiled_job, random| {
        let was_chained = compare_with_unchained(case, compiled_job, random)?;
        chained_case_count.set(chained_case_count.get() + usize::from(was_chained));
        Ok(())
    });
    let (chained_case_count, case_count) = (chained_case_count.get(), list_seeds(SEED_COUNT).count());
    assert!(chained_case_count >= case_count / 2, "only {chained_case_count} of {case_count} cases were chained");
}
