//! Who may call the server, and what a submitted job may reach.

use std::os::unix::fs::{PermissionsExt, symlink};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{COPY, Server, request};
use crate::harness::Dir;

#[test]
fn every_route_but_the_probes_needs_the_token() {
    let server = Server::start(COPY);
    server.eddy("job submit job.toml").ok();
    let (address, token, described) =
        (server.address(), server.token(), server.api("GET /api/openapi.json", "").json());
    let mut routes =
        ["GET /", "GET /main.js", "GET /style.css", "GET /nowhere", "PATCH /api/jobs"].map(String::from).to_vec();
    for (path, methods) in described["paths"].as_object().unwrap() {
        let path = path.replace("{name}", "copy").replace("{savepoint}", "first").replace("{id}", "0");
        routes.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert_eq!(routes.len(), 5 + 28);
    let wrong = [
        "X-No-Token: 1".to_owned(),
        "Authorization: Bearer ".to_owned(),
        format!("Authorization: Bearer {}", "0".repeat(64)),
        format!("Authorization: Bearer {}", &token[..63]),
        format!("Authorization: Bearer {token}0"),
        format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{token}:"))),
    ];
    for (route, header) in routes.iter().flat_map(|route| wrong.iter().map(move |header| (route, header))) {
        let is_probe = ["GET /healthz", "GET /readyz"].contains(&route.as_str());
        assert_eq!(
            request(&address, route, &[header], "").status,
            if is_probe { 200 } else { 401 },
            "{route}, {header}"
        );
    }
    assert_eq!(server.json("job status copy")["state"], "running");
    // The document names only routes that exist.
    for route in &routes[5..] {
        let reply = server.api(route, "");
        assert!(reply.status != 401 && reply.status != 405 && !reply.body.contains("no such route"), "{route}");
    }
    server.eddy("job list").env("EDDY_TOKEN", "0123456789abcdef").run().exits(2).says("the token is wrong");
    assert!(!server.process().stderr().contains(&token));
}

#[test]
fn a_signed_in_browser_cannot_be_used_by_another_site() {
    let server = Server::start("");
    let address = server.address();
    let signed_in = format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("anyone:{}", server.token())));
    let ask = |route, header: &str| request(&address, route, &[&signed_in, header], "");
    ask("GET /api/jobs", "Sec-Fetch-Site: same-origin").is(200, "[]");
    ask("GET /api/jobs", &format!("Origin: http://{address}")).is(200, "[]");
    for header in
        ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: http://127.0.0.1:1", "Origin: null"]
    {
        ask("POST /api/jobs/any/pause", header).is(403, "other sites");
    }
    ask("GET /api/jobs", "Host: rebound.example").is(403, "only to localhost");
    let page = ask("GET /", "Sec-Fetch-Site: cross-site").is(200, "");
    assert!(page.head.contains("content-security-policy: default-src 'none'; script-src 'self';"), "{}", page.head);
}

#[test]
fn requests_that_are_too_large_are_refused_before_they_arrive() {
    let server = Server::start("");
    let headers = [&format!("Authorization: Bearer {}", server.token()), "Content-Length: 300000000"];
    request(&server.address(), "PUT /api/plugins/big@1", &headers, "").is(413, "256 MiB");
    request(&server.address(), "POST /api/jobs", &headers, "").is(413, "16 MiB");
}

#[test]
fn another_address_needs_tls_and_the_cli_verifies_it() {
    let dir = Dir::new();
    dir.eddy("serve --data-dir data --listen 0.0.0.0:0").run().exits(2).says("--behind-proxy");
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let other = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    dir.write("cert.pem", pair.cert.pem()).write("key.pem", pair.signing_key.serialize_pem());
    dir.write("other.pem", other.cert.pem()).write("job.toml", COPY);
    let server = Server::start_in(dir, "--tls-cert cert.pem --tls-key key.pem");
    assert_eq!(server.json("job list --ca-file cert.pem"), json!([]));
    server.eddy("job list --ca-file other.pem").run().exits(1).says("certificate");
    let read_key =
        "job submit job.toml --ca-file cert.pem --set sources.lines.path=key.pem --set sources.lines.format=text";
    server.eddy(read_key).run().exits(2).says("outside the directories");
}

#[test]
fn behind_a_proxy_any_name_will_do_but_the_token_is_still_needed() {
    let server = Server::start_in(Dir::new(), "--behind-proxy");
    let (host, token) = ("Host: eddy.example", format!("Authorization: Bearer {}", server.token()));
    request(&server.address(), "GET /api/jobs", &[host, &token], "").is(200, "[]");
    request(&server.address(), "GET /api/jobs", &[host], "").is(401, "token");
}

#[test]
fn the_cli_gives_the_local_token_only_to_the_running_local_server() {
    let (mut server, other) = (Server::start(""), Server::start(""));
    let remote = format!("job list --server http://{}", other.address());
    server.eddy(&remote).run().exits(2).says("--token-file");
    server.eddy(&remote).arg("--token-file").arg(other.dir.path("data/token")).ok();
    server.eddy("serve --listen 0").run().exits(2).says("another server is using");
    server.eddy("serve --listen 0 --data-dir .").run().exits(2).says("holds other files");
    server.process.take().unwrap().kill();
    server.eddy("job list").run().exits(2).says("no server is running");
}

