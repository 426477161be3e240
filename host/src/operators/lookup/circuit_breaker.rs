//! Distinguishes a failing record from an outage, by whether the service responds to other records meanwhile.
//!
//! A request's attempts, up to its timeout, form a *retry cycle*. If a cycle fails while other requests succeed, the
//! record fails. Otherwise the request is *suspended*, and gets another cycle after any response. When there is no
//! other record to try, a *health probe* repeats the last request that got a response.

use crate::record::Micros;

/// This many consecutive records with no response are an outage.
pub const OUTAGE_RECORDS: u64 = 5;

#[derive(Default)]
pub struct CircuitBreaker {
    /// How many requests have had a first attempt.
    started_count: u64,
    /// The value of `started_count` at the start of the latest attempt that got a response.
    confirmed_count: u64,
    last_response_at: Option<Micros>,
    /// How many records have been suspended after their first retry cycle, since the last response.
    consecutive_failures: u64,
    is_down: bool,
    /// When a response last ended a long stall.
    recovered_at: Option<Micros>,
}

/// The attempts of one request.
#[derive(Default)]
pub struct AttemptHistory {
    /// Its position among the started requests, from 1.
    number: u64,
    /// The value of `started_count` at the start of its last attempt.
    started_count_at_attempt: u64,
    attempted_at: Micros,
    failed_at: Option<Micros>,
    /// Other requests got responses between its last two attempts.
    started_while_healthy: bool,
    /// Its last attempt failed in a way that no record can cause.
    failed_by_outage: bool,
    /// Its last attempt got an error response or a connection reset that does not report an outage.
    failed_by_request_error: bool,
    is_repeated_cycle: bool,
    was_suspended: bool,
}

/// What a failed attempt shows about the service.
#[derive(Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// No request can cause it, as with a refused connection.
    Outage,
    /// A timeout or a 503: an outage, unless other requests succeed.
    Unavailable,
    /// A 500 or a connection reset, which the request may have caused.
    RequestError,
}

impl AttemptHistory {
    /// Whether the request may have caused its last failure.
    pub fn may_be_at_fault(&self) -> bool {
        !self.failed_by_outage
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    FailRecord,
    RepeatCycle,
    Suspend,
}

impl CircuitBreaker {
    /// During an outage, only one attempt is in flight until one gets a response.
    pub fn is_outage(&self) -> bool {
        self.is_down || self.consecutive_failures >= OUTAGE_RECORDS
    }

    /// Returns whether this is the request's first attempt.
    pub fn record_attempt(&mut self, history: &mut AttemptHistory, now: Micros) -> bool {
        let is_first = history.number == 0;
        if is_first {
            self.started_count += 1;
            history.number = self.started_count;
        }
        (history.started_count_at_attempt, history.attempted_at) = (self.started_count, now);
        history.started_while_healthy = self.last_response_at >= history.failed_at;
        is_first
    }

    pub fn record_failure(history: &mut AttemptHistory, kind: FailureKind, now: Micros) {
        history.failed_at = Some(now);
        (history.failed_by_outage, history.failed_by_request_error) =
            (kind == FailureKind::Outage, kind == FailureKind::RequestError);
    }

    /// Returns the history for a health probe, which does not count as a new request.
    pub fn start_probe(&self) -> AttemptHistory {
        AttemptHistory { number: self.started_count, ..AttemptHistory::default() }
    }

    /// A request that succeeded earlier has failed, so the service is down.
    pub fn record_failed_probe(&mut self) {
        self.is_down = true;
    }

    pub fn record_response(&mut self, history: &AttemptHistory, timeout: Micros, now: Micros) {
        let was_stalled = self.last_response_at.is_some_and(|last| now - last > timeout / 4);
        *self = Self {
            started_count: self.started_count,
            confirmed_count: self.confirmed_count.max(history.started_count_at_attempt),
            last_response_at: Some(now),
            recovered_at: if was_stalled { Some(now) } else { self.recovered_at },
            ..Self::default()
        };
    }

    /// Decides what follows a failed retry cycle.
    pub fn decide_after_cycle(&mut self, history: &mut AttemptHistory, now: Micros) -> Decision {
        // After the service or this process has stalled, some requests succeed just as others time out.
        let overlapped_stall = self.recovered_at > Some(history.attempted_at) && !history.is_repeated_cycle;
        let is_responding = self.last_response_at > Some(history.attempted_at.midpoint(now)) && !overlapped_stall;
        if is_responding
            && history.started_while_healthy
            && !history.failed_by_outage
            && self.has_later_success(history)
        {
            return Decision::FailRecord;
        }
        if self.last_response_at > history.failed_at {
            let was_repeated_cycle = std::mem::replace(&mut history.is_repeated_cycle, true);
            let is_request_at_fault = was_repeated_cycle && history.started_while_healthy && !history.failed_by_outage;
            return if is_request_at_fault { Decision::FailRecord } else { Decision::RepeatCycle };
        }
        self.consecutive_failures += u64::from(!std::mem::replace(&mut history.was_suspended, true));
        self.is_down |= history.failed_by_outage;
        Decision::Suspend
    }

    /// Decides for a suspended request, just before a response is recorded.
    pub fn decide_at_response(&self, history: &mut AttemptHistory) -> Decision {
        let has_failed_between_responses = std::mem::replace(&mut history.is_repeated_cycle, true);
        if has_failed_between_responses && !self.is_outage() && !history.failed_by_outage {
            Decision::FailRecord
        } else {
            Decision::RepeatCycle
        }
    }

    /// Decides for the last record of the input, if no other is suspended. If the service has never responded, there is
    /// no health probe to send, and the kind of failure decides.
    pub fn decide_for_only_record(&self, history: &AttemptHistory) -> Decision {
        if self.last_response_at.is_none() && history.failed_by_request_error {
            Decision::FailRecord
        } else {
            Decision::Suspend
        }
    }

    /// Whether too few requests have started since the last successful one to detect an outage.
    pub fn is_undecided(&self) -> bool {
        self.started_count - self.confirmed_count < OUTAGE_RECORDS
    }

    /// Whether an attempt that started after this request has received a response.
    fn has_later_success(&self, history: &AttemptHistory) -> bool {
        self.confirmed_count >= history.number
    }
}
