//! Recognizes CSV lines that parse as a row but are probably not one.

use super::cell_kind::CellKind;
use super::decode::BOM;
use super::options::{DetectionOptions, NonDataRows};
use crate::formats::csv::{Cells, CsvLayout};

const TOTAL_LABELS: [&str; 7] = ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt"];
const FOOTER_PREFIXES: [&str; 7] = ["source:", "note:", "notes:", "generated ", "exported ", "printed ", "end of "];

pub enum RowCheck {
    Data,
    Skip,
    Reject(String),
}

#[inline]
pub fn check_row(row: &[u8], is_multiline: bool, layout: &CsvLayout, options: &DetectionOptions) -> RowCheck {
    if is_multiline && !options.is_quote_explicit && has_merged_rows(row, layout) {
        return RowCheck::Reject(
            "a quoted cell spans lines that each have the header's number of cells; set the source's `quote` to \"\" \
             if quotes are plain text, or to '\"' if this is one row"
                .to_owned(),
        );
    }
    if options.non_data_rows == NonDataRows::Keep || !may_be_non_data(row, layout) {
        return RowCheck::Data;
    }
    match describe_non_data(row, layout) {
        None => RowCheck::Data,
        Some(_) if options.non_data_rows == NonDataRows::Skip => RowCheck::Skip,
        Some(description) => RowCheck::Reject(format!(
            "the row looks like {description}; set the source's `non_data_rows` to \"skip\" or \"keep\""
        )),
    }
}

/// Whether a stray quote probably joined several rows. In prose, unlike between cells, a space follows a comma.
fn has_merged_rows(row: &[u8], layout: &CsvLayout) -> bool {
    let mut lines = row.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty());
    let count_cells = |line: &[u8]| line.split(|&byte| byte == layout.separator).count();
    let is_prose =
        |line: &[u8]| layout.separator != b'\t' && line.windows(2).any(|pair| pair == [layout.separator, b' ']);
    let cell_count = lines.next().map_or(0, count_cells);
    let row_count = lines.clone().filter(|line| count_cells(line) == cell_count && !is_prose(line)).count();
    (layout.get_data_columns().len().max(2)..=layout.columns.len()).contains(&cell_count)
        && row_count * 2 > lines.count()
}

/// A fast test on the start of the row, which almost all data rows fail.
#[inline]
fn may_be_non_data(row: &[u8], layout: &CsvLayout) -> bool {
    let is_padding = |byte: u8| matches!(byte, b'"' | b'\'' | b' ') || byte == layout.separator;
    let text = row.strip_prefix(BOM).unwrap_or(row);
    let text = &text[text.iter().take_while(|&&byte| is_padding(byte)).count()..];
    let is_header_start = |name: &String| text.first() == name.as_bytes().first() && text.starts_with(name.as_bytes());
    match text {
        [b'#', ..] => true,
        _ if layout.columns.iter().take(2).any(is_header_start) => true,
        [a, b, c, ..] => matches!(
            &[a | 0x20, b | 0x20, c | 0x20],
            b"tot" | b"gra" | b"sub" | b"sum" | b"ges" | b"sou" | b"not" | b"gen" | b"exp" | b"pri" | b"end"
        ),
        _ => false,
    }
}

#[cold]
fn describe_non_data(row: &[u8], layout: &CsvLayout) -> Option<&'static str> {
    let row = row.strip_prefix(BOM).unwrap_or(row);
    let mut splitter = Cells::default();
    let is_split = splitter.split(row, layout).is_ok();
    let cells: Vec<_> = splitter.iter(row).take_while(|_| is_split).map(<[u8]>::trim_ascii).collect();
    if is_header(&cells, layout) {
        return Some("a repeated header");
    }
    // `#1` and `#ff0000` are data.
    if row.starts_with(b"# ") {
        return Some("a comment, which `comment = \"#\"` would skip");
    }
    let mut filled_cells = cells.iter().filter(|cell| !cell.is_empty());
    let label = str::from_utf8(filled_cells.next()?).ok()?;
    let lowercase_label = label.to_lowercase();
    let value_count = filled_cells.clone().count();
    if value_count == 0 {
        let is_footer = cells.len() > 1 && FOOTER_PREFIXES.iter().any(|prefix| lowercase_label.starts_with(prefix));
        return is_footer.then_some("a footer");
    }
    // In a full row, a lowercase `total` is the name of a metric.
    let is_total = TOTAL_LABELS.contains(&lowercase_label.trim_end_matches(':'))
        && (label != lowercase_label || value_count + 1 < cells.len())
        && filled_cells.all(|cell| CellKind::classify(cell) == CellKind::Number);
    is_total.then_some("a total")
}

fn is_header(cells: &[&[u8]], layout: &CsvLayout) -> bool {
    let is_name = |(index, (name, cell)): (usize, (&String, &&[u8]))| {
        let cell = if cell.is_empty() { "column".into() } else { String::from_utf8_lossy(cell) };
        *name == cell || *name == format!("{cell}_{}", index + 1)
    };
    cells.len() >= layout.get_data_columns().len() && layout.columns.iter().zip(cells).enumerate().all(is_name)
}
