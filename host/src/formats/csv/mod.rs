//! CSV rows: their dialect, their cells, and numbers as spreadsheets write them.

mod cells;
mod formula;
mod layout;
mod number;

pub use cells::Cells;
pub(super) use formula::{needs_escape, unescape_formula};
pub use layout::CsvLayout;
pub use number::DecimalMark;
pub(super) use number::{Style, put_decimal, put_number};
