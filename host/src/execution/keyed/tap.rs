//! Publishes supersteps to taps, because the rows that circulate inside a stage appear on no port of the micro-batch.

use super::key_scheduler::KeyScheduler;
use super::layout::StageLayout;
use super::operator::KeyedOperators;
use super::superstep::Superstep;
use crate::execution::micro_batch::OperatorContext;
use crate::formats::display::show;
use crate::record::Micros;

/// Whether a tap would now take rows of one of the scheduler's keys.
#[cold]
pub fn is_tapped(layout: &StageLayout, scheduler: &KeyScheduler, now: Micros) -> bool {
    let mut is_tapped = false;
    layout.stats.taps.for_each_ready(now, |tap| {
        is_tapped |= layout.find_operator(tap.node).is_some()
            && tap.key.as_ref().is_none_or(|key| scheduler.has_key_hash(layout.hash_key(key)));
    });
    is_tapped
}

/// Publishes the committed rows of `superstep`, and the state of a tapped key. Call it after the commit.
#[cold]
pub fn publish_superstep(
    layout: &StageLayout,
    operators: &mut KeyedOperators,
    superstep: &Superstep,
    context: &OperatorContext,
) -> anyhow::Result<()> {
    let mut result = Ok(());
    layout.stats.taps.for_each_ready(context.now, |tap| {
        let Some(operator) = layout.find_operator(tap.node) else { return };
        let (node, tapped_key) =
            (&layout.operators[operator].node, tap.key.as_ref().map(|key| (layout.hash_key(key), key)));
        if tapped_key.is_some_and(|(hash, _)| superstep.events.iter().all(|event| event.key_hash != hash)) {
            return;
        }
        let mut ports = tap.list_ports(node);
        ports.retain(|&(_, port)| !node.is_top_output(port));
        tap.publish_rows(&ports, &superstep.ports, context.arena, |metadata| {
            superstep.get_event(metadata).is_committed
        });
        if let Some((hash, key)) = tapped_key
            && let Some(state) = node.get_state_format()
            && let formatter = operators[operator].get_state_formatter()
            && let Some(backend) = operators[operator].get_state_backend()
        {
            let mut fields = backend.describe_key(hash, key, formatter.unwrap_or(&|bytes| show(&state, bytes)));
            match operators[operator].sample_collections(key) {
                Ok(samples) if samples.is_empty() => {}
                Ok(samples) => _ = fields.insert("collections".to_owned(), serde_json::json!(samples)),
                Err(error) => result = Err(error),
            }
            tap.publish_state(fields);
        }
    });
    result
}
