//! Counts the partitions of a job's topics, and creates and trims its internal topics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigSource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::metadata::check_partition_count;
use super::rewrite::InternalTopic;
use super::topology::Topology;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::kafka::client::{DetachedClient, ErrorCollector, REQUEST_TIMEOUT};
use crate::connectors::kafka::consumer::Consumer;
use crate::connectors::kafka::error::into_fatal;
use crate::connectors::kafka::partition::Partition;

/// Brokers would expire unread records by their event times, so Eddy deletes repartitioned records itself. Broadcast
/// controls are all retained, since a new partition must apply every one.
const UNLIMITED_RETENTION: [(&str, &str); 2] = [("cleanup.policy", "delete"), ("retention.ms", "-1")];
/// With a broker default of `LogAppendTime`, arrival times would replace the records' event times.
const CREATE_TIME: (&str, &str) = ("message.timestamp.type", "CreateTime");
const RECOUNT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Topics {
    consumer: Consumer,
    admin: DetachedClient<AdminClient<ErrorCollector>>,
    names: Vec<String>,
    /// When the last count began.
    last_count_at: Mutex<Instant>,
}

impl Topics {
    pub fn connect(topology: &Topology, context: &ConnectorContext) -> Result<Self> {
        Ok(Self {
            consumer: Consumer::new(&topology.connection, context, &topology.group)?,
            admin: topology.connection.create_client(context, &[])?,
            names: topology.topics.clone(),
            last_count_at: Mutex::new(Instant::now()),
        })
    }

    pub fn count_partitions(&self) -> Result<i32> {
        let count = |name: &String| {
            Ok(self.consumer.fetch_cluster_metadata(std::slice::from_ref(name)).map_err(into_fatal)?.partitions.len())
        };
        self.check_equal_counts(&self.names.iter().map(count).collect::<Result<Vec<_>>>()?)
    }

    fn check_equal_counts(&self, counts: &[usize]) -> Result<i32> {
        if let Some((other, count)) = self.names.iter().zip(counts).find(|(_, count)| **count != counts[0]) {
            let (first, first_count) = (&self.names[0], counts[0]);
            bail!(
                "a cluster's topics need one number of partitions, but `{first}` has {first_count} and `{other}` has {count}"
            );
        }
        Ok(counts[0] as i32)
    }

    /// Checks that the topics have equal partition counts, and `required_count` if it is set. It skips the check if the
    /// brokers do not respond, and concurrent callers share one request.
    pub fn check_partition_counts(&self, required_count: Option<i32>) -> Result<()> {
        let (requested_at, mut last_count_at) = (Instant::now(), self.last_count_at.lock());
        if *last_count_at > requested_at {
            return Ok(());
        }
        let started_at = Instant::now();
        self.consumer.take_connection_error();
        let count = |name: &String| {
            let metadata = self.consumer.client.fetch_metadata(Some(name), RECOUNT_TIMEOUT).ok()?;
            metadata.topics().first().filter(|topic| topic.error().is_none()).map(|topic| topic.partitions().len())
        };
        if let Some(counts) = self.names.iter().map(count).collect::<Option<Vec<_>>>() {
            let count = self.check_equal_counts(&counts)?;
            required_count.into_iter().try_for_each(|required_count| check_partition_count(required_count, count))?;
        }
        *last_count_at = started_at;
        Ok(())
    }

    /// The client ids of the group's members.
    pub fn list_members(&self, group: &str) -> Result<Vec<String>> {
        let found = self.consumer.client.fetch_group_list(Some(group), REQUEST_TIMEOUT);
        let found = found.with_context(|| format!("cannot describe the group `{group}`"))?;
        Ok(found
            .groups()
            .iter()
            .flat_map(|group| group.members())
            .map(|member| member.client_id().to_owned())
            .collect())
    }

    /// Creates the missing topics, with the brokers' default replication factor.
    pub fn create(&self, topics: &[InternalTopic], partitions: i32, context: &ConnectorContext) -> Result<()> {
        for InternalTopic { name, is_broadcast, .. } in topics {
            // With one partition, all readers see broadcast controls in one order.
            let count = if *is_broadcast { 1 } else { partitions };
            let topic = NewTopic {
                config: UNLIMITED_RETENTION.into(),
                ..NewTopic::new(name, count, TopicReplication::Fixed(-1))
            };
            let topic = topic.set(CREATE_TIME.0, CREATE_TIME.1);
            let options =
                AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT));
            let failed = || format!("cannot create the topic `{name}`");
            match context.io.block_on(self.admin.create_topics([&topic], &options)).with_context(failed)?.pop() {
                Some(Err((_, Code::TopicAlreadyExists))) => {}
                Some(Err((_, code))) => bail!("{}: {code}", failed()),
                _ => tracing::info!("created the topic `{name}`"),
            }
            // Metadata propagation takes a moment.
            let (started_at, find) =
                (Instant::now(), || self.consumer.fetch_cluster_metadata(std::slice::from_ref(name)));
            while find().is_err() && started_at.elapsed() < REQUEST_TIMEOUT {
                std::thread::sleep(Duration::from_millis(50));
            }
            let found = find().map_err(into_fatal)?.partitions.len() as i32;
            ensure!(found == count, "the internal topic `{name}` has {found} partitions, and must have {count}");
            context.io.block_on(self.enforce_create_time(name)).with_context(|| {
                format!("the internal topic `{name}` must have {}={}", CREATE_TIME.0, CREATE_TIME.1)
            })?;
        }
        Ok(())
    }

    /// Sets [`CREATE_TIME`] on an existing topic that has another timestamp type.
    async fn enforce_create_time(&self, name: &str) -> Result<()> {
        let (topic, options) =
            (ResourceSpecifier::Topic(name), AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)));
        // There are no entries without the DescribeConfigs permission.
        let resources = self.admin.describe_configs([&topic], &options).await?;
        let entries = resources.iter().flatten().flat_map(|resource| &resource.entries);
        let (key, expected) = CREATE_TIME;
        if !entries.clone().any(|entry| entry.name == key && entry.value.as_deref() != Some(expected)) {
            return Ok(());
        }
        // AlterConfigs replaces all of the topic's overrides.
        let overrides = entries.filter(|entry| entry.source == ConfigSource::DynamicTopic);
        let entries = overrides.filter_map(|entry| Some((&*entry.name, entry.value.as_deref()?))).collect();
        let change = AlterConfig { specifier: topic, entries }.set(key, expected);
        if let Some(Err((_, code))) = self.admin.alter_configs([&change], &options).await?.pop() {
            bail!("cannot alter its configuration: {code}");
        }
        tracing::warn!("set {key}={expected} on the topic `{name}`; its earlier records have arrival times");
        Ok(())
    }

    /// Deletes the records before `offsets` in internal topics. It does not wait, since the next call repeats it.
    pub fn delete_checkpointed_records(&self, topics: &[InternalTopic], offsets: &BTreeMap<Partition, i64>) {
        let own = offsets.iter().filter(|(partition, _)| topics.iter().any(|topic| topic.name == partition.topic));
        let list = Partition::build_list(own.map(|(partition, &next)| (partition, Offset::Offset(next))));
        if list.count() > 0 {
            drop(self.admin.delete_records(&list, &AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT))));
        }
    }
}
