//! Turns what a function returned into batches on its node's ports.

use anyhow::ensure;
use smallvec::SmallVec;

use super::key_time::KeyTimeExtractor;
use super::micro_batch::OperatorContext;
use super::plugin_keys::compute_plugin_keys;
use crate::functions::api::{Failure, Outputs};
use crate::plan::{Binding, KeyTimeFields, Node};
use crate::record::{Batch, Column, MetadataArena, Ports, RowMetadata};

pub struct Emitter<'a> {
    binding: &'a Binding,
    key_time_fields: Option<&'a KeyTimeFields>,
    /// One for each of the function's outputs.
    batches: SmallVec<[Batch; 1]>,
}

impl<'a> Emitter<'a> {
    pub fn new(binding: &'a Binding, key_time_fields: Option<&'a KeyTimeFields>) -> Self {
        let function = &binding.function;
        let batches = (0..function.outputs.len()).map(|index| Batch::new(function.get_output_format(index))).collect();
        Self {
            binding,
            key_time_fields: key_time_fields
                .filter(|key_time_fields| key_time_fields.key.is_some() || key_time_fields.time.is_some()),
            batches,
        }
    }

    /// Takes the outputs of a call on rows with these row metadata, after any kept fields have been merged. Returns the
    /// rows that failed, whose outputs it drops.
    pub fn add(
        &mut self,
        outputs: Outputs,
        inputs: &[RowMetadata],
        context: &mut OperatorContext,
    ) -> anyhow::Result<Vec<Failure>> {
        let mut row_metadata = inherit(&outputs, inputs, context.arena);
        let Outputs { values, rows, ports, mut failures, .. } = outputs;
        let port = |index: usize| ports.as_ref().map_or(0, |ports| ports[index] as usize);
        if let Some(key_time_fields) = self.key_time_fields {
            let mut extractors: Vec<_> = self
                .batches
                .iter()
                .map(|b| KeyTimeExtractor::new(key_time_fields, &b.format, None, context.now))
                .collect();
            for (index, metadata) in row_metadata.iter_mut().enumerate() {
                if let Err(cause) =
                    extractors[port(index)].extract(metadata, values.padded(index), &mut Vec::new(), context.arena)
                {
                    failures.push(Failure { row: rows[index] as usize, cause });
                }
            }
            if let Some(key) = key_time_fields.get_plugin_key() {
                for (port_index, batch) in self.batches.iter().enumerate() {
                    let get_value = |index: usize| (port(index) == port_index).then(|| values.get(index));
                    let failed = compute_plugin_keys(key, &batch.format, &mut row_metadata, get_value, context)?;
                    failures.extend(failed.into_iter().map(|it| Failure { row: rows[it.row] as usize, ..it }));
                }
            }
            failures.sort_by_key(|failure| failure.row);
            failures.dedup_by_key(|failure| failure.row);
        }
        let held: usize = self.batches.iter().map(|batch| batch.values.count_bytes()).sum();
        ensure!(
            held + values.data().len() + context.arena.bytes() <= Column::MAX_BYTES,
            "{} made over 1 GiB of records from one batch; try a smaller --batch-size",
            self.binding.name
        );
        match self.batches.first_mut() {
            Some(first) if first.is_empty() && ports.is_none() && failures.is_empty() => {
                (first.values, first.row_metadata) = (values.into(), row_metadata);
            }
            _ => {
                for (index, metadata) in row_metadata.into_iter().enumerate() {
                    if failures.binary_search_by_key(&(rows[index] as usize), |failure| failure.row).is_err() {
                        self.batches[port(index)].push(metadata, values.get(index));
                    }
                }
            }
        }
        Ok(failures)
    }

    pub fn into_batches(self) -> SmallVec<[Batch; 1]> {
        self.batches
    }

    pub fn emit(self, node: &Node, ports: &mut Ports) {
        node.outputs.iter().zip(self.batches).for_each(|(&port, batch)| ports.emit(port, batch));
    }
}

fn inherit(outputs: &Outputs, inputs: &[RowMetadata], arena: &mut MetadataArena) -> Vec<RowMetadata> {
    let mut row_metadata: Vec<_> =
        outputs.rows.iter().map(|&row| RowMetadata { tombstone: false, ..inputs[row as usize] }).collect();
    let mut overwrite = |column: &Option<Column>, write: &mut dyn FnMut(&mut RowMetadata, &[u8])| {
        let Some(column) = column else { return };
        row_metadata
            .iter_mut()
            .zip(column.iter())
            .filter(|(_, cell)| !cell.is_empty())
            .for_each(|(metadata, cell)| write(metadata, cell));
    };
    overwrite(&outputs.keys, &mut |metadata, cell| metadata.key = arena.add_cell(&cell[1..]));
    overwrite(&outputs.headers, &mut |metadata, cell| {
        metadata.headers = arena.add_cell(if cell == [0] { &[] } else { cell })
    });
    overwrite(&outputs.times, &mut |metadata, cell| {
        metadata.time = cell.try_into().map_or(metadata.time, i64::from_le_bytes)
    });
    overwrite(&outputs.tombstones, &mut |metadata, _| metadata.tombstone = true);
    row_metadata
}
