//! Runs the binary as a user would, in a directory of its own.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use serde_json::Value;

/// Only a hang takes this long, even with a plugin to build on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(600);

pub fn repo() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// Where the scripts in `tests/tools` install things.
pub fn tools() -> PathBuf {
    std::env::var_os("EDDY_TEST_TOOLS")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cache/eddy-tests"), PathBuf::from)
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TIMEOUT / 4, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

/// Sensor readings as JSON Lines, with `seq` from 0, a millisecond apart. About one in ten leaves the band 40 to 100.
pub fn readings(count: usize, keys: usize, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let reading = |seq| {
        let (key, value) = (random.usize(..keys), (0..3).map(|_| random.u32(330..4330)).sum::<u32>());
        let (ts, value) = (1_700_000_000_000 + seq, f64::from(value) / 100.0);
        format!("{{\"id\":\"sensor-{key:05}\",\"seq\":{seq},\"ts\":{ts},\"value\":{value},\"unit\":\"kPa\"}}\n")
    };
    (0..count).map(reading).collect()
}

/// The regulator's loop, from the followed file `in.jsonl` to `out.jsonl`.
pub const FEEDBACK_JOB: &str = r#"
name = "feedback"
plugins.regulator = "${PLUGINS}/regulator"
sources.readings = { type = "file", path = "in.jsonl", key = "id", follow = true }
steps.adjust = { type = "process", inputs = ["readings"], function = "regulator.adjust" }
sinks.out = { type = "file", inputs = ["adjust"], path = "out.jsonl" }

[feedback.band]
from = "adjust"
when = { function = "regulator.out_of_band", config = { low = 40.0, high = 100.0 } }
convert = { function = "regulator.to_control", config = { high = 100.0 } }
to = "adjust"
"#;

/// What the regulator's loop gives for these readings, one record at a time.
pub fn regulated(readings: &str) -> Vec<Value> {
    let mut factors = std::collections::HashMap::new();
    let adjust = |reading: Value| {
        let factor = factors.entry(reading["id"].to_string()).or_insert(1.0f64);
        let value = reading["value"].as_f64().unwrap() * *factor;
        let row = serde_json::json!({ "id": reading["id"], "seq": reading["seq"], "value": value, "factor": *factor });
        if value > 100.0 {
            *factor *= 0.9;
        } else if value < 40.0 && *factor < 1.0 {
            *factor = (*factor * 1.1).min(1.0);
        }
        row
    };
    json_lines(readings).into_iter().map(adjust).collect()
}

/// A temporary directory in which commands run. Jobs find plugins at `${PLUGINS}` and `${TEST_PLUGINS}`.
pub struct Dir(tempfile::TempDir);

impl Dir {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Creates a directory whose canonical path is exactly `byte_count` bytes long.
    pub fn with_path_length(byte_count: usize) -> Self {
        const RANDOM_BYTES: usize = 8;
        let parent = std::env::temp_dir().canonicalize().unwrap();
        let padding = byte_count.checked_sub(parent.as_os_str().len() + 1 + RANDOM_BYTES).expect("TMPDIR is too long");
        Self(tempfile::Builder::new().prefix(&"_".repeat(padding)).rand_bytes(RANDOM_BYTES).tempdir_in(parent).unwrap())
    }

    /// With `job.toml` in it.
    pub fn with_job(job: &str) -> Self {
        let dir = Self::new();
        dir.write("job.toml", job);
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = std::fs::File::options().append(true).create(true).open(self.path(name));
        file.unwrap().write_all(content.as_ref()).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn json(&self, name: &str) -> Vec<Value> {
        json_lines(&self.read(name))
    }

    /// 0 if there is no such file yet.
    pub fn count_lines(&self, name: &str) -> usize {
        memchr::memchr_iter(b'\n', &std::fs::read(self.path(name)).unwrap_or_default()).count()
    }

    /// `args` is split at spaces.
    pub fn eddy(&self, args: &str) -> Eddy {
        let mut command = Command::new(env!("CARGO_BIN_EXE_eddy"));
        command.args(args.split_whitespace()).current_dir(self.0.path());
        command.env("PLUGINS", repo().join("plugins")).env("TEST_PLUGINS", repo().join("tests/plugins"));
        Eddy(command)
    }
}

pub struct Eddy(pub Command);

impl Eddy {
    pub fn arg(mut self, arg: impl AsRef<std::ffi::OsStr>) -> Self {
        self.0.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Runs it through a wrapper, such as `taskset`, whose last argument is the binary.
    pub fn under(self, mut wrapper: Command) -> Self {
        wrapper.args(self.0.get_args()).current_dir(self.0.get_current_dir().unwrap());
        wrapper.envs(self.0.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Self(wrapper)
    }

    /// A write past `block_count` blocks of 1 KiB in any file fails, as on a full disk.
    pub fn limit_file_size(self, block_count: usize) -> Self {
        let mut shell = Command::new("bash");
        let script = format!("trap '' XFSZ; ulimit -f {block_count}; exec \"$0\" \"$@\"");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_eddy")]);
        self.under(shell)
    }

    pub fn spawn(mut self) -> Running {
        let mut child = self.0.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) =
            (Collected::from(child.stdout.take().unwrap()), Collected::from(child.stderr.take().unwrap()));
        Running { stdin: child.stdin.take(), child, stdout, stderr }
    }

    pub fn run(self) -> Ran {
        self.spawn().finish()
    }

    pub fn feed(self, stdin: impl AsRef<[u8]>) -> Ran {
        let mut running = self.spawn();
        // It may rightly exit before it has read everything.
        _ = running.stdin.as_mut().unwrap().write_all(stdin.as_ref());
        running.finish()
    }

    #[track_caller]
    pub fn ok(self) -> Ran {
        self.run().ok()
    }
}

struct Collected(Arc<Mutex<String>>, Option<JoinHandle<()>>);

impl Collected {
    fn from(pipe: impl Read + Send + 'static) -> Self {
        let text = Arc::new(Mutex::new(String::new()));
        let shared = text.clone();
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                shared.lock().unwrap().extend([&*String::from_utf8_lossy(&line), "\n"]);
            }
        });
        Self(text, Some(reader))
    }

    fn so_far(&self) -> String {
        self.0.lock().unwrap().clone()
    }

    fn whole(&mut self) -> String {
        self.1.take().unwrap().join().unwrap();
        self.so_far()
    }
}

