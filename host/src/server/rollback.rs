//! The `[checkpoint]` settings with which a rollback restores state. They apply to that rollback only.

use super::api_error::{RollbackConflict, invalid};
use super::wire::{RollbackRequest, StateLoss};
use crate::config::tables::{Checkpoint, Migration};
use crate::config::{Diagnostics, Document, Job, Place, Setting, Value};
use crate::runtime::{RestoreConflict, StartRejected};

/// Returns `previous` with the discards and dropped fields of `request` in place of its own, which applied when it was
/// submitted, and with the node and field renames of `current` reversed.
pub(super) fn build_rollback_document(
    current: &Document,
    previous: &Document,
    request: RollbackRequest,
) -> anyhow::Result<Document> {
    let mut migrations = read_checkpoint_settings(previous).migrate;
    migrations.values_mut().for_each(|migration| migration.drop.clear());
    let previous_nodes = Job::read(previous, &mut Diagnostics::default()).nodes;
    let has_node = |name: &String| previous_nodes.iter().any(|node| node.name == *name);
    for (mut node, migration) in read_checkpoint_settings(current).migrate {
        if let Some(old_name) = migration.from.clone().filter(|old_name| has_node(old_name) && !has_node(&node)) {
            let new_name = std::mem::replace(&mut node, old_name);
            migrations.entry(node.clone()).or_default().from = Some(new_name);
        }
        let renames = &mut migrations.entry(node).or_default().rename;
        renames.extend(migration.rename.keys().map(|path| reverse_rename(path, &migration)));
    }
    for field in &request.drop_fields {
        let (node, path) =
            field.split_once('.').ok_or_else(|| invalid(format!("expected NODE.FIELD to drop, found `{field}`")))?;
        migrations.entry(node.to_owned()).or_default().drop.push(path.to_owned());
    }

    let build_setting = |value| Setting { value, place: Place::Flag };
    let build_text = |text| build_setting(Value::Text(text));
    let build_list = |items: Vec<String>| build_setting(Value::List(items.into_iter().map(build_text).collect()));
    let mut document = previous.clone();
    document.root.replace(&["checkpoint", "discard"], Some(build_list(request.discard)));
    for (node, Migration { from, rename, drop, .. }) in migrations {
        document.root.replace(&["checkpoint", "migrate", &node, "from"], from.map(build_text));
        let renames = Value::Table(rename.into_iter().map(|(path, name)| (path, build_text(name))).collect());
        document.root.replace(&["checkpoint", "migrate", &node, "rename"], Some(build_setting(renames)));
        document.root.replace(&["checkpoint", "migrate", &node, "drop"], Some(build_list(drop)));
    }
    Ok(document)
}

/// Replaces the remedy of a [`RestoreConflict`], which is about editing the job, with the options of a rollback.
pub(super) fn advise_on_conflict(error: anyhow::Error, version: u32, uses_savepoint: bool) -> anyhow::Error {
    let conflict = error.downcast_ref::<StartRejected>().and_then(|rejected| rejected.0.downcast_ref());
    let Some(RestoreConflict { cause, lost_states, .. }) = conflict else { return error };
    let (mut state_loss, mut flags) = (StateLoss::default(), Vec::new());
    for (node, field) in lost_states {
        let (list, flag, value) = match field {
            Some(field) => (&mut state_loss.drop_fields, "--drop-field", format!("{node}.{field}")),
            None => (&mut state_loss.discard, "--discard", node.clone()),
        };
        flags.push(format!("{flag} {value}"));
        list.push(value);
    }
    let remedies = [
        (!flags.is_empty()).then(|| format!(". To drop that state, add `{}`", flags.join(" "))),
        (!uses_savepoint).then(|| ". To return to the state from before the update, add `--with-state`".to_owned()),
    ];
    let remedy: String = remedies.into_iter().flatten().collect();
    let message = format!("cannot roll back to version {version}: {cause}. Nothing was touched{remedy}");
    RollbackConflict { message, state_loss }.into()
}

fn read_checkpoint_settings(document: &Document) -> Checkpoint {
    Job::read(document, &mut Diagnostics::default()).checkpoint.unwrap_or_default()
}

/// Returns the path of the field at `old_path` after all of `migration`'s renames, and its old name.
fn reverse_rename(old_path: &str, migration: &Migration) -> (String, String) {
    let old_names: Vec<_> = old_path.split('.').collect();
    let get_new_name =
        |index: usize| migration.rename.get(&old_names[..=index].join(".")).map_or(old_names[index], String::as_str);
    let new_names: Vec<_> = (0..old_names.len()).map(get_new_name).collect();
    (new_names.join("."), old_names[old_names.len() - 1].to_owned())
}
