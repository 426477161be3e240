//! Builds a Rust plugin, which is an ordinary library crate.
//!
//! Cargo builds a generated crate in the cache that links the plugin's. So the lock file and the output stay out of
//! the source directory, every plugin gets the same optimisation, and two with one name can share a target directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use include_dir::{Dir, include_dir};

use super::prune::CARGO_DIRECTORY;
use super::{Build, Language, WIT, files, tool};

const INSTALL: &str = "install Rust from https://rustup.rs";
const COMPONENT_TARGET: &str = "wasm32-wasip2";
/// Gives a core module, which the sandbox wraps. It serves where rustup does not manage the toolchain.
const MODULE_TARGET: &str = "wasm32-unknown-unknown";
const RUSTFLAGS: &str = "-Ctarget-feature=+simd128";
const PROFILE: &str = r#"
[profile.release]
lto = true
codegen-units = 1
panic = "abort"
strip = "debuginfo"
"#;
/// The versions that the SDK is tested with, for a plugin that has no lock file of its own.
const SDK_LOCK: &str = include_str!("../../embedded/rust/Cargo.lock.in");

static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/rust/sdk");
static STARTER: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/rust/template");

pub struct Rust;

impl Language for Rust {
    fn name(&self) -> &'static str {
        "rust"
    }

    fn marker(&self) -> &'static str {
        "a directory with a Cargo.toml"
    }

    fn claims(&self, source: &Path) -> bool {
        source.join("Cargo.toml").is_file()
    }

    fn recipe(&self, recipe: &mut blake3::Hasher) {
        recipe.update(RUSTFLAGS.as_bytes()).update(PROFILE.as_bytes());
    }

    fn sources(&self, source: &Path) -> Result<Vec<PathBuf>> {
        Ok(vec![source.join("Cargo.toml")])
    }

    fn list_possible_inputs(&self, build: &Build) -> Result<Vec<PathBuf>> {
        files::with_extensions(&build.source, &["rs"])
    }

    fn build(&self, build: &Build) -> Result<Vec<PathBuf>> {
        let target = target(&build.source)?;
        let name = format!("eddy_plugin_{}", files::path_digest(&build.source));
        let lock = lock_file(&build.source)?;
        let workspace_manifest = lock.with_file_name("Cargo.toml");
        write_wrapper(build, &name, &lock, &inherit_settings(&workspace_manifest)?)?;

        // From the source directory, so that its rust-toolchain.toml and .cargo/config.toml apply.
        let target_dir = build.cache.join(CARGO_DIRECTORY);
        // Cargo would serialize the builds too. The lock records the directory's last use.
        let _lock = files::lock(&target_dir)?;
        let mut cargo = Command::new("cargo");
        cargo.current_dir(&build.source).env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS);
        cargo.args(["build", "--release", "--target", target]);
        cargo.arg("--manifest-path").arg(build.scratch.join("Cargo.toml")).arg("--target-dir").arg(&target_dir);
        tool::run(&mut cargo, INSTALL)?;

        let built = target_dir.join(target).join("release").join(name);
        fs::copy(built.with_extension("wasm"), &build.output)?;
        let mut read = files::prerequisites(&fs::read_to_string(built.with_extension("d"))?);
        read.retain(|path| !path.starts_with(&build.cache) || path.starts_with(&build.source));
        let manifests = read.iter().filter_map(|path| manifest_above(path));
        let mut watched: Vec<_> = manifests.chain(read.iter().cloned()).collect();
        watched.extend([lock, workspace_manifest]);
        Ok(watched)
    }

    fn starter(&self) -> &'static Dir<'static> {
        &STARTER
    }

    /// Laid out as in the repository, since the SDK finds the WIT by a relative path.
    fn copy_sdk(&self, directory: &Path) -> Result<()> {
        files::write(&directory.join("wit/plugin.wit"), WIT)?;
        files::extract(&SDK, &directory.join("guest-sdk/rust"))
    }
}

