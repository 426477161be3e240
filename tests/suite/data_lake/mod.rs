//! Parquet, partitions, compressed text and object stores in the `file` source and sink.

mod input_errors;
mod objects;
mod ownership;
mod partitions;
mod recovery;
mod types;

use std::ops::Range;

use serde_json::json;

use crate::duckdb::run_python;
use crate::harness::Dir;

pub const BID_SCHEMA: &str = r#"schema = { seq = "i64", price = "i64", channel = "string", extra = "string" }"#;
const CHANNELS: [&str; 3] = ["web", "app", "a/b c"];

/// Copies `in.jsonl` to partitioned Parquet files under `${LAKE}`.
fn create_bid_job() -> Dir {
    Dir::with_job(&format!(
        r#"
        name = "job"
        checkpoint.interval = "10ms"

        [sources.bids]
        type = "file"
        path = "in.jsonl"
        {BID_SCHEMA}

        [sinks.out]
        type = "file"
        inputs = ["bids"]
        path = "${{LAKE:-lake}}/bids.parquet"
        partition_by = "channel"
        roll = {{ max_bytes = "128MiB", max_age = "5m" }}
        "#
    ))
}

/// JSON Lines of about 120 bytes, half of which do not compress.
pub fn generate_bids(sequence_numbers: Range<usize>) -> String {
    let format_bid = |seq: usize| {
        let mut random = fastrand::Rng::with_seed(seq as u64);
        let extra: String = std::iter::repeat_with(|| random.alphanumeric()).take(60).collect();
        json!({ "seq": seq, "price": random.u16(..), "channel": CHANNELS[seq % 3], "extra": extra }).to_string() + "\n"
    };
    sequence_numbers.map(format_bid).collect()
}

/// Asserts that DuckDB and PyArrow both read exactly the rows of `in.jsonl` from `directory`.
#[track_caller]
pub fn assert_each_bid_once(dir: &Dir, directory: &str) {
    run_python(
        dir,
        &format!(
            r#"
expected = sorted(map(json.loads, open("in.jsonl")), key=lambda row: row["seq"])
by_duckdb = duckdb.sql("from read_parquet('{directory}/**/*.parquet') order by seq").to_arrow_table().to_pylist()
by_pyarrow = sorted(pyarrow.parquet.read_table("{directory}").to_pylist(), key=lambda row: row["seq"])
assert len(by_duckdb) == len(by_pyarrow) == len(expected), (len(by_duckdb), len(by_pyarrow), len(expected))
assert by_duckdb == expected and by_pyarrow == expected
"#
        ),
    );
}

/// The sorted paths of the files under `directory`, relative to it. Staged files are listed only if `is_staged`.
fn list_files(dir: &Dir, directory: &str, is_staged: bool) -> Vec<String> {
    let root = dir.path(directory);
    let entries = walkdir::WalkDir::new(&root).sort_by_file_name().into_iter().flatten();
    let paths = entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path);
    let names = paths.map(|path| path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned());
    names.filter(|name| name.starts_with('_') == is_staged).collect()
}

/// A job from the source `in` to the sink `out`. The error records of both go to `errors.jsonl`.
fn write_copy_job(dir: &Dir, source_settings: &str, sink_settings: &str) {
    _ = std::fs::remove_dir_all(dir.path(".eddy"));
    let job = format!(
        r#"
        sinks.errors = {{ type = "file", inputs = ["in.errors", "out.errors"], path = "errors.jsonl", if_exists = "replace" }}
        [sources.in]
        type = "file"
        {source_settings}
        [sinks.out]
        type = "file"
        inputs = ["in"]
        {sink_settings}
        "#
    );
    dir.write("job.toml", job);
}

/// Runs a copy job with no state, and returns the causes of its error records.
#[track_caller]
fn run_copy_job(dir: &Dir, source_settings: &str, sink_settings: &str) -> Vec<String> {
    write_copy_job(dir, source_settings, sink_settings);
    dir.eddy("run job.toml").ok();
    dir.json("errors.jsonl").iter().map(|record| record["cause"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_causes(causes: &[String], expected_parts: &[&str]) {
    assert_eq!(causes.len(), expected_parts.len(), "{causes:#?}");
    for expected in expected_parts {
        assert!(causes.iter().any(|cause| cause.contains(expected)), "no `{expected}` in {causes:#?}");
    }
}
