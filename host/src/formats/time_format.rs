//! The ways in which a record's field can spell its event time.

use std::ops::RangeInclusive;

use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::error::{Result, ValueError, excerpt};
use super::json::Number;
use super::timestamp;

/// The years 1 to 9999, as far as `jiff` can print them, in Unix microseconds.
const YEARS: RangeInclusive<i64> = -62_135_596_800_000_000..=253_402_207_200_000_000;

/// A time with no year may be this far ahead of the wall clock, as from a host in another zone.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(24);
/// 29 February occurs at least once in this many years.
const MAX_LEAP_YEAR_INTERVAL: usize = 9;

#[derive(Clone, Debug)]
pub struct TimeFormat {
    spelling: Spelling,
    zone: TimeZone,
    /// Whether a time may be local to a zone that sets its clocks back.
    has_repeated_times: bool,
}

#[derive(Clone, Debug)]
enum Spelling {
    Rfc3339,
    /// A count of units, each of which is ten to this power microseconds.
    Unix(i32),
    Pattern(String),
}

const UNITS: [(&str, i32); 4] = [("unix-s", 6), ("unix-ms", 3), ("unix-us", 0), ("unix-ns", -3)];

impl TimeFormat {
    /// `zone` is an IANA name, for times that have no offset.
    pub fn new(format: &str, zone: &str) -> Result<Self, String> {
        let zone = TimeZone::get(zone)
            .map_err(|_| format!("`{zone}` is not a time zone known here; give a name such as \"Europe/Paris\""))?;
        let spelling = match UNITS.iter().find(|(name, _)| *name == format) {
            Some(&(_, power)) => Spelling::Unix(power),
            None if format == "rfc3339" => Spelling::Rfc3339,
            None if format.contains('%') => {
                check_pattern(format).map_err(|error| format!("the pattern `{format}` cannot give a time: {error}"))?;
                Spelling::Pattern(format.to_owned())
            }
            None => {
                return Err(format!(
                    "`{format}` is not a time format; use rfc3339, unix-s, unix-ms, unix-us, unix-ns or a pattern \
                     such as \"%Y-%m-%d %H:%M:%S\""
                ));
            }
        };
        let has_repeated_times =
            !matches!(spelling, Spelling::Unix(_)) && zone.following(Timestamp::UNIX_EPOCH).next().is_some();
        Ok(Self { spelling, zone, has_repeated_times })
    }

    /// If `text` is a local time that occurs twice, its second occurrence. `time` is the first, as [`Self::parse`] gave it.
    #[inline(always)]
    pub fn find_later_occurrence(&self, text: &[u8], time: i64) -> Option<i64> {
        self.has_repeated_times.then(|| self.find_fold(text.trim_ascii(), time))?
    }

    fn find_fold(&self, text: &[u8], time: i64) -> Option<i64> {
        let local_time = self.zone.to_datetime(Timestamp::from_microsecond(time).ok()?);
        let AmbiguousOffset::Fold { before, after } = self.zone.to_ambiguous_timestamp(local_time).offset() else {
            return None;
        };
        let is_local = match &self.spelling {
            Spelling::Pattern(pattern) => BrokenDownTime::parse(pattern, text).is_ok_and(|parts| {
                parts.offset().is_none() && parts.timestamp().is_none() && parts.iana_time_zone().is_none()
            }),
            _ => Pieces::parse(text)
                .is_ok_and(|pieces| pieces.offset().is_none() && pieces.time_zone_annotation().is_none()),
        };
        is_local.then(|| time + i64::from(before.seconds() - after.seconds()) * 1_000_000)
    }

    /// Unix microseconds. Anything finer is dropped.
    #[inline(always)]
    pub fn parse(&self, text: &[u8]) -> Result<i64> {
        if let Spelling::Unix(power) = self.spelling
            && let Some(micros) = Number::parse_digits(text).and_then(|number| number.scaled(power))
            && YEARS.contains(&micros)
        {
            return Ok(micros);
        }
        self.parse_any(text)
    }

