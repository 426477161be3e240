//! Merges the accumulators of many windows side by side, with one call for each level of their merge trees.

use std::collections::BTreeMap;

use crate::execution::function_input::bisect_failures;
use crate::functions::api::Fault;
use crate::record::Column;
use crate::state::backend::StateBytes;

/// An accumulator in a [`MergePlan`].
#[derive(Clone, Copy)]
pub struct Operand {
    index: usize,
    /// How many calls must precede its use.
    depth: usize,
}

struct Merge {
    earlier: usize,
    later: usize,
    result: Operand,
}

#[derive(Default)]
pub struct MergePlan {
    accumulators: Vec<StateBytes>,
    merges: Vec<Merge>,
    /// The cause for each result that could not be computed.
    failures: BTreeMap<usize, String>,
}

impl MergePlan {
    #[inline]
    pub fn add_accumulator(&mut self, accumulator: StateBytes) -> Operand {
        self.accumulators.push(accumulator);
        Operand { index: self.accumulators.len() - 1, depth: 0 }
    }

    pub fn add_merge(&mut self, earlier: Operand, later: Operand) -> Operand {
        let result = Operand { depth: earlier.depth.max(later.depth) + 1, ..self.add_accumulator(StateBytes::new()) };
        self.merges.push(Merge { earlier: earlier.index, later: later.index, result });
        result
    }

    /// Merges from left to right. With no accumulators, the result is a new one.
    #[inline]
    pub fn add_fold(&mut self, mut accumulators: impl Iterator<Item = StateBytes>) -> Operand {
        let first = self.add_accumulator(accumulators.next().unwrap_or_default());
        accumulators.fold(first, |earlier, accumulator| {
            let later = self.add_accumulator(accumulator);
            self.add_merge(earlier, later)
        })
    }

    pub fn execute(
        &mut self,
        mut merge_columns: impl FnMut(&Column, &Column) -> Result<Column, Fault>,
    ) -> anyhow::Result<()> {
        let Self { accumulators, merges, failures } = self;
        merges.sort_by_key(|merge| merge.result.depth);
        for level in merges.chunk_by(|left, right| left.result.depth == right.result.depth) {
            let mut runnable = Vec::with_capacity(level.len());
            for merge in level {
                match failures.get(&merge.earlier).or(failures.get(&merge.later)).cloned() {
                    Some(cause) => _ = failures.insert(merge.result.index, cause),
                    None => runnable.push(merge),
                }
            }
            let failed = bisect_failures(runnable.len(), |rows| {
                let merges = &runnable[rows];
                let earlier: Column = merges.iter().map(|merge| &accumulators[merge.earlier]).collect();
                let later: Column = merges.iter().map(|merge| &accumulators[merge.later]).collect();
                let merged = merge_columns(&earlier, &later)?;
                for (merge, accumulator) in merges.iter().zip(merged.iter()) {
                    accumulators[merge.result.index] = StateBytes::from_slice(accumulator);
                }
                Ok(Vec::new())
            })?;
            failures.extend(failed.into_iter().map(|failure| (runnable[failure.row].result.index, failure.cause)));
        }
        // An error record shows the accumulator that could not be merged in.
        for merge in merges.iter().filter(|merge| failures.contains_key(&merge.result.index)) {
            accumulators[merge.result.index] = accumulators[merge.later].clone();
        }
        Ok(())
    }

    #[inline]
    pub fn get_accumulator(&self, operand: Operand) -> &StateBytes {
        &self.accumulators[operand.index]
    }

    #[inline]
    pub fn get_failure(&self, operand: Operand) -> Option<&str> {
        self.failures.get(&operand.index).map(String::as_str)
    }
}
