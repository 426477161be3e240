//! The settings of a deduplicate step.

use schemars::JsonSchema;
use serde::Deserialize;

use super::tables::Late;
use super::{Period, Size};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Deduplicate {
    /// For how long after a record's event time others of its key are duplicates. With none, a key is kept forever.
    pub horizon: Option<Period>,
    /// How to handle a record whose horizon the watermark has already passed.
    #[serde(default)]
    pub late: Late,
    /// A quota: the job fails if the step's state exceeds this size.
    pub max_bytes: Option<Size>,
}
