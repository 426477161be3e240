//! A job as each partition runs it, or the reasons why it cannot run in a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;

use super::metadata::ClusterMetadata;
use super::partition_connectors::{CheckpointedOffsets, PartitionSource, share_backend};
use super::partitioning::{
    Partitioning, PartitioningAnalysis, feeds_keyed_state, is_keyed, list_keyed_stages, only_broadcasts,
};
use super::rewrite::{InternalTopic, Rewriter};
use super::split_top::split_top_steps;
use crate::checkpoint::{ObjectStorage, parse_storage_url};
use crate::config::tables::Cluster;
use crate::config::{Diagnostics, Document, ValidationErrors};
use crate::connectors::api::context::ConfigContext;
use crate::connectors::api::source::Source;
use crate::connectors::kafka::partition::Partition;
use crate::connectors::kafka::settings::Connection;
use crate::connectors::kafka::sink::configure_internal;
use crate::connectors::kafka::source::settings::{SourceConfig, Start, TopicRole};
use crate::connectors::registry::get_node_capabilities;
use crate::index::NodeId;
use crate::runtime::CompiledJob;

/// Validates a job's checkpoint location, and its `[cluster]` if it has one.
pub fn check(compiled_job: &CompiledJob) -> Result<(), ValidationErrors> {
    let mut diagnostics = Diagnostics::default();
    let dir = compiled_job.job.checkpoint.as_ref().and_then(|checkpoint| checkpoint.dir.as_deref());
    match dir
        .and_then(parse_storage_url)
        .map(|url| ObjectStorage::parse_url(url).map(drop).and_then(|()| compiled_job.check_remote_checkpoints()))
    {
        Some(Err(cause)) if compiled_job.job.cluster.is_none() => {
            _ = diagnostics.add("checkpoint.dir", cause.to_string())
        }
        None if compiled_job.job.cluster.is_some() => diagnostics
            .add("cluster", "a partition's next owner may be on another host, so its checkpoints must be in a bucket")
            .fix("set `checkpoint.dir` to an s3://, gs:// or az:// URL"),
        _ => {}
    }
    match &compiled_job.job.cluster {
        Some(_) => Topology::new(compiled_job, "", diagnostics).map(drop),
        None if diagnostics.is_empty() => Ok(()),
        None => Err(compiled_job.document.locate_errors(diagnostics)),
    }
}

pub(super) struct Topology {
    /// The job after adding its internal topics.
    pub compiled_job: CompiledJob,
    pub settings: Cluster,
    pub group: String,
    /// The connection to the brokers that hold the group and the internal topics.
    pub connection: Connection,
    /// The partitioned source topics, sorted. The group assigns the first one's partitions.
    pub topics: Vec<String>,
    pub internal_topics: Vec<InternalTopic>,
    /// Whether it has keyed state, which a new partition count would invalidate.
    pub is_keyed: bool,
    /// Each source, and whether every partition reads all of it.
    sources: BTreeMap<NodeId, (SourceConfig, bool)>,
}

impl Topology {
    /// `id` is that of the cluster's state.
    pub fn new(original_job: &CompiledJob, id: &str, mut diagnostics: Diagnostics) -> Result<Self, ValidationErrors> {
        let split_job = split_top_steps(&original_job.document, &original_job.plan, &mut diagnostics)
            .map(|document| recompile_job(original_job, document, std::mem::take(&mut diagnostics)))
            .transpose()?;
        let original_job = split_job.as_ref().unwrap_or(original_job);
        let (settings, plan) = (original_job.job.cluster.clone().unwrap_or_default(), &original_job.plan);
        let group = settings.group.clone().unwrap_or_else(|| format!("eddy.{}", original_job.job.name));
        check_settings(original_job, &settings, &mut diagnostics);
        let sources = list_kafka_sources(original_job);
        let partitioned_sources: Vec<_> = sources.iter().filter(|(_, (_, is_broadcast))| !is_broadcast).collect();
        let primary_source = partitioned_sources.first().filter(|_| sources.len() == original_job.sources.len());
        let Some(&(&primary_source, (first, _))) = primary_source else {
            return Err(original_job.document.locate_errors(diagnostics));
        };
        for &(&id, _) in
            partitioned_sources.iter().filter(|(_, (it, _))| it.connection.brokers != first.connection.brokers)
        {
            let problem = format!(
                "a cluster lives in one Kafka cluster, and `{}` reads another",
                plan.nodes[primary_source].name
            );
            diagnostics.add(&format!("{}.brokers", plan.nodes[id].path), problem).fix("give both the same `brokers`");
        }
        let mut topics: Vec<_> =
            partitioned_sources.iter().flat_map(|(_, (source, _))| &source.topics).cloned().collect();
        topics.sort();
        topics.dedup();

        let get_partitioning = |id: NodeId| match (&sources[&id], &sources[&id].0.topics[..]) {
            ((_, true), _) => Partitioning::Broadcast,
            _ if settings.always_repartition => Partitioning::Scattered,
            _ if settings.co_partitioned => Partitioning::Hashed,
            (_, [topic]) => Partitioning::Topic(topic.clone()),
            _ => Partitioning::Scattered,
        };
        let mut rewriter = Rewriter::new(original_job, primary_source, &group, id);
        PartitioningAnalysis::find_repartition_edges(plan, &get_partitioning)
            .iter()
            .for_each(|edge| rewriter.insert_topic(edge, &mut diagnostics));
        if !diagnostics.is_empty() {
            return Err(original_job.document.locate_errors(diagnostics));
        }
        let Rewriter { document, topics: internal_topics, .. } = rewriter;
        let mut compiled_job = recompile_job(original_job, document, diagnostics)?;
        for topic in &internal_topics {
            let mut sink_ids = compiled_job.sinks.keys().copied();
            let id = sink_ids.find(|&id| compiled_job.job.nodes[id].name == topic.sink).expect("the rewriter added it");
            let sink = configure_node(&compiled_job, id, configure_internal).expect("its settings have been checked");
            compiled_job.sinks.insert(id, sink);
        }
        compiled_job.lookups.values_mut().for_each(share_backend);
        Ok(Self {
            connection: first.connection.clone(),
            is_keyed: list_keyed_stages(plan).any(|stage| is_keyed(plan, stage)),
            sources: list_kafka_sources(&compiled_job),
            compiled_job,
            settings,
            group,
            topics,
            internal_topics,
        })
    }

