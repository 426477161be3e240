//! The settings of a `postgres` sink.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::pool::Pool;
use crate::connectors::api::sink::delivery::Delivery;
use crate::connectors::postgres::client::PostgresService;
use crate::connectors::table::Mapping;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Settings {
    /// The table's name in SQL syntax, such as "readings" or "plant.readings". It must exist.
    pub table: String,
    /// The columns of a unique index. A row that matches another on them updates it, and a tombstone deletes the row
    /// that has its key.
    #[serde(default)]
    pub upsert: Vec<String>,
    /// The table in which the sink records its progress. By default `eddy_progress`, in the schema of `table`. It is
    /// created if missing.
    pub progress_table: Option<String>,
}

#[derive(Clone)]
pub struct SinkConfig {
    pub node: String,
    pub service: PostgresService,
    pub settings: Settings,
    pub mapping: Mapping,
    pub delivery: Delivery,
    /// All of a job's pipelines in one process share it.
    pub pool: Arc<Pool>,
}
