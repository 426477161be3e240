//! Tests the record queue and the request scheduler against a simulated service, in simulated time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::pending_records::{InputRecord, PendingRecordQueue, Results};
use super::request_scheduler::RequestScheduler;
use super::status::{Fallbacks, RequestOutcome};
use crate::config::{Period, Size};
use crate::connectors::api::lookup::settings::{CacheSettings, Order, Settings};
use crate::connectors::api::lookup::{LookupError, LookupRequest, LookupResponse};
use crate::formats::Format;
use crate::metrics::counters::NodeStats;
use crate::record::{Micros, Position, Record, SourceSplit};

const MS: Micros = 1000;
const KEYS: u64 = 7;
const NEVER: Micros = Micros::MAX / 2;

/// Maps a record's number and the time to the attempt's latency and result.
type Service<'a> = &'a mut dyn FnMut(u64, Micros) -> (Micros, Result<LookupResponse, LookupError>);

#[derive(Default)]
struct Simulation {
    /// Each emitted record's number, and whether it got a response.
    emitted: Vec<(u64, bool)>,
    /// Each attempt's record and time.
    attempts: Vec<(u64, Micros)>,
    max_in_flight: usize,
    max_pending: usize,
}

impl Simulation {
    fn list_failed(&self) -> Vec<u64> {
        let mut numbers: Vec<_> =
            self.emitted.iter().filter(|(_, has_response)| !has_response).map(|(n, _)| *n).collect();
        numbers.sort_unstable();
        numbers
    }
}

fn create_response(number: u64) -> Result<LookupResponse, LookupError> {
    Ok(LookupResponse { body: Some(number.to_string().into()), ..LookupResponse::default() })
}

/// Record `n` requests `n % distinct`, and every third record makes a second request after its response.
fn simulate(settings: &Settings, fallbacks: Fallbacks, count: u64, distinct: u64, service: Service) -> Simulation {
    let (mut records, mut scheduler) =
        (PendingRecordQueue::new(settings), RequestScheduler::new("step", settings, fallbacks));
    let split = Arc::new(SourceSplit { source: String::new(), name: String::new(), unit: String::new() });
    let (mut simulation, mut in_flight, stats) = (Simulation::default(), BTreeMap::new(), NodeStats::default());
    let (mut added_count, mut now) = (0, 1);
    while (simulation.emitted.len() as u64) < count {
        for number in (added_count..count).take(records.get_capacity(scheduler.get_suspended())) {
            let (key, position) = (vec![(number % KEYS) as u8].into(), Position { split: split.clone(), number });
            let record = Record { key, value: None, time: None, headers: Vec::new(), position, round: 0 };
            records.add_record(Arc::new(InputRecord { format: Format::Bytes, record, projection: None }));
            added_count += 1;
        }
        records.has_ended = added_count == count;
        simulation.max_pending = simulation.max_pending.max(records.len());
        for invocation in records.take_invocations(64) {
            let number = invocation.input.record.position.number;
            let response = match &invocation.reply {
                Some((RequestOutcome::Response(response), _)) => Some(response),
                _ => None,
            };
            assert!(
                response.is_none_or(|response| **response == create_response(number % distinct).unwrap()),
                "response of another request"
            );
            if invocation.requests == 0 || (response.is_some() && invocation.requests == 1 && number % 3 == 0) {
                let request =
                    Arc::new(LookupRequest { path: (number % distinct).to_string(), ..LookupRequest::default() });
                let is_chained = records.record_request(invocation.id, &request, Vec::new());
                scheduler.submit(invocation.id, request, is_chained, now);
            } else {
                records.finish(
                    invocation.id,
                    Results::from_buf([(response.is_some().into(), invocation.input.record.clone())]),
                );
            }
        }
        let emittable = records.take_emittable(64, now).into_iter().flatten();
        simulation.emitted.extend(emittable.map(|(port_index, record)| (record.position.number, port_index == 1)));
        scheduler.take_outcomes().into_iter().for_each(|(id, outcome)| records.resume(id, outcome));
        while let Some(attempt) = scheduler.take_next_attempt(records.get_status(), now, &stats) {
            assert!(now < attempt.deadline, "an attempt began after its deadline");
            let number = attempt.request.path.parse().unwrap();
            let (delay, result) = service(number, now);
            let result = Some(result).filter(|_| now + delay <= attempt.deadline);
            in_flight.insert(((now + delay).min(attempt.deadline), simulation.attempts.len()), (attempt, result));
            simulation.attempts.push((number, now));
            simulation.max_in_flight = simulation.max_in_flight.max(in_flight.len());
        }
        scheduler.take_outcomes().into_iter().for_each(|(id, outcome)| records.resume(id, outcome));
        if records.has_work()
            || (added_count < count && records.get_capacity(scheduler.get_suspended()) > 0)
            || records.len() == 0
        {
            continue;
        }
        let next = in_flight.keys().next().map(|&(time, _)| time).into_iter().chain(scheduler.get_deadline(now)).min();
        now = now.max(next.expect("the step is deadlocked"));
        assert!(now < 3_600_000 * MS, "the step never ends");
        if let Some((attempt, result)) =
            in_flight.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
        {
            scheduler.report_result(attempt, result, now, &stats).unwrap();
        }
    }
    simulation
}

