//! Every sink's buffer and outbox. [`crate::connectors::api::sink`] describes the protocol.
//!
//! Rows are encoded on any worker, and enter the buffer in the order of the input. A row that cannot be encoded,
//! or is larger than a write may be, becomes an error record. A checkpoint saves the buffer and does not flush it.

mod buffer_limits;
mod outbox;
mod outbox_state;
mod rows;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::buffer_limits::BufferLimits;
use self::outbox::Outbox;
use self::outbox_state::OutboxState;
pub use self::outbox_state::renew_pending_writes;
use self::rows::{EncodedRows, RecordsBuilder};
use crate::checkpoint::{OperatorSnapshot, Snapshot, part};
use crate::config::Size;
use crate::connectors::api::sink::{CommitMode, Protocol, SinkWriter, WriteBatch, WriteResult};
use crate::execution::error_record::Errors;
use crate::execution::function_input::{FunctionInput, InputBatch};
use crate::execution::micro_batch::{MicroBatch, Next, Sequencer};
use crate::execution::operator::{Operator, OperatorStatus};
use crate::functions::api::Functions;
use crate::index::NodeId;
use crate::metrics::counters::Stats;
use crate::plan;
use crate::plan::Node;
use crate::record::{Column, Micros, merge_order, merge_runs};

pub struct Sink {
    pub id: NodeId,
    pub node: Node,
    pub protocol: Protocol,
    pub writer: Arc<dyn SinkWriter>,
    /// Notified whenever there may be something new to send or commit.
    pub notify: Notify,
    limits: BufferLimits,
    retains_records: bool,
    outbox: Mutex<Outbox>,
    /// Set only for a writer that needed a preview at the start.
    preview: Option<Arc<Sequencer>>,
    stats: Arc<Stats>,
    pipeline: Waker,
}

/// The inputs of [`Sink::new`] that come from the connector and the plan.
pub struct OpenedSink<'a> {
    pub settings: &'a plan::Sink,
    pub protocol: Protocol,
    pub writer: Arc<dyn SinkWriter>,
    pub committable: Vec<u8>,
    /// A feedback node reads the rows that it delivers.
    pub is_watched: bool,
}

impl Sink {
    pub fn new(
        id: NodeId,
        node: &Node,
        OpenedSink { settings, protocol, writer, committable, is_watched }: OpenedSink,
        saved: Option<&OperatorSnapshot>,
        stats: Arc<Stats>,
        pipeline: Waker,
        now: Micros,
    ) -> anyhow::Result<Self> {
        let limits = BufferLimits::new(&settings.buffer, settings.when.is_some(), &protocol);
        let mut state: OutboxState =
            saved.map(|saved| saved.decode_part(part::PENDING_WRITES)).transpose()?.flatten().unwrap_or_default();
        if protocol.rejects_rows {
            state.reencode(&*writer)?;
        }
        let reconciled_committable = writer.reconcile_checkpoint(state.next_number - 1)?;
        let mut outbox = Outbox::new(state, committable, limits, protocol, is_watched, now);
        reconciled_committable.into_iter().for_each(|committable| outbox.replace_committable(committable));
        Ok(Self {
            id,
            node: node.clone(),
            retains_records: protocol.rejects_rows || is_watched,
            outbox: Mutex::new(outbox),
            preview: writer.needs_preview().then(Arc::default),
            notify: Notify::new(),
            protocol,
            writer,
            limits,
            stats,
            pipeline,
        })
    }

