//! Reads each file to its end, or what has been added to it since the last run.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::file_set::{FileSource, describe_read_failure};
use super::fingerprint::FileFingerprint;
use super::input::Input;
use super::offsets::{FileOffset, FileOffsets, FileSplit, OffsetTracker};
use super::rotation::Entry;
use super::splits::read_sample;
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::connectors::api::splits::SplitEvent;
use crate::connectors::framing::Framer;

pub fn check_continuity(source: &FileSource, offsets: &FileOffsets, context: &ConnectorContext) -> Result<Continuity> {
    let entries = list_required_files(source, context)?;
    // Opening a pipe would wait for its writer.
    for Entry { path, .. } in entries.iter().filter(|entry| entry.metadata.is_file()) {
        File::open(path).with_context(|| describe_read_failure(path))?;
    }
    let entries: HashMap<_, _> = entries.iter().map(|entry| (entry.path.as_os_str(), &entry.metadata)).collect();
    for offset in offsets.values() {
        let path = Path::new(&offset.path);
        let change = match entries.get(&*offset.path) {
            None => format!("{} is gone", path.display()),
            Some(file) if !file.is_file() => format!("{} is a pipe, which cannot be read again", path.display()),
            Some(&file) if FileFingerprint::from(file) == offset.fingerprint => continue,
            Some(_) => {
                let resume =
                    |file| Input::resume(file, offset, &mut source.create_framer(path, path), source.max_expansion);
                match File::open(path).and_then(resume).with_context(|| describe_read_failure(path))? {
                    Some(_) => continue,
                    None => describe_change(offset),
                }
            }
        };
        return Ok(Continuity::Changed(change));
    }
    Ok(Continuity::Continues)
}

pub fn read(source: &FileSource, context: &ConnectorContext, tracker: &mut OffsetTracker) -> Result<()> {
    let (entries, source_queue) = (list_required_files(source, context)?, tracker.source_queue);
    let known: HashMap<_, _> =
        tracker.get_offsets().iter().map(|(&number, offset)| (offset.path.clone(), (number, offset.clone()))).collect();
    let get_offset = |entry: &Entry| known.get(entry.path.as_os_str()).map(|(_, offset)| &**offset);
    let is_unread = |entry: &Entry| {
        !get_offset(entry).is_some_and(|offset| offset.is_done && offset.fingerprint == (&entry.metadata).into())
    };
    if source_queue.tracks_splits() {
        for entry in entries.iter().filter(|entry| entry.metadata.is_file() && is_unread(entry)) {
            if let Ok((mut input, framer, _)) = open_input(source, entry, get_offset(entry))
                && let Some(sample) = read_sample(framer, &mut input, true)
            {
                source_queue.announce_split(SplitEvent::Backlog { sample });
            }
        }
    }
    let total_bytes: u64 = entries.iter().map(|entry| entry.metadata.len()).sum();
    let mut done_bytes = 0;
    for entry in &entries {
        if is_unread(entry) {
            let (mut input, mut framer, fingerprint) = open_input(source, entry, get_offset(entry))?;
            let number = known
                .get(entry.path.as_os_str())
                .map_or_else(|| tracker.allocate_split_number(), |(number, _)| *number);
            let split = FileSplit { number, path: entry.path.clone().into(), fingerprint };
            let report_progress = |consumed_bytes: u64| {
                if total_bytes > 0 {
                    source_queue.set_progress(total_bytes.min(done_bytes + consumed_bytes), total_bytes);
                }
            };
            read_to_end(&mut input, &split, &mut framer, tracker, report_progress)?;
            if source_queue.tracks_splits() && entry.metadata.is_file() {
                source_queue.announce_split(SplitEvent::Finished(framer.get_split().clone()));
            }
        }
        done_bytes += entry.metadata.len();
    }
    tracker.flush(source.create_split(&source.path))
}

/// Opens a file or a pipe at `offset`, or at its start.
fn open_input(
    source: &FileSource,
    entry: &Entry,
    offset: Option<&FileOffset>,
) -> Result<(Input, Framer, FileFingerprint)> {
    let path = &entry.path;
    let file = File::open(path).with_context(|| describe_read_failure(path))?;
    let fingerprint = FileFingerprint::from(&file.metadata()?);
    let framer = source.create_framer(path, path);
    let mut framer = if entry.metadata.is_file() { framer.with_lookahead() } else { framer };
    let input = match offset {
        None => Input::new(file, source.max_expansion).with_context(|| describe_read_failure(path))?,
        Some(offset) => Input::resume(file, offset, &mut framer, source.max_expansion)
            .with_context(|| describe_read_failure(path))?
            .with_context(|| describe_change(offset))?,
    };
    Ok((input, framer, fingerprint))
}

pub fn read_to_end(
    input: &mut Input,
    split: &FileSplit,
    framer: &mut Framer,
    tracker: &mut OffsetTracker,
    progress: impl Fn(u64),
) -> Result<()> {
    loop {
        let filled = framer.fill(input);
        // Complete records before a read error are still valid.
        tracker.push_records(split, framer, matches!(filled, Ok(false)))?;
        progress(input.get_consumed_bytes());
        if !filled.with_context(|| describe_read_failure(Path::new(&split.path)))? {
            tracker.update(split, true);
            return Ok(());
        }
    }
}

fn list_required_files(source: &FileSource, context: &ConnectorContext) -> Result<Vec<Entry>> {
    let (entries, path) = (source.list(context)?, source.path.display());
    match entries[..] {
        [] if source.get_pattern().is_some() => bail!("no file matches {path}"),
        [] if !source.path.is_dir() => bail!("there is no file {path}"),
        [] if source.read.format.is_some() => bail!("the directory {path} holds no files"),
        [] => bail!(
            "the directory {path} holds no .jsonl, .json, .csv, .txt or .log files; for Parquet and others, set `format`"
        ),
        _ => Ok(entries),
    }
}

fn describe_change(offset: &FileOffset) -> String {
    format!("{} has changed at or before line {}", offset.path.display(), offset.position.line)
}
