//! The HTTP client: TLS, credentials, and what a plugin cannot make it do.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use http::Version;
use serde_json::json;

use super::mock::{Act, Mock};
use super::{assert_causes, give, give_paths, got, job, numbered};
use crate::services::certificates::Certificates;

#[test]
fn tls_is_verified_and_the_server_chooses_the_version() {
    let certificates = Certificates::new();
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|name| certificates.path(name));
    for (protocol, version) in [("h2", Version::HTTP_2), ("http/1.1", Version::HTTP_11)] {
        let mut config = certificates.server_config(true);
        config.alpn_protocols = vec![protocol.into()];
        let mock = Mock::on(0, Some(config), |seen| seen.echo().after(5));
        let dir =
            job("asker.strict", &mock.table(&format!(", tls = {{ ca = '{ca}', cert = '{cert}', key = '{key}' }}")));
        give_paths(&dir, numbered(300));
        dir.eddy("run job.toml").ok();
        assert!(got(&dir) == numbered(300) && mock.seen().iter().all(|seen| seen.head.version == version));
        assert_eq!(mock.connections() == 1, version == Version::HTTP_2);

        let stranger = Certificates::new();
        let distrusting =
            dir.eddy("run job.toml --fresh --set").arg(format!("steps.ask.http.tls.ca={}", stranger.path("ca.pem")));
        distrusting.run().exits(1).says("invalid peer certificate");
        assert_eq!((mock.requests(), dir.count_lines("errors.jsonl")), (300, 0));
    }
}

#[test]
fn no_path_header_or_redirect_leaves_the_url() {
    let other = Mock::new(|seen| seen.echo());
    let elsewhere = format!("{}/v1/a", other.url);
    let mock = Mock::new(move |seen| match &*seen.path {
        "/v1/moved" => Act::answer(302, "").with("location", "here"),
        "/v1/up" => Act::answer(307, "").with("location", "/admin"),
        "/v1/away" => Act::answer(307, "").with("location", &elsewhere),
        "/v1/round" => Act::answer(308, "").with("location", "/v1/round"),
        _ => Act::answer(200, &format!("{} {}", seen.path, seen.header("x-team"))),
    });
    let dir = job("asker.strict", &format!("http = {{ url = '{}/v1', headers = {{ X-Team = 'ours' }} }}", mock.url));
    let authority = other.url.trim_start_matches("http://");
    let rejected = [
        (json!({ "path": "/../admin" }), "`..`"),
        (json!({ "path": "/%2e%2E/admin" }), "`..`"),
        (json!({ "path": "/..%2fadmin" }), "`..`"),
        (json!({ "path": "/..\\admin" }), "percent-encoded"),
        (json!({ "path": "0/admin" }), "begin with one `/`"),
        (json!({ "path": format!("//{authority}/") }), "begin with one `/`"),
        (json!({ "path": format!("@{authority}/") }), "begin with one `/`"),
        (json!({ "path": other.url }), "begin with one `/`"),
        (json!({ "path": "/a HTTP/1.1\r\n\r\nGET /admin" }), "percent-encoded"),
        (json!({ "header": ["x-a", "1\r\n\r\nGET /admin HTTP/1.1"] }), "line break"),
        (json!({ "header": ["x-a\r\nx-b", "1"] }), "not a valid header name"),
        (json!({ "header": ["Host", authority] }), "cannot be set"),
        (json!({ "header": ["Content-Length", "5"] }), "cannot be set"),
        (json!({ "header": ["Transfer-Encoding", "chunked"] }), "cannot be set"),
        (json!({ "method": "CONNECT" }), "method"),
        (json!({ "method": "GET /admin" }), "method"),
        (json!({ "path": "/up" }), "redirect"),
        (json!({ "path": "/away" }), "redirect"),
        (json!({ "path": "/round" }), "redirect"),
        (json!({ "path": "/moved", "method": "POST" }), "redirect"),
    ];
    let allowed = [json!({ "path": "/moved" }), json!({ "path": "/a%2Fb?c=../d", "header": ["x-team", "theirs"] })];
    give(&dir, rejected.iter().map(|(record, _)| record.clone()).chain(allowed));
    dir.eddy("run job.toml").ok();
    assert_causes(&dir, &rejected.map(|(_, cause)| cause));
    assert_eq!(got(&dir), ["/v1/here ours", "/v1/a%2Fb?c=../d ours"]);
    assert!(other.connections() == 0 && mock.seen().iter().all(|seen| seen.path.starts_with("/v1/")));
}

