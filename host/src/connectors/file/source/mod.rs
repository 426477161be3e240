//! Reads a file, a directory or the files that match a pattern, once or as they grow.
//!
//! Files are read one after another, in the order of their paths. The source offset has an entry for each: the end
//! of the last consumed record, with a checksum of the bytes before it, so that it is never applied to other content.

mod copies;
mod file_set;
mod fingerprint;
mod follow;
mod history;
mod immutable;
mod input;
mod offsets;
mod once;
mod rewind;
mod rotation;
mod search;
mod splits;
mod tail;
mod tails;

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use self::file_set::FileSource;
use self::immutable::ImmutableFileSource;
use self::offsets::{FileSourceOffset, OffsetTracker};
use crate::checkpoint::OperatorIdentity;
use crate::config::{Diagnostics, tables};
use crate::connectors::api::context::{ConfigContext, ConnectorContext, Continuity};
use crate::connectors::api::source::{Boundedness, InputHistory, Source, SourceProperties};
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::file::store::{is_url, resolve_path};
use crate::connectors::framing::settings::ReadSettings;
use crate::features::MissingFeature;
use crate::formats::Schema;
use crate::formats::framing::unsupported::describe_unsupported_extension;
use crate::formats::registry::{FileFormat, StreamFormat};
use crate::plan::parse_declared_schema;

#[derive(Deserialize, JsonSchema)]
struct FileSettings {
    /// A file, a directory, or a pattern such as `logs/**/*.jsonl`, as a local path or an `s3://`, `gs://` or
    /// `az://` URL. Files in gzip or zstd are decompressed.
    path: PathBuf,
    /// Keeps reading as files grow, appear, rotate or are truncated, like `tail -F`.
    #[serde(default)]
    follow: bool,
    /// The maximum decompression ratio, after the first 64 MiB. The job fails if a file exceeds it.
    #[serde(default = "get_default_max_expansion")]
    max_expansion: NonZeroU64,
}

