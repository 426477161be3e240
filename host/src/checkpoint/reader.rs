//! Loads and claims the committed checkpoint.

use anyhow::{Context, ensure};

use super::entry::Entry;
use super::format::decode_segment;
use super::manifest::{CheckpointManifest, SegmentHandle};
use super::storage::{CheckpointStorage, Fenced, MANIFEST_NAME};

impl CheckpointManifest {
    /// Loads the committed checkpoint, if any. Objects of a newer, uncommitted one are ignored.
    pub fn load(storage: &dyn CheckpointStorage) -> anyhow::Result<Option<Self>> {
        let describe_failure = || format!("cannot use the checkpoint in {}", storage.get_location());
        let Some(object) = storage.read_manifest()? else {
            // A run's first manifest references no segment, so a segment is never written before a manifest.
            let has_segment = storage.list()?.iter().any(|name| name.starts_with(SegmentHandle::NAME_PREFIX));
            ensure!(!has_segment, "{}: it is corrupt: its manifest `{MANIFEST_NAME}` is missing", describe_failure());
            return Ok(None);
        };
        Self::decode(&object).map(Some).with_context(describe_failure)
    }

    /// Fences the writer of this manifest, which must be the last one loaded from `storage`, and returns the current
    /// manifest. The claim takes the next number, so a segment that the fenced run still writes is never referenced.
    pub fn claim(mut self, storage: &dyn CheckpointStorage) -> anyhow::Result<Self> {
        loop {
            (self.number, self.claim_token) = (self.number + 1, getrandom::u64()?);
            match storage.replace_manifest(&self.encode()?) {
                Err(error) if error.is::<Fenced>() => self = Self::load(storage)?.ok_or(error)?,
                result => return result.map(|()| self),
            }
        }
    }

    /// Visits every entry with its node's name. The entries of one key are visited oldest first.
    pub fn read_keys(
        &self,
        storage: &dyn CheckpointStorage,
        visit: &mut dyn FnMut(&str, Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let visit =
            &mut |name: &str, entry: Entry| visit(self.renamed_nodes.get(name).map_or(name, String::as_str), entry);
        self.segments.iter().try_for_each(|segment| {
            let name = segment.format_object_name();
            let object = storage.get(&name)?.context("it is corrupt: the segment is missing");
            let result = object.and_then(|object| decode_segment(&object, segment.checksum, visit));
            result.with_context(|| format!("cannot use the checkpoint in {} ({name})", storage.get_location()))
        })
    }
}
