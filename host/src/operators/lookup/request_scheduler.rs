//! Schedules attempts: within the capacity and the rate, with retries until the timeout, and one at a time during an
//! outage. An attempt owns its request until it is reported, so each request completes exactly once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::cache::{Cache, CacheLookup};
use super::circuit_breaker::{AttemptHistory, CircuitBreaker, Decision, FailureKind, OUTAGE_RECORDS};
use super::status::{Fallbacks, LookupHealth, QueueStatus, RequestOutcome, SuspendedRequests};
use crate::connectors::api::lookup::settings::{DuringOutage, Settings};
use crate::connectors::api::lookup::{LookupError, LookupRequest, LookupResponse};
use crate::metrics::counters::NodeStats;
use crate::record::Micros;

/// Timers fire a millisecond or more late, and the rate limiter compensates for up to this much.
const RATE_SLACK_MICROS: f64 = 5000.0;
const WARNING_INTERVAL: Micros = 10_000_000;

/// A request and its retry state. Its result must be reported by `deadline`.
pub struct Attempt {
    pub request: Arc<LookupRequest>,
    pub deadline: Micros,
    id: u64,
    /// The number of attempts in this retry cycle.
    attempts: u32,
    is_probe: bool,
    /// It repeats a successful request to test the service, and belongs to no record.
    is_health_probe: bool,
    /// Why its last attempt failed.
    cause: Option<String>,
    has_timed_out: bool,
    history: AttemptHistory,
}

impl Attempt {
    fn new(id: u64, request: Arc<LookupRequest>) -> Self {
        Self {
            request,
            deadline: 0,
            id,
            attempts: 0,
            is_probe: false,
            is_health_probe: false,
            cause: None,
            has_timed_out: false,
            history: AttemptHistory::default(),
        }
    }
}

pub struct RequestScheduler {
    name: String,
    settings: Settings,
    fallbacks: Fallbacks,
    cache: Option<Cache>,
    circuit_breaker: CircuitBreaker,
    queue: VecDeque<Attempt>,
    /// The number of requests that are in flight or backing off.
    active_count: usize,
    /// Requests between attempts, by due time and id.
    backing_off: BTreeMap<(Micros, u64), Attempt>,
    suspended: VecDeque<Attempt>,
    last_successful_request: Option<Arc<LookupRequest>>,
    /// Health probes alternate with suspended requests, since a request that once succeeded may now always fail.
    has_health_probe_failed: bool,
    failed_probes: u32,
    next_probe: Micros,
    /// No attempt starts before this time, because of the rate or a `Retry-After`.
    not_before: f64,
    next_warning: Micros,
    /// The outcomes that the record queue has not taken yet, and their size.
    outcomes: Vec<(u64, RequestOutcome)>,
    outcome_bytes: usize,
    /// Retry cycles that have failed since the last response, with `during_outage = "fallback"`.
    consecutive_fallback_count: u64,
    pub health: LookupHealth,
}

impl RequestScheduler {
    pub fn new(name: &str, settings: &Settings, fallbacks: Fallbacks) -> Self {
        Self {
            name: name.to_owned(),
            settings: settings.clone(),
            fallbacks,
            cache: settings.cache.map(Cache::new),
            circuit_breaker: CircuitBreaker::default(),
            queue: VecDeque::new(),
            active_count: 0,
            backing_off: BTreeMap::new(),
            suspended: VecDeque::new(),
            last_successful_request: None,
            has_health_probe_failed: false,
            failed_probes: 0,
            next_probe: 0,
            not_before: 0.0,
            next_warning: 0,
            outcomes: Vec::new(),
            outcome_bytes: 0,
            consecutive_fallback_count: 0,
            health: LookupHealth::default(),
        }
    }

    pub fn get_suspended(&self) -> SuspendedRequests {
        SuspendedRequests {
            records: self.suspended.len(),
            needs_new_request: !self.suspended.is_empty() && self.circuit_breaker.is_undecided(),
        }
    }

    pub fn is_saturated(&self) -> bool {
        self.active_count >= self.settings.get_local_capacity() && !self.queue.is_empty()
    }

    pub fn has_outcomes(&self) -> bool {
        !self.outcomes.is_empty()
    }

