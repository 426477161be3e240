//! The periods in which a source, a sink or a lookup cannot use its service.

use serde::{Deserialize, Serialize};

use crate::record::Micros;

#[derive(Clone, Default)]
pub struct OutageTracker {
    /// The start and the latest cause.
    current: Option<(Micros, String)>,
    past_micros: Micros,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Outage {
    /// How long it has lasted so far.
    pub seconds: f64,
    /// The latest failure.
    pub cause: String,
}

impl OutageTracker {
    pub fn record_failure(&mut self, cause: String, failed_at: Micros) {
        self.current = Some((self.current.take().map_or(failed_at, |(started_at, _)| started_at), cause));
    }

    pub fn record_recovery(&mut self, now: Micros) {
        self.past_micros += self.current.take().map_or(0, |(started_at, _)| now - started_at);
    }

    pub fn get_outage(&self, now: Micros) -> Option<Outage> {
        let (started_at, cause) = self.current.clone()?;
        Some(Outage { seconds: (now - started_at).max(0) as f64 / 1e6, cause })
    }

    /// Includes the current outage.
    pub fn get_total_seconds(&self, now: Micros) -> f64 {
        self.past_micros as f64 / 1e6 + self.get_outage(now).map_or(0.0, |outage| outage.seconds)
    }
}
