//! Runs jobs. This module owns the threads and the clock.
//!
//! A [`CompiledJob`] is a validated job. A [`JobRunner`] restores it from its last checkpoint into a [`Pipeline`],
//! attaches that to the [`WorkerPool`], and runs the sink drivers and the checkpoint coordinator until the job ends.
//! The pipeline and its batch scheduler are synchronous, so a simulation can step them on one thread.

mod batch_observer;
mod batch_scheduler;
mod batch_sizer;
mod checkpoint_coordinator;
mod checkpoint_location;
mod compiled_job;
mod handover;
mod idle;
mod job_runner;
mod lookup_driver;
mod metrics;
mod operator_factory;
mod pipeline;
mod process_context;
mod replay;
mod report;
mod restore;
mod savepoint;
mod sink_driver;
mod source_selector;
mod stall_monitor;
mod startup;
mod state_deletion;
mod state_reader;
mod totals;
mod watermark_report;
mod worker_pool;

pub use self::batch_observer::{MAX_RECENT_ERRORS, TapRequest};
pub use self::compiled_job::CompiledJob;
pub use self::handover::{DryRun, dry_run_restore, suspend_pipeline, trigger_checkpoint, wait_for_logging_sources};
pub use self::idle::wait_until_idle;
pub use self::job_runner::JobRunner;
pub use self::metrics::{JobMetrics, METRICS_CONTENT_TYPE, render_metrics};
pub use self::pipeline::{Outcome, Pipeline, Task};
pub use self::process_context::{ProcessContext, RunOptions, StartRejected, create_system_clock};
pub use self::report::{NodeReport, Report};
pub use self::restore::{RestoreConflict, RestoreMode, SinkAheadOfInput};
pub use self::savepoint::{SavepointError, SavepointInfo, SavepointStore};
pub use self::state_deletion::delete_saved_key;
pub use self::state_reader::{KeyStateJson, count_undelivered_records, read_saved};
pub use self::totals::NodeCounts;
pub use self::watermark_report::WatermarkReport;
pub use self::worker_pool::WorkerPool;
