//! Does the work of the runtime's threads (workers, sources, sinks, lookups and checkpoints) in a seeded order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::task::Waker;
use std::time::Duration;

use eddy_host::checkpoint::Progress;
use eddy_host::io::retry::ConnectorError;
use eddy_host::runtime::{CompiledJob, JobRunner, Outcome, Pipeline, ProcessContext, RestoreMode, RunOptions};
use eddy_host::state::memory::StateMemory;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::disk::SimulatedDisk;
use super::lookups::{SimulatedLookupDriver, UnusedService};
use super::savepoints::SavepointDriver;
use super::source::{InputLine, SimulatedSource, SourceMode, SplitAnnouncement};

const MAX_STEP_COUNT: usize = 500_000;

pub type StartCallback = Box<dyn FnMut(&Arc<Pipeline>)>;

pub struct Simulation {
    compiled_job: Arc<CompiledJob>,
    sources: Vec<Arc<SimulatedSource>>,
    pub disk: Arc<SimulatedDisk>,
    clock: Arc<AtomicI64>,
    random: fastrand::Rng,
    /// Called with the pipeline of each start, before it runs.
    pub on_start: StartCallback,
    /// `None` unless the job is to use savepoints.
    pub savepoints: Option<SavepointDriver>,
}

impl Simulation {
    /// `get_source` returns the replacement for the source of a given name.
    pub fn new(mut compiled_job: CompiledJob, get_source: impl Fn(&str) -> Arc<SimulatedSource>, seed: u64) -> Self {
        let mut sources = Vec::new();
        for (&id, source) in &mut compiled_job.sources {
            *source = sources.push_mut(get_source(&compiled_job.plan.nodes[id].name)).clone();
        }
        compiled_job.lookups.values_mut().for_each(|lookup| lookup.service = Arc::new(UnusedService));
        // Spill files are disposable, so they are on the real disk. A budget this small holds a few keys.
        if seed % 5 == 2 {
            compiled_job.state_memory = Some(StateMemory::new([0, 600, 3000][(seed / 5 % 3) as usize]));
        }
        compiled_job.job.state.spill_dir = Some(get_spill_parent());
        let clock = Arc::new(AtomicI64::new(1_800_000_000_000_000));
        Self {
            compiled_job: Arc::new(compiled_job),
            sources,
            disk: Arc::default(),
            clock,
            random: fastrand::Rng::with_seed(seed),
            on_start: Box::new(|_| {}),
            savepoints: None,
        }
    }

    pub fn enable_savepoints(&mut self) {
        self.savepoints = Some(SavepointDriver::new(self.disk.clone()));
    }

    pub fn with_one_source(compiled_job: CompiledJob, lines: &[String], is_replayable: bool, seed: u64) -> Self {
        let create_source = |name: &str| {
            let mode = if is_replayable { SourceMode::Unbounded } else { SourceMode::Logged };
            let source = SimulatedSource::new(name, mode, SplitAnnouncement::None);
            source.append_lines(lines.iter().map(|text| InputLine { split_index: 0, text: text.clone() }));
            Arc::new(source)
        };
        Self::new(compiled_job, create_source, seed)
    }

    /// Runs the job to its end. Each entry of `failure_points` is one more start, which loses power after that many
    /// disk operations unless it finishes or is stopped first.
    pub fn run(&mut self, failure_points: &[usize]) -> anyhow::Result<()> {
        let mut failure_points = failure_points.iter().copied().peekable();
        loop {
            let failure_point = failure_points.next();
            self.disk.fail_after(failure_point);
            let savepoint = self.savepoints.as_mut().and_then(|driver| driver.choose_savepoint(&mut self.random));
            let mut outcome = self.run_once(failure_point.is_some(), savepoint.clone());
            if let Some((driver, name)) = self.savepoints.as_mut().zip(savepoint) {
                match &outcome {
                    Err(error) if driver.is_expected_rejection(&name, error) => {
                        outcome = self.run_once(failure_point.is_some(), None)
                    }
                    _ => driver.restore_count += 1,
                }
            }
            if !self.disk.has_failed() && outcome? == Outcome::Finished && failure_points.peek().is_none() {
                self.savepoints.iter_mut().for_each(SavepointDriver::stop_using_savepoints);
                return Ok(());
            }
            self.disk.restart(&mut self.random);
        }
    }

