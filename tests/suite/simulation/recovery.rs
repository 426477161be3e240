//! A job that loses power, at any step of any checkpoint, ends as one that does not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use eddy_host::checkpoint::OperatorIdentity;
use eddy_host::connectors::api::context::{ConnectorContext, Continuity};
use eddy_host::connectors::api::sink::{
    CommitMode, Encoder, PreviousOutput, Protocol, Sink, SinkWriter, WriteBatch, WriteResult,
};
use eddy_host::formats::{Format, Schema};
use eddy_host::io::retry::ConnectorError;
use futures_util::future::BoxFuture;

use super::service::Service;
use super::{Simulation, compile_job, generate_failure_points, list_seeds};
use crate::harness::{json_lines, readings, regulated};

const EXACT_LOOP: &str = r#"
plugins.regulator = "plugins/regulator"
sources.in = { type = "stdin", key = "id" }
steps.adjust = { type = "process", inputs = ["in"], function = "regulator.adjust" }
sinks.out = { type = "file", inputs = ["adjust"], path = "out.jsonl" }
sinks.parts = { type = "file", inputs = ["adjust"], path = "parts.csv", roll.max_bytes = 400, buffer.max_rows = 3 }
sinks.service = { type = "discard", inputs = ["adjust"] }
sinks.rejects = { type = "file", inputs = ["service.errors"], path = "rejects.jsonl" }

[feedback.band]
from = "adjust"
when = { function = "regulator.out_of_band", config = { low = 60.0, high = 70.0 } }
convert = { function = "regulator.to_control", config = { high = 70.0 } }
to = "adjust"
"#;

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    None,
    SendsBeforeCheckpoint,
    NeverSyncs,
}

fn create_exact_loop(seed: u64, bug: Bug) -> (Simulation, Service) {
    let max_in_flight = 3.try_into().unwrap();
    let commit_mode = match bug {
        Bug::SendsBeforeCheckpoint => CommitMode::Immediate { max_in_flight },
        _ if seed.is_multiple_of(2) => CommitMode::PreparedWriteAhead,
        _ => CommitMode::WriteAhead { max_in_flight },
    };
    let (mut compiled_job, service) = (compile_job(EXACT_LOOP), Service::new(commit_mode));
    for (&id, sink) in &mut compiled_job.sinks {
        match compiled_job.plan.nodes[id].name.as_str() {
            "service" => *sink = Arc::new(service.clone()),
            "out" if bug == Bug::NeverSyncs => *sink = Arc::new(NeverSyncs(sink.clone())),
            _ => {}
        }
    }
    let lines: Vec<_> = readings(24, 3, 1).lines().map(str::to_owned).collect();
    (Simulation::with_one_source(compiled_job, &lines, !seed.is_multiple_of(3), seed), service)
}

/// The output files, what the service stored, and the number of disk operations.
fn run_exact_loop(
    seed: u64,
    failures: &[usize],
    bug: Bug,
) -> anyhow::Result<(BTreeMap<String, String>, Vec<String>, usize)> {
    let (mut simulation, service) = create_exact_loop(seed, bug);
    simulation.run(failures)?;
    Ok((read_output_files(&simulation)?, service.rows(), simulation.disk.operations()))
}

fn read_output_files(simulation: &Simulation) -> anyhow::Result<BTreeMap<String, String>> {
    // A stop ends a part early, so parts are compared as one.
    let mut files = simulation.read_outputs();
    let parts: Vec<_> = files.extract_if(.., |name, _| name.starts_with("parts-")).map(|(_, part)| part).collect();
    anyhow::ensure!(parts.len() > 2 && parts.iter().all(|part| part.len() <= 400), "the parts are not cut by size");
    let rows: Option<String> = parts.iter().map(|part| part.strip_prefix("id,seq,value,factor\n")).collect();
    files.insert("parts".to_owned(), rows.expect("each part has the header"));
    Ok(files)
}

fn is_exact(seed: u64, failures: &[usize], bug: Bug) -> bool {
    static UNBROKEN: std::sync::LazyLock<(BTreeMap<String, String>, Vec<String>, usize)> =
        std::sync::LazyLock::new(|| run_exact_loop(1, &[], Bug::None).unwrap());
    let (files, rows, _) = &*UNBROKEN;
    assert_eq!(rows.len() + files["rejects.jsonl"].lines().count(), 24);
    assert!(rows.len() < 24 && files["parts"].lines().count() == 24);
    match run_exact_loop(seed, failures, bug) {
        Ok(found) => (&found.0, &found.1) == (files, rows),
        Err(error) if bug == Bug::None => panic!("seed {seed}, failures {failures:?}: {error:#}"),
        Err(_) => false,
    }
}

#[test]
fn a_crash_at_every_step_changes_nothing() {
    for seed in list_seeds(6) {
        let operations = run_exact_loop(seed, &[], Bug::None).unwrap().2;
        (0..operations).for_each(|step| assert!(is_exact(seed, &[step], Bug::None), "seed {seed}, step {step}"));
    }
}

