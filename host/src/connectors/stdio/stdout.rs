//! The `stdout` sink, which also serves a `file` sink whose path is a device or a pipe. It cannot retract
//! output, so after a crash it repeats the rows since the last checkpoint.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use futures_util::future::BoxFuture;

use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::sink::{Encoder, Protocol, Sink, SinkWriter, WriteBatch, WriteResult};
use crate::connectors::lines::{LineOutput, LineSettings};
use crate::formats::{Format, Schema};
use crate::io::retry::ConnectorError;

/// The process that reads the output, such as `head`, has closed the pipe. The job ends without an error.
#[derive(Debug, thiserror::Error)]
#[error("the reader of the output has gone")]
pub struct ReaderGone;

pub struct Pipe {
    /// `None` for stdout.
    pub path: Option<PathBuf>,
    pub settings: LineSettings,
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Sink>> {
    let settings = LineSettings::take(config_context)?;
    settings.validate(config_context);
    Some(Arc::new(Pipe { path: None, settings }))
}

impl Sink for Pipe {
    fn identity(&self) -> OperatorIdentity {
        match &self.path {
            Some(path) => OperatorIdentity::new("pipe").with_property("path", path.display()),
            None => OperatorIdentity::new("stdout"),
        }
    }

    fn protocol(&self) -> Protocol {
        Protocol::immediate()
    }

    fn can_roll_back(&self) -> bool {
        self.path.as_ref().is_some_and(|path| path == "/dev/null")
    }

    fn is_transient(&self) -> bool {
        true
    }

    fn open(
        &self,
        _: &[u8],
        row_types: &[Arc<Schema>],
        context: &ConnectorContext,
    ) -> anyhow::Result<Arc<dyn SinkWriter>> {
        let file = match &self.path {
            Some(path) => {
                context.check_path_access(path)?;
                File::options().append(true).open(path)
            }
            None => std::io::stdout().as_fd().try_clone_to_owned().map(File::from),
        };
        let (name, lines) = (self.identity().to_string(), LineOutput::new(&self.settings, None, row_types));
        let file = file.with_context(|| format!("cannot open {name}"))?;
        Ok(Arc::new(PipeWriter { name, file, lines, has_header: AtomicBool::new(false) }))
    }
}

struct PipeWriter {
    name: String,
    file: File,
    lines: LineOutput,
    has_header: AtomicBool,
}

impl PipeWriter {
    fn write(&self, write_batches: &[Arc<WriteBatch>]) -> std::io::Result<()> {
        // Prevents two sinks on stdout from interleaving their lines.
        let _stdout = (self.name == "stdout").then(|| std::io::stdout().lock());
        if !self.has_header.swap(true, Ordering::Relaxed) {
            (&self.file).write_all(&self.lines.format_header())?;
        }
        write_batches.iter().try_for_each(|write_batch| (&self.file).write_all(write_batch.rows.data()))
    }
}

impl SinkWriter for PipeWriter {
    fn needs_preview(&self) -> bool {
        self.lines.needs_preview()
    }

    fn preview(&self, format: &Format, value: &[u8]) {
        self.lines.infer_columns(format, value);
    }

    fn encoder(&self, format: &Format) -> Encoder<'_> {
        self.lines.create_encoder(format)
    }

    fn send<'a>(&'a self, write_batches: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        Box::pin(async {
            match self.write(write_batches) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ConnectorError::Fatal(ReaderGone.into())),
                written => Ok(written
                    .map(|()| WriteResult::default())
                    .with_context(|| format!("cannot write to {}", self.name))?),
            }
        })
    }
}
