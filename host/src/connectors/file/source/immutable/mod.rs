//! The `file` source for files that appear whole and never grow: Parquet files, and objects in any format.

#[cfg(feature = "object-store")]
mod bucket;
mod listed_file;
mod listing;
#[cfg(feature = "parquet")]
mod parquet_split;
mod split_reader;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use self::listed_file::ListedFile;
use self::listing::list_files;
use self::split_reader::SplitReader;
use super::file_set::{FileSource, describe_read_failure};
use super::fingerprint::to_timestamp;
use super::offsets::{FileOffset, FileOffsets, FileSourceOffset, FileSplit, OffsetTracker};
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::connectors::api::source::{Boundedness, InputHistory, Source, SourceProperties};
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::api::splits::SplitEvent;
use crate::connectors::file::store::{SharedCancellation, is_url};
use crate::formats::Schema;

const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// With `follow`, a local file that cannot be opened counts as still being written for this long after its last change.
const INCOMPLETE_FILE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct ImmutableFileSource {
    pub files: FileSource,
    pub declared_schema: Option<Arc<Schema>>,
}

/// A file with rows that have not been read, and how far it has been read.
type UnreadFile<'a> = (&'a ListedFile, Option<(u64, Arc<FileOffset>)>);

impl ImmutableFileSource {
    fn list_at_startup(&self, context: &ConnectorContext) -> Result<Vec<ListedFile>> {
        list_files(&self.files, context, &SharedCancellation::default())
    }

    fn open_reader(&self, file: &ListedFile, offset: Option<&FileOffset>) -> Result<Option<SplitReader>> {
        SplitReader::open(&self.files, self.declared_schema.as_deref(), file, offset)
            .with_context(|| describe_read_failure(&file.path))
    }

    /// Describes the first file in `offsets` that is gone, or does not start with what was read.
    fn find_change(&self, files: &[ListedFile], offsets: &FileOffsets) -> Result<Option<String>> {
        let files: HashMap<_, _> = files.iter().map(|file| (file.path.as_os_str(), file)).collect();
        for offset in offsets.values() {
            let problem = match files.get(&*offset.path) {
                None => "is gone",
                Some(file) if file.fingerprint == offset.fingerprint => continue,
                Some(file) if self.open_reader(file, Some(offset))?.is_some() => continue,
                Some(_) => "has changed",
            };
            return Ok(Some(format!("{} {problem}", offset.path.display())));
        }
        Ok(None)
    }

    fn read_files(&self, context: &ConnectorContext, tracker: &mut OffsetTracker) -> Result<()> {
        let (source_queue, cancellation) = (tracker.source_queue, SharedCancellation::default());
        let queue = source_queue.clone();
        _ = cancellation.set(Arc::new(move || queue.sleep_unless_stopping(Duration::ZERO).is_err()));
        let mut poll = || {
            let started_at = Instant::now();
            let files = list_files(&self.files, context, &cancellation)?;
            let listing_duration = started_at.elapsed();
            self.read_listed_files(&files, tracker)?;
            tracker.flush(self.files.create_split(&self.files.path)).map(|()| listing_duration)
        };
        loop {
            // A request that a stop has cancelled is not a failure.
            let listing_duration = poll().or_else(|error| {
                source_queue.sleep_unless_stopping(Duration::ZERO)?;
                Err(error)
            })?;
            if !self.files.follow {
                return Ok(());
            }
            source_queue.mark_caught_up();
            source_queue.sleep_unless_stopping(MIN_POLL_INTERVAL.max(listing_duration * 10))?;
        }
    }

    fn read_listed_files(&self, files: &[ListedFile], tracker: &mut OffsetTracker) -> Result<()> {
        let source_queue = tracker.source_queue;
        if self.files.follow {
            let paths: HashSet<_> = files.iter().map(|file| file.path.as_os_str()).collect();
            let removed = tracker.get_offsets().iter().filter(|(_, offset)| !paths.contains(&*offset.path));
            removed
                .map(|(&number, _)| number)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|number| tracker.set(number, None));
        }
        let unread_files = list_unread_files(files, tracker.get_offsets());
        for (file, offset) in unread_files.iter().filter(|_| source_queue.tracks_splits()) {
            // An error is reported when the file itself is read.
            let reader = self.open_reader(file, offset.as_ref().map(|(_, offset)| &**offset)).ok().flatten();
            if let Some(sample) = reader.and_then(SplitReader::read_sample) {
                source_queue.announce_split(SplitEvent::Backlog { sample });
            }
        }
        let total_bytes: u64 = unread_files.iter().map(|(file, _)| file.fingerprint.size).sum();
        let mut done_bytes = 0;
        for unread_file in &unread_files {
            self.read_file(unread_file, tracker)?;
            done_bytes += unread_file.0.fingerprint.size;
            if !self.files.follow && total_bytes > 0 {
                source_queue.set_progress(done_bytes, total_bytes);
            }
        }
        Ok(())
    }

    fn read_file(&self, (file, known): &UnreadFile, tracker: &mut OffsetTracker) -> Result<()> {
        let opened =
            self.open_reader(file, known.as_ref().map(|(_, offset)| &**offset)).and_then(|reader| match reader {
                None if self.files.follow => {
                    tracing::warn!("{} has been replaced, and is read from its start", file.path.display());
                    self.open_reader(file, None)
                }
                reader => Ok(reader),
            });
        let may_be_incomplete = self.files.follow
            && !is_url(&file.path)
            && file.fingerprint.changed > to_timestamp(SystemTime::now() - INCOMPLETE_FILE_TIMEOUT);
        let reader = match opened {
            Err(_) if may_be_incomplete => return Ok(()),
            Ok(None) => bail!("{} has changed since it was read", file.path.display()),
            opened => opened?,
        };
        let number = known.as_ref().map_or_else(|| tracker.allocate_split_number(), |(number, _)| *number);
        let split = FileSplit { number, path: OsString::from(&file.path), fingerprint: file.fingerprint };
        reader.into_iter().try_for_each(|reader| reader.read_to_end(&split, tracker))?;
        if tracker.source_queue.tracks_splits() {
            tracker.source_queue.announce_split(SplitEvent::Finished(self.files.create_split(&file.path)));
        }
        Ok(())
    }
}

