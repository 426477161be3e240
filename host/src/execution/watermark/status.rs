//! The state of generators and gates, for monitoring. It is copied on request, and not for each micro-batch.

use serde::{Deserialize, Serialize};

use crate::index::NodeId;
use crate::record::Micros;

/// The most splits of one source that a status lists.
pub const MAX_LISTED_SPLITS: usize = 32;

pub struct GeneratorStatus {
    pub watermark: Micros,
    pub out_of_order: Micros,
    pub has_idle_timeout: bool,
    pub sources: Vec<SourceStatus>,
}

/// Its times are event times, before `out_of_order` is subtracted. `Micros::MIN` stands for none.
pub struct SourceStatus {
    /// `None` if timers emit the records, so that they belong to no source.
    pub name: Option<String>,
    pub time: Micros,
    pub newest_time: Micros,
    /// It is neither idle nor ended.
    pub is_active: bool,
    pub split_count: usize,
    /// Those that are active first, and then by time.
    pub splits: Vec<SplitProgress>,
}

pub struct SplitProgress {
    pub name: String,
    pub time: Micros,
    pub state: SplitState,
    pub has_records: bool,
    /// The wall-clock time of its last record in this run.
    pub last_record_at: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SplitState {
    /// The watermark waits for it.
    Active,
    /// It has had no record for `time.idle`.
    Idle,
    /// It is a file that has been read to its end, and another has started after it.
    Superseded,
}

pub struct GateStatus {
    /// The last watermark before the end of input.
    pub watermark: Micros,
    pub has_input_ended: bool,
    /// The wall-clock time of its last advance, or of the start of the run.
    pub advanced_at: Micros,
    /// The generator that it follows now.
    pub slowest_generator: Option<NodeId>,
    /// The highest watermark of its generators.
    pub newest_input: Micros,
    /// The earliest window end or event-time timer.
    pub next_timer: Option<Micros>,
}
