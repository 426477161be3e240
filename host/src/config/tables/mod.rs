//! The tables of a job file. Their comments are the text of `docs/job-reference.md` and of the JSON Schema.

mod feedback;
mod job;
mod node;
mod window;

pub use self::feedback::{Delivery, Feedback, OnFull, Queue};
pub use self::job::{Checkpoint, Cluster, JobState, Limits, Migration, Top};
pub use self::node::{
    Buffer, Call, Control, Convert, FunctionOrExpression, Inputs, Process, ProcessInput, Rekey, Sink, Source, State,
    Time, Typed,
};
pub use self::window::{Late, Sliding, Window, WindowClock};
pub use super::key::Key;