#[test]
fn repeated_crashes_and_stops_change_nothing() {
    for seed in list_seeds(2000) {
        assert!(
            is_exact(seed, &generate_failure_points(&mut fastrand::Rng::with_seed(seed)), Bug::None),
            "seed {seed}"
        );
    }
}

#[test]
fn going_back_to_savepoints_keeps_files_exact_and_loses_no_row() {
    let (expected_files, expected_rows, _) = run_exact_loop(1, &[], Bug::None).unwrap();
    let (mut restore_count, mut repeated_row_count) = (0, 0);
    for seed in list_seeds(600) {
        let ((mut simulation, service), random) =
            (create_exact_loop(seed, Bug::None), &mut fastrand::Rng::with_seed(seed));
        simulation.enable_savepoints();
        // Early failures interrupt a restore, and late ones let the job get past its savepoints.
        let failure_points: Vec<_> = (0..6).map(|index| random.usize(..[250, 40][index % 2])).collect();
        let files = simulation.run(&failure_points).and_then(|()| read_output_files(&simulation));
        assert_eq!(files.unwrap_or_else(|error| panic!("seed {seed}: {error:#}")), expected_files, "seed {seed}");
        let rows = service.rows();
        assert_eq!(BTreeSet::from_iter(&rows), BTreeSet::from_iter(&expected_rows), "seed {seed}");
        restore_count += simulation.savepoints.unwrap().restore_count;
        repeated_row_count += rows.len() - expected_rows.len();
    }
    assert!(restore_count > 0 && repeated_row_count > 0);
}

#[test]
fn planted_bugs_are_caught() {
    for bug in [Bug::SendsBeforeCheckpoint, Bug::NeverSyncs] {
        assert!((0..200).any(|seed| !is_exact(
            seed,
            &generate_failure_points(&mut fastrand::Rng::with_seed(seed)),
            bug
        )));
    }
}

#[test]
fn a_hot_key_matches_the_sequential_loop() {
    let job = EXACT_LOOP.replace("60.0", "40.0").replace("70.0", "100.0");
    for seed in list_seeds(20) {
        let input = readings(300, 1 + seed as usize % 3, seed);
        let mut simulation = Simulation::with_one_source(
            compile_job(&job),
            &input.lines().map(str::to_owned).collect::<Vec<_>>(),
            true,
            seed,
        );
        simulation.run(&[]).unwrap();
        assert_eq!(json_lines(&simulation.read_outputs()["out.jsonl"]), regulated(&input), "seed {seed}");
    }
}

#[test]
fn each_eventual_control_is_applied_once() {
    let job = r#"
        plugins.graphs = "tests/plugins/graphs"
        sources.in = { type = "stdin", key = "id" }
        steps.count = { type = "process", inputs = ["in"], function = "graphs.counter" }
        feedback.round = { from = "count", when = "graphs.has_laps", convert = "graphs.hop", to = "count", delivery = "eventual" }
        sinks.out = { type = "file", inputs = ["count"], path = "out.jsonl" }
    "#;
    let lines: Vec<_> = (0..8).map(|id| format!(r#"{{"id":{id},"laps":4}}"#)).collect();
    let expected: Vec<_> =
        (0..8).flat_map(|id| (0..=4).map(move |laps| format!(r#"{{"id":{id},"laps":{laps},"copies":1}}"#))).collect();
    for seed in list_seeds(1000) {
        let mut simulation = Simulation::with_one_source(compile_job(job), &lines, !seed.is_multiple_of(3), seed);
        simulation
            .run(&generate_failure_points(&mut fastrand::Rng::with_seed(seed)))
            .unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        let mut found: Vec<_> = simulation.read_outputs()["out.jsonl"].lines().map(str::to_owned).collect();
        found.sort();
        assert_eq!(found, expected, "seed {seed}");
    }
}

/// A sink with a planted bug: it lets a checkpoint count rows that are not yet synced.
struct NeverSyncs<T: ?Sized>(Arc<T>);

impl Sink for NeverSyncs<dyn Sink> {
    fn identity(&self) -> OperatorIdentity {
        self.0.identity()
    }

    fn protocol(&self) -> Protocol {
        self.0.protocol()
    }

    fn check_continuity(&self, left: PreviousOutput, site: &ConnectorContext) -> anyhow::Result<Continuity> {
        self.0.check_continuity(left, site)
    }

    fn create_initial_committable(
        &self,
        previous: Option<PreviousOutput>,
        site: &ConnectorContext,
    ) -> anyhow::Result<Vec<u8>> {
        self.0.create_initial_committable(previous, site)
    }

    fn open(
        &self,
        mark: &[u8],
        row_types: &[Arc<Schema>],
        site: &ConnectorContext,
    ) -> anyhow::Result<Arc<dyn SinkWriter>> {
        Ok(Arc::new(NeverSyncs(self.0.open(mark, row_types, site)?)))
    }
}

impl SinkWriter for NeverSyncs<dyn SinkWriter> {
    fn encoder(&self, format: &Format) -> Encoder<'_> {
        self.0.encoder(format)
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        self.0.send(write_batches)
    }
}
