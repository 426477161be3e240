//! The threads that run micro-batches. All the pipelines of a process share them.
//!
//! The next task comes from the pipeline that has used the least worker time. A task cannot be preempted, so while one
//! runs long, as in a plugin that never returns, a spare thread replaces its worker and the other pipelines continue.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Once, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};

use super::pipeline::{Pipeline, Task};
use crate::execution::operator::Now;
use crate::record::Micros;

/// Wasm may use 512 KiB of it.
const STACK_BYTES: usize = 8 << 20;
/// A worker is replaced after this long in one task. It also bounds the time that one pipeline can lead or lag another.
const LONG_TASK_MICROS: Micros = 50_000;

pub struct WorkerPool {
    worker_count: usize,
    now: Now,
    pipelines: RwLock<Vec<Arc<ScheduledPipeline>>>,
    /// The virtual time of the pipeline that was scheduled last.
    virtual_time: AtomicI64,
    /// For each thread, when its task started, or `Micros::MAX`.
    task_start_times: Mutex<Vec<Arc<AtomicI64>>>,
    has_spare_threads: AtomicBool,
    monitor_thread: Once,
    /// Incremented at each wake-up, so that a worker can detect one that it missed.
    wake_count: AtomicU64,
    sleeper_count: AtomicUsize,
    sleep_lock: Mutex<()>,
    work_available: Condvar,
}

/// Tells the workers that a pipeline may have a task. An idle pipeline costs them one read of this.
pub(super) struct PipelineWaker {
    workers: Weak<WorkerPool>,
    is_awake: AtomicBool,
    deadline: AtomicI64,
}

struct ScheduledPipeline {
    waker: Arc<PipelineWaker>,
    pipeline: Arc<Pipeline>,
    span: tracing::Span,
    /// The worker time that it has used, starting from the pool's virtual time when it last woke.
    virtual_time: AtomicI64,
    running_task_count: AtomicUsize,
}

impl Wake for PipelineWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_awake.store(true, SeqCst);
        if let Some(workers) = self.workers.upgrade() {
            workers.wake_worker();
        }
    }
}

impl PipelineWaker {
    fn is_due(&self, now: Micros) -> bool {
        self.is_awake.load(SeqCst) || self.deadline.load(SeqCst) <= now
    }
}

impl WorkerPool {
    /// The threads run until the process exits.
    pub fn start(worker_count: usize, now: Now) -> std::io::Result<Arc<Self>> {
        let workers = Arc::new(Self {
            worker_count,
            now,
            pipelines: RwLock::default(),
            virtual_time: AtomicI64::new(0),
            task_start_times: Mutex::default(),
            has_spare_threads: AtomicBool::new(false),
            monitor_thread: Once::new(),
            wake_count: AtomicU64::new(0),
            sleeper_count: AtomicUsize::new(0),
            sleep_lock: Mutex::new(()),
            work_available: Condvar::new(),
        });
        workers.spawn_missing_threads()?;
        Ok(workers)
    }

    pub fn get_worker_count(&self) -> usize {
        self.worker_count
    }

    pub(super) fn create_waker(self: &Arc<Self>) -> Arc<PipelineWaker> {
        Arc::new(PipelineWaker {
            workers: Arc::downgrade(self),
            is_awake: AtomicBool::new(true),
            deadline: AtomicI64::new(Micros::MAX),
        })
    }

    pub(super) fn add_pipeline(self: &Arc<Self>, waker: &Arc<PipelineWaker>, pipeline: Arc<Pipeline>) {
        let mut pipelines = self.pipelines.write();
        pipelines.push(Arc::new(ScheduledPipeline {
            waker: waker.clone(),
            pipeline,
            span: tracing::Span::current(),
            virtual_time: self.virtual_time.load(SeqCst).into(),
            running_task_count: 0.into(),
        }));
        if pipelines.len() > 1 {
            self.monitor_thread.call_once(|| {
                let workers = self.clone();
                _ = std::thread::Builder::new().name("worker-monitor".into()).spawn(move || workers.monitor_threads());
            });
        }
        drop(pipelines);
        Waker::from(waker.clone()).wake();
    }

    /// Interrupts any plugin call that the pipeline still has in progress.
    pub(super) fn remove_pipeline(&self, waker: &Arc<PipelineWaker>) {
        let removed: Vec<_> = self.pipelines.write().extract_if(.., |entry| Arc::ptr_eq(&entry.waker, waker)).collect();
        removed.iter().for_each(|entry| entry.pipeline.memory_budget.revoke());
    }

    fn monitor_threads(self: Arc<Self>) {
        loop {
            std::thread::sleep(Duration::from_micros(LONG_TASK_MICROS as u64));
            // If a thread cannot be spawned, the next iteration retries.
            _ = self.spawn_missing_threads();
        }
    }

    /// Counts the threads that are not in a long task.
    fn count_available_threads(&self, task_start_times: &[Arc<AtomicI64>]) -> usize {
        let threshold = (self.now)() - LONG_TASK_MICROS;
        task_start_times.iter().filter(|started_at| started_at.load(SeqCst) > threshold).count()
    }

