//! A plugin's log, its stdout and its stderr: cut to length, limited in rate, and kept to explain a trap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use super::bindings::eddy::plugin::host::Level;

const MAX_MESSAGE_BYTES: usize = 4096;
const LINES_PER_SECOND: u32 = 100;

/// It outlives an instance, so that trapping does not renew the allowance.
#[derive(Clone)]
pub(super) struct Console(Arc<Mutex<State>>);

struct State {
    plugin: String,
    partial_line: Vec<u8>,
    panic_message: Option<String>,
    second_began: Instant,
    lines_this_second: u32,
}

pub(super) fn shorten(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

impl Console {
    pub fn new(plugin: &str) -> Self {
        let (plugin, second_began) = (plugin.to_owned(), Instant::now());
        let state = State { plugin, partial_line: Vec::new(), panic_message: None, second_began, lines_this_second: 0 };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn log(&self, level: Level, message: &str) {
        self.0.lock().log(level, message);
    }

    pub fn set_last_words(&self, message: &str) {
        self.0.lock().panic_message = Some(shorten(message).to_owned());
    }

    pub fn take_panic_message(&self) -> Option<String> {
        self.0.lock().panic_message.take()
    }
}

impl State {
    fn log(&mut self, level: Level, message: &str) {
        if self.second_began.elapsed() >= Duration::from_secs(1) {
            (self.second_began, self.lines_this_second) = (Instant::now(), 0);
        }
        self.lines_this_second = self.lines_this_second.saturating_add(1);
        let plugin = &self.plugin;
        if self.lines_this_second > LINES_PER_SECOND {
            if self.lines_this_second == LINES_PER_SECOND + 1 {
                tracing::warn!("{plugin} logs over {LINES_PER_SECOND} lines a second; the rest are dropped");
            }
            return;
        }
        // Control characters could forge lines or drive the terminal.
        let message = shorten(message).replace(char::is_control, " ");
        match level {
            Level::Debug => tracing::debug!("{plugin}: {message}"),
            Level::Info => tracing::info!("{plugin}: {message}"),
            Level::Warn => tracing::warn!("{plugin}: {message}"),
            Level::Error => tracing::error!("{plugin}: {message}"),
        }
    }
}

impl IsTerminal for Console {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Console {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// For WASI 0.3, which is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Console {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let mut state = self.0.lock();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            let capacity = MAX_MESSAGE_BYTES.saturating_sub(state.partial_line.len());
            state.partial_line.extend(&part[..part.len().min(capacity)]);
            if part.ends_with(b"\n") {
                let line = std::mem::take(&mut state.partial_line);
                if !line.trim_ascii().is_empty() {
                    state.log(Level::Info, &String::from_utf8_lossy(line.trim_ascii_end()));
                }
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 << 10)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Console {
    async fn ready(&mut self) {}
}
