//! The rows that nodes have emitted, by port.

use std::sync::Arc;

use index_vec::{IndexVec, index_vec};
use smallvec::SmallVec;

use super::rows::Batch;
use crate::index::PortId;

pub type PortBatches = SmallVec<[Arc<Batch>; 1]>;

/// What has been emitted on each port. A port's batches merge by `sequence_number`, the earlier batch first among equals.
pub struct Ports(IndexVec<PortId, PortBatches>);

impl Ports {
    pub fn new(port_count: usize) -> Self {
        Self(index_vec![SmallVec::new(); port_count])
    }

    pub fn get(&self, port: PortId) -> &[Arc<Batch>] {
        &self.0[port]
    }

    pub fn get_mut(&mut self, port: PortId) -> &mut PortBatches {
        &mut self.0[port]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Batch>> {
        self.0.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Arc<Batch>> {
        self.0.iter_mut().flatten()
    }

    pub fn list_ports(&self) -> impl Iterator<Item = PortId> + use<> {
        (0..self.0.len()).map(PortId::new)
    }

    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(SmallVec::clear);
    }

    pub fn count_ports(&self) -> usize {
        self.0.len()
    }

    pub fn all(&self, ports: &[PortId]) -> impl Iterator<Item = &Arc<Batch>> {
        ports.iter().flat_map(|&port| self.get(port))
    }

    pub fn emit(&mut self, port: PortId, batch: impl Into<Arc<Batch>>) {
        let batch = batch.into();
        if !batch.is_empty() {
            self.0[port].push(batch);
        }
    }

    pub fn take(&mut self, port: PortId) -> PortBatches {
        std::mem::take(&mut self.0[port])
    }
}
