//! Compares the files with what a finished run has read from them.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use super::file_set::{FileSource, describe_read_failure};
use super::fingerprint::FileFingerprint;
use super::input::Input;
use super::offsets::{FileOffset, FileOffsets};
use super::once;
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::connectors::api::source::InputHistory;

pub fn check_history(source: &FileSource, offsets: &FileOffsets, context: &ConnectorContext) -> Result<InputHistory> {
    let entries = source.list(context)?;
    if entries.is_empty() {
        return Ok(InputHistory::Incomplete(format!("{} is gone", source.path.display())));
    }
    if let Continuity::Changed(reason) = once::check_continuity(source, offsets, context)? {
        return Ok(InputHistory::Incomplete(reason));
    }
    let offsets_by_path: HashMap<_, _> = offsets.values().map(|offset| (offset.path.as_os_str(), &**offset)).collect();
    for entry in entries {
        let offset = offsets_by_path.get(entry.path.as_os_str()).copied();
        let is_unchanged =
            offset.is_some_and(|offset| offset.is_done && offset.fingerprint == FileFingerprint::from(&entry.metadata));
        // Reading a pipe would consume its records.
        if !is_unchanged
            && (!entry.metadata.is_file()
                || has_unread_records(source, &entry.path, offset)
                    .with_context(|| describe_read_failure(&entry.path))?)
        {
            return Ok(InputHistory::Complete { has_new_input: true });
        }
    }
    Ok(InputHistory::Complete { has_new_input: false })
}

fn has_unread_records(source: &FileSource, path: &Path, offset: Option<&FileOffset>) -> Result<bool> {
    let (file, mut framer) = (File::open(path)?, source.create_framer(path, path).with_lookahead());
    let Some(mut input) = Input::open(file, offset, &mut framer, source.max_expansion)? else { return Ok(true) };
    loop {
        let is_at_end = !framer.fill(&mut input)?;
        let has_records = framer.take_batch(is_at_end)?.is_some();
        if has_records || is_at_end {
            return Ok(has_records);
        }
    }
}
