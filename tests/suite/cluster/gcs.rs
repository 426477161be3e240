//! Checkpoints in a fake of Google Cloud Storage's XML API, which records when the manifest is written.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::json;

use crate::buffers::numbered::{job_from, rows};

#[derive(Default)]
struct Bucket {
    /// Each object's generation and content, by path.
    objects: HashMap<String, (usize, Bytes)>,
    manifest_write_times: Vec<Instant>,
}

async fn handle_request(
    State(bucket): State<Arc<Mutex<Bucket>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let (mut bucket, path) = (bucket.lock().unwrap(), uri.path().to_owned());
    let generation = bucket.objects.get(&path).map_or(0, |(generation, _)| *generation);
    let create_headers = |generation: usize| ["etag", "x-goog-generation"].map(|name| (name, generation.to_string()));
    match method {
        Method::PUT if headers.get("x-goog-if-generation-match").is_some_and(|it| *it != generation.to_string()) => {
            StatusCode::PRECONDITION_FAILED.into_response()
        }
        Method::PUT => {
            bucket.manifest_write_times.extend(path.ends_with("head").then(Instant::now));
            bucket.objects.insert(path, (generation + 1, body));
            create_headers(generation + 1).into_response()
        }
        Method::GET if uri.query().is_some() => "<ListBucketResult></ListBucketResult>".into_response(),
        _ if generation == 0 => StatusCode::NOT_FOUND.into_response(),
        Method::GET => {
            let modified = [("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")];
            (create_headers(generation), modified, bucket.objects[&path].1.clone()).into_response()
        }
        _ => bucket.objects.remove(&path).map(|_| StatusCode::NO_CONTENT).unwrap().into_response(),
    }
}

#[test]
fn manifest_is_written_at_most_once_a_second() {
    let (bucket, runtime) = (Arc::<Mutex<Bucket>>::default(), tokio::runtime::Runtime::new().unwrap());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let key = json!({
        "gcs_base_url": format!("http://{}", listener.local_addr().unwrap()),
        "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": "",
    });
    runtime.spawn(
        axum::serve(listener, axum::Router::new().fallback(handle_request).with_state(bucket.clone())).into_future(),
    );
    let dir = job_from("type = 'file'\npath = 'in.jsonl'\nfollow = true", "type = 'discard'");
    let eddy = dir.write("in.jsonl", "").eddy("run job.toml --state-dir gs://state/job --set checkpoint.interval=20ms");
    let eddy = eddy.env("GOOGLE_SERVICE_ACCOUNT_KEY", key.to_string()).env("GOOGLE_DISABLE_BULK_DELETE", "true");
    let mut running = eddy.env("NO_PROXY", "127.0.0.1").spawn();
    running.until("it has written three manifests", |_| {
        dir.append("in.jsonl", rows(0..1));
        bucket.lock().unwrap().manifest_write_times.len() >= 3
    });
    running.stop().ok();
    let times = &bucket.lock().unwrap().manifest_write_times;
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)), "{times:?}");
}
