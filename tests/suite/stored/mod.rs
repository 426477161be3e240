//! Compatibility with the stored data and the plugins of a release. `README.md` describes the fixtures.

mod fixture;
mod kafka;
mod migration;
mod operators;
mod plugins;
mod server;
mod sinks;
mod sources;

use std::ops::Range;

/// JSON Lines such as `{"id":"row-7","n":7}`. The `id` appears verbatim in every encoding of the row.
fn format_rows(numbers: Range<i64>) -> String {
    numbers.map(|n| format!("{{\"id\":\"row-{n}\",\"n\":{n}}}\n")).collect()
}
