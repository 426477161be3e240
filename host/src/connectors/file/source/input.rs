//! A file's bytes, decompressed if need be.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::bufread::MultiGzDecoder;

use super::fingerprint::FileFingerprint;
use super::offsets::FileOffset;
use crate::connectors::framing::Framer;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// The magic bytes of a skippable frame, with which parallel compressors start.
const ZSTD_SKIPPED: &[u8] = b"\x50\x2a\x4d\x18";
/// `max_expansion` applies only to output beyond this size.
const UNCHECKED_EXPANSION_BYTES: u64 = 64 << 20;

pub fn is_compressed(file: &File) -> io::Result<bool> {
    let mut start = [0; 4];
    file.read_at(&mut start, 0)?;
    Ok([GZIP, ZSTD, ZSTD_SKIPPED].iter().any(|magic| start.starts_with(magic)))
}

pub struct Input {
    reader: Box<dyn Read>,
    /// The bytes read from the file, and the bytes produced after decompression.
    consumed: Arc<AtomicU64>,
    pub produced: u64,
    max_expansion: u64,
}

impl Input {
    /// Reads from the current position of `file`, which may be a pipe.
    pub fn new(file: File, max_expansion: u64) -> io::Result<Self> {
        Self::from_reader(file, max_expansion)
    }

    pub fn from_reader(file: impl Read + 'static, max_expansion: u64) -> io::Result<Self> {
        let consumed = Arc::new(AtomicU64::new(0));
        let mut bytes = BufReader::with_capacity(64 << 10, CountingReader(file, consumed.clone()));
        let reader: Box<dyn Read> = match bytes.fill_buf()? {
            start if start.starts_with(GZIP) => Box::new(MultiGzDecoder::new(bytes)),
            start if start.starts_with(ZSTD) || start.starts_with(ZSTD_SKIPPED) => {
                Box::new(zstd::Decoder::with_buffer(bytes)?)
            }
            _ => Box::new(bytes),
        };
        Ok(Self { reader, consumed, produced: 0, max_expansion })
    }

    /// Reads a regular file from `offset`, or from its start. `None` as for [`Self::resume`].
    pub fn open(
        mut file: File,
        offset: Option<&FileOffset>,
        framer: &mut Framer,
        max_expansion: u64,
    ) -> io::Result<Option<Self>> {
        file.rewind()?;
        match offset {
            Some(offset) => Self::resume(file, offset, framer, max_expansion),
            None => Self::new(file, max_expansion).map(Some),
        }
    }

    /// Advances a new `framer` to `offset`. `None` if the file does not start with what had been read.
    pub fn resume(
        mut file: File,
        offset: &FileOffset,
        framer: &mut Framer,
        max_expansion: u64,
    ) -> io::Result<Option<Self>> {
        let position = &offset.position;
        if FileFingerprint::from(&file.metadata()?) == offset.fingerprint
            && !position.is_transcoded
            && !is_compressed(&file)?
        {
            let produced = file.seek(SeekFrom::Start(position.prefix.length))?;
            let consumed = Arc::new(AtomicU64::new(produced));
            framer.seek_to(position);
            return Ok(Some(Self {
                reader: Box::new(CountingReader(file, consumed.clone())),
                consumed,
                produced,
                max_expansion,
            }));
        }
        let mut input = Self::new(file, max_expansion)?;
        Ok(framer.skip_to(position, &mut input)?.then_some(input))
    }

    pub fn get_consumed_bytes(&self) -> u64 {
        self.consumed.load(Ordering::Relaxed)
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("its compressed data is cut short"),
            _ => error,
        })?;
        self.produced += count as u64;
        if self.produced > UNCHECKED_EXPANSION_BYTES.max(self.get_consumed_bytes().saturating_mul(self.max_expansion)) {
            return Err(io::Error::other(format!(
                "it expands to more than {} times its size; if the file is valid, raise the source's `max_expansion`",
                self.max_expansion
            )));
        }
        Ok(count)
    }
}

struct CountingReader<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
