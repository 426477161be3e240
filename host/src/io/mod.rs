//! File system and network access, secrets and retries. Nothing here depends on a connector.

pub mod cache_eviction;
pub mod confinement;
pub mod error_chain;
pub mod filesystem;
pub mod http_client;
pub mod listener;
#[cfg(feature = "object-store")]
pub mod object_store;
pub mod permissions;
pub mod proxy;
pub mod retry;
pub mod secrets;
pub mod tcp;
pub mod tls;
pub mod tls_authority;
