//! Dates, timestamps and intervals. All are in UTC.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};

use super::value::Result;
use crate::formats::{ValueError, to_epoch_days, to_utc_datetime};

pub const MICROS_PER_DAY: i64 = 86_400_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

pub fn to_datetime(micros: i64) -> Result<DateTime> {
    to_utc_datetime(SignedDuration::from_micros(micros))
}

pub fn to_date(days: i32) -> Result<Date> {
    to_datetime(i64::from(days).saturating_mul(MICROS_PER_DAY)).map(DateTime::date)
}

pub fn to_micros(datetime: DateTime) -> i64 {
    let since_midnight = datetime.time().duration_since(jiff::civil::Time::midnight());
    i64::from(to_epoch_days(datetime.date())) * MICROS_PER_DAY + since_midnight.as_micros() as i64
}

impl Interval {
    /// Returns the length of a unit such as `hour`, `Hours` or `ms`.
    pub fn from_unit(unit: &str) -> Option<Self> {
        let (months, days, micros) = match unit.to_ascii_lowercase().as_str() {
            "year" | "years" | "y" => (12, 0, 0),
            "quarter" | "quarters" => (3, 0, 0),
            "month" | "months" | "mon" => (1, 0, 0),
            "week" | "weeks" | "w" => (0, 7, 0),
            "day" | "days" | "d" => (0, 1, 0),
            "hour" | "hours" | "h" => (0, 0, 3_600_000_000),
            "minute" | "minutes" | "min" | "m" => (0, 0, 60_000_000),
            "second" | "seconds" | "sec" | "s" => (0, 0, 1_000_000),
            "millisecond" | "milliseconds" | "ms" => (0, 0, 1000),
            "microsecond" | "microseconds" | "us" => (0, 0, 1),
            _ => return None,
        };
        Some(Self { months, days, micros })
    }

    /// Parses integers with units, and a time, as in `1 day 2 hours` and `1 day 02:00:00`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut rest, mut sum) = (Some(text.trim()).filter(|text| !text.is_empty())?, Self::default());
        while !rest.is_empty() {
            let (count, after) = rest.split_at(rest.find(|c: char| !"+-0123456789".contains(c)).unwrap_or(rest.len()));
            if after.starts_with(':') {
                return sum.checked_add(Self { micros: parse_clock_micros(rest)?, ..Self::default() });
            }
            let after = after.trim_start();
            let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
            sum = sum.checked_add(Self::from_unit(unit)?.checked_multiply(count.parse().ok()?)?)?;
            rest = after.trim_start();
        }
        Some(sum)
    }

    /// Its length if a month has 30 days.
    pub fn to_micros(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(MICROS_PER_DAY) + i128::from(self.micros)
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self {
            months: self.months.checked_add(other.months)?,
            days: self.days.checked_add(other.days)?,
            micros: self.micros.checked_add(other.micros)?,
        })
    }

    pub fn checked_multiply(self, factor: i64) -> Option<Self> {
        let multiply = |count: i32| i64::from(count).checked_mul(factor)?.try_into().ok();
        Some(Self {
            months: multiply(self.months)?,
            days: multiply(self.days)?,
            micros: self.micros.checked_mul(factor)?,
        })
    }

    /// Adds it to a timestamp. A day that the resulting month lacks becomes that month's last.
    pub fn add_to_timestamp(self, mut micros: i64) -> Result<i64> {
        let create_error = || ValueError::new("the timestamp is out of range");
        if self.months != 0 {
            let months = jiff::Span::new().try_months(self.months).map_err(|_| create_error())?;
            micros = to_micros(to_datetime(micros)?.checked_add(months).map_err(|_| create_error())?);
        }
        i64::try_from(i128::from(micros) + Self { months: 0, ..self }.to_micros()).map_err(|_| create_error())
    }
}

fn parse_clock_micros(text: &str) -> Option<i64> {
    let (sign, magnitude) = text.strip_prefix('-').map_or((1, text), |magnitude| (-1, magnitude));
    let (hours, rest) = magnitude.split_once(':')?;
    let within_hour: jiff::civil::Time = format!("00:{rest}").parse().ok()?;
    let micros = within_hour.duration_since(jiff::civil::Time::midnight()).as_micros() as i64;
    i64::from(hours.parse::<u32>().ok()?).checked_mul(3_600_000_000)?.checked_add(micros).map(|micros| sign * micros)
}

/// As in `1 year 2 days 03:04:05.6`.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for (count, unit) in [(self.months / 12, "year"), (self.months % 12, "month"), (self.days, "day")] {
            if count != 0 {
                write!(f, "{separator}{count} {unit}{}", if count.unsigned_abs() == 1 { "" } else { "s" })?;
                separator = " ";
            }
        }
        if self.micros != 0 || separator.is_empty() {
            let (sign, micros) = (if self.micros < 0 { "-" } else { "" }, self.micros.unsigned_abs());
            let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
            write!(f, "{separator}{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
            f.write_str(fraction.trim_end_matches('0').trim_end_matches('.'))?;
        }
        Ok(())
    }
}
