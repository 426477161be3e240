//! The settings of a `bigquery` sink.

use http::Uri;
use schemars::JsonSchema;
use serde::Deserialize;

use super::table_name::TableName;
use crate::connectors::api::context::ConfigContext;
use crate::connectors::api::secret::SecretSetting;
use crate::connectors::api::sink::delivery::Delivery;
use crate::connectors::table::{Mapping, MappingSettings};
use crate::io::secrets::Secret;

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// "project.dataset.table". It must exist.
    table: String,
    /// The columns of the table's primary key. A row then replaces the one with its key, and a tombstone deletes it.
    #[serde(default)]
    upsert: Vec<String>,
    /// A service account's key, usually `{ file = "key.json" }`. By default, application default credentials.
    credentials: Option<SecretSetting>,
    /// The endpoint of the Storage Write API. An http:// endpoint is an emulator, and is sent no credentials.
    #[serde(default = "default_endpoint")]
    endpoint: String,
    /// Resumes even if the stream that the checkpoint names has expired, though its last rows may be missing.
    #[serde(default)]
    skip_expired_stream: bool,
}

fn default_endpoint() -> String {
    "https://bigquerystorage.googleapis.com".to_owned()
}

#[derive(Clone)]
pub struct SinkConfig {
    pub table: TableName,
    pub upsert: Vec<String>,
    pub endpoint: Uri,
    pub key: Option<Secret>,
    pub skips_expired_stream: bool,
    pub mapping: Mapping,
    pub delivery: Delivery,
}

impl SinkConfig {
    pub fn configure(config_context: &mut ConfigContext) -> Option<Self> {
        let (settings, mapping, delivery) = (
            config_context.take::<Settings>(),
            config_context.take::<MappingSettings>(),
            config_context.take::<Delivery>(),
        );
        let (settings, mapping) = (settings?, mapping?.check(config_context));
        let table = TableName::parse(&settings.table);
        if table.is_none() {
            config_context
                .add_error("table", "this is not a table's full name")
                .fix("write it as \"project.dataset.table\"");
        }
        let endpoint = settings.endpoint.parse::<Uri>().ok().filter(|uri| {
            let is_bare = uri.authority().is_some_and(|host| !host.as_str().contains('@')) && uri.path() == "/";
            is_bare && matches!(uri.scheme_str(), Some("http" | "https"))
        });
        if endpoint.is_none() {
            config_context
                .add_error("endpoint", "this is not an endpoint")
                .fix("write it as \"https://host\" or \"http://host:port\"");
        }
        if !settings.upsert.is_empty() && delivery.is_some_and(|delivery| !delivery.is_exactly_once()) {
            config_context
                .add_error("guarantee", "with `upsert`, a row that a crash repeats could replace a later one")
                .fix("remove `guarantee`");
        }
        let key = settings.credentials.map(|key| config_context.secret("credentials", key));
        let skips_expired_stream = settings.skip_expired_stream;
        Some(Self {
            table: table?,
            upsert: settings.upsert,
            endpoint: endpoint?,
            key,
            skips_expired_stream,
            mapping,
            delivery: delivery?,
        })
    }

    pub fn is_upsert(&self) -> bool {
        !self.upsert.is_empty()
    }
}
