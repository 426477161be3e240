//! Random graphs of every kind of node. Deterministic ones must match a record-at-a-time model, and the others must
//! keep invariants.

macro_rules! data_type {
    ($definition:item) => {
        #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
        $definition
    };
}

mod case;
mod chaining;
mod checks;
mod generator;
mod invariants;
#[path = "../../../plugins/graphs/src/logic.rs"]
mod logic;
mod model;

use std::cell::Cell;

use anyhow::Context;
use eddy_host::runtime::CompiledJob;
use fastrand::Rng;
use serde_json::Value as JsonValue;

use self::case::{Case, ConvertFunction, NodeKind};
use self::checks::{check_against_model, check_seeds, compare_bytes, compare_rows, simulate_case};
use self::generator::{Profile, generate_case};
use self::invariants::check_invariants;
use self::model::predict_output;
use super::source::InputLine;
use super::{compile_job, list_seeds};
use crate::harness::Dir;

/// Returns a case that must give the same bytes: its tables are in another order, and convert steps may replace its
/// lookups.
fn generate_equivalent_case(case: &Case, random: &mut Rng) -> Case {
    let mut reordered = case.clone();
    // The order of loop members, and of the feedback nodes of one step, is significant.
    let is_fixed = |index: usize| case.nodes[index].get_feedback().is_some() || case.is_in_loop(index);
    let (fixed, movable): (Vec<_>, Vec<_>) = case.table_order.iter().partition(|&&index| is_fixed(index));
    reordered.table_order = fixed;
    for index in movable {
        reordered.table_order.insert(random.usize(..=reordered.table_order.len()), index);
    }
    if !case.nodes.iter().any(|node| node.is_lookup()) || random.bool() {
        return reordered;
    }
    let mut converted = reordered.clone();
    for node in converted.nodes.iter_mut().filter(|node| node.is_lookup() && !node.has_key) {
        node.kind = NodeKind::Convert(Some(ConvertFunction::Mix));
    }
    // A lookup delays the stages behind it, which can reorder the firings of parallel stages.
    if case.runs.len() == 1 && predict_output(&converted) == predict_output(case) { converted } else { reordered }
}

fn check_deterministic_case(case: &Case, compiled_job: CompiledJob, random: &mut Rng) -> anyhow::Result<()> {
    let equivalent = generate_equivalent_case(case, random);
    let count_lookups = |case: &Case| case.nodes.iter().filter(|node| node.is_lookup()).count();
    let expected =
        check_against_model(&equivalent, compile_job(&equivalent.format_job()), false, Box::new(|_| {}), random)?;
    let has_failures = random.u8(..5) > 0;
    let has_other_lookups = count_lookups(&equivalent) != count_lookups(case);
    let context =
        format!("second simulation (power failures: {has_failures}, lookups replace converts: {has_other_lookups})");
    check_against_model(case, compiled_job, has_failures, Box::new(|_| {}), random)
        .and_then(|actual| compare_bytes(&expected, &actual))
        .context(context)
}

fn check_nondeterministic_case(case: &Case, compiled_job: CompiledJob, random: &mut Rng) -> anyhow::Result<()> {
    check_invariants(case, &simulate_case(case, compiled_job, random.bool(), Box::new(|_| {}), random)?.files)
}

#[test]
fn deterministic_graphs_match_the_model() {
    check_seeds(Profile::Deterministic, 2000, check_deterministic_case);
}

#[test]
fn graphs_with_joins_and_deduplication_match_the_model() {
    const SEED_COUNT: u64 = 60;
    let looped_case_count = Cell::new(0);
    check_seeds(Profile::Joins, SEED_COUNT, |case, compiled_job, random| {
        let has_join_in_loop = (0..case.nodes.len()).any(|index| case.nodes[index].is_join() && case.is_in_loop(index));
        looped_case_count.set(looped_case_count.get() + usize::from(has_join_in_loop));
        check_deterministic_case(case, compiled_job, random)
    });
    let (looped_case_count, case_count) = (looped_case_count.get(), list_seeds(SEED_COUNT).count());
    assert!(
        looped_case_count >= case_count / 40,
        "only {looped_case_count} of {case_count} cases have a join in a loop"
    );
}

#[test]
fn nondeterministic_graphs_keep_their_invariants() {
    check_seeds(Profile::Nondeterministic, 500, check_nondeterministic_case);
}

/// With large batches, one key's rows are executed speculatively or chained, across many controls.
#[test]
fn a_hot_key_matches_the_model() {
    for seed in list_seeds(15) {
        let random = &mut Rng::with_seed(seed);
        let (mut case, _) = generate_case(Profile::SingleLoop, random);
        for node in &mut case.nodes {
            node.settings.state_count = [1, 10, 60, 400, u32::MAX][seed as usize % 5];
        }
        let generate_line = |millis| {
            let (group, value) = (random.u32(..40).saturating_sub(36), random.u32(..));
            let text = format!(r#"{{"group":{group},"millis":{millis},"value":{value},"weight":0}}"#);
            (0, InputLine { split_index: 0, text })
        };
        case.runs = vec![(0..5000).map(generate_line).collect()];
        let job = case
            .format_job()
            .replace("tests/plugins", "${TEST_PLUGINS}")
            .replace("input/0.jsonl\"", "split0\", format = \"jsonl\"");
        let directory = Dir::with_job(&job);
        directory.write("split0", case.runs[0].iter().map(|(_, line)| format!("{}\n", line.text)).collect::<String>());
        directory.eddy("run job.toml --batch-size 1500").ok();
        let path_prefix = directory.path("");
        compare_rows(&case, &predict_output(&case), |name| {
            directory.read(name).replace(path_prefix.to_str().unwrap(), "")
        })
        .unwrap_or_else(|error| panic!("seed {seed}: {error:#}\n{job}"));
    }
}