fn target(source: &Path) -> Result<&'static str> {
    let sysroot = tool::output(Command::new("rustc").current_dir(source).args(["--print", "sysroot"]), INSTALL)?;
    let installed = |target| Path::new(&sysroot).join("lib/rustlib").join(target).join("lib").is_dir();
    if !installed(COMPONENT_TARGET) {
        let mut rustup = Command::new("rustup");
        if let Err(error) = tool::run(rustup.current_dir(source).args(["target", "add", COMPONENT_TARGET]), INSTALL) {
            eprintln!("Cannot add Rust's {COMPONENT_TARGET} target: {error}");
        }
    }
    match [COMPONENT_TARGET, MODULE_TARGET].into_iter().find(|target| installed(target)) {
        Some(target) => Ok(target),
        None => bail!("Rust has no WebAssembly target; run `rustup target add {COMPONENT_TARGET}`"),
    }
}

/// Asks cargo, since a workspace above the crate may exclude it.
fn lock_file(source: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(source).args(["locate-project", "--workspace", "--message-format", "plain"]);
    Ok(PathBuf::from(tool::output(&mut cargo, INSTALL)?).with_file_name("Cargo.lock"))
}

/// The settings that change a plugin's results, which cargo reads only from the root manifest. The returned TOML
/// continues `PROFILE`.
fn inherit_settings(workspace_manifest: &Path) -> Result<String> {
    let mut manifest: toml::Table = fs::read_to_string(workspace_manifest)?.parse()?;
    let release_profile = manifest.get("profile").and_then(|profiles| profiles.get("release"));
    let get_setting = |name: &str| Some((name.to_owned(), release_profile?.get(name)?.clone()));
    let mut settings: toml::Table =
        ["overflow-checks", "debug-assertions"].into_iter().filter_map(get_setting).collect();
    if let Some(toml::Value::Table(mut patches)) = manifest.remove("patch") {
        let dependencies =
            patches.iter_mut().filter_map(|(_, registry)| registry.as_table_mut()).flat_map(toml::Table::iter_mut);
        for (_, dependency) in dependencies {
            if let Some(toml::Value::String(path)) = dependency.get_mut("path") {
                *path = workspace_manifest.with_file_name(&path).display().to_string();
            }
        }
        settings.insert("patch".to_owned(), patches.into());
    }
    Ok(settings.to_string())
}

fn write_wrapper(build: &Build, name: &str, lock: &Path, inherited_settings: &str) -> Result<()> {
    let manifest: toml::Table = fs::read_to_string(build.source.join("Cargo.toml"))?.parse()?;
    let package = manifest.get("package").and_then(|package| package.get("name"));
    let package = package.context("its Cargo.toml has no [package] with a name")?;
    let path = toml::Value::from(build.source.to_str().context("cargo needs a path that is UTF-8")?);
    let wrapper = format!(
        r#"[package]
name = "{name}"
edition = "2024"

[lib]
crate-type = ["cdylib"]
path = "lib.rs"

[dependencies]
plugin = {{ package = {package}, path = {path} }}

[workspace]
{PROFILE}{inherited_settings}"#
    );
    files::write(&build.scratch.join("Cargo.toml"), wrapper)?;
    files::write(&build.scratch.join("lib.rs"), "use plugin as _;\n")?;

    let wrapper_lock = build.scratch.join("Cargo.lock");
    if lock.is_file() {
        files::write(&wrapper_lock, fs::read(lock)?)
    } else if wrapper_lock.is_file() {
        Ok(())
    } else {
        files::write(&wrapper_lock, SDK_LOCK)
    }
}

fn manifest_above(file: &Path) -> Option<PathBuf> {
    file.ancestors().map(|directory| directory.join("Cargo.toml")).find(|manifest| manifest.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapper_inherits_patches_and_overflow_checks() {
        let directory = tempfile::tempdir().unwrap();
        let manifest = directory.path().join("Cargo.toml");
        let settings = "profile.release = { overflow-checks = true, lto = false }\npatch.crates-io.log.path = 'fork'";
        fs::write(&manifest, settings).unwrap();
        let wrapper: toml::Table = format!("{PROFILE}{}", inherit_settings(&manifest).unwrap()).parse().unwrap();
        let profile = &wrapper["profile"]["release"];
        assert_eq!((profile["overflow-checks"].as_bool(), profile["lto"].as_bool()), (Some(true), Some(true)));
        assert_eq!(wrapper["patch"]["crates-io"]["log"]["path"].as_str(), directory.path().join("fork").to_str());
    }
}
