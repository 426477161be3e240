//! The `packed_indices` option of a process function: its lists of indices travel as extra columns of bytes, for
//! bindings that convert a `list<u32>` item by item.

use wasmtime::{ensure, format_err};

use super::bindings::exports::eddy::plugin::process::Changes;
use super::wire::Lowered;
use crate::plan::Function;

/// Below this, the extra columns cost more than the items do.
const MIN_ROW_COUNT: usize = 128;

fn is_packed(function: &Function, row_count: usize) -> bool {
    function.packed_indices && row_count >= MIN_ROW_COUNT
}

/// Returns the call's `slots` field, which is empty if they have been appended to the extra columns of `input`.
pub(super) fn pack_slots<'a>(function: &Function, slots: &'a [u32], input: &mut Lowered) -> &'a [u32] {
    if !is_packed(function, slots.len()) {
        return slots;
    }
    let bytes: Vec<u8> = slots.iter().flat_map(|slot| slot.to_le_bytes()).collect();
    input.extra.to_mut().push(("slots", [bytes].into_iter().collect()));
    &[]
}

/// Fills the lists of rows in `changes` from its extra columns, if the call's slots were packed.
pub(super) fn unpack_rows(function: &Function, row_count: usize, changes: &mut Changes) -> wasmtime::Result<()> {
    if !is_packed(function, row_count) {
        return Ok(());
    }
    for (name, rows) in [("rows", &mut changes.outputs.rows), ("state-rows", &mut changes.state_rows)] {
        let column = changes.outputs.records.extra.iter().flatten().find(|column| column.name == name);
        let column =
            column.ok_or_else(|| format_err!("it declares `packed_indices`, but returned no `{name}` column"))?;
        let (words, remainder) = column.cells.data.as_chunks();
        ensure!(remainder.is_empty(), "it returned a `{name}` column whose length is not a multiple of 4 bytes");
        *rows = words.iter().copied().map(u32::from_le_bytes).collect();
    }
    Ok(())
}
