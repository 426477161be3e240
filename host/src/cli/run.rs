//! `eddy run` and `eddy replay`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Context, anyhow};

use super::engine::Engine;
use super::job_file::JobArgs;
use super::watch::{self, WatchedFiles};
use super::{progress, savepoint, serve, usage_error, watch_session};
use crate::checkpoint::parse_storage_url;
use crate::connectors::stdio::stdout::ReaderGone;
use crate::runtime::{
    CompiledJob, JobRunner, Outcome, Pipeline, Report, RestoreMode, RunOptions, SavepointError, dry_run_restore,
};
use crate::server::serve_metrics;

/// Run a job in this process, or resume it from its last checkpoint
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eddy run job.toml
  eddy run job.toml --set sources.readings.path=today.csv --fresh
  eddy run job.toml --watch
  tail -f app.log | eddy run filter.toml")]
pub(super) struct RunArgs {
    #[command(flatten)]
    running: Running,
    /// Discard the checkpoint, read all input again, and replace the files that the job wrote
    #[arg(long)]
    fresh: bool,
    /// Restore a savepoint, by name, path or URL. File sinks are truncated, and other sinks receive rows again
    #[arg(long, value_name = "SAVEPOINT", conflicts_with = "fresh", value_parser = savepoint::parse_reference)]
    from_savepoint: Option<String>,
    /// Validate the savepoint and print the effects of restoring it, without changing anything
    #[arg(long, requires = "from_savepoint")]
    dry_run: bool,
    /// Run again whenever the job, a plugin's source or a finite input changes
    #[arg(long, conflicts_with = "from_savepoint")]
    watch: bool,
}

/// Re-inject error records, each at the node where it failed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eddy replay job.toml rejects.jsonl")]
pub(super) struct ReplayArgs {
    #[command(flatten)]
    running: Running,
    /// A file of error records, or `-` for stdin. Those that have been replayed before are skipped
    errors: PathBuf,
}

#[derive(clap::Args)]
struct Running {
    #[command(flatten)]
    job: JobArgs,
    /// Threads that run plugins [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
    /// The maximum number of rows in a batch [default: adaptive]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// The checkpoint directory or object storage URL [default: .eddy/NAME beside the job]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Write the final summary to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz, with no token, on this address and port, or this port on loopback
    #[arg(long, value_name = "ADDR", value_parser = serve::parse_address)]
    metrics: Option<SocketAddr>,
}

pub(super) fn run(args: RunArgs) -> anyhow::Result<()> {
    if args.watch {
        watch::supervise(&args.running.job, &list_watched_files)?;
    }
    let restore_mode = if args.fresh { RestoreMode::Fresh } else { RestoreMode::Run };
    let options = RunOptions { restore_mode, savepoint: args.from_savepoint, ..RunOptions::default() };
    if !args.dry_run {
        return args.running.run(options);
    }
    let ((compiled_job, options), engine) = (args.running.prepare(options)?, Engine::start(Some(1))?);
    let dry_run = dry_run_restore(&compiled_job, &options, &[], &engine.process_context).map_err(usage_error)?;
    dry_run.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    tracing::info!("this was a dry run, so nothing was changed");
    Ok(())
}

fn list_watched_files(args: &JobArgs) -> WatchedFiles {
    let mut files = WatchedFiles::default();
    if let Some((document, job)) = files.add_job(&args.job, &args.assignments) {
        files.add_inputs(&document, job);
    }
    files
}

/// `path` is a file, or `-` for stdin.
pub(super) fn read_error_records(path: &Path) -> anyhow::Result<String> {
    let read = |file: &mut dyn std::io::Read| {
        std::io::read_to_string(encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file))
    };
    let lines = match path.to_str() {
        Some("-") => read(&mut std::io::stdin()),
        _ => std::fs::File::open(path).and_then(|mut file| read(&mut file)),
    };
    lines.with_context(|| format!("cannot read {}", path.display())).map_err(usage_error)
}

pub(super) fn replay(args: ReplayArgs) -> anyhow::Result<()> {
    let lines = read_error_records(&args.errors)?;
    args.running.run(RunOptions { restore_mode: RestoreMode::Continue, replay: Some(lines), ..RunOptions::default() })
}