#[test]
fn a_token_in_a_file_may_rotate_and_shows_nowhere() {
    let valid = Arc::new(Mutex::new("Bearer first-s3cret"));
    let expected = valid.clone();
    let mock = Mock::new(move |seen| match seen.header("authorization") {
        given if given != *expected.lock().unwrap() => Act::answer(401, given),
        given if seen.path.starts_with("/7?") => {
            Act::answer(400, &format!("{given} {} {}", seen.header("x-key"), seen.path))
        }
        _ => seen.echo().after(5),
    });
    let table = format!("url = '{}?key=query-s3cret', bearer.file = 'token', headers.x-key.secret = 'KEY'", mock.url);
    let dir = job("asker.strict", &format!("capacity = 2\nhttp = {{ {table} }}"));
    give_paths(&dir, numbered(300));
    let mut running = dir.write("token", "first-s3cret\n").eddy("run job.toml").env("KEY", "key-s3cret").spawn();
    running.until("some are answered", |_| mock.requests() > 20);
    *valid.lock().unwrap() = "Bearer second-s3cret";
    running.until("it is rejected", |running| running.stderr().contains("401"));
    dir.write("new", "\u{feff}second-s3cret\r\n");
    std::fs::rename(dir.path("new"), dir.path("token")).unwrap();
    let ran = running.finish().ok();
    assert_eq!(got(&dir).len(), 299);
    assert_causes(&dir, &["Bearer *** *** /7?key=***"]);
    let state =
        walkdir::WalkDir::new(dir.path(".eddy")).into_iter().flat_map(|file| std::fs::read(file.unwrap().path()));
    assert!(!ran.stderr.contains("s3cret"), "{}", ran.stderr);
    assert!(state.into_iter().all(|bytes| memchr::memmem::find(&bytes, b"t-s3cret").is_none()));
}

#[test]
fn basic_credentials_come_from_the_url_or_a_table() {
    let mock = Mock::new(|seen| Act::answer(200, seen.header("authorization")));
    let in_url = format!("http.url = '{}'", mock.url.replace("//", "//Aladdin:open%20sesame@"));
    for step in [in_url, mock.table(", basic = { user = 'Aladdin', password = 'open sesame' }")] {
        let dir = job("asker.strict", &step);
        give_paths(&dir, [""]);
        dir.eddy("run job.toml").ok();
        assert_eq!(got(&dir), ["Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="]);
    }
}

#[test]
fn one_oauth2_token_serves_all_requests_until_it_is_rejected() {
    let issuer = Mock::new(|seen| match seen.header("authorization") {
        _ if seen.repeats == 0 => Act::answer(503, ""),
        // "me:a%26b"
        "Basic bWU6YSUyNmI=" => {
            Act::answer(200, &json!({ "access_token": format!("t{}", seen.repeats), "expires_in": 3600 }).to_string())
        }
        _ => Act::answer(401, r#"{"error":"invalid_client"}"#),
    });
    let served = AtomicUsize::new(0);
    let mock = Mock::new(move |seen| match (seen.header("authorization"), served.fetch_add(1, SeqCst)) {
        ("Bearer t1", ..200) | ("Bearer t2", _) => seen.echo(),
        _ => Act::answer(401, ""),
    });
    let oauth2 =
        format!("token_url = '{}/token', client_id = 'me', client_secret = 'a&b', scopes = ['x', 'y']", issuer.url);
    let dir = job("asker.strict", &mock.table(&format!(", oauth2 = {{ {oauth2} }}")));
    give_paths(&dir, numbered(500));
    dir.eddy("run job.toml").ok();
    assert!(got(&dir) == numbered(500));
    assert_eq!((issuer.requests(), &*issuer.seen()[2].body), (3, "grant_type=client_credentials&scope=x+y"));
    dir.eddy("run job.toml --fresh --set steps.ask.http.oauth2.client_secret=wrong")
        .run()
        .exits(1)
        .says("invalid_client");
}

#[test]
fn replies_are_read_however_they_are_framed_and_an_endless_one_is_cut_off() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let step = format!("capacity = 1\nattempts = 2\nhttp.url = 'http://{}'", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 4096];
            _ = stream.read(&mut request);
            _ = stream.write_all(match request[5] {
                b'0' => b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n",
                b'1' => b"HTTP/1.0 200 OK\r\n\r\nuntil the end",
                b'2' => b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nshort",
                b'3' => b"no HTTP at all\r\n\r\n",
                _ => b"HTTP/1.1 200 OK\r\n\r\n",
            });
            while request[5] == b'4' && stream.write_all(&[b'x'; 4096]).is_ok() {}
        }
    });
    let dir = job("asker.lenient", &step);
    give_paths(&dir, numbered(5));
    dir.eddy("run job.toml").ok();
    let expected = [
        "abc",
        "until the end",
        "failure: no complete response",
        "failure: no complete response",
        "failure: the reply is larger",
    ];
    assert!(
        got(&dir).len() == 5 && got(&dir).iter().zip(expected).all(|(got, start)| got.starts_with(start)),
        "{:?}",
        got(&dir)
    );
}
