//! Skips the batches that are already committed, and writes the others without their rejected rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::committable::Committable;
use super::constraints::TopicConstraints;
use super::marker::Marker;
use super::message;
use super::routing::route_rows;
use super::session::{MarkerStore, ProduceOutcome, ProducerRecord, ProducerSession};
use super::settings::SinkConfig;
use crate::connectors::api::context::{ConnectorContext, Continuity};
use crate::connectors::api::sink::rejection::RejectionLimiter;
use crate::connectors::api::sink::{Rejection, WriteBatch, WriteResult};
use crate::io::retry::ConnectorError;
use crate::record::pack;

const STALE_CHECKPOINT_ERROR: &str = "the topic has rows from a later checkpoint than this one, as if the state were \
    from a backup. --fresh starts over, and `guarantee = \"at-least-once\"` continues with duplicates";

pub struct TransactionWriter {
    config: SinkConfig,
    context: ConnectorContext,
    committable: Committable,
    rejection_limiter: RejectionLimiter,
    marker_store: MarkerStore,
    /// `None` until it has been fetched, and after an error.
    constraints: Option<TopicConstraints>,
    session: Option<ProducerSession>,
    /// As it was last read or written. There is none for at least once.
    marker: Option<Marker>,
    prepared: Option<Result<OpenTransaction, ConnectorError>>,
}

/// Batches whose rows the brokers have acknowledged or rejected. For at least once there is no transaction to commit.
struct OpenTransaction {
    session: ProducerSession,
    /// The number of leading batches that were already committed.
    skipped_count: usize,
    failures: RowFailures,
}

impl TransactionWriter {
    pub fn new(config: SinkConfig, committable: Committable, context: ConnectorContext) -> Self {
        let (rejection_limiter, marker_store) = (
            RejectionLimiter::new(&config.delivery),
            MarkerStore::new(config.clone(), context.clone(), committable.transactional_id.clone()),
        );
        Self {
            config,
            context,
            committable,
            rejection_limiter,
            marker_store,
            constraints: None,
            session: None,
            marker: None,
            prepared: None,
        }
    }

    pub fn connect(&mut self) -> Result<(), ConnectorError> {
        self.session = Some(self.open_session()?);
        Ok(())
    }

    /// If the brokers are unavailable at the start, [`Self::count_written`] detects this by the batches' times.
    pub fn check_marker_not_ahead(&self, last_batch_number: u64) -> anyhow::Result<()> {
        ensure!(
            self.marker.as_ref().is_none_or(|marker| marker.batch_number <= last_batch_number),
            STALE_CHECKPOINT_ERROR
        );
        Ok(())
    }

    fn open_session(&mut self) -> Result<ProducerSession, ConnectorError> {
        let limit = self.get_constraints()?.batch_bytes;
        let id = self.config.delivery.is_exactly_once().then_some(&*self.committable.transactional_id);
        let session = ProducerSession::open(&self.config, &self.context, id, limit)?;
        if id.is_none() {
            self.marker_store.close();
            return Ok(session);
        }
        let stored = self.marker_store.read()?;
        self.marker_store.get_group_metadata(0)?;
        self.marker_store.close();
        let epoch = self.marker.as_ref().map_or(stored.as_ref().map_or(0, |stored| stored.epoch) + 1, |own| own.epoch);
        if stored.as_ref().is_some_and(|stored| stored.epoch > epoch) {
            return Err(
                anyhow!("another run has taken over from this one's checkpoint, and now writes the topic").into()
            );
        }
        let retained_since = jiff::Timestamp::now().as_microsecond() - self.config.offsets_retention.micros();
        let initial = Marker { epoch, batch_number: 0, sealed_at: 0, retained_since, rejected: Vec::new() };
        let is_claimed = stored.as_ref().is_some_and(|stored| stored.epoch == epoch);
        let marker = self.marker.insert(Marker { epoch, ..stored.unwrap_or(initial) });
        // This also verifies at the start that the job is authorized to write the marker.
        if !is_claimed {
            session.begin()?;
            session.commit(marker, &mut self.marker_store)?;
        }
        Ok(session)
    }

    fn get_constraints(&mut self) -> Result<TopicConstraints, ConnectorError> {
        if let Some(constraints) = self.constraints {
            return Ok(constraints);
        }
        let cluster_metadata =
            self.marker_store.get_consumer(0)?.fetch_cluster_metadata(std::slice::from_ref(&self.config.topic))?;
        match cluster_metadata.check_continuity(&self.committable.cluster_id) {
            Continuity::Continues => {
                Ok(*self.constraints.insert(TopicConstraints::fetch(&self.config, &self.context)?))
            }
            Continuity::Changed(reason) => Err(anyhow!("{reason}; --fresh starts over").into()),
        }
    }

