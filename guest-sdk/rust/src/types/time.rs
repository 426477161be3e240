use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An instant, to the microsecond. In JSON it is an RFC 3339 string. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

/// The bounds of a window: it holds `start` and the times up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Timestamp {
    pub const fn from_unix_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn from_unix_millis(millis: i64) -> Self {
        Self(scale_saturating::<1_000>(millis))
    }

    pub const fn from_unix_seconds(seconds: i64) -> Self {
        Self(scale_saturating::<1_000_000>(seconds))
    }

    pub const fn unix_micros(self) -> i64 {
        self.0
    }

    pub const fn unix_millis(self) -> i64 {
        self.0.div_euclid(1_000)
    }

    pub const fn unix_seconds(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.max(earlier).0.abs_diff(earlier.0))
    }
}

/// `saturating_mul` without its 128-bit multiplication, which is a function call in Wasm.
const fn scale_saturating<const FACTOR: i64>(value: i64) -> i64 {
    if value > i64::MAX / FACTOR {
        i64::MAX
    } else if value < i64::MIN / FACTOR {
        i64::MIN
    } else {
        value * FACTOR
    }
}

/// Saturates. `Duration::as_micros` would need a 128-bit multiplication.
fn to_micros(duration: Duration) -> u64 {
    if duration.as_secs() > u64::MAX / 1_000_000 {
        return u64::MAX;
    }
    (duration.as_secs() * 1_000_000).saturating_add(duration.subsec_micros().into())
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(to_micros(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(to_micros(duration)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DateTime::from_timestamp_micros(self.0) {
            Some(time) => formatter.write_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            None => write!(formatter, "{} µs from 1970", self.0),
        }
    }
}

impl FromStr for Timestamp {
    type Err = String;

    /// Reads RFC 3339. A time with no offset is in UTC.
    fn from_str(text: &str) -> Result<Self, String> {
        DateTime::parse_from_rfc3339(text)
            .or_else(|_| DateTime::parse_from_rfc3339(&format!("{text}Z")))
            .map(|time| Self(time.timestamp_micros()))
            .map_err(|_| format!("{text:?} is not an RFC 3339 time"))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_offsets_and_takes_none_as_utc() {
        let expected = Ok(Timestamp::from_unix_millis(1_700_000_000_500));
        assert_eq!("2023-11-14T23:13:20.5+01:00".parse(), expected);
        assert_eq!("2023-11-14 22:13:20.5".parse(), expected);
        assert!("yesterday".parse::<Timestamp>().is_err());
    }

    #[test]
    fn times_before_1970_round_down() {
        let time = Timestamp::from_unix_micros(-1);
        assert_eq!((time.unix_millis(), time.unix_seconds()), (-1, -1));
        assert_eq!(time.to_string(), "1969-12-31T23:59:59.999999Z");
    }

    #[test]
    fn arithmetic_saturates() {
        let zero = Timestamp::default();
        assert_eq!((zero + Duration::MAX).unix_micros(), i64::MAX);
        assert_eq!(zero.since(zero + Duration::from_secs(1)), Duration::ZERO);
    }

    #[test]
    fn unit_conversions_saturate_at_the_exact_limits() {
        for limit in [i64::MIN, i64::MAX] {
            for offset in -1..=1 {
                let (millis, seconds) = (limit / 1_000 + offset, limit / 1_000_000 + offset);
                assert_eq!(Timestamp::from_unix_millis(millis).0, millis.saturating_mul(1_000));
                assert_eq!(Timestamp::from_unix_seconds(seconds).0, seconds.saturating_mul(1_000_000));
            }
        }
        assert_eq!(to_micros(Duration::from_micros(u64::MAX - 1)), u64::MAX - 1);
        assert_eq!(to_micros(Duration::from_micros(u64::MAX) + Duration::from_micros(1)), u64::MAX);
    }
}
