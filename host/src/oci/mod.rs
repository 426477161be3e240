//! Plugins in OCI registries, in the CNCF Wasm artifact layout. `docs/plugins/registries.md` describes the behaviour.
//!
//! The protocol runs on Eddy's own HTTP client, so that each response has a size limit, and each redirect and token
//! realm passes the [`NetworkPolicy`].

#[cfg(feature = "oci")]
mod artifact;
#[cfg(feature = "oci")]
mod cache;
#[cfg(feature = "oci")]
mod client;
#[cfg(not(feature = "oci"))]
mod disabled;
mod policy;
mod reference;

use std::path::PathBuf;

#[cfg(not(feature = "oci"))]
pub use self::disabled::{pull_into_cache, pull_plugin, push_plugin};
pub use self::policy::{AllowedRegistry, NetworkPolicy};
pub use self::reference::{Digest, OciReference};
#[cfg(feature = "oci")]
pub use self::{
    artifact::{pull_plugin, push_plugin},
    cache::pull_into_cache,
};

/// What happens to a tag when its registry is unreachable.
#[derive(Clone, Copy, PartialEq)]
pub enum OfflineMode {
    Fail,
    /// It resolves to the digest that it had at the last pull.
    UseCachedTag,
}

/// The file in which `docker login` stores credentials, or the name of their helper.
pub fn find_docker_config() -> Option<PathBuf> {
    let chosen = std::env::var_os("DOCKER_CONFIG").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let directory = chosen.or_else(|| Some(std::env::home_dir()?.join(".docker")))?;
    Some(directory.join("config.json")).filter(|path| path.exists())
}
