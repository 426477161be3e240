//! Adds the fields of input records to the outputs of a function that has `keep_fields`.

use crate::formats::{FieldMerger, Format};
use crate::functions::api::{Failure, Fault, Outputs};
use crate::plan::Function;
use crate::record::Column;

/// Each output repeats its record, so a call on several rows that would exceed this is bisected.
const MAX_MERGED_BYTES: usize = 128 << 20;

/// Converts the values of `outputs` to [`Function::get_output_format`]. `get_record` returns the record of a row of the
/// call with all its fields, or `None` for a control, a timer or a tombstone.
pub fn merge_kept_fields<'a>(
    function: &Function,
    outputs: &mut Outputs,
    get_record: impl Fn(usize) -> Option<(&'a Format, &'a [u8])>,
) -> Result<(), Fault> {
    if !function.keep_fields {
        return Ok(());
    }
    let output_count = outputs.rows.len();
    let (mut merger, mut values) = (FieldMerger::default(), Column::with_capacity(output_count, 128 * output_count));
    for (index, value) in outputs.values.iter().enumerate() {
        let Some(output_type) = outputs.get_value_port(index).and_then(|port| function.get_merged_type(port)) else {
            values.push(value);
            continue;
        };
        let row = outputs.rows[index] as usize;
        if let Err(cause) = values.try_push(|out| merger.merge_fields(get_record(row), output_type, value, out)) {
            values.push(&[]);
            outputs.failures.push(Failure { row, cause: format!("cannot merge the output into its record: {cause}") });
        }
        if values.data().len() > MAX_MERGED_BYTES {
            let cause = format!("with the fields that they keep, its outputs exceed {} MiB", MAX_MERGED_BYTES >> 20);
            return Err(Fault::Trap { cause, was_fresh: true, timed_out: false });
        }
    }
    outputs.values = values;
    outputs.sort_failures();
    Ok(())
}
