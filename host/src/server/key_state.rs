//! Reads one key's state from a job's last checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::api_error::invalid;
use super::job::Job;
use super::wire::KeyState;
use crate::checkpoint::DirectoryStorage;
use crate::io::filesystem::RealDisk;
use crate::metrics::tap::{CollectionSample, MAX_SAMPLED_ENTRIES};
use crate::runtime::{KeyStateJson, read_saved, trigger_checkpoint};

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct KeyStateQuery {
    /// A step with state.
    node: String,
    /// Omit it for a step with no key.
    #[serde(default)]
    #[param(required = false)]
    key: String,
}

impl Job {
    /// Takes a checkpoint first, so that the state is current.
    pub fn read_key_state(&self, KeyStateQuery { node, key }: KeyStateQuery) -> anyhow::Result<KeyState> {
        _ = self.pipeline().and_then(|pipeline| trigger_checkpoint(&pipeline));
        let parts = self.read_saved_key(&node, &key).map_err(invalid)?;
        let value = (!parts.is_empty()).then(|| parts.into_iter().flatten().collect::<KeyStateJson>().into());
        Ok(KeyState { node, key, value })
    }

    /// Returns the key's value, and then a sample of its collections. Either may be absent.
    pub fn read_saved_key(&self, node: &str, key: &str) -> anyhow::Result<Vec<KeyStateJson>> {
        let storage = DirectoryStorage::new(Arc::new(RealDisk), self.state_dir());
        let (mut parts, mut collections) = (Vec::new(), BTreeMap::<String, CollectionSample>::new());
        read_saved(&storage, Some(node), Some(key.as_bytes()), &mut |mut fields| {
            fields.retain(|name, _| name != "node" && name != "key");
            if let Some(Value::String(name)) = fields.shift_remove("collection") {
                let sample = collections.entry(name).or_default();
                sample.entries.extend((sample.count < MAX_SAMPLED_ENTRIES).then_some(fields));
                sample.count += 1;
            } else {
                parts.push(fields);
            }
            Ok(())
        })?;
        if !collections.is_empty() {
            parts.push([("collections".to_owned(), serde_json::to_value(collections)?)].into_iter().collect());
        }
        Ok(parts)
    }
}
