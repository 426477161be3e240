//! Numbered rows, by which a test of any sink finds what was lost or doubled.

use std::ops::Range;
use std::time::Duration;

use serde_json::Value;

use crate::harness::Dir;

/// Lines such as `{"id":"row","n":7}`.
pub fn rows(numbers: Range<i64>) -> String {
    numbers.map(|n| format!("{{\"id\":\"row\",\"n\":{n}}}\n")).collect()
}

pub fn numbers(rows: &[Value]) -> Vec<i64> {
    rows.iter().map(|row| row["n"].as_i64().unwrap()).collect()
}

/// The rows that services are told to reject.
pub fn is_bad(n: i64) -> bool {
    n % 97 == 13
}

/// Reads `in.jsonl` into the sink `out`, whose errors go to `errors.jsonl`. `sink` may go on with further tables.
pub fn job(sink: &str) -> Dir {
    job_from("type = 'file'\npath = 'in.jsonl'", sink)
}

/// The same from stdin, for a job that stays open.
pub fn open_job(sink: &str) -> Dir {
    job_from("type = 'stdin'\nformat = 'jsonl'", sink)
}

pub fn job_from(source: &str, sink: &str) -> Dir {
    Dir::with_job(&format!(
        "name = 'job'\n[sources.in]\n{source}\n\
         [sinks.errors]\ntype = 'file'\ninputs = ['out.errors']\npath = 'errors.jsonl'\n\
         [sinks.out]\ninputs = ['in']\n{sink}"
    ))
}

/// The same as [`job`], with its rows typed by a function of the conformance plugin.
pub fn typed_job(function: &str, sink: &str) -> Dir {
    let dir = job(sink);
    let step = format!("[steps.typed]\ntype = 'convert'\ninputs = ['in']\nfunction = 'test.{function}'");
    dir.write("job.toml", format!("{}\n{PLUGIN}\n{step}", dir.read("job.toml").replace("['in']", "['typed']")));
    dir
}

pub const PLUGIN: &str = "[plugins]\ntest = '${TEST_PLUGINS}/conformance'";

/// A value of the conformance plugin's `Everything`.
pub const EVERYTHING: &str = r#"{"flag":false,"signed":-5,"unsigned":0,"number":0.5,"text":"é\"","blob":"AP8=","at":"2024-05-31T14:30:00.000001Z","any":{"a":[1]},"maybe":null,"list":[1,2],"map":{"k":1.5},"points":[{"x":1.0,"y":2.0}],"color":"red"}"#;

pub fn rejected(dir: &Dir) -> Vec<i64> {
    dir.json("errors.jsonl").iter().map(|error| error["payload"]["n"].as_i64().unwrap()).collect()
}

pub fn causes(dir: &Dir) -> Vec<String> {
    dir.json("errors.jsonl").iter().map(|error| error["cause"].as_str().unwrap().to_owned()).collect()
}

/// Each of `count` rows has landed or, if it [`is_bad`], is an error record: once, and in order.
#[track_caller]
pub fn assert_exact(dir: &Dir, landed: &[i64], count: i64) {
    let (bad, good): (Vec<_>, Vec<_>) = (0..count).partition(|&n| is_bad(n));
    let first_difference = landed.iter().zip(&good).find(|(landed, good)| landed != good);
    assert_eq!((first_difference, landed.len()), (None, good.len()));
    assert_eq!(rejected(dir), bad);
}

/// Feeds a job in rounds, and kills it in each: either early, or soon after the service's `progress` has moved.
/// Then runs it to its end. Returns how many rows it was given.
pub fn kill_at_random(dir: &Dir, seed: u64, mut progress: impl FnMut() -> usize) -> i64 {
    const KILLS: usize = 12;
    let (mut random, mut count, mut kills) = (fastrand::Rng::with_seed(seed), 0, 0);
    while kills < KILLS {
        assert!(count < 200_000, "the job always ends before it can be killed");
        dir.append("in.jsonl", rows(count..count + 1000));
        count += 1000;
        let (before, mut running) = (progress(), dir.eddy("run job.toml").spawn());
        if random.u8(..4) > 0 {
            running.until("it delivers", |_| progress() != before);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..40)));
        match running.kill() {
            killed if killed.code.is_none() => kills += 1,
            finished => _ = finished.ok(),
        }
    }
    dir.eddy("run job.toml").ok();
    count
}
