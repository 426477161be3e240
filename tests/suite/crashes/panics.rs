//! A panic on any of a job's threads or tasks fails the job with the panic message.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use eddy_host::checkpoint::{CheckpointStorage, DirectoryStorage, OperatorIdentity};
use eddy_host::config::{Diagnostics, Document};
use eddy_host::connectors::api::context::ConnectorContext;
use eddy_host::connectors::api::lookup::{Backend, LookupError, LookupRequest, LookupResponse, Service};
use eddy_host::connectors::api::sink::{Encoder, Protocol, Sink, SinkWriter, WriteBatch, WriteResult};
use eddy_host::formats::{Format, Schema};
use eddy_host::functions::wasm::Sandbox;
use eddy_host::io::filesystem::RealDisk;
use eddy_host::io::retry::ConnectorError;
use eddy_host::runtime::{CompiledJob, JobRunner, ProcessContext, WorkerPool, create_system_clock};
use eddy_host::{config, toolchain};
use futures_util::future::BoxFuture;

use crate::harness::{Dir, readings, repo};

const PANIC_MESSAGE: &str = "injected panic";
const COPY_JOB: &str = r#"
sources.in = { type = "file", path = "in.jsonl" }
sinks.out = { type = "discard", inputs = ["in"] }
"#;

struct PanickingConnector;

impl Sink for PanickingConnector {
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("panicking_sink")
    }

    fn protocol(&self) -> Protocol {
        Protocol::immediate()
    }

    fn open(&self, _: &[u8], _: &[Arc<Schema>], _: &ConnectorContext) -> anyhow::Result<Arc<dyn SinkWriter>> {
        Ok(Arc::new(Self))
    }
}

impl SinkWriter for PanickingConnector {
    fn encoder(&self, _: &Format) -> Encoder<'_> {
        Box::new(|_, _| Ok(()))
    }

    fn send<'a>(&'a self, _: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        Box::pin(async { panic!("{PANIC_MESSAGE}") })
    }
}

impl Service for PanickingConnector {
    fn open(&self, _: &ConnectorContext) -> anyhow::Result<Arc<dyn Backend>> {
        Ok(Arc::new(Self))
    }
}

impl Backend for PanickingConnector {
    fn send_request<'a>(&'a self, _: &'a Arc<LookupRequest>) -> BoxFuture<'a, Result<LookupResponse, LookupError>> {
        Box::pin(async { panic!("{PANIC_MESSAGE}") })
    }
}

/// Panics at the checkpoint with index `panic_index`.
struct PanickingStore {
    inner: DirectoryStorage,
    checkpoint_count: AtomicUsize,
    panic_index: Option<usize>,
}

impl CheckpointStorage for PanickingStore {
    fn get_location(&self) -> String {
        self.inner.get_location()
    }

    fn get(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        self.inner.get(name)
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        self.inner.put(name, bytes)
    }

    fn delete(&self, name: &str) -> anyhow::Result<()> {
        self.inner.delete(name)
    }

    fn list(&self) -> anyhow::Result<Vec<String>> {
        self.inner.list()
    }

    fn read_manifest(&self) -> anyhow::Result<Option<Vec<u8>>> {
        self.inner.read_manifest()
    }

    fn replace_manifest(&self, bytes: &[u8]) -> anyhow::Result<()> {
        assert!(Some(self.checkpoint_count.fetch_add(1, SeqCst)) != self.panic_index, "{PANIC_MESSAGE}");
        self.inner.replace_manifest(bytes)
    }
}

/// Runs `job` on real threads as a cluster runs a partition, and checks its error.
#[track_caller]
fn assert_job_fails(job: &str, inject: impl FnOnce(&mut CompiledJob), panic_index: Option<usize>, component: &str) {
    let dir = Dir::new();
    dir.write("in.jsonl", readings(3, 1, 1));
    let document = Document { file: "job.toml".into(), dir: dir.path(""), root: config::Setting::parse(job).unwrap() };
    let load_plugin = |_: &Document, path: &str| {
        Sandbox::new(toolchain::cache_dir()?.join("compiled"))?
            .load_file(&toolchain::build_if_stale(&repo().join(path))?)
    };
    let mut program =
        CompiledJob::check(document, Diagnostics::default(), &load_plugin).unwrap_or_else(|errors| panic!("{errors}"));
    inject(&mut program);

    let io = tokio::runtime::Runtime::new().unwrap();
    let setting = ProcessContext {
        disk: Arc::new(RealDisk),
        io: io.handle().clone(),
        now: create_system_clock(),
        confinement: None,
    };
    let inner = DirectoryStorage::new(setting.disk.clone(), dir.path(""));
    let store = Arc::new(PanickingStore { inner, checkpoint_count: 0.into(), panic_index });
    let workers = WorkerPool::start(1, setting.now.clone()).unwrap();
    let outcome = JobRunner::for_partition(Arc::new(program), store, None, &setting, &workers).and_then(JobRunner::run);
    let error = format!("{:#}", outcome.unwrap_err());
    assert!(error.contains(&format!("{component} panicked")) && error.contains(PANIC_MESSAGE), "{error}");
}

#[test]
fn panic_in_the_checkpoint_writer_fails_the_job() {
    assert_job_fails(COPY_JOB, |_| (), Some(0), "startup");
    assert_job_fails(COPY_JOB, |_| (), Some(1), "coordinator");
}

#[test]
fn panic_in_a_sink_fails_the_job() {
    let inject =
        |program: &mut CompiledJob| program.sinks.values_mut().for_each(|it| *it = Arc::new(PanickingConnector));
    assert_job_fails(COPY_JOB, inject, None, "out: the sink");
}

#[test]
fn panic_in_a_lookup_fails_the_job() {
    let job = r#"
        plugins.enrich = "plugins/enrich"
        sources.in = { type = "file", path = "in.jsonl" }
        steps.ask = { type = "lookup", inputs = ["in"], function = "enrich.profile", http.url = "http://127.0.0.1:1" }
        sinks.out = { type = "discard", inputs = ["ask"] }
    "#;
    let inject = |program: &mut CompiledJob| {
        program.lookups.values_mut().for_each(|it| it.service = Arc::new(PanickingConnector))
    };
    assert_job_fails(job, inject, None, "ask: the lookup");
}
