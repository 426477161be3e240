//! Which windows hold a given time.

use std::ops::Range;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use super::local_time::{get_utc_offset, to_instant, to_local_time};
use crate::plan::{WindowKind, WindowLayout};
use crate::record::Micros;

const UNIX_EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const HOUR_MICROS: Micros = 3_600_000_000;
/// 2025-01-01T00:00Z. Windows that ignore daylight saving time use a zone's offset at this time.
const REFERENCE_TIME: Micros = 1_735_689_600_000_000;

pub enum WindowAssigner {
    Grid(WindowGrid),
    Session { gap: Micros },
    Count(u32),
}

/// Tumbling or sliding windows. Their lengths count *units*, which are microseconds or calendar months, from `offset`
/// after 1970-01-01T00:00 in `zone`.
pub struct WindowGrid {
    size: i64,
    slide: i64,
    /// The greatest common divisor of `size` and `slide`, so that no window starts or ends inside a pane.
    pane_length: i64,
    counts_months: bool,
    zone: Option<TimeZone>,
    offset: Micros,
}

impl WindowAssigner {
    pub fn new(layout: &WindowLayout) -> Self {
        let (size, slide, counts_months) = match layout.kind {
            WindowKind::Sliding { size, slide } => (size, slide, false),
            WindowKind::Months { size, slide } => (size.into(), slide.into(), true),
            WindowKind::Session { gap } => return Self::Session { gap },
            WindowKind::Count(count) => return Self::Count(count),
        };
        let (zone, offset) = match &layout.zone {
            // A shift by an hour keeps such windows aligned, so a repeated hour gets windows of its own.
            Some(zone) if !counts_months && HOUR_MICROS % slide == 0 => {
                (None, layout.offset - get_utc_offset(zone, REFERENCE_TIME))
            }
            zone => (zone.clone(), layout.offset),
        };
        let pane_length = find_greatest_common_divisor(size, slide);
        Self::Grid(WindowGrid { size, slide, pane_length, counts_months, zone, offset })
    }

    #[inline]
    pub fn get_overlapping_grid(&self) -> Option<&WindowGrid> {
        match self {
            Self::Grid(grid) if grid.size != grid.slide => Some(grid),
            _ => None,
        }
    }
}

fn find_greatest_common_divisor(left: i64, right: i64) -> i64 {
    if right == 0 { left } else { find_greatest_common_divisor(right, left % right) }
}

/// `None` outside the years that have dates.
fn find_month_index(time: Micros) -> Option<i64> {
    let date = UNIX_EPOCH.checked_add(SignedDuration::from_micros(time)).ok()?;
    Some((i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1)
}

fn find_month_start(month_index: i64) -> Option<Micros> {
    let (year, month) = (1970 + month_index.div_euclid(12), month_index.rem_euclid(12) + 1);
    let date = Date::new(year.try_into().ok()?, month as i8, 1).ok()?;
    date.duration_since(UNIX_EPOCH.date()).as_micros().try_into().ok()
}

impl WindowGrid {
    #[inline]
    fn to_units(&self, time: Micros) -> i64 {
        let local_time = self.zone.as_ref().map_or(time, |zone| to_local_time(zone, time)).saturating_sub(self.offset);
        if self.counts_months { find_month_index(local_time).unwrap_or(Micros::MAX) } else { local_time }
    }

    #[inline]
    fn to_time(&self, units: i64) -> Micros {
        let local_time = if self.counts_months { find_month_start(units).unwrap_or(Micros::MAX) } else { units };
        let local_time = local_time.saturating_add(self.offset);
        self.zone.as_ref().map_or(local_time, |zone| to_instant(zone, local_time))
    }

    #[inline]
    fn find_end_units_after(&self, time: Micros) -> i64 {
        let units = self.to_units(time);
        units.saturating_add(self.slide - units.saturating_sub(self.size).rem_euclid(self.slide))
    }

    /// The end of the first window that ends after `time`.
    #[inline]
    pub fn find_end_after(&self, time: Micros) -> Micros {
        self.to_time(self.find_end_units_after(time))
    }

    /// The start of the window that ends at `end`.
    #[inline]
    pub fn get_start(&self, end: Micros) -> Micros {
        // An end that clocks skipped has moved to the transition, so it is found again from the instant before.
        let end_units = if self.zone.is_some() { self.find_end_units_after(end - 1) } else { self.to_units(end) };
        self.to_time(end_units - self.size)
    }

    /// The start of the window after the one that ends at `end`.
    #[inline]
    pub fn get_next_start(&self, end: Micros) -> Micros {
        self.to_time(self.find_end_units_after(end) - self.size)
    }

    /// Whether some window starts after `earlier` and ends by `later`.
    pub fn has_window_between(&self, earlier: Micros, later: Micros) -> bool {
        let units = self.to_units(earlier);
        self.to_time(units + self.slide - units.rem_euclid(self.slide) + self.size) <= later
    }

    #[inline]
    pub fn get_pane_bounds(&self, time: Micros) -> Range<Micros> {
        let units = self.to_units(time);
        let start = units - units.rem_euclid(self.pane_length);
        self.to_time(start)..self.to_time(start + self.pane_length)
    }

    /// Numbers all possible panes in time order.
    pub fn get_pane_number(&self, time: Micros) -> u64 {
        self.to_units(time).div_euclid(self.pane_length).cast_unsigned() ^ (1 << 63)
    }

    pub fn count_panes_in_window(&self) -> u64 {
        (self.size / self.pane_length).cast_unsigned()
    }
}
