//! The settings of the `file` sink.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::config::{Period, Size};
use crate::connectors::api::context::ConfigContext;
use crate::features::MissingFeature;
use crate::formats::registry::ParquetCompression;

#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// The file, as a local path or an `s3://`, `gs://` or `az://` URL. With `roll`, `out/rows.jsonl` gives
    /// `out/rows-000001.jsonl` and so on. A last extension of `.gz` or `.zst` compresses text.
    pub path: PathBuf,
    /// What to do with output that this job did not write.
    #[serde(default)]
    pub if_exists: IfExists,
    /// Writes numbered parts, each of which appears when it is complete. With `partition_by` or in a cluster, the
    /// default is 128 MiB and 5 minutes.
    pub roll: Option<Roll>,
    /// Fields and named expressions, as in `"site, cast(ts as date) as day"`. Each gives one level of directories,
    /// such as `site=eu/day=2024-05-31/`.
    pub partition_by: Option<String>,
    /// The maximum number of partitions with an open part. Beyond it, the least recently written part is closed. By
    /// default 10,000.
    pub max_open_partitions: Option<NonZeroUsize>,
    /// The memory for rows that wait to be compressed, over all partitions. By default 64 MiB.
    pub partition_memory: Option<Size>,
    /// Parquet: the type of each column, as in a source's `schema`. Other fields are dropped. By default, the rows' type.
    pub schema: Option<Map<String, Json>>,
    /// Parquet: the codec of its pages. By default `snappy`.
    pub compression: Option<ParquetCompression>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IfExists {
    /// The job does not start.
    #[default]
    Refuse,
    /// Rows are appended to the existing output.
    Append,
    /// It is removed.
    Replace,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Roll {
    /// A part is closed before it would exceed this size. Only a very large row can make it larger.
    pub max_bytes: Option<Size>,
    /// A part is closed at most this long after its first row.
    pub max_age: Option<Period>,
}

impl Settings {
    pub fn validate(&self, is_parquet: bool, config_context: &mut ConfigContext) {
        if self.roll.is_some_and(|roll| roll.max_bytes.is_none() && roll.max_age.is_none()) {
            config_context
                .add_error("roll", "`roll` sets neither `max_bytes` nor `max_age`")
                .fix("add `max_bytes` or `max_age`");
        }
        if is_parquet && !cfg!(feature = "parquet") {
            MissingFeature("parquet").add_diagnostic(&config_context.section.path("path"), config_context.diagnostics);
        }
        if !is_parquet && self.schema.is_some() {
            config_context.add_error("schema", "this is only for Parquet").fix("add `format = \"parquet\"`");
        }
        if !is_parquet && self.compression.is_some() {
            config_context
                .add_error("compression", "this is only for Parquet")
                .fix("to compress text, end `path` in `.gz` or `.zst`");
        }
        let limits = [
            ("max_open_partitions", self.max_open_partitions.is_some()),
            ("partition_memory", self.partition_memory.is_some()),
        ];
        for (field, _) in limits.into_iter().filter(|&(_, is_set)| is_set && self.partition_by.is_none()) {
            config_context.add_error(field, "this applies only with `partition_by`").fix("remove it");
        }
    }
}

pub fn describe_existing_output(location: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!(
        "{location} exists, and is not as this job wrote it; move it, or set the sink's `if_exists` to \"append\" or \
         \"replace\""
    )
}
