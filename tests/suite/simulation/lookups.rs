//! Sends lookup requests in simulated time, to a service that echoes the last path segment. Responses arrive in a
//! seeded order, and some attempts meet an outage.

use std::sync::Arc;

use eddy_host::connectors::api::context::ConnectorContext;
use eddy_host::connectors::api::lookup::{Backend, LookupError, LookupRequest, LookupResponse, Service};
use eddy_host::operators::lookup::{Lookup, request_scheduler::Attempt};
use futures_util::future::BoxFuture;

/// Replaces a lookup's connector, so that no client is built. The engine's own driver task is never polled.
pub struct UnusedService;

impl Service for UnusedService {
    fn open(&self, _: &ConnectorContext) -> anyhow::Result<Arc<dyn Backend>> {
        Ok(Arc::new(Self))
    }
}

impl Backend for UnusedService {
    fn send_request<'a>(&'a self, _: &'a Arc<LookupRequest>) -> BoxFuture<'a, Result<LookupResponse, LookupError>> {
        unreachable!("`SimulatedLookupDriver` sends all requests")
    }
}

pub struct SimulatedLookupDriver {
    lookup: Arc<Lookup>,
    in_flight: Vec<Attempt>,
}

impl SimulatedLookupDriver {
    pub fn new(lookup: Arc<Lookup>) -> Self {
        Self { lookup, in_flight: Vec::new() }
    }

    /// Starts the attempts that the step allows, and completes a random subset of those in flight.
    pub fn exchange_requests(&mut self, now: i64, random: &mut fastrand::Rng) {
        self.in_flight.extend(std::iter::from_fn(|| self.lookup.poll_attempt(None, now)));
        for _ in 0..random.usize(..=self.in_flight.len()) {
            let attempt = self.in_flight.swap_remove(random.usize(..self.in_flight.len()));
            let body = attempt.request.path.rsplit('/').next().map(Into::into);
            let response = match random.u8(..30) {
                0 => Err(LookupError::outage("injected outage")),
                _ => Ok(LookupResponse { status: 200, headers: Vec::new(), body }),
            };
            self.in_flight.extend(self.lookup.poll_attempt(Some((attempt, Some(response))), now));
        }
        self.lookup.release_responses();
    }
}
