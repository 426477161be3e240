//! Exactly once, through kills, restarts and a second writer.

use super::proxy::{Fault, Proxy};
use super::{count, create_constrained_table, select_written_numbers, sink};
use crate::buffers::numbered::{assert_exact, causes, job, kill_at_random, open_job, rejected, rows};
use crate::harness::{Dir, Signal};
use crate::reruns::backups::copy_directory;

const SMALL_WRITES: &str = "buffer = { max_rows = 50, max_wait = '3ms' }\nretry = { max_backoff = '100ms' }\n";

#[test]
fn every_row_is_written_or_rejected_once_under_random_kills() {
    let postgres = create_constrained_table();
    let dir = job(&(sink(&postgres) + SMALL_WRITES + "[checkpoint]\ninterval = '10ms'"));
    let given = kill_at_random(&dir, 1, || count(&postgres));
    assert_exact(&dir, &select_written_numbers(&postgres), given);
    assert!(causes(&dir).iter().all(|cause| cause.contains("violates check constraint")));
    // Rejections are removed from the progress row once a checkpoint holds them.
    let kept = postgres.query("SELECT jsonb_array_length(rejected) FROM eddy_progress");
    assert!(kept.len() == 1 && kept[0][0].parse::<usize>().unwrap() < rejected(&dir).len(), "{kept:?}");
}

#[test]
fn kill_or_connection_reset_at_each_commit_step_loses_and_duplicates_nothing() {
    let postgres = create_constrained_table();
    // For some statements, the first occurrence is in the sink's `open`.
    let steps = [
        ("BEGIN", 1),
        ("(writer, job, sink)", 1),
        ("unnest($1) AS c", 0),
        ("ROLLBACK TO part", 0),
        ("SET parcel", 0),
        ("COMMIT\0", 1),
    ];
    for step in steps {
        for fault in [Fault::HangBefore, Fault::HangAfter, Fault::CutAfter] {
            let proxy = Proxy::start(postgres.port, step, fault);
            // The timeout ends the transaction that a killed job has left holding its lock.
            let through = sink(&postgres).replace(&format!(":{}/", postgres.port), &format!(":{}/", proxy.port));
            let dir = job(&(through + "buffer = { max_rows = 20 }\ntimeout = '1s'"));
            let mut running = dir.write("in.jsonl", rows(0..120)).eddy("run job.toml --batch-size 120").spawn();
            running.until("the proxy strikes", |_| proxy.has_injected_fault());
            if fault == Fault::CutAfter {
                running.finish().ok().says("retrying");
            } else {
                running.kill();
                dir.eddy("run job.toml").ok();
            }
            assert_exact(&dir, &select_written_numbers(&postgres), 120);
            postgres.query("DELETE FROM numbered");
        }
    }
}

#[test]
fn job_retries_through_database_restarts() {
    let mut postgres = create_constrained_table();
    let dir = open_job(&(sink(&postgres) + SMALL_WRITES));
    let mut running = dir.eddy("run job.toml").spawn();
    for round in 0..3 {
        let before = count(&postgres);
        running.send(rows(round * 3000..round * 3000 + 2900));
        running.until("rows land", |_| count(&postgres) > before);
        postgres.stop();
        let logged = running.stderr().len();
        running.send(rows(round * 3000 + 2900..round * 3000 + 3000));
        running.until("it logs the outage", |running| running.stderr()[logged..].contains("retrying"));
        postgres.resume();
    }
    running.finish().ok().says("delivering again");
    assert_exact(&dir, &select_written_numbers(&postgres), 9000);
}

