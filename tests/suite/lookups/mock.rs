//! An HTTP/1.1 and HTTP/2 server on loopback that does as a test says.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::request::Parts;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

#[derive(Clone)]
pub struct Seen {
    pub head: Parts,
    pub path: String,
    pub body: String,
    pub at: Instant,
    /// How many requests for this path came before.
    pub repeats: usize,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.head.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Answers with the path.
    pub fn echo(&self) -> Act {
        Act::answer(200, &self.path)
    }

    pub fn number(&self) -> u64 {
        self.path[1..].parse().unwrap()
    }
}

pub struct Act {
    delay: Duration,
    /// `None` hangs up.
    response: Option<http::Response<Full<Bytes>>>,
}

impl Act {
    pub fn answer(status: u16, body: &str) -> Self {
        Self::answer_bytes(status, body.into())
    }

    pub fn answer_bytes(status: u16, body: Vec<u8>) -> Self {
        let response = http::Response::builder().status(status).body(body.into()).unwrap();
        Self { delay: Duration::ZERO, response: Some(response) }
    }

    pub fn hang_up() -> Self {
        Self { delay: Duration::ZERO, response: None }
    }

    pub fn never() -> Self {
        Self::hang_up().after(3_600_000)
    }

    pub fn after(self, millis: u64) -> Self {
        Self { delay: Duration::from_millis(millis), ..self }
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.response.as_mut().unwrap().headers_mut().insert(name, value.parse().unwrap());
        self
    }
}

struct State {
    script: Box<dyn Fn(&Seen) -> Act + Send + Sync>,
    seen: Mutex<Vec<Seen>>,
    repeats: Mutex<std::collections::HashMap<String, usize>>,
    /// Each request under way holds a clone.
    busy: Arc<()>,
    peak_concurrency: AtomicUsize,
    connections: AtomicUsize,
}

pub struct Mock {
    pub url: String,
    state: Arc<State>,
    _runtime: tokio::runtime::Runtime,
}

impl Mock {
    pub fn new(script: impl Fn(&Seen) -> Act + Send + Sync + 'static) -> Self {
        Self::on(0, None, script)
    }

    pub fn on(
        port: u16,
        tls: Option<rustls::ServerConfig>,
        script: impl Fn(&Seen) -> Act + Send + Sync + 'static,
    ) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port))).unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let (seen, repeats, busy, peak_concurrency, connections) = Default::default();
        let state = Arc::new(State { script: Box::new(script), seen, repeats, busy, peak_concurrency, connections });
        let (shared, tls) = (state.clone(), tls.map(|config| tokio_rustls::TlsAcceptor::from(Arc::new(config))));
        runtime.spawn(async move {
            loop {
                let (stream, state, tls) = (listener.accept().await.unwrap().0, shared.clone(), tls.clone());
                state.connections.fetch_add(1, SeqCst);
                _ = stream.set_nodelay(true);
                tokio::spawn(async move {
                    let Some(tls) = tls else { return serve(stream, state).await };
                    if let Ok(stream) = tls.accept(stream).await {
                        serve(stream, state).await;
                    }
                });
            }
        });
        Self { url, state, _runtime: runtime }
    }

    /// The step's `http`, with further fields such as `, bearer = "x"`.
    pub fn table(&self, more: &str) -> String {
        format!("http = {{ url = \"{}\"{more} }}\n", self.url)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    pub fn requests(&self) -> usize {
        self.state.seen.lock().unwrap().len()
    }

    pub fn under_way(&self) -> usize {
        Arc::strong_count(&self.state.busy) - 1
    }

    pub fn get_peak_concurrency(&self) -> usize {
        self.state.peak_concurrency.load(SeqCst)
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, state: Arc<State>) {
    let service = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
        let state = state.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = String::from_utf8(body.collect().await.map_err(|_| "cut short")?.to_bytes().into()).unwrap();
            let path = head.uri.path_and_query().unwrap().to_string();
            let repeats =
                *state.repeats.lock().unwrap().entry(path.clone()).and_modify(|count| *count += 1).or_default();
            let seen = Seen { head, path, body, at: Instant::now(), repeats };
            let Act { delay, response } = (state.script)(&seen);
            state.seen.lock().unwrap().push(seen);
            let busy = state.busy.clone();
            if delay > Duration::from_secs(60) {
                // A cancellation that was sent with this request may not have been read yet.
                tokio::time::sleep(Duration::from_millis(100)).await;
                tokio::task::yield_now().await;
            }
            state.peak_concurrency.fetch_max(Arc::strong_count(&busy) - 1, SeqCst);
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            response.ok_or("hang up")
        }
    });
    let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    _ = builder.serve_connection(TokioIo::new(stream), service).await;
}