    fn spawn_missing_threads(self: &Arc<Self>) -> std::io::Result<()> {
        let mut task_start_times = self.task_start_times.lock();
        for _ in self.count_available_threads(&task_start_times)..self.worker_count {
            let task_start_time = Arc::new(AtomicI64::new(Micros::MAX));
            let (workers, shared_start_time) = (self.clone(), task_start_time.clone());
            let builder = std::thread::Builder::new().name("worker".into()).stack_size(STACK_BYTES);
            builder.spawn(move || workers.run_worker(&shared_start_time))?;
            task_start_times.push(task_start_time);
        }
        self.has_spare_threads.store(task_start_times.len() > self.worker_count, SeqCst);
        Ok(())
    }

    /// Unregisters the calling thread if enough others are available.
    fn try_retire_thread(&self, task_start_time: &Arc<AtomicI64>) -> bool {
        let mut task_start_times = self.task_start_times.lock();
        let is_spare = self.count_available_threads(&task_start_times) > self.worker_count;
        task_start_times.retain(|other| !is_spare || !Arc::ptr_eq(other, task_start_time));
        is_spare
    }

    fn wake_worker(&self) {
        self.wake_count.fetch_add(1, SeqCst);
        if self.sleeper_count.load(SeqCst) > 0 {
            drop(self.sleep_lock.lock());
            self.work_available.notify_one();
        }
    }

    fn run_worker(&self, task_start_time: &Arc<AtomicI64>) {
        loop {
            if self.has_spare_threads.load(SeqCst) && self.try_retire_thread(task_start_time) {
                // Another worker must take the task that this one would have taken next.
                return self.wake_worker();
            }
            let (wake_count, now) = (self.wake_count.load(SeqCst), (self.now)());
            match self.find_task(now) {
                Ok((entry, task)) => {
                    // The pipeline may have a task for another worker now, and one for this worker afterwards.
                    entry.waker.wake_by_ref();
                    task_start_time.store(now, SeqCst);
                    entry.span.in_scope(|| run_task(&entry.pipeline, task));
                    task_start_time.store(Micros::MAX, SeqCst);
                    entry.virtual_time.fetch_add(((self.now)() - now).min(LONG_TASK_MICROS), SeqCst);
                    entry.running_task_count.fetch_sub(1, SeqCst);
                    entry.waker.is_awake.store(true, SeqCst);
                }
                Err(deadline) => self.sleep_until(deadline, wake_count),
            }
        }
    }

    /// The error is the earliest time at which a pipeline will have a task.
    fn find_task(&self, now: Micros) -> Result<(Arc<ScheduledPipeline>, Task), Micros> {
        let pipelines = self.pipelines.read_recursive();
        // Spare threads serve the other pipelines, not the one that occupies all the workers.
        let list_eligible =
            || pipelines.iter().filter(|entry| entry.running_task_count.load(SeqCst) < self.worker_count);
        while let Some(entry) =
            list_eligible().filter(|entry| entry.waker.is_due(now)).min_by_key(|entry| entry.virtual_time.load(SeqCst))
        {
            entry.waker.is_awake.store(false, SeqCst);
            entry.waker.deadline.store(Micros::MAX, SeqCst);
            match entry.pipeline.take_next_task() {
                Ok(task) => {
                    entry.running_task_count.fetch_add(1, SeqCst);
                    let min_virtual_time = self.virtual_time.load(SeqCst) - LONG_TASK_MICROS;
                    self.virtual_time.fetch_max(entry.virtual_time.fetch_max(min_virtual_time, SeqCst), SeqCst);
                    return Ok((entry.clone(), task));
                }
                Err(deadline) => _ = entry.waker.deadline.fetch_min(deadline.unwrap_or(Micros::MAX), SeqCst),
            }
        }
        Err(list_eligible().map(|entry| entry.waker.deadline.load(SeqCst)).min().unwrap_or(Micros::MAX))
    }

    /// Returns at once if there has been a wake-up since `wake_count` was read.
    fn sleep_until(&self, deadline: Micros, wake_count: u64) {
        let mut guard = self.sleep_lock.lock();
        self.sleeper_count.fetch_add(1, SeqCst);
        if self.wake_count.load(SeqCst) == wake_count {
            let timeout_micros = deadline.saturating_sub((self.now)()).clamp(0, 1 << 32);
            self.work_available.wait_for(&mut guard, Duration::from_micros(timeout_micros as u64));
        }
        self.sleeper_count.fetch_sub(1, SeqCst);
    }
}

/// Steps `task` until it is parked or completes.
fn run_task(pipeline: &Pipeline, task: Task) {
    let mut instances = pipeline.borrow_instances();
    let run_steps = AssertUnwindSafe(|| {
        let (mut next_task, mut step_started_at) = (Some(task), (pipeline.now)());
        while let Some(task) = next_task {
            let operator_index = task.get_operator_index();
            next_task = pipeline.step_task(task, &mut instances);
            let now = (pipeline.now)();
            let step_micros = now - std::mem::replace(&mut step_started_at, now);
            next_task.iter_mut().for_each(|task| task.busy_micros += step_micros);
            pipeline.record_step_time(operator_index, step_micros);
        }
    });
    match catch_unwind(run_steps) {
        Ok(()) => pipeline.return_instances(instances),
        Err(_) => pipeline.fail(anyhow::anyhow!("a worker panicked, which is a bug in Eddy")),
    }
}
