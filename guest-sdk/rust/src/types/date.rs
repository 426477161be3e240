use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use chrono::{Datelike, NaiveDate};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Timestamp;
use crate::glue::Fallible;

/// From -9999-01-01 to 9999-12-31.
const UNIX_DAY_RANGE: RangeInclusive<i64> = -4_371_587..=2_932_896;
/// 1970-01-01 in chrono's count, where 0001-01-01 is day 1.
const UNIX_EPOCH_DAY: i32 = 719_163;
const SECONDS_PER_DAY: i64 = 86_400;

/// A calendar day, with no time zone. In JSON it is a string such as `"2024-05-31"`. The default is 1970-01-01.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(i32);

impl Date {
    pub fn from_ymd(year: i32, month: u32, day: u32) -> Fallible<Self> {
        let date = NaiveDate::from_ymd_opt(year, month, day);
        Self::from_naive_date(date.ok_or_else(|| format!("{year}-{month}-{day} is not a date"))?)
    }

    pub fn from_unix_days(unix_days: i64) -> Fallible<Self> {
        match UNIX_DAY_RANGE.contains(&unix_days) {
            true => Ok(Self(unix_days as i32)),
            false => Err(format!("the date {unix_days} days from 1970 is beyond the year 9999")),
        }
    }

    /// The date of `time` in UTC.
    pub fn from_timestamp(time: Timestamp) -> Fallible<Self> {
        Self::from_unix_days(time.unix_seconds().div_euclid(SECONDS_PER_DAY))
    }

    pub const fn to_unix_days(self) -> i64 {
        self.0 as i64
    }

    /// Its midnight in UTC.
    pub const fn to_timestamp(self) -> Timestamp {
        Timestamp::from_unix_seconds(self.to_unix_days() * SECONDS_PER_DAY)
    }

    /// The year, the month and the day of the month. The last two start at 1.
    pub fn to_ymd(self) -> (i32, u32, u32) {
        let date = self.to_naive_date();
        (date.year(), date.month(), date.day())
    }

    pub fn add_days(self, day_count: i64) -> Fallible<Self> {
        Self::from_unix_days(self.to_unix_days().saturating_add(day_count))
    }

    fn from_naive_date(date: NaiveDate) -> Fallible<Self> {
        Self::from_unix_days((date.num_days_from_ce() - UNIX_EPOCH_DAY).into())
    }

    fn to_naive_date(self) -> NaiveDate {
        NaiveDate::from_num_days_from_ce_opt(self.0 + UNIX_EPOCH_DAY).expect("chrono's range includes UNIX_DAY_RANGE")
    }
}

impl fmt::Display for Date {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_naive_date().fmt(formatter)
    }
}

impl fmt::Debug for Date {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Date {
    type Err = String;

    fn from_str(text: &str) -> Fallible<Self> {
        let date: NaiveDate = text.parse().map_err(|_| format!("{text:?} is not a date such as 2024-05-31"))?;
        Self::from_naive_date(date)
    }
}

impl Serialize for Date {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Date {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