    pub fn prepare(&mut self, write_batches: &[Arc<WriteBatch>]) {
        self.prepared = Some(self.open_transaction(write_batches));
    }

    pub fn abort_prepared(&mut self) {
        if let Some(Ok(transaction)) = self.prepared.take() {
            transaction.session.abort();
        }
    }

    pub fn send(&mut self, write_batches: &[Arc<WriteBatch>]) -> Result<WriteResult, ConnectorError> {
        let rejected = self.write(write_batches).inspect_err(|_| {
            self.constraints = None;
            self.marker_store.close();
        })?;
        self.committable.batch_number = write_batches.last().map_or(self.committable.batch_number, |last| last.number);
        Ok(WriteResult { committable: Some(pack(&self.committable)), rejected })
    }

    /// Removes from the marker the rejections up to `batch_number`, which a checkpoint now holds.
    pub fn prune_rejections(&mut self, batch_number: u64) {
        self.marker
            .iter_mut()
            .for_each(|marker| marker.rejected.retain(|rejection| rejection.write_batch > batch_number));
    }

    fn write(&mut self, write_batches: &[Arc<WriteBatch>]) -> Result<Vec<Rejection>, ConnectorError> {
        let OpenTransaction { session, skipped_count, failures } =
            self.prepared.take().unwrap_or_else(|| self.open_transaction(write_batches))?;
        let rejected =
            self.commit_transaction(&session, &write_batches[skipped_count..], &failures).inspect_err(|error| {
                // No later session will abort the transaction.
                if matches!(error, ConnectorError::Fatal(_)) {
                    session.abort();
                }
            })?;
        self.session = Some(session);
        let Some(marker) = &self.marker else { return Ok(rejected) };
        let is_in_send = |rejection: &&Rejection| {
            write_batches.iter().any(|write_batch| write_batch.number == rejection.write_batch)
        };
        Ok(marker.rejected.iter().filter(is_in_send).cloned().collect())
    }

    fn open_transaction(&mut self, write_batches: &[Arc<WriteBatch>]) -> Result<OpenTransaction, ConnectorError> {
        let mut failures = RowFailures::default();
        loop {
            let mut session =
                self.session.take().filter(ProducerSession::is_healthy).map_or_else(|| self.open_session(), Ok)?;
            let skipped_count = self.count_written(write_batches)?;
            if skipped_count == write_batches.len()
                || self.try_produce(&mut session, &write_batches[skipped_count..], &mut failures)?
            {
                return Ok(OpenTransaction { session, skipped_count, failures });
            }
        }
    }