#[test]
fn a_job_reaches_only_the_allowed_directories() {
    let (server, outside) = (Server::start(COPY), Dir::new());
    outside.write("private.jsonl", "1\n");
    symlink(outside.path(""), server.dir.path("door")).unwrap();
    symlink(outside.path("new.jsonl"), server.dir.path("dangling.jsonl")).unwrap();
    let neighbour = outside.path("").file_name().unwrap().to_string_lossy().into_owned();
    let paths = [
        outside.path("private.jsonl").display().to_string(),
        format!("../{neighbour}/private.jsonl"),
        format!("missing/../../{neighbour}/private.jsonl"),
        "door/private.jsonl".to_owned(),
        "dangling.jsonl".to_owned(),
        "data/plugins/index.json".to_owned(),
    ];
    for (path, node) in paths.iter().flat_map(|path| [(path, "sources.lines"), (path, "sinks.out")]) {
        server
            .eddy(&format!("job submit job.toml --set {node}.path={path}"))
            .run()
            .exits(2)
            .says("outside the directories");
    }
    server.eddy("job submit job.toml --set sinks.out.path=~/out.jsonl").run().exits(2).says("has no `~`");
    server.eddy("job submit job.toml --set sinks.out.path=/dev/stdout").run().exits(2).says("own streams");
    server
        .eddy("job submit job.toml --set sinks.out.path=s3://bucket/out.jsonl")
        .run()
        .exits(2)
        .says("own credentials");
    let submit = |toml: &str| server.api("POST /api/jobs", &json!({ "toml": toml }).to_string());
    submit("sources.a.type = 'stdin'\nsinks.b = { type = 'stdout', inputs = ['a'] }")
        .is(422, "has no stdin")
        .is(422, "has no stdout");
    submit(&format!("{COPY}plugins.local = 'local.wasm'")).is(422, "reads no plugin from a path");
    submit(&COPY.replace("out.jsonl", "${ONLY_ON_THE_SERVER}.jsonl")).is(422, "is not set");
    submit(&COPY.replace("copy", "../copy")).is(422, "cannot be a name");
    assert_eq!(server.json("job list"), json!([]));

    server.eddy("job submit job.toml --set").arg(format!("checkpoint.dir={}", outside.path("state").display())).ok();
    assert_eq!(std::fs::read_dir(outside.path("")).unwrap().count(), 1);
}

#[test]
fn a_link_that_is_made_later_leads_nowhere_either() {
    let (server, outside) = (Server::start(COPY), Dir::new());
    outside.write("private.jsonl", "1\n");
    server.dir.write("inbox/first.jsonl", "0\n");
    server.eddy("job submit job.toml --set sources.lines.path=inbox").ok();
    server.until_lines("out.jsonl", 1);
    symlink(outside.path("private.jsonl"), server.dir.path("inbox/second.jsonl")).unwrap();
    assert!(server.until("copy", "failed")["failure"]["cause"].as_str().unwrap().contains("outside the directories"));
    assert_eq!(server.dir.read("out.jsonl"), "0\n");

    let rolling = "--set name=rolling --set sinks.out.path=parts/out.jsonl --set sinks.out.roll.max_bytes=1MB";
    server.eddy(&format!("job submit job.toml {rolling}")).ok();
    std::fs::remove_dir(server.dir.path("parts")).unwrap();
    symlink(outside.path(""), server.dir.path("parts")).unwrap();
    server.dir.append("in.jsonl", "1\n");
    server.until("rolling", "failed");
    assert_eq!(std::fs::read_dir(outside.path("")).unwrap().count(), 1);
}

#[test]
fn secrets_come_from_the_operator_or_the_submitter_and_are_never_shown() {
    // A second job stands in for the service, and takes only the right token.
    let address = format!("127.0.0.1:{}", crate::harness::free_port());
    let server = Server::start(&format!(
        "name = 'sender'
         sources.lines = {{ type = 'file', path = 'in.jsonl', follow = true }}
         sinks.out = {{ type = 'http', inputs = ['lines'], url = 'http://{address}/', bearer = '${{KEY}}' }}"
    ));
    let receiver = format!(
        "name = 'receiver'
         sources.posts = {{ type = 'http', listen = '{address}', bearer = {{ secret = 'KEY' }} }}
         sinks.out = {{ type = 'file', inputs = ['posts'], path = 'out.jsonl' }}"
    );
    server.dir.write("receiver.toml", &receiver).write("env.toml", receiver.replace("KEY", "ONLY_ON_THE_SERVER"));
    server.eddy("job submit env.toml").run().says("this server has no secret `ONLY_ON_THE_SERVER`");
    server.dir.write("data/secrets/KEY", "hunter2-one\n").append("in.jsonl", "{\"n\":1}\n");
    server.eddy("job submit receiver.toml").ok();
    let mut shown = server.eddy("job submit job.toml --json").env("KEY", "hunter2-one").ok().stdout;
    server.until_lines("out.jsonl", 1);

    shown += &server.eddy("job update job.toml --json").env("KEY", "hunter2-two").ok().stdout;
    assert!(shown.contains("changed sinks.out.bearer"));
    for route in ["/api/jobs", "/api/jobs/sender", "/api/jobs/sender/logs", "/api/jobs/receiver", "/metrics"] {
        shown += &server.api(&format!("GET {route}"), "").is(200, "").body;
    }
    assert!(!(shown + &server.process().stderr()).contains("hunter2"));
    for (path, mode) in [("data", 0o700), ("data/token", 0o600), ("data/jobs/sender/job.json", 0o600)] {
        assert_eq!(server.dir.path(path).metadata().unwrap().permissions().mode() & 0o777, mode, "{path}");
    }
}
