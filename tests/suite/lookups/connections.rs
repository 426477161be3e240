//! Connections to databases: through a pooler, to several addresses, and to a server that is full.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use eddy_host::io::tcp::connect_to_any;
use serde_json::json;

use super::{assert_causes, give, got, job};
use crate::services::pgbouncer::PgBouncer;
use crate::services::postgres::Postgres;
use crate::services::redis::Redis;

#[test]
fn postgres_lookup_works_through_pgbouncer_and_gives_bytes_as_base64() {
    let postgres = Postgres::start();
    postgres.query(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN digest AS bytea;
        CREATE TABLE files (id int, mood mood, content bytea, digest digest, parts bytea[]);
        INSERT INTO files VALUES (1, 'calm', decode(repeat('00', 60), 'hex'), '\\x00ff', '{\"\\\\x01\",NULL}');
        INSERT INTO files VALUES (2, 'calm')",
    );
    let pooler = PgBouncer::start(&postgres);
    let query = "select * from files where id = $1 and mood = $2 -- comment";
    let dir = job("asker.strict", &format!("postgres = {{ url = '{}', query = '{query}' }}", pooler.url));
    give(&dir, ["1", "2", "x"].repeat(100).into_iter().map(|id| json!({ "method": "", "arguments": [id, "calm"] })));
    dir.eddy("run job.toml").ok();
    let rows = [
        json!({ "id": 1, "mood": "calm", "content": "A".repeat(80), "digest": "AP8=", "parts": ["AQ==", null] }),
        json!({ "id": 2, "mood": "calm", "content": null, "digest": null, "parts": null }),
    ];
    assert_eq!(got(&dir), rows.map(|row| row.to_string()).each_ref().map(String::as_str).repeat(100));
    assert_causes(&dir, &["invalid input syntax"; 100]);
    dir.eddy("run job.toml --fresh --set steps.ask.postgres.password=wrong")
        .run()
        .exits(1)
        .says("authentication failed");
}

#[test]
fn redis_lookup_waits_while_the_server_has_too_many_clients() {
    let redis = Redis::start();
    let mut only_client = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let mut set_client_limit =
        |limit| redis::cmd("CONFIG").arg(&["SET", "maxclients", limit]).exec(&mut only_client).unwrap();
    set_client_limit("1");
    let dir = job("asker.strict", &format!("redis.url = '{}'\nretry.max_backoff = '20ms'", redis.url()));
    give(&dir, [json!({ "method": "GET", "arguments": ["key"] })]);
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("it waits", |running| running.stderr().contains("waits for the service"));
    set_client_limit("100");
    running.finish().ok();
    assert_eq!(got(&dir), ["missing"]);
}

/// HTTP and Redis connect with this function.
#[test]
fn address_that_does_not_respond_does_not_block_the_next() {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        // The kernel ignores connection requests while a listener's backlog is full.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (full_listener, open_listener) = (socket.listen(0).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = [full_listener.local_addr().unwrap(), open_listener.local_addr().unwrap()];
        let fill_backlog = || TcpStream::connect_timeout(&addresses[0], Duration::from_millis(300)).ok();
        let _backlog: Vec<_> = std::iter::from_fn(fill_backlog).collect();
        let connected = tokio::time::timeout(Duration::from_secs(30), connect_to_any(addresses.into_iter())).await;
        assert_eq!(connected.unwrap().unwrap().peer_addr().unwrap(), addresses[1]);
    });
}
