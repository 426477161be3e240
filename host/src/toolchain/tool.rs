//! Runs compilers and package managers. Stdin and stdout belong to the job, so tools get neither.

use std::io::{self, ErrorKind};
use std::process::{Command, Output, Stdio};

use anyhow::{Result, anyhow, ensure};

/// Runs a tool, with its output on stderr. `install` tells the user how to get it, if it is missing.
pub fn run(command: &mut Command, install: &str) -> Result<()> {
    finish(command.stdout(io::stderr()), install).map(drop)
}

/// Like [`run`], but returns what the tool prints to stdout.
pub fn output(command: &mut Command, install: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&finish(command, install)?.stdout).trim_end().to_owned())
}

/// Returns a tool's exit status, stdout and stderr, and prints nothing.
pub fn capture(command: &mut Command, install: &str) -> Result<Output> {
    command.stdin(Stdio::null()).output().map_err(|error| {
        let program = command.get_program().display();
        match error.kind() {
            ErrorKind::NotFound => anyhow!("`{program}` is not installed; {install}"),
            _ => anyhow!("cannot run `{program}`: {error}"),
        }
    })
}

fn finish(command: &mut Command, install: &str) -> Result<Output> {
    let output = capture(command.stderr(Stdio::inherit()), install)?;
    let program = command.get_program().display();
    ensure!(output.status.success(), "`{program}` failed ({}); its messages are above", output.status);
    Ok(output)
}
