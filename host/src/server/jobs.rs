//! All the server's jobs, and the commands that add, pause and remove them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Context;
use parking_lot::{Mutex, RwLock};

use super::api_error::{conflict, invalid, not_found};
use super::data_directory::read_json;
use super::history;
use super::host::Host;
use super::job::{JOB_FILE, Job, Saved};
use super::v1_backup::restore_v1_backup;
use super::version::Version;
use super::wire::{JobOperation, JobState, JobStatus, PluginInfo, Submission};
use crate::config::{Count, Diagnostics, Document, Setting, ValidationErrors};
use crate::io::filesystem::{Disk, RealDisk};
use crate::runtime::{CompiledJob, Pipeline, RestoreMode, count_undelivered_records};

const MAX_JOBS: usize = 2000;

pub(super) struct Jobs {
    pub host: Arc<Host>,
    dir: PathBuf,
    all: Mutex<BTreeMap<String, Arc<Job>>>,
    /// Read while a job is coming to use plugins, and written to remove one.
    pub(super) plugin_use: RwLock<()>,
    is_stopping: AtomicBool,
}

impl Jobs {
    /// Starts every job that was running. One that cannot be read is left as it is, and the others go on.
    pub fn resume(host: Arc<Host>, dir: PathBuf) -> anyhow::Result<Arc<Self>> {
        let (all, plugin_use, is_stopping) = Default::default();
        let jobs = Arc::new(Self { host, dir, all, plugin_use, is_stopping });
        for name in RealDisk.list(&jobs.dir)? {
            jobs.load(&name).unwrap_or_else(|error| tracing::error!("cannot load the job `{name}`: {error:#}"));
        }
        let sampled = Arc::downgrade(&jobs);
        std::thread::Builder::new().name("sampler".into()).spawn(move || {
            while let Some(all) = sampled.upgrade().map(|jobs| jobs.list()) {
                for job in all {
                    job.pipeline().into_iter().for_each(|pipeline| job.history.lock().sample(&pipeline));
                    job.flush_record_if_due();
                }
                std::thread::sleep(history::INTERVAL);
            }
        })?;
        Ok(jobs)
    }

    fn load(&self, name: &str) -> anyhow::Result<()> {
        let dir = self.dir.join(name);
        // A crash came in the middle of submitting or removing it.
        let Some(saved) = read_json::<Saved>(&dir.join(JOB_FILE))? else { return Ok(std::fs::remove_dir_all(dir)?) };
        let job = Job::new(name, dir, self.host.clone(), saved);
        restore_v1_backup(&job)?;
        job.reconcile_update_savepoints()?;
        self.all.lock().insert(name.to_owned(), job.clone());
        if job.saved().desired_state == JobState::Running { job.start(None) } else { Ok(()) }
    }

    pub fn list(&self) -> Vec<Arc<Job>> {
        self.all.lock().values().cloned().collect()
    }

    pub fn get(&self, name: &str) -> anyhow::Result<Arc<Job>> {
        self.all.lock().get(name).cloned().ok_or_else(|| not_found(format!("there is no job `{name}`")))
    }

    pub fn is_ready(&self) -> bool {
        !self.is_stopping.load(SeqCst) && !self.list().iter().any(|job| job.is_first_starting())
    }

    /// `current` is the version that `submission` would replace. It supplies the default `dir` and the digests of tags.
    pub fn check(&self, submission: Submission, current: Option<&Version>) -> anyhow::Result<Arc<CompiledJob>> {
        let mut document = match submission {
            Submission { document: Some(document), toml: None, dir: None, variables } if variables.is_empty() => {
                document
            }
            Submission { document: None, toml: Some(text), dir, variables } => {
                let file = "job.toml".to_owned();
                let root = Setting::parse(&text).map_err(|all| ValidationErrors { file: file.clone(), all })?;
                let dir = dir
                    .or_else(|| current.map(|version| version.document.dir.clone()))
                    .or_else(|| self.host.confinement.allowed_directories.first().cloned())
                    .unwrap_or("/".into());
                let (mut document, mut diagnostics) = (Document { file, dir, root }, Diagnostics::default());
                document.expand(&|name| variables.get(name).cloned(), &mut diagnostics);
                anyhow::ensure!(diagnostics.is_empty(), document.locate_errors(diagnostics));
                document
            }
            _ => return Err(invalid("give either `toml`, with or without `dir` and `variables`, or `document`")),
        };
        // What is saved must load again, and JSON has a limit on nesting.
        if serde_json::from_slice::<[[Document; 1]; 1]>(&serde_json::to_vec(&[[&document]])?).is_err() {
            return Err(invalid("the job's tables are nested too deeply"));
        }
        let current_plugins = current.map_or(&[][..], |version| &version.plugins);
        self.host.registry_puller.pull_plugins(&mut document, current_plugins, &self.host.plugins)?;
        self.host.check(document)
    }