fn list_unread_files<'a>(files: &'a [ListedFile], offsets: &FileOffsets) -> Vec<UnreadFile<'a>> {
    let known: HashMap<_, _> =
        offsets.iter().map(|(&number, offset)| (offset.path.as_os_str(), (number, offset))).collect();
    let find_unread = |file: &'a ListedFile| match known.get(file.path.as_os_str()) {
        Some((_, offset)) if offset.is_done && offset.fingerprint == file.fingerprint => None,
        found => Some((file, found.map(|&(number, offset)| (number, offset.clone())))),
    };
    files.iter().filter_map(find_unread).collect()
}

impl Source for ImmutableFileSource {
    fn get_properties(&self) -> SourceProperties {
        self.files.get_properties()
    }

    fn may_emit_typed_rows(&self) -> bool {
        self.files.is_parquet
            || self.files.read.format.is_none() && super::file_set::get_format(&self.files.path).is_none()
    }

    fn get_boundedness(&self) -> Boundedness {
        if self.files.follow { Boundedness::Unbounded } else { Boundedness::Bounded }
    }

    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("immutable_file").with_property("path", self.files.path.display())
    }

    fn reads_path(&self, path: &Path) -> bool {
        listing::matches_path(&self.files, path)
    }

    fn list_finite_files(&self) -> Option<Vec<PathBuf>> {
        self.files.list_finite_files()
    }

    fn check_continuity(&self, source_offset: Option<&[u8]>, context: &ConnectorContext) -> Result<Continuity> {
        let (files, offsets) = (self.list_at_startup(context)?, FileSourceOffset::decode(source_offset)?.offsets);
        if self.files.follow {
            return Ok(Continuity::Continues);
        }
        ensure!(!files.is_empty(), "no file matches {}", self.files.path.display());
        Ok(self.find_change(&files, &offsets)?.map_or(Continuity::Continues, Continuity::Changed))
    }

    fn check_history(
        &self,
        _: Option<&[u8]>,
        source_offset: Option<&[u8]>,
        context: &ConnectorContext,
    ) -> Result<InputHistory> {
        let (files, offsets) = (self.list_at_startup(context)?, FileSourceOffset::decode(source_offset)?.offsets);
        Ok(match self.find_change(&files, &offsets)? {
            Some(reason) => InputHistory::Incomplete(reason),
            None => InputHistory::Complete { has_new_input: !list_unread_files(&files, &offsets).is_empty() },
        })
    }

    fn find_lost_input(
        &self,
        _: Option<&[u8]>,
        latest_offset: Option<&[u8]>,
        context: &ConnectorContext,
    ) -> Result<Option<String>> {
        Ok(self.check_history(None, latest_offset, context)?.into_incomplete_reason())
    }

    fn has_reached_offset(
        &self,
        source_offset: Option<&[u8]>,
        target_offset: &[u8],
        context: &ConnectorContext,
    ) -> Result<bool> {
        let (files, mut target) = (self.list_at_startup(context)?, FileSourceOffset::decode(Some(target_offset))?);
        let fingerprints: HashMap<_, _> = files.iter().map(|file| (file.path.as_os_str(), file.fingerprint)).collect();
        // The offset of a followed file is dropped when the file is deleted or replaced.
        target
            .offsets
            .retain(|_, offset| !self.files.follow || fingerprints.get(&*offset.path) == Some(&offset.fingerprint));
        Ok(FileSourceOffset::decode(source_offset)?.has_reached(&target))
    }

    fn relocate_offset(&self, old_path: &Path, source_offset: &[u8]) -> Result<Vec<u8>> {
        self.files.relocate_offset(old_path, source_offset)
    }

    fn start(&self, source_offset: Option<&[u8]>, source_queue: SourceQueue, context: &ConnectorContext) -> Result<()> {
        let (source, context, source_offset) =
            (self.clone(), context.clone(), FileSourceOffset::decode(source_offset)?);
        source_queue.spawn_reader(move |source_queue| {
            source.read_files(&context, &mut OffsetTracker::new(source_offset, source_queue))
        })
    }
}
