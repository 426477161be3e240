//! A value as bytes: as text, as JSON, as a key, and in stored state.

use std::io::Write;

use super::Arena;
use super::temporal::{Interval, to_date, to_datetime};
use super::value::{Result, Value};
use crate::formats::{ValueError, append, put_bytes, put_serialized, put_signed, write_json_string, write_timestamp};

/// The first byte of an encoded value. Checkpoints store these.
mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const INTEGER: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const TEXT: u8 = 5;
    pub const TIMESTAMP: u8 = 6;
    pub const DATE: u8 = 7;
    pub const INTERVAL: u8 = 8;
    pub const JSON: u8 = 9;
}

impl<'a> Value<'a> {
    /// Appends its JSON. A timestamp is RFC 3339 in UTC. After an error, `out` may end in a part of it.
    #[inline(always)]
    pub fn write_json(self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Json(json) => append(json, out),
            Self::Text(text) => write_json_string(text, out),
            Self::Integer(integer) => append(itoa::Buffer::new().format(integer).as_bytes(), out),
            Self::Float(float) if float.is_finite() => append(zmij::Buffer::new().format_finite(float).as_bytes(), out),
            _ => self.write_other_json(out)?,
        }
        Ok(())
    }

    fn write_other_json(self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Float(float) => Err(ValueError::new(format_args!("JSON cannot hold the number {float}"))),
            Self::Null | Self::Bool(_) => self.write_text(out),
            _ => {
                out.push(b'"');
                self.write_key_text(out)?;
                out.push(b'"');
                Ok(())
            }
        }
    }

    /// Appends the text that it has as a record's key: its JSON, but a string has no quotes.
    pub fn write_key_text(self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Timestamp(micros) => write_timestamp(micros, out),
            Self::Float(_) => self.write_json(out),
            Self::Json([b'"', ..]) => self.normalize(&Arena::new())?.write_text(out),
            _ => self.write_text(out),
        }
    }

    /// Appends the result of a cast to text.
    pub fn write_text(self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Null => append(b"null", out),
            Self::Bool(flag) => append(if flag { b"true" } else { b"false" }, out),
            Self::Text(text) | Self::Json(text) => append(text, out),
            Self::Integer(_) => self.write_json(out)?,
            Self::Float(float) => write_float_text(float, out),
            Self::Timestamp(micros) => {
                let datetime = to_datetime(micros)?;
                _ = write!(out, "{} {}", datetime.date(), datetime.time());
            }
            Self::Date(days) => _ = write!(out, "{}", to_date(days)?),
            Self::Interval(interval) => _ = write!(out, "{interval}"),
        }
        Ok(())
    }

    /// Appends bytes that are the same for equal values, such as `1` and `1.0`. No encoding is a prefix of another, so
    /// several can be concatenated.
    #[inline(always)]
    pub fn encode_canonical(self, out: &mut Vec<u8>) {
        match self {
            Self::Float(float) if float.fract() == 0.0 && float.abs() < i64::MAX as f64 => Self::Integer(float as i64),
            Self::Float(float) if float.is_nan() => Self::Float(f64::NAN),
            other => other,
        }
        .encode(out);
    }

    /// Appends the bytes from which [`Self::decode`] restores it exactly.
    #[inline(always)]
    pub fn encode(self, out: &mut Vec<u8>) {
        fn put_tagged(tag: u8, payload: impl serde::Serialize, out: &mut Vec<u8>) {
            out.push(tag);
            put_serialized(&payload, out);
        }
        match self {
            Self::Null => out.push(tag::NULL),
            Self::Bool(flag) => out.push(if flag { tag::TRUE } else { tag::FALSE }),
            Self::Integer(integer) => {
                out.push(tag::INTEGER);
                put_signed(integer, out);
            }
            Self::Float(float) => put_tagged(tag::FLOAT, float, out),
            Self::Text(bytes) | Self::Json(bytes) => {
                out.push(if matches!(self, Self::Text(_)) { tag::TEXT } else { tag::JSON });
                put_bytes(bytes, out);
            }
            Self::Timestamp(micros) => put_tagged(tag::TIMESTAMP, micros, out),
            Self::Date(days) => put_tagged(tag::DATE, days, out),
            Self::Interval(Interval { months, days, micros }) => put_tagged(tag::INTERVAL, (months, days, micros), out),
        }
    }

    /// Takes one encoded value from the start of `bytes`. `None` if they are malformed.
    #[inline]
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        fn take_payload<'a, T: serde::Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
            let (payload, rest) = postcard::take_from_bytes(bytes).ok()?;
            *bytes = rest;
            Some(payload)
        }
        Some(match *bytes.split_off_first()? {
            tag::NULL => Self::Null,
            tag::FALSE => Self::Bool(false),
            tag::TRUE => Self::Bool(true),
            tag::INTEGER => Self::Integer(take_payload(bytes)?),
            tag::FLOAT => Self::Float(take_payload(bytes)?),
            tag::TEXT => Self::Text(take_payload(bytes)?),
            tag::TIMESTAMP => Self::Timestamp(take_payload(bytes)?),
            tag::DATE => Self::Date(take_payload(bytes)?),
            tag::INTERVAL => {
                let (months, days, micros) = take_payload(bytes)?;
                Self::Interval(Interval { months, days, micros })
            }
            tag::JSON => Self::Json(take_payload(bytes)?),
            _ => return None,
        })
    }
}

/// Writes the shortest digits that read back exactly, with an exponent that has a sign and at least two digits.
fn write_float_text(float: f64, out: &mut Vec<u8>) {
    let text = format!("{float:?}").to_lowercase();
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => _ = write!(out, "{digits}e{exponent:+03}"),
        None => append(text.as_bytes(), out),
    }
}