    /// The job exists only if it starts.
    pub fn submit(&self, submission: Submission, savepoint: Option<String>) -> anyhow::Result<JobStatus> {
        let _using = self.plugin_use.read_recursive();
        let compiled_job = self.check(submission, None)?;
        let name = compiled_job.job.name.clone();
        // With no `name`, it is that of the job's file, which may be anything.
        let is_plain = |c: char| c.is_alphanumeric() || "_- .".contains(c);
        if !(1..=100).contains(&name.trim().len()) || name.starts_with('.') || !name.chars().all(is_plain) {
            return Err(invalid(format!("{name:?} cannot be a job's name; give the job a `name`")));
        }
        let current = Arc::new(Version::new(1, &compiled_job));
        let saved = Saved {
            current: current.clone(),
            previous: None,
            desired_state: JobState::Running,
            last_run: None,
            rollback_document: None,
            update_count: 0,
            pending_savepoint: savepoint,
        };
        let job = Job::new(&name, self.dir.join(&name), self.host.clone(), saved);
        job.command(|is_last| {
            self.add(&job, &current)?;
            let started = RealDisk.make_dir(&job.dir).map_err(Into::into).and_then(|()| {
                tracing::info!("starting version 1");
                job.save_and_start(job.launch(compiled_job, RestoreMode::Continue)?, |_| ())
            });
            started.inspect_err(|_| {
                *is_last = true;
                _ = self.erase(&job);
            })
        })?;
        Ok(job.get_status())
    }

    fn add(&self, job: &Arc<Job>, version: &Version) -> anyhow::Result<()> {
        let (mut all, name) = (self.all.lock(), &job.name);
        let problem = match () {
            () if all.contains_key(name) => format!("there is a job `{name}` already; `eddy job update` changes it"),
            () if job.dir.exists() => format!("the data directory has a job `{name}` that would not load; see the log"),
            () if all.len() >= MAX_JOBS => format!("a server may have {MAX_JOBS} jobs at most"),
            () if self.is_stopping.load(SeqCst) => "the server is stopping".to_owned(),
            () => {
                check_outputs(all.values(), name, version)?;
                all.insert(name.clone(), job.clone());
                return Ok(());
            }
        };
        Err(conflict(problem))
    }

    pub fn pause(&self, name: &str) -> anyhow::Result<JobStatus> {
        let job = self.get(name)?;
        job.run_operation(Some(JobOperation::Pausing), |_| {
            job.end(Pipeline::stop);
            if job.saved().desired_state == JobState::Running {
                job.save(|saved| saved.desired_state = JobState::Paused).inspect_err(|_| _ = job.start(None))?;
                tracing::info!("paused");
            }
            Ok(())
        })?;
        Ok(job.get_status())
    }

    /// Goes on with a paused job, retries a failed one now, or lets a finished one read what is new.
    pub fn unpause(&self, name: &str) -> anyhow::Result<JobStatus> {
        let job = self.get(name)?;
        job.run_operation(Some(JobOperation::Resuming), |_| {
            if job.take_run_snapshot().state != JobState::Running {
                job.end(Pipeline::stop);
                let started = job.launch_current().and_then(|launch| job.save_and_start(launch, |_| ()));
                started
                    .inspect_err(|_| _ = (job.saved().desired_state == JobState::Running).then(|| job.start(None)))?;
            }
            Ok(())
        })?;
        Ok(job.get_status())
    }

