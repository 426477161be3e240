//! The identity of a cluster's state. It is stored as a manifest in the state directory, above the partitions'
//! directories, so that a job with no `[cluster]` rejects it as another job's checkpoint.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{
    CheckpointManifest, CheckpointStorage, Fenced, ObjectCheckpointStorage, ObjectStorage, OperatorIdentity,
    OperatorRole, OperatorSnapshot,
};
use crate::record::pack;

/// No job can have a node of this name.
const NODE: &str = "[cluster]";
const PART: &str = "roster";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ClusterMetadata {
    /// Random.
    pub id: String,
    pub group: String,
    /// The partition counts at the cluster's creation, and at its last start.
    pub initial_partition_count: i32,
    pub partitions: i32,
    pub is_keyed: bool,
}

pub(super) fn get_partition_directory(bucket: &ObjectStorage, partition: i32) -> ObjectStorage {
    bucket.join(&format!("partition-{partition}"))
}

/// Returns the storage of each partition that has started, if this is the state directory of a cluster.
pub fn partition_stores(bucket: &ObjectStorage) -> Result<Option<Vec<(i32, ObjectCheckpointStorage)>>> {
    let metadata = CheckpointManifest::load(&bucket.open_checkpoint_storage(None))?
        .map(|manifest| ClusterMetadata::from_manifest(&manifest))
        .transpose()?
        .flatten();
    let open_if_started = |number| {
        let store = get_partition_directory(bucket, number).open_checkpoint_storage(None);
        store.read_manifest().map(|manifest| manifest.map(|_| (number, store))).transpose()
    };
    metadata.map(|metadata| (0..metadata.partitions).filter_map(open_if_started).collect()).transpose()
}

impl ClusterMetadata {
    pub fn new(group: &str, partitions: i32, is_keyed: bool) -> Result<Self> {
        let id = format!("{:016x}", getrandom::u64()?);
        Ok(Self { id, group: group.to_owned(), initial_partition_count: partitions, partitions, is_keyed })
    }

    fn from_manifest(manifest: &CheckpointManifest) -> Result<Option<Self>> {
        manifest.nodes.get(NODE).map_or(Ok(None), |node| node.decode_part(PART))
    }

    /// Stores this metadata, or updates what is stored. `check_admission` may fail before anything is written.
    pub fn store_or_update(
        &self,
        store: &dyn CheckpointStorage,
        check_admission: &dyn Fn(&Self) -> Result<()>,
    ) -> Result<Self> {
        loop {
            let describe_conflict =
                || format!("{} holds the checkpoint of a job with no `[cluster]`", store.get_location());
            let stored = CheckpointManifest::load(store)?
                .map(|manifest| Self::from_manifest(&manifest)?.with_context(describe_conflict))
                .transpose()?;
            let metadata = stored.as_ref().map_or(Ok(self.clone()), |stored| self.merge_with_stored(stored, store))?;
            check_admission(&metadata)?;
            match stored.is_none_or(|stored| stored != metadata).then(|| store.replace_manifest(&metadata.encode()?)) {
                Some(Err(error)) if error.is::<Fenced>() => {}
                written => return written.transpose().map(|_| metadata),
            }
        }
    }

    fn merge_with_stored(&self, stored: &Self, store: &dyn CheckpointStorage) -> Result<Self> {
        let (location, group) = (store.get_location(), &stored.group);
        ensure!(
            self.group == *group,
            "the state in {location} is that of the group `{group}`, and not of `{}`",
            self.group
        );
        if self.is_keyed && stored.is_keyed {
            check_partition_count(stored.partitions, self.partitions)?;
        }
        Ok(Self { partitions: self.partitions, is_keyed: self.is_keyed, ..stored.clone() })
    }

    fn encode(&self) -> Result<Vec<u8>> {
        let identity = OperatorIdentity::new("cluster").with_property("group", &self.group);
        let mut node = OperatorSnapshot::new(OperatorRole::Source, identity);
        node.set_part(PART, pack(self));
        let mut manifest = CheckpointManifest::new(self.id.clone(), 0);
        manifest.nodes.insert(NODE.to_owned(), node);
        manifest.encode()
    }
}

pub(super) fn check_partition_count(saved: i32, now: i32) -> Result<()> {
    ensure!(
        saved == now,
        "the job's state is divided among {saved} partitions, but its input now has {now}, so keys would miss their \
         state. Start over with another `checkpoint.dir`"
    );
    Ok(())
}
