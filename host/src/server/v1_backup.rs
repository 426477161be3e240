//! Migrates a data directory in which the first release crashed during an update.
//!
//! That release linked the checkpoint's files into `state-of-version-N` before it started the next version.

use std::fs;

use anyhow::Context;

use super::job::Job;
use crate::io::filesystem::{Disk, RealDisk};

const BACKUP_PREFIX: &str = "state-of-version-";

/// Restores the backup of the job's current version, and deletes any other.
pub(super) fn restore_v1_backup(job: &Job) -> anyhow::Result<()> {
    let current_name = format!("{BACKUP_PREFIX}{}", job.saved().current.number);
    let restore = || {
        for name in RealDisk.list(&job.dir)?.into_iter().filter(|name| name.starts_with(BACKUP_PREFIX)) {
            let (backup, state_directory) = (job.dir.join(&name), job.state_dir());
            if name == current_name {
                let file_names = RealDisk.list(&backup)?;
                file_names.iter().try_for_each(|name| fs::rename(backup.join(name), state_directory.join(name)))?;
                RealDisk.sync_dir(&state_directory)?;
            }
            fs::remove_dir_all(backup)?;
            RealDisk.sync_dir(&job.dir)?;
        }
        std::io::Result::Ok(())
    };
    restore().context("cannot restore the checkpoint from before an update")
}
