//! SASL OAUTHBEARER. The broker checks the subject and the expiry of unsigned JWTs, which a mock issues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;

use super::connecting::create_sink_and_source_jobs;
use super::{assert_exact, generate_rows};
use crate::lookups::mock::{Act, Mock};
use crate::services::kafka::Kafka;

const JWT_HEADER: &str = r#"{"alg":"none"}"#;

pub fn create_token_response(subject: &str, lifetime_seconds: u64) -> Act {
    let expiry = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + lifetime_seconds as f64;
    let claims = json!({ "sub": subject, "exp": expiry }).to_string();
    let [header, claims] = [JWT_HEADER, &claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    let body = json!({ "access_token": format!("{header}.{claims}."), "expires_in": lifetime_seconds });
    Act::answer(200, &body.to_string())
}

/// The value of a node's `sasl`.
pub fn format_sasl_table(issuer: &Mock, path: &str) -> String {
    let oauth2 = format!("token_url = '{}{path}', client_id = 'eddy', client_secret = 'client-s3cret'", issuer.url);
    format!("{{ oauth2 = {{ {oauth2} }}, extensions.logicalCluster = 'lkc-1' }}")
}

fn format_settings(issuer: &Mock, path: &str) -> String {
    format!("tls.ca = 'ca.pem'\nsasl = {}", format_sasl_table(issuer, path))
}

#[test]
fn clients_of_a_node_share_one_token_which_is_not_logged() {
    let kafka = Kafka::shared();
    let issuer = Mock::on(0, Some(kafka.certificates.server_config(false)), |_| create_token_response("eddy", 3600));
    let settings = format_settings(&issuer, "/token") + "\nproperties.debug = 'all'";
    let dirs = create_sink_and_source_jobs(kafka, &kafka.topic(2), &kafka.sasl_brokers, &settings);
    for dir in &dirs {
        let stderr = dir.eddy("run job.toml").ok().stderr;
        assert!(!stderr.contains("s3cret") && !stderr.contains(&BASE64_URL_SAFE_NO_PAD.encode(JWT_HEADER)));
    }
    assert_exact(&dirs[1].json("out.jsonl"), 0..10);
    assert_eq!(issuer.requests(), 2);
}

#[test]
fn tokens_are_renewed_and_an_issuer_outage_past_their_expiry_is_retried() {
    let (kafka, is_available) = (Kafka::shared(), Arc::new(AtomicBool::new(true)));
    let is_issuer_available = is_available.clone();
    let issuer = Mock::new(move |seen| match is_issuer_available.load(SeqCst) {
        // The first token must last until the first login on a loaded machine.
        true => create_token_response("eddy", if seen.repeats == 0 { 8 } else { 3 }),
        false => Act::answer(503, ""),
    });
    let topic = kafka.topic(1);
    let create_jobs =
        |path| create_sink_and_source_jobs(kafka, &topic, &kafka.sasl_brokers, &format_settings(&issuer, path));
    let ([sink_dir, _], [_, source_dir]) = (create_jobs("/sink"), create_jobs("/source"));
    source_dir.write("job.toml", source_dir.read("job.toml").replace("stop = \"end\"", ""));
    let sink = sink_dir.eddy("run job.toml --set sources.in.follow=true").spawn();
    let mut source = source_dir.eddy("run job.toml").spawn();
    source.until("the first rows arrive", |_| source_dir.count_lines("out.jsonl") == 10);
    source.until("both have renewed", |_| issuer.seen().iter().filter(|seen| seen.repeats == 1).count() == 2);
    is_available.store(false, SeqCst);
    source.until("its token has expired", |source| source.stderr().contains("cannot reach Kafka"));
    sink_dir.append("in.jsonl", generate_rows(10..20));
    is_available.store(true, SeqCst);
    source.until("the later rows arrive", |_| source_dir.count_lines("out.jsonl") == 20);
    sink.stop().ok();
    source.stop().ok();
    assert_exact(&source_dir.json("out.jsonl"), 0..20);
}

#[test]
fn rejected_client_or_token_fails_the_job_with_its_cause() {
    let issuer = Mock::new(|seen| match &*seen.path {
        "/rejected" => Act::answer(401, r#"{"error":"invalid_client"}"#),
        "/malformed" => Act::answer(200, r#"{"access_token":"token-s3cret"}"#),
        "/control" => Act::answer(200, r#"{"access_token":"token-s3cret\u0001"}"#),
        _ => create_token_response("guest", 3600),
    });
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let cases = [
        ("/rejected", "invalid_client"),
        ("/malformed", "cannot connect to Kafka"),
        ("/control", "not valid for SASL"),
        ("/guest", "Topic authorization failed"),
    ];
    for (path, cause) in cases {
        let dirs = create_sink_and_source_jobs(kafka, &topic, &kafka.sasl_brokers, &format_settings(&issuer, path));
        for running in dirs.each_ref().map(|dir| dir.eddy("run job.toml").spawn()) {
            let stderr = running.wait().exits(2).says(cause).stderr;
            assert!(!stderr.contains("s3cret"), "{stderr}");
        }
    }
}
