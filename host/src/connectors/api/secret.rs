//! The setting for a password, token or key.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::ConfigContext;
use crate::config::Short;
use crate::io::secrets::Secret;

/// Either text, usually `"${VARIABLE}"`, or a table.
pub type SecretSetting = Short<SecretSource>;

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct SecretSource {
    /// A file that contains the secret. The file is read again when it is needed, so it may rotate.
    file: Option<PathBuf>,
    /// The secret's name: an environment variable for `eddy run`, and a file in the secrets directory for a server.
    secret: Option<String>,
    #[serde(skip)]
    text: Option<String>,
}

impl From<&str> for SecretSource {
    fn from(text: &str) -> Self {
        Self { text: Some(text.to_owned()), ..Self::default() }
    }
}

impl ConfigContext<'_> {
    pub fn secret(&mut self, field: &str, Short(source): SecretSetting) -> Secret {
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        match source {
            SecretSource { text: Some(text), .. } => Secret::Text(text),
            SecretSource { file: Some(file), secret: None, .. } => Secret::File(self.path(field, &file)),
            SecretSource { file: None, secret: Some(name), .. } if is_name(&name) => Secret::Named(name),
            _ => {
                let fix = "write \"${VARIABLE}\", { file = \"path\" } or { secret = \"NAME\" }";
                self.add_error(field, "expected text, or exactly one of `file` and a valid `secret` name").fix(fix);
                Secret::Text(String::new())
            }
        }
    }
}

impl fmt::Debug for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretSource")
    }
}