    fn encode(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next> {
        let (ports, mut context) = micro_batch.split_context(functions);
        let batches: Vec<_> = ports.all(&self.node.inputs).cloned().collect();
        if batches.is_empty() {
            return Ok(Next::Done);
        }
        let mut errors = Errors::default();
        let mut flush_positions = Vec::new();
        if let Some(trigger) = self.node.get_trigger() {
            let function_input =
                FunctionInput::gather(trigger, batches.iter().map(InputBatch::from_records), &mut errors);
            flush_positions = function_input
                .evaluate_trigger(&mut context, &mut errors)?
                .into_iter()
                .map(|row| function_input.get_position(row as usize))
                .collect();
            flush_positions.sort_unstable();
        }
        // A row whose trigger failed is an error record, and replaying that delivers it.
        let failed_positions = errors.list_positions();
        let mut encoders: Vec<_> = batches.iter().map(|batch| self.writer.encoder(&batch.format)).collect();
        let count = batches.iter().map(|batch| batch.len()).sum();
        let value_bytes: usize = batches.iter().map(|batch| batch.values.count_bytes()).sum();
        let mut encoded = Column::with_capacity(count, (3 * value_bytes).min(value_bytes + (1 << 20)) + 32 * count);
        let mut records = RecordsBuilder::new(count, value_bytes);
        let (mut input_indices, mut flushes) = (Vec::with_capacity(count), Vec::new());
        let (mut unencodable_count, mut last_cause) = (0, String::new());
        for (index, rows) in merge_runs(batches.iter().map(|batch| &batch.row_metadata[..])) {
            let (batch, encoder) = (&batches[index], &mut *encoders[index]);
            let run = rows.clone().zip(&batch.row_metadata[rows.clone()]).zip(batch.values.cells(rows));
            for ((row, metadata), value) in
                run.filter(|((row, _), _)| !contains_position(&failed_positions, (index, *row)))
            {
                let record = context.arena.row(metadata, value);
                let pushed = encoded.try_push(|out| {
                    let start = out.len();
                    encoder(&record, out)?;
                    if out.len() - start > self.limits.bytes {
                        Err(self.describe_oversized_row(out.len() - start))
                    } else {
                        Ok(())
                    }
                });
                if let Err(cause) = pushed {
                    unencodable_count += 1;
                    last_cause.clone_from(&cause);
                    errors.add_row(batch, (index, row), None, cause);
                    continue;
                }
                anyhow::ensure!(
                    encoded.data().len() <= 2 * Column::MAX_BYTES,
                    "one batch grew to over 2 GiB; try a smaller --batch-size"
                );
                input_indices.push(metadata.input_index);
                if self.retains_records {
                    records.push(batch, &record);
                }
                if contains_position(&flush_positions, (index, row)) {
                    flushes.push(encoded.len());
                }
            }
        }
        drop(encoders);
        errors.emit(&self.node, context.arena, ports);
        let rows = EncodedRows { encoded, records: records.finish() };
        micro_batch.on_complete(move |completion| {
            let row_count = input_indices.partition_point(|&input_index| input_index < completion.failed_input);
            self.update_outbox(|outbox| outbox.add(rows, row_count, &flushes, completion.now));
            self.notify.notify_one();
            if unencodable_count > 0 && self.outbox.lock().record_unencodable(unencodable_count) {
                let (name, max_count) = (&self.node.name, self.protocol.max_unencodable_rows);
                anyhow::bail!(
                    "`{name}` cannot encode its first rows, more than {max_count} (max_rejected): {last_cause}"
                );
            }
            Ok(())
        });
        Ok(Next::Done)
    }

    #[cold]
    fn describe_oversized_row(&self, bytes: usize) -> String {
        let (bytes, limit) = (Size(bytes as u64), Size(self.limits.bytes as u64));
        format!("the row is too large to send: {bytes}, and a write may have {limit} (buffer.max_bytes)")
    }

    fn update_outbox<T>(&self, update: impl FnOnce(&mut Outbox) -> T) -> T {
        let mut outbox = self.outbox.lock();
        let result = update(&mut outbox);
        self.stats.nodes[self.id].waiting.store(outbox.count_rows() as u64, Relaxed);
        result
    }
}

/// `positions` is ascending, and nearly always empty.
#[inline(always)]
fn contains_position(positions: &[(usize, usize)], position: (usize, usize)) -> bool {
    !positions.is_empty() && positions.binary_search(&position).is_ok()
}

/// The methods that the sink driver calls.
impl Sink {
    /// Returns the next batches to send, after sealing any rows that have reached `max_wait`.
    pub fn take_next_send(&self, now: Micros) -> Option<Vec<Arc<WriteBatch>>> {
        let (has_sealed, write_batches) =
            self.update_outbox(|outbox| (outbox.advance_time(now), outbox.take_next_send()));
        if has_sealed {
            self.pipeline.wake_by_ref();
        }
        write_batches
    }

