//! The table of a feedback node.

use std::num::{NonZeroU32, NonZeroUsize};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FunctionOrExpression;
use crate::config::{Short, Size};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Feedback {
    /// The node whose output it watches. For a sink, the rows that it has delivered.
    pub from: String,
    /// The trigger that selects records. By default, all are selected.
    pub when: Option<Short<FunctionOrExpression>>,
    /// The function that converts the selected records to controls. By default, the records are the controls.
    pub convert: Option<Short<FunctionOrExpression>>,
    /// The process step that takes the controls.
    pub to: String,
    /// Its control handler. Needed only if it has several.
    pub handler: Option<String>,
    /// Whether the controls update the state that all keys read. Needs `delivery = "eventual"`.
    pub broadcast: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Queue {
    /// When a control is applied.
    pub delivery: Delivery,
    /// The maximum number of loop iterations for a record's descendants. One that exceeds it is an error record.
    pub max_rounds: NonZeroU32,
    /// The maximum number of queued controls.
    pub capacity: NonZeroUsize,
    /// The maximum total size of queued controls.
    pub max_bytes: Size,
    /// What happens when the loop alone overfills the queue.
    pub on_full: OnFull,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            delivery: Delivery::NextRecord,
            max_rounds: const { NonZeroU32::new(100).unwrap() },
            capacity: const { NonZeroUsize::new(1_000_000).unwrap() },
            max_bytes: Size::mib(256),
            on_full: OnFull::Fail,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    /// Before the next record of its key.
    NextRecord,
    /// In a later batch, ahead of new input.
    Eventual,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnFull {
    /// The job stops.
    Fail,
    /// Only each key's newest control stays.
    KeepLatest,
    /// The oldest controls are dropped.
    DropOldest,
}
