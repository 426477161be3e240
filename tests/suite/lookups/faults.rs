//! Outages, timeouts, stops and kills.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use super::mock::{Act, Mock};
use super::{assert_causes, give, give_paths, got, job, numbered};
use crate::harness::{Dir, free_port, wait_until};

/// Kills the job several times, each after the service has had some more requests, and then lets it finish.
fn run_with_kills(dir: &Dir, mock: &Mock, random: &mut fastrand::Rng) {
    for _ in 0..5 {
        let (mut running, enough) = (dir.eddy("run job.toml").spawn(), mock.requests() + random.usize(50..300));
        running.until("more has been asked", |_| mock.requests() >= enough);
        running.kill();
    }
    dir.eddy("run job.toml").ok();
}

#[test]
fn under_delays_errors_hang_ups_and_kills_each_record_has_one_outcome_of_its_own_in_order() {
    for (seed, order) in (1..).zip(["ordered", "key-ordered", "unordered"]) {
        let dice = Mutex::new(fastrand::Rng::with_seed(seed));
        let mock = Mock::new(move |seen| {
            let mut dice = dice.lock().unwrap();
            let act = match dice.u8(..40) {
                0 => Act::hang_up(),
                1 => Act::answer(500, ""),
                2 => Act::answer(503, "").with("retry-after", "0"),
                _ if seen.path.ends_with("/more") => Act::answer(200, seen.path.trim_end_matches("/more")),
                _ if seen.number() % 50 == 7 => Act::answer(400, ""),
                _ if seen.number() % 5 == 0 => Act::answer(200, &format!("next:{}/more", seen.path)),
                _ => seen.echo(),
            };
            act.after(dice.u64(..15))
        });
        let settings = format!("order = '{order}'\nkey = 'id'\ncapacity = 30\ntimeout = '1m'\nretry.backoff = '5ms'");
        let dir = job("asker.strict", &(mock.table("") + &settings));
        give(&dir, (0..3000).map(|seq| json!({ "id": seq % 13, "path": format!("/{seq}") })));
        run_with_kills(&dir, &mock, &mut fastrand::Rng::with_seed(seed));

        let lane = |seq: &u64| [0, seq % 13, *seq][seed as usize - 1];
        let in_lanes = |mut seqs: Vec<u64>| {
            seqs.sort_by_key(lane);
            seqs
        };
        let (out, errors) = (dir.json("out.jsonl"), dir.json("errors.jsonl"));
        assert!(out.iter().all(|row| row["got"] == format!("/{}", row["seq"])), "{order}");
        let (rejected, answered) = (0..3000).partition(|seq| seq % 50 == 7);
        assert!(
            in_lanes(out.iter().map(|row| row["seq"].as_u64().unwrap()).collect()) == in_lanes(answered),
            "{order}"
        );
        let failed = errors.iter().map(|row| row["payload"]["seq"].as_u64().unwrap()).collect();
        assert_eq!(in_lanes(failed), in_lanes(rejected), "{order}");
    }
}

#[test]
fn while_every_call_fails_the_step_waits_and_probes() {
    let failures: [fn() -> Act; 5] =
        [|| Act::answer(500, ""), || Act::answer(401, ""), || Act::answer(403, ""), Act::hang_up, Act::never];
    for failure in failures {
        let is_recovered = Arc::new(AtomicBool::new(false));
        let recovered = is_recovered.clone();
        let mock =
            Mock::new(move |seen| if seen.number() < 50 || recovered.load(SeqCst) { seen.echo() } else { failure() });
        let dir = job("asker.strict", &(mock.table("") + "capacity = 10\ntimeout = '2s'\nretry.max_backoff = '100ms'"));
        give_paths(&dir, numbered(1000));
        let mut running = dir.eddy("run job.toml").spawn();
        running.until("it sees an outage", |running| running.stderr().contains("waits for the service"));
        let before = mock.requests();
        running.until("it has probed", |_| mock.requests() > before + 1);
        assert!(mock.seen().iter().all(|seen| seen.number() < 200));
        is_recovered.store(true, SeqCst);
        running.finish().ok().says("is available again");
        assert!(got(&dir) == numbered(1000));
    }
}

#[test]
fn a_job_can_wait_for_its_service_rather_than_use_its_fallback() {
    let port = free_port();
    let step = format!("http.url = 'http://127.0.0.1:{port}'\ntimeout = '1s'\nretry.max_backoff = '100ms'");
    let dir = job("asker.lenient", &step);
    give_paths(&dir, numbered(3));
    dir.eddy("run job.toml").ok().says("cannot connect");
    assert_eq!(got(&dir), ["timeout"; 3]);

    let mut running = dir.eddy("run job.toml --fresh --set steps.ask.during_outage=wait").spawn();
    running.until("it sees an outage", |running| running.stderr().contains("waits for the service"));
    let _mock = Mock::on(port, None, |seen| seen.echo());
    running.finish().ok();
    assert_eq!(got(&dir), numbered(3));
}

