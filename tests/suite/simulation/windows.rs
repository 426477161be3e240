//! Every kind of window, and timers, against a plain computation on shuffled input.

use std::collections::BTreeMap;

use eddy_host::formats::parse_timestamp;

use super::{Simulation, compile_job, generate_failure_points, list_seeds};
use crate::harness::json_lines;

#[derive(Clone, Copy, Debug)]
enum Shape {
    Sliding { size: i64, slide: i64 },
    Session { gap: i64 },
    Count(usize),
}

/// Times are in milliseconds.
struct Event {
    key: u32,
    time: i64,
    id: usize,
}

/// A key, a start, an end and the records' ids.
type Window = (u32, i64, i64, Vec<usize>);

fn events(random: &mut fastrand::Rng) -> (Vec<Event>, Vec<String>) {
    let (keys, disorder, mut now) = (random.u32(1..5), random.i64(1..25), random.i64(-50..50));
    let event = |id| {
        now += if random.u8(..15) == 0 { random.i64(0..60) } else { random.i64(0..4) };
        Event { key: random.u32(..keys), time: now - random.i64(0..disorder), id }
    };
    let events: Vec<_> = (0..70).map(event).collect();
    let line = |Event { key, time, id }: &Event| format!(r#"{{"k":{key},"t":{time},"id":"{id}","n":20}}"#);
    let lines = events.iter().map(line).collect();
    (events, lines)
}

/// The results in the order in which they close, and the late records.
fn plainly(events: &[Event], shape: Shape, lag: i64) -> (Vec<Window>, Vec<usize>) {
    let (mut open, mut closed, mut late, mut mark) = (Vec::<Window>::new(), Vec::new(), Vec::new(), i64::MIN);
    for &Event { key, time, id } in events {
        mark = mark.max(time - lag);
        if !matches!(shape, Shape::Count(_)) {
            open.sort_by_key(|(key, _, end, _)| (*end, *key));
            closed.extend(open.extract_if(.., |(_, _, end, _)| *end <= mark));
        }
        let mut join = |start: i64, end: i64, belongs: &dyn Fn(&Window) -> bool| {
            let mut joined = (key, start, end, vec![id]);
            for (_, start, end, ids) in open.extract_if(.., |window| window.0 == key && belongs(window)) {
                joined = (key, joined.1.min(start), joined.2.max(end), [ids, joined.3].concat());
            }
            let is_open = joined.2 > mark || matches!(shape, Shape::Count(_));
            open.extend(is_open.then_some(joined));
            is_open
        };
        let is_on_time = match shape {
            Shape::Sliding { size, slide } => {
                let starts = (time - size + 1..=time).filter(|start| start % slide == 0);
                starts.filter(|&start| join(start, start + size, &|window| window.1 == start)).count() > 0
            }
            Shape::Session { gap } => join(time, time + gap, &|window| window.1 < time + gap && time < window.2),
            Shape::Count(_) => join(time, time, &|_| true),
        };
        late.extend((!is_on_time).then_some(id));
        closed.extend(open.extract_if(.., |window| matches!(shape, Shape::Count(count) if window.3.len() == count)));
    }
    open.sort_by_key(|(key, _, end, _)| (if matches!(shape, Shape::Count(_)) { 0 } else { *end }, *key));
    closed.extend(open);
    closed.iter_mut().for_each(|window| window.3.sort_unstable());
    (closed, late)
}

/// The outputs of an unbroken run, which a run with other batches, workers and crashes must repeat byte for byte.
fn outputs(steps: &str, lag: i64, lines: &[String], seed: u64) -> BTreeMap<String, String> {
    let job = format!(
        "plugins.c = 'tests/plugins/conformance'
         sources.in = {{ type = 'stdin', key = 'k', time = {{ field = 't', format = 'unix-ms', out_of_order = '{lag}ms' }} }}
         sinks.out = {{ type = 'file', inputs = ['last'], path = 'out.jsonl' }}
         {steps}"
    );
    let run = |seed, failures: &[usize]| {
        let mut simulation = Simulation::with_one_source(compile_job(&job), lines, true, seed);
        simulation.run(failures).unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        simulation.read_outputs()
    };
    let files = run(seed, &[]);
    assert_eq!(run(!seed, &generate_failure_points(&mut fastrand::Rng::with_seed(seed))), files, "seed {seed}");
    files
}

fn millis(time: &serde_json::Value) -> i64 {
    parse_timestamp(time.as_str().unwrap()).unwrap().div_euclid(1000)
}

fn number<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &serde_json::Value) -> T {
    text.as_str().unwrap().parse().unwrap()
}

#[test]
fn every_kind_of_window_matches_a_plain_computation() {
    for seed in list_seeds(300) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let ((events, lines), lag, length) = (events(random), random.i64(0..12), random.i64(1..30));
        let slide = random.i64(1..=length);
        let (shape, setting) = match seed % 4 {
            0 => (Shape::Sliding { size: length, slide: length }, format!("tumbling = '{length}ms'")),
            1 => (
                Shape::Sliding { size: length, slide },
                format!("sliding = {{ size = '{length}ms', slide = '{slide}ms' }}"),
            ),
            2 => (Shape::Session { gap: slide }, format!("session = '{slide}ms'")),
            _ => (Shape::Count(slide as usize), format!("count = {slide}")),
        };
        let steps = format!(
            "steps.last = {{ type = 'window', inputs = ['in'], function = 'c.collect', {setting} }}
             sinks.late = {{ type = 'file', inputs = ['last.late'], path = 'late.jsonl' }}"
        );
        let files = outputs(&steps, lag, &lines, seed);
        let window = |row: serde_json::Value| {
            let mut ids: Vec<usize> = row["ids"].as_array().unwrap().iter().map(number).collect();
            ids.sort_unstable();
            (number(&row["key"]), millis(&row["start"]), millis(&row["end"]), ids)
        };
        let found: Vec<Window> = json_lines(&files["out.jsonl"]).into_iter().map(window).collect();
        let late: Vec<usize> = json_lines(&files["late.jsonl"]).iter().map(|row| number(&row["id"])).collect();
        assert_eq!((found, late), plainly(&events, shape, lag), "seed {seed}: {shape:?}, lag {lag}");
    }
}