    fn run_once(&mut self, may_stop: bool, savepoint: Option<String>) -> anyhow::Result<Outcome> {
        // Never polled. Dropping it releases the tasks that the job spawned.
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let (random, clock) = (&mut self.random, self.clock.clone());
        let now = Arc::new(move || clock.load(Ordering::Relaxed));
        let setting = ProcessContext {
            disk: self.disk.clone(),
            io: runtime.handle().clone(),
            now: now.clone(),
            confinement: None,
        };
        let (worker_count, batch_size) = (random.usize(1..=4), random.choice([1, 2, 3, 7, 20, 1000]));
        let options = RunOptions {
            state_dir: Some("/simulated/state".into()),
            restore_mode: RestoreMode::Run,
            savepoint,
            batch_size,
            replay: None,
        };
        let mut runner = JobRunner::for_manual_stepping(
            self.compiled_job.clone(),
            &options,
            &setting,
            worker_count,
            Waker::noop().clone(),
        )?;
        let pipeline = runner.pipeline.clone();
        (self.on_start)(&pipeline);
        let mut guests = pipeline.borrow_instances();
        let mut tasks: Vec<_> = (0..worker_count).map(|_| None).collect();
        let mut lookup_drivers: Vec<_> =
            pipeline.get_lookups().iter().cloned().map(SimulatedLookupDriver::new).collect();
        let mut pending_receipts = Vec::new();
        let mut is_pausing = false;
        let mut unwritten_snapshot = None;
        let mut saved_outcome = None;
        let stop_step = random.usize(..if may_stop { 2000 } else { 1 }).checked_sub(1);
        for step in 0..MAX_STEP_COUNT {
            self.clock.fetch_add(random.i64(..).rem_euclid(200), Ordering::Relaxed);
            if Some(step) == stop_step {
                pipeline.stop();
            }
            let sink = &pipeline.get_sinks()[random.usize(..pipeline.get_sinks().len())];
            match random.usize(..32) {
                1 | 2 => {
                    if let Some(batches) = sink.take_next_send(now()) {
                        let write_result = retry_until_done(|| sink.writer.send(&batches))?;
                        pending_receipts.push((sink.clone(), batches, write_result));
                    }
                    if let Some(batches) = sink.take_next_prepare() {
                        sink.writer.prepare(&batches);
                    }
                }
                3 | 4 if !pending_receipts.is_empty() => {
                    let (sink, batches, write_result) =
                        pending_receipts.swap_remove(random.usize(..pending_receipts.len()));
                    sink.acknowledge(&batches, write_result);
                }
                5 => {
                    if let Some(committable) = sink.get_uncommitted() {
                        retry_until_done(|| sink.writer.commit(&committable))?;
                        sink.record_committed(&committable);
                    }
                }
                6 | 7 if unwritten_snapshot.is_some() => {
                    let (snapshot, outcome) = unwritten_snapshot.take().unwrap();
                    let progress = match outcome {
                        Some(Outcome::Finished) => Progress::Finished,
                        Some(_) => Progress::Stopped,
                        None => Progress::Running,
                    };
                    runner.get_checkpoint_writer().unwrap().write(snapshot, progress)?;
                    saved_outcome = outcome;
                }
                6 | 7 if is_pausing => {
                    let (mut snapshot, outcome) =
                        (runner.get_checkpoint_writer().unwrap().begin_snapshot(), pipeline.get_status().outcome);
                    if pipeline.take_snapshot(&mut snapshot, Duration::ZERO) {
                        pipeline.unpause();
                        (is_pausing, unwritten_snapshot) = (false, Some((snapshot, outcome)));
                    }
                }
                6 if saved_outcome.is_none()
                    && (random.u8(..4) == 0 || pipeline.get_status().is_checkpoint_requested) =>
                {
                    pipeline.pause();
                    is_pausing = true;
                }
                action @ 8..12 if action - 8 < self.sources.len() => {
                    self.sources[action - 8].read_chunk(random.usize(1..40), &self.disk);
                }
                12 | 13 if !lookup_drivers.is_empty() => {
                    let index = random.usize(..lookup_drivers.len());
                    lookup_drivers[index].exchange_requests(now(), random);
                }
                14 if self.savepoints.is_some() && random.u8(..2) == 0 => {
                    self.savepoints.as_mut().unwrap().create_or_delete(random)?;
                }
                _ => {
                    let task = &mut tasks[random.usize(..worker_count)];
                    // A larger graph has more operators, so it takes more steps between checkpoints.
                    for _ in 0..random.usize(1..6.max(2 * self.compiled_job.plan.nodes.len())) {
                        let Some(next_task) = task.take().or_else(|| pipeline.take_next_task().ok()) else { break };
                        *task = pipeline.step_task(next_task, &mut guests);
                    }
                }
            }
            if let Some(failure) = pipeline.take_failure() {
                return Err(failure);
            }
            if let Some(outcome) = saved_outcome.filter(|_| !pipeline.is_delivering()) {
                return Ok(outcome);
            }
        }
        panic!("the job did not end within {MAX_STEP_COUNT} steps");
    }

    /// Returns every file that a reader of the output would see, by name.
    pub fn read_outputs(&self) -> BTreeMap<String, String> {
        self.disk.files_in(Path::new("/simulated"))
    }
}

/// In memory where possible, because creating a spill store syncs several files.
pub fn get_spill_parent() -> PathBuf {
    Some(PathBuf::from("/dev/shm")).filter(|path| path.is_dir()).unwrap_or_else(std::env::temp_dir)
}

fn retry_until_done<'a, T>(attempt: impl Fn() -> BoxFuture<'a, Result<T, ConnectorError>>) -> anyhow::Result<T> {
    loop {
        match attempt().now_or_never().expect("simulated sinks do not wait") {
            Ok(result) => return Ok(result),
            Err(ConnectorError::Fatal(error)) => return Err(error),
            Err(ConnectorError::Transient { .. }) => {}
        }
    }
}