#[test]
fn a_record_that_always_fails_goes_to_errors_even_alone_at_the_end() {
    let mock = Mock::new(|seen| match &*seen.path {
        "/poison" => Act::answer(500, "boom"),
        "/hang" => Act::never(),
        _ => seen.echo(),
    });
    let dir = job("asker.strict", &(mock.table("") + "capacity = 1\ntimeout = '1s'"));
    give_paths(&dir, ["/0", "/hang", "/1", "/poison"]);
    dir.eddy("run job.toml").ok();
    assert_eq!(got(&dir), numbered(2));
    assert_causes(&dir, &["no response within 1s", "500 Internal Server Error: boom"]);
    give_paths(&dir, ["/poison"]);
    dir.eddy("run job.toml --fresh").ok();
    assert_causes(&dir, &["boom"]);
}

#[test]
fn outage_at_end_of_input_waits_for_the_service() {
    let failures: [fn() -> Act; 4] = [|| Act::answer(503, ""), || Act::answer(500, ""), Act::hang_up, Act::never];
    for (failure, tail_count) in failures.into_iter().zip([4, 2, 1, 3]) {
        let (has_recovered, is_down) = (Arc::new(AtomicBool::new(false)), AtomicBool::new(false));
        let recovered = has_recovered.clone();
        let mock = Mock::new(move |seen| {
            is_down.fetch_or(seen.number() >= 10, SeqCst);
            if is_down.load(SeqCst) && !recovered.load(SeqCst) { failure() } else { seen.echo() }
        });
        let settings = "capacity = 1\ntimeout = '500ms'\nretry.max_backoff = '100ms'";
        let dir = job("asker.strict", &(mock.table("") + settings));
        give_paths(&dir, numbered(10 + tail_count));
        let mut running = dir.eddy("run job.toml").spawn();
        running.until("it detects the outage", |running| running.stderr().contains("waits for the service"));
        let request_count = mock.requests();
        running.until("it has probed twice", |_| mock.requests() >= request_count + 2);
        has_recovered.store(true, SeqCst);
        running.finish().ok();
        assert_eq!(got(&dir), numbered(10 + tail_count));
        assert_causes(&dir, &[]);
    }
}

#[test]
fn only_record_waits_for_an_unavailable_service() {
    let mock = Mock::new(|seen| if seen.repeats < 4 { Act::answer(503, "") } else { seen.echo() });
    let dir = job("asker.strict", &(mock.table("") + "attempts = 1"));
    give_paths(&dir, numbered(1));
    dir.eddy("run job.toml").ok();
    assert_eq!(got(&dir), numbered(1));
}

#[test]
fn failing_requests_at_end_of_input_reach_errors_while_the_service_is_healthy() {
    let mock = Mock::new(|seen| if seen.number() < 3 { seen.echo() } else { Act::answer(503, "poison") });
    let dir = job("asker.strict", &(mock.table("") + "attempts = 2"));
    for poison_count in [1, 7] {
        give_paths(&dir, numbered(3 + poison_count));
        dir.eddy("run job.toml --fresh").ok();
        assert_eq!(got(&dir), numbered(3));
        assert_causes(&dir, &["poison"].repeat(poison_count));
    }
}

#[test]
fn retries_end_at_the_timeout_and_honour_retry_after() {
    let mock = Mock::new(|seen| match &*seen.path {
        "/later" if seen.repeats == 0 => Act::answer(429, "").with("retry-after", "1"),
        "/later" => seen.echo(),
        _ => Act::answer(503, ""),
    });
    let dir = job("asker.lenient", &(mock.table("") + "timeout = '250ms'\nretry.backoff = '100ms'"));
    give_paths(&dir, ["/down"]);
    dir.eddy("run job.toml").ok();
    // The waits are at least 50, 100 and 200 ms.
    assert!(got(&dir) == ["timeout"] && mock.requests() <= 3);

    give_paths(&dir, ["/later"]);
    dir.eddy("run job.toml --fresh --set steps.ask.timeout=1m").ok();
    let [.., first, second] = &mock.seen()[..] else { panic!() };
    assert!(got(&dir) == ["/later"] && second.at - first.at >= Duration::from_secs(1));
}

