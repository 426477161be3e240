//! The lock file beside a job, which pins each tag in its `[plugins]` to a digest.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::Document;
use crate::oci::{Digest, OciReference};

const HEADER: &str = "# The digest of each tag in the job's [plugins]. `eddy plugin pull JOB --update` rewrites it.\n";

pub(super) struct PluginLock {
    pub path: PathBuf,
}

impl PluginLock {
    pub fn for_job(document: &Document) -> Self {
        let job_name = Path::new(&document.file).file_name().unwrap_or_default();
        Self { path: document.dir.join(job_name).with_extension("plugins.lock") }
    }

    /// Adds the recorded digest, if there is one, to a `reference` that has none.
    pub fn apply_pin(&self, reference: &OciReference) -> Result<OciReference> {
        match reference.digest {
            Some(_) => Ok(reference.clone()),
            None => Ok(reference.with_digest(self.read_pins()?.remove(&reference.to_string()))),
        }
    }

    pub fn record_pin(&self, reference: &OciReference, digest: &Digest) -> Result<()> {
        let (path, directory) = (self.path.display(), self.path.parent().unwrap_or(&self.path));
        // Keeps two processes from losing each other's entries, on the file systems that support it.
        let _directory_lock = File::open(directory).and_then(|file| file.lock().map(|()| file));
        let mut pins = self.read_pins()?;
        let previous = pins.insert(reference.to_string(), digest.clone());
        if previous.as_ref() == Some(digest) {
            return Ok(());
        }
        let write = || {
            let mut file =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
            write!(file, "{HEADER}{}", toml::to_string(&pins)?)?;
            file.as_file().sync_data()?;
            anyhow::Ok(file.persist(&self.path)?)
        };
        let pinned = reference.with_digest(Some(digest.clone()));
        write().with_context(|| format!("cannot write {path}; to do without it, name the plugin as {pinned}"))?;
        match previous {
            Some(previous) => tracing::info!("{reference} has moved from {previous} to {digest}; updated {path}"),
            None => tracing::info!("pinned {reference} to {digest} in {path}"),
        }
        Ok(())
    }

    fn read_pins(&self) -> Result<BTreeMap<String, Digest>> {
        let text = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
            result => result.with_context(|| format!("cannot read {}", self.path.display()))?,
        };
        toml::from_str(&text).with_context(|| format!("invalid lock file {}", self.path.display()))
    }
}
