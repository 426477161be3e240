//! Exactly once, through kills and database restarts, while the table changes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;

use super::{LOG_NODES, build_copy_sink, count_differences, create_job, get_header};
use crate::services::postgres::{Postgres, Session};

/// Their order in the column's collation is not that of their bytes.
const REGIONS: [&str; 4] = ["a", "B", "c''\\", "D"];

/// Runs random transactions until `is_stopped`. Each update adds 1 to the row's `version`.
fn write_randomly(url: &str, id_count: usize, seed: u64, is_stopped: &AtomicBool) {
    let (mut random, mut session) = (fastrand::Rng::with_seed(seed), None);
    while !is_stopped.load(Relaxed) {
        let statement_count = random.usize(1..4);
        let mut generate_statement = || {
            let (region, id) = (REGIONS[random.usize(..4)], random.usize(..id_count));
            let (new_region, span) = (REGIONS[random.usize(..4)], if random.u8(..30) == 0 { 200 } else { 0 });
            let condition = format!("WHERE region = '{region}' AND id = {id}");
            match random.u8(..6) {
                0 | 1 => format!("INSERT INTO items VALUES ('{region}', {id}, 0) ON CONFLICT DO NOTHING;"),
                2 => format!("DELETE FROM items {condition};"),
                3 => format!("UPDATE items SET region = '{new_region}', version = version + 1 {condition};"),
                _ => format!(
                    "UPDATE items SET version = version + 1 WHERE region = '{region}' AND id BETWEEN {id} AND {id} + {span};"
                ),
            }
        };
        let transaction: String = (0..statement_count).map(|_| generate_statement()).collect();
        // A duplicate key or a restart fails the transaction.
        session = session.or_else(|| Session::connect(url).ok());
        session = session.filter(|session| !session.try_query(&transaction).is_err_and(|error| error.is_closed()));
        std::thread::sleep(Duration::from_millis(4));
    }
}

/// Replays the log, in which no change may be missing or repeated. Returns the number of rows that remain.
fn replay_log(log: &[Value]) -> usize {
    let mut versions = HashMap::<&str, Option<i64>>::new();
    for line in log {
        let (operation, version) = (get_header(line, "op"), line["payload"]["version"].as_i64());
        let previous = versions.insert(line["key"].as_str().unwrap(), version);
        let is_valid = match operation {
            "snapshot" => previous.is_none(),
            "insert" => previous.flatten().is_none(),
            "update" => previous.flatten().map(|previous| previous + 1) == version,
            _ => previous.flatten().is_some(),
        };
        assert!(is_valid, "{line} follows version {previous:?}");
    }
    versions.values().flatten().count()
}

/// `EDDY_KILLS=50` is the full check.
#[test]
fn changing_table_equals_its_copy_after_kills_and_database_restarts() {
    let kill_count: usize = std::env::var("EDDY_KILLS").map_or(8, |count| count.parse().unwrap());
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut postgres, mut random, id_count) = (Postgres::start(), fastrand::Rng::with_seed(seed), 1000 * kill_count);
    postgres.query(&format!(
        "CREATE TABLE items (region text COLLATE \"und-x-icu\", id int, version int NOT NULL, PRIMARY KEY (region, id));
        INSERT INTO items SELECT region, id, 0 FROM unnest(ARRAY['{}']) region, generate_series(0, {id_count}) id
            WHERE random() < 0.8;
        CREATE TABLE copy (LIKE items INCLUDING ALL)",
        REGIONS.join("', '")
    ));
    let dir =
        create_job(&postgres, "'items'", &(build_copy_sink(&postgres, "in", "copy", "'region', 'id'") + LOG_NODES));
    let (url, is_stopped) = (postgres.url(), Arc::new(AtomicBool::new(false)));
    let writer = std::thread::spawn({
        let is_stopped = is_stopped.clone();
        move || write_randomly(&url, id_count, seed, &is_stopped)
    });
    let read_manifest = || std::fs::read(dir.path(".eddy/job/head")).unwrap_or_default();
    let get_log_size = || std::fs::metadata(dir.path("log.jsonl")).map_or(0, |metadata| metadata.len());
    for kill_index in 0..kill_count {
        let previous_size = get_log_size();
        let mut running = dir.eddy("run job.toml --batch-size 50").spawn();
        // The first kills come right after a checkpoint, to interrupt the snapshot.
        if kill_index < kill_count / 2 || random.u8(..4) > 0 {
            running.until("it writes", |_| get_log_size() > previous_size);
            let manifest = read_manifest();
            running.until("it takes a checkpoint", |_| read_manifest() != manifest);
        }
        if kill_index == 1 || kill_index == kill_count * 3 / 4 {
            postgres.stop();
            postgres.resume();
            let find_reader = "SELECT FROM pg_stat_activity WHERE backend_type = 'walsender'";
            running.until("it reconnects", |_| !postgres.query(find_reader).is_empty());
            let reconnected_size = get_log_size();
            running.until("it writes again", |_| get_log_size() > reconnected_size);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..=10 * kill_index as u64).min(200)));
        let killed = running.kill();
        assert_eq!(killed.code, None, "{}", killed.stderr);
    }
    is_stopped.store(true, Relaxed);
    writer.join().unwrap();
    dir.eddy("run job.toml --set sources.in.stop=end").ok();
    assert_eq!(count_differences(&postgres, "items", "copy"), 0, "seed {seed}");
    let log = dir.json("log.jsonl");
    assert_eq!(postgres.query("SELECT count(*) FROM items"), [[replay_log(&log).to_string()]]);
    let snapshot_rows = log.iter().filter(|line| get_header(line, "op") == "snapshot");
    let snapshot_count = snapshot_rows.map(|line| line["time"].as_str()).collect::<BTreeSet<_>>().len();
    eprintln!("{} records, from {snapshot_count} snapshots", log.len());
    assert!(snapshot_count > 1, "no kill interrupted the snapshot");
}
