//! The lookup functions, on HTTP, Redis and PostgreSQL.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::{Language, assert_causes, item, job, outputs, run, step};
use crate::harness::Dir;
use crate::services::postgres::Postgres;
use crate::services::redis::Redis;

/// Starts the service that `fetch` and `post` call, and returns its URL.
pub(super) fn start_service() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            std::thread::spawn(move || serve_request(&stream));
        }
    });
    url
}

fn serve_request(mut stream: &TcpStream) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or("0");
    let mut sent = String::new();
    reader.by_ref().take(header("content-length: ").parse().unwrap()).read_to_string(&mut sent)?;
    let request = head.first().map_or("", |line| line.trim_end_matches(" HTTP/1.1"));
    let (status, body) = match request {
        "GET /items/a%2F%C3%A9%20b" => (200, json!({ "label": "first", "next": "second" }).to_string()),
        "GET /items/second" => (200, json!({ "label": "second", "next": "third" }).to_string()),
        "GET /items/third" => (200, json!({ "label": "水" }).to_string()),
        "GET /items/refused" => (400, String::new()),
        "GET /items/slow" => return reader.read_to_string(&mut sent).map(drop),
        _ if request.starts_with("POST /echo") => (201, format!("{request} {sent}")),
        _ => (404, String::new()),
    };
    let (length, echo) = (body.len(), header("x-n: "));
    write!(
        stream,
        "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {length}\r\nx-echo: {echo}\r\n\r\n{body}"
    )
}

fn create_lookup_job(language: Language, function: &str, more: &str) -> Dir {
    job(language, "", &step("last", "lookup", "in", function, more))
}

pub(super) fn lookup_chains_and_fallbacks(language: Language) {
    let dir = create_lookup_job(language, "fetch", &format!("http.url = '{}'\ntimeout = '3s'", start_service()));
    let cases = [
        ("a/é b", "水", 3),
        ("third", "水", 1),
        ("skip", "skipped", 0),
        ("unknown", "missing", 1),
        ("refused", "failure", 1),
        ("slow", "timeout", 1),
    ];
    let mut input = cases.map(|(id, _, _)| item(id, 0)).to_vec();
    input.insert(2, item("error", 7));
    run(&dir, &input);
    assert_causes(&dir, &["refused 7"]);
    assert_eq!(dir.json("out.jsonl"), cases.map(|(id, label, hops)| json!({ "id": id, "label": label, "hops": hops })));
}

pub(super) fn lookup_requests_and_replies(language: Language) {
    let dir = create_lookup_job(language, "post", &format!("http.url = '{}'", start_service()));
    let posted = json!({ "status": 201, "header": "-7", "body": "POST /echo?id=%C3%A9%26%20 é& " });
    assert_eq!(outputs(&dir, &[item("é& ", -7)]), [posted]);
}

pub(super) fn redis_lookups(language: Language) {
    let redis = Redis::start();
    redis.run::<()>(&["SET", "é a", "水"]);
    let dir = create_lookup_job(language, "cached", &format!("redis.url = '{}'", redis.url()));
    assert_eq!(outputs(&dir, &[item("é a", 0), item("", 0)]), ["水", "missing"]);
}

pub(super) fn sql_lookups(language: Language) {
    let postgres = Postgres::start();
    let query = "select $1::text as id, $2::bigint as n";
    let dir = create_lookup_job(
        language,
        "query",
        &format!("postgres = {{ url = '{}', query = '{query}' }}", postgres.url()),
    );
    assert_eq!(outputs(&dir, &[item("é'", 7), item("", -1)]), [item("é'", 7), json!({ "id": "", "n": null })]);
}
