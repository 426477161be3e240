//! Fetches tools and packages from PyPI.

use std::path::Path;
use std::process::Command;

/// A `pip install` into `target`, still to be told what to install.
pub fn install(target: &Path) -> Command {
    let mut pip = Command::new("python3");
    pip.args(["-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile", "--target"]);
    pip.arg(target).env("PIP_ROOT_USER_ACTION", "ignore");
    pip
}
