//! What steps publish for monitoring: counters, histograms, outages and taps.

pub mod counters;
pub mod join_matches;
pub mod outage;
pub mod tap;
