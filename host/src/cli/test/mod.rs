//! `eddy test`.

mod cases;
mod compare;
mod exact_json;
mod mock_connectors;
mod mock_service;
mod test_run;
mod timeline;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{anyhow, ensure};

use self::cases::{Case, read_cases};
use self::test_run::TestRun;
use self::timeline::ManualClockEngine;
use super::engine::Engine;
use super::job_file::JobArgs;
use super::watch::{self, WatchedFiles};
use super::{print, usage_error};
use crate::runtime::{JobRunner, RunOptions};

/// Run a job's test cases, with no real sources, sinks or services
#[derive(clap::Args)]
#[command(after_help = "The cases of job.toml are in job.test.toml.

Examples:
  eddy test job.toml
  eddy test job.toml --watch
  eddy test job.toml timeout")]
pub(super) struct TestArgs {
    #[command(flatten)]
    job: JobArgs,
    /// Run only the cases whose name contains this
    #[arg(default_value = "", hide_default_value = true)]
    word: String,
    /// Run again whenever the job, its cases, their files or a plugin's source changes
    #[arg(long)]
    watch: bool,
}

pub(super) fn run(args: TestArgs) -> anyhow::Result<()> {
    if args.watch {
        watch::supervise(&args.job, &|job_args| list_watched_files(job_args, &args.word))?;
    }
    // A missing or broken job is the first thing to hear of.
    args.job.read()?;
    let file = get_cases_path(&args.job);
    let mut cases = read_cases(&file).map_err(usage_error)?;
    cases.retain(|case| case.name.contains(&args.word));
    if cases.is_empty() {
        return Err(usage_error(anyhow!("{} has no case whose name contains {:?}", file.display(), args.word)));
    }
    let (engine, manual_clock_engine) = (Engine::start(None)?, ManualClockEngine::start()?);
    let mut failed = 0;
    for case in &cases {
        let in_case = |error: anyhow::Error| usage_error(error.context(format!("in the case {:?}", case.name)));
        let test_run = TestRun::prepare(&args.job, case).map_err(in_case)?;
        let failures = perform(test_run, case, &engine, &manual_clock_engine)?;
        failed += usize::from(!failures.is_empty());
        print(format!("{} {}\n", if failures.is_empty() { "ok  " } else { "FAIL" }, case.name))?;
        failures.lines().try_for_each(|line| print(format!("    {line}\n")))?;
    }
    print(format!("{} passed, {failed} failed\n", cases.len() - failed))?;
    ensure!(failed == 0, "{failed} of {} cases failed", cases.len());
    Ok(())
}

fn get_cases_path(args: &JobArgs) -> PathBuf {
    args.job.with_extension("test.toml")
}

fn list_watched_files(args: &JobArgs, word: &str) -> WatchedFiles {
    let (mut files, cases_path) = (WatchedFiles::default(), get_cases_path(args));
    files.add_path(args.job.clone());
    for case in read_cases(&cases_path).iter().flatten().filter(|case| case.name.contains(word)) {
        if let Some((document, _)) = files.add_job(&args.job, &[&args.assignments[..], &case.set].concat()) {
            case.list_files().for_each(|path| files.add_path(document.resolve(path)));
        }
    }
    files.add_path(cases_path);
    files
}

/// Returns what went against the case, which is nothing if it passed.
fn perform(
    test_run: TestRun,
    case: &Case,
    engine: &Engine,
    manual_clock_engine: &ManualClockEngine,
) -> anyhow::Result<String> {
    let (TestRun { compiled_job, observer, timeline }, options) = (test_run, RunOptions::default());
    let outcome = match timeline {
        Some(timeline) => manual_clock_engine.run_timeline(compiled_job, timeline)?,
        None => JobRunner::new(Arc::new(compiled_job), &options, &engine.process_context, &engine.workers)?.run(),
    };
    Ok(match (outcome.map_err(|error| format!("{error:#}")), &case.fails) {
        (Ok(_), None) => observer.describe_failures(case),
        (Ok(_), Some(expected_cause)) => format!("the job should have failed with {expected_cause:?}"),
        (Err(cause), Some(expected_cause)) if cause.contains(expected_cause) => observer.unanswered(),
        (Err(cause), _) => format!("{}the job failed: {cause}", observer.unanswered()),
    })
}
