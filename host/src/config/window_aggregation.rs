//! The settings that say what a window step computes.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct WindowAggregation {
    /// The fields of each result, from aggregates, key fields, `window_start` and `window_end`.
    pub select: Option<String>,
    /// Keeps only the top results of each window, across keys. Needs `select`.
    pub top: Option<WindowTop>,
    /// In place of `select`: an aggregate function, as `plugin.function`.
    pub function: Option<String>,
    /// The function's settings.
    #[serde(default)]
    pub config: Map<String, Json>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct WindowTop {
    /// How many results each window keeps.
    pub limit: NonZeroU16,
    /// The ranking of the results, as in "total desc, name".
    pub order_by: String,
    #[serde(default)]
    #[schemars(skip)]
    pub cluster_phase: Option<TopPhase>,
}

/// A cluster splits a step with `top` in two, with a topic between them.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TopPhase {
    /// Emits the candidates of one partition.
    Partial,
    /// Reads the candidates of all partitions.
    Merge,
}
