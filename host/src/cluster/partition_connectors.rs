//! Adapts the job's sources and lookups to one partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::connectors::api::lookup::{Backend, Lookup, LookupError, LookupRequest, LookupResponse, Service};
use crate::connectors::api::source::{Source, SourceProperties};
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::kafka::partition::Partition;
use crate::connectors::kafka::source::KafkaSource;
use crate::connectors::kafka::source::offsets::Offsets;
use crate::connectors::kafka::source::settings::SourceConfig;

/// The offsets in a partition's last durable checkpoint.
pub(super) type CheckpointedOffsets = Mutex<BTreeMap<Partition, i64>>;

/// A source that commits no offsets itself. The group's consumer does, since brokers reject a stale member's commit.
pub(super) struct PartitionSource {
    source: KafkaSource,
    offsets: Option<Arc<CheckpointedOffsets>>,
}

impl PartitionSource {
    pub fn new(config: SourceConfig, offsets: Option<&Arc<CheckpointedOffsets>>) -> Self {
        Self { source: KafkaSource::new(config), offsets: offsets.cloned() }
    }
}

impl Source for PartitionSource {
    fn get_properties(&self) -> SourceProperties {
        self.source.get_properties()
    }

    fn identity(&self) -> OperatorIdentity {
        self.source.identity()
    }

    fn check_continuity(&self, source_offset: Option<&[u8]>, context: &ConnectorContext) -> Result<Continuity> {
        self.source.check_continuity(source_offset, context)
    }

    fn create_initial_offset(&self, context: &ConnectorContext) -> Result<Option<Vec<u8>>> {
        self.source.create_initial_offset(context)
    }

    fn start(&self, source_offset: Option<&[u8]>, source_queue: SourceQueue, context: &ConnectorContext) -> Result<()> {
        // The previous owner may have crashed before committing these offsets.
        source_offset.inspect(|source_offset| self.notify_checkpoint_complete(source_offset));
        self.source.start(source_offset, source_queue, context)
    }

    fn notify_checkpoint_complete(&self, source_offset: &[u8]) {
        let Some((offsets, checkpointed)) = self.offsets.as_ref().zip(Offsets::decode(source_offset).ok()) else {
            return;
        };
        let mut offsets = offsets.lock();
        for (partition, next) in checkpointed.next {
            // Two sources may read one topic.
            offsets.entry(partition).and_modify(|known| *known = next.max(*known)).or_insert(next);
        }
    }
}

/// Makes all partitions of a process use one backend, within one `capacity`.
pub(super) fn share_backend(lookup: &mut Lookup) {
    let (service, capacity) = (lookup.service.clone(), lookup.settings.capacity);
    lookup.service = Arc::new(SharedService { service, capacity, opened: Mutex::default() });
}

struct SharedService {
    service: Arc<dyn Service>,
    capacity: usize,
    opened: Mutex<Option<Arc<SharedBackend>>>,
}

/// Each partition stays within its share, so a request waits here only if shares are rounded up or have just shrunk.
struct SharedBackend {
    backend: Arc<dyn Backend>,
    permits: Semaphore,
}

impl Service for SharedService {
    fn open(&self, context: &ConnectorContext) -> Result<Arc<dyn Backend>> {
        let mut opened = self.opened.lock();
        if let Some(shared) = &*opened {
            return Ok(shared.clone());
        }
        let shared = SharedBackend { backend: self.service.open(context)?, permits: Semaphore::new(self.capacity) };
        Ok(opened.insert(Arc::new(shared)).clone())
    }
}

impl Backend for SharedBackend {
    fn send_request<'a>(
        &'a self,
        request: &'a Arc<LookupRequest>,
    ) -> BoxFuture<'a, Result<LookupResponse, LookupError>> {
        Box::pin(async {
            let _permit = self.permits.acquire().await;
            self.backend.send_request(request).await
        })
    }
}
