//! The files that a source's `path` selects, and how each is framed.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use glob::{MatchOptions, Pattern};

use super::rotation::{Entry, RotatedName, sort_generations};
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::framing::Framer;
use crate::connectors::framing::settings::ReadSettings;
use crate::formats::framing::unsupported::describe_unsupported_extension;
use crate::formats::registry::{StreamFormat, has_parquet_extension};
use crate::record::SourceSplit;

pub const SHELL_MATCH_OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// By the extension, ignoring the suffix that rotation adds: `app.log.2.gz` is text.
pub fn get_format(path: &Path) -> Option<StreamFormat> {
    StreamFormat::from_path(path).or_else(|| StreamFormat::from_path(&RotatedName::parse(path)?.log_path))
}

/// A validated `file` source.
#[derive(Clone)]
pub struct FileSource {
    pub node: String,
    pub path: PathBuf,
    pub follow: bool,
    pub max_expansion: u64,
    pub read: ReadSettings,
    pub is_parquet: bool,
}

impl FileSource {
    pub fn create_split(&self, path: &Path) -> Arc<SourceSplit> {
        Arc::new(SourceSplit { source: self.node.clone(), name: path.display().to_string(), unit: "line".to_owned() })
    }

    /// For the file at `path`, whose default format is that of `matched_path`, such as a symlink to it.
    pub fn create_framer(&self, path: &Path, matched_path: &Path) -> Framer {
        Framer::new(self.create_split(path), &self.read, get_format(matched_path).unwrap_or(StreamFormat::JSON_LINES))
    }

    /// `None` if the path is meant literally. An existing directory is literal, whatever its name.
    pub fn get_pattern(&self) -> Option<String> {
        let base = self.path.ancestors().find(|ancestor| ancestor.exists())?;
        let rest = self.path.strip_prefix(base).ok()?.to_str()?;
        let base = Pattern::escape(base.to_str()?.trim_end_matches('/'));
        rest.contains(['*', '?', '[']).then(|| format!("{base}/{rest}"))
    }

    /// Whether it would read a file at `path`, if there were one.
    pub fn matches_path(&self, path: &Path) -> bool {
        if let Some(pattern) = self.get_pattern() {
            return Pattern::new(&pattern).is_ok_and(|pattern| pattern.matches_path_with(path, SHELL_MATCH_OPTIONS));
        }
        let is_same_file = || fs::canonicalize(path).is_ok_and(|real| fs::canonicalize(&self.path).ok() == Some(real));
        let is_inside = |inner: &Path| {
            inner.iter().all(|name| !is_ignored_name(name.as_encoded_bytes())) && self.is_data_file(path)
        };
        path == self.path || is_same_file() || path.strip_prefix(&self.path).is_ok_and(is_inside)
    }

    /// Whether a file in a directory is input. Documentation and images may be in the same directory.
    pub fn is_data_file(&self, path: &Path) -> bool {
        self.is_parquet || self.read.format.is_some() || get_format(path).is_some()
    }

    /// Logs the data files in the directory that are left out because Eddy cannot read their format.
    pub(super) fn warn_about_unsupported_files(&self) {
        let walk = walkdir::WalkDir::new(&self.path).min_depth(1).sort_by_file_name().into_iter();
        let entries = walk.filter_entry(|entry| !is_ignored_name(entry.file_name().as_encoded_bytes())).flatten();
        let describe_format = |path: &Path| match has_parquet_extension(path) {
            true => Some("a Parquet file, which needs `format = \"parquet\"`"),
            false => describe_unsupported_extension(path),
        };
        let mut unsupported = entries
            .filter(|entry| !entry.file_type().is_dir() && !self.is_data_file(entry.path()))
            .filter_map(|entry| Some((describe_format(entry.path())?, entry.into_path())));
        if let Some((description, path)) = unsupported.next() {
            let file_count = unsupported.count() + 1;
            tracing::warn!("skipping {file_count} file(s) in unsupported formats: {} is {description}", path.display());
        }
    }

    /// The files that exist now, in order.
    pub fn list(&self, context: &ConnectorContext) -> Result<Vec<Entry>> {
        self.list_checked(&|path| context.check_path_access(path))
    }

    pub fn list_checked(&self, check_access: &dyn Fn(&Path) -> Result<()>) -> Result<Vec<Entry>> {
        let mut paths = Vec::new();
        let is_literal = match self.get_pattern() {
            Some(pattern) => {
                let found = glob::glob_with(&pattern, SHELL_MATCH_OPTIONS);
                for path in found.with_context(|| format!("{} is not a valid pattern", self.path.display()))? {
                    paths.push(path?);
                }
                false
            }
            None if self.path.is_dir() => {
                check_access(&self.path)?;
                let walk = walkdir::WalkDir::new(&self.path).min_depth(1).into_iter();
                for entry in walk.filter_entry(|entry| !is_ignored_name(entry.file_name().as_encoded_bytes())) {
                    match entry {
                        Ok(entry) => paths.extend(self.is_data_file(entry.path()).then(|| entry.into_path())),
                        Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) => {}
                        Err(error) => return Err(error).with_context(|| describe_read_failure(&self.path)),
                    }
                }
                false
            }
            None => {
                paths.push(self.path.clone());
                true
            }
        };
        let mut entries = Vec::new();
        for path in paths {
            check_access(&path)?;
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_file() || is_literal => entries.push(Entry { path, metadata }),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(error).context(describe_read_failure(&path));
                }
                _ => {}
            }
        }
        Ok(sort_entries(entries))
    }
}

/// By path, except that a log's rotated files come just before it, oldest first.
fn sort_entries(entries: Vec<Entry>) -> Vec<Entry> {
    let paths: HashSet<_> = entries.iter().map(|entry| entry.path.clone()).collect();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        let name = RotatedName::parse(&entry.path).filter(|name| !name.is_infix && paths.contains(&name.log_path));
        let is_active = name.is_none();
        groups
            .entry((name.map_or_else(|| entry.path.clone(), |name| name.log_path), is_active))
            .or_default()
            .push(entry);
    }
    groups.values_mut().filter(|group| group.len() > 1).for_each(|group| sort_generations(group));
    groups.into_values().flatten().collect()
}

/// Hidden files, markers such as `_SUCCESS`, and the lock files of office programs.
pub fn is_ignored_name(name: &[u8]) -> bool {
    matches!(name.first(), Some(b'.' | b'_' | b'~'))
}

pub fn describe_read_failure(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