impl Running {
    /// Compiles the job, and completes `options` from the arguments.
    fn prepare(&self, options: RunOptions) -> anyhow::Result<(Arc<CompiledJob>, RunOptions)> {
        let compiled_job = Arc::new(self.job.check()?);
        if options.savepoint.is_some() && compiled_job.job.cluster.is_some() {
            return Err(usage_error(SavepointError::Cluster.into()));
        }
        let absolute = |dir| parse_storage_url(dir).map_or_else(|| std::path::absolute(dir), |url| Ok(url.into()));
        let chosen = self.state_dir.as_deref().map(absolute).transpose()?;
        let state_dir = compiled_job
            .has_checkpoints()
            .then(|| chosen.unwrap_or_else(|| CompiledJob::state_dir(&compiled_job.document, &compiled_job.job)));
        Ok((compiled_job, RunOptions { state_dir, batch_size: self.batch_size.map(usize::from), ..options }))
    }

    fn run(self, options: RunOptions) -> anyhow::Result<()> {
        let (compiled_job, mut options) = self.prepare(options)?;
        watch_session::choose_restore_mode(&compiled_job, &mut options).map_err(usage_error)?;
        let began = Instant::now();
        let engine = Engine::start(self.workers)?;
        #[cfg(feature = "cluster")]
        if compiled_job.job.cluster.is_some() {
            return self.join_cluster(&compiled_job, &options, &engine);
        }

        let running = Arc::new(OnceLock::<Arc<Pipeline>>::new());
        let to_stop = running.clone();
        // A job that is still starting has read nothing, so there is nothing to drain.
        engine.on_signal(move || to_stop.get().map_or_else(|| std::process::exit(0), |pipeline| pipeline.stop()))?;
        let watched = running.clone();
        self.serve(
            move || watched.get().map(|pipeline| Report::new(pipeline, began.elapsed().as_secs_f64())),
            &engine,
        )?;
        let runner = JobRunner::new(compiled_job, &options, &engine.process_context, &engine.workers)?;
        let pipeline = running.get_or_init(|| runner.pipeline.clone());
        let bar = engine.process_context.io.spawn(progress::show(pipeline.clone(), began));
        let outcome = runner.run();
        bar.abort();
        _ = engine.process_context.io.block_on(bar);

        self.conclude(Report::new(pipeline, began.elapsed().as_secs_f64()), outcome)
    }

    #[cfg(feature = "cluster")]
    fn join_cluster(self, compiled_job: &CompiledJob, options: &RunOptions, engine: &Engine) -> anyhow::Result<()> {
        use crate::cluster::Member;

        let joined = Arc::new(OnceLock::<Member>::new());
        let (to_stop, watched) = (joined.clone(), joined.clone());
        engine.on_signal(move || to_stop.get().map_or_else(|| std::process::exit(0), Member::stop))?;
        self.serve(move || watched.get().filter(|member| member.has_joined()).map(Member::report), engine)?;
        let member = Member::new(compiled_job, options, &engine.process_context, &engine.workers)?;
        let member = joined.get_or_init(|| member);
        let outcome = member.run();
        self.conclude(member.report(), outcome)
    }

    /// Serves `--metrics`, if it was given.
    fn serve(
        &self,
        report: impl Fn() -> Option<Report> + Clone + Send + Sync + 'static,
        engine: &Engine,
    ) -> anyhow::Result<()> {
        if let Some(address) = self.metrics {
            let url = serve_metrics(address, report, &engine.process_context.io).map_err(usage_error)?;
            tracing::info!("metrics are at {url}/metrics");
        }
        Ok(())
    }

    /// Prints the summary, and writes the report.
    fn conclude(self, mut report: Report, outcome: anyhow::Result<Outcome>) -> anyhow::Result<()> {
        report.outcome = Some(*outcome.as_ref().unwrap_or(&Outcome::Failed));
        report.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if !outcome.as_ref().is_err_and(|error| error.is::<ReaderGone>()) {
            tracing::info!("{}", progress::summary(&report));
        }
        let written = self.report.map_or(Ok(()), |path| {
            let json = serde_json::to_string_pretty(&report)? + "\n";
            std::fs::write(&path, json).map_err(|cause| anyhow!("cannot write the report {}: {cause}", path.display()))
        });
        outcome.and(written)
    }
}