    /// Drains the job, and deletes it and its state. Its output stays. Without `force`, undelivered records prevent it.
    pub fn remove(&self, name: &str, force: bool) -> anyhow::Result<()> {
        let job = self.get(name)?;
        job.run_operation(Some(JobOperation::Removing), |is_last| {
            job.end(Pipeline::stop);
            if !force && let Err(error) = check_all_delivered(&job) {
                if job.saved().desired_state == JobState::Running {
                    job.start(None)?;
                }
                return Err(error);
            }
            *is_last = true;
            self.erase(&job).inspect(|()| tracing::info!("removed"))
        })
    }

    fn erase(&self, job: &Job) -> anyhow::Result<()> {
        let erased = RealDisk.remove(&job.dir.join(JOB_FILE)).and_then(|()| RealDisk.sync_dir(&job.dir));
        let erased = erased.and_then(|()| std::fs::remove_dir_all(&job.dir));
        self.all.lock().remove(&job.name);
        erased.with_context(|| format!("cannot remove {}", job.dir.display()))
    }

    pub fn stop_all(&self) {
        self.is_stopping.store(true, SeqCst);
        let all = self.list();
        // They drain side by side.
        all.iter().filter_map(|job| job.pipeline()).for_each(|pipeline| pipeline.stop());
        for job in all {
            _ = job.command(|is_last| {
                *is_last = true;
                job.end(Pipeline::stop);
                job.flush_record();
                Ok(())
            });
        }
    }

    pub fn plugins(&self) -> Vec<PluginInfo> {
        let jobs: Vec<_> = self.list().into_iter().map(|job| (job.name.clone(), job.saved())).collect();
        let with_users = |plugin: PluginInfo| {
            let uses = |saved: &Saved| {
                saved.previous.iter().chain([&saved.current]).any(|it| it.plugins.contains(&plugin.name))
            };
            let used_by = jobs.iter().filter(|(_, saved)| uses(saved)).map(|(name, _)| name.clone()).collect();
            PluginInfo { used_by, ..plugin }
        };
        self.host.plugins.list().into_iter().map(with_users).collect()
    }

    pub fn remove_plugin(&self, name: &str) -> anyhow::Result<()> {
        let _alone = self.plugin_use.write();
        match self.plugins().iter().find(|plugin| plugin.name == name && !plugin.used_by.is_empty()) {
            Some(PluginInfo { used_by, .. }) => {
                Err(conflict(format!("{name} is in use by `{}`, now or for a rollback", used_by.join("`, `"))))
            }
            None => self.host.plugins.remove(name),
        }
    }
}

fn check_all_delivered(job: &Job) -> anyhow::Result<()> {
    const REMEDY: &str = "`eddy job remove --force`, or `force=true` in the API, removes it anyway";
    let record_counts =
        count_undelivered_records(&job.host.process_context.disk, &job.state_dir()).map_err(|cause| {
            conflict(format!("cannot count the undelivered records of `{}`: {cause:#}. {REMEDY}", job.name))
        })?;
    if record_counts.is_empty() {
        return Ok(());
    }
    let locations: Vec<_> = record_counts.iter().map(|(node, count)| format!("{count} in `{node}`")).collect();
    let total = Count(record_counts.values().sum(), "undelivered record");
    Err(conflict(format!("`{}` has {total} ({}), which would be lost. {REMEDY}", job.name, locations.join(", "))))
}

/// Two jobs that wrote one file would each cut back the other's rows.
pub(super) fn check_outputs<'a>(
    jobs: impl Iterator<Item = &'a Arc<Job>>,
    name: &str,
    version: &Version,
) -> anyhow::Result<()> {
    for other in jobs.filter(|other| other.name != name) {
        if let Some(file) = other.saved().current.outputs.iter().find(|file| version.outputs.contains(file)) {
            return Err(conflict(format!("the job `{}` writes {} already", other.name, file.display())));
        }
    }
    Ok(())
}
