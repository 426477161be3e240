//! Responses of the service that the sink must outlast.

use std::time::{Duration, Instant};

use base64::Engine;
use serde_json::json;

use super::fake::{Call, Code, Fake, Fault};
use super::{generate_key_file, numbered_table, sink};
use crate::buffers::numbered::{job, numbers, rejected, rows};
use crate::services::certificates::Certificates;

#[test]
fn throttled_start_and_schema_mismatch_are_retried() {
    let fake = Fake::start(&numbered_table());
    let (mut first_call_at, mut mismatches) = (None, vec![Fault::SchemaMismatch, Fault::SchemaMismatchInReply]);
    fake.inject(move |call| match call {
        // This is longer than any other error is retried at the start.
        Call::Create if first_call_at.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(4) => {
            Fault::Fail(Code::ResourceExhausted)
        }
        Call::Append { .. } => mismatches.pop().unwrap_or(Fault::None),
        _ => Fault::None,
    });
    let dir = job(&sink(&fake.endpoint));
    dir.write("in.jsonl", rows(0..3)).eddy("run job.toml").ok().says("ResourceExhausted").says("more fields");
    assert_eq!(numbers(&fake.rows()), [0, 1, 2]);

    fake.inject(
        |call| if matches!(call, Call::Append { .. }) { Fault::Fail(Code::InvalidArgument) } else { Fault::None },
    );
    dir.eddy("run job.toml --fresh").run().exits(1).says("InvalidArgument");
}

#[test]
fn response_of_over_4_mib_with_row_errors_is_read() {
    let fake = Fake::start(&numbered_table());
    fake.reject_rows(|row| row["n"].as_i64().unwrap() % 2 == 1);
    fake.inject(|_| Fault::LongRowErrors);
    let dir = job(&sink(&fake.endpoint));
    dir.write("in.jsonl", rows(0..10)).eddy("run job.toml").ok();
    assert_eq!((numbers(&fake.rows()), rejected(&dir)), (vec![0, 2, 4, 6, 8], vec![1, 3, 5, 7, 9]));
}

#[test]
fn rotated_key_is_loaded_after_an_authentication_error() {
    let certificates = Certificates::new();
    let fake = Fake::listen(&numbered_table(), Some(certificates.server_config(false)));
    fake.inject(
        |call| if matches!(call, Call::Append { .. }) { Fault::Fail(Code::Unauthenticated) } else { Fault::None },
    );
    let dir = job(&(sink(&fake.endpoint) + "credentials = { file = 'key.json' }\nretry.max_backoff = '50ms'"));
    let mut key = generate_key_file();
    dir.write("in.jsonl", rows(0..1)).write("key.json", key.to_string());
    let mut running = dir.eddy("run job.toml").env("SSL_CERT_FILE", certificates.path("ca.pem")).spawn();
    running.until("it retries", |running| running.stderr().contains("retrying"));
    key["private_key_id"] = json!("rotated");
    dir.write("key.json", key.to_string());
    running.until("a token has the new key's id", |_| {
        let token = fake.token().unwrap();
        let header = base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(token.split([' ', '.']).nth(1).unwrap());
        String::from_utf8(header.unwrap()).unwrap().contains("rotated")
    });
    fake.inject(|_| Fault::None);
    running.finish().ok();
    assert_eq!(fake.count(), 1);
}
