//! Runs a case that has `steps`: each is processed completely before the next, on a clock that only the steps move.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::checkpoint::OperatorIdentity;
use crate::cli::engine::Engine;
use crate::config::Period;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::source::{Source, SourceProperties};
use crate::connectors::api::source_queue::SourceQueue;
use crate::formats::parse_timestamp;
use crate::record::{Micros, RawBatch};
use crate::runtime::{CompiledJob, JobRunner, Outcome, Pipeline, RunOptions, create_system_clock, wait_until_idle};

const STEP_TIMEOUT: Period = Period(Duration::from_secs(60));
/// One `advance_clock` stops at this many deadlines, and then jumps to its end.
const MAX_DEADLINES_PER_STEP: usize = 10_000;
const MICROS_PER_DAY: Micros = 86_400_000_000;

/// An unbounded source that reads only what a step pushes.
pub(super) struct StepSource {
    properties: SourceProperties,
    queue: OnceLock<SourceQueue>,
}

impl Source for StepSource {
    fn get_properties(&self) -> SourceProperties {
        SourceProperties { is_replayable: true, has_backlog: false, ..self.properties }
    }

    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("test")
    }

    fn start(&self, _: Option<&[u8]>, source_queue: SourceQueue, _: &ConnectorContext) -> Result<()> {
        _ = self.queue.set(source_queue);
        Ok(())
    }
}

pub(super) enum Action {
    /// `None` if the step's input has no records.
    Push(Arc<StepSource>, Option<Box<RawBatch>>),
    AdvanceClock(Period),
}

pub(super) struct Timeline {
    start_time: Micros,
    sources: Vec<Arc<StepSource>>,
    pub actions: Vec<Action>,
}

impl Timeline {
    /// By default the clock starts at today's midnight in UTC, so that processing-time windows align alike in each run.
    pub fn new(start_time: Option<&str>) -> Result<Self> {
        let start_time = start_time.map(parse_timestamp).transpose().context("start_time")?;
        let start_time = start_time.unwrap_or_else(|| create_system_clock()() / MICROS_PER_DAY * MICROS_PER_DAY);
        Ok(Self { start_time, sources: Vec::new(), actions: Vec::new() })
    }

    pub fn add_source(&mut self, properties: SourceProperties) -> Arc<StepSource> {
        self.sources.push_mut(Arc::new(StepSource { properties, queue: OnceLock::new() })).clone()
    }
}

pub(super) struct ManualClockEngine {
    engine: Engine,
    clock: Arc<AtomicI64>,
}

impl ManualClockEngine {
    pub fn start() -> Result<Self> {
        let clock = Arc::new(AtomicI64::new(0));
        let shared_clock = clock.clone();
        Ok(Self { engine: Engine::start_with_clock(Some(1), Arc::new(move || shared_clock.load(SeqCst)))?, clock })
    }

    /// The outer error is a failure to start, and the inner one a failure of the job.
    pub fn run_timeline(&self, compiled_job: CompiledJob, timeline: Timeline) -> Result<Result<Outcome>> {
        self.clock.store(timeline.start_time, SeqCst);
        // Batches are otherwise sized by elapsed time.
        let options = RunOptions { batch_size: Some(1), ..RunOptions::default() };
        let Engine { process_context, workers, .. } = &self.engine;
        let runner = JobRunner::new(Arc::new(compiled_job), &options, process_context, workers)?;
        let pipeline = runner.pipeline.clone();
        Ok(std::thread::scope(|scope| {
            scope.spawn(|| self.apply_actions(timeline, &pipeline).unwrap_or_else(|error| pipeline.fail(error)));
            runner.run()
        }))
    }

    fn apply_actions(&self, Timeline { sources, actions, .. }: Timeline, pipeline: &Pipeline) -> Result<()> {
        for (number, action) in (1..).zip(actions) {
            self.apply_action(action, pipeline).with_context(|| format!("step {number}"))?;
        }
        // All sources end at once, so that the order of their ends is the same in each run.
        pipeline.pause();
        sources.iter().filter_map(|source| source.queue.get()).for_each(|queue| queue.finish(Ok(())));
        pipeline.unpause();
        Ok(())
    }

    fn apply_action(&self, action: Action, pipeline: &Pipeline) -> Result<()> {
        let wait_for_deadline = || {
            wait_until_idle(pipeline, STEP_TIMEOUT.0)
                .with_context(|| format!("the job is still busy after {STEP_TIMEOUT}"))
        };
        let set_clock = |time| {
            self.clock.store(time, SeqCst);
            // This wakes the workers, which sleep in real time.
            pipeline.unpause();
            wait_for_deadline()
        };
        let mut deadline = wait_for_deadline()?;
        match action {
            Action::Push(source, raw_batch) => {
                let Some((queue, raw_batch)) = source.queue.get().zip(raw_batch) else { return Ok(()) };
                queue.push(*raw_batch, Box::new(|_, _| Vec::new()))?;
                wait_for_deadline().map(drop)
            }
            Action::AdvanceClock(period) => {
                let end_time = self.clock.load(SeqCst).checked_add(period.micros()).context("the clock overflows")?;
                for _ in 0..MAX_DEADLINES_PER_STEP {
                    if deadline >= end_time {
                        break;
                    }
                    deadline = set_clock(deadline)?;
                }
                set_clock(end_time).map(drop)
            }
        }
    }
}
