//! Applies `checkpoint.migrate.NAME.from`, which gives a saved node a new name.

use anyhow::ensure;

use super::node_snapshot::create_eventual_feedback_identity;
use crate::checkpoint::CheckpointManifest;
use crate::execution::{backlog, watermark};
use crate::runtime::compiled_job::CompiledJob;

/// A rule applies only if `manifest` has the old name and lacks the new one, so it has no effect once applied.
pub(super) fn rename_nodes(compiled_job: &CompiledJob, manifest: &mut CheckpointManifest) -> anyhow::Result<()> {
    for (new_name, migration) in compiled_job.job.checkpoint.iter().flat_map(|checkpoint| &checkpoint.migrate) {
        let Some(old_name) = migration.from.as_ref().filter(|_| !manifest.nodes.contains_key(new_name)) else {
            continue;
        };
        let Some(node) = manifest.nodes.remove(old_name) else { continue };
        let source = compiled_job.plan.find_node(new_name).and_then(|id| compiled_job.sources.get(&id));
        ensure!(
            source.is_none_or(|source| source.get_properties().is_replayable),
            "`{old_name}` cannot be renamed to `{new_name}`, since its input log is stored under its name. Nothing was \
             touched"
        );
        manifest.nodes.insert(new_name.clone(), node);
        manifest.renamed_nodes.insert(old_name.clone(), new_name.clone());
        let rename = |name: &mut String| {
            if name == old_name {
                name.clone_from(new_name);
            }
        };
        for node in manifest.nodes.values_mut() {
            if node.identity == create_eventual_feedback_identity(old_name) {
                node.identity = create_eventual_feedback_identity(new_name);
            }
            backlog::rename_saved_nodes(node, &rename)?;
            watermark::gate::rename_saved_inputs(node, old_name, new_name)?;
            watermark::generator::rename_saved_source(node, old_name, new_name)?;
        }
    }
    Ok(())
}
