//! `partition_by`, its limits, and compressed text.

use serde_json::{Value, json};

use super::{BID_SCHEMA, assert_causes, assert_each_bid_once, generate_bids, list_files, run_copy_job};
use crate::duckdb::run_python;
use crate::harness::Dir;

#[test]
fn partition_values_are_escaped_and_read_back() {
    let dir = Dir::new();
    let channels = json!(["web", "../../up", "a=b%2F c+", "größe", "", "NULL", "line\nbreak", "*?[x]:\\", null]);
    let format_row =
        |(seq, channel)| json!({ "seq": seq, "price": 1, "extra": "", "channel": channel }).to_string() + "\n";
    let rows: String = channels.as_array().unwrap().iter().enumerate().map(format_row).collect();
    dir.write("all.jsonl", rows.clone() + &format_row((9, &"/".repeat(90).into()))).write("in.jsonl", &rows);
    let sink = "path = 'lake/bids.parquet'\npartition_by = 'channel'";
    assert_causes(
        &run_copy_job(&dir, &format!("path = 'all.jsonl'\n{BID_SCHEMA}"), sink),
        &["too long for a directory"],
    );
    let names = list_files(&dir, "lake", false);
    for value in ["web", "..%2F..%2Fup", "__HIVE_DEFAULT_PARTITION__"] {
        assert!(names.contains(&format!("channel={value}/bids-000001.parquet")), "{names:?}");
    }
    assert_each_bid_once(&dir, "lake");
    run_copy_job(&dir, "path = 'lake'\nformat = 'parquet'", "path = 'out.jsonl'");
    let mut actual = dir.json("out.jsonl");
    actual.sort_by_key(|row| row["seq"].as_u64());
    assert_eq!(actual, dir.json("in.jsonl"));
}

#[test]
fn expressions_give_hourly_directories_whose_values_a_schema_types() {
    let dir = Dir::new();
    dir.write("in.jsonl", "{\"at\":\"2024-05-31T14:30:00Z\"}\n{\"at\":\"2024-05-31T15:00:00Z\"}\n");
    let sink =
        "path = 'lake/rows.parquet'\nschema.at = 'timestamp'\npartition_by = 'at::date as day, hour(at) as hour'";
    run_copy_job(&dir, "path = 'in.jsonl'", sink);
    let expected = [14, 15].map(|hour| format!("day=2024-05-31/hour={hour}/rows-000001.parquet"));
    assert_eq!(list_files(&dir, "lake", false), expected);
    run_copy_job(&dir, "path = 'lake/**/*.parquet'\nschema = { day = 'date', hour = 'bigint' }", "path = 'out.jsonl'");
    assert_eq!(dir.json("out.jsonl"), [14, 15].map(|hour| json!({ "day": "2024-05-31", "hour": hour })));
}

#[test]
fn compressed_parts_have_their_header_and_stay_within_max_bytes() {
    let dir = Dir::new();
    dir.write("in.jsonl", generate_bids(0..3000));
    for extension in ["csv.gz", "jsonl.zst", "tsv"] {
        let sink = format!("path = '{extension}/bids.{extension}'\npartition_by = 'channel'\nroll.max_bytes = '20KiB'");
        assert_causes(&run_copy_job(&dir, "path = 'in.jsonl'", &sink), &[]);
        let names = list_files(&dir, extension, false);
        assert!(names.len() > 6 && names.contains(&format!("channel=web/bids-000001.{extension}")), "{names:?}");
        assert!(names.iter().all(|name| dir.path(extension).join(name).metadata().unwrap().len() <= 20 << 10));
    }
    run_python(
        &dir,
        r#"
expected = duckdb.sql("from 'in.jsonl'").fetchall()
for extension in ["csv.gz", "jsonl.zst", "tsv"]:
    assert duckdb.sql(f"select seq, price, channel, extra from '{extension}/*/*.{extension}' order by seq").fetchall() == expected
"#,
    );
    run_copy_job(&dir, "path = 'in.jsonl'", "path = 'single.jsonl.gz'");
    run_copy_job(&dir, "path = 'single.jsonl.gz'", "path = 'out.jsonl'");
    assert!(dir.read("out.jsonl") == dir.read("in.jsonl"));
}

#[test]
fn limits_on_open_partitions_and_memory_lose_no_row() {
    let dir = Dir::new();
    dir.write("in.jsonl", generate_bids(0..6000));
    for (directory, limit, expected_file_counts) in [
        ("memory", "partition_by = 'seq % 50 as bucket'\npartition_memory = '16KiB'", 50..51),
        ("sorted", "partition_by = 'seq // 100 as bucket'\nmax_open_partitions = 2", 60..120),
        ("cyclic", "partition_by = 'seq % 5 as bucket'\nmax_open_partitions = 2\nbuffer.max_rows = 500", 30..60),
    ] {
        run_copy_job(&dir, "path = 'in.jsonl'", &format!("path = '{directory}/bids.parquet'\n{BID_SCHEMA}\n{limit}"));
        let file_count = list_files(&dir, directory, false).len();
        assert!(expected_file_counts.contains(&file_count), "{directory}: {file_count}");
        assert_eq!(list_files(&dir, directory, true).len(), 1, "only the marker stays");
        run_copy_job(
            &dir,
            &format!("path = '{directory}/*/*.parquet'\n{BID_SCHEMA}"),
            &format!("path = '{directory}.jsonl'"),
        );
        let mut actual: Vec<Value> = dir.json(&format!("{directory}.jsonl"));
        actual.sort_by_key(|row| row["seq"].as_u64());
        assert!(actual == dir.json("in.jsonl"), "{directory}");
    }
}