    fn get_topic_role(&self, id: NodeId, source: &SourceConfig, partition_count: i32) -> TopicRole {
        let plan = &self.compiled_job.plan;
        if self.internal_topics.iter().any(|topic| source.topics.contains(&topic.name)) {
            TopicRole::Internal
        } else if partition_count > 1 && feeds_keyed_state(plan, &plan.nodes[id]) {
            TopicRole::KeyedInput
        } else {
            TopicRole::Input
        }
    }

    /// Builds the job for partition `number`.
    pub fn build_partition_job(
        &self,
        number: i32,
        metadata: &ClusterMetadata,
        offsets: &Arc<CheckpointedOffsets>,
    ) -> CompiledJob {
        let is_new_partition = number >= metadata.initial_partition_count;
        let create_source = |(&id, (source, is_broadcast)): (&NodeId, &(SourceConfig, bool))| {
            let source =
                SourceConfig { topic_role: self.get_topic_role(id, source, metadata.partitions), ..source.clone() };
            let partitions = source.topics.iter().map(|topic| Partition { topic: topic.clone(), number });
            let partition_source = match is_broadcast {
                true => PartitionSource::new(source, None),
                false => {
                    // `start` applies only to the partitions that existed when the cluster was created.
                    let start = if is_new_partition { Start::Earliest } else { source.start };
                    PartitionSource::new(
                        SourceConfig { partition_filter: Some(partitions.collect()), start, ..source.clone() },
                        Some(offsets),
                    )
                }
            };
            (id, Arc::new(partition_source) as Arc<dyn Source>)
        };
        let sources = self.sources.iter().map(create_source).collect();
        let mut compiled_job = CompiledJob { sources, ..self.compiled_job.clone() };
        for sink in compiled_job.sinks.values_mut() {
            *sink = sink.create_partition_sink(number).unwrap_or_else(|| sink.clone());
        }
        compiled_job
    }
}

/// Compiles a changed `document` with the plugins that `original_job` has loaded.
fn recompile_job(
    original_job: &CompiledJob,
    document: Document,
    diagnostics: Diagnostics,
) -> Result<CompiledJob, ValidationErrors> {
    let get_loaded_plugin = |_: &Document, location: &str| {
        let mut plugins = original_job.job.plugins.iter().zip(&original_job.plugins);
        plugins.find_map(|((_, at), (_, plugin))| plugin.clone().filter(|_| at == location)).context("it is not loaded")
    };
    CompiledJob::check(document, diagnostics, &get_loaded_plugin)
}

fn check_settings(compiled_job: &CompiledJob, settings: &Cluster, diagnostics: &mut Diagnostics) {
    if !(1..=3600).contains(&settings.session_timeout.0.as_secs()) {
        diagnostics.add("cluster.session_timeout", "this must be from 1s to 1h, and within what the brokers allow");
    }
    if settings.group.as_ref().is_some_and(|group| group.is_empty() || group.contains('\0')) {
        diagnostics.add("cluster.group", "this is not a group's name");
    }
    for (id, node) in compiled_job.job.nodes.iter_enumerated() {
        let capabilities = get_node_capabilities(node);
        let (field, problem, fix) = match node.group {
            _ if capabilities.reads_kafka_partitions && node.section.get("stop").is_some() => {
                ("stop", "a cluster runs until it is stopped", "remove `stop`, or `[cluster]`")
            }
            _ if capabilities.reads_kafka_partitions => continue,
            "sources" => ("type", "a cluster divides only Kafka topics", "copy this input to a topic with another job"),
            _ if let Some(obstacle) = compiled_job.sinks.get(&id).and_then(|sink| sink.find_cluster_obstacle()) => {
                (obstacle.field, obstacle.problem, obstacle.fix)
            }
            _ => continue,
        };
        diagnostics.add(&node.section.path(field), problem).fix(fix);
    }
}

fn list_kafka_sources(compiled_job: &CompiledJob) -> BTreeMap<NodeId, (SourceConfig, bool)> {
    let configure = |&id: &NodeId| {
        let source = configure_node(compiled_job, id, SourceConfig::configure)?;
        Some((id, (source, only_broadcasts(&compiled_job.plan, &compiled_job.plan.nodes[id]))))
    };
    let reads_kafka = |id: &&NodeId| get_node_capabilities(&compiled_job.job.nodes[**id]).reads_kafka_partitions;
    compiled_job.sources.keys().filter(reads_kafka).filter_map(configure).collect()
}

/// Parses the settings of a node again, after they have been validated.
fn configure_node<T>(
    compiled_job: &CompiledJob,
    id: NodeId,
    configure: impl FnOnce(&mut ConfigContext) -> Option<T>,
) -> Option<T> {
    let node = &compiled_job.job.nodes[id];
    configure(&mut ConfigContext {
        node: &node.name,
        section: &mut node.section.clone(),
        document: &compiled_job.document,
        diagnostics: &mut Diagnostics::default(),
        paths: &mut Vec::new(),
    })
}
