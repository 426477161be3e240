//! The names of an operator snapshot's parts. The strings are stored, so they never change.

/// Of a source: where it reads next.
pub const SOURCE_OFFSET: &str = "cursor";
/// Of a source: its `start` setting when it first ran, as JSON.
pub const START_SETTING: &str = "start_setting";
/// Of a source: the result of `Source::resolve_start_position`.
pub const START_POSITION: &str = "start_position";
/// Of a node that assigns event time: its watermark generator.
pub const WATERMARK: &str = "watermark";
/// Format 1's predecessor of [`WATERMARK`]. It is only read.
pub const V1_WATERMARK: &str = "clock";
/// Of a step that uses event time: the watermark of each input.
pub const INPUT_WATERMARKS: &str = "input_watermarks";
/// Of a step that uses event time: the position of the input that last moved its watermark.
pub const WATERMARK_POSITION: &str = "watermark_position";
/// Of any node: its record counts over all runs.
pub const TOTALS: &str = "totals";
/// Of a retired sink that an update removed: the run id and its name.
pub const REMOVAL: &str = "removal";
/// Of a retired sink whose job has gone back to a savepoint: the source offsets up to which it may have rows.
pub const DELIVERED_OFFSETS: &str = "delivered_offsets";
/// Of a step: the rows that it has deferred.
pub const BACKLOG: &str = "backlog";
/// Of a process step.
pub const BROADCAST_STATE: &str = "shared";
/// Of a window step: the end of the last window that closed.
pub const CLOSED_UNTIL: &str = "closed";
/// Of a window step with `top`: the best results so far of the windows that are closing.
pub const TOP_CANDIDATES: &str = "top_candidates";
/// Of `eventual` feedback: the queued controls.
pub const FEEDBACK_QUEUE: &str = "queue";
/// Of a lookup step: the records that have no result yet.
pub const PENDING_LOOKUPS: &str = "unfinished";
/// Of a sink: how much of its output is written.
pub const COMMITTABLE: &str = "mark";
/// Of a sink: the rows after its committable.
pub const PENDING_WRITES: &str = "outbox";
/// Of a file sink: why its output has rows that the source offsets do not account for, as text.
pub const UNTRACKED_INPUT: &str = "untracked_input";
/// Of a retired file sink: the input of the run that wrote its output.
pub const PROVENANCE: &str = "provenance";
/// Of a sink: the savepoints that its output has gone back to.
pub const FORKS: &str = "forks";
/// Of a step: the names of the `checkpoint.migrate` functions that have converted its state.
pub const STATE_CONVERSIONS: &str = "conversions";
