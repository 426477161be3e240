//! Builds a C plugin, which is one `.c` file or a directory of them, together with the SDK in this binary.
//!
//! The compiler is Zig's Clang. Its makers publish it on PyPI with a WASI libc, so one pinned version serves on
//! every system.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::{Build, Language, component, files, pip, tool};

static HEADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/c/include");
static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/c/src");
static STARTER: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/c/template");

const ZIG_VERSION: &str = "0.15.2";
const INSTALL: &str = "install Python 3 with pip, which fetches the C compiler";
/// Zig turns `assert` off when it optimises, unless told. The SDK reports one that fails.
const COMPILE: [&str; 7] =
    ["--target=wasm32-wasi", "-std=gnu23", "-O2", "-msimd128", "-Wall", "-UNDEBUG", "-D__assert_fail=eddy_assert_fail"];
const LINK: [&str; 3] = ["-mexec-model=reactor", "-s", "-Wl,-z,stack-size=1048576"];

pub struct C;

impl Language for C {
    fn name(&self) -> &'static str {
        "c"
    }

    fn marker(&self) -> &'static str {
        "a .c file or a directory of them"
    }

    fn claims(&self, source: &Path) -> bool {
        let mut entries = fs::read_dir(source).into_iter().flatten().flatten();
        is_c(source) && source.is_file() || entries.any(|entry| is_c(&entry.path()))
    }

    fn recipe(&self, recipe: &mut blake3::Hasher) {
        recipe.update([ZIG_VERSION, &COMPILE.concat(), &LINK.concat()].concat().as_bytes());
        files::hash(&HEADERS, recipe);
        files::hash(&SOURCES, recipe);
        component::recipe(recipe);
    }

    fn sources(&self, source: &Path) -> Result<Vec<PathBuf>> {
        files::with_extensions(source, &["c"])
    }

    fn list_possible_inputs(&self, build: &Build) -> Result<Vec<PathBuf>> {
        files::with_extensions(&build.source, &["h"])
    }

    fn build(&self, build: &Build) -> Result<Vec<PathBuf>> {
        let tools = build.cache.join("tools").join(format!("zig-{ZIG_VERSION}"));
        let zig = install_zig(&tools)?;
        let (include, sdk) = (build.scratch.join("include"), build.scratch.join("src"));
        files::extract(&HEADERS, &include)?;
        files::extract(&SOURCES, &sdk)?;
        let sdk_sources = SOURCES.files().map(|file| sdk.join(file.path())).filter(|path| is_c(path));

        // Relative paths, so that messages name files as the author knows them.
        let directory =
            if build.source.is_dir() { &build.source } else { build.source.parent().context("no directory")? };
        let sources = self.sources(&build.source)?;
        let relative = sources.iter().map(|path| Path::new(".").join(path.strip_prefix(directory).unwrap_or(path)));
        let cc = || {
            let mut cc = Command::new(&zig);
            cc.current_dir(directory).env("ZIG_GLOBAL_CACHE_DIR", tools.join("cache"));
            cc.env("ZIG_LOCAL_CACHE_DIR", build.scratch.join("zig"));
            cc.arg("cc").args(COMPILE).arg("-I").arg(&include).arg("-I.").args(relative.clone());
            cc
        };
        tool::run(cc().args(sdk_sources).args(LINK).arg("-o").arg(&build.output), INSTALL)?;
        component::wrap(&build.output)?;

        let included = files::prerequisites(&tool::output(cc().arg("-MM"), INSTALL)?);
        let included = included.into_iter().map(|path| directory.join(path));
        Ok(included.filter(|path| !path.starts_with(&include)).collect())
    }

    fn starter(&self) -> &'static Dir<'static> {
        &STARTER
    }
}

fn is_c(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "c")
}

fn install_zig(directory: &Path) -> Result<PathBuf> {
    let package = files::create_once(directory, |target| {
        eprintln!("Fetching the C compiler, Zig {ZIG_VERSION}");
        let requirement = format!("ziglang=={ZIG_VERSION}");
        tool::run(pip::install(target).args(["--no-deps", &requirement]), INSTALL).context(INSTALL)?;
        Ok(target.join("ziglang"))
    })?;
    Ok(package.join("zig"))
}