#[test]
fn a_timeout_cancels_its_call_so_the_service_never_sees_more_than_the_capacity() {
    for version in ["", ", http2 = true"] {
        let mock = Mock::new(|_| Act::never());
        let dir = job("asker.lenient", &(mock.table(version) + "capacity = 10\ntimeout = '500ms'"));
        give_paths(&dir, numbered(50));
        dir.eddy("run job.toml").ok();
        assert_eq!(got(&dir), ["timeout"; 50]);
        assert!((1..=10).contains(&mock.get_peak_concurrency()), "{} at once", mock.get_peak_concurrency());
        wait_until("every call is closed", || mock.under_way() == 0);
    }
}

#[test]
fn a_stop_saves_the_unanswered_and_a_restart_asks_again() {
    let mock = Mock::new(|seen| if seen.number() == 3 && seen.repeats == 0 { Act::never() } else { seen.echo() });
    let dir = job("asker.strict", &(mock.table("") + "timeout = '1h'"));
    give_paths(&dir, numbered(10));
    let mut running = dir.eddy("run job.toml --set limits.stop_time=2s").spawn();
    running.until("all are asked", |_| mock.requests() == 10 && dir.count_lines("out.jsonl") == 3);
    running.stop().ok().says("stays in the checkpoint");
    dir.eddy("run job.toml").ok().says("resuming");
    assert_eq!(got(&dir), numbered(10));
    assert!(mock.seen()[10..].iter().all(|seen| seen.number() >= 3));
}

#[test]
fn a_stop_soon_drains_a_slow_service() {
    let mock = Mock::new(|seen| seen.echo().after(20));
    let dir = job("asker.strict", &(mock.table("") + "capacity = 1"));
    give_paths(&dir, numbered(20_000));
    let mut running = dir.eddy("run job.toml --batch-size 5000").spawn();
    running.until("it is under way", |_| mock.requests() > 5);
    assert!(!running.stop().ok().stderr.contains("did not drain"));
    assert_eq!(got(&dir), numbered(mock.requests()));
}

#[test]
fn an_eventual_loop_passes_a_lookup_exactly_across_kills() {
    let mock = Mock::new(|seen| seen.echo().after(2));
    let dir = job("asker.strict", &(mock.table("") + "capacity = 8\nmax_records = 16\norder = 'key-ordered'"));
    let looped = r#"
        [steps.circle]
        type = "process"
        inputs = ["input"]
        function = "asker.circle"
        key = "seq"
        [feedback.again]
        from = "ask"
        to = "circle"
        delivery = "eventual"
    "#;
    dir.write("job.toml", dir.read("job.toml").replace(r#"["input"]"#, r#"["circle"]"#) + looped);
    give_paths(&dir, numbered(500));
    run_with_kills(&dir, &mock, &mut fastrand::Rng::with_seed(5));
    let mut laps = got(&dir);
    laps.sort_by_key(|path| path.split('/').nth(1).unwrap().parse::<u64>().unwrap());
    assert!(laps.into_iter().eq((0..500).flat_map(|seq| (0..5).map(move |lap| format!("/{seq}/{lap}")))));
}

#[test]
fn a_lookup_that_is_slower_than_the_idle_timeout_makes_no_record_late() {
    let mock = Mock::new(|seen| seen.echo().after(if seen.number() == 1 { 1500 } else { 0 }));
    let dir = Dir::with_job(&format!(
        r#"
        plugins = {{ asker = "${{TEST_PLUGINS}}/asker", regulator = "${{PLUGINS}}/regulator" }}
        sources.input = {{ type = "stdin", key = "id", time = {{ field = "ts", format = "unix-ms", idle = "50ms" }} }}
        steps.ask = {{ type = "lookup", inputs = ["input"], function = "asker.strict", order = "unordered", {} }}
        steps.stats = {{ type = "window", inputs = ["ask"], function = "regulator.stats", tumbling = "100ms" }}
        sinks.out = {{ type = "stdout", inputs = ["stats", "stats.late"] }}
        "#,
        mock.table("").trim()
    ));
    let mut running = dir.eddy("run job.toml").spawn();
    let line = |seq| format!("{}\n", json!({ "id": "a", "seq": seq, "ts": seq * 50, "path": format!("/{seq}") }));
    running.send((0..6).map(line).collect::<String>());
    running.until("the windows close with the input open", |running| running.stdout().lines().count() >= 3);
    let window = |start| json!({ "id": "a", "start": start, "count": 2, "max": 1.0 });
    assert_eq!(running.finish().ok().json(), [0, 100, 200].map(window));
}
