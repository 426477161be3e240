//! Builds a TypeScript plugin, which is one `.ts` file or a directory with a `plugin.ts`.
//!
//! ComponentizeJS builds the interpreter, and esbuild bundles the plugin with the SDK into a script for it to evaluate.
//! The scripts that call those tools are in `guest-sdk/typescript/builder`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use serde_json::{Map, Value, json};

use super::interpreter::{self, Interpreter};
use super::{Build, Language, files, tool};

static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/typescript/src");
static STARTER: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/typescript/template");
const BUILDER_MANIFEST: &str = include_str!("../../embedded/typescript/builder/package.json");
const BUILDER_LOCK: &str = include_str!("../../embedded/typescript/builder/package-lock.json");
const BUNDLE_SCRIPT: &str = include_str!("../../embedded/typescript/builder/bundle.ts");
const COMPONENTIZE_SCRIPT: &str = include_str!("../../embedded/typescript/builder/componentize.ts");
const INTERPRETER_SCRIPT: &str = include_str!("../../embedded/typescript/builder/interpreter.ts");

const INSTALL: &str = "install Node.js 20 or later, with npm";
const MAIN: &str = "plugin.ts";

pub struct TypeScript;

impl Language for TypeScript {
    fn name(&self) -> &'static str {
        "typescript"
    }

    fn marker(&self) -> &'static str {
        "a .ts file or a directory with a plugin.ts"
    }

    fn claims(&self, source: &Path) -> bool {
        source.join(MAIN).is_file() || source.is_file() && source.extension().is_some_and(|end| end == "ts")
    }

    fn recipe(&self, recipe: &mut blake3::Hasher) {
        hash_interpreter_inputs(recipe);
        files::hash(&SDK, recipe.update(BUNDLE_SCRIPT.as_bytes()));
    }

    /// The build finds the rest, by following imports.
    fn sources(&self, source: &Path) -> Result<Vec<PathBuf>> {
        Ok(vec![main_file(source)])
    }

    /// The bundler lists the files that it read, even if it failed.
    fn list_possible_inputs(&self, build: &Build) -> Result<Vec<PathBuf>> {
        let listing = fs::read(build.scratch.join("inputs.json")).unwrap_or_default();
        let mut inputs: Vec<PathBuf> = serde_json::from_slice(&listing).unwrap_or_default();
        inputs.retain(|path| !path.starts_with(&build.scratch));
        let main = main_file(&build.source);
        inputs.extend(["package.json", "package-lock.json", "tsconfig.json"].map(|name| main.with_file_name(name)));
        Ok(inputs)
    }

    fn build(&self, build: &Build) -> Result<Vec<PathBuf>> {
        let builder_directory = install_builder(&build.cache.join("tools"))?;
        let main = main_file(&build.source);
        let source_directory = main.parent().context("the plugin has no parent directory")?;
        files::extract(&SDK, &build.scratch.join("sdk"))?;
        install_dependencies(source_directory, &build.scratch.join("packages"))?;
        let mut node = Command::new("node");
        node.current_dir(source_directory).arg(transpile_script(&builder_directory, BUNDLE_SCRIPT)?);
        let bundled = tool::capture(node.args([&main, &build.scratch]), INSTALL)?;
        let messages = String::from_utf8_lossy(&bundled.stderr);
        ensure!(bundled.status.success(), "{}", messages.trim_end());
        eprint!("{messages}");

        let mut recipe = blake3::Hasher::new();
        hash_interpreter_inputs(&mut recipe);
        let interpreter = Interpreter::build_if_missing(&build.cache, "TypeScript", &recipe, |directory| {
            build_interpreter(&builder_directory, directory)
        })?;
        fs::write(&build.output, interpreter.create_snapshot(str::from_utf8(&bundled.stdout)?, None)?.component)?;
        self.list_possible_inputs(build)
    }

    fn starter(&self) -> &'static Dir<'static> {
        &STARTER
    }

    fn copy_sdk(&self, directory: &Path) -> Result<()> {
        files::extract(&SDK, directory)
    }
}

fn main_file(source: &Path) -> PathBuf {
    if source.is_dir() { source.join(MAIN) } else { source.to_owned() }
}

