//! `eddy serve`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::Context;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::engine::Engine;
use super::usage_error;
use crate::config::Size;
use crate::oci::AllowedRegistry;
use crate::server::{Config, DataDirectory, Server};

/// Start a server that runs jobs, with an HTTP API and a web UI
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eddy serve --allow ~/data
  eddy serve --listen 0.0.0.0:7878 --tls-cert cert.pem --tls-key key.pem --data-dir /var/lib/eddy")]
pub(super) struct ServeArgs {
    /// The directory for plugins, jobs, checkpoints and the token [default: ~/.local/share/eddy]
    #[arg(long, value_name = "DIR", env = "EDDY_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// An address and port, or a port on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7878", value_parser = parse_address)]
    listen: SocketAddr,
    /// A directory whose files jobs may read and write. May be repeated
    #[arg(long, value_name = "DIR")]
    allow: Vec<PathBuf>,
    /// A registry from which jobs' `oci://` plugins may be pulled, or a host that it redirects to. Repeat it for more
    #[arg(long, value_name = "HOST[:PORT][/PATH]")]
    allow_registry: Vec<String>,
    /// A directory with a file for each secret that jobs may reference [default: `secrets` in the data directory]
    #[arg(long, value_name = "DIR")]
    secrets: Option<PathBuf>,
    /// A PEM file with the certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow plain HTTP on any address and host name, behind a proxy that terminates TLS
    #[arg(long)]
    behind_proxy: bool,
    /// The memory limit for one job's plugins and state together
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = parse_size)]
    job_memory: Size,
    /// Threads that run plugins, for all jobs [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
}

pub(super) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text.trim_start_matches(':').parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    let address = on_loopback.or_else(|| text.to_socket_addrs().ok()?.next());
    address.ok_or("expected a port, or an address and a port such as 127.0.0.1:7878".to_owned())
}

fn parse_size(text: &str) -> Result<Size, Error> {
    Size::deserialize(StrDeserializer::new(text))
}

pub(super) fn run(args: ServeArgs) -> anyhow::Result<()> {
    let data = DataDirectory::new(args.data_dir.as_deref()).map_err(usage_error)?;
    if args.allow.is_empty() {
        tracing::info!("jobs cannot access files, because no directory is given with --allow");
    }
    // The argument parser would quote an invalid value, which may contain a password.
    let allowed_registries: anyhow::Result<Vec<AllowedRegistry>> =
        args.allow_registry.iter().map(|text| text.parse()).collect();
    let config = Config {
        data: data.clone(),
        address: args.listen,
        tls: args.tls_cert.zip(args.tls_key),
        is_behind_proxy: args.behind_proxy,
        allowed: args.allow,
        allowed_registries: allowed_registries.context("--allow-registry").map_err(usage_error)?,
        secrets: args.secrets,
        job_memory: args.job_memory,
    };
    let (engine, (signal, signalled)) = (Engine::start(args.workers)?, std::sync::mpsc::channel());
    engine.on_signal(move || _ = signal.send(()))?;
    let server = Server::start(config, &engine.process_context, engine.workers.clone()).map_err(usage_error)?;
    tracing::info!("listening on {}", server.url);
    tracing::info!(
        "in a browser, sign in with any name, and the token in {} as the password",
        data.token_file().display()
    );
    signalled.recv()?;
    server.stop();
    Ok(())
}
