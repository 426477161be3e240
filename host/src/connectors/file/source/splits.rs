//! Samples of unread rows, with which a file holds the watermark back until it is read.

use std::io::Read;

use crate::connectors::framing::Framer;
use crate::record::RawBatch;

const MIN_SAMPLE_ROWS: usize = 2;
pub const MAX_SAMPLE_ROWS: usize = 16;

/// The next rows of `input`. `is_complete` says that a last line with no newline is a row.
///
/// `None` if there is no row. An error gives `None` too, and is reported when the file itself is read.
pub fn read_sample(mut framer: Framer, input: &mut impl Read, is_complete: bool) -> Option<RawBatch> {
    let mut sample: Option<RawBatch> = None;
    let mut has_more = true;
    while has_more && sample.as_ref().is_none_or(|sample| sample.rows.len() < MIN_SAMPLE_ROWS) {
        has_more = framer.fill(input).ok()?;
        let Some((raw_batch, _)) = framer.take_batch(is_complete && !has_more).ok()? else { continue };
        let is_valid = |row: &usize| raw_batch.faults.iter().all(|(fault_row, _)| *fault_row as usize != *row);
        for row in (0..raw_batch.rows.len()).filter(is_valid).take(MAX_SAMPLE_ROWS) {
            let sample = sample.get_or_insert_with(|| create_empty_batch(&raw_batch));
            let mut frame = raw_batch.rows[row].clone();
            frame.span.start = sample.data.len() as u32;
            sample.data.extend(raw_batch.value(row));
            frame.span.end = sample.data.len() as u32;
            sample.rows.push(frame);
        }
    }
    sample
}

fn create_empty_batch(raw_batch: &RawBatch) -> RawBatch {
    let (split, format) = (raw_batch.split.clone(), raw_batch.format.clone());
    RawBatch { split, format, data: Vec::new(), rows: Vec::new(), faults: Vec::new(), envelopes: None }
}