#[test]
fn timers_fire_when_event_time_reaches_them() {
    for seed in list_seeds(100) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let ((events, lines), lag) = (events(random), random.i64(0..4));
        let (mut set, mut expected, mut mark) = (BTreeMap::new(), Vec::new(), i64::MIN);
        let mut fire = |set: &mut BTreeMap<u32, i64>, mark: i64| {
            let mut due: Vec<_> = set.extract_if(.., |_, at| *at <= mark).map(|(key, at)| (at, key)).collect();
            due.sort_unstable();
            expected.extend(due);
        };
        for event in &events {
            mark = mark.max(event.time - lag);
            fire(&mut set, mark);
            set.insert(event.key, event.time + 20);
            fire(&mut set, mark);
        }
        fire(&mut set, i64::MAX);
        let files =
            outputs("steps.last = { type = 'process', inputs = ['in'], function = 'c.alarm' }", lag, &lines, seed);
        let found: Vec<_> =
            json_lines(&files["out.jsonl"]).iter().map(|row| (millis(&row["at"]), number(&row["key"]))).collect();
        assert_eq!(found, expected, "seed {seed}");
    }
}

#[test]
fn early_results_and_chained_windows_do_not_depend_on_batches() {
    for seed in list_seeds(60) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (_, mut lines) = events(random);
        lines.iter_mut().filter(|_| random.u8(..8) == 0).for_each(|line| *line = line.replace(":20}", ":99}"));
        let shape = ["tumbling = '10ms'", "sliding = { size = '10ms', slide = '5ms' }", "session = '6ms'", "count = 4"]
            [seed as usize % 4];
        let steps = format!(
            "plugins.g = 'tests/plugins/graphs'
             steps.first = {{ type = 'window', inputs = ['in'], function = 'c.collect', late = 'drop', {shape}, \
                              early = {{ function = 'c.at_least', config.limit = 99 }} }}
             steps.last = {{ type = 'window', inputs = ['first'], function = 'g.tally', tumbling = '30ms' }}
             sinks.first_out = {{ type = 'file', inputs = ['first'], path = 'first.jsonl' }}
             sinks.late = {{ type = 'file', inputs = ['last.late'], path = 'late.jsonl' }}"
        );
        let files = outputs(&steps, 3, &lines, seed);
        let counted: u64 = json_lines(&files["out.jsonl"]).iter().map(|row| row["count"].as_u64().unwrap()).sum();
        let late = files["late.jsonl"].lines().count();
        assert_eq!(counted as usize + late, files["first.jsonl"].lines().count(), "seed {seed}");
        assert!(late == 0 || shape.starts_with("count"), "seed {seed}: a window's result was late for the next window");
    }
}

#[test]
fn a_window_in_a_loop_throttles_the_very_next_record() {
    let steps = "plugins.l = 'plugins/limiter'
        steps.last = { type = 'process', inputs = ['in'], function = 'l.admit' }
        steps.health = { type = 'window', inputs = ['last'], function = 'l.health', tumbling = '10ms', late = 'drop' }
        feedback.back = { from = 'health', convert = { function = 'l.next_share', config.max_error_rate = 0.3 }, to = 'last', handler = 'throttle' }";
    for seed in list_seeds(100) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (events, lag) = (events(random).0, random.i64(0..12));
        let statuses: Vec<_> = events.iter().map(|_| random.choice([200, 200, 503]).unwrap()).collect();
        let line = |(Event { key, time, .. }, status): (&Event, &u16)| {
            format!(r#"{{"k":{key},"t":{time},"tenant":"{key}","status":{status}}}"#)
        };
        let lines: Vec<_> = events.iter().zip(&statuses).map(line).collect();

        // By key: the share and the credit. By end and key: those admitted, their errors, and the last share.
        let (mut tenants, mut windows) =
            (BTreeMap::<u32, (f64, f64)>::new(), BTreeMap::<(i64, u32), (f64, f64, f64)>::new());
        let (mut expected, mut mark) = (Vec::new(), i64::MIN);
        for (&Event { key, time, .. }, &status) in events.iter().zip(&statuses) {
            mark = mark.max(time - lag);
            for ((_, key), (admitted, errors, share)) in windows.extract_if(.., |(end, _), _| *end <= mark) {
                tenants.get_mut(&key).unwrap().0 =
                    if errors > 0.3 * admitted { (share / 2.0).max(0.125) } else { (share + 0.25).min(1.0) };
            }
            let (share, credit) = tenants.entry(key).or_insert((1.0, 0.0));
            let admitted = *credit + *share >= 1.0;
            *credit = *credit + *share - f64::from(admitted);
            expected.push((admitted, *share));
            let end = time - time.rem_euclid(10) + 10;
            if end > mark {
                let window = windows.entry((end, key)).or_default();
                *window = (window.0 + f64::from(admitted), window.1 + f64::from(admitted && status == 503), *share);
            }
        }
        let rows = json_lines(&outputs(steps, lag, &lines, seed)["out.jsonl"]);
        let found: Vec<_> = rows.iter().map(|row| (row["admitted"] == true, row["share"].as_f64().unwrap())).collect();
        assert_eq!(found, expected, "seed {seed}");
    }
}
