//! `top`: the best results of each window, across keys.
//!
//! The shards emit *candidates*: a sort key whose bytes compare as `order_by` does, the result row, and the sort key's
//! length. So ties go to the row with the smaller text, whichever shard or partition emitted it. [`TopRows`] runs after the
//! stage. It holds the best candidates of each window, also in checkpoints, until all of the window's keys have fired.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;

use crate::checkpoint::{OperatorSnapshot, Snapshot, part};
use crate::execution::micro_batch::{MicroBatch, Next, Sequencer};
use crate::execution::operator::Operator;
use crate::execution::signal::Signal;
use crate::formats::Format;
use crate::functions::api::Functions;
use crate::index::NodeId;
use crate::plan::{Kind, Node, Top, Window};
use crate::record::{Batch, Micros, RowMetadata, pack};

/// By the time of the window's results.
type Candidates = BTreeMap<Micros, Vec<Vec<u8>>>;

/// `write_row` appends the result row.
pub fn write_candidate<E>(
    sort_key: &[u8],
    output: &mut Vec<u8>,
    write_row: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    output.extend_from_slice(sort_key);
    write_row(output)?;
    output.extend_from_slice(&(sort_key.len() as u32).to_le_bytes());
    Ok(())
}

fn get_candidate_row(candidate: &[u8]) -> Option<&[u8]> {
    let (content, sort_key_length) = candidate.split_last_chunk()?;
    content.get(u32::from_le_bytes(*sort_key_length) as usize..)
}

pub struct TopRows {
    id: NodeId,
    node: Node,
    top: Top,
    is_processing_time: bool,
    sequencer: Arc<Sequencer>,
    candidates: Mutex<Candidates>,
}

impl TopRows {
    /// `None` unless `node` has `top`.
    pub fn new(id: NodeId, node: &Node, saved: Option<&OperatorSnapshot>) -> anyhow::Result<Option<Self>> {
        let Kind::Window(Window { top: Some(top), layout, .. }) = &node.kind else { return Ok(None) };
        let candidates = saved.map(|saved| saved.decode_part(part::TOP_CANDIDATES)).transpose()?.flatten();
        Ok(Some(Self {
            id,
            node: node.clone(),
            top: *top,
            is_processing_time: layout.is_processing_time,
            sequencer: Arc::default(),
            candidates: Mutex::new(candidates.unwrap_or_default()),
        }))
    }

    fn retain_best(&self, candidates: &mut Vec<Vec<u8>>) {
        candidates.sort_unstable();
        candidates.truncate(self.top.limit);
    }

    /// Each input at which the stage has fired all windows that end by some time, and that time.
    fn list_completed_times(&self, micro_batch: &MicroBatch) -> impl Iterator<Item = (u32, Micros)> {
        // The gate defers a signal until the stage has fired everything up to it.
        let watermarks = micro_batch.get_signals(Some(self.id)).filter_map(|(input_index, signal)| match signal {
            Signal::Watermark(watermark) => Some((*input_index, watermark.time)),
            _ => None,
        });
        let tick = (self.is_processing_time && micro_batch.is_tick).then_some((0, micro_batch.now));
        tick.into_iter().chain(watermarks.filter(|&(_, time)| !self.is_processing_time || time == Micros::MAX))
    }

    fn emit_completed_windows(&self, micro_batch: &mut MicroBatch) -> anyhow::Result<()> {
        let (port, mut windows) = (self.node.outputs[0], self.candidates.lock());
        for batch in micro_batch.ports.take(port) {
            for (metadata, candidate) in batch.iter() {
                let candidates = windows.entry(metadata.time).or_default();
                candidates.push(candidate.to_vec());
                if candidates.len() > 2 * self.top.limit {
                    self.retain_best(candidates);
                }
            }
        }
        if windows.is_empty() {
            return Ok(());
        }
        let (mut input_indices, mut results) = (Vec::new(), Vec::new());
        for (input_index, completed_time) in self.list_completed_times(micro_batch) {
            while let Some(window) = windows.first_entry().filter(|window| *window.key() < completed_time) {
                let (time, mut candidates) = window.remove_entry();
                self.retain_best(&mut candidates);
                // As with a firing, each result gets an input of its own before the one that brings the watermark.
                for candidate in candidates {
                    let metadata = RowMetadata::for_input(input_index + results.len() as u32);
                    results.push((RowMetadata { time, ..metadata }, candidate));
                    input_indices.push(input_index);
                }
            }
        }
        if results.is_empty() {
            return Ok(());
        }
        micro_batch.insert_inputs(input_indices.into_iter());
        let mut batch = Batch::new(if self.top.is_partial { Format::Bytes } else { Format::Json });
        for (metadata, candidate) in &results {
            let value = if self.top.is_partial { Some(&candidate[..]) } else { get_candidate_row(candidate) };
            batch.push(*metadata, value.with_context(|| format!("`{}` read an invalid candidate", self.node.name))?);
        }
        micro_batch.ports.emit(port, batch);
        Ok(())
    }
}

impl Operator for TopRows {
    fn run(self: Arc<Self>, _: &mut MicroBatch, _: &mut dyn Functions) -> anyhow::Result<Next> {
        Next::at(&self.sequencer.clone(), move |micro_batch, _| {
            self.emit_completed_windows(micro_batch).map(|()| Next::Done)
        })
    }

    fn save(self: Arc<Self>, snapshot: &mut Snapshot) {
        let windows = self.candidates.lock();
        snapshot.add_retained_count(&self.node.name, windows.values().map(Vec::len).sum());
        snapshot.save(&self.node.name, part::TOP_CANDIDATES, pack(&*windows));
    }
}
