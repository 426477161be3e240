//! The contexts in which a connector is configured and runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::config::{Diagnostic, Diagnostics, Document, Section};
use crate::io::confinement::Confinement;
use crate::io::filesystem::Disk;
use crate::io::retry::OutageReporter;
use crate::io::secrets::Secret;

pub struct ConfigContext<'a> {
    /// The node's name.
    pub node: &'a str,
    pub section: &'a mut Section,
    pub document: &'a Document,
    pub diagnostics: &'a mut Diagnostics,
    /// Every local path that the job names, with its setting, so that a server can confine them.
    pub paths: &'a mut Vec<(String, PathBuf)>,
}

impl ConfigContext<'_> {
    /// See [`Section::take`].
    pub fn take<T: DeserializeOwned + JsonSchema>(&mut self) -> Option<T> {
        self.section.take(self.diagnostics)
    }

    pub fn add_error(&mut self, field: &str, message: impl Into<String>) -> &mut Diagnostic {
        self.diagnostics.add(&self.section.path(field), message)
    }

    /// Returns the absolute form of the path in `field`. A connector must resolve every path that it opens with this.
    pub fn path(&mut self, field: &str, path: &Path) -> PathBuf {
        let path = self.document.resolve(path);
        self.paths.push((self.section.path(field), path.clone()));
        path
    }
}

/// A connector's runtime environment.
#[derive(Clone)]
pub struct ConnectorContext {
    pub job: String,
    /// Stays the same across restarts, and changes when the job starts over.
    pub run_id: String,
    pub disk: Arc<dyn Disk>,
    pub io: tokio::runtime::Handle,
    /// Set on a server. The job must then use none of the process's own credentials, environment or stdio.
    pub confinement: Option<Arc<Confinement>>,
    /// For the failures that a source or a sink retries by itself.
    pub outage_reporter: OutageReporter,
}

impl ConnectorContext {
    pub fn get_confinement(&self) -> Option<&Confinement> {
        self.confinement.as_deref()
    }

    /// See [`Confinement::check_path_access`]. A connector that discovers files at run time must check each one.
    pub fn check_path_access(&self, path: &Path) -> anyhow::Result<()> {
        self.get_confinement().map_or(Ok(()), |confinement| confinement.check_path_access(path))
    }

    pub fn read_secret(&self, secret: &Secret) -> anyhow::Result<String> {
        secret.read(self.get_confinement())
    }
}

/// Whether an input or output is still the one that a checkpoint recorded.
#[derive(Debug, PartialEq)]
pub enum Continuity {
    /// Unchanged, or an input that has been appended to.
    Continues,
    /// Describes the change: "in.jsonl has changed before line 120".
    Changed(String),
}
