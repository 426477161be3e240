//! Connections, the publication and the slot.

use super::{LOG_NODES, create_job, read_log};
use crate::harness::{Dir, Signal, free_port, wait_until};
use crate::services::certificates::Certificates;
use crate::services::postgres::Postgres;

fn start_with_items() -> Postgres {
    let postgres = Postgres::start();
    postgres.query("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)");
    postgres
}

fn create_bounded_job(postgres: &Postgres) -> Dir {
    create_job(postgres, "'items'", &format!("stop = 'end'\n{LOG_NODES}"))
}

fn wait_until_slot_is_inactive(postgres: &Postgres) {
    wait_until("the slot is inactive", || postgres.query("SELECT FROM pg_replication_slots WHERE active").is_empty());
}

#[test]
fn startup_error_names_its_cause_and_the_statement_that_fixes_it() {
    let mut postgres = start_with_items();
    postgres.query(
        "CREATE USER reader PASSWORD 'reader'; GRANT SELECT ON items TO reader; CREATE VIEW all_items AS TABLE items;
        CREATE TABLE keyless (id int); CREATE TABLE silent (id int PRIMARY KEY); ALTER TABLE silent REPLICA IDENTITY NOTHING;
        CREATE PUBLICATION inserts FOR TABLE items WITH (publish = 'insert')",
    );
    let dir = create_bounded_job(&postgres);
    let run = |setting: &str| dir.eddy("run job.toml --set").arg(format!("sources.in.{setting}")).run();
    run("slot=Bad-Name").exits(2).says("lower-case letters");
    run("tables=[]").exits(2).says("names no table");
    run(&format!("url=postgres://eddy@127.0.0.1:{}/postgres", free_port())).exits(1).says("Connection refused");
    assert!(!run("password=wr0ng").exits(1).says("password authentication failed").stderr.contains("wr0ng"));
    run("tables=['missing']").exits(1).says("there is no table missing");
    run("tables=['keyless']").exits(1).says("keyless has no primary key");
    run("tables=['all_items']").exits(1).says("is a view");
    run("tables=['silent']").exits(1).says("ALTER TABLE silent REPLICA IDENTITY DEFAULT");
    run("tables=['items', 'public.items']").exits(1).says("twice");
    run("publication=inserts").exits(1).says("omits operations");
    assert_eq!(
        postgres.query("SELECT pubname FROM pg_publication UNION SELECT slot_name FROM pg_replication_slots"),
        [["inserts"]]
    );

    postgres.query("ALTER SYSTEM SET wal_level = replica");
    let as_reader = format!("url=postgres://reader:reader@127.0.0.1:{}/postgres", postgres.port);
    for introduction in ["restart it after: ", "have an administrator run: ", "have their owner run: "] {
        postgres.stop();
        postgres.resume();
        let failed = run(&as_reader).exits(1).says(introduction);
        postgres.query(failed.stderr.split_once(introduction).unwrap().1.lines().next().unwrap());
    }
    run(&as_reader).ok();
    assert_eq!(read_log(&dir).len(), 1);
    wait_until_slot_is_inactive(&postgres);
    postgres.query("ALTER TABLE items ENABLE ROW LEVEL SECURITY");
    dir.eddy("run job.toml --fresh --set")
        .arg(format!("sources.in.{as_reader}"))
        .run()
        .exits(1)
        .says("row-level security");
}

