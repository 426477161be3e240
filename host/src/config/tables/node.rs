//! The tables of sources, sinks, and convert and process steps, and the fields that several kinds of node share.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::config::key::Key;
use crate::config::{Period, Short, Size};

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Typed {
    /// Which kind of node this is.
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Source {
    /// The field whose text is a record's key; `a.b` reaches inside an object. It may also be an expression, or a list
    /// of fields and expressions. With none, all records share one key, or have their message's.
    pub key: Option<Key>,
    /// The type of each field, as in `{ id = "text not null", price = "decimal(9,2)" }`. Other fields are dropped.
    pub schema: Option<Map<String, Json>>,
    /// Where a record's event time comes from.
    pub time: Option<Time>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Time {
    /// The field that holds the event time. By default, the message's timestamp.
    pub field: Option<String>,
    /// `rfc3339`, `unix-s`, `unix-ms`, `unix-us`, `unix-ns`, or a strftime pattern such as `%d/%b/%Y:%H:%M:%S %z`.
    pub format: String,
    /// The time zone of times that are written with no offset, such as `Europe/Paris`.
    pub zone: String,
    /// How far a record may lag behind the newest of its input and still be on time.
    pub out_of_order: Period,
    /// After this long with no records, an input is idle and stops holding back the watermark.
    pub idle: Option<Period>,
    /// A record further than this ahead of the wall clock is an error. Also see `max_jump`.
    pub max_ahead: Period,
    /// A record further than this ahead of its input's newest advances the watermark only once later records confirm
    /// it.
    pub max_jump: Period,
}

impl Default for Time {
    fn default() -> Self {
        Self {
            field: None,
            format: "rfc3339".to_owned(),
            zone: "UTC".to_owned(),
            out_of_order: Period::millis(0),
            idle: None,
            max_ahead: Period::millis(86_400_000),
            max_jump: Period::millis(3_600_000),
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Inputs {
    /// The nodes that it reads. `node.port` is a named port, such as `readings.errors`.
    pub inputs: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Call {
    /// The function, as `plugin.function`.
    pub function: String,
    /// The function's settings.
    #[serde(default)]
    pub config: Map<String, Json>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct FunctionOrExpression {
    /// The function, as `plugin.function`.
    pub function: Option<String>,
    /// The function's settings.
    #[serde(default)]
    pub config: Map<String, Json>,
    /// A SQL expression, in place of a function.
    pub expression: Option<String>,
}

impl From<&str> for FunctionOrExpression {
    fn from(function: &str) -> Self {
        Self { function: Some(function.to_owned()), ..Self::default() }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Convert {
    /// The function, as `plugin.function`. With no `function` and no `select`, records pass unchanged.
    pub function: Option<String>,
    /// The function's settings.
    #[serde(default)]
    pub config: Map<String, Json>,
    /// A SQL condition. Only the records for which it is true pass.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// A SQL select list, which gives the fields of the records that it emits.
    pub select: Option<String>,
    /// The new key of the records that it emits: a field of them, an expression, or a list of those.
    pub key: Option<Key>,
    /// Where the event time of the records that it emits comes from.
    pub time: Option<Time>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Rekey {
    /// The new key of the records that it receives: a field of them, an expression, or a list of those.
    pub key: Option<Key>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Process {
    /// The nodes that it reads: each a node, a port such as `readings.errors`, or `{ from, handler, key }`.
    pub inputs: Vec<Short<ProcessInput>>,
    /// Control streams: each a node, or `{ from, handler, broadcast }`.
    #[serde(default)]
    pub controls: Vec<Short<Control>>,
    /// Bounds on the step's state.
    #[serde(default)]
    pub state: State,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct ProcessInput {
    /// The node that gives the records.
    pub from: String,
    /// The function's named input that takes them. By default, its main input.
    pub handler: Option<String>,
    /// The new key of these records, in place of the step's `key`.
    pub key: Option<Key>,
}

impl From<&str> for ProcessInput {
    fn from(from: &str) -> Self {
        Self { from: from.to_owned(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Control {
    /// The node whose records are the controls.
    pub from: String,
    /// The function's control handler. Needed only if it has several.
    pub handler: Option<String>,
    /// Whether the controls update the state that all keys read. By default, as the handler does.
    pub broadcast: Option<bool>,
}

impl From<&str> for Control {
    fn from(from: &str) -> Self {
        Self { from: from.to_owned(), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct State {
    /// Expires a key's value once the key has had no record, control or timer for this long, and an entry of a map, set
    /// or list once it has been neither read nor written for this long, by the wall clock.
    pub ttl: Option<Period>,
    /// A quota: the job fails if the step's state, in memory and spilled, exceeds this size.
    pub max_bytes: Option<Size>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Sink {
    /// The flush conditions. The defaults depend on the sink.
    #[serde(default)]
    pub buffer: Buffer,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Buffer {
    /// Flushes when this many rows are buffered.
    pub max_rows: Option<NonZeroUsize>,
    /// The maximum size of a batch.
    pub max_bytes: Option<Size>,
    /// Flushes when the oldest row has waited this long.
    pub max_wait: Option<Period>,
    /// A trigger. A row for which it returns true flushes the buffer, including that row.
    pub when: Option<Short<FunctionOrExpression>>,
}