fn generate_settings(random: &mut fastrand::Rng) -> Settings {
    Settings {
        order: [Order::Ordered, Order::Unordered, Order::KeyOrdered][random.usize(..3)],
        capacity: [1, 3, 20, 100][random.usize(..4)],
        timeout: Period::millis([200, 1000, 10_000][random.usize(..3)]),
        attempts: [None, None, Some(1), Some(3)][random.usize(..4)],
        max_records: [100, 50_000][random.usize(..2)],
        max_bytes: Size([8 << 10, 64 << 20][random.usize(..2)]),
        ..Settings::default()
    }
}

/// Seeds the jitter of retries too.
fn create_rng(seed: u64) -> fastrand::Rng {
    fastrand::seed(seed);
    fastrand::Rng::with_seed(seed)
}

#[test]
fn each_record_is_emitted_once_in_the_configured_order_within_the_limits() {
    for seed in 0..200 {
        let mut random = create_rng(seed);
        let mut settings = generate_settings(&mut random);
        let ttl = Period::millis(random.u64(..50));
        settings.cache = random.bool().then_some(CacheSettings { ttl, max_bytes: Size(4000) });
        let fallbacks = Fallbacks { timeout: random.bool(), failure: random.bool() };
        let simulation = simulate(&settings, fallbacks, 300, 40, &mut |number, _| match random.u8(..20) {
            0 => (NEVER, create_response(number)),
            1 | 2 => (random.i64(0..20 * MS), Err(LookupError::transient("500"))),
            3 => (MS, Err(LookupError::Rejected("400".into()))),
            4 => (MS, Err(LookupError::Outage { cause: "429".into(), retry_after: Some(Duration::from_millis(30)) })),
            _ => (random.i64(0..20 * MS), create_response(number)),
        });
        let ordering_key = |number: u64| match settings.order {
            Order::Ordered => 0,
            Order::KeyOrdered => number % KEYS,
            Order::Unordered => number,
        };
        let (mut emitted, mut expected): (Vec<_>, Vec<_>) =
            (simulation.emitted.iter().map(|(n, _)| *n).collect(), (0..300).collect());
        emitted.sort_by_key(|&number| ordering_key(number));
        expected.sort_by_key(|&number| ordering_key(number));
        assert_eq!(emitted, expected, "seed {seed}");
        assert!(
            simulation.max_in_flight <= settings.capacity && simulation.max_pending <= settings.max_records + 10,
            "seed {seed}"
        );
    }
}

