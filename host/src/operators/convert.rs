//! The convert step. It has no state, so any worker runs it on any micro-batch. Its inputs merge in the order of the
//! job's input, and then in the order of `inputs`.

use std::sync::Arc;

use crate::execution::error_record::Errors;
use crate::execution::function_input::{FunctionInput, InputBatch};
use crate::execution::function_output::Emitter;
use crate::execution::key_time::assign_keys_and_times;
use crate::execution::keyed::operator::KeyedOperator;
use crate::execution::keyed::superstep::Superstep;
use crate::execution::micro_batch::{MicroBatch, Next, OperatorContext};
use crate::execution::operator::Operator;
use crate::functions::api::Functions;
use crate::plan::{Binding, KeyTimeFields, Node};
use crate::record::{Batch, Ports, merge_order};

pub struct Convert {
    node: Node,
}

impl Convert {
    pub fn new(node: &Node) -> Self {
        Self { node: node.clone() }
    }

    pub fn apply(&self, ports: &mut Ports, context: &mut OperatorContext) -> anyhow::Result<()> {
        let node = &self.node;
        if ports.all(&node.inputs).next().is_none() {
            return Ok(());
        }
        let mut errors = Errors::default();
        match node.get_function() {
            Some(binding) => {
                call_function(binding, node.get_key_time_fields(), ports.all(&node.inputs), context, &mut errors)?
                    .emit(node, ports)
            }
            None => self.pass_through(ports, context, &mut errors)?,
        }
        errors.emit(node, context.arena, ports);
        Ok(())
    }

    fn pass_through(
        &self,
        ports: &mut Ports,
        context: &mut OperatorContext,
        errors: &mut Errors,
    ) -> anyhow::Result<()> {
        let mut batches: Vec<_> = ports.all(&self.node.inputs).cloned().collect();
        if let Some(filter) = self.node.get_trigger() {
            batches = filter_batches(filter, &batches, context, errors)?;
            // Errors are sorted by row index, which filtering has shifted.
            std::mem::take(errors).emit(&self.node, context.arena, ports);
        }
        if let Some(key_time_fields) = self
            .node
            .get_key_time_fields()
            .filter(|key_time_fields| key_time_fields.key.is_some() || key_time_fields.time.is_some())
        {
            for (index, batch) in batches.iter_mut().enumerate() {
                *batch = assign_keys_and_times(key_time_fields, None, (index, batch), context, errors)?.into();
            }
        }
        merge_batches(batches).into_iter().for_each(|batch| ports.emit(self.node.outputs[0], batch));
        Ok(())
    }
}

/// Returns the rows of `batches` for which `trigger` fires, merged in order.
pub fn filter_batches(
    trigger: &Arc<Binding>,
    batches: &[Arc<Batch>],
    context: &mut OperatorContext,
    errors: &mut Errors,
) -> anyhow::Result<Vec<Arc<Batch>>> {
    let function_input = FunctionInput::gather(trigger, batches.iter().map(InputBatch::from_records), errors);
    let fired = function_input.evaluate_trigger(context, errors)?;
    Ok(function_input.get_unprojected_rows(fired.iter().map(|&row| row as usize)).into_iter().map(Arc::new).collect())
}

pub fn merge_batches(batches: Vec<Arc<Batch>>) -> Vec<Arc<Batch>> {
    if batches.len() <= 1 {
        return batches;
    }
    let positions = merge_order(batches.iter().map(|batch| &batch.row_metadata[..]));
    let rows = positions.map(|(batch, row)| (batches[batch].row_metadata[row], &*batches[batch], row));
    Batch::assemble(rows).into_iter().map(Arc::new).collect()
}

/// Runs a convert function on some batches.
pub fn call_function<'a, 'b>(
    binding: &'a Arc<Binding>,
    key_time_fields: Option<&'a KeyTimeFields>,
    inputs: impl Iterator<Item = &'b Arc<Batch>>,
    context: &mut OperatorContext,
    errors: &mut Errors,
) -> anyhow::Result<Emitter<'a>> {
    let function_input = FunctionInput::gather(binding, inputs.map(InputBatch::from_records), errors);
    let mut emitter = Emitter::new(binding, key_time_fields);
    function_input.call(errors, |rows| {
        let input = function_input.create_records(rows.clone(), context);
        let mut outputs = context.functions.convert(binding, &input)?;
        function_input.merge_kept_fields(rows.start, &mut outputs)?;
        Ok(emitter.add(outputs, &function_input.get_row_metadata()[rows], context)?)
    })?;
    Ok(emitter)
}

impl Operator for Convert {
    fn run(self: Arc<Self>, micro_batch: &mut MicroBatch, functions: &mut dyn Functions) -> anyhow::Result<Next> {
        let (ports, mut context) = micro_batch.split_context(functions);
        self.apply(ports, &mut context).map(|()| Next::Done)
    }
}

impl KeyedOperator for Convert {
    fn run(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()> {
        self.apply(&mut superstep.ports, context)
    }
}
