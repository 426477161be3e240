//! The URL's hosts and `sslmode`, and a pooler.

use super::{create_constrained_table, select_written_numbers, sink};
use crate::buffers::numbered::{assert_exact, job, job_from, rows};
use crate::services::certificates::Certificates;
use crate::services::pgbouncer::PgBouncer;
use crate::services::postgres::Postgres;

#[test]
fn pgbouncer_carries_the_sink_and_is_rejected_by_the_source() {
    let postgres = create_constrained_table();
    let pooler = PgBouncer::start(&postgres);
    let dir = job(&(sink(&postgres).replace(&postgres.url(), &pooler.url) + "buffer.max_rows = 50"));
    dir.write("in.jsonl", rows(0..500)).eddy("run job.toml").ok();
    assert_exact(&dir, &select_written_numbers(&postgres), 500);

    let source = format!("type = 'postgres'\nurl = '{}'\ntables = ['eddy_progress']", pooler.url);
    job_from(&source, "type = 'discard'").eddy("run job.toml").run().exits(1).says("not through a pooler");
}

#[test]
fn each_host_has_its_own_timeout_and_verify_ca_checks_no_host_name() {
    let postgres = create_constrained_table();
    let dir = job(&sink(&postgres));
    let run = |hosts: &str, parameters: &str, authority: &Certificates| {
        let url = format!("sinks.out.url=postgres://eddy:{}@{hosts}/postgres?{parameters}", Postgres::PASSWORD);
        let tls = format!("sinks.out.tls.ca={}", authority.path("ca.pem"));
        dir.eddy("run job.toml --fresh --set").arg(url).arg("--set").arg(tls).run()
    };
    dir.write("in.jsonl", rows(0..1));
    // It completes TCP handshakes, and never responds.
    let frozen_host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("{},127.0.0.1:{}", frozen_host.local_addr().unwrap(), postgres.port);
    run(&hosts, "connect_timeout=3", &postgres.certificates).ok();

    // With `hostaddr`, the name is used only for the certificate.
    let other_name = format!("other.invalid:{}", postgres.port);
    let run_with_mode =
        |mode: &str, authority| run(&other_name, &format!("hostaddr=127.0.0.1&sslmode={mode}"), authority);
    let other_authority = Certificates::new();
    run_with_mode("verify-full", &postgres.certificates).exits(1).says("not valid for name");
    run_with_mode("verify-ca", &other_authority).exits(1).says("invalid peer certificate");
    run_with_mode("verify-ca", &postgres.certificates).ok();
    assert_eq!(select_written_numbers(&postgres), [0, 0]);
}

#[test]
fn idle_in_transaction_timeout_is_retried() {
    let postgres = create_constrained_table();
    postgres.query(
        "CREATE SEQUENCE attempts; CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('attempts') = 1 THEN RAISE idle_in_transaction_session_timeout; END IF; RETURN new; END $$;
        CREATE TRIGGER fail_once BEFORE INSERT ON numbered FOR EACH ROW EXECUTE FUNCTION fail_once()",
    );
    job(&sink(&postgres)).write("in.jsonl", rows(0..2)).eddy("run job.toml").ok().says("25P03");
    assert_eq!(select_written_numbers(&postgres), [0, 1]);
}
