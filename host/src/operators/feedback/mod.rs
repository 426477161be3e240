//! Feedback nodes.

pub mod controls;
pub mod eventual;
pub mod next_record;
