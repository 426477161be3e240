//! What the server's commands print: tables for people, or JSON for scripts.

use serde::Serialize;

use super::print;

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints a line of JSON, or else what `describe` makes of the value.
    pub fn show<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        print(if self.json { serde_json::to_string(value)? } else { printable(&describe(value)) } + "\n")
    }
}

/// Records and plugins' messages must not drive the terminal.
pub(super) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// A title that starts with `>` is of a right-aligned column.
pub(super) fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.collect();
    let get_column = |(index, title): (usize, _)| (title, rows.iter().map(|row| row[index].clone()).collect());
    format_columns(&titles.into_iter().enumerate().map(get_column).collect::<Vec<_>>())
}

/// Like [`table`], from each column's title and cells.
pub(super) fn format_columns(columns: &[(&str, Vec<String>)]) -> String {
    let mut lines = vec![Vec::new(); 1 + columns.first().map_or(0, |(_, cells)| cells.len())];
    for (title, cells) in columns {
        let heading = title.trim_start_matches('>').to_uppercase();
        let cells = || [&heading].into_iter().chain(cells);
        let width = cells().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells()) {
            line.push(if title.starts_with('>') { format!("{cell:>width$}") } else { format!("{cell:width$}") });
        }
    }
    lines.iter().map(|line| line.join("  ").trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
