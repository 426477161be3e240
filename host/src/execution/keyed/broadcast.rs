//! Broadcast state, which broadcast controls update and all the keys of a stage read.

use std::sync::Arc;

use anyhow::Context;

use super::layout::{Broadcast, StageLayout};
use super::stage_batch::{BroadcastVersion, StageBatch};
use crate::checkpoint::{OperatorSnapshot, Snapshot, part};
use crate::execution::error_record::Errors;
use crate::execution::function_input::{FunctionInput, InputBatch, bisect_failures};
use crate::execution::micro_batch::MicroBatch;
use crate::formats::Converter;
use crate::functions::api::Functions;
use crate::plan::Node;

/// One for each of the layout's broadcasts.
pub struct BroadcastStates(Vec<Arc<[u8]>>);

impl BroadcastStates {
    pub fn new<'a>(
        layout: &StageLayout,
        get_saved_node: &dyn Fn(&Node) -> Option<&'a OperatorSnapshot>,
    ) -> anyhow::Result<Self> {
        let restore_state = |broadcast: &Broadcast| {
            let (node, mut state) = (&layout.operators[broadcast.operator].node, Vec::new());
            if let Some(saved) = get_saved_node(node)
                && let (Some(from), Some(to)) = (&saved.broadcast_format, &broadcast.binding.function.shared)
                && let Some(bytes) = saved.get_part(part::BROADCAST_STATE).filter(|bytes| !bytes.is_empty())
            {
                let converted = Converter::new(from, &to.format()).convert(bytes, &mut state);
                converted.with_context(|| format!("the shared state of `{}` does not fit its new type", node.name))?;
            }
            Ok(state.into())
        };
        layout.broadcasts.iter().map(restore_state).collect::<anyhow::Result<_>>().map(Self)
    }

    /// Applies the controls in `micro_batch`, and adds each version of the states to `stage_batch`.
    pub fn apply_controls(
        &mut self,
        layout: &StageLayout,
        stage_batch: &mut StageBatch,
        micro_batch: &mut MicroBatch,
        functions: &mut dyn Functions,
    ) -> anyhow::Result<()> {
        for (broadcast, state) in layout.broadcasts.iter().zip(&mut self.0) {
            let node = &layout.operators[broadcast.operator].node;
            update_state(broadcast, node, state, stage_batch, micro_batch, functions)?;
        }
        stage_batch.broadcast_versions.sort_by_key(|version| version.sequence_number);
        Ok(())
    }

    pub fn save(&self, layout: &StageLayout, snapshot: &mut Snapshot) {
        for (broadcast, state) in layout.broadcasts.iter().zip(&self.0) {
            let (name, state) = (&layout.operators[broadcast.operator].node.name, state.clone());
            snapshot.add_retained_count(name, usize::from(!state.is_empty()));
            snapshot.save_later(name, part::BROADCAST_STATE, move |_| Ok(state.to_vec()));
        }
    }
}

/// Applies one operator's broadcast controls to `state`, and records each version that a row or a timer can read.
fn update_state(
    &Broadcast { operator, ref binding, ref controls }: &Broadcast,
    node: &Node,
    state: &mut Arc<[u8]>,
    stage_batch: &mut StageBatch,
    micro_batch: &mut MicroBatch,
    functions: &mut dyn Functions,
) -> anyhow::Result<()> {
    let mut versions = vec![BroadcastVersion { sequence_number: 0, operator, state: state.clone() }];
    let (ports, context) = micro_batch.split_context(functions);
    let mut errors = Errors::default();
    let input = FunctionInput::gather(binding, InputBatch::list_controls(controls, ports), &mut errors);
    let get_handler = |row: usize| input.get_input_batch(row).0.handler;
    // Controls with no row or watermark between them are applied in one call.
    let get_call_key = |row: usize| {
        let sequence_number = input.get_row_metadata()[row].sequence_number;
        let earlier_row_count = stage_batch.sequence_numbers.partition_point(|&other| other < sequence_number);
        (get_handler(row), earlier_row_count, stage_batch.watermarks.get_watermark(sequence_number))
    };
    let rows: Vec<_> = (0..input.len()).collect();
    for call_rows in rows.chunk_by(|&left, &right| get_call_key(left) == get_call_key(right)) {
        let (first_row, handler) = (call_rows[0], get_handler(call_rows[0]).unwrap_or_default());
        let failures = bisect_failures(call_rows.len(), |rows| {
            let records = input.create_records(first_row + rows.start..first_row + rows.end, &context);
            *state = context.functions.update_broadcast_state(binding, handler, state, &records)?.into();
            Ok(Vec::new())
        })?;
        failures.into_iter().for_each(|failure| input.fail_row(first_row + failure.row, failure.cause, &mut errors));
        let sequence_number = input.get_row_metadata()[first_row].sequence_number;
        versions.push(BroadcastVersion { sequence_number, operator, state: state.clone() });
    }
    stage_batch.broadcast_versions.extend(versions);
    errors.emit(node, context.arena, ports);
    Ok(())
}
