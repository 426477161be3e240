//! Hands error records back to the nodes that failed them.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::execution::micro_batch::{MicroBatch, Next};
use crate::execution::operator::{Operator, OperatorStatus};
use crate::functions::api::Functions;
use crate::index::PortId;
use crate::record::OwnedBatch;

pub struct Replay(Mutex<VecDeque<(PortId, OwnedBatch)>>);

impl Replay {
    pub fn new(records: Vec<(PortId, OwnedBatch)>) -> Self {
        Self(Mutex::new(records.into()))
    }
}

impl Operator for Replay {
    fn run(self: Arc<Self>, _: &mut MicroBatch, _: &mut dyn Functions) -> anyhow::Result<Next> {
        Ok(Next::Done)
    }

    fn get_status(&self) -> OperatorStatus {
        OperatorStatus { is_ready: !self.0.lock().is_empty(), ..OperatorStatus::default() }
    }

    fn add_ready_rows(&self, micro_batch: &mut MicroBatch, _: usize) {
        if let Some((port, owned_batch)) = self.0.lock().pop_front() {
            micro_batch.ports.emit(port, owned_batch.into_batch(&mut micro_batch.arena));
        }
    }
}
