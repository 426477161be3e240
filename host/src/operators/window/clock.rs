//! The time that windows follow.

use crate::execution::keyed::superstep::KeyedEvent;
use crate::record::{Micros, RowMetadata};

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    EventTime {
        /// How far windows had closed when the job resumed. The end of an earlier run's input may have closed some
        /// that the watermark has yet to reach. A record that misses any of those is late.
        restored_closed_until: Micros,
    },
    ProcessingTime,
}

impl Clock {
    /// The time that selects a record's windows.
    #[inline]
    pub fn get_record_time(self, metadata: &RowMetadata, now: Micros) -> Micros {
        if self == Self::ProcessingTime { now } else { metadata.time }
    }

    /// Windows that end by this time take no more records.
    #[inline]
    pub fn get_closed_until(self, event: &KeyedEvent, now: Micros) -> Micros {
        match self {
            Self::EventTime { restored_closed_until } => event.watermark.max(restored_closed_until),
            Self::ProcessingTime => now,
        }
    }
}
