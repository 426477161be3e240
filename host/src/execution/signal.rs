//! Events that travel with the records of a micro-batch, so that they keep their position when records are deferred.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::connectors::api::splits::SplitChange;
use crate::index::NodeId;
use crate::record::{Micros, SourceSplit};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    pub time: Micros,
    /// The input is idle or has ended, so other inputs do not wait for it.
    pub is_idle: bool,
}

impl Watermark {
    pub const INITIAL: Self = Self { time: Micros::MIN, is_idle: false };
}

/// The variants are stored in checkpoints, by index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Signal {
    Watermark(Watermark),
    /// One record has entered an ordered lookup.
    LookupRequest,
    Split(Arc<SplitChange>),
    /// The source's next record, which is waiting for its turn in a merge by event time.
    NextRecord {
        split: Arc<SourceSplit>,
        time: Micros,
    },
    SourceEnded,
    /// All sources have ended and all records have drained, so every timer fires.
    EndOfInput,
    /// The source has started in a new run, and will announce its splits again.
    SourceStarted,
}

/// Signals of one node. Each applies just before the rows of its input.
#[derive(Clone, Debug)]
pub struct SignalTrack {
    /// `None` for signals of the whole job.
    pub node: Option<NodeId>,
    /// Ascending by input.
    pub signals: Vec<(u32, Signal)>,
}
