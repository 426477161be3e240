//! The `as_of` join. Both sides wait until the watermark passes them. They are then merged by time: a right row replaces
//! the key's table row, and a left row is joined to it.

use super::block::BlockRows;
use super::state::{ABSENT_ROW, JoinState};
use crate::record::Micros;

/// Applies `right_rows` to `state`, and calls `emit` for each of `left_rows` with the table row at its time.
#[inline]
pub fn merge_due_rows(
    state: &mut JoinState,
    left_rows: &[u8],
    right_rows: &[u8],
    mut emit: impl FnMut(Micros, &[u8], Option<&[u8]>),
) {
    let (mut changes, mut table_row) = (BlockRows(right_rows).peekable(), state.get_table_row());
    for (time, row) in BlockRows(left_rows) {
        while let Some((_, change)) = changes.next_if(|&(change_time, _)| change_time <= time) {
            table_row = Some(change).filter(|&change| change != ABSENT_ROW);
        }
        emit(time, row, table_row);
    }
    if let Some((_, last_change)) = BlockRows(right_rows).last() {
        state.set_table_row(last_change);
    }
}
