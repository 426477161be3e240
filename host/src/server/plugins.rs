//! Uploaded and pulled plugins. Each is stored under its digest, and a `name@version` means the same Wasm until it is removed.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::{Context, ensure};
use parking_lot::Mutex;

use super::api_error::{conflict, invalid, not_found};
use super::data_directory::{DataDirectory, read_json, write_private};
use super::wire;
use super::wire::PluginInfo;
use crate::functions::wasm::{Plugin, Sandbox};
use crate::io::filesystem::{Disk, RealDisk};

const INDEX: &str = "index.json";

/// `name@version`.
pub struct Reference;

impl Reference {
    pub fn is_plain(c: char) -> bool {
        c.is_ascii_alphanumeric() || "._-+".contains(c)
    }

    pub fn check(text: &str) -> anyhow::Result<()> {
        let is_part = |part: &str| (1..=100).contains(&part.len()) && part.chars().all(Self::is_plain);
        ensure!(
            text.split_once('@').is_some_and(|(name, version)| is_part(name) && is_part(version)),
            "an uploaded plugin is named `name@version`, each part of up to 100 letters, digits and `._-+`"
        );
        Ok(())
    }
}

pub(super) struct PluginStore {
    dir: PathBuf,
    sandbox: Sandbox,
    index: Mutex<BTreeMap<String, PluginInfo>>,
    /// By digest, so that jobs share one copy of the code.
    loaded: Mutex<HashMap<String, Weak<Plugin>>>,
}

impl PluginStore {
    pub fn open(data: &DataDirectory) -> anyhow::Result<Self> {
        let dir = data.plugins();
        let index: BTreeMap<String, PluginInfo> = read_json(&dir.join(INDEX))?.unwrap_or_default();
        // What a crash left of an upload or a removal.
        let is_known = |file: &str| file == INDEX || index.values().any(|plugin| file.starts_with(&plugin.digest));
        RealDisk
            .list(&dir)?
            .iter()
            .filter(|file| !is_known(file))
            .try_for_each(|file| RealDisk.remove(&dir.join(file)))?;
        Ok(Self { dir, sandbox: Sandbox::new(data.compiled())?, index: Mutex::new(index), loaded: Mutex::default() })
    }

    pub fn list(&self) -> Vec<PluginInfo> {
        self.index.lock().values().cloned().collect()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.index.lock().contains_key(name)
    }

    pub fn upload(&self, name: &str, wasm: &[u8]) -> anyhow::Result<PluginInfo> {
        Reference::check(name).map_err(invalid)?;
        self.insert(name, wasm)
    }

    /// Validates, compiles and stores it. Inserting the same Wasm under the same name again changes nothing.
    pub fn insert(&self, name: &str, wasm: &[u8]) -> anyhow::Result<PluginInfo> {
        let digest = blake3::hash(wasm).to_hex().to_string();
        let existing = |index: &BTreeMap<String, PluginInfo>| {
            index.get(name).map(|stored| match stored.digest == digest {
                true => Ok(stored.clone()),
                false => Err(conflict(format!("{name} is already another plugin; upload this one as a new version"))),
            })
        };
        if let Some(stored) = existing(&self.index.lock()) {
            return stored;
        }
        let compiled = self.sandbox.load(wasm);
        let mut index = self.index.lock();
        let stored = existing(&index).unwrap_or_else(|| {
            let plugin = compiled.map_err(|cause| invalid(cause.context(format!("cannot accept {name}"))))?;
            let info = PluginInfo {
                name: name.to_owned(),
                digest: digest.clone(),
                bytes: wasm.len() as u64,
                uploaded_at: wire::now(),
                functions: plugin.manifest.functions.iter().map(|function| function.name.clone()).collect(),
                used_by: Vec::new(),
            };
            write_private(&self.wasm_file(&digest), wasm)?;
            self.change(&mut index, |index| _ = index.insert(name.to_owned(), info.clone()))?;
            tracing::info!("stored the plugin {name}");
            Ok(info)
        });
        self.sweep(&index, &digest);
        stored
    }

    pub fn remove(&self, name: &str) -> anyhow::Result<()> {
        let mut index = self.index.lock();
        let digest = index.get(name).ok_or_else(|| not_found(format!("there is no plugin {name}")))?.digest.clone();
        self.change(&mut index, |index| _ = index.remove(name))?;
        self.sweep(&index, &digest);
        tracing::info!("removed the plugin {name}");
        Ok(())
    }

    pub fn load(&self, name: &str) -> anyhow::Result<Arc<Plugin>> {
        if !self.contains(name) {
            Reference::check(name).context("a server reads no plugin from a path")?;
        }
        let digest = self.index.lock().get(name).map(|plugin| plugin.digest.clone());
        let digest = digest.with_context(|| format!("{name} has not been uploaded to this server"))?;
        let mut loaded = self.loaded.lock();
        if let Some(plugin) = loaded.get(&digest).and_then(Weak::upgrade) {
            return Ok(plugin);
        }
        let plugin = self.sandbox.load_file(&self.wasm_file(&digest))?;
        ensure!(plugin.digest == digest, "the stored copy of {name} is corrupt");
        loaded.retain(|_, plugin| plugin.strong_count() > 0);
        loaded.insert(digest, Arc::downgrade(&plugin));
        Ok(plugin)
    }

    fn wasm_file(&self, digest: &str) -> PathBuf {
        self.dir.join(format!("{digest}.wasm"))
    }

    /// The index changes in memory only once it has on disk.
    fn change(
        &self,
        index: &mut BTreeMap<String, PluginInfo>,
        change: impl FnOnce(&mut BTreeMap<String, PluginInfo>),
    ) -> anyhow::Result<()> {
        let mut changed = index.clone();
        change(&mut changed);
        write_private(&self.dir.join(INDEX), &serde_json::to_vec(&changed)?)?;
        *index = changed;
        Ok(())
    }

    /// Deletes a digest's files, unless some name stands for it.
    fn sweep(&self, index: &BTreeMap<String, PluginInfo>, digest: &str) {
        if index.values().all(|plugin| plugin.digest != digest) {
            _ = RealDisk.remove(&self.wasm_file(digest));
            self.sandbox.evict_plugin(digest);
        }
    }
}