#[test]
fn outage_of_any_kind_and_length_fails_no_record() {
    for seed in 0..300 {
        let mut random = create_rng(seed);
        let settings = Settings { max_bytes: Size::mib(64), ..generate_settings(&mut random) };
        let (start, kind) = ([0, random.i64(0..60 * MS)][random.usize(..2)], random.u8(..3));
        let end =
            start + [50 * MS, settings.timeout.micros() * random.i64(5..40) / 10, 600_000 * MS][random.usize(..3)];
        // A single timeout in a healthy service fails the record, and a brief stall is indistinguishable from that.
        let end = if kind == 2 { end.max(start + 8 * settings.timeout.micros()) } else { end };
        let simulation = simulate(&settings, Fallbacks::default(), 1500, 1500, &mut |number, now| {
            let delay = random.i64(MS..20 * MS);
            match kind {
                _ if !(start..end).contains(&(now + delay)) => (delay, create_response(number)),
                0 => (delay, Err(LookupError::outage("refused"))),
                1 => (delay, Err(LookupError::transient("503"))),
                _ => (NEVER, create_response(number)),
            }
        });
        // With one attempt, a record that fails while others succeed is not retried.
        let max_failed_count = if settings.attempts == Some(1) && kind == 1 { 2 * settings.capacity } else { 0 };
        assert!(
            simulation.list_failed().len() <= max_failed_count,
            "seed {seed}: {:?} {settings:?}",
            simulation.list_failed()
        );
        let probe_count =
            simulation.attempts.iter().filter(|(_, time)| (start + 100_000 * MS..end).contains(time)).count();
        assert!(probe_count <= 500 / 2, "seed {seed}: {probe_count} probes in 500 s");
    }
}

#[test]
fn failing_records_are_isolated_at_any_position() {
    for seed in 0..300 {
        let mut random = create_rng(seed);
        let (settings, hangs) = (generate_settings(&mut random), random.bool());
        let failing: Vec<u64> = match random.u8(..5) {
            0 => vec![199],
            1 => vec![0],
            2 => (50..62).collect(),
            3 => vec![197, 198, 199],
            _ => (0..195).filter(|_| random.u8(..10) == 0).collect(),
        };
        let simulation =
            simulate(&settings, Fallbacks::default(), 200, 200, &mut |number, _| match failing.contains(&number) {
                true => (if hangs { NEVER } else { MS }, Err(LookupError::transient("500"))),
                false => (random.i64(MS..20 * MS), create_response(number)),
            });
        assert_eq!(simulation.list_failed(), failing, "seed {seed}: {settings:?}");
    }
    let single_record = simulate(&Settings::default(), Fallbacks::default(), 1, 1, &mut |_, _| {
        (MS, Err(LookupError::transient("500")))
    });
    assert_eq!(single_record.list_failed(), [0]);
}

#[test]
fn retry_due_at_the_deadline_gives_one_outcome() {
    let (mut random, settings) = (create_rng(1), Settings { timeout: Period::millis(250), ..Settings::default() });
    let mut seen = foldhash::HashSet::default();
    let fallbacks = Fallbacks { timeout: true, failure: false };
    let simulation = simulate(&settings, fallbacks, 10_000, 10_000, &mut |number, _| match seen.insert(number) {
        true => (
            0,
            Err(LookupError::Transient {
                cause: "503".into(),
                retry_after: Some(Duration::from_millis(random.u64(245..=255))),
            }),
        ),
        false => (MS, create_response(number)),
    });
    assert!(simulation.emitted.iter().map(|(number, _)| *number).eq(0..10_000));
    assert!((4000..7000).contains(&simulation.list_failed().len()));
}

#[test]
fn rate_limit_applies_to_every_second_and_counts_retries() {
    let (mut random, settings) = (create_rng(2), Settings { rate: Some(200.0), ..Settings::default() });
    let simulation = simulate(&settings, Fallbacks::default(), 1000, 1000, &mut |number, _| match random.u8(..4) {
        0 => (MS, Err(LookupError::transient("500"))),
        _ => (MS, create_response(number)),
    });
    assert!(simulation.attempts.windows(203).all(|span| span[202].1 - span[0].1 >= 1000 * MS));
    assert!(simulation.attempts[1000].1 <= 5010 * MS && simulation.list_failed().is_empty());
}

#[test]
fn cache_merges_equal_requests_and_evicts_by_age_and_size() {
    let count_attempts = |ttl, max_bytes| {
        let cache = Some(CacheSettings { ttl: Period::millis(ttl), max_bytes });
        let settings = Settings { cache, ..Settings::default() };
        simulate(&settings, Fallbacks::default(), 5000, 10, &mut |number, _| (10 * MS, create_response(number)))
            .attempts
            .len()
    };
    assert_eq!(count_attempts(60_000, Size::mib(1)), 10);
    assert!((20..1000).contains(&count_attempts(0, Size::mib(1))));
    assert!((20..1000).contains(&count_attempts(60_000, Size(1))));
}
