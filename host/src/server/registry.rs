//! Pulls a submitted job's `oci://` plugins into the plugin store.
//!
//! The stored job names each by its digest, so a restart or a rollback needs no registry and ignores a moved tag.

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::plugins::PluginStore;
use crate::config::{Diagnostics, Document, Job};
use crate::oci::{NetworkPolicy, OciReference, pull_plugin};

pub(super) struct RegistryPuller {
    policy: NetworkPolicy,
    /// One pull runs at a time, which bounds the memory for downloads.
    pull_lock: Mutex<()>,
}

impl RegistryPuller {
    pub fn new(policy: NetworkPolicy) -> Self {
        Self { policy, pull_lock: Mutex::default() }
    }

    /// Adds the digest to each reference in `document`. A tag that is among `current_plugins` keeps its digest.
    pub fn pull_plugins(&self, document: &mut Document, current_plugins: &[String], store: &PluginStore) -> Result<()> {
        let mut diagnostics = Diagnostics::default();
        for (name, location) in Job::read(document, &mut Diagnostics::default()).plugins {
            let pull = |reference| self.pull_reference(&keep_current_digest(reference, current_plugins), store);
            match OciReference::parse_location(&location).and_then(|reference| reference.map(pull).transpose()) {
                Ok(Some(pinned)) => document.set_plugin_location(&name, pinned),
                Ok(None) => {}
                Err(cause) => _ = diagnostics.add(&format!("plugins.{name}"), format!("{cause:#}")),
            }
        }
        anyhow::ensure!(diagnostics.is_empty(), document.locate_errors(diagnostics));
        Ok(())
    }

    /// Returns the plugin's name in `store`, which is `reference` with its digest.
    fn pull_reference(&self, reference: &OciReference, store: &PluginStore) -> Result<String> {
        if store.contains(&reference.to_string()) {
            return Ok(reference.to_string());
        }
        let _guard = self.pull_lock.lock();
        let (digest, wasm) =
            pull_plugin(reference, &self.policy).with_context(|| format!("cannot pull {reference}"))?;
        Ok(store.insert(&reference.with_digest(Some(digest)).to_string(), &wasm)?.name)
    }
}

fn keep_current_digest(reference: OciReference, current_plugins: &[String]) -> OciReference {
    let mut current = current_plugins.iter().filter_map(|location| location.parse::<OciReference>().ok());
    current.find(|pinned| pinned.with_digest(None) == reference).unwrap_or(reference)
}
