//! The table of a window step.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FunctionOrExpression;
use crate::config::{Period, Short, Size, WindowLength};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Window {
    /// Non-overlapping windows of this length. Months and years follow the calendar.
    pub tumbling: Option<WindowLength>,
    /// Overlapping windows.
    pub sliding: Option<Sliding>,
    /// Windows that end after a gap of this length.
    pub session: Option<Period>,
    /// Windows of this many records.
    pub count: Option<NonZeroU32>,
    /// The time zone whose clock tumbling and sliding windows follow, such as `Europe/Paris`. By default, UTC.
    pub zone: Option<String>,
    /// Moves the bounds of tumbling and sliding windows later by this much. Weeks start on Monday with "4days".
    pub offset: Option<Period>,
    /// The time domain that assigns records to windows and closes them.
    #[serde(default)]
    pub clock: WindowClock,
    /// A trigger. A record for which it returns true fires its windows early.
    pub early: Option<Short<FunctionOrExpression>>,
    /// How to handle a record whose windows have closed.
    #[serde(default)]
    pub late: Late,
    /// A quota: the job fails if the step's open windows exceed this size.
    pub max_bytes: Option<Size>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WindowClock {
    /// The record's event time, and the watermark.
    #[default]
    EventTime,
    /// The wall clock when the record reaches the step. No record is late.
    ProcessingTime,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub struct Sliding {
    /// Each window's length.
    pub size: WindowLength,
    /// The time from one window's start to the next one's.
    pub slide: WindowLength,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Late {
    /// It goes to the `late` port or, if that is not wired, to `errors`.
    #[default]
    Keep,
    /// It is counted and dropped.
    Drop,
}
