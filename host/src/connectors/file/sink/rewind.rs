//! Returns a file sink to a savepoint's committable. The writer removes the later rows when it opens.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::committable::{FileCommittable, read_tail};
use super::names::PartNames;
use crate::connectors::api::sink::{Rewind, RewoundOutput};
use crate::io::filesystem::Disk;
use crate::record::pack;

/// Follows a committable whose later rows are to be removed. Without it, later rows mean that the state is a backup.
pub const REWOUND_TRAILER: &[u8] = &[1];

pub const REMEDY: &str = "Nothing was touched. Move the output, and the rows after the savepoint go to a new one";

/// The file that `committable` ends in. A part that has been published since a savepoint is hidden again on opening.
pub fn find_last_file(names: &PartNames, committable: &FileCommittable, disk: &dyn Disk) -> std::io::Result<PathBuf> {
    let write_path = names.get_write_path(committable.part);
    let may_be_published = committable.is_first && committable.part > 0 && committable.length > 0;
    Ok(match may_be_published && disk.size(&write_path)?.is_none() {
        true => names.get_published_path(committable.part),
        false => write_path,
    })
}

pub fn rewind_output(names: &PartNames, rewind: Rewind, disk: &dyn Disk) -> Result<RewoundOutput> {
    let mut committable = FileCommittable { is_first: true, ..postcard::from_bytes(rewind.committable)? };
    let (path, length) = (find_last_file(names, &committable, disk)?, committable.length);
    let mut parts = Vec::new();
    if committable.part > 0 {
        parts = [names.list_published_parts(disk)?, names.list_hidden_parts(disk)?].concat();
        // Parts end at other rows in each run, so their numbers alone do not show which rows they hold.
        if let Some(latest) = rewind.latest.filter(|_| !rewind.is_ancestor) {
            let path = names.path().display();
            ensure!(
                parts.is_empty(),
                "the parts of {path} were written after a restore of an earlier savepoint, or by another run. {REMEDY}"
            );
            // The output was moved only if the latest checkpoint has some.
            ensure!(
                !has_parts(&committable) || has_parts(&postcard::from_bytes(latest.committable)?),
                "the parts of {path} that the savepoint follows were deleted by a restore of an earlier savepoint, or by \
                 another run. Nothing was touched. Continue from the latest checkpoint, which writes them again"
            );
        }
    }
    let size = disk.size(&path)?;
    let mut effects = Vec::new();
    match size {
        Some(size) => {
            check_prefix(&path, size, &committable, disk)?;
            effects.extend((size > length).then(|| format!("{} is cut from {size} to {length} bytes", path.display())));
        }
        None => {
            let start = if committable.part == 0 { 0 } else { committable.start };
            committable = FileCommittable { length: 0, tail_checksum: 0, start, ..committable };
        }
    }
    let first_later_part = committable.part + u64::from(size.is_some());
    if let Some(&part) = parts.iter().filter(|&&part| part >= first_later_part).min() {
        effects.push(format!("{} and all later parts are deleted", names.get_published_path(part).display()));
    }
    let removes_rows = !effects.is_empty();
    // With no checkpoint, only a matching checksum shows that this job wrote the output.
    if removes_rows && rewind.latest.is_none() && committable.length == 0 {
        bail!("{} exists, and no checkpoint shows that this job wrote it. {REMEDY}", names.path().display());
    }
    if size.is_none() && length > 0 {
        effects.push(format!("{} is missing, so a new file gets only the rows after the savepoint", path.display()));
    }
    let notice = (!effects.is_empty()).then(|| effects.join(", and "));
    Ok(RewoundOutput { committable: [&pack(&committable), REWOUND_TRAILER].concat(), removes_rows, notice })
}

fn has_parts(committable: &FileCommittable) -> bool {
    committable.part > committable.start || committable.length > 0
}

fn check_prefix(path: &Path, size: u64, committable: &FileCommittable, disk: &dyn Disk) -> Result<()> {
    ensure!(
        size >= committable.length
            && crc32fast::hash(&read_tail(disk, path, committable.length)?) == committable.tail_checksum,
        "{} does not start with the {} bytes that it had at the savepoint. {REMEDY}",
        path.display(),
        committable.length
    );
    Ok(())
}
