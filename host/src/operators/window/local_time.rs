//! Converts between instants and a zone's local time, in a way that never goes back.
//!
//! While clocks repeat an interval, local time stays just before the transition. A local time that clocks skip is the
//! instant of the transition. Local times count microseconds from 1970-01-01T00:00.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::record::Micros;

fn to_micros(offset: Offset) -> Micros {
    Micros::from(offset.seconds()) * 1_000_000
}

/// The zone's offset from UTC at `time`. Zero outside the years that have dates.
pub fn get_utc_offset(zone: &TimeZone, time: Micros) -> Micros {
    Timestamp::from_microsecond(time).map_or(0, |timestamp| to_micros(zone.to_offset(timestamp)))
}

/// The latest local time that the zone has shown up to `time`.
pub fn to_local_time(zone: &TimeZone, time: Micros) -> Micros {
    let apply_offset = |time: Micros| time.saturating_add(get_utc_offset(zone, time));
    let next_instant = Timestamp::from_microsecond(time.saturating_add(1)).ok();
    let transition = next_instant.and_then(|instant| zone.preceding(instant).next());
    let before_transition = transition.map(|transition| apply_offset(transition.timestamp().as_microsecond() - 1));
    apply_offset(time).max(before_transition.unwrap_or(Micros::MIN))
}

/// The first instant at which the zone shows `local_time` or a later one.
pub fn to_instant(zone: &TimeZone, local_time: Micros) -> Micros {
    let Ok(timestamp) = Timestamp::from_microsecond(local_time) else { return local_time };
    match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(timestamp)).offset() {
        AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
            local_time - to_micros(offset)
        }
        AmbiguousOffset::Gap { after, .. } => Timestamp::from_microsecond(local_time - to_micros(after))
            .ok()
            .and_then(|before_gap| zone.following(before_gap).next())
            .map_or(local_time, |transition| transition.timestamp().as_microsecond()),
    }
}
