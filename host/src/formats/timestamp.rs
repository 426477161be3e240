//! Timestamps: Unix microseconds inside, RFC 3339 outside.
//!
//! Conversions use civil time in UTC, because `jiff::Timestamp` ends on 9999-12-30 and data often has 9999-12-31.

use std::io::Write;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::error::{Result, ValueError, excerpt};

const UNIX_EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Reads RFC 3339. With no offset it is UTC, and a date alone is its midnight.
pub fn parse_timestamp(text: &str) -> Result<i64> {
    parse(text.as_bytes())
}

pub(super) fn parse(text: &[u8]) -> Result<i64> {
    parse_in(text, &TimeZone::UTC).ok_or_else(|| {
        ValueError::new(format_args!("expected a time such as 2024-05-31T14:30:00Z, found \"{}\"", excerpt(text)))
    })
}

/// `zone` is for a time with no offset.
pub(super) fn parse_in(text: &[u8], zone: &TimeZone) -> Option<i64> {
    // ISO 8601 would take the Unix time 17000101 for a date.
    text.contains(&b'-').then_some(())?;
    let pieces = Pieces::parse(text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset,
        None => {
            let annotated_zone = pieces.to_time_zone().ok()?;
            let zone = annotated_zone.as_ref().unwrap_or(zone);
            match zone.to_timestamp(civil) {
                Ok(time) => return Some(to_micros(time)),
                Err(_) => zone.to_offset(if civil > UNIX_EPOCH { Timestamp::MAX } else { Timestamp::MIN }),
            }
        }
    };
    let utc = civil.checked_sub(SignedDuration::from_secs(offset.seconds().into())).ok()?;
    let elapsed = utc.duration_since(UNIX_EPOCH);
    Some(elapsed.as_secs() * 1_000_000 + i64::from(elapsed.subsec_nanos().div_euclid(1000)))
}

/// Returns the number of days from 1970-01-01 to `date`.
pub fn to_epoch_days(date: Date) -> i32 {
    (date.duration_since(UNIX_EPOCH.date()).as_hours() / 24) as i32
}

/// Returns the days from 1970-01-01 to a date, or to the date of a time as it is written.
pub(super) fn parse_epoch_days(text: &[u8]) -> Option<i32> {
    text.contains(&b'-').then(|| Pieces::parse(text).ok())?.map(|pieces| to_epoch_days(pieces.date()))
}

pub(super) fn check_date_range(epoch_days: i32) -> Result<()> {
    /// From -9999-01-01 to 9999-12-31.
    const RANGE: std::ops::RangeInclusive<i32> = -4_371_587..=2_932_896;
    let create_error = || ValueError::new(format_args!("the date {epoch_days} days from 1970 is beyond the year 9999"));
    RANGE.contains(&epoch_days).then_some(()).ok_or_else(create_error)
}

pub(super) fn write_date(epoch_days: i32, out: &mut Vec<u8>) -> Result<()> {
    let date = to_utc_datetime(SignedDuration::from_hours(24 * i64::from(epoch_days)))?.date();
    write!(out, "{date}").map_err(ValueError::new)
}

pub(super) fn to_micros(time: Timestamp) -> i64 {
    time.as_second() * 1_000_000 + i64::from(time.subsec_nanosecond().div_euclid(1000))
}

/// Returns the date and time in UTC that is `elapsed` after the Unix epoch.
pub fn to_utc_datetime(elapsed: SignedDuration) -> Result<DateTime> {
    // The first conversion is several times as fast.
    Timestamp::from_duration(elapsed)
        .map_or_else(|_| UNIX_EPOCH.checked_add(elapsed), |time| Ok(Offset::UTC.to_datetime(time)))
        .map_err(|_| ValueError::new(format_args!("{} µs from 1970 is beyond the year 9999", elapsed.as_micros())))
}

/// RFC 3339 in UTC, or the bare count for a time that has no four-digit year.
pub fn format_timestamp(micros: i64) -> String {
    to_utc_datetime(SignedDuration::from_micros(micros))
        .map_or_else(|_| format!("{micros} µs"), |time| format!("{time}Z"))
}

/// Appends the same text as [`format_timestamp`].
pub fn write(micros: i64, out: &mut Vec<u8>) -> Result<()> {
    let time = to_utc_datetime(SignedDuration::from_micros(micros))?;
    if time.year() < 0 {
        return write!(out, "{time}Z").map_err(ValueError::new);
    }
    // jiff's printer takes over twice as long.
    let (year, fraction) = (time.year() as u16, time.subsec_nanosecond() as u32 / 1000);
    let to_digits = |number: u8| [b'0' + number / 10, b'0' + number % 10];
    let mut text = *b"0000-00-00T00:00:00.000000";
    for (offset, number) in [
        (0, (year / 100) as u8),
        (2, (year % 100) as u8),
        (5, time.month() as u8),
        (8, time.day() as u8),
        (11, time.hour() as u8),
        (14, time.minute() as u8),
        (17, time.second() as u8),
        (20, (fraction / 10_000) as u8),
        (22, (fraction / 100 % 100) as u8),
        (24, (fraction % 100) as u8),
    ] {
        [text[offset], text[offset + 1]] = to_digits(number);
    }
    let zero_count =
        if fraction == 0 { ".000000".len() } else { text.iter().rev().take_while(|&&digit| digit == b'0').count() };
    out.extend_from_slice(&text);
    out.truncate(out.len() - zero_count);
    out.push(b'Z');
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn last_day_of_year_9999_is_parsed_and_formatted() {
        const MAX_MICROS: i64 = 253_402_300_799_999_999;
        assert_eq!(parse_timestamp("9999-12-31T23:59:59.999999Z").unwrap(), MAX_MICROS);
        assert_eq!(format_timestamp(MAX_MICROS), "9999-12-31T23:59:59.999999Z");
        for (text, expected) in [
            ("9999-12-31", "9999-12-31T00:00:00Z"),
            ("9999-12-31T12:00:00-05:00", "9999-12-31T17:00:00Z"),
            ("9999-12-31T12:00:00[Europe/Paris]", "9999-12-31T11:00:00Z"),
        ] {
            assert_eq!(format_timestamp(parse_timestamp(text).unwrap()), expected);
        }
        assert!(parse_timestamp("9999-12-31T23:00:00-05:00").is_err());
        for micros in [MAX_MICROS + 1, i64::MAX, i64::MIN] {
            assert!(write(micros, &mut Vec::new()).is_err());
        }
    }

    #[test]
    fn formatting_matches_jiff_and_round_trips() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let micros = random.i64(-62_135_596_800_000_000..253_402_207_200_000_000) >> random.u32(..50);
            let text = format_timestamp(micros);
            assert_eq!(text, Timestamp::from_microsecond(micros).unwrap().to_string());
            assert_eq!(parse_timestamp(&text).unwrap(), micros);
        }
    }

    #[test]
    fn write_matches_jiff_for_any_year_and_precision() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let unit = 10_i64.pow(random.u32(..9));
            let micros = random.i64(-300_000_000_000_000_000..253_402_207_200_000_000) / unit * unit;
            let mut text = b"0".to_vec();
            write(micros, &mut text).unwrap();
            assert_eq!(String::from_utf8(text).unwrap(), format!("0{}", format_timestamp(micros)));
        }
    }
}
