//! What all the instances of one running job share: a limit on memory, a way to interrupt them, and a timeout log.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::timeout_log::TimeoutLog;
use crate::config::Size;

pub struct MemoryBudget {
    limit: AtomicU64,
    instances: AtomicU64,
    state: AtomicU64,
    is_revoked: AtomicBool,
    pub(super) timeout_log: TimeoutLog,
}

#[derive(Debug, thiserror::Error)]
#[error("the job's plugins and state need more than the {0} that a job may have on this server (--job-memory)")]
pub struct JobOutOfMemory(Size);

impl Default for MemoryBudget {
    fn default() -> Self {
        Self {
            limit: u64::MAX.into(),
            instances: 0.into(),
            state: 0.into(),
            is_revoked: false.into(),
            timeout_log: TimeoutLog::default(),
        }
    }
}

impl MemoryBudget {
    pub fn set_limit(&self, limit: Size) {
        self.limit.store(limit.0, Relaxed);
    }

    /// The memory of the job's instances.
    pub fn instance_bytes(&self) -> u64 {
        self.instances.load(Relaxed)
    }

    pub fn set_state_bytes(&self, bytes: u64) -> Result<(), JobOutOfMemory> {
        self.state.store(bytes, Relaxed);
        self.check(self.instance_bytes())
    }

    /// Interrupts the calls in progress, and rejects new ones.
    pub fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    pub(super) fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    pub(super) fn take(&self, bytes: usize) -> Result<(), JobOutOfMemory> {
        self.check(self.instance_bytes().saturating_add(bytes as u64))?;
        self.instances.fetch_add(bytes as u64, Relaxed);
        Ok(())
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.instances.fetch_sub(bytes as u64, Relaxed);
    }

    fn check(&self, instances: u64) -> Result<(), JobOutOfMemory> {
        let limit = self.limit.load(Relaxed);
        if instances.saturating_add(self.state.load(Relaxed)) > limit {
            Err(JobOutOfMemory(Size(limit)))
        } else {
            Ok(())
        }
    }
}
