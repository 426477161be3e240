//! Upserts and deletes, from a PostgreSQL source.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::fake::{Call, Code, Fake, Fault};
use super::{numbered_table, sink};
use crate::buffers::numbered::{job, job_from, rows, typed_job};
use crate::services::postgres::Postgres;

/// Applies the fake's rows as BigQuery documents: for each `id`, the highest sequence number wins.
fn apply_changes(fake: &Fake) -> Vec<Vec<String>> {
    let mut changes = BTreeMap::new();
    for row in fake.rows() {
        let sections = row["_CHANGE_SEQUENCE_NUMBER"].as_str().unwrap().split('/');
        let sequence_number: Vec<_> = sections.map(|section| u64::from_str_radix(section, 16).unwrap()).collect();
        let earlier_copy = changes.insert(sequence_number, row.clone());
        assert!(earlier_copy.is_none_or(|earlier_copy| earlier_copy == row), "two changes share a number: {row}");
    }
    let latest: BTreeMap<_, Value> = changes.into_values().map(|row| (row["id"].as_i64().unwrap(), row)).collect();
    let upserts = latest.into_values().filter(|row| row["_CHANGE_TYPE"] != "DELETE");
    upserts.map(|row| vec![row["id"].to_string(), row["n"].to_string()]).collect()
}

#[test]
fn table_equals_its_source_after_kills_repeated_appends_and_a_fresh_start() {
    let postgres = Postgres::start();
    postgres.query("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 200), 0");
    let fake =
        Fake::start(&json!([{ "name": "id", "type": "INT64", "mode": "REQUIRED" }, { "name": "n", "type": "INT64" }]));
    let faults = [Fault::CutAfter, Fault::FailInReply(Code::Unavailable)];
    let mut random = fastrand::Rng::with_seed(1);
    fake.inject(move |call| match call {
        Call::Append { .. } => faults.get(random.usize(..20)).copied().unwrap_or(Fault::None),
        _ => Fault::None,
    });
    let source = format!("type = 'postgres'\nurl = '{}'\ntables = ['t']", postgres.url());
    let settings = "upsert = ['id']\nbuffer = { max_rows = 40, max_wait = '5ms' }\nretry.max_backoff = '20ms'";
    let dir = job_from(&source, &(sink(&fake.endpoint) + settings));
    for round in 1..=5 {
        let (row_count, mut running) = (fake.count(), dir.eddy("run job.toml").spawn());
        postgres.query(&format!(
            "UPDATE t SET n = n + 1; DELETE FROM t WHERE id % 7 = {round};
            INSERT INTO t SELECT generate_series(1, 200, 3), -{round} ON CONFLICT DO NOTHING"
        ));
        running.until("it appends", |_| fake.count() > row_count);
        running.kill();
    }
    let assert_copied = |flags: &str| {
        dir.eddy(&format!("run job.toml --set sources.in.stop=end {flags}")).ok();
        assert_eq!(apply_changes(&fake), postgres.query("SELECT * FROM t ORDER BY id"));
    };
    assert_copied("");
    assert!(fake.rows().iter().any(|row| row["_CHANGE_TYPE"] == "DELETE" && row.get("n").is_none()));
    postgres.query("UPDATE t SET n = 100");
    assert_copied("--fresh");
}

#[test]
fn upsert_settings_are_checked_and_appear_in_the_ddl() {
    let fake = Fake::start(&numbered_table());
    let dir = job(&(sink(&fake.endpoint) + "upsert = ['other']"));
    dir.write("in.jsonl", rows(0..1)).eddy("run job.toml").run().exits(1).says("no column `other`");
    dir.eddy("check job.toml --set sinks.out.guarantee=at-least-once").run().exits(2).says("remove `guarantee`");
    let ddl =
        typed_job("echo", &(sink(&fake.endpoint) + "upsert = ['signed']")).eddy("check job.toml --tables").ok().stdout;
    for line in ["`signed` INT64 NOT NULL,", "`flag` BOOL,", "PRIMARY KEY (`signed`) NOT ENFORCED"] {
        assert!(ddl.contains(line), "{ddl}");
    }
}