#[test]
fn replication_connection_uses_tls_and_each_password_method() {
    let mut postgres = start_with_items();
    postgres.query("SET password_encryption = md5; CREATE USER legacy SUPERUSER PASSWORD 'legacy'");
    let dir = create_job(&postgres, "'items'", &format!("tls.ca = 'ca.pem'\n{LOG_NODES}"));
    dir.write("ca.pem", Certificates::new().read("ca.pem"));
    dir.eddy("run job.toml").run().exits(1).says("invalid peer certificate");
    dir.write("ca.pem", postgres.certificates.read("ca.pem"));
    let mut running = dir.eddy("run job.toml").spawn();
    let find_tls = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid) WHERE state = 'streaming'";
    running.until("it streams over TLS", |_| postgres.query(find_tls) == [["t"]]);
    running.stop().ok();
    for (id, method) in [(2, "md5"), (3, "password")] {
        postgres.set_authentication(method);
        postgres.stop();
        postgres.resume();
        postgres.query(&format!("INSERT INTO items VALUES ({id})"));
        let url = format!("sources.in.url=postgres://legacy:legacy@127.0.0.1:{}/postgres", postgres.port);
        dir.eddy("run job.toml --set sources.in.stop=end --set").arg(url).ok();
        assert_eq!(read_log(&dir).len(), id);
    }
}

#[test]
fn idle_slot_releases_wal_and_allows_a_clean_shutdown() {
    let mut postgres = start_with_items();
    let dir = create_job(&postgres, "'items'", LOG_NODES);
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the snapshot is read", |_| dir.count_lines("log.jsonl") == 1);
    postgres.query("CREATE DATABASE other");
    let end_lsn = &postgres
        .query("CREATE TABLE busy AS SELECT generate_series(1, 10000); SELECT pg_current_wal_insert_lsn()")[0][0];
    running.until("the slot releases the WAL", |_| {
        // The server moves `restart_lsn` only to a record that a checkpoint or the background writer logs.
        postgres.query("CHECKPOINT");
        postgres.query(&format!("SELECT restart_lsn > '{end_lsn}' FROM pg_replication_slots")) == [["t"]]
    });
    postgres.shut_down();
    running.until("it logs the outage", |running| running.stderr().contains("retrying"));
    postgres.resume();
    postgres.query("INSERT INTO items VALUES (2)");
    running.until("it reads again", |_| dir.count_lines("log.jsonl") == 2);
    running.stop().ok();
}

#[test]
fn lost_slot_or_publication_stops_the_job_until_it_starts_over() {
    let mut postgres = start_with_items();
    let dir = create_bounded_job(&postgres);
    let drop_slot = "SELECT pg_drop_replication_slot('eddy_job_in')";
    let create_slot = "SELECT pg_create_logical_replication_slot('eddy_job_in', 'pgoutput')";
    let switch_wal = "UPDATE items SET id = 1; SELECT pg_switch_wal()";
    let cases: [(&[&str], &str); 4] = [
        (&[drop_slot], "the replication slot eddy_job_in has been dropped"),
        (&[drop_slot, create_slot], "has been recreated or advanced"),
        (&["ALTER PUBLICATION eddy_job_in DROP TABLE items"], "lacks the table public.items"),
        (
            &[
                "ALTER SYSTEM SET max_slot_wal_keep_size = 0",
                "SELECT pg_reload_conf()",
                switch_wal,
                switch_wal,
                "CHECKPOINT",
            ],
            "has been invalidated",
        ),
    ];
    for (statements, expected_cause) in cases {
        dir.eddy("run job.toml --fresh").ok();
        wait_until_slot_is_inactive(&postgres);
        statements.iter().for_each(|statement| _ = postgres.query(statement));
        let failed = dir.eddy("run job.toml").run().says(expected_cause).says("--fresh");
        assert_ne!(failed.code, Some(0));
        assert_eq!(read_log(&dir).len(), 1);
    }

    // The slot is dropped while a running job is disconnected.
    postgres.query("ALTER SYSTEM RESET max_slot_wal_keep_size");
    postgres.stop();
    postgres.resume();
    let dir = create_job(&postgres, "'items'", LOG_NODES);
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("it streams", |_| {
        !postgres.query("SELECT FROM pg_stat_replication WHERE state = 'streaming'").is_empty()
    });
    running.signal(Signal::STOP);
    postgres.query("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots");
    wait_until_slot_is_inactive(&postgres);
    postgres.query(drop_slot);
    running.signal(Signal::CONT);
    running.wait().exits(1).says("has been dropped");
}