#[test]
fn two_processes_that_send_the_same_batches_write_them_once() {
    let postgres = create_constrained_table();
    postgres.query("ALTER TABLE numbered DROP CONSTRAINT numbered_n_check");
    postgres.query("CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$");
    postgres.query("CREATE TRIGGER outage BEFORE INSERT ON numbered FOR EACH ROW EXECUTE FUNCTION fail()");
    let old = job(&(sink(&postgres)
        + "buffer = { max_rows = 50, max_wait = '1h' }\ntimeout = '2s'\nretry = { max_backoff = '20ms' }"));
    let mut frozen = old.write("in.jsonl", rows(0..5000)).eddy("run job.toml").spawn();
    frozen.until("it retries", |running| running.stderr().contains("attempt 8"));
    frozen.signal(Signal::STOP);
    postgres.query("DROP TRIGGER outage ON numbered");

    // The new owner has the same checkpoint.
    let new = Dir::new();
    new.write("state/head", std::fs::read(old.path(".eddy/job/head")).unwrap());
    let mut owner = old.eddy("run job.toml --state-dir").arg(new.path("state")).spawn();
    owner.until("rows land", |_| count(&postgres) > 0);
    frozen.signal(Signal::CONT);
    frozen.finish().ok();
    owner.finish().ok();
    assert_eq!(select_written_numbers(&postgres), (0..5000).collect::<Vec<_>>());
}

#[test]
fn a_database_that_has_lost_acknowledged_writes_stops_the_job() {
    let postgres = create_constrained_table();
    let dir = job(&sink(&postgres));
    dir.write("in.jsonl", rows(0..5)).eddy("run job.toml").ok();
    postgres.query("DELETE FROM eddy_progress");
    dir.append("in.jsonl", rows(5..20));
    let failed = dir.eddy("run job.toml").run().exits(1).says("has lost writes");
    postgres.query(failed.stderr.split_once("rows after: ").unwrap().1.lines().next().unwrap());
    dir.eddy("run job.toml").ok();
    assert_exact(&dir, &select_written_numbers(&postgres), 20);
}

#[test]
fn table_that_rejects_every_row_fails_the_job_and_keeps_its_input() {
    let postgres = create_constrained_table();
    postgres.query("ALTER TABLE numbered ADD CONSTRAINT nothing CHECK (n < 0)");
    let dir = job(&sink(&postgres));
    dir.write("in.jsonl", rows(0..3000)).eddy("run job.toml").run().exits(1).says("\"nothing\"");
    postgres.query("ALTER TABLE numbered DROP CONSTRAINT nothing");
    dir.eddy("run job.toml").ok();
    assert_exact(&dir, &select_written_numbers(&postgres), 3000);
}

#[test]
fn at_least_once_needs_no_progress_table_and_loses_nothing() {
    let postgres = create_constrained_table();
    let dir = job(&(sink(&postgres) + SMALL_WRITES + "guarantee = 'at-least-once'\n[checkpoint]\ninterval = '10ms'"));
    let given = kill_at_random(&dir, 2, || count(&postgres));
    let distinct: std::collections::BTreeSet<_> = select_written_numbers(&postgres).into_iter().collect();
    assert_exact(&dir, &Vec::from_iter(distinct), given);
    assert_eq!(postgres.query("SELECT to_regclass('eddy_progress')"), [["NULL"]]);
}

#[test]
fn older_copy_of_the_state_is_rejected_until_the_progress_row_is_reset() {
    let postgres = create_constrained_table();
    let dir = job(&sink(&postgres));
    dir.write("in.jsonl", rows(0..1)).eddy("run job.toml").ok();
    copy_directory(&dir, ".eddy/job", "backup");
    dir.write("in.jsonl", rows(0..2)).eddy("run job.toml").ok();
    let run_from_backup = || dir.write("in.jsonl", rows(0..3)).eddy("run job.toml --state-dir backup").run();
    run_from_backup().exits(1).says("from a backup");
    let failed = run_from_backup().exits(1);
    postgres.query(failed.stderr.split_once("again after: ").unwrap().1.lines().next().unwrap());
    run_from_backup().ok();
    assert_eq!(select_written_numbers(&postgres), [0, 1, 1, 2]);
}
