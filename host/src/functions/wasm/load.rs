//! Compiles plugins, or loads them from the cache, and finds out what they offer.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};
use wasmtime::{Config, Engine, Module};
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;

use super::archive::Archive;
use super::bindings::eddy::plugin::host;
use super::cache::CodeCache;
use super::instances::Instance;
use super::memory_image::{self, SplitComponent};
use super::plugin::{Code, Exports, Plugin};
use super::wasi::Host;
use super::{entries, filesystem};
use crate::config::Size;
use crate::plan::Manifest;

/// How often running calls are checked against their time limit.
pub(super) const TICK: Duration = Duration::from_millis(10);

pub struct Sandbox {
    engine: Engine,
    linker: Linker<Host>,
    cache: CodeCache,
}

impl Sandbox {
    pub const MAX_PLUGIN_SIZE: Size = Size::mib(256);

    /// Compiled code is kept in `cache_directory`, unless another user can modify it.
    pub fn new(cache_directory: PathBuf) -> anyhow::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).relaxed_simd_deterministic(true);
        // No error shows a backtrace, and capturing one is a large part of a trap's cost.
        config.wasm_backtrace_max_frames(None);
        let engine = Engine::new(&config)?;
        let linker = create_linker(&engine)?;
        // On its own thread, so that it runs when every worker is stuck in a plugin.
        let ticking = engine.weak();
        std::thread::Builder::new().name("epoch".into()).spawn(move || {
            while ticking.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                std::thread::sleep(TICK);
            }
        })?;
        Ok(Self { cache: CodeCache::new(engine.clone(), cache_directory), engine, linker })
    }

    pub fn load_file(&self, path: &Path) -> anyhow::Result<Arc<Plugin>> {
        let unreadable = || format!("cannot read {}", path.display());
        Self::check_size(path.metadata().with_context(unreadable)?.len())?;
        self.load(&std::fs::read(path).with_context(unreadable)?)
    }

    /// Takes a component, or a core module with the WIT embedded.
    pub fn load(&self, wasm: &[u8]) -> anyhow::Result<Arc<Plugin>> {
        Self::check_size(wasm.len() as u64)?;
        ensure!(wasm.starts_with(b"\0asm"), "this is not a WebAssembly file");
        let (digest, linked) = self.link_component(wasm)?;
        let archive = Archive::from_wasm(wasm)?.map(Arc::new);
        let code = Code { exports: Exports::probe(&linked)?, linked, archive };
        let described = Instance::describe(&code)?;
        let manifest = Manifest::parse(&described).map_err(|cause| anyhow!("its manifest is wrong: {cause}"))?;
        if let Some(function) = manifest.functions.iter().find(|function| !code.exports.offers(function.role)) {
            let (name, role) = (&function.name, function.role);
            bail!("its function `{name}` needs the interface eddy:plugin/{role}@1.0.0, which is missing or differs");
        }
        Ok(Arc::new(Plugin { digest, manifest, code }))
    }

    /// Removes a plugin's compiled code from the cache. Those who have loaded it keep it.
    pub fn evict_plugin(&self, digest: &str) {
        self.cache.evict(digest);
    }

    pub fn check_size(bytes: u64) -> anyhow::Result<()> {
        ensure!(bytes <= Self::MAX_PLUGIN_SIZE.0, "it is larger than a plugin may be ({})", Self::MAX_PLUGIN_SIZE);
        Ok(())
    }

    /// Returns the digest of `wasm`, and its compiled code with all imports resolved.
    pub(super) fn link_component(&self, wasm: &[u8]) -> anyhow::Result<(String, InstancePre<Host>)> {
        let compute_digest = || blake3::hash(wasm).to_hex().to_string();
        let Some(split) = SplitComponent::parse(wasm) else {
            let digest = compute_digest();
            let component = self.cache.load_or_compile(&digest, || self.compile_component(wasm))?;
            return Ok((digest, self.resolve_imports(&self.linker, &component)?));
        };
        // Each hash takes milliseconds of the start of every job, so they run in parallel.
        let (digest, component) = std::thread::scope(|scope| {
            let hashing = std::thread::Builder::new().spawn_scoped(scope, compute_digest);
            let key = format!("shared-{}", split.hash_code());
            let component = self.cache.load_or_compile(&key, || self.compile_component(&split.encode_without_image()));
            (hashing.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(compute_digest), component)
        });
        let component = component?;
        let image = self.cache.load_or_compile(&format!("{digest}-image"), || {
            Module::new(&self.engine, split.image).map_err(|cause| anyhow!("its memory image is invalid: {cause:#}"))
        })?;
        let mut linker = self.linker.clone();
        linker.root().module(memory_image::IMPORT_NAME, &image)?;
        Ok((digest, self.resolve_imports(&linker, &component)?))
    }

    fn resolve_imports(&self, linker: &Linker<Host>, component: &Component) -> anyhow::Result<InstancePre<Host>> {
        self.check_interfaces(component)?;
        linker.instantiate_pre(component).map_err(|cause| anyhow!("it cannot be linked: {cause:#}"))
    }

    fn compile_component(&self, wasm: &[u8]) -> anyhow::Result<Component> {
        let wrapped = wasmparser::Parser::is_core_wasm(wasm).then(|| wrap(wasm)).transpose()?;
        Component::new(&self.engine, wrapped.as_deref().unwrap_or(wasm))
            .map_err(|cause| anyhow!("it is not a valid component: {cause:#}"))
    }

    fn check_interfaces(&self, component: &Component) -> anyhow::Result<()> {
        let shape = component.component_type();
        let imports = || shape.imports(&self.engine).map(|(name, _)| name);
        let exports = || shape.exports(&self.engine).map(|(name, _)| name);
        let is_newer = |name: &&str| name.starts_with("eddy:plugin/") && !name.contains("@1.");
        if let Some(name) = imports().chain(exports()).find(is_newer) {
            bail!("it was built for {name}, and this Eddy speaks eddy:plugin@1; upgrade Eddy, or rebuild the plugin");
        }
        let offered = [
            "eddy:plugin/",
            "wasi:cli/",
            "wasi:clocks/",
            "wasi:filesystem/",
            "wasi:io/",
            "wasi:random/",
            "wasi:sockets/",
        ];
        let is_type = |name: &str| {
            matches!(
                shape.get_import(&self.engine, name).map(|item| item.ty),
                Some(wasmtime::component::types::ComponentItem::Type(_))
            )
        };
        if let Some(name) =
            imports().find(|name| !offered.iter().any(|known| name.starts_with(known)) && !is_type(name))
        {
            bail!("it imports {name}, which is forbidden: a plugin has no way out of its sandbox");
        }
        ensure!(
            exports().any(|name| name.starts_with("eddy:plugin/functions@")),
            "it is not an Eddy plugin: the interface eddy:plugin/functions is missing"
        );
        Ok(())
    }
}

fn create_linker(engine: &Engine) -> wasmtime::Result<Linker<Host>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    linker.allow_shadowing(true);
    monotonic_clock::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)?;
    filesystem::add_to_linker(&mut linker)?;
    entries::add_to_linker(&mut linker)?;
    host::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)?;
    Ok(linker)
}

fn wrap(module: &[u8]) -> anyhow::Result<Vec<u8>> {
    let encoder = wit_component::ComponentEncoder::default().module(module);
    let wrapped = encoder.and_then(|encoder| encoder.validate(true).encode());
    wrapped.context("it is a core module that cannot become a component; embed Eddy's WIT, and import nothing else")
}