    pub fn take_outcomes(&mut self) -> Vec<(u64, RequestOutcome)> {
        self.outcome_bytes = 0;
        std::mem::take(&mut self.outcomes)
    }

    /// Returns the status that the record queue will have after it takes the outcomes.
    pub fn include_outcomes(&self, queue_status: QueueStatus) -> QueueStatus {
        let free_bytes = queue_status.free_bytes.saturating_sub(self.outcome_bytes);
        QueueStatus {
            free_bytes,
            has_pending_work: queue_status.has_pending_work || self.has_outcomes(),
            ..queue_status
        }
    }

    fn add_outcome(&mut self, id: u64, outcome: RequestOutcome) {
        self.health.fallback_count += u64::from(match outcome {
            RequestOutcome::Response(_) => false,
            RequestOutcome::TimedOut(_) => self.fallbacks.timeout || self.fallbacks.failure,
            RequestOutcome::Failed(_) => self.fallbacks.failure,
        });
        self.outcome_bytes += outcome.size();
        self.outcomes.push((id, outcome));
    }

    /// A chained request goes first, since later records may be waiting for its results.
    pub fn submit(&mut self, id: u64, request: Arc<LookupRequest>, is_chained: bool, now: Micros) {
        let cache_lookup = match &mut self.cache {
            Some(cache) => cache.find(id, request, now),
            None => CacheLookup::Miss(request),
        };
        match cache_lookup {
            CacheLookup::Hit(response) => self.add_outcome(id, RequestOutcome::Response(response)),
            CacheLookup::Merged => {}
            CacheLookup::Miss(request) => {
                let attempt = Attempt::new(id, request);
                if is_chained { self.queue.push_front(attempt) } else { self.queue.push_back(attempt) }
            }
        }
    }

    /// The next time at which [`Self::take_next_attempt`] may have new work.
    pub fn get_deadline(&self, now: Micros) -> Option<Micros> {
        let waits = [self.not_before as Micros, self.next_probe].into_iter().filter(|&time| time > now);
        let waits = waits.filter(|_| !self.queue.is_empty() || !self.suspended.is_empty());
        self.backing_off.keys().next().map(|&(time, _)| time).into_iter().chain(waits).min()
    }

    pub fn take_next_attempt(&mut self, queue_status: QueueStatus, now: Micros, stats: &NodeStats) -> Option<Attempt> {
        let mut attempt =
            self.take_due_retry(now).or_else(|| self.start_retry_cycle(self.include_outcomes(queue_status), now))?;
        if let Some(rate) = self.settings.get_local_rate() {
            self.not_before = self.not_before.max(now as f64 - RATE_SLACK_MICROS) + 1e6 / rate;
        }
        attempt.attempts += 1;
        if !self.circuit_breaker.record_attempt(&mut attempt.history, now) {
            stats.retries.fetch_add(1, Relaxed);
        }
        Some(attempt)
    }

    fn take_due_retry(&mut self, now: Micros) -> Option<Attempt> {
        while let Some(due) = self.backing_off.first_entry().filter(|first| first.key().0 <= now) {
            let (attempt, not_before) = (due.remove(), self.not_before as Micros);
            if attempt.deadline <= now {
                self.end_retry_cycle(attempt, true, now);
            } else if now < not_before {
                self.backing_off.insert((not_before.min(attempt.deadline), attempt.id), attempt);
            } else {
                return Some(attempt);
            }
        }
        None
    }

    fn start_retry_cycle(&mut self, queue_status: QueueStatus, now: Micros) -> Option<Attempt> {
        let is_stalled = self.active_count == 0 && !queue_status.has_pending_work;
        let has_no_new_request = is_stalled && (self.queue.is_empty() || queue_status.free_bytes == 0);
        if is_stalled && queue_status.has_ended && self.queue.is_empty() && self.suspended.len() == 1 {
            self.review_suspended(now, |circuit_breaker, history| circuit_breaker.decide_for_only_record(history));
            if self.suspended.is_empty() {
                return None;
            }
        }
        let is_probe = self.circuit_breaker.is_outage() || (has_no_new_request && !self.suspended.is_empty());
        let may_start = match is_probe {
            true => self.active_count == 0 && self.next_probe <= now,
            // Even over the byte limit, the first request must be sent, or no result could be emitted.
            false => {
                self.active_count < self.settings.get_local_capacity() && (queue_status.free_bytes > 0 || is_stalled)
            }
        };
        if !may_start || now < self.not_before as Micros {
            return None;
        }
        // A new request is the better probe, since all suspended ones may be at fault.
        let attempt = self.queue.pop_front().or_else(|| if is_probe { self.take_probe() } else { None })?;
        self.active_count += 1;
        Some(Attempt { deadline: now + self.settings.timeout.micros(), attempts: 0, is_probe, ..attempt })
    }

