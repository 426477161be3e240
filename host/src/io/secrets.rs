//! Passwords, tokens and keys.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, bail};

use super::confinement::Confinement;

/// It has no `Display`, and its `Debug` omits the value.
#[derive(Clone)]
pub enum Secret {
    Text(String),
    File(PathBuf),
    /// A file in the secrets directory on a server, and otherwise an environment variable.
    Named(String),
}

impl Secret {
    /// Reads the current value, without a byte order mark or a line ending.
    pub fn read(&self, confinement: Option<&Confinement>) -> anyhow::Result<String> {
        let text = match (self, confinement) {
            (Self::Text(text), _) => return Ok(text.clone()),
            (Self::File(path), _) => {
                confinement.map_or(Ok(()), |confinement| confinement.check_path_access(path))?;
                std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read the secret in {}", path.display()))?
            }
            (Self::Named(name), Some(confinement)) => std::fs::read_to_string(confinement.secrets_directory.join(name))
                .with_context(|| format!("this server has no secret `{name}`"))?,
            (Self::Named(name), None) => match std::env::var(name) {
                Ok(text) => text,
                // `VarError` may quote the value.
                Err(_) => bail!("the secret `{name}` is not in the environment"),
            },
        };
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
