//! The process's consumer in the group. It fetches no records: it receives partition assignments, and commits the
//! offsets of their checkpoints.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::assignment::Assignment;
use super::partition_task::StopMode;
use super::process::Process;
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::kafka::client::ErrorCollector;
use crate::connectors::kafka::error::classify_error;
use crate::connectors::kafka::partition::Partition;
use crate::io::retry::ConnectorError;

const POLL_TIMEOUT: Duration = Duration::from_millis(50);
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Group {
    process: Arc<Process>,
    assignment: Arc<Assignment>,
    error_collector: ErrorCollector,
    /// The process is new to the group or has been removed from it, so another version of the job may have joined.
    needs_peer_check: AtomicBool,
}

impl Group {
    pub fn join(
        process: &Arc<Process>,
        assignment: &Arc<Assignment>,
        context: &ConnectorContext,
    ) -> Result<Arc<BaseConsumer<Self>>> {
        let topology = &process.topology;
        let session = topology.settings.session_timeout.0.as_millis();
        // A handover happens between two polls.
        let poll_interval =
            (2 * topology.compiled_job.job.limits.stop_time.0.as_millis() + 300_000).clamp(session, 86_400_000);
        let defaults = [
            ("group.id", &*topology.group),
            ("enable.auto.commit", "false"),
            // Members learn of a rebalance only from a heartbeat's response.
            ("heartbeat.interval.ms", "300"),
            ("max.poll.interval.ms", &poll_interval.to_string()),
            ("topic.metadata.refresh.interval.ms", "10000"),
        ];
        let mut config = topology.connection.build_config(context, &defaults)?;
        config.set("client.id", &process.client_id).set("session.timeout.ms", session.to_string());
        config.set("group.protocol", "classic").set("partition.assignment.strategy", "cooperative-sticky");
        let group = Self {
            process: process.clone(),
            assignment: assignment.clone(),
            error_collector: ErrorCollector::new("cluster"),
            needs_peer_check: true.into(),
        };
        let consumer: BaseConsumer<_> = config.create_with_context(group).context("cannot set up a Kafka client")?;
        consumer.subscribe(&[&topology.topics[0]]).context("cannot join the group")?;
        topology.connection.attach_credentials(consumer, context)
    }

    /// Polls until the process has ended all its partitions, and then leaves the group.
    pub fn poll_until_leaving(consumer: Arc<BaseConsumer<Self>>) {
        let group = consumer.context().clone();
        let (process, mut committed) = (&group.process, BTreeMap::new());
        let (mut last_commit, mut last_maintenance) = (Instant::now(), Instant::now());
        while !process.is_leaving.load(SeqCst) {
            let error = consumer.poll(POLL_TIMEOUT).and_then(Result::err);
            if let Some(error) =
                error.and_then(|error| group.classify_join_error(&error)).or_else(|| group.take_fatal_error())
            {
                process.fail(error);
            }
            if last_commit.elapsed() >= COMMIT_INTERVAL {
                let offsets = group.assignment.collect_offsets();
                if offsets != committed && commit_offsets(&consumer, &offsets) {
                    committed = offsets;
                }
                last_commit = Instant::now();
            }
            if last_maintenance.elapsed() >= MAINTENANCE_INTERVAL {
                process.topics.delete_checkpointed_records(
                    &process.topology.internal_topics,
                    &group.assignment.collect_offsets(),
                );
                // A failure has been passed to the process.
                _ = process.check_partition_counts();
                last_maintenance = Instant::now();
            }
        }
        commit_offsets(&consumer, &group.assignment.collect_offsets());
    }

    fn classify_join_error(&self, error: &KafkaError) -> Option<anyhow::Error> {
        let operation = format!("join the group `{}`", self.process.topology.group);
        match (error, error.rdkafka_error_code(), classify_error(&operation, error)) {
            (_, Some(Code::InvalidSessionTimeout), _) => {
                Some(anyhow!("cannot {operation}: the brokers do not allow this `cluster.session_timeout`"))
            }
            (_, Some(Code::InconsistentGroupProtocol), _) | (KafkaError::MessageConsumptionFatal(_), ..) => {
                Some(anyhow!("cannot {operation}: {error}"))
            }
            (.., ConnectorError::Fatal(error)) => Some(error),
            (.., ConnectorError::Transient { .. }) => None,
        }
    }

    fn take_fatal_error(&self) -> Option<anyhow::Error> {
        if let ConnectorError::Fatal(error) = self.error_collector.take_connection_error()? {
            Some(error)
        } else {
            None
        }
    }

    fn handle_assignment(&self, consumer: &BaseConsumer<Self>, list: &mut TopicPartitionList) -> Result<()> {
        list.set_all_offsets(Offset::End)?;
        consumer.incremental_assign(list)?;
        consumer.pause(list)?;
        if self.needs_peer_check.load(SeqCst)
            && let Ok(members) = self.process.topics.list_members(&self.process.topology.group)
        {
            self.process.check_peers(&members)?;
            self.needs_peer_check.store(false, SeqCst);
        }
        self.assignment.start_tasks(&list_partition_numbers(list))
    }

    fn handle_revocation(&self, consumer: &BaseConsumer<Self>, list: &TopicPartitionList) -> Result<()> {
        let (numbers, is_lost) = (list_partition_numbers(list), consumer.assignment_lost());
        if is_lost {
            self.needs_peer_check.store(true, SeqCst);
            tracing::warn!("the group has removed this process, so it has lost the partitions {numbers:?}");
        }
        self.assignment.stop_tasks(&numbers, if is_lost { StopMode::Lost } else { StopMode::Handover });
        if !is_lost && !self.process.is_leaving.load(SeqCst) {
            commit_offsets(consumer, &self.assignment.collect_offsets());
            tracing::info!("handed over the partitions {numbers:?}");
        }
        self.assignment.remove_tasks(&numbers);
        Ok(consumer.incremental_unassign(list)?)
    }
}

fn list_partition_numbers(list: &TopicPartitionList) -> Vec<i32> {
    list.elements().iter().map(|entry| entry.partition()).collect()
}

/// Commits synchronously, so that no commit is in flight when the partition moves.
fn commit_offsets(consumer: &BaseConsumer<Group>, offsets: &BTreeMap<Partition, i64>) -> bool {
    let list = Partition::build_list(offsets.iter().map(|(partition, &next)| (partition, Offset::Offset(next))));
    let commit = || consumer.commit(&list, CommitMode::Sync);
    offsets.is_empty() || commit().inspect_err(|error| tracing::debug!("cannot commit offsets: {error}")).is_ok()
}

impl AsRef<ErrorCollector> for Group {
    fn as_ref(&self) -> &ErrorCollector {
        &self.error_collector
    }
}

impl ClientContext for Group {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.error_collector.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.error_collector.error(error, reason);
    }
}

impl ConsumerContext for Group {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let result = match event {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => self.handle_assignment(consumer, list),
            _ => self.handle_revocation(consumer, list),
        };
        result.unwrap_or_else(|error| self.process.fail(error));
    }
}
