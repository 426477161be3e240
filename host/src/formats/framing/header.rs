//! Finds a CSV stream's separator and header, below any titles that a spreadsheet put above them.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::options::{Detection, DetectionOptions, StreamHead};
use super::sample::{MAX_COLUMNS, Row, Sample, is_full};
use super::split::{Splitter, StreamLayout};
use crate::formats::csv::{CsvLayout, DecimalMark};

/// The last wins a tie.
const SEPARATORS: [u8; 4] = *b"|,;\t";
const MAX_NAME_BYTES: usize = 4096;

pub fn detect_layout(head: StreamHead, options: &DetectionOptions) -> Result<Option<Detection>> {
    head.check_not_utf16()?;
    // Excel's own hint, on a line above all else.
    let hint = match head.text {
        [b's', b'e', b'p', b'=', separator @ 1..0x80, b'\n' | b'\r', ..] => Some(*separator),
        _ => None,
    };
    let first_line = options.header_line.unwrap_or(1 + u64::from(hint.is_some()));
    let mut layout = options.dialect.clone();
    let separators = options.separator.or(hint).map_or(SEPARATORS.to_vec(), |separator| vec![separator]);
    let mut samples: Vec<_> =
        separators.into_iter().map(|separator| Sample::read(head, separator, &layout, first_line)).collect();
    let has_header = options.columns.is_none() || options.header_line.is_some();
    let is_header_detected = has_header && options.header_line.is_none();
    let find_header = |sample: &Sample| if options.header_line.is_some() { 0 } else { sample.find_header() };
    if !truncate_samples(&mut samples, head, has_header) {
        return Ok(None);
    }
    let Some(sample) = samples.iter().max_by_key(|sample| sample.get_score(find_header(sample))) else {
        return Ok(None);
    };
    let header_index = if has_header { find_header(sample) } else { 0 };
    let (name, header) = (head.name, &sample.rows[header_index]);
    if is_header_detected {
        if header.cells.len() == 1 && samples.iter().any(Sample::is_title_above_table) {
            bail!(
                "{name}: line {} could be a title or the header of one column; set the source's `header_line`",
                header.line
            );
        }
        if let Some(ambiguity) = sample.describe_header_ambiguity(header_index, &layout.options.null_values) {
            bail!("{name}: {ambiguity}");
        }
    }
    let records = &sample.rows[header_index + usize::from(has_header)..];
    let (columns, padding_column_count) = match &options.columns {
        Some(columns) => (columns.clone(), 0),
        None => {
            let columns = name_columns(header).with_context(|| format!("line {} of {name}", header.line))?;
            let data_width = records.iter().map(Row::get_width).fold(header.get_width(), usize::max);
            let padding_column_count = columns.len().saturating_sub(data_width);
            (columns, padding_column_count)
        }
    };
    let decimals =
        (0..columns.len()).map(|column| options.decimal.or_else(|| find_decimal_mark(records, column))).collect();
    layout.options.padding_column_count = padding_column_count;
    let stream_layout =
        StreamLayout::Csv(Arc::new(CsvLayout { columns, separator: sample.separator, decimals, ..layout }));
    if !has_header {
        let start_offset = if hint.is_some() { "sep=;".len() } else { 0 };
        return Ok(Some(Detection { start_offset, ..Detection::at_start(stream_layout) }));
    }
    if header_index > 0 {
        let line = header.line;
        tracing::warn!("{name}: taking line {line} for the header and skipping those above; `header_line` sets it");
    }
    Ok(Some(Detection { splitter: Splitter::after_record(stream_layout, header.last_line), start_offset: header.end }))
}

/// Truncates all samples to the shortest text that suffices, because more than that may or may not have been read.
/// False if there are not enough rows yet.
fn truncate_samples(samples: &mut Vec<Sample>, head: StreamHead, has_header: bool) -> bool {
    let is_enough = |&end: &usize| {
        let mut rows = samples.iter().map(|sample| &sample.rows[..sample.rows.partition_point(|row| row.end <= end)]);
        let is_one_column =
            |rows| get_last_two(rows, has_header).is_some_and(|(a, b)| a.get_width() == 1 && b.get_width() == 1);
        let fits = |(above, below): (&Row, &Row)| {
            let is_last_unnamed = above.cells.len() == below.cells.len() && above.get_width() * 2 > below.get_width();
            let width = above.get_width();
            above.error.is_none()
                && width > 1
                && width <= below.cells.len()
                && (width >= below.get_width() || is_last_unnamed)
        };
        let is_settled =
            rows.clone().all(is_one_column) || rows.clone().filter_map(|rows| get_last_two(rows, has_header)).any(fits);
        (head.is_live && is_settled) || rows.any(is_full)
    };
    match samples.iter().flat_map(|sample| &sample.rows).map(|row| row.end).filter(is_enough).min() {
        Some(end) => samples.iter_mut().for_each(|sample| sample.rows.retain(|row| row.end <= end)),
        None if head.is_final => {}
        None => return false,
    }
    samples.retain(|sample| !sample.rows.is_empty());
    true
}

/// The possible header and first record, by which a live stream is judged so that the record does not wait.
fn get_last_two(rows: &[Row], has_header: bool) -> Option<(&Row, &Row)> {
    rows.iter().nth_back(has_header.into()).zip(rows.last())
}

/// The mark on which all of a column's numbers that show one agree.
fn find_decimal_mark(records: &[Row], column: usize) -> Option<DecimalMark> {
    let mut marks = records.iter().filter_map(|row| DecimalMark::shown_by(row.cells.get(column)?));
    marks.next().filter(|&first| marks.all(|mark| mark == first))
}

/// Gives every column a unique name.
fn name_columns(header: &Row) -> Result<Vec<String>> {
    if let Some(error) = &header.error {
        bail!("invalid header: {error}");
    }
    if header.get_width() > MAX_COLUMNS || header.cells.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        bail!("a header may have {MAX_COLUMNS} columns, with names of up to {MAX_NAME_BYTES} bytes");
    }
    let mut names = Vec::new();
    let mut used_names = HashSet::new();
    for (index, cell) in header.cells.iter().take(MAX_COLUMNS).enumerate() {
        let Ok(name) = str::from_utf8(cell) else {
            bail!("the header is not UTF-8; set the source's `encoding`, for example to \"windows-1252\"");
        };
        let mut name = name.trim().to_owned();
        while name.is_empty() || !used_names.insert(name.clone()) {
            name = format!("{}_{}", if name.is_empty() { "column" } else { &name }, index + 1);
        }
        names.push(name);
    }
    Ok(names)
}
