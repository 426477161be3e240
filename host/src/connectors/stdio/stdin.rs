//! Standard input. It cannot replay, so a stop pushes all that has been read, and leaves the rest in the pipe.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::source::{Source, SourceProperties};
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::framing::settings::ReadSettings;
use crate::connectors::framing::{Framer, READ_BYTES};
use crate::formats::registry::StreamFormat;
use crate::record::SourceSplit;

/// The longest delay before a stop is detected.
const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// How long a stop waits for each further byte of a half-read record.
const PARTIAL_RECORD_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

struct Stdin {
    split: Arc<SourceSplit>,
    settings: ReadSettings,
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Source>> {
    let split = Arc::new(SourceSplit {
        source: config_context.node.to_owned(),
        name: "stdin".to_owned(),
        unit: "line".to_owned(),
    });
    Some(Arc::new(Stdin { split, settings: config_context.take()? }))
}

impl Source for Stdin {
    fn get_properties(&self) -> SourceProperties {
        let is_opaque = self.settings.is_opaque(StreamFormat::JSON_LINES);
        SourceProperties { is_opaque, ..SourceProperties::default() }
    }

    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("stdin")
    }

    fn start(
        &self,
        _source_offset: Option<&[u8]>,
        source_queue: SourceQueue,
        _context: &ConnectorContext,
    ) -> Result<()> {
        let framer = Framer::new(self.split.clone(), &self.settings, StreamFormat::JSON_LINES);
        source_queue.spawn_reader(move |source_queue| read(framer, source_queue))
    }
}

fn read(mut framer: Framer, source_queue: &SourceQueue) -> Result<()> {
    let mut buffer = vec![0; READ_BYTES];
    loop {
        let (timeout, max_bytes) = match source_queue.is_stopping() {
            false => (POLL_TIMEOUT, READ_BYTES),
            true if framer.has_partial() => (PARTIAL_RECORD_TIMEOUT, 1),
            true => return Ok(()),
        };
        match read_with_timeout(&timeout, &mut buffer[..max_bytes]).context("cannot read stdin")? {
            None if max_bytes > 1 => {}
            None | Some(0) => return framer.finish()?.map_or(Ok(()), |raw_batch| source_queue.log_and_push(raw_batch)),
            Some(count) => framer
                .push(buffer[..count].to_vec())?
                .map_or(Ok(()), |raw_batch| source_queue.log_and_push(raw_batch))?,
        }
    }
}

/// `None` on timeout. It bypasses the standard library's buffer, which would read more than `buffer.len()` bytes.
fn read_with_timeout(timeout: &Timespec, buffer: &mut [u8]) -> Result<Option<usize>, Errno> {
    let stdin = io::stdin();
    if retry_on_intr(|| poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(timeout)))? == 0 {
        return Ok(None);
    }
    match retry_on_intr(|| rustix::io::read(&stdin, &mut *buffer)) {
        Err(Errno::AGAIN) => Ok(None),
        other => other.map(Some),
    }
}
