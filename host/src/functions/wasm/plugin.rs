//! A compiled plugin, ready to be instantiated.

use std::sync::Arc;

use wasmtime::component::InstancePre;

use super::archive::Archive;
use super::bindings::exports::eddy::plugin::{aggregate, chain, convert, functions, lookup, process, trigger};
use super::wasi::Host;
use crate::plan::{Manifest, Role};

pub struct Plugin {
    /// The BLAKE3 of its Wasm, in hex.
    pub digest: String,
    pub manifest: Manifest,
    pub(super) code: Code,
}

pub(super) struct Code {
    pub linked: InstancePre<Host>,
    pub exports: Exports,
    pub archive: Option<Arc<Archive>>,
}

/// Where a component's interfaces are. Each role is optional.
pub(super) struct Exports {
    pub functions: functions::GuestIndices,
    pub convert: Option<convert::GuestIndices>,
    pub trigger: Option<trigger::GuestIndices>,
    pub process: Option<process::GuestIndices>,
    pub lookup: Option<lookup::GuestIndices>,
    pub aggregate: Option<aggregate::GuestIndices>,
    pub chain: Option<chain::GuestIndices>,
}

impl Exports {
    pub fn probe(linked: &InstancePre<Host>) -> anyhow::Result<Self> {
        Ok(Self {
            functions: functions::GuestIndices::new(linked)?,
            convert: convert::GuestIndices::new(linked).ok(),
            trigger: trigger::GuestIndices::new(linked).ok(),
            process: process::GuestIndices::new(linked).ok(),
            lookup: lookup::GuestIndices::new(linked).ok(),
            aggregate: aggregate::GuestIndices::new(linked).ok(),
            chain: chain::GuestIndices::new(linked).ok(),
        })
    }

    pub fn offers(&self, role: Role) -> bool {
        match role {
            Role::Convert => self.convert.is_some(),
            Role::Trigger => self.trigger.is_some(),
            Role::Process => self.process.is_some(),
            Role::Lookup => self.lookup.is_some(),
            Role::Aggregate => self.aggregate.is_some(),
        }
    }
}
