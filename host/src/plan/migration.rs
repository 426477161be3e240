//! Validates the rules of `checkpoint.migrate` that name other nodes or functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bind::Binder;
use super::{Binding, Node, Port};
use crate::config::{Diagnostics, Job};
use crate::formats::{Format, check_upgrade, find_removed_fields};
use crate::index::NodeId;

/// Returns the `convert` function of each step that has one. `get_node` returns `None` for an invalid node.
pub(super) fn bind_state_conversions<'a>(
    job: &Job,
    get_node: impl Fn(NodeId) -> Option<&'a Node>,
    binder: &mut Binder,
    diagnostics: &mut Diagnostics,
) -> BTreeMap<NodeId, Arc<Binding>> {
    let (mut conversions, mut new_names) = (BTreeMap::new(), BTreeMap::new());
    let migrations = job.checkpoint.iter().flat_map(|checkpoint| &checkpoint.migrate);
    for (name, migration) in migrations.filter(|(_, it)| it.from.is_some() || it.convert.is_some()) {
        let path = format!("checkpoint.migrate.{name}");
        let Some(id) = job.nodes.position(|node| node.name == *name) else {
            let names = job.nodes.iter().map(|node| node.name.as_str());
            diagnostics.add(&path, format!("the job has no node `{name}`")).suggest(name, names);
            continue;
        };
        if let Some(old_name) = &migration.from {
            if job.nodes.iter().any(|node| node.name == *old_name) {
                diagnostics.add(&format!("{path}.from"), format!("`{old_name}` is still a node of the job"));
            } else if let Some(other_name) = new_names.insert(old_name, name) {
                diagnostics.add(&format!("{path}.from"), format!("`{old_name}` is also renamed to `{other_name}`"));
            }
        }
        let Some((function_name, node)) = migration.convert.as_ref().zip(get_node(id)) else { continue };
        let path = format!("{path}.convert");
        let Some(state) = node.get_function().and_then(|binding| binding.function.state.as_ref()) else {
            diagnostics.add(&path, format!("`{name}` has no function with a state"));
            continue;
        };
        let Some(binding) = binder.bind_state_conversion(id, function_name, &path, diagnostics) else { continue };
        match check_conversion(&binding, state) {
            Ok(()) => _ = conversions.insert(id, binding),
            Err(cause) => _ = diagnostics.add(&path, format!("`{function_name}` cannot convert state: {cause}")),
        }
    }
    conversions
}

fn check_conversion(Binding { function, .. }: &Binding, state: &Port) -> Result<(), String> {
    if let Some(column) = function.reads.first() {
        return Err(format!("it reads `{column}`, and receives only the saved state"));
    }
    let [output] = &function.outputs[..] else {
        return Err(format!("it has {} outputs, and must have one", function.outputs.len()));
    };
    let (from, to) = (output.port.format(), state.format());
    let reasons = match (&from, &to) {
        (Format::Typed(from), Format::Typed(to)) => {
            let removed_fields = find_removed_fields(from, from, to).into_iter();
            let mismatches = check_upgrade(from, to).err().unwrap_or_default().into_iter();
            mismatches.chain(removed_fields.map(|path| format!("the data in `{path}` would be lost"))).collect()
        }
        (Format::Typed(_) | Format::Json, Format::Typed(_) | Format::Json) => Vec::new(),
        _ => Vec::from_iter((from != to).then(|| "the encodings differ".to_owned())),
    };
    if reasons.is_empty() {
        Ok(())
    } else {
        Err(format!("it returns {from}, and the state is {to}: {}", reasons.join("; ")))
    }
}
