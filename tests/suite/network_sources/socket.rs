use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use super::{create_blocked_job, create_job, listening, wrap_in_tls};
use crate::harness::{free_port, readings};
use crate::services::certificates::Certificates;

#[test]
fn client_retries_until_the_server_starts_and_reconnects_after_close() {
    let address = format!("127.0.0.1:{}", free_port());
    let dir = create_job(&format!("type = 'socket'\nconnect = '{address}'\nretry.max_backoff = '50ms'"));
    dir.eddy("run job.toml --set sources.input.reconnect=false").run().exits(1).says("cannot connect");
    let mut running = dir.eddy("run job.toml --fresh").spawn();
    running.until("a connection attempt fails", |running| running.stderr().contains("retrying (attempt"));
    let server = TcpListener::bind(&address).unwrap();
    for text in ["one\r\ntwo", "three\n"] {
        server.accept().unwrap().0.write_all(text.as_bytes()).unwrap();
    }
    running.until("all is written", |_| dir.count_lines("out.txt") == 3);
    running.stop().ok();
    assert_eq!(dir.read("out.txt"), "one\ntwo\nthree\n");
}

#[test]
fn lines_stay_intact_and_ordered_across_fragmented_writes() {
    let dir = create_job("type = 'socket'\nlisten = '0'\nmax_connections = 3\nmax_record_bytes = 100");
    let (mut running, address) = listening(&dir);
    assert!(address.starts_with("127.0.0.1:"));
    let lines = |client: u64| (0..2000).map(move |seq| format!("{client} é {seq}\n"));
    std::thread::scope(|scope| {
        for client in 0..8 {
            let (mut stream, mut random) = (TcpStream::connect(&address).unwrap(), fastrand::Rng::with_seed(client));
            scope.spawn(move || {
                let text = [b"x".repeat(5000), b"\n\xff\n".into(), lines(client).collect::<String>().into()].concat();
                text.chunks(random.usize(1..500)).for_each(|fragment| stream.write_all(fragment).unwrap());
            });
        }
    });
    running.until("all is written", |_| dir.count_lines("out.txt") == 16_000);
    running.stop().ok();
    let out = dir.read("out.txt");
    for client in 0..8 {
        assert!(out.split_inclusive('\n').filter(|line| line.starts_with(&client.to_string())).eq(lines(client)));
    }
    assert_eq!(dir.count_lines("errors.jsonl"), 16);
}

#[test]
fn stop_closes_idle_connections_and_reports_a_partial_line() {
    let dir = create_job("type = 'socket'\nlisten = '0'");
    let (mut running, address) = listening(&dir);
    let [mut idle, mut partial] = [(); 2].map(|()| TcpStream::connect(&address).unwrap());
    partial.write_all(b"whole\nhal").unwrap();
    running.until("a line is written", |_| dir.count_lines("out.txt") == 1);
    assert!(!running.stop().ok().stderr.contains("did not drain"));
    assert_eq!((idle.read(&mut [0]).unwrap(), &*dir.read("out.txt")), (0, "whole\n"));
    let [error] = &dir.json("errors.jsonl")[..] else { panic!() };
    assert!(error["payload"] == "hal" && error["cause"].as_str().unwrap().contains("truncated"), "{error}");
}

#[test]
fn idle_timeout_frees_a_connection_for_the_next_client() {
    let certificates = Certificates::new();
    let tls = format!(
        "tls = {{ cert = '{}', key = '{}' }}",
        certificates.path("server.pem"),
        certificates.path("server.key")
    );
    let dir = create_job(&format!("type = 'socket'\nlisten = '0'\nmax_connections = 1\nidle_timeout = '1s'\n{tls}"));
    let (mut running, address) = listening(&dir);
    let mut clients = [(); 2].map(|()| wrap_in_tls(TcpStream::connect(&address).unwrap(), &certificates));
    clients.iter_mut().for_each(|client| client.write_all(b"hello\n").unwrap());
    running.until("both are read", |_| dir.count_lines("out.txt") == 2);
    assert!(!matches!(clients[0].read(&mut [0]), Ok(1)));
    running.stop().ok();
}

#[test]
fn received_lines_survive_a_kill() {
    let dir = create_job("type = 'socket'\nlisten = '0'\n[checkpoint]\ninterval = '1h'");
    let (mut running, address) = listening(&dir);
    TcpStream::connect(address).unwrap().write_all(b"a\nb\n").unwrap();
    running.until("it is written", |_| dir.count_lines("out.txt") == 2);
    running.kill();
    let (mut running, address) = listening(&dir);
    TcpStream::connect(address).unwrap().write_all(b"c\n").unwrap();
    running.until("more is written", |_| dir.read("out.txt").contains('c'));
    running.stop().ok();
    assert_eq!(dir.read("out.txt"), "a\nb\nc\n");
}

#[test]
fn backpressure_blocks_the_sender_but_not_a_stop() {
    let dir = create_blocked_job("type = 'socket'\nlisten = '0'\nformat = 'jsonl'");
    let (running, address) = listening(&dir);
    let (mut stream, text) = (TcpStream::connect(address).unwrap(), readings(10_000, 10, 1));
    stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    assert!((0..100).any(|_| stream.write_all(text.as_bytes()).is_err()), "80 MB were accepted without backpressure");
    running.stop().ok();
}

#[test]
fn invalid_or_occupied_address_is_reported() {
    create_job("type = 'socket'").eddy("check job.toml").run().exits(2).says("either connects or listens");
    create_job("type = 'socket'\nconnect = 'host'").eddy("check job.toml").run().exits(2).says("\"host:port\"");
    let occupied = TcpListener::bind("127.0.0.1:0").unwrap();
    let dir = create_job(&format!("type = 'socket'\nlisten = {}", occupied.local_addr().unwrap().port()));
    dir.eddy("run job.toml").run().exits(1).says("cannot listen on 127.0.0.1");
}
