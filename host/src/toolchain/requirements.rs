//! Installs a Python plugin's `requirements.txt`, from pure Python wheels only.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{files, pip, tool};

pub const FILE_NAME: &str = "requirements.txt";
const PURE_WHEEL_FLAGS: [&str; 2] = ["--platform=any", "--implementation=py"];
const PIP_HINT: &str = "install Python 3 with pip";

#[derive(Serialize, Deserialize)]
struct Installation {
    /// The BLAKE3 of `requirements.txt`, in hex.
    digest: String,
    warnings: Vec<String>,
}

struct Wheel {
    version: String,
    is_pure: bool,
}

/// Returns the packages' directory, which is in `directory`. A change of `requirements` first empties `directory`.
pub fn install_if_changed(requirements: &Path, directory: &Path) -> Result<PathBuf> {
    let digest = blake3::hash(&fs::read(requirements)?).to_string();
    let (packages, record_path) = (directory.join("packages"), directory.join("installation.json"));
    let recorded = fs::read(&record_path).ok().and_then(|json| serde_json::from_slice::<Installation>(&json).ok());
    let installation = match recorded.filter(|installation| installation.digest == digest) {
        Some(installation) => installation,
        None => {
            _ = fs::remove_file(&record_path);
            _ = fs::remove_dir_all(directory);
            fs::create_dir_all(&packages)?;
            let installation = Installation { digest, warnings: install_packages(requirements, &packages)? };
            files::write(&record_path, serde_json::to_vec(&installation)?)?;
            installation
        }
    };
    installation.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(packages)
}

/// Returns a warning for each package that has an older major version than it would have with native wheels.
fn install_packages(requirements: &Path, packages: &Path) -> Result<Vec<String>> {
    eprintln!("Installing {}", requirements.display());
    let output = tool::capture(create_pip_command(requirements, packages)?.args(PURE_WHEEL_FLAGS), PIP_HINT)?;
    let preferred_wheels = resolve_with_native_wheels(requirements, packages).unwrap_or_default();
    if !output.status.success() {
        let cause = summarize_pip_error(&String::from_utf8_lossy(&output.stderr));
        let native_names: Vec<_> =
            preferred_wheels.iter().filter(|(_, wheel)| !wheel.is_pure).map(|(name, _)| name.as_str()).collect();
        ensure!(!native_names.is_empty(), "cannot install {FILE_NAME} from pure Python wheels\n{cause}");
        bail!(
            "{FILE_NAME} needs native code from {}, and a plugin can use only pure Python wheels; \
             replace the requirement that pip names\n{cause}",
            native_names.join(", ")
        );
    }
    let format_warning = |(name, version): (String, String)| {
        let native_version = &preferred_wheels.get(&name)?.version;
        let next_major = parse_major_version(&version)?.checked_add(1)?;
        (parse_major_version(native_version)? >= next_major).then(|| {
            format!(
                "{name} resolved to {version} instead of {native_version}, which needs native code, and a plugin can \
                 use only pure Python wheels. To accept this, write `{name}<{next_major}` in {FILE_NAME}"
            )
        })
    };
    Ok(list_installed_versions(packages)?.into_iter().filter_map(format_warning).collect())
}

fn create_pip_command(requirements: &Path, packages: &Path) -> Result<Command> {
    let mut command = pip::install(packages);
    command.current_dir(requirements.parent().context("the requirements have no parent directory")?);
    command.args(["--only-binary=:all:", "--python-version=3.14", "--requirement"]).arg(requirements);
    Ok(command)
}

/// The wheels that pip would select for this machine, by name. `None` if it fails, as it does before pip 22.2.
fn resolve_with_native_wheels(requirements: &Path, packages: &Path) -> Option<BTreeMap<String, Wheel>> {
    let mut command = create_pip_command(requirements, packages).ok()?;
    let output = tool::capture(command.args(["--dry-run", "--report=-"]), PIP_HINT).ok()?;
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).ok()?;
    let read_wheel = |package: &serde_json::Value| {
        let version = package["metadata"]["version"].as_str()?.to_owned();
        let is_pure = package["download_info"]["url"].as_str()?.contains("-none-any.whl");
        Some((normalize_name(package["metadata"]["name"].as_str()?), Wheel { version, is_pure }))
    };
    report["install"].as_array()?.iter().map(read_wheel).collect()
}

fn list_installed_versions(packages: &Path) -> Result<BTreeMap<String, String>> {
    let read_version = |entry: fs::DirEntry| {
        let file_name = entry.file_name();
        let (name, version) = file_name.to_str()?.strip_suffix(".dist-info")?.rsplit_once('-')?;
        Some((normalize_name(name), version.to_owned()))
    };
    Ok(fs::read_dir(packages)?.flatten().filter_map(read_version).collect())
}

fn normalize_name(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

fn parse_major_version(version: &str) -> Option<u64> {
    version.split('.').next()?.parse().ok()
}

/// Keeps pip's errors, without its lists of rejected versions. Returns all of `stderr` if it has no such line.
fn summarize_pip_error(stderr: &str) -> String {
    let errors = stderr.lines().filter_map(|line| line.strip_prefix("ERROR: "));
    let errors = errors.filter(|error| {
        !["Ignored the following", "ResolutionImpossible"].iter().any(|noise| error.starts_with(noise))
    });
    let lines: Vec<_> =
        errors.map(|error| format!("  pip: {}", error.split(" (from versions:").next().unwrap_or(error))).collect();
    if lines.is_empty() { stderr.trim_end().to_owned() } else { lines.join("\n") }
}
