//! Parses the timestamps and dates in a record's fields, with the `time` settings that apply to that record.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use super::column_name::find_column;
use super::error::{Result, ValueError, excerpt};
use super::time_format::TimeFormat;
use super::timestamp;

/// No daylight saving transition repeats a longer interval.
const MAX_OVERLAP_MICROS: u64 = 2 * 3_600_000_000;

static UTC: TimeZone = TimeZone::UTC;

/// Reads RFC 3339, and any configured format. A time with no offset is in `zone`.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeParser {
    zone_name: String,
    zone: TimeZone,
    /// `time.field`, and the last segment of its path.
    event_time_names: Vec<String>,
    /// `time.format`, unless it is RFC 3339.
    event_time_format: Option<CustomFormat>,
    /// A sink's `time_format`.
    fallback_format: Option<CustomFormat>,
}

#[derive(Clone, Debug)]
struct CustomFormat {
    specification: String,
    in_zone: TimeFormat,
    in_utc: TimeFormat,
}

impl PartialEq for CustomFormat {
    fn eq(&self, other: &Self) -> bool {
        self.specification == other.specification
    }
}

impl CustomFormat {
    fn new(specification: &str, zone_name: &str) -> Result<Self, String> {
        let (in_zone, in_utc) = (TimeFormat::new(specification, zone_name)?, TimeFormat::new(specification, "UTC")?);
        Ok(Self { specification: specification.to_owned(), in_zone, in_utc })
    }

    fn is_pattern(&self) -> bool {
        self.specification.contains('%')
    }
}

impl Default for TimeParser {
    fn default() -> Self {
        Self {
            zone_name: "UTC".to_owned(),
            zone: TimeZone::UTC,
            event_time_names: Vec::new(),
            event_time_format: None,
            fallback_format: None,
        }
    }
}

impl TimeParser {
    /// Takes the `field`, `format` and `zone` of a `time` table.
    pub fn new(field: Option<&str>, format: &str, zone_name: &str) -> Result<Self, String> {
        if format == "rfc3339" && zone_name == "UTC" {
            return Ok(Self::default());
        }
        let names = field.into_iter().chain(field.and_then(|path| Some(path.rsplit_once('.')?.1)));
        Ok(Self {
            zone_name: zone_name.to_owned(),
            zone: TimeZone::get(zone_name).map_err(|error| error.to_string())?,
            event_time_names: names.map(str::to_owned).collect(),
            event_time_format: (format != "rfc3339").then(|| CustomFormat::new(format, zone_name)).transpose()?,
            fallback_format: None,
        })
    }

    /// Adds a format for any field that is not RFC 3339.
    pub fn with_fallback_format(self, format: Option<&str>) -> Result<Self, String> {
        let fallback_format = format.map(|format| CustomFormat::new(format, &self.zone_name)).transpose()?;
        Ok(Self { fallback_format, ..self })
    }

    /// Whether a format other than RFC 3339 applies to the field `name`.
    pub fn has_custom_format(&self, name: &str) -> bool {
        self.list_formats(name).any(|format| format.is_some())
    }

    /// Returns Unix microseconds.
    pub(super) fn parse_timestamp(&self, text: &[u8], name: &str) -> Result<i64> {
        self.parse(text, name, false).map(|(micros, _)| micros)
    }

    /// For a type with no time zone: a time with no offset stays as written, and any other is converted to UTC.
    pub(super) fn parse_local_timestamp(&self, text: &[u8], name: &str) -> Result<i64> {
        self.parse(text, name, true).map(|(micros, _)| micros)
    }

    /// Returns the date as written, whatever the offset. A Unix time has the date that it falls on in `zone`.
    pub(super) fn parse_date(&self, text: &[u8], name: &str) -> Result<Date> {
        let (micros, format) = self.parse(text, name, true)?;
        let (written_date, zone) = match format {
            None => (Pieces::parse(text).ok().map(|pieces| pieces.date()), &UTC),
            Some(format) if format.is_pattern() => {
                (BrokenDownTime::parse(&format.specification, text).and_then(|parts| parts.to_date()).ok(), &UTC)
            }
            Some(_) => (None, &self.zone),
        };
        match written_date {
            Some(date) => Ok(date),
            None => Ok(zone.to_datetime(Timestamp::from_microsecond(micros).map_err(ValueError::new)?).date()),
        }
    }

    /// A local time that a daylight saving transition repeats has two instants. For the event time field, this
    /// returns the one that the source chose.
    pub(super) fn resolve_overlap(&self, micros: i64, name: &str, event_time: Option<i64>) -> i64 {
        let to_local = |micros| Timestamp::from_microsecond(micros).ok().map(|time| self.zone.to_datetime(time));
        let is_same_local_time = |&event_time: &i64| {
            (1..=MAX_OVERLAP_MICROS).contains(&event_time.abs_diff(micros))
                && self.is_event_time_field(name)
                && to_local(event_time) == to_local(micros)
        };
        event_time.filter(is_same_local_time).unwrap_or(micros)
    }

    fn is_event_time_field(&self, name: &str) -> bool {
        find_column(&self.event_time_names, name).is_some()
    }

    /// The formats to try for the field `name`, in order. `None` is RFC 3339.
    fn list_formats(&self, name: &str) -> impl Iterator<Item = Option<&CustomFormat>> {
        let own_format = self.event_time_format.as_ref().filter(|_| self.is_event_time_field(name));
        // A pattern shows whether it matches another field. A Unix time does not show its unit.
        let pattern = self.event_time_format.as_ref().filter(|format| own_format.is_none() && format.is_pattern());
        let others = self.fallback_format.iter().chain(pattern).map(Some);
        own_format.map(Some).into_iter().chain([None]).chain(others)
    }

    /// Returns Unix microseconds, and the format that matched.
    fn parse(&self, text: &[u8], name: &str, ignores_zone: bool) -> Result<(i64, Option<&CustomFormat>)> {
        let mut first_error = None;
        for format in self.list_formats(name) {
            let micros = match format {
                None => timestamp::parse_in(text, if ignores_zone { &UTC } else { &self.zone }),
                Some(format) => {
                    let parsed = if ignores_zone { &format.in_utc } else { &format.in_zone }.parse(text);
                    parsed.map_err(|error| _ = first_error.get_or_insert(error)).ok()
                }
            };
            if let Some(micros) = micros {
                return Ok((micros, format));
            }
        }
        Err(first_error.unwrap_or_else(|| {
            ValueError::new(format_args!("expected a time such as 2024-05-31T14:30:00Z, found \"{}\"", excerpt(text)))
        }))
    }
}
