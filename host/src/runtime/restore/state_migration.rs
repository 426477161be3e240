//! Checks that a step's saved state converts to its new type without loss, given the job's `checkpoint.migrate`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::state_conversion::find_pending_conversion;
use crate::checkpoint::{CheckpointManifest, CheckpointStorage, OperatorSnapshot, Scope, part};
use crate::config::tables::Migration;
use crate::formats::{Format, Schema, check_upgrade, find_removed_fields, find_unknown_fields, rename_fields};
use crate::operators::registry::describe_saved;
use crate::plan::Binding;
use crate::runtime::compiled_job::CompiledJob;

/// Why a node cannot use its saved state.
pub(super) struct Incompatibility {
    pub cause: String,
    /// The first field that the new type lacks, if that is the cause.
    pub removed_field: Option<String>,
}

impl From<String> for Incompatibility {
    fn from(cause: String) -> Self {
        Self { cause, removed_field: None }
    }
}

/// Renames fields in the types of `saved`, and checks them against those of `current`. Postcard stores no field
/// names, so the saved values are valid for the renamed types.
pub(super) fn migrate_node(
    saved: &mut OperatorSnapshot,
    current: &OperatorSnapshot,
    migration: &Migration,
    conversion: Option<&Binding>,
) -> Result<(), Incompatibility> {
    if (saved.role, &saved.identity) != (current.role, &current.identity) {
        return Err(format!("it was {} and is now {}", saved.identity, current.identity).into());
    }
    let target_format = get_target_format(current, conversion);
    migrate_format(&mut saved.state_format, &target_format, "state", migration).map_err(|mut incompatibility| {
        match (&migration.convert, conversion) {
            (Some(name), Some(_)) => incompatibility.cause += &format!(" (as the input of `{name}`)"),
            (Some(name), None) => incompatibility.cause += &format!(" (`{name}` has been applied before)"),
            (None, _) => {}
        }
        incompatibility
    })?;
    if saved.get_part(part::BROADCAST_STATE).is_some_and(|shared| !shared.is_empty()) {
        migrate_format(&mut saved.broadcast_format, &current.broadcast_format, "shared state", migration)?;
    }
    Ok(())
}

/// The type that saved values convert to by field name.
fn get_target_format(current: &OperatorSnapshot, conversion: Option<&Binding>) -> Option<Format> {
    conversion.map(|binding| binding.function.input.format()).or_else(|| current.state_format.clone())
}

fn migrate_format(
    saved: &mut Option<Format>,
    current: &Option<Format>,
    state_kind: &str,
    migration: &Migration,
) -> Result<(), Incompatibility> {
    let Some(saved) = saved else { return Ok(()) };
    let Some(current) = current else { return Err(format!("its function no longer has a {state_kind}").into()) };
    let change = format!("its {state_kind} has changed from {saved} to {current}");
    match (saved, current) {
        (Format::Typed(from), Format::Typed(to)) => {
            *from = Arc::new(migrate_schema(from, to, &change, migration)?);
            Ok(())
        }
        // JSON has no type to compare, so `check_untyped_state` checks each value.
        (Format::Typed(_) | Format::Json, Format::Typed(_) | Format::Json) => Ok(()),
        (from, to) if from == to => Ok(()),
        _ => Err(change.into()),
    }
}

/// Returns `from` with its fields renamed, if it then converts to `to` without loss. `change` starts the error message.
pub(super) fn migrate_schema(
    from: &Schema,
    to: &Schema,
    change: &str,
    migration: &Migration,
) -> Result<Schema, Incompatibility> {
    let renamed = rename_fields(from, to, &migration.rename);
    let mut removed_fields = find_removed_fields(from, &renamed, to);
    removed_fields.retain(|path| !migration.drop.contains(path));
    let mut reasons = check_upgrade(&renamed, to).err().unwrap_or_default();
    reasons.extend(removed_fields.iter().map(|path| format!("the data in `{path}` would be lost")));
    if !reasons.is_empty() {
        let cause = format!("{change}: {}", reasons.join("; "));
        return Err(Incompatibility { cause, removed_field: removed_fields.into_iter().next() });
    }
    Ok(renamed)
}

/// Rejects state that was saved as untyped JSON and has a field that its new type lacks. `saved_nodes` are the nodes
/// that resume, and `manifest` has their new types.
pub(super) fn check_untyped_state(
    saved_nodes: &BTreeMap<String, OperatorSnapshot>,
    manifest: &CheckpointManifest,
    compiled_job: &CompiledJob,
    storage: &dyn CheckpointStorage,
) -> anyhow::Result<()> {
    let settings = compiled_job.job.checkpoint.as_ref();
    let check_value = |name: &str, value: &Value, format: &Option<Format>| {
        let Some(Format::Typed(schema)) = format else { return Ok(()) };
        let dropped_fields = settings.and_then(|it| it.migrate.get(name)).map_or(&[][..], |migration| &migration.drop);
        match find_unknown_fields(value, schema).into_iter().find(|path| !dropped_fields.contains(path)) {
            Some(path) => anyhow::bail!(
                "`{name}` has saved untyped JSON state, and the data in `{path}` would be lost, since {schema} lacks \
                 it. Nothing was touched. Add the field to the type, or `drop = [\"{path}\"]` under \
                 `[checkpoint.migrate.{name}]`"
            ),
            None => Ok(()),
        }
    };
    let mut untyped_nodes = BTreeMap::new();
    for (name, saved) in saved_nodes {
        let current = &manifest.nodes[name];
        if let (Some(Format::Json), Some(shared @ [_, ..])) =
            (&saved.broadcast_format, saved.get_part(part::BROADCAST_STATE))
        {
            check_value(name, &serde_json::from_slice(shared)?, &current.broadcast_format)?;
        }
        let conversion = compiled_job.plan.find_node(name).map(|id| find_pending_conversion(compiled_job, id, saved));
        let target_format = get_target_format(current, conversion.transpose()?.flatten());
        if saved.state_format == Some(Format::Json) && saved.state_format != target_format {
            untyped_nodes.insert(name.as_str(), (saved, target_format));
        }
    }
    if untyped_nodes.is_empty() {
        return Ok(());
    }
    manifest.read_keys(storage, &mut |name, entry| {
        let (Some((saved, format)), Scope::Value, Some(value)) = (untyped_nodes.get(name), entry.scope, entry.value)
        else {
            return Ok(());
        };
        let fields = Value::Object(describe_saved(saved, value)?);
        let panes = fields["panes"].as_array().into_iter().flatten();
        let accumulators = panes.filter_map(|pane| pane["accumulators"].as_array()).flatten();
        accumulators.chain([&fields["state"]]).try_for_each(|value| check_value(name, value, format))
    })
}