    /// Returns the request that tests the service when no new record is waiting.
    fn take_probe(&mut self) -> Option<Attempt> {
        let needs_health_probe = !std::mem::take(&mut self.has_health_probe_failed)
            && self.suspended.iter().any(|attempt| attempt.history.may_be_at_fault());
        match self.last_successful_request.as_ref().filter(|_| needs_health_probe) {
            Some(request) => {
                let history = self.circuit_breaker.start_probe();
                Some(Attempt { is_health_probe: true, history, ..Attempt::new(0, request.clone()) })
            }
            None => self.suspended.pop_front(),
        }
    }

    /// A `result` of `None` is a timeout. A returned error stops the job.
    pub fn report_result(
        &mut self,
        mut attempt: Attempt,
        result: Option<Result<LookupResponse, LookupError>>,
        now: Micros,
        stats: &NodeStats,
    ) -> anyhow::Result<()> {
        match result {
            Some(Ok(response)) => {
                self.handle_response(attempt, RequestOutcome::Response(Arc::new(response)), now, stats)
            }
            Some(Err(LookupError::Rejected(cause))) => {
                self.handle_response(attempt, RequestOutcome::Failed(cause), now, stats)
            }
            Some(Err(LookupError::Invalid(cause))) => {
                self.active_count -= 1;
                self.complete_request(attempt, RequestOutcome::Failed(cause), now);
            }
            Some(Err(LookupError::Fatal(error))) => return Err(error),
            Some(Err(LookupError::Transient { cause, retry_after })) => {
                self.handle_failure(attempt, cause, FailureKind::RequestError, retry_after, now)
            }
            Some(Err(LookupError::Unavailable { cause, retry_after })) => {
                self.handle_failure(attempt, cause, FailureKind::Unavailable, retry_after, now)
            }
            Some(Err(LookupError::Outage { cause, retry_after })) => {
                self.handle_failure(attempt, cause, FailureKind::Outage, retry_after, now)
            }
            None => {
                // An attempt that the deadline interrupted is less informative than the failures before it.
                if attempt.attempts == 1 {
                    attempt.cause = None;
                    CircuitBreaker::record_failure(&mut attempt.history, FailureKind::Unavailable, now);
                }
                self.end_retry_cycle(attempt, true, now);
            }
        }
        Ok(())
    }

    fn handle_response(&mut self, attempt: Attempt, outcome: RequestOutcome, now: Micros, stats: &NodeStats) {
        stats.latency.record(now - (attempt.deadline - self.settings.timeout.micros()), 1);
        if self.circuit_breaker.is_outage() {
            tracing::info!("{}: the service is available again", self.name);
        }
        self.health.outage.record_recovery(now);
        self.consecutive_fallback_count = 0;
        self.review_suspended(now, CircuitBreaker::decide_at_response);
        self.circuit_breaker.record_response(&attempt.history, self.settings.timeout.micros(), now);
        (self.active_count, self.failed_probes, self.next_probe) = (self.active_count - 1, 0, 0);
        (self.last_successful_request, self.has_health_probe_failed) = (Some(attempt.request.clone()), false);
        self.complete_request(attempt, outcome, now);
    }

    fn handle_failure(
        &mut self,
        mut attempt: Attempt,
        cause: String,
        kind: FailureKind,
        retry_after: Option<Duration>,
        now: Micros,
    ) {
        if self.next_warning <= now {
            self.next_warning = now + WARNING_INTERVAL;
            tracing::warn!("{}: {cause}", self.name);
        }
        attempt.cause = Some(cause);
        CircuitBreaker::record_failure(&mut attempt.history, kind, now);
        let due = now + self.settings.retry.delay(attempt.attempts, retry_after).as_micros() as Micros;
        if retry_after.is_some() && (kind == FailureKind::Outage || attempt.is_probe) {
            self.not_before = self.not_before.max(due as f64);
        }
        if attempt.is_probe || Some(attempt.attempts) == self.settings.attempts {
            self.end_retry_cycle(attempt, false, now);
        } else {
            self.backing_off.insert((due.min(attempt.deadline), attempt.id), attempt);
        }
    }