    fn parse_any(&self, text: &[u8]) -> Result<i64> {
        let text = text.trim_ascii();
        let micros = match &self.spelling {
            Spelling::Unix(power) => Number::parse_exact(text).and_then(|number| number.scaled(*power)),
            Spelling::Rfc3339 => timestamp::parse_in(text, &self.zone),
            Spelling::Pattern(pattern) => BrokenDownTime::parse(pattern, text)
                .ok()
                .filter(|parts| !has_short_year(parts))
                .and_then(|parts| resolve_time(parts, &self.zone).ok())
                .map(timestamp::to_micros),
        };
        micros.filter(|micros| YEARS.contains(micros)).ok_or_else(|| self.unreadable(text))
    }

    #[cold]
    fn unreadable(&self, text: &[u8]) -> ValueError {
        let (found, is_number) = (excerpt(text), Number::parse_exact(text).is_some());
        ValueError::new(match &self.spelling {
            Spelling::Unix(_) if is_number => {
                format!("{found} is outside the years 1 to 9999; check the unit in the time's `format`")
            }
            Spelling::Unix(_) => format!("expected a Unix time, found \"{found}\""),
            Spelling::Rfc3339 if is_number => {
                format!("expected an RFC 3339 time, found {found}; set the time's `format`, such as \"unix-ms\"")
            }
            Spelling::Rfc3339 => format!("expected a time such as 2024-05-31T14:30:00Z, found \"{found}\""),
            Spelling::Pattern(pattern)
                if BrokenDownTime::parse(pattern, text).is_ok_and(|parts| has_short_year(&parts)) =>
            {
                format!(
                    "`{pattern}` needs a four-digit year, found \"{found}\"; for two digits use `%y` in place of `%Y`"
                )
            }
            Spelling::Pattern(pattern) => format!("expected a time like `{pattern}`, found \"{found}\""),
        })
    }
}

/// `%Y` accepts any number of digits, so it would read "24" as the year 24.
fn has_short_year(parts: &BrokenDownTime) -> bool {
    parts.year().or(parts.iso_week_year()).is_some_and(|year| (0..1000).contains(&year))
}

/// A time with no year, as in syslog, takes the nearest year that does not put it in the future.
fn resolve_time(mut parts: BrokenDownTime, zone: &TimeZone) -> Result<Timestamp, jiff::Error> {
    if parts.year().or(parts.iso_week_year()).is_none() && parts.timestamp().is_none() {
        let latest = Timestamp::now() + MAX_CLOCK_SKEW;
        let latest_year = zone.to_datetime(latest).year();
        for year in (0..=latest_year).rev().take(MAX_LEAP_YEAR_INTERVAL) {
            parts.set_year(Some(year))?;
            if let Some(time) = instant(&parts, zone).ok().filter(|&time| time <= latest) {
                return Ok(time);
            }
        }
    }
    instant(&parts, zone)
}

fn instant(parts: &BrokenDownTime, zone: &TimeZone) -> Result<jiff::Timestamp, jiff::Error> {
    if parts.offset().is_some() || parts.timestamp().is_some() {
        return parts.to_timestamp();
    }
    match parts.iana_time_zone() {
        Some(name) => TimeZone::get(name)?.to_timestamp(parts.to_datetime()?),
        None => zone.to_timestamp(parts.to_datetime()?),
    }
}

/// A pattern is sound if it can read back a time that it printed.
fn check_pattern(pattern: &str) -> Result<(), jiff::Error> {
    let sample = jiff::Timestamp::from_microsecond(1_717_165_845_123_456)?.to_zoned_datetime(TimeZone::UTC);
    let printed = jiff::fmt::strtime::format(pattern, &sample)?;
    resolve_time(BrokenDownTime::parse(pattern, printed)?, &TimeZone::UTC).map(drop)
}
