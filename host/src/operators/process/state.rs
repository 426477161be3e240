//! What a process step stores for one key: the plugin's state and the key's timers.

use ecow::EcoBytes;
use serde_json::{Map, Value as Json};
use smallvec::SmallVec;

use super::timers::{Timer, Timers, describe_timer};
use crate::formats::append;
use crate::functions::api::TimerKind;
use crate::record::Micros;
use crate::state::backend::{StateFormatter, StateUpgrade, StateValue};

#[derive(Default)]
pub struct ProcessState {
    pub(super) state: EcoBytes,
    pub(super) timers: Timers,
}

impl StateValue for ProcessState {
    #[inline]
    fn is_empty(&self) -> bool {
        self.state.is_empty() && self.timers.is_empty()
    }

    #[inline]
    fn count_bytes(&self) -> usize {
        self.state.len() + self.timers.count_heap_bytes()
    }

    #[inline]
    fn get_earliest_timer(&self, kind: TimerKind) -> Option<Micros> {
        self.timers.get_earliest(kind)
    }

    /// The timers as a list in postcard, and then the state.
    #[inline]
    fn encode(&self, output: &mut Vec<u8>) {
        self.timers.encode(output);
        append(&self.state, output);
    }

    fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let (saved, state): (SmallVec<[Timer; 2]>, _) = postcard::take_from_bytes(bytes)?;
        Ok(Self { state: state.into(), timers: saved.into_iter().collect() })
    }

    fn has_plugin_state(&self) -> bool {
        !self.state.is_empty()
    }

    fn convert_plugin_states(&mut self, convert: &mut StateUpgrade) -> anyhow::Result<()> {
        if self.has_plugin_state() {
            self.state = convert(&self.state)?[..].into();
        }
        Ok(())
    }

    fn describe(&self, format_state: StateFormatter) -> Map<String, Json> {
        let mut fields = Map::new();
        fields.insert("state".into(), if self.state.is_empty() { Json::Null } else { format_state(&self.state) });
        let timers: Vec<_> = self.timers.iter().map(describe_timer).collect();
        if !timers.is_empty() {
            fields.insert("timers".into(), timers.into());
        }
        fields
    }
}
