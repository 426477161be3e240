//! What the server's jobs share, and the checks that a job must pass to run here.

use std::sync::Arc;

use super::api_error::invalid;
use super::confine::{check_limits, check_reach};
use super::plugins::PluginStore;
use super::registry::RegistryPuller;
use crate::config::{Diagnostics, Document, Size};
use crate::io::confinement::Confinement;
use crate::runtime::{CompiledJob, ProcessContext, WorkerPool};
use crate::state::memory::StateMemory;

pub(super) struct Host {
    pub plugins: PluginStore,
    pub registry_puller: RegistryPuller,
    pub confinement: Arc<Confinement>,
    pub process_context: ProcessContext,
    pub workers: Arc<WorkerPool>,
    pub job_memory: Size,
}

impl Host {
    pub fn check(&self, document: Document) -> anyhow::Result<Arc<CompiledJob>> {
        if !document.dir.is_absolute() {
            return Err(invalid("the job's directory must be an absolute path"));
        }
        check_limits(&document, self.job_memory)?;
        let mut compiled_job =
            CompiledJob::check(document, Diagnostics::default(), &|_, name| self.plugins.load(name))?;
        check_reach(&compiled_job, &self.confinement)?;
        // The other half is for plugin instances.
        let budget_bytes = compiled_job.job.state.memory.map_or(self.job_memory.bytes() / 2, Size::bytes);
        compiled_job.state_memory = Some(StateMemory::create_within_default(budget_bytes));
        Ok(Arc::new(compiled_job))
    }
}
