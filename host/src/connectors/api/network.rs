//! Settings that network connectors share.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::{ConfigContext, ConnectorContext};
use crate::config::Size;
use crate::io::listener::Listener;
use crate::io::tls::Tls;

pub fn default_max_reply() -> Size {
    Size::mib(1)
}

/// Returns the path of the field `name` in a node's `table`, which is "" for the node's own fields.
pub fn join_field_path(table: &str, name: &str) -> String {
    if table.is_empty() { name.to_owned() } else { format!("{table}.{name}") }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct TlsSettings {
    /// A PEM file of the certificate authorities to trust, instead of the system's.
    ca: Option<PathBuf>,
    /// A PEM file with the certificate chain that Eddy presents.
    cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key.
    key: Option<PathBuf>,
}

impl TlsSettings {
    /// `table` is the path of these settings in the node, such as "http.tls".
    pub fn check(self, config_context: &mut ConfigContext, table: &str) -> Tls {
        if self.cert.is_some() != self.key.is_some() {
            config_context.add_error(table, "a certificate needs its key").fix("set both `cert` and `key`");
        }
        let mut resolve =
            |name, path: Option<PathBuf>| path.map(|path| config_context.path(&join_field_path(table, name), &path));
        let (ca, identity) = (resolve("ca", self.ca), resolve("cert", self.cert).zip(resolve("key", self.key)));
        Tls { ca, identity, adds_system_roots: false }
    }
}

/// The `listen` setting: "0.0.0.0:9000", or only a port, which is then on loopback.
#[derive(Clone, Copy)]
pub struct ListenAddress(SocketAddr);

impl ListenAddress {
    pub fn parse(text: &str, config_context: &mut ConfigContext) -> Option<Self> {
        let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
        let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse()).ok();
        if address.is_none() {
            let fix = "write a port, such as \"9000\", for loopback, or \"0.0.0.0:9000\" for all interfaces";
            config_context.add_error("listen", format!("`{text}` is not an address to listen on")).fix(fix);
        }
        address.map(Self)
    }

    /// Rejects an address that other hosts can reach. Call it for a source that has no authentication and does not
    /// set `allow_anonymous`. `authentication` names the settings that would add some.
    pub fn require_loopback(self, config_context: &mut ConfigContext, authentication: &str) {
        if !self.0.ip().to_canonical().is_loopback() {
            config_context
                .add_error("listen", "this address is not loopback, so any host that reaches it could send records")
                .fix(format!(
                    "set {authentication}; or set `allow_anonymous = true` if the source is meant to be open"
                ));
        }
    }

    pub fn bind(self, node: &str, tls: Option<&Tls>, context: &ConnectorContext) -> anyhow::Result<Listener> {
        let tls_config = tls.map(|tls| tls.create_server_config(context.get_confinement())).transpose()?;
        let listener = Listener::bind(node, self.0, tls_config, &context.io)?;
        tracing::info!("{node}: listening on {}", listener.local_address);
        Ok(listener)
    }
}
