//! The order in which the rows of several batches come together: by `sequence_number`, then by batch, then by row.

use std::ops::Range;

use smallvec::SmallVec;

use super::RowMetadata;

/// Gives each run of consecutive rows of one batch, as (batch, rows).
pub fn merge_runs<'a>(batches: impl Iterator<Item = &'a [RowMetadata]>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut cursors: SmallVec<[_; 4]> = batches.map(|row_metadata| (row_metadata, 0)).collect();
    std::iter::from_fn(move || {
        let heads = || {
            cursors
                .iter()
                .enumerate()
                .filter_map(|(batch, (row_metadata, row))| Some((row_metadata.get(*row)?.sequence_number, batch)))
        };
        let (_, batch) = heads().min()?;
        let runner_up = heads().filter(|head| head.1 != batch).min();
        let (row_metadata, start) = cursors[batch];
        let end = match runner_up {
            Some(next) => {
                start
                    + row_metadata[start..]
                        .iter()
                        .take_while(|metadata| (metadata.sequence_number, batch) < next)
                        .count()
            }
            None => row_metadata.len(),
        };
        cursors[batch].1 = end;
        Some((batch, start..end))
    })
}

/// Gives each row as (batch, row).
pub fn merge_order<'a>(
    batches: impl Iterator<Item = &'a [RowMetadata]> + Clone,
) -> impl ExactSizeIterator<Item = (usize, usize)> {
    let rows = batches.clone().map(<[RowMetadata]>::len).sum();
    let (mut runs, mut run) = (merge_runs(batches), (0, 0..0));
    (0..rows).map(move |_: usize| {
        if run.1.is_empty() {
            run = runs.next().unwrap_or_default();
        }
        (run.0, run.1.next().unwrap_or_default())
    })
}