fn npm(action: &str, directory: &Path) -> Result<()> {
    let mut npm = Command::new("npm");
    npm.current_dir(directory).args([action, "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]);
    tool::run(npm.arg("--prefer-offline"), INSTALL)
}

fn hash_interpreter_inputs(recipe: &mut blake3::Hasher) {
    interpreter::hash_inputs(
        recipe.update([BUILDER_LOCK, COMPONENTIZE_SCRIPT, INTERPRETER_SCRIPT].concat().as_bytes()),
    );
}

fn build_interpreter(builder_directory: &Path, output_directory: &Path) -> Result<Vec<u8>> {
    let staging = tempfile::tempdir_in(output_directory)?;
    fs::copy(transpile_script(builder_directory, INTERPRETER_SCRIPT)?, staging.path().join("interpreter.js"))?;
    files::write(&staging.path().join("interpreter.wit"), interpreter::format_wit())?;
    let mut node = Command::new("node");
    node.current_dir(staging.path()).arg(transpile_script(builder_directory, COMPONENTIZE_SCRIPT)?);
    tool::run(node.arg(interpreter::WORLD_NAME), INSTALL)?;
    Ok(fs::read(staging.path().join("interpreter.wasm"))?)
}

fn compute_short_digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..16].to_owned()
}

/// Returns the directory in which ComponentizeJS and esbuild are installed.
fn install_builder(tools: &Path) -> Result<PathBuf> {
    let directory = tools.join(format!("componentize-js-{}", compute_short_digest(BUILDER_LOCK)));
    let _lock = files::lock(&directory)?;
    let marker = directory.join("installed");
    if !marker.is_file() {
        eprintln!("Fetching ComponentizeJS and esbuild");
        files::write(&directory.join("package.json"), BUILDER_MANIFEST)?;
        files::write(&directory.join("package-lock.json"), BUILDER_LOCK)?;
        npm("ci", &directory)?;
        files::write(&marker, "")?;
    }
    Ok(directory)
}

/// Returns the path of a JavaScript module with the TypeScript `source`, which can import the builder's packages.
fn transpile_script(builder_directory: &Path, source: &str) -> Result<PathBuf> {
    let _lock = files::lock(builder_directory)?;
    let script = builder_directory.join(format!("script-{}.mjs", compute_short_digest(source)));
    if !script.is_file() {
        files::write(&script.with_extension("ts"), source)?;
        let mut esbuild = Command::new(builder_directory.join("node_modules/.bin/esbuild"));
        files::write(&script, tool::output(esbuild.arg(script.with_extension("ts")), INSTALL)?)?;
    }
    Ok(script)
}

/// Installs the `dependencies` of a `package.json` in the cache, unless the author has installed them.
fn install_dependencies(directory: &Path, packages: &Path) -> Result<()> {
    let manifest = directory.join("package.json");
    if !manifest.is_file() || directory.join("node_modules").is_dir() {
        return Ok(());
    }
    let text = fs::read_to_string(&manifest)?;
    let listed: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("cannot read {}", manifest.display()))?;
    let anchored = |(name, version): (&String, &Value)| {
        let path = version.as_str().and_then(|version| version.strip_prefix("file:"));
        (name.clone(), path.map_or(version.clone(), |path| format!("file:{}", directory.join(path).display()).into()))
    };
    let dependencies: Map<_, _> = listed["dependencies"].as_object().into_iter().flatten().map(anchored).collect();
    if dependencies.is_empty() {
        return Ok(());
    }
    let generated_manifest = json!({ "dependencies": dependencies }).to_string();
    let lock_file = fs::read(directory.join("package-lock.json")).ok();
    let inputs = [generated_manifest.as_bytes(), lock_file.as_deref().unwrap_or_default()].concat();
    let (digest, digest_path) = (blake3::hash(&inputs).to_string(), packages.join("installed-digest"));
    if fs::read_to_string(&digest_path).is_ok_and(|installed_digest| installed_digest == digest) {
        return Ok(());
    }
    _ = fs::remove_file(&digest_path);
    files::write(&packages.join("package.json"), generated_manifest)?;
    if let Some(lock_file) = lock_file {
        files::write(&packages.join("package-lock.json"), lock_file)?;
    }
    npm("install", packages)?;
    files::write(&digest_path, digest)
}
