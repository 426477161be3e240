//! Invalid settings, and truncated or corrupt Parquet files.

use serde_json::json;

use super::{BID_SCHEMA, generate_bids, run_copy_job, write_copy_job};
use crate::harness::Dir;

/// Returns the content of a Parquet file of `row_count` bids.
fn create_parquet_file(dir: &Dir, row_count: usize) -> Vec<u8> {
    dir.write("in.jsonl", generate_bids(0..row_count));
    run_copy_job(dir, &format!("path = 'in.jsonl'\n{BID_SCHEMA}"), "path = 'whole.parquet'\ncompression = 'none'");
    std::fs::read(dir.path("whole.parquet")).unwrap()
}

#[test]
fn check_rejects_invalid_settings() {
    let dir = Dir::new();
    for (sink_settings, expected) in [
        ("path = 'a.parquet'", "add `schema`"),
        ("path = 'a.parquet.gz'", "compressed inside"),
        ("path = 'a.parquet'\nschema.a = 'decimal(39,2)'", "precision from 1 to 38"),
        ("path = 'a.parquet'\nschema.a = { b = 'dat' }", "date"),
        ("path = 'a.parquet'\nschema.a = 'text'\npartition_by = 'b'", "unknown field `b`"),
        ("path = 'a.jsonl'\npartition_by = 'lower(a)'", "as NAME"),
        ("path = 'a.jsonl'\npartition_by = '*'", "not allowed"),
        ("path = 'a.jsonl'\ncompression = 'zstd'", "`.zst`"),
        ("path = 'a.jsonl'\nmax_open_partitions = 5", "only with `partition_by`"),
        ("path = 's3://bucket'", "name a file"),
        ("path = 's3://bucket/a/../b.jsonl'", "`..`"),
        ("path = 's3://key:hunter2@bucket/a.jsonl'", "no credentials"),
        ("path = '/dev/stdout'\nformat = 'parquet'", "a pipe or a device"),
    ] {
        write_copy_job(&dir, "path = 'in.jsonl'", sink_settings);
        dir.eddy("check job.toml").run().exits(2).says(expected);
    }
    write_copy_job(&dir, "path = 'gs://bucket/lake'", "path = 'gs://bucket/lake/a.jsonl'");
    dir.eddy("check job.toml").run().exits(2).says("would read this output");
    write_copy_job(&dir, "path = 'gs://bucket/in/*.parquet'", "path = 'az://container/a.parquet'");
    dir.eddy("check job.toml").ok();
}

#[test]
fn truncated_file_stops_the_job_and_is_read_once_it_is_whole() {
    let dir = Dir::new();
    let content = create_parquet_file(&dir, 100);
    write_copy_job(&dir, "path = 'in/*.parquet'", "path = 'out.jsonl'");
    dir.write("in/a.parquet", &content);
    for length in [0, 4, content.len() / 2, content.len() - 1] {
        let failure = dir.write("in/b.parquet", &content[..length]).eddy("run job.toml").run().exits(1);
        failure.says("in/b.parquet").says("truncated");
    }
    dir.write("in/b.parquet", &content).eddy("run job.toml").ok();
    assert_eq!(dir.read("out.jsonl"), generate_bids(0..100).repeat(2));
    dir.write("in/a.parquet", &content).write("in/c.parquet", &content).eddy("run job.toml").ok();
    assert_eq!(dir.count_lines("out.jsonl"), 300);
    std::fs::remove_file(dir.path("in/a.parquet")).unwrap();
    dir.eddy("run job.toml").run().exits(2).says("in/a.parquet is gone");
    write_copy_job(&dir, "path = 'in/b.parquet'\nformat = 'jsonl'", "path = 'text.jsonl'");
    dir.eddy("run job.toml").run().exits(1).says("format = \"parquet\"");
}

#[test]
fn corrupt_bytes_give_rows_or_an_error_that_names_the_file() {
    let dir = Dir::new();
    let (content, mut random) = (create_parquet_file(&dir, 4), fastrand::Rng::with_seed(1));
    dir.write(
        "job.toml",
        "sources.in = { type = 'file', path = 'in.parquet' }\nsinks.out = { type = 'discard', inputs = ['in'] }",
    );
    for _ in 0..40 {
        let mut corrupt = content.clone();
        corrupt[random.usize(..content.len())] ^= 1 << random.u8(..8);
        let ran = dir.write("in.parquet", corrupt).eddy("run job.toml").run();
        assert!(ran.code == Some(0) || ran.code == Some(1) && ran.stderr.contains("in.parquet"), "{}", ran.stderr);
        assert!(!ran.stderr.contains("panicked"), "{}", ran.stderr);
    }
}

#[test]
fn follow_waits_for_a_file_that_is_being_written() {
    let dir = Dir::new();
    let content = create_parquet_file(&dir, 10);
    write_copy_job(&dir, "path = 'in/*.parquet'\nfollow = true", "path = 'out.jsonl'");
    dir.write("in/a.parquet", &content[..100]).write("in/b.parquet", &content);
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the whole file is read", |_| dir.count_lines("out.jsonl") == 10);
    dir.append("in/a.parquet", &content[100..]);
    running.until("the completed file is read", |_| dir.count_lines("out.jsonl") == 20);
    running.stop().ok();
}

#[test]
fn unread_files_hold_the_watermark() {
    let dir = Dir::new();
    for (name, offset) in [("a", 0), ("b", 1)] {
        let rows = (0..3000).map(|index| json!({ "ts": index * 1000 + offset }).to_string() + "\n");
        dir.write("in.jsonl", rows.collect::<String>());
        run_copy_job(&dir, "path = 'in.jsonl'\nschema.ts = 'bigint'", &format!("path = 'in/{name}.parquet'"));
    }
    let job = r#"
        name = "windows"
        sources.in = { type = "file", path = "in/*.parquet", time = { field = "ts", format = "unix-ms" } }
        steps.count = { type = "window", inputs = ["in"], tumbling = "1000s", select = "count(*) as n" }
        sinks.out = { type = "stdout", inputs = ["count"] }
    "#;
    assert_eq!(
        dir.write("job.toml", job).eddy("run job.toml --batch-size 100").ok().stdout,
        "{\"n\":2000}\n".repeat(3)
    );
}
