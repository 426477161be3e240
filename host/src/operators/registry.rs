//! The steps that run in a keyed stage.

use anyhow::bail;

use super::convert::Convert;
use super::deduplicate::{Deduplicate, SeenUntil};
use super::feedback::next_record::NextRecordFeedback;
use super::join::Join;
use super::join::state::{JoinState, describe_stored_block};
use super::process::Process;
use super::process::state::ProcessState;
use super::process::timers::describe_stored_timer;
use super::window::panes::WindowState;
use super::window::{Window, describe_accumulator};
use crate::checkpoint::{OperatorRole, OperatorSnapshot};
use crate::execution::keyed::operator::KeyedOperator;
use crate::formats::display::show;
use crate::index::{NodeId, OperatorIndex};
use crate::operators::feedback::controls::Feedback;
use crate::plan::{Kind, Node};
use crate::state::backend::StateValue;
use crate::state::context::StateContext;

pub fn create_keyed_operator(
    index: OperatorIndex,
    id: NodeId,
    node: &Node,
    saved: Option<&OperatorSnapshot>,
    context: &StateContext,
) -> anyhow::Result<Box<dyn KeyedOperator>> {
    Ok(match &node.kind {
        Kind::Process(process) => Box::new(Process::new(index, id, node, process, context)),
        Kind::Window(window) => Box::new(Window::new(index, id, node, window, saved, context)?),
        Kind::Deduplicate(plan) => Box::new(Deduplicate::new(index, id, node, plan, saved, context)?),
        Kind::Join(plan) => Box::new(Join::new(index, id, node, plan, saved, context)?),
        Kind::Convert(_) => Box::new(Convert::new(node)),
        Kind::Feedback(feedback) => {
            Box::new(NextRecordFeedback { id, feedback: Feedback::new(node, feedback), stats: context.stats.clone() })
        }
        Kind::Source(_) | Kind::Lookup(_) | Kind::Sink(_) => bail!("`{}` cannot be in a next-record loop", node.name),
    })
}

/// A key's saved value, as the fields of a JSON object.
pub fn describe_saved(
    node: &OperatorSnapshot,
    value: &[u8],
) -> anyhow::Result<serde_json::Map<String, serde_json::Value>> {
    let state = |cell: &[u8]| node.state_format.as_ref().map_or(serde_json::Value::Null, |format| show(format, cell));
    Ok(match node.role {
        OperatorRole::Window if node.identity.has_select() => {
            WindowState::decode(value)?.describe(&describe_accumulator)
        }
        OperatorRole::Window => WindowState::decode(value)?.describe(&state),
        _ if node.identity.get_type_name() == "deduplicate" => SeenUntil::decode(value)?.describe(&state),
        _ if node.identity.get_type_name() == "join" => JoinState::decode(value)?.describe(&state),
        _ => ProcessState::decode(value)?.describe(&state),
    })
}

/// A saved entry of one of a key's collections, as the fields of a JSON object. `None` if it is not shown.
pub fn describe_saved_entry(
    node: &OperatorSnapshot,
    name: &[u8],
    entry_key: &[u8],
    value: &[u8],
) -> anyhow::Result<Option<serde_json::Map<String, serde_json::Value>>> {
    if let Some(collection) = node.collections.iter().find(|collection| collection.name.as_bytes() == name) {
        let name_field = ("collection".to_owned(), collection.name.as_str().into());
        return Ok(Some([name_field].into_iter().chain(collection.describe_entry(entry_key, value)).collect()));
    }
    if let ("join", Some(format)) = (node.identity.get_type_name(), &node.state_format) {
        return Ok(describe_stored_block(name, value, &|pair| show(format, pair)));
    }
    Ok(describe_stored_timer(name, entry_key).map(|timer| [("timer".to_owned(), timer)].into_iter().collect()))
}
