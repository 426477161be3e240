//! The `postgres` source, against a real server.

mod crashes;
mod records;
mod slots;

use serde_json::{Value, json};

use crate::harness::Dir;
use crate::services::postgres::Postgres;

/// The source is `in`, and reads `tables`. `rest` continues its settings, and may add other nodes.
fn create_job(postgres: &Postgres, tables: &str, rest: &str) -> Dir {
    Dir::with_job(&format!(
        "name = 'job'\ncheckpoint.interval = '20ms'\n\
         [sources.in]\ntype = 'postgres'\nurl = '{}'\ntables = [{tables}]\n{rest}",
        postgres.url()
    ))
}

/// Writes the records of `in` to `log.jsonl`, in order. A tombstone appears as an error record, which has its metadata.
pub const LOG_NODES: &str = r#"
    [steps.describe]
    type = "convert"
    inputs = ["in"]
    select = "record_key() as key, record_headers() as headers, record_time() as time, record_value() as payload"
    [sinks.log]
    type = "file"
    inputs = ["describe", "describe.errors"]
    path = "log.jsonl"
"#;

fn build_copy_sink(postgres: &Postgres, input: &str, table: &str, key: &str) -> String {
    format!(
        "\n[sinks.{table}]\ntype = 'postgres'\ninputs = ['{input}']\nurl = '{}'\ntable = '{table}'\nupsert = [{key}]\n\
         buffer.max_wait = '10ms'\nretry.max_backoff = '100ms'\n",
        postgres.url()
    )
}

/// Returns a header of a line of `log.jsonl`. An error record lists its headers as pairs.
pub fn get_header<'a>(line: &'a Value, name: &str) -> &'a str {
    let pair = line["headers"].as_array().and_then(|pairs| pairs.iter().find(|pair| pair[0] == name));
    pair.map_or(&line["headers"][name], |pair| &pair[1]).as_str().unwrap()
}

/// Returns each record in `log.jsonl` as its operation, key and value.
pub fn read_log(dir: &Dir) -> Vec<Value> {
    dir.json("log.jsonl").iter().map(|line| json!([get_header(line, "op"), line["key"], line["payload"]])).collect()
}

/// Counts the rows that are in only one of the tables, by their text.
fn count_differences(postgres: &Postgres, table: &str, copy: &str) -> usize {
    let [left, right] = [table, copy].map(|name| format!("SELECT t::text FROM {name} t"));
    let query = format!("SELECT count(*) FROM (({left} EXCEPT {right}) UNION ALL ({right} EXCEPT {left})) differences");
    postgres.query(&query)[0][0].parse().unwrap()
}
