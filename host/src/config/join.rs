//! The settings of a join step.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::tables::{Key, Late};
use super::{Period, Size};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Join {
    /// The left input.
    pub left: JoinInput,
    /// The right input. For `as_of`, the changelog of a table.
    pub right: JoinInput,
    /// Joins each left record to the right records of its key within these bounds, inclusive.
    pub interval: Option<JoinInterval>,
    /// Joins each left record to the last right record of its key at or before its event time. A tombstone deletes a key.
    #[serde(default)]
    pub as_of: bool,
    /// How to handle a left record with no match.
    #[serde(default)]
    pub kind: JoinKind,
    /// The output's fields, as SQL expressions over `NAME.field` of each side.
    pub select: Option<String>,
    /// A SQL condition that filters the joined records before `select`.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// In place of `select`: a convert function that takes a struct with a field for each side.
    pub function: Option<String>,
    /// The function's settings.
    #[serde(default)]
    pub config: Map<String, Json>,
    /// How to handle a record that is older than the watermark.
    #[serde(default)]
    pub late: Late,
    /// A quota: the job fails if the step's state exceeds this size.
    pub max_bytes: Option<Size>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct JoinInput {
    /// The node that it reads. `node.port` is a named port.
    pub input: String,
    /// The join key: a field, an expression, or a list of those. By default, the record's key.
    pub key: Option<Key>,
    /// Its name in `select`, in `where` and in a function's input. By default, that of the node or port.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub struct JoinInterval {
    /// How much earlier than the left record a right record may be. By default, zero.
    pub before: Option<Period>,
    /// How much later than the left record a right record may be. By default, zero.
    pub after: Option<Period>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JoinKind {
    /// It is dropped.
    #[default]
    Inner,
    /// It is emitted with a null right side, once the watermark rules out a match.
    Left,
}

impl Join {
    pub fn get_names(&self) -> [&str; 2] {
        [self.left.get_name(), self.right.get_name()]
    }
}

impl JoinInput {
    pub fn get_name(&self) -> &str {
        self.name.as_deref().or(self.input.rsplit('.').next()).unwrap_or_default()
    }
}
