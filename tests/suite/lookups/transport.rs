//! HTTP/2 stream limits and GOAWAY, proxies, and the OAuth2 issuer's certificate and outages.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::mock::{Act, Mock};
use super::{give_paths, got, job, numbered};
use crate::services::certificates::Certificates;
use crate::services::tinyproxy::Tinyproxy;

#[test]
fn capacity_above_the_http2_stream_limit_opens_more_connections() {
    // The mock allows 200 streams on a connection.
    let mock = Mock::new(|_| Act::never());
    let dir = job("asker.strict", &format!("capacity = 500\ntimeout = '5m'\n{}", mock.table(", http2 = true")));
    give_paths(&dir, numbered(600));
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("500 requests are in flight", |_| mock.under_way() == 500);
    assert_eq!(mock.connections(), 3);
}

/// Sends HTTP/2 settings, and at the first request a GOAWAY which says that no stream was processed.
fn send_goaway(mut client: TcpStream) -> std::io::Result<()> {
    const PREFACE_BYTES: usize = 24;
    const HEADERS_FRAME_TYPE: u8 = 1;
    client.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0])?;
    client.read_exact(&mut [0; PREFACE_BYTES])?;
    let mut header = [0; 9];
    while header[3] != HEADERS_FRAME_TYPE {
        client.read_exact(&mut header)?;
        client.read_exact(&mut vec![0; u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize])?;
    }
    client.write_all(&[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0])?;
    std::io::copy(&mut client, &mut std::io::sink()).map(drop)
}

#[test]
fn requests_that_goaway_leaves_unprocessed_cost_no_attempt() {
    let (mock, listener) = (Mock::new(|seen| seen.echo()), TcpListener::bind("127.0.0.1:0").unwrap());
    let step = format!("attempts = 1\nhttp = {{ url = 'http://{}', http2 = true }}", listener.local_addr().unwrap());
    let mock_address = mock.url.replace("http://", "");
    std::thread::spawn(move || {
        for (index, client) in listener.incoming().flatten().enumerate() {
            if index < 2 {
                std::thread::spawn(|| send_goaway(client));
                continue;
            }
            let server = TcpStream::connect(&mock_address).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    let dir = job("asker.lenient", &step);
    give_paths(&dir, numbered(200));
    dir.eddy("run job.toml").ok();
    assert_eq!((got(&dir), mock.requests()), (numbered(200), 200));
}

#[test]
fn https_proxy_is_used_unless_no_proxy_has_the_host() {
    let (proxy, certificates) = (Tinyproxy::start(), Certificates::new());
    let mock = Mock::on(0, Some(certificates.server_config(false)), |seen| seen.echo());
    let dir = job(
        "asker.strict",
        &format!("capacity = 1\n{}", mock.table(&format!(", tls.ca = '{}'", certificates.path("ca.pem")))),
    );
    give_paths(&dir, numbered(5));
    let create_command = |proxy_url: &str, excluded_hosts: &str| {
        dir.eddy("run job.toml --fresh").env("HTTPS_PROXY", proxy_url).env("NO_PROXY", excluded_hosts)
    };
    // The first run may build the plugin, which must not use the proxy.
    dir.eddy("check job.toml").ok();
    create_command(&proxy.format_url(Tinyproxy::PASSWORD), "localhost,127.0.0.0/8").ok();
    assert_eq!((got(&dir), proxy.count_tunnels()), (numbered(5), 0));
    create_command(&proxy.format_url(Tinyproxy::PASSWORD), "").ok();
    assert!(got(&dir) == numbered(5) && proxy.count_tunnels() > 0);

    let mut running = create_command(&proxy.format_url("wrongs3cret"), "").spawn();
    running.until("the proxy rejects it", |running| running.stderr().contains("the proxy 127.0.0.1"));
    assert!(!running.kill().stderr.contains("s3cret"));
    create_command("socks5://127.0.0.1:1", "").run().exits(1).says("HTTPS_PROXY must be an http:// URL");
    assert_eq!(mock.requests(), 10);
}

#[test]
fn public_issuer_works_with_a_private_ca_and_a_failed_renewal_keeps_the_token() {
    let (public_certificates, private_certificates) = (Certificates::new(), Certificates::new());
    let issuer = Mock::on(0, Some(public_certificates.server_config(false)), |seen| match seen.repeats {
        0 => Act::answer(200, &json!({ "access_token": "first", "expires_in": 10 }).to_string()),
        1 => Act::answer(400, r#"{"error":"invalid_client"}"#),
        _ => Act::answer(200, &json!({ "access_token": "second" }).to_string()),
    });
    let mock = Mock::on(0, Some(private_certificates.server_config(false)), |seen| seen.echo().after(50));
    let oauth2 = format!("token_url = '{}', client_id = 'a', client_secret = 'b'", issuer.url);
    let settings = format!(", tls.ca = '{}', oauth2 = {{ {oauth2} }}", private_certificates.path("ca.pem"));
    let dir = job("asker.strict", &format!("capacity = 1\n{}", mock.table(&settings)));
    give_paths(&dir, numbered(5000));
    dir.eddy("check job.toml").ok();
    let mut running = dir.eddy("run job.toml").env("SSL_CERT_FILE", public_certificates.path("ca.pem")).spawn();
    running.until("it uses the second token", |_| {
        mock.seen().last().is_some_and(|seen| seen.header("authorization") == "Bearer second")
    });
    running.kill().says("the current token has not expired");
}
