//! Watermarks across sources, splits and lookups, time formats, and bounded memory, through the binary.

mod calendar;
mod inputs;
mod memory;
mod splits;

use serde_json::json;

use crate::harness::Dir;

/// A source's `time` for [`create_events`].
const UNIX_TIME: &str = "time = { field = 't', format = 'unix-s' }";

/// `job` may use the plugins `timing` and `c`, the conformance plugin.
fn create_job(job: &str) -> Dir {
    Dir::with_job(&format!(
        "plugins = {{ timing = '${{TEST_PLUGINS}}/timing', c = '${{TEST_PLUGINS}}/conformance' }}\n{job}"
    ))
}

/// JSON Lines in which `seq` is the time in seconds, over three keys.
fn create_events(seconds: impl IntoIterator<Item = i64>) -> String {
    let create_line =
        |second: i64| format!("{}\n", json!({ "id": format!("k{}", second % 3), "seq": second, "t": second, "n": 1 }));
    seconds.into_iter().map(create_line).collect()
}

/// The `sum` of each of `c.collect`'s results in `out.jsonl`, which is its record count.
fn read_window_counts(dir: &Dir) -> Vec<u64> {
    dir.json("out.jsonl").iter().map(|row| row["sum"].as_u64().unwrap()).collect()
}
