//! Converts saved values to a step's state type: by field name, and through `checkpoint.migrate.NAME.convert`.
//!
//! A step's snapshot lists the functions that its state has passed through, so each applies once, even if the type is
//! unchanged.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::checkpoint::{OperatorSnapshot, part};
use crate::formats::{Converter, Format};
use crate::functions::api::{ConvertFunctions, Fault, Records};
use crate::functions::wasm::PluginInstances;
use crate::index::NodeId;
use crate::plan::Binding;
use crate::record::{Column, pack};
use crate::runtime::compiled_job::CompiledJob;
use crate::state::backend::StateUpgrade;

fn read_applied_functions(node: &OperatorSnapshot) -> Result<BTreeSet<String>> {
    Ok(node.decode_part(part::STATE_CONVERSIONS)?.unwrap_or_default())
}

/// Returns the `convert` function of step `id`, unless `saved` has passed through it.
pub(super) fn find_pending_conversion<'a>(
    compiled_job: &'a CompiledJob,
    id: NodeId,
    saved: &OperatorSnapshot,
) -> Result<Option<&'a Binding>> {
    let Some(binding) = compiled_job.plan.state_conversions.get(&id) else { return Ok(None) };
    Ok((!read_applied_functions(saved)?.contains(&binding.function.name)).then_some(binding))
}

/// Records that the state of step `id` is in the form that its `convert` function returns.
pub(super) fn record_conversion(compiled_job: &CompiledJob, id: NodeId, node: &mut OperatorSnapshot) -> Result<()> {
    let Some(binding) = compiled_job.plan.state_conversions.get(&id) else { return Ok(()) };
    let mut function_names = read_applied_functions(node)?;
    function_names.insert(binding.function.name.clone());
    node.set_part(part::STATE_CONVERSIONS, pack(&function_names));
    Ok(())
}

/// `None` if values of type `from` need no conversion.
pub(super) fn create_state_upgrade<'a>(
    compiled_job: &CompiledJob,
    from: &Format,
    to: &Format,
    conversion: Option<&'a Binding>,
) -> Option<Box<StateUpgrade<'a>>> {
    let Some(binding) = conversion else {
        let mut converter = Some(Converter::new(from, to)).filter(|converter| !converter.is_identity())?;
        return Some(Box::new(move |state| convert_value(&mut converter, state)));
    };
    let mut input_converter = Converter::new(from, &binding.function.input.format());
    let mut output_converter = Converter::new(&binding.function.outputs[0].port.format(), to);
    let mut instances = PluginInstances::new(&compiled_job.plugins, compiled_job.job.limits);
    Some(Box::new(move |state| {
        let input = convert_value(&mut input_converter, state)?;
        let output =
            call_function(&mut instances, binding, &input).with_context(|| format!("`{}` failed", binding.name))?;
        convert_value(&mut output_converter, output.get(0))
    }))
}

fn convert_value(converter: &mut Converter, value: &[u8]) -> Result<Vec<u8>> {
    let mut converted = Vec::new();
    converter.convert(value, &mut converted)?;
    Ok(converted)
}

/// Returns a column of one value.
fn call_function(instances: &mut PluginInstances, binding: &Binding, input: &[u8]) -> Result<Column> {
    let records = Records { values: Cow::Owned([input].into_iter().collect()), extra: Vec::new() };
    let outputs = instances.convert(binding, &records).map_err(|fault| match fault {
        Fault::Trap { cause, .. } => anyhow!(cause),
        Fault::RowsFailed(failures) => anyhow!(failures.into_iter().map(|failure| failure.cause).collect::<String>()),
        Fault::Fatal(error) => error,
    })?;
    if let Some(failure) = outputs.failures.first() {
        bail!("{}", failure.cause);
    }
    ensure!(outputs.values.len() == 1, "it returned {} values for one state", outputs.values.len());
    Ok(outputs.values)
}
