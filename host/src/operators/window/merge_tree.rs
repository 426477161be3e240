//! Gives a sliding window's result in a few merges, however many panes it spans and however late its records come.
//!
//! Panes are the leaves of a binary tree over their numbers. A window is split at the highest boundary of that tree, and
//! each half is a few whole subtrees, which are folded outwards from the boundary. Subtrees and folds are cached, so the
//! next window costs about four merges, and a record for an old pane invalidates only one path. The merges depend only
//! on the panes and the window, so a restart, which begins with no cache, gives the same bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::assigner::WindowGrid;
use super::merge_plan::{MergePlan, Operand};
use super::pane_list::Pane;
use crate::record::Micros;
use crate::state::backend::StateBytes;

/// Up to this many panes are cheaper to fold than to cache.
pub const MAX_UNCACHED_PANES: usize = 6;

#[derive(Clone, Copy)]
enum Half {
    Earlier,
    Later,
}

#[derive(Default)]
pub struct MergeCache {
    /// By the pane number at which the subtree's two children meet.
    subtrees: BTreeMap<u64, StateBytes>,
    /// For each half, outwards from the boundary: a subtree's pane numbers, and the fold up to and including it.
    folds: [Vec<(Range<u64>, StateBytes)>; 2],
    /// Nothing is cached from this pane number on.
    end: u64,
}

enum CacheEntry {
    Subtree(u64),
    Fold(Half, Range<u64>),
}

/// What a window's merges will add to its key's cache.
#[derive(Default)]
pub struct CacheUpdate(Vec<(CacheEntry, Operand)>);

struct TreeBuilder<'a> {
    cache: &'a mut MergeCache,
    grid: &'a WindowGrid,
    plan: &'a mut MergePlan,
    update: CacheUpdate,
}

impl MergeCache {
    /// A record has been added at `time`.
    pub fn invalidate(&mut self, grid: &WindowGrid, time: Micros) {
        let number = grid.get_pane_number(time);
        if number < self.end {
            // One more level covers the pane numbers that a daylight saving gap adds to a window.
            for level in 0..=grid.count_panes_in_window().ilog2() + 1 {
                self.subtrees.remove(&((number >> level | 1) << level));
            }
            for folds in &mut self.folds {
                folds.truncate(folds.iter().position(|(numbers, _)| numbers.contains(&number)).unwrap_or(usize::MAX));
            }
        }
    }

    /// Plans the merges of `panes`, which are all those of the window that ends at `end`.
    pub fn plan_window(
        &mut self,
        grid: &WindowGrid,
        panes: &[Pane],
        end: Micros,
        plan: &mut MergePlan,
    ) -> (Operand, CacheUpdate) {
        let (start, end) = (grid.get_pane_number(grid.get_start(end)), grid.get_pane_number(end));
        self.subtrees.extract_if(..=start, |_, _| true).for_each(drop);
        self.end = end;
        let level = (start ^ end).ilog2();
        let boundary = end >> level << level;
        let mut builder = TreeBuilder { cache: self, grid, plan, update: CacheUpdate::default() };
        let earlier = builder.plan_half(Half::Earlier, panes, boundary, boundary - start);
        let later = builder.plan_half(Half::Later, panes, boundary, end - boundary);
        let result = match (earlier, later) {
            (Some(earlier), Some(later)) => builder.plan.add_merge(earlier, later),
            _ => earlier.or(later).unwrap_or_else(|| builder.plan.add_accumulator(StateBytes::new())),
        };
        (result, builder.update)
    }

    /// `plan` has been executed.
    pub fn apply(&mut self, CacheUpdate(entry_edges): CacheUpdate, plan: &MergePlan) {
        for (entry, operand) in entry_edges.into_iter().filter(|(_, operand)| plan.get_failure(*operand).is_none()) {
            let accumulator = plan.get_accumulator(operand).clone();
            match entry {
                CacheEntry::Subtree(number) => _ = self.subtrees.insert(number, accumulator),
                CacheEntry::Fold(half, numbers) => self.folds[half as usize].push((numbers, accumulator)),
            }
        }
    }
}

impl TreeBuilder<'_> {
    fn count_panes_before(&self, panes: &[Pane], number: u64) -> usize {
        panes.partition_point(|pane| self.grid.get_pane_number(pane.start) < number)
    }

    /// Folds the subtrees that cover `length` pane numbers on one side of `boundary`. `None` if they have no panes.
    fn plan_half(&mut self, half: Half, panes: &[Pane], boundary: u64, length: u64) -> Option<Operand> {
        let (mut covered, mut cached_count, mut fold) = (0, 0, None);
        while covered < length {
            let previously_covered = covered;
            covered += 1 << (length - covered).ilog2();
            let numbers = match half {
                Half::Earlier => boundary - covered..boundary - previously_covered,
                Half::Later => boundary + previously_covered..boundary + covered,
            };
            let folds = &self.cache.folds[half as usize];
            if fold.is_none() && folds.get(cached_count).is_some_and(|(cached, _)| *cached == numbers) {
                cached_count += 1;
                continue;
            }
            let leaves =
                &panes[self.count_panes_before(panes, numbers.start)..self.count_panes_before(panes, numbers.end)];
            if !leaves.is_empty() {
                let (inner, subtree) = (fold.or_else(|| self.load_fold(half, cached_count)), self.plan_subtree(leaves));
                let merged = inner.map_or(subtree, |inner| match half {
                    Half::Earlier => self.plan.add_merge(subtree, inner),
                    Half::Later => self.plan.add_merge(inner, subtree),
                });
                self.update.0.push((CacheEntry::Fold(half, numbers), *fold.insert(merged)));
            }
        }
        fold.or_else(|| self.load_fold(half, cached_count))
    }

    /// Keeps the first `count` cached folds of a half, and returns the last of them.
    fn load_fold(&mut self, half: Half, count: usize) -> Option<Operand> {
        let folds = &mut self.cache.folds[half as usize];
        folds.truncate(count);
        folds.last().map(|(_, accumulator)| self.plan.add_accumulator(accumulator.clone()))
    }

    fn plan_subtree(&mut self, leaves: &[Pane]) -> Operand {
        let [first, .., last] = leaves else { return self.plan.add_fold(leaves.iter().flat_map(Pane::accumulators)) };
        let (first, last) = (self.grid.get_pane_number(first.start), self.grid.get_pane_number(last.start));
        let level = (first ^ last).ilog2();
        let boundary = last >> level << level;
        if let Some(accumulator) = self.cache.subtrees.get(&boundary) {
            return self.plan.add_accumulator(accumulator.clone());
        }
        let (earlier, later) = leaves.split_at(self.count_panes_before(leaves, boundary));
        let (earlier, later) = (self.plan_subtree(earlier), self.plan_subtree(later));
        let merged = self.plan.add_merge(earlier, later);
        self.update.0.push((CacheEntry::Subtree(boundary), merged));
        merged
    }
}
