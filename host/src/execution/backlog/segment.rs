//! A range of one micro-batch's inputs, with their rows and signals.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::execution::micro_batch::MicroBatch;
use crate::execution::signal::{Signal, SignalTrack};
use crate::index::{NodeId, PortId};
use crate::record::{Batch, MetadataArena, Micros, PortBatches, RowMetadata};

/// An estimate of what an input costs apart from its rows: its position, its key and a signal.
const INPUT_BYTES: usize = 96;
const SEGMENT_BYTES: usize = 512;

#[derive(Clone)]
pub struct Segment {
    content: Arc<Content>,
    input_indices: Range<u32>,
}

/// It may have rows and signals outside the range of a segment that shares it.
struct Content {
    arena: MetadataArena,
    ports: Vec<(PortId, PortBatches)>,
    tracks: Vec<SignalTrack>,
    oldest_time: OnceLock<Option<Micros>>,
}

/// The indices of the `items` whose input is in `input_indices`.
fn find_range<T>(items: &[T], get_input_index: impl Fn(&T) -> u32, input_indices: &Range<u32>) -> Range<usize> {
    let find = |bound: u32| items.partition_point(|item| get_input_index(item) < bound);
    find(input_indices.start)..find(input_indices.end)
}

impl Segment {
    pub fn new(arena: MetadataArena, ports: Vec<(PortId, PortBatches)>, tracks: Vec<SignalTrack>) -> Self {
        let input_indices = 0..arena.count_inputs();
        Self { content: Arc::new(Content { arena, ports, tracks, oldest_time: OnceLock::new() }), input_indices }
    }

    /// Removes the signals from `first_input` on from `micro_batch`, and those rows of the ports that `is_deferred` selects.
    pub fn extract(
        micro_batch: &mut MicroBatch,
        first_input: u32,
        is_deferred: impl Fn(PortId) -> bool,
    ) -> Option<Self> {
        let has_rows =
            |batch: &Arc<Batch>| batch.row_metadata.last().is_some_and(|metadata| metadata.input_index >= first_input);
        let mut ports = Vec::new();
        for port in micro_batch.ports.list_ports().filter(|&port| is_deferred(port)) {
            if !micro_batch.ports.get(port).iter().any(has_rows) {
                continue;
            }
            let batches = micro_batch.withdraw_batches(port);
            for batch in &batches {
                let mut earlier = batch.create_empty();
                earlier.extend_from(
                    batch,
                    find_range(&batch.row_metadata, |metadata| metadata.input_index, &(0..first_input)),
                    |metadata| *metadata,
                );
                micro_batch.emit_resumed(port, earlier);
            }
            ports.push((port, batches));
        }
        let mut tracks = Vec::new();
        for SignalTrack { node, signals } in &mut micro_batch.tracks {
            let later = signals.split_off(signals.partition_point(|(input_index, _)| *input_index < first_input));
            tracks.extend((!later.is_empty()).then_some(SignalTrack { node: *node, signals: later }));
        }
        micro_batch.tracks.retain(|track| !track.signals.is_empty());
        let input_indices = first_input..micro_batch.arena.count_inputs();
        (!ports.is_empty() || !tracks.is_empty())
            .then(|| Self { input_indices, ..Self::new(micro_batch.arena.clone(), ports, tracks) })
    }

    /// Appends its inputs to `micro_batch`, whose deferred ports hold only resumed rows. Returns the new input of its first.
    pub fn resume(&self, micro_batch: &mut MicroBatch) -> u32 {
        let Content { arena, ports, .. } = &*self.content;
        let first_input = micro_batch.arena.copy_inputs(arena, self.input_indices.clone());
        let map_input_index = |input_index: u32| input_index - self.input_indices.start + first_input;
        for (port, batches) in ports {
            for batch in batches {
                // Many small segments would otherwise make every later merge slow.
                let extended = if batches.len() == 1 { micro_batch.pop_resumed_like(*port, batch) } else { None };
                let mut resumed = extended.unwrap_or_else(|| batch.create_empty());
                resumed.extend_from(batch, self.find_rows(batch), |metadata| {
                    let (key, headers) = (arena.get_cell(metadata.key), arena.get_cell(metadata.headers));
                    let (key, headers) = (micro_batch.arena.add_cell(key), micro_batch.arena.add_cell(headers));
                    RowMetadata { key, headers, ..metadata.with_input_index(map_input_index(metadata.input_index)) }
                });
                micro_batch.emit_resumed(*port, resumed);
            }
        }
        for (node, signals) in self.get_tracks() {
            micro_batch.add_signals(
                node,
                signals.iter().map(|(input_index, signal)| (map_input_index(*input_index), signal.clone())).collect(),
            );
        }
        first_input
    }

    /// Shortens it to the inputs below `end`, and returns the others.
    pub fn split_off(&mut self, end: u32) -> Option<Self> {
        let rest = end..self.input_indices.end;
        self.input_indices.end = end.min(rest.end);
        (!rest.is_empty()).then(|| Self { content: self.content.clone(), input_indices: rest })
    }

    pub fn get_input_range(&self) -> Range<u32> {
        self.input_indices.clone()
    }

    fn find_rows(&self, batch: &Batch) -> Range<usize> {
        find_range(&batch.row_metadata, |metadata| metadata.input_index, &self.input_indices)
    }

    fn get_tracks(&self) -> impl Iterator<Item = (Option<NodeId>, &[(u32, Signal)])> {
        let tracks = self.content.tracks.iter();
        tracks
            .map(|track| (track.node, &track.signals[find_range(&track.signals, |entry| entry.0, &self.input_indices)]))
    }

    fn get_batches(&self) -> impl Iterator<Item = &Arc<Batch>> {
        self.content.ports.iter().flat_map(|(_, batches)| batches)
    }

    /// The input of each record that has entered `lookup`, in order.
    pub fn get_lookup_requests(&self, lookup: NodeId) -> impl Iterator<Item = u32> {
        let signals = self.get_tracks().filter(move |(node, _)| *node == Some(lookup)).flat_map(|(_, signals)| signals);
        signals.filter(|(_, signal)| matches!(signal, Signal::LookupRequest)).map(|(input_index, _)| *input_index)
    }

    pub fn count_rows(&self) -> usize {
        self.get_batches().map(|batch| self.find_rows(batch).len()).sum()
    }

    pub fn get_byte_count(&self) -> usize {
        let count_bytes = |batch: &Arc<Batch>| {
            let rows = self.find_rows(batch);
            rows.len() * Batch::ROW_BYTES + batch.values.span(rows).len()
        };
        SEGMENT_BYTES + self.input_indices.len() * INPUT_BYTES + self.get_batches().map(count_bytes).sum::<usize>()
    }

    /// It may be the time of a row that has been resumed already.
    pub fn get_oldest_time(&self) -> Option<Micros> {
        let find_oldest =
            || self.get_batches().flat_map(|batch| &batch.row_metadata).filter_map(RowMetadata::event_time).min();
        *self.content.oldest_time.get_or_init(find_oldest)
    }
}
