//! The interface of a step that runs in a keyed stage.

use std::collections::BTreeMap;
use std::sync::Arc;

use index_vec::IndexSlice;

use super::bulk_timers::TimerScope;
use super::superstep::Superstep;
use crate::execution::micro_batch::{OperatorContext, StageWatermarks};
use crate::index::{NodeId, OperatorIndex};
use crate::metrics::tap::CollectionSample;
use crate::plan::{ChainedLoop, Node};
use crate::record::{Batch, Micros};
use crate::state::backend::{KeyedStateBackend, StateFormatter};

/// Creates a node's operator for one shard.
pub type KeyedOperatorFactory<'a> = &'a dyn Fn(OperatorIndex, NodeId, &Node) -> anyhow::Result<Box<dyn KeyedOperator>>;

/// The operators of one shard.
pub type KeyedOperators = IndexSlice<OperatorIndex, [Box<dyn KeyedOperator>]>;

/// Does the part of an operator's work that needs no state, on the rows that enter the stage, outside the shards.
pub trait InputPreparer: Send + Sync {
    /// Returns one row for each row of `batch`. `watermarks` is set if `batch` is all that enters a stage with no other
    /// operator, and several rows may then be joined into one.
    fn prepare_rows(
        &self,
        batch: &Arc<Batch>,
        context: &mut OperatorContext,
        watermarks: Option<&StageWatermarks>,
    ) -> anyhow::Result<Batch>;
}

/// One node in one shard. A superstep may be speculative, so `run` computes effects and `commit` applies them.
pub trait KeyedOperator: Send {
    /// Reads its input ports in `superstep`, and emits on its output ports. It changes state only to fire a due timer.
    fn run(&mut self, superstep: &mut Superstep, context: &mut OperatorContext) -> anyhow::Result<()>;

    /// Applies the effects of the committed events.
    fn commit(&mut self, _superstep: &mut Superstep, _context: &mut OperatorContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// Fires the due timers of `superstep`, for a step whose timers commute with its rows.
    fn fire_timers(
        &mut self,
        _scope: &mut TimerScope,
        _superstep: &mut Superstep,
        _context: &mut OperatorContext,
    ) -> anyhow::Result<()> {
        Ok(())
    }

    /// The executor checkpoints, restores and expires this state, and schedules its timers.
    fn get_state_backend(&mut self) -> Option<&mut dyn KeyedStateBackend> {
        None
    }

    /// Like [`Self::run`], but the plugin runs the whole loop. Returns the control count, or `None` if the loop must run
    /// unchained.
    fn run_chained(
        &mut self,
        _chain: &ChainedLoop,
        _superstep: &mut Superstep,
        _context: &mut OperatorContext,
    ) -> anyhow::Result<Option<usize>> {
        Ok(None)
    }

    /// Rows from the other nodes of its loop reach it unprepared.
    fn get_input_preparer(&self) -> Option<Arc<dyn InputPreparer>> {
        None
    }

    /// Shows a state that is not in a plugin's format, for taps.
    fn get_state_formatter(&self) -> Option<StateFormatter<'static>> {
        None
    }

    /// Samples the non-empty collections of a tapped key, by name.
    fn sample_collections(&mut self, _key: &[u8]) -> anyhow::Result<BTreeMap<String, CollectionSample>> {
        Ok(BTreeMap::new())
    }

    fn set_broadcast_state(&mut self, _state: Arc<[u8]>) {}

    /// The end of the last window that it has closed.
    fn get_closed_until(&self) -> Option<Micros> {
        None
    }
}

pub fn list_state_backends(
    operators: &mut KeyedOperators,
) -> impl Iterator<Item = (OperatorIndex, &mut dyn KeyedStateBackend)> {
    operators.iter_mut_enumerated().filter_map(|(index, operator)| Some((index, operator.get_state_backend()?)))
}
