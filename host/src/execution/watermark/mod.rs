//! Event time. A [`WatermarkGenerator`] follows each node that has a `time`, and emits its watermark as signals. A
//! [`WatermarkGate`] precedes each stage that has timers or windows, combines those signals, and advances the stage's
//! watermark in steps that fire a bounded number of timers.

pub mod gate;
pub mod generator;
mod splits;
pub mod status;
pub mod throttle;