fn get_default_max_expansion() -> NonZeroU64 {
    const { NonZeroU64::new(500).unwrap() }
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Source>> {
    let (file, read) =
        (config_context.take::<FileSettings>(), config_context.take::<ReadSettings<FileFormat<StreamFormat>>>());
    let FileSettings { path, follow, max_expansion } = file?;
    if config_context.section.get("path").is_some() && path.as_os_str().is_empty() {
        config_context.add_error("path", "the path is empty");
    }
    let resolved_path = resolve_path(config_context, &path)?;
    if let Some(description) = describe_unsupported_extension(&path).filter(|_| !resolved_path.is_dir()) {
        config_context
            .add_error("path", format!("{} is {description}, which the file source cannot read", path.display()))
            .fix("convert it to Parquet, or to JSON Lines, CSV or text, optionally compressed with gzip or zstd");
    }
    let (node, read) = (config_context.node.to_owned(), read?);
    let is_parquet = FileFormat::is_parquet(read.format.as_ref(), &path);
    if is_parquet && !cfg!(feature = "parquet") {
        MissingFeature("parquet").add_diagnostic(&config_context.section.path("path"), config_context.diagnostics);
    }
    let (max_expansion, read) = (max_expansion.get(), read.into_stream_settings());
    let files = FileSource { node, path: resolved_path, follow, max_expansion, read, is_parquet };
    Some(match is_parquet || is_url(&path) {
        true => Arc::new(ImmutableFileSource { files, declared_schema: find_declared_schema(config_context) }),
        false => Arc::new(files),
    })
}

/// The planner reports the errors in it.
fn find_declared_schema(config_context: &ConfigContext) -> Option<Arc<Schema>> {
    let ignored = &mut Diagnostics::default();
    let settings: tables::Source = config_context.section.clone().take(ignored)?;
    parse_declared_schema(&settings.schema?, "", ignored)
}

impl Source for FileSource {
    fn get_properties(&self) -> SourceProperties {
        let is_opaque = self.read.is_opaque(file_set::get_format(&self.path).unwrap_or(StreamFormat::JSON_LINES));
        SourceProperties {
            is_replayable: true,
            is_opaque,
            has_backlog: true,
            prunes_offsets: self.follow,
            ..SourceProperties::default()
        }
    }

    fn get_boundedness(&self) -> Boundedness {
        match self.path.metadata() {
            _ if self.follow => Boundedness::Unbounded,
            Ok(metadata) if !metadata.is_file() && !metadata.is_dir() => Boundedness::Pipe,
            _ => Boundedness::Bounded,
        }
    }

    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("file").with_property("path", self.path.display())
    }

    fn reads_path(&self, path: &Path) -> bool {
        self.matches_path(path)
    }

    fn list_finite_files(&self) -> Option<Vec<PathBuf>> {
        // An error is reported when the source is read.
        let list_paths = || self.list_checked(&|_| Ok(())).into_iter().flatten().map(|entry| entry.path).collect();
        (self.get_boundedness() == Boundedness::Bounded && !is_url(&self.path)).then(list_paths)
    }

    fn check_continuity(&self, source_offset: Option<&[u8]>, context: &ConnectorContext) -> Result<Continuity> {
        let offsets = FileSourceOffset::decode(source_offset)?.offsets;
        if self.follow {
            // Rotation and truncation are expected for a followed file, and it may not exist yet.
            return self.list(context).map(|_| Continuity::Continues);
        }
        once::check_continuity(self, &offsets, context)
    }

    fn create_initial_offset(&self, _: &ConnectorContext) -> Result<Option<Vec<u8>>> {
        let scan_time = Some(fingerprint::to_timestamp(SystemTime::now()));
        Ok(self.follow.then(|| FileSourceOffset { scan_time, ..FileSourceOffset::default() }.encode()))
    }

    fn check_history(
        &self,
        _: Option<&[u8]>,
        source_offset: Option<&[u8]>,
        context: &ConnectorContext,
    ) -> Result<InputHistory> {
        history::check_history(self, &FileSourceOffset::decode(source_offset)?.offsets, context)
    }

    fn find_lost_input(
        &self,
        savepoint_offset: Option<&[u8]>,
        latest_offset: Option<&[u8]>,
        context: &ConnectorContext,
    ) -> Result<Option<String>> {
        if !self.follow {
            return Ok(self.check_history(None, latest_offset, context)?.into_incomplete_reason());
        }
        let (saved, latest) = (FileSourceOffset::decode(savepoint_offset)?, FileSourceOffset::decode(latest_offset)?);
        rewind::find_missing_content(self, saved.offsets.values().chain(latest.offsets.values()), context)
    }

    fn has_reached_offset(
        &self,
        source_offset: Option<&[u8]>,
        target_offset: &[u8],
        _: &ConnectorContext,
    ) -> Result<bool> {
        Ok(FileSourceOffset::decode(source_offset)?.has_reached(&FileSourceOffset::decode(Some(target_offset))?))
    }

    fn relocate_offset(&self, old_path: &Path, source_offset: &[u8]) -> Result<Vec<u8>> {
        let mut source_offset = FileSourceOffset::decode(Some(source_offset))?;
        rewind::relocate_offsets(&mut source_offset.offsets, old_path, &self.path);
        Ok(source_offset.encode())
    }

    fn start(&self, source_offset: Option<&[u8]>, source_queue: SourceQueue, context: &ConnectorContext) -> Result<()> {
        let (source, context, source_offset) =
            (self.clone(), context.clone(), FileSourceOffset::decode(source_offset)?);
        let read = if self.follow { follow::read } else { once::read };
        source_queue.spawn_reader(move |source_queue| {
            source.warn_about_unsupported_files();
            read(&source, &context, &mut OffsetTracker::new(source_offset, source_queue))
        })
    }
}
