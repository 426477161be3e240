//! The error for a job that needs a Cargo feature that the binary lacks. `host/Cargo.toml` declares the features.

use crate::config::Diagnostics;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{}; {}", self.describe_problem(), self.describe_fix())]
pub struct MissingFeature(pub &'static str);

impl MissingFeature {
    /// Reports it as a validation error of the setting at `path`.
    pub fn add_diagnostic(self, path: &str, diagnostics: &mut Diagnostics) {
        diagnostics.add(path, self.describe_problem()).fix(self.describe_fix());
    }

    fn describe_problem(self) -> String {
        format!("this binary was built without the Cargo feature `{}`", self.0)
    }

    fn describe_fix(self) -> String {
        format!("rebuild it with `cargo build --release --features {}`", self.0)
    }
}
