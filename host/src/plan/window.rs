//! Validates the settings that decide which windows a record belongs to.

use jiff::tz::TimeZone;

use crate::config::tables::WindowClock;
use crate::config::{self, Diagnostics, WindowLength, tables};
use crate::record::Micros;

#[derive(Clone, Debug)]
pub struct WindowLayout {
    pub kind: WindowKind,
    /// `None` for UTC.
    pub zone: Option<TimeZone>,
    pub offset: Micros,
    pub is_processing_time: bool,
}

/// Lengths are in microseconds, unless in months. A tumbling window slides by its size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowKind {
    Sliding { size: i64, slide: i64 },
    Months { size: u32, slide: u32 },
    Session { gap: i64 },
    Count(u32),
}

impl WindowLayout {
    pub(super) fn new(node: &config::Node, window: &tables::Window, diagnostics: &mut Diagnostics) -> Option<Self> {
        let kind = create_window_kind(node, window, diagnostics)?;
        let is_processing_time = window.clock == WindowClock::ProcessingTime;
        let zone = window.zone.as_deref().filter(|name| *name != "UTC").map(TimeZone::get).transpose();
        let (field, problem) = match (kind, zone) {
            (WindowKind::Session { .. } | WindowKind::Count(_), _) if window.zone.is_some() => {
                ("zone", "`zone` applies only to tumbling and sliding windows".to_owned())
            }
            (WindowKind::Session { .. } | WindowKind::Count(_), _) if window.offset.is_some() => {
                ("offset", "`offset` applies only to tumbling and sliding windows".to_owned())
            }
            (WindowKind::Count(_), _) if is_processing_time => ("clock", "count windows use no clock".to_owned()),
            (_, Err(error)) => ("zone", error.to_string()),
            (_, Ok(zone)) => {
                let offset = window.offset.map_or(0, config::Period::micros);
                return Some(Self { kind, zone, offset, is_processing_time });
            }
        };
        diagnostics.add(&node.section.path(field), problem);
        None
    }

    pub fn needs_event_time(&self) -> bool {
        !self.is_processing_time && !matches!(self.kind, WindowKind::Count(_))
    }

    /// If windows overlap in event time: the least time between their ends.
    pub fn get_firing_interval(&self) -> Option<Micros> {
        const SHORTEST_MONTH_MICROS: i64 = 28 * 86_400_000_000;
        match self.kind {
            _ if self.is_processing_time => None,
            WindowKind::Sliding { size, slide } => (slide < size).then_some(slide),
            WindowKind::Months { size, slide } => (slide < size).then_some(i64::from(slide) * SHORTEST_MONTH_MICROS),
            WindowKind::Session { .. } | WindowKind::Count(_) => None,
        }
    }
}

fn create_window_kind(
    node: &config::Node,
    window: &tables::Window,
    diagnostics: &mut Diagnostics,
) -> Option<WindowKind> {
    let create_grid = |size, slide| match (size, slide) {
        (WindowLength::Fixed(size), WindowLength::Fixed(slide)) => {
            Some(WindowKind::Sliding { size: size.micros(), slide: slide.micros() })
        }
        (WindowLength::Months(size), WindowLength::Months(slide)) => Some(WindowKind::Months { size, slide }),
        _ => None,
    };
    let shapes = [
        window.tumbling.map(|size| ("tumbling", create_grid(size, size))),
        window.sliding.map(|sliding| ("sliding", create_grid(sliding.size, sliding.slide))),
        window.session.map(|gap| ("session", Some(WindowKind::Session { gap: gap.micros() }))),
        window.count.map(|count| ("count", Some(WindowKind::Count(count.get())))),
    ];
    const SLIDE_TOO_LONG: &str = "`slide` is longer than `size`, so records between windows would be lost";
    let (at, problem) = match shapes.into_iter().flatten().collect::<Vec<_>>()[..] {
        [(at, None)] => {
            (at, "months differ in length, so `size` and `slide` must both be in months or years, or neither")
        }
        [(at, Some(WindowKind::Sliding { slide: 0, .. } | WindowKind::Session { gap: 0 }))] => {
            (at, "a window's length cannot be zero")
        }
        [(at, Some(WindowKind::Sliding { size, slide }))] if slide > size => (at, SLIDE_TOO_LONG),
        [(at, Some(WindowKind::Months { size, slide }))] if slide > size => (at, SLIDE_TOO_LONG),
        [(_, shape)] => return shape,
        _ => ("type", "a window needs exactly one of `tumbling`, `sliding`, `session` and `count`"),
    };
    diagnostics.add(&node.section.path(at), problem);
    None
}
