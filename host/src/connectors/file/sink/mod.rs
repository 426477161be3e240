//! The `file` sink: one file, or numbered parts. Each row is in the output exactly once.
//!
//! Its committable is the file's length, to which a restart truncates it. A part is written under a hidden name, and
//! is renamed once a checkpoint commits it. Only `if_exists` lets the sink modify a file that it did not write.
//! Output that is not plain local text goes to the sink in [`staged`].

mod committable;
mod names;
mod rewind;
mod settings;
mod staged;
mod text_compression;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};

use self::committable::{FileCommittable, read_tail};
use self::names::PartNames;
use self::settings::{IfExists, Roll, Settings, describe_existing_output};
use self::staged::StagedSink;
use self::text_compression::TextCompression;
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext, Continuity};
use crate::connectors::api::sink::{PreviousOutput, Protocol, Rewind, RewoundOutput, Sink, SinkWriter};
use crate::connectors::file::store::{is_url, resolve_path};
use crate::connectors::lines::{LineOutput, LineSettings};
use crate::connectors::stdio::stdout::Pipe;
use crate::formats::Schema;
use crate::formats::framing::unsupported::{describe_unsupported_extension, get_format_extension};
use crate::formats::registry::{FileFormat, has_parquet_extension};
use crate::io::filesystem::Disk;
use crate::record::pack;

struct FileSink {
    names: PartNames,
    if_exists: IfExists,
    roll: Option<Roll>,
    lines: LineSettings,
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Sink>> {
    let (settings, lines) = (config_context.take::<Settings>(), LineSettings::take_for_file(config_context));
    let (settings, (mut lines, format)) = (settings?, lines?);
    let path = resolve_path(config_context, &settings.path)?;
    let is_parquet = FileFormat::is_parquet(format.as_ref(), &path);
    if !is_parquet {
        lines.apply_extension(&path);
    }
    lines.validate(config_context);
    let is_staged = is_parquet
        || is_url(&path)
        || settings.partition_by.is_some()
        || TextCompression::from_path(&path) != TextCompression::None;
    settings.validate(is_parquet, config_context);
    // Only a regular file can be truncated.
    let is_stream = path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
        || ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|stream| path.starts_with(stream));
    if is_stream && is_staged {
        config_context.add_error("path", "a pipe or a device takes only uncompressed text, with no `partition_by`");
    } else if is_stream {
        return Some(Arc::new(Pipe { path: Some(path), settings: lines }));
    }
    validate_file_name(&path, is_parquet, &lines, config_context);
    if is_staged {
        return Some(Arc::new(StagedSink::new(path, settings, (!is_parquet).then_some(lines), config_context)?));
    }
    Some(Arc::new(FileSink { names: PartNames::new(path), if_exists: settings.if_exists, roll: settings.roll, lines }))
}

fn validate_file_name(path: &Path, is_parquet: bool, lines: &LineSettings, config_context: &mut ConfigContext) {
    let (extension, text) = (get_format_extension(path).unwrap_or_default(), path.to_string_lossy());
    let is_compressed = TextCompression::from_path(path) != TextCompression::None;
    let (problem, fix) = if path.is_dir() || is_url(path) && (text.ends_with('/') || text.matches('/').count() < 3) {
        (format!("{text} is a directory"), "name a file")
    } else if is_compressed && (is_parquet || has_parquet_extension(&path.with_extension(""))) {
        (
            "a Parquet file is compressed inside, not as a whole".to_owned(),
            "end the path in `.parquet`, and set `compression`",
        )
    } else if let Some(description) = describe_unsupported_extension(path) {
        let problem = format!("a `.{extension}` file is {description}, which the file sink cannot write");
        (problem, "use the extension `.parquet`, `.jsonl`, `.csv`, `.tsv` or `.txt`")
    } else if !extension.is_empty() && lines.format.is_none() && !is_parquet {
        let problem = format!("the extension `.{extension}` names no format that the file sink writes");
        (problem, "set `format` to \"parquet\", \"jsonl\", \"csv\" or \"text\"")
    } else {
        return;
    };
    config_context.add_error("path", problem).fix(fix);
}

impl FileSink {
    fn create_file_committable(
        &self,
        previous: Option<FileCommittable>,
        disk: &dyn Disk,
    ) -> anyhow::Result<FileCommittable> {
        let path = self.names.path();
        let size = disk.size(path)?.unwrap_or(0);
        let start = match (previous, self.if_exists) {
            (_, IfExists::Replace) => 0,
            (Some(committable), _) => committable.start,
            (None, IfExists::Refuse) if size > 0 => return Err(describe_existing_output(path.display())),
            (None, _) => size,
        };
        let mut columns = None;
        if start > 0 && self.lines.has_header() {
            let header = disk.read(path, 0..start.min(1 << 20))?;
            columns = self.lines.parse_header(&header);
        }
        let tail_checksum = crc32fast::hash(&read_tail(disk, path, start)?);
        Ok(FileCommittable { part: 0, length: start, tail_checksum, start, is_first: true, columns })
    }

