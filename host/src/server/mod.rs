//! The long-running host: a store of plugins, jobs that it keeps running, and an HTTP API and a page for both.
//!
//! A request passes [`listen`], [`guard`] and [`api`] to [`jobs`] or [`plugins`], which block, and which have
//! written to the [`DataDirectory`] before they return.

mod api;
mod api_error;
mod confine;
mod data_directory;
mod guard;
mod history;
mod host;
mod job;
mod job_record;
mod jobs;
mod key_state;
mod listen;
mod logs;
mod monitor;
mod page;
mod plugins;
mod polled_taps;
mod registry;
mod replay;
mod rollback;
mod savepoints;
mod status;
mod tap;
mod update;
mod v1_backup;
mod version;
pub mod wire;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};

pub use self::data_directory::DataDirectory;
use self::guard::Guard;
use self::host::Host;
use self::jobs::Jobs;
pub use self::logs::JobLogs;
pub use self::monitor::serve_metrics;
use self::plugins::PluginStore;
pub use self::plugins::Reference;
use self::registry::RegistryPuller;
use crate::config::Size;
use crate::io::confinement::Confinement;
use crate::io::listener::Listener;
use crate::io::tls::Tls;
use crate::oci::{AllowedRegistry, NetworkPolicy, find_docker_config};
use crate::runtime::{ProcessContext, WorkerPool};

pub struct Config {
    pub data: DataDirectory,
    pub address: SocketAddr,
    /// A certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Something else takes care of TLS, and of the name by which the server is reached.
    pub is_behind_proxy: bool,
    pub allowed: Vec<PathBuf>,
    pub allowed_registries: Vec<AllowedRegistry>,
    pub secrets: Option<PathBuf>,
    pub job_memory: Size,
}

pub struct Server {
    pub url: String,
    jobs: Arc<Jobs>,
    _lock: std::fs::File,
}

impl Server {
    /// Resumes the data directory's jobs, and answers requests from then on.
    pub fn start(config: Config, process_context: &ProcessContext, workers: Arc<WorkerPool>) -> anyhow::Result<Self> {
        let Config { data, address, is_behind_proxy, .. } = &config;
        ensure!(
            address.ip().is_loopback() || config.tls.is_some() || *is_behind_proxy,
            "{address} can be reached from other machines, and the token would cross the network in the clear; \
             give --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS"
        );
        let tls = config.tls.clone().map(|identity| Tls { identity: Some(identity), ..Tls::default() });
        let tls = tls.map(|tls| tls.create_server_config(None)).transpose()?;
        let registry_policy = NetworkPolicy::from_environment(Some(config.allowed_registries.clone()))?;
        let lock = data.claim()?;
        let listener = Listener::bind("server", *address, tls, &process_context.io)?;
        let url = listen::format_local_url(listener.local_address, config.tls.is_some());
        let guard = Guard::new(&data.load_or_create_token()?, config.tls.is_none() && !is_behind_proxy);
        let confinement = Arc::new(confinement(&config)?);
        let plugins = PluginStore::open(data)?;
        let host = Host {
            plugins,
            registry_puller: RegistryPuller::new(registry_policy),
            confinement,
            process_context: process_context.clone(),
            workers,
            job_memory: config.job_memory,
        };
        let jobs = Jobs::resume(Arc::new(host), data.jobs())?;
        listen::spawn_server(listener, api::router(jobs.clone(), guard), &process_context.io);
        data.publish(&url)?;
        Ok(Self { url, jobs, _lock: lock })
    }

    /// Stops every job cleanly. Each goes on at the next start.
    pub fn stop(self) {
        self.jobs.stop_all();
    }
}

fn confinement(config: &Config) -> anyhow::Result<Confinement> {
    let real = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot find {}", path.display()));
    let secrets = real(config.secrets.as_ref().unwrap_or(&config.data.secrets()))?;
    let key = config.tls.iter().map(|(_, key)| key);
    let docker_config = find_docker_config();
    Ok(Confinement {
        allowed_directories: config.allowed.iter().map(real).collect::<Result<_, _>>()?,
        denied_paths: [&config.data.0, &secrets]
            .into_iter()
            .chain(key)
            .chain(&docker_config)
            .map(real)
            .collect::<Result<_, _>>()?,
        secrets_directory: secrets,
    })
}