    pub fn take_next_prepare(&self) -> Option<Vec<Arc<WriteBatch>>> {
        self.outbox.lock().take_next_prepare()
    }

    /// When to call [`Self::take_next_send`] again, even without a notification.
    pub fn get_deadline(&self) -> Option<Micros> {
        self.outbox.lock().get_deadline()
    }

    pub fn acknowledge(&self, write_batches: &[Arc<WriteBatch>], write_result: WriteResult) {
        self.update_outbox(|outbox| {
            let delivered = outbox.acknowledge(write_batches, write_result, &self.node.name);
            self.stats.nodes[self.id].delivered.fetch_add(delivered as u64, Relaxed);
        });
        self.pipeline.wake_by_ref();
    }

    /// The committable that is waiting to be committed.
    pub fn get_uncommitted(&self) -> Option<Vec<u8>> {
        self.outbox.lock().uncommitted.clone()
    }

    pub fn record_committed(&self, committable: &[u8]) {
        self.outbox.lock().record_committed(committable);
        self.pipeline.wake_by_ref();
    }
}

impl Operator for Sink {
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next> {
        let Some(sequencer) = self.preview.clone() else { return self.encode(micro_batch, functions) };
        Next::at(&sequencer, move |micro_batch, _| {
            if self.writer.needs_preview() {
                let batches: Vec<_> = micro_batch.ports.all(&self.node.inputs).collect();
                let rows = merge_order(batches.iter().map(|batch| &batch.row_metadata[..]));
                for (batch, row) in rows.take_while(|_| self.writer.needs_preview()) {
                    self.writer.preview(&batches[batch].format, batches[batch].values.get(row));
                }
            }
            Ok(Next::Then(Box::new(move |micro_batch, functions| self.encode(micro_batch, functions))))
        })
    }

    fn get_status(&self) -> OperatorStatus {
        self.outbox.lock().get_status()
    }

    fn add_ready_rows(&self, micro_batch: &mut MicroBatch, _: usize) {
        let (rejected, delivered) = self.update_outbox(Outbox::take_ready);
        for (port, owned_batches) in [(self.node.errors, rejected), (self.node.outputs[0], delivered)] {
            owned_batches
                .into_iter()
                .for_each(|owned_batch| micro_batch.ports.emit(port, owned_batch.into_batch(&mut micro_batch.arena)));
        }
    }

    fn get_oldest_time(&self) -> Option<Micros> {
        self.outbox.lock().get_oldest_time()
    }

    fn flush(&self) -> bool {
        let has_sealed = self.update_outbox(Outbox::flush);
        self.notify.notify_one();
        has_sealed
    }

    fn save(self: Arc<Self>, snapshot: &mut Snapshot) {
        let name = &self.node.name;
        // The outbox stays locked, so that the writer receives no batch that was sealed after it was saved.
        let (saved, committable, row_count, writer_snapshot) = self.update_outbox(|outbox| {
            let stats = &self.stats.nodes[self.id];
            stats.delivered_at_snapshot.store(stats.delivered.load(Relaxed), Relaxed);
            (outbox.save(), outbox.committable.clone(), outbox.count_rows(), self.writer.take_snapshot())
        });
        let (sealed_below, writer, pre_committed) = (saved.next_number, self.writer.clone(), committable.clone());
        snapshot.add_retained_count(name, row_count);
        if self.protocol.commit_mode == CommitMode::PreparedWriteAhead {
            self.notify.notify_one();
        }
        snapshot.save_later(name, part::PENDING_WRITES, move |buffer| Ok(postcard::to_io(&saved, buffer)?));
        snapshot.save_later(name, part::COMMITTABLE, move |_| {
            let stored = writer_snapshot?.unwrap_or(pre_committed);
            writer.pre_commit(&stored).map(|()| stored)
        });
        snapshot.on_commit(move || {
            self.writer.notify_checkpoint_complete();
            self.outbox.lock().record_checkpoint(sealed_below, committable);
            self.notify.notify_one();
            Ok(())
        });
    }
}