/// It is killed when dropped.
pub struct Running {
    pub child: Child,
    stdin: Option<ChildStdin>,
    stdout: Collected,
    stderr: Collected,
}

impl Running {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn stdout(&self) -> String {
        self.stdout.so_far()
    }

    pub fn stderr(&self) -> String {
        self.stderr.so_far()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for something that the running job should bring about.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        wait_until(what, || {
            let has_exited = self.has_exited();
            let holds = holds(self);
            assert!(holds || !has_exited, "it exited before {what}:\n{}", self.stderr.whole());
            holds
        });
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    /// `kill -9`.
    pub fn kill(mut self) -> Ran {
        self.child.kill().unwrap();
        self.wait()
    }

    /// SIGTERM, with stdin still open.
    pub fn stop(mut self) -> Ran {
        // What a test waits for may hold from an earlier run, when this one has only just begun.
        wait_until("it catches SIGTERM", || self.has_exited() || self.catches(Signal::TERM));
        if !self.has_exited() {
            self.signal(Signal::TERM);
        }
        self.wait()
    }

    /// Closes stdin, and waits for the exit.
    pub fn finish(mut self) -> Ran {
        self.stdin = None;
        self.wait()
    }

    pub fn wait(mut self) -> Ran {
        let began = Instant::now();
        while !self.has_exited() {
            assert!(began.elapsed() < TIMEOUT, "it hangs:\n{}", self.stderr());
            std::thread::sleep(Duration::from_millis(2));
        }
        Ran { code: self.child.wait().unwrap().code(), stdout: self.stdout.whole(), stderr: self.stderr.whole() }
    }

    /// Its peak resident memory so far.
    pub fn peak_bytes(&self) -> u64 {
        self.status("VmHWM:").trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
    }

    fn catches(&self, signal: Signal) -> bool {
        u64::from_str_radix(&self.status("SigCgt:"), 16).unwrap() & (1 << (signal.as_raw() - 1)) != 0
    }

    fn status(&self, field: &str) -> String {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("a job that was still running said:\n{}", self.stderr());
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stderr:\n{}", self.stderr);
        assert!(!self.stderr.contains("bug in Eddy"), "{}", self.stderr);
        self
    }

    /// Checks that stderr has some text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} in:\n{}", self.stderr);
        self
    }

    pub fn json(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }
}
