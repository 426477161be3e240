//! The scalar types that a `ValueReader` reads, and their values.

use jiff::civil::{Date, Time};

use super::decimal::Decimal;
use super::time_parser::TimeParser;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarType {
    Bool,
    Integer,
    Float,
    Decimal,
    Text,
    Bytes,
    Timestamp,
    /// A timestamp with no zone: a time with no offset stays as written.
    LocalTimestamp,
    Date,
    TimeOfDay,
    /// Any value, as JSON text.
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Decimal(Decimal<'a>),
    /// UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// Unix microseconds.
    Timestamp(i64),
    Date(Date),
    Time(Time),
}

/// What the meaning of a time in one record depends on.
#[derive(Clone, Copy)]
pub struct TimeContext<'a> {
    /// From the nearest `time` table upstream.
    pub parser: &'a TimeParser,
    /// The record's event time, which selects the instant of a local time that occurs twice.
    pub event_time: Option<i64>,
}
