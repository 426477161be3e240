//! One address of one of a URL's hosts.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use crate::io::tcp::ByteStream;

/// With these, a dead server is detected within about a minute.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_RETRIES: u32 = 3;
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub enum Endpoint {
    Tcp { host_name: String, address: IpAddr, port: u16 },
    Unix { directory: PathBuf, port: u16 },
}

impl Endpoint {
    /// Returns the endpoints of the host at `host_index` in `config`.
    pub async fn resolve_host(config: &Config, host_index: usize) -> io::Result<Vec<Self>> {
        let ports = config.get_ports();
        let port = ports.get(host_index).or(ports.first()).copied().unwrap_or(5432);
        let host_name = match &config.get_hosts()[host_index] {
            Host::Tcp(host_name) => host_name,
            Host::Unix(directory) => return Ok(vec![Self::Unix { directory: directory.clone(), port }]),
        };
        let addresses = match config.get_hostaddrs().get(host_index) {
            Some(&address) => vec![address],
            None => tokio::net::lookup_host((host_name.as_str(), port)).await?.map(|address| address.ip()).collect(),
        };
        Ok(addresses.into_iter().map(|address| Self::Tcp { host_name: host_name.clone(), address, port }).collect())
    }

    /// Returns `config` with only this endpoint. A host cannot be removed from a `Config`, so the rest is copied.
    pub fn build_config(&self, config: &Config) -> Config {
        let mut copy = Config::new();
        match self {
            Self::Tcp { host_name, address, port } => copy.host(host_name).hostaddr(*address).port(*port),
            Self::Unix { directory, port } => copy.host_path(directory).port(*port),
        };
        config.get_user().map(|user| copy.user(user));
        config.get_password().map(|password| copy.password(password));
        config.get_dbname().map(|name| copy.dbname(name));
        config.get_options().map(|options| copy.options(options));
        config.get_application_name().map(|name| copy.application_name(name));
        copy.ssl_mode(config.get_ssl_mode()).ssl_negotiation(config.get_ssl_negotiation());
        copy.channel_binding(config.get_channel_binding()).target_session_attrs(config.get_target_session_attrs());
        copy.keepalives(config.get_keepalives())
            .keepalives_idle(KEEPALIVE_IDLE)
            .keepalives_interval(KEEPALIVE_INTERVAL);
        copy.keepalives_retries(KEEPALIVE_RETRIES).tcp_user_timeout(TCP_USER_TIMEOUT);
        copy
    }

    /// The name that the server's certificate must have.
    pub fn get_host_name(&self) -> &str {
        if let Self::Tcp { host_name, .. } = self { host_name } else { "" }
    }

    pub async fn open_socket(&self) -> io::Result<Box<dyn ByteStream>> {
        match self {
            Self::Tcp { address, port, .. } => {
                let stream = TcpStream::connect((*address, *port)).await?;
                stream.set_nodelay(true)?;
                let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_IDLE).with_interval(KEEPALIVE_INTERVAL);
                SockRef::from(&stream).set_tcp_keepalive(&keepalive.with_retries(KEEPALIVE_RETRIES))?;
                #[cfg(target_os = "linux")]
                SockRef::from(&stream).set_tcp_user_timeout(Some(TCP_USER_TIMEOUT))?;
                Ok(Box::new(stream))
            }
            Self::Unix { directory, port } => {
                Ok(Box::new(UnixStream::connect(directory.join(format!(".s.PGSQL.{port}"))).await?))
            }
        }
    }
}
