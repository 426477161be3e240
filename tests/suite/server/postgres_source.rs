//! A job that reads a replication slot.

use super::Server;
use crate::buffers::numbered::numbers;
use crate::harness::wait_until;
use crate::services::postgres::Postgres;

#[test]
fn slot_survives_live_updates_and_an_outage_and_a_passed_savepoint_is_rejected() {
    let mut postgres = Postgres::start();
    postgres.query("CREATE TABLE items (n int PRIMARY KEY); INSERT INTO items VALUES (0)");
    let server = Server::start(&format!(
        "name = 'mirror'\ncheckpoint.interval = '10ms'\n\
         sources.in = {{ type = 'postgres', url = '{}', tables = ['items'] }}\n\
         sinks.out = {{ type = 'file', inputs = ['in'], path = 'out.jsonl' }}",
        postgres.url()
    ));
    server.eddy("job submit job.toml").ok();
    server.until_lines("out.jsonl", 1);
    server.eddy("job savepoint create mirror early").ok();
    for number in 1..=3 {
        postgres.query(&format!("INSERT INTO items VALUES ({number})"));
        server.eddy(&format!("job update job.toml --set checkpoint.interval={}ms", 10 + number)).ok();
        server.until_lines("out.jsonl", number + 1);
    }
    let rejected = server.eddy("job update job.toml --from-savepoint early").run().says("replication slot");
    assert_ne!(rejected.code, Some(0));
    let list_warnings = || server.json("job status mirror")["warnings"].as_array().unwrap().clone();
    postgres.stop();
    wait_until("the outage is reported", || list_warnings().iter().any(|warning| warning["node"] == "in"));
    postgres.resume();
    wait_until("the outage has ended", || list_warnings().is_empty());
    postgres.query("INSERT INTO items VALUES (4)");
    server.until_lines("out.jsonl", 5);
    assert_eq!(numbers(&server.dir.json("out.jsonl")), [0, 1, 2, 3, 4]);
}
