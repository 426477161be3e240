//! The files on which a run depends, and their metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::cli::job_file::find_job_plugin;
use crate::cli::plugin_lock::PluginLock;
use crate::config::{Diagnostics, Document, Job};
use crate::connectors::api::context::ConfigContext;
use crate::connectors::api::source::Source;
use crate::connectors::registry::{SOURCES, configure_node};
use crate::toolchain;

/// The inode detects an atomic rename, and the status change time a write that restores the modification time.
#[derive(PartialEq)]
pub(super) struct FileVersion {
    inode: u64,
    size: u64,
    changed_at: (i64, i64),
}

/// It has only the regular files that exist.
pub(super) type FileVersions = BTreeMap<PathBuf, FileVersion>;

pub(super) fn find_changed_file(old: &FileVersions, new: &FileVersions) -> Option<PathBuf> {
    old.keys().chain(new.keys()).find(|&path| old.get(path) != new.get(path)).cloned()
}

#[derive(Default)]
pub(in crate::cli) struct WatchedFiles {
    paths: BTreeSet<PathBuf>,
    /// For each location in `[plugins]`, a job that has it.
    plugins: BTreeMap<String, Arc<Document>>,
    sources: Vec<Arc<dyn Source>>,
}

impl WatchedFiles {
    pub fn add_path(&mut self, path: PathBuf) {
        self.paths.insert(path);
    }

    /// Adds the job's file and its plugins, and returns the job if it can be parsed. The run reports all its errors.
    pub fn add_job(&mut self, path: &Path, assignments: &[String]) -> Option<(Arc<Document>, Job)> {
        self.add_path(path.to_owned());
        let (mut document, ignored) = (Document::read(path, assignments).ok()?, &mut Diagnostics::default());
        document.expand(&|name| std::env::var(name).ok(), ignored);
        let (job, document) = (Job::read(&document, ignored), Arc::new(document));
        self.add_path(PluginLock::for_job(&document).path);
        self.plugins.extend(job.plugins.iter().map(|(_, location)| (location.clone(), document.clone())));
        Some((document, job))
    }

    /// Adds the files of the job's finite sources, including those that appear later.
    pub fn add_inputs(&mut self, document: &Document, job: Job) {
        for mut node in job.nodes.into_iter().filter(|node| node.group == "sources") {
            let (diagnostics, paths) = (&mut Diagnostics::default(), &mut Vec::new());
            let context =
                &mut ConfigContext { node: &node.name, section: &mut node.section, document, diagnostics, paths };
            self.sources.extend(configure_node(SOURCES, &node.type_name, context));
        }
    }

    pub(super) fn build_plugins(&self) -> Result<()> {
        self.plugins.iter().try_for_each(|(location, document)| {
            find_job_plugin(document, location).map(drop).with_context(|| format!("{}: plugins", document.file))
        })
    }

    pub(super) fn read_versions(&self) -> FileVersions {
        let mut paths = self.paths.clone();
        for (location, document) in &self.plugins {
            let plugin_path = document.resolve(Path::new(location));
            paths.extend(toolchain::list_source_files(&plugin_path).unwrap_or_else(|_| vec![plugin_path]));
        }
        paths.extend(self.sources.iter().filter_map(|source| source.list_finite_files()).flatten());
        let read_version = |path: PathBuf| {
            let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
            let changed_at = (metadata.ctime(), metadata.ctime_nsec());
            Some((path, FileVersion { inode: metadata.ino(), size: metadata.len(), changed_at }))
        };
        paths.into_iter().filter_map(read_version).collect()
    }
}
