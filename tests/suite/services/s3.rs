//! MinIO, an S3 server with conditional writes, and a proxy that puts faults before it. `tests/tools/s3` installs it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStore, ObjectStoreExt};

use crate::harness::{Dir, Eddy, free_port, tools, wait_until};

pub const SECRET: &str = "s3-s3cret-key";

/// It has one bucket, `state`.
pub struct S3 {
    pub address: String,
    dir: Dir,
    server: Option<Child>,
}

impl S3 {
    pub fn start() -> Self {
        let dir = Dir::new();
        // MinIO takes each directory that it finds for a bucket.
        std::fs::create_dir_all(dir.path("data/state")).unwrap();
        let mut s3 = Self { address: format!("127.0.0.1:{}", free_port()), dir, server: None };
        s3.resume();
        s3
    }

    /// `kill -9`.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    pub fn resume(&mut self) {
        let minio = tools().join("s3/bin/minio");
        assert!(minio.exists(), "MinIO is not installed; run tests/tools/s3");
        let mut command = Command::new(minio);
        command.args(["server", "data", "--quiet", "--certs-dir", "certs", "--address", &self.address]);
        command.envs([("MINIO_ROOT_USER", "eddy"), ("MINIO_ROOT_PASSWORD", SECRET)]);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")]);
        self.server = Some(command.current_dir(self.dir.path("")).stdout(Stdio::null()).spawn().unwrap());
        wait_until("MinIO is ready", || {
            assert!(self.server.as_mut().unwrap().try_wait().unwrap().is_none(), "MinIO has exited");
            self.is_ready().unwrap_or(false)
        });
    }

    /// Points a command at this server.
    pub fn serve(&self, eddy: Eddy) -> Eddy {
        with_endpoint(eddy, &self.address)
    }

    /// The names of the objects in a directory.
    pub fn list(&self, directory: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.dir.path("data/state").join(directory)).into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// Returns every object of the bucket, by key.
    pub fn get_objects(&self) -> BTreeMap<String, Vec<u8>> {
        self.with_client(async |client| {
            let mut objects = BTreeMap::new();
            for object in client.list(None).try_collect::<Vec<_>>().await? {
                objects.insert(object.location.to_string(), client.get(&object.location).await?.bytes().await?.into());
            }
            Ok(objects)
        })
    }

    /// Copies every object to the file in `dir` that its key names.
    pub fn download_objects(&self, dir: &Dir) {
        self.get_objects().into_iter().for_each(|(key, content)| _ = dir.write(&key, content));
    }

    pub fn put_object(&self, key: &str, content: Vec<u8>) {
        self.with_client(async |client| client.put(&key.into(), content.into()).await);
    }

    fn with_client<T>(&self, call: impl AsyncFnOnce(AmazonS3) -> object_store::Result<T>) -> T {
        // An error means that the process already has a provider.
        _ = Arc::unwrap_or_clone(eddy_host::io::tls::crypto_provider()).install_default();
        let builder = AmazonS3Builder::new().with_endpoint(format!("http://{}", self.address)).with_allow_http(true);
        let builder = builder.with_bucket_name("state").with_access_key_id("eddy").with_secret_access_key(SECRET);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { call(builder.build()?).await }).unwrap()
    }

    fn is_ready(&self) -> std::io::Result<bool> {
        let mut server = TcpStream::connect(&self.address)?;
        server.write_all(b"GET /minio/health/cluster HTTP/1.0\r\n\r\n")?;
        Ok(std::io::read_to_string(server)?.starts_with("HTTP/1.0 200"))
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.stop();
    }
}

fn with_endpoint(mut eddy: Eddy, address: &str) -> Eddy {
    let own = std::env::vars_os().map(|(name, _)| name).filter(|name| name.to_string_lossy().starts_with("AWS_"));
    own.for_each(|name| _ = eddy.0.env_remove(name));
    let eddy = eddy.env("AWS_ENDPOINT", format!("http://{address}")).env("AWS_ALLOW_HTTP", "true");
    eddy.env("AWS_ACCESS_KEY_ID", "eddy").env("AWS_SECRET_ACCESS_KEY", SECRET).env("NO_PROXY", "127.0.0.1")
}

pub enum Fault {
    None,
    /// The request takes effect, and its connection closes with no answer.
    LoseAnswer,
    /// The proxy answers with this status and headers, and the server hears nothing.
    Answer(&'static str),
}

type Script = dyn FnMut(&str) -> Fault + Send;

pub struct Proxy {
    address: String,
}

impl Proxy {
    /// `script` sees each request's line and headers in lower case. It may block, which delays that request.
    pub fn start(s3: &S3, script: impl FnMut(&str) -> Fault + Send + 'static) -> Self {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), s3.address.clone());
        let address = listener.local_addr().unwrap().to_string();
        let script: Arc<Mutex<Script>> = Arc::new(Mutex::new(script));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, script) = (server.clone(), script.clone());
                std::thread::spawn(move || relay(&client, &server, &script));
            }
        });
        Self { address }
    }

    pub fn serve(&self, eddy: Eddy) -> Eddy {
        with_endpoint(eddy, &self.address)
    }
}

/// Carries one request, and then closes the connection.
fn relay(mut client: &TcpStream, server: &str, script: &Mutex<Script>) -> std::io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let lower = head.to_lowercase();
    let length = lower.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let fault = script.lock().unwrap()(&lower);
    if let Fault::Answer(answer) = fault {
        return write!(client, "HTTP/1.1 {answer}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    }
    let (mut server, mut answer) = (TcpStream::connect(server)?, Vec::new());
    write!(server, "{}\r\nconnection: close\r\n\r\n", head.trim_end())?;
    server.write_all(&body)?;
    server.read_to_end(&mut answer)?;
    if matches!(fault, Fault::LoseAnswer) { Ok(()) } else { client.write_all(&answer) }
}