    /// Returns false if the brokers rejected a batch, and the caller should retry with a new session.
    fn try_produce(
        &mut self,
        session: &mut ProducerSession,
        write_batches: &[Arc<WriteBatch>],
        failures: &mut RowFailures,
    ) -> Result<bool, ConnectorError> {
        let (constraints, now) = (self.get_constraints()?, jiff::Timestamp::now().as_millisecond());
        if self.marker.is_some() {
            session.begin()?;
        }
        // Isolating an invalid message needs the rows in their original order.
        let partition_count = session.count_partitions().filter(|_| failures.suspects.is_empty());
        let routed = enumerate_batches(write_batches).flat_map(|(first, write_batch)| {
            route_rows(write_batch, partition_count)
                .into_iter()
                .map(move |(partition, row)| (first - row, write_batch, row, partition))
        });
        let records = routed.filter_map(|(message_id, write_batch, row, partition)| {
            let message =
                message::decode(write_batch.rows.get(row)).ok_or_else(|| "its headers are malformed".to_owned());
            match message.and_then(|message| constraints.check(&message, now).map(|()| message)) {
                _ if failures.rejected.contains_key(&message_id) => None,
                Ok(message) => Some(ProducerRecord {
                    message_id,
                    message,
                    partition,
                    is_isolated: failures.suspects.contains(&message_id),
                }),
                Err(cause) => {
                    failures.rejected.insert(message_id, cause);
                    None
                }
            }
        });
        match session.write(records)? {
            ProduceOutcome::All(too_large) => failures.rejected.extend(too_large),
            ProduceOutcome::TooLarge => return self.refresh_constraints(constraints).map(|()| false),
            ProduceOutcome::InvalidRecords(failed) => {
                // Each invalid message costs an attempt, so a topic that rejects everything must be detected early.
                if let Some(invalid_id) = failures.record_failures(&failed) {
                    let preceding_rows =
                        enumerate_rows(write_batches).take_while(|&(message_id, ..)| message_id != invalid_id);
                    failures.collect_rejections(preceding_rows, &RejectionLimiter::new(&self.config.delivery))?;
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Commits the accepted rows, and returns the rejected ones.
    fn commit_transaction(
        &mut self,
        session: &ProducerSession,
        write_batches: &[Arc<WriteBatch>],
        failures: &RowFailures,
    ) -> Result<Vec<Rejection>, ConnectorError> {
        let Some(last) = write_batches.last() else { return Ok(Vec::new()) };
        let rejected = failures.collect_rejections(enumerate_rows(write_batches), &self.rejection_limiter)?;
        self.rejection_limiter.check_write()?;
        if let Some(marker) = &self.marker {
            let rejected = [&marker.rejected[..], &rejected].concat();
            let marker = Marker { batch_number: last.number, sealed_at: last.sealed_at, rejected, ..*marker };
            session.commit(&marker, &mut self.marker_store)?;
            self.marker = Some(marker);
        }
        Ok(rejected)
    }

    /// Counts the batches that were committed before a crash, or by a commit whose response was lost.
    fn count_written(&self, write_batches: &[Arc<WriteBatch>]) -> anyhow::Result<usize> {
        let Some(marker) = &self.marker else { return Ok(0) };
        let written = write_batches.partition_point(|write_batch| write_batch.number <= marker.batch_number);
        ensure!(
            write_batches[..written].iter().all(|write_batch| write_batch.sealed_at <= marker.sealed_at),
            STALE_CHECKPOINT_ERROR
        );
        if write_batches.get(written).is_some_and(|write_batch| write_batch.sealed_at < marker.retained_since) {
            bail!(
                "rows have waited for more than {} (offsets_retention), so the marker may have expired that shows whether they were \
                 written. Run once with `guarantee = \"at-least-once\"` to send them, possibly as duplicates",
                self.config.offsets_retention
            );
        }
        Ok(written)
    }

    fn refresh_constraints(&mut self, old: TopicConstraints) -> Result<(), ConnectorError> {
        self.constraints = None;
        if self.get_constraints()?.batch_bytes == old.batch_bytes {
            let fix = "set the property `message.max.bytes` to a little under the topic's `max.message.bytes`";
            return Err(anyhow!("`{}` rejects a batch as too large: {fix}", self.config.topic).into());
        }
        Ok(())
    }
}

/// Yields each batch with the message id of its first row. Ids count down to the last row, so they are stable when
/// earlier batches are skipped.
fn enumerate_batches(write_batches: &[Arc<WriteBatch>]) -> impl Iterator<Item = (usize, &WriteBatch)> {
    let mut remaining_count: usize = write_batches.iter().map(|write_batch| write_batch.rows.len()).sum();
    write_batches.iter().map(move |write_batch| {
        let first = remaining_count;
        remaining_count -= write_batch.rows.len();
        (first, &**write_batch)
    })
}

/// Yields each row's message id, batch and index.
fn enumerate_rows(write_batches: &[Arc<WriteBatch>]) -> impl Iterator<Item = (usize, &WriteBatch, usize)> {
    enumerate_batches(write_batches)
        .flat_map(|(first, write_batch)| (0..write_batch.rows.len()).map(move |row| (first - row, write_batch, row)))
}

/// The failures of one send, by message id.
#[derive(Default)]
struct RowFailures {
    rejected: BTreeMap<usize, String>,
    /// They were in a rejected record batch, so each is now sent alone.
    suspects: BTreeSet<usize>,
}

impl RowFailures {
    /// Returns the id of the invalid message, if one was rejected alone.
    fn record_failures(&mut self, failed: &[(usize, Code)]) -> Option<usize> {
        match *failed {
            [(message_id, code)] if self.suspects.contains(&message_id) => {
                self.rejected.insert(message_id, format!("the topic rejected it: {code}"));
                // The earlier messages were accepted.
                self.suspects.retain(|&suspect| suspect < message_id);
                Some(message_id)
            }
            _ => {
                self.suspects.extend(failed.iter().map(|&(message_id, _)| message_id));
                None
            }
        }
    }

    /// Returns the rejections among `rows`, or an error if too many consecutive rows were rejected.
    fn collect_rejections<'a>(
        &self,
        rows: impl Iterator<Item = (usize, &'a WriteBatch, usize)>,
        rejection_limiter: &RejectionLimiter,
    ) -> anyhow::Result<Vec<Rejection>> {
        let mut rejected = Vec::new();
        for (message_id, write_batch, row) in rows.take(if self.rejected.is_empty() { 1 } else { usize::MAX }) {
            match self.rejected.get(&message_id) {
                None => rejection_limiter.record_accepted(),
                Some(cause) => {
                    rejection_limiter.record_rejected(cause)?;
                    rejected.push(Rejection { write_batch: write_batch.number, row, cause: cause.clone() });
                }
            }
        }
        Ok(rejected)
    }
}
