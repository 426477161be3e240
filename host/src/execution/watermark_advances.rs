//! Which input moved a stage's watermark, for the error message of a late record.

use std::sync::Arc;

use crate::formats::format_timestamp;
use crate::record::{MetadataArena, Micros, Position};

/// The unit of the scheduler's own inputs, which carry signals and no record.
pub const CLOCK_UNIT: &str = "tick";

/// The advances of one micro-batch. It is empty if they belong to no input, as after an unordered lookup.
#[derive(Clone, Default)]
pub struct WatermarkAdvances {
    /// The watermark before the micro-batch, and then the one that each input brings.
    pub times: Arc<[Micros]>,
    /// The input that brought the first of `times`.
    pub initial_position: Option<Position>,
}

impl WatermarkAdvances {
    /// Returns the input that brought `watermark`.
    pub fn find_position(&self, watermark: Micros, arena: &MetadataArena) -> Option<Position> {
        match self.times.partition_point(|&time| time < watermark).checked_sub(1) {
            Some(input_index) => arena.get_position(input_index as u32),
            None => self.initial_position.clone(),
        }
    }

    /// Describes why a record is late at `watermark`, and ends with the first remedy.
    #[cold]
    pub fn describe_lateness(&self, watermark: Micros, restored_closed_until: Micros, arena: &MetadataArena) -> String {
        if watermark < restored_closed_until {
            return format!(
                "the end of an earlier run's input moved the watermark to {};",
                format_timestamp(restored_closed_until)
            );
        }
        let cause = match self.find_position(watermark, arena) {
            Some(position) if position.split.unit == CLOCK_UNIT => {
                "an idle or finished input moved the watermark".into()
            }
            Some(position) => format!("{position} moved the watermark"),
            None => "the watermark has moved".to_owned(),
        };
        format!("{cause} to {}; raise `out_of_order`,", format_timestamp(watermark))
    }
}
