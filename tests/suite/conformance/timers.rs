//! The functions `alarm` and `collect`, which timers and windows drive.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Language, assert_causes, item, job, lines, outputs, run, step};

const TIMED_SOURCE: &str = "key = 'id'\ntime = { field = 'at', format = 'unix-s' }";

fn create_timed_item(id: &str, n: i64, second: i64) -> Value {
    json!({ "id": id, "n": n, "at": second })
}

pub(super) fn format_time(second: i64) -> String {
    format!("1970-01-01T00:00:{second:02}Z")
}

pub(super) fn event_timers(language: Language) {
    let rang = |key, second| json!({ "key": key, "at": format_time(second), "wall": false });
    let dir = job(language, TIMED_SOURCE, &step("last", "process", "in", "alarm", ""));
    // The second record of `a` cancels its first timer.
    let input = [
        create_timed_item("a", 5000, 1),
        create_timed_item("b", 2000, 2),
        create_timed_item("a", 6000, 3),
        create_timed_item("c", 1000, 20),
    ];
    assert_eq!(outputs(&dir, &input), [rang("b", 4), rang("a", 9), rang("c", 21)]);
}

pub(super) fn wall_timers(language: Language) {
    let alarm = step("last", "process", "in", "alarm", "config = { wall = true }");
    let dir = job(language, "key = 'id'\nfollow = true", &alarm);
    let before = jiff::Timestamp::now();
    let mut running = dir.write("in.jsonl", lines(&[item("a", 50)])).eddy("run job.toml").spawn();
    running.until("the timer fires", |_| dir.count_lines("out.jsonl") == 1);
    running.stop().ok();
    let rang = &dir.json("out.jsonl")[0];
    assert_eq!((&rang["key"], &rang["wall"]), (&json!("a"), &json!(true)));
    let at = rang["at"].as_str().unwrap().parse().unwrap();
    assert!((before + Duration::from_millis(50)..=jiff::Timestamp::now()).contains(&at), "{rang}");
}

pub(super) fn windows(language: Language) {
    let window = |source, kind| job(language, source, &step("last", "window", "in", "collect", kind));
    let collected = |start: Option<i64>, sum: i64, ids: &[&str]| {
        let (start, end) = (start.map(format_time), start.map(|start| format_time(start + 10)));
        json!({ "key": "", "start": start, "end": end, "sum": sum, "ids": ids })
    };

    // Overlapping windows are made by merging.
    let dir = window("time = { field = 'at', format = 'unix-s' }", "sliding = { size = '10s', slide = '5s' }");
    run(
        &dir,
        &[
            create_timed_item("a", 1, 6),
            create_timed_item("error", 8, 7),
            create_timed_item("é", 2, 8),
            create_timed_item("c", 4, 11),
        ],
    );
    assert_causes(&dir, &["refused 8"]);
    let expected =
        [collected(Some(0), 3, &["a", "é"]), collected(Some(5), 7, &["a", "é", "c"]), collected(Some(10), 4, &["c"])];
    assert_eq!(dir.json("out.jsonl"), expected);

    assert_eq!(outputs(&window("", "count = 2"), &[item("a", 1), item("b", 2)]), [collected(None, 3, &["a", "b"])]);
}