    /// Ends a retry cycle that got no response.
    fn end_retry_cycle(&mut self, mut attempt: Attempt, has_timed_out: bool, now: Micros) {
        self.active_count -= 1;
        attempt.has_timed_out = if attempt.is_probe { attempt.has_timed_out || has_timed_out } else { has_timed_out };
        self.health.timeout_count += u64::from(has_timed_out && !attempt.is_health_probe);
        let has_fallback = self.fallbacks.failure || (has_timed_out && self.fallbacks.timeout);
        if has_fallback && !attempt.is_health_probe && self.settings.during_outage == DuringOutage::Fallback {
            self.consecutive_fallback_count += 1;
            if self.consecutive_fallback_count >= OUTAGE_RECORDS {
                self.health.outage.record_failure(self.describe_failure(&attempt), now);
            }
            return self.apply_decision(attempt, Decision::FailRecord, now);
        }
        let was_outage = self.circuit_breaker.is_outage();
        let decision = if attempt.is_health_probe {
            self.circuit_breaker.record_failed_probe();
            self.has_health_probe_failed = true;
            Decision::Suspend
        } else {
            self.circuit_breaker.decide_after_cycle(&mut attempt.history, now)
        };
        if decision == Decision::Suspend {
            self.failed_probes = self.failed_probes.saturating_add(attempt.is_probe.into());
            self.next_probe = now + self.settings.retry.delay(self.failed_probes, None).as_micros() as Micros;
        }
        if self.circuit_breaker.is_outage() {
            self.health.outage.record_failure(self.describe_failure(&attempt), now);
        }
        if self.circuit_breaker.is_outage() && !was_outage {
            tracing::warn!(
                "{}: every request fails, so the step waits for the service: {}",
                self.name,
                self.describe_failure(&attempt)
            );
        }
        if !attempt.is_health_probe {
            self.apply_decision(attempt, decision, now);
        }
    }

    /// Decides again for each suspended request, keeping their order.
    fn review_suspended(&mut self, now: Micros, decide: impl Fn(&CircuitBreaker, &mut AttemptHistory) -> Decision) {
        let mut repeated = Vec::new();
        for mut attempt in std::mem::take(&mut self.suspended) {
            match decide(&self.circuit_breaker, &mut attempt.history) {
                Decision::RepeatCycle => repeated.push(attempt),
                decision => self.apply_decision(attempt, decision, now),
            }
        }
        repeated.into_iter().rev().for_each(|attempt| self.apply_decision(attempt, Decision::RepeatCycle, now));
    }

    fn apply_decision(&mut self, attempt: Attempt, decision: Decision, now: Micros) {
        match decision {
            Decision::Suspend => self.suspended.push_back(attempt),
            Decision::RepeatCycle => self.queue.push_front(attempt),
            Decision::FailRecord => {
                let outcome = if attempt.has_timed_out { RequestOutcome::TimedOut } else { RequestOutcome::Failed }(
                    self.describe_failure(&attempt),
                );
                self.complete_request(attempt, outcome, now);
            }
        }
    }

    fn describe_failure(&self, attempt: &Attempt) -> String {
        let timeout = self.settings.timeout;
        match &attempt.cause {
            Some(cause) if attempt.has_timed_out => {
                format!("no response within {timeout} (timeout); last error: {cause}")
            }
            Some(cause) => cause.clone(),
            None => format!("no response within {timeout} (timeout)"),
        }
    }

    fn complete_request(&mut self, attempt: Attempt, outcome: RequestOutcome, now: Micros) {
        if attempt.is_health_probe {
            return;
        }
        let response = if let RequestOutcome::Response(response) = &outcome { Some(response) } else { None };
        let merged = self.cache.as_mut().map(|cache| cache.complete(attempt.request, response, now));
        let merged: Vec<_> = merged.into_iter().flatten().map(|id| (id, outcome.clone())).collect();
        [(attempt.id, outcome)].into_iter().chain(merged).for_each(|(id, outcome)| self.add_outcome(id, outcome));
    }
}