    fn create_part_committable(
        &self,
        previous: Option<FileCommittable>,
        disk: &dyn Disk,
    ) -> anyhow::Result<FileCommittable> {
        let is_own_part = |part: &u64| {
            previous.as_ref().is_some_and(|committable| {
                *part >= committable.start && (committable.is_first || *part < committable.part)
            })
        };
        let last_foreign = self.names.list_published_parts(disk)?.into_iter().filter(|part| !is_own_part(part)).max();
        let start = match (last_foreign, self.if_exists) {
            (None, _) | (_, IfExists::Replace) => 1,
            (Some(part), IfExists::Append) => part + 1,
            (Some(part), IfExists::Refuse) => {
                return Err(describe_existing_output(self.names.get_published_path(part).display()));
            }
        };
        Ok(FileCommittable { part: start, start, is_first: true, ..FileCommittable::default() })
    }
}

impl Sink for FileSink {
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new(if self.roll.is_some() { "rolling_file" } else { "file" })
            .with_property("path", self.names.path().display())
            .with_properties("format", self.lines.format.map(|format| format.get_name()))
    }

    fn protocol(&self) -> Protocol {
        let part_age = self.roll.map(|roll| roll.max_age.map_or(Duration::MAX, |age| age.0));
        Protocol { part_age, ..Protocol::immediate() }
    }

    fn file(&self) -> Option<&Path> {
        Some(self.names.path())
    }

    fn can_roll_back(&self) -> bool {
        true
    }

    fn appends(&self) -> bool {
        self.if_exists == IfExists::Append
    }

    fn has_output(&self, context: &ConnectorContext) -> anyhow::Result<bool> {
        Ok(match self.roll {
            Some(_) => !self.names.list_published_parts(&*context.disk)?.is_empty(),
            None => context.disk.size(self.names.path())?.is_some_and(|size| size > 0),
        })
    }

    fn check_continuity(&self, previous: PreviousOutput, context: &ConnectorContext) -> anyhow::Result<Continuity> {
        let (committable, trailer): (FileCommittable, _) = postcard::take_from_bytes(previous.committable)?;
        if trailer != rewind::REWOUND_TRAILER
            && let Some(reason) = writer::find_later_output(&self.names, &committable, context)?
        {
            return Ok(Continuity::Changed(reason));
        }
        let path = rewind::find_last_file(&self.names, &committable, &*context.disk)?;
        let problem = match context.disk.size(&path)? {
            None if committable.length == 0 => return Ok(Continuity::Continues),
            None => "is gone",
            Some(size) if size < committable.length => "has been cut short",
            Some(size) if size > committable.length && previous.cleanly => "has grown",
            Some(_)
                if crc32fast::hash(&read_tail(&*context.disk, &path, committable.length)?)
                    != committable.tail_checksum =>
            {
                "has been changed"
            }
            Some(_) => return Ok(Continuity::Continues),
        };
        Ok(Continuity::Changed(format!("the output {} {problem}", path.display())))
    }

    fn create_initial_committable(
        &self,
        previous: Option<PreviousOutput>,
        context: &ConnectorContext,
    ) -> anyhow::Result<Vec<u8>> {
        let previous = match previous {
            Some(previous)
                if self.roll.is_some() || self.check_continuity(previous, context)? == Continuity::Continues =>
            {
                Some(postcard::from_bytes(previous.committable)?)
            }
            _ => None,
        };
        let first = if self.roll.is_some() { Self::create_part_committable } else { Self::create_file_committable };
        Ok(pack(&first(self, previous, &*context.disk)?))
    }

    fn rewind(&self, rewind: Rewind, context: &ConnectorContext) -> anyhow::Result<RewoundOutput> {
        let output = rewind::rewind_output(&self.names, rewind, &*context.disk)?;
        // Rows that another program has added to the file would not come again.
        if let Some(latest) = rewind.latest.filter(|_| output.removes_rows && self.roll.is_none())
            && let Continuity::Changed(reason) = self.check_continuity(latest, context)?
        {
            bail!("{reason} since the last checkpoint. {}", rewind::REMEDY);
        }
        Ok(output)
    }

    fn open(
        &self,
        committable: &[u8],
        row_types: &[Arc<Schema>],
        context: &ConnectorContext,
    ) -> anyhow::Result<Arc<dyn SinkWriter>> {
        let committable: FileCommittable = postcard::from_bytes(committable)?;
        if self.roll.is_some() == (committable.part == 0) {
            bail!("the checkpoint was taken with `roll` set differently");
        }
        let lines = LineOutput::new(&self.lines, committable.columns.clone(), row_types);
        let max_part_bytes = self.roll.and_then(|roll| roll.max_bytes).map_or(u64::MAX, |size| size.0);
        let opened = writer::Writer::open(self.names.clone(), max_part_bytes, lines, committable, context);
        Ok(Arc::new(opened.with_context(|| format!("cannot open {}", self.names.path().display()))?))
    }
}
