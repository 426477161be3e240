//! A lookup service that gives a case's replies.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::cases::{Outcome, Reply};
use crate::cli::plugin_run::format_request;
use crate::config::Period;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::lookup::settings::DuringOutage;
use crate::connectors::api::lookup::{Backend, Lookup, LookupError, LookupRequest, LookupResponse, Service};

/// Long enough that a busy machine times out no other reply.
const TIMEOUT: Period = Period::millis(500);

#[derive(Clone)]
pub(super) struct MockService {
    replies: Vec<Reply>,
    handles_timeouts: bool,
    unanswered: Arc<Mutex<BTreeSet<String>>>,
}

impl MockService {
    /// Replaces the step's service.
    pub fn install(lookup: &mut Lookup, replies: Vec<Reply>, handles_timeouts: bool) -> Self {
        if replies.iter().any(|reply| matches!(reply.outcome, Outcome::Timeout)) {
            lookup.settings.timeout = TIMEOUT;
        }
        (lookup.settings.rate, lookup.settings.during_outage) = (None, DuringOutage::Fallback);
        let service = Self { replies, handles_timeouts, unanswered: Arc::default() };
        lookup.service = Arc::new(service.clone());
        service
    }

    /// The requests that no reply matched.
    pub fn unanswered(&self) -> BTreeSet<String> {
        self.unanswered.lock().clone()
    }

    async fn answer(&self, question: &LookupRequest) -> Result<LookupResponse, LookupError> {
        let request = format_request(&question.method, &question.path, &question.arguments);
        let matches = |reply: &&Reply| reply.request.as_ref().is_none_or(|expected| *expected == request);
        let Some(reply) = self.replies.iter().find(matches) else {
            self.unanswered.lock().insert(request);
            return Err(LookupError::Rejected("the case has no reply to this request".to_owned()));
        };
        let (usual_status, body) = match reply.outcome {
            Outcome::Found => (200, Some(reply.body.clone().into_bytes())),
            Outcome::Missing => (404, None),
            Outcome::Failure if reply.body.is_empty() => return Err(LookupError::Rejected("it failed".to_owned())),
            Outcome::Failure => return Err(LookupError::Rejected(reply.body.clone())),
            Outcome::Timeout if self.handles_timeouts => std::future::pending().await,
            // With no fallback, the step would take several timeouts for an outage, and wait for ever.
            Outcome::Timeout => return Err(LookupError::Rejected("it timed out".to_owned())),
        };
        let status = reply.status.unwrap_or(if question.path.is_empty() { 0 } else { usual_status });
        let headers = reply.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
        Ok(LookupResponse { status, headers, body })
    }
}

impl Service for MockService {
    fn open(&self, _: &ConnectorContext) -> anyhow::Result<Arc<dyn Backend>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Backend for MockService {
    fn send_request<'a>(
        &'a self,
        question: &'a Arc<LookupRequest>,
    ) -> BoxFuture<'a, Result<LookupResponse, LookupError>> {
        Box::pin(self.answer(question))
    }
}
