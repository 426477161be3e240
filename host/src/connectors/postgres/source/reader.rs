//! The source's thread. After a transient error it opens a new session, and continues from its offset.

use std::time::Duration;

use tokio::sync::watch;

use super::offset::{Lsn, Offset, Position};
use super::output::Output;
use super::session::Session;
use super::settings::SourceConfig;
use super::slot::create_slot;
use super::snapshot::read_snapshot;
use super::stream::{StreamOptions, read_stream};
use crate::connectors::api::source_queue::SourceQueue;
use crate::connectors::postgres::client::PostgresClient;
use crate::io::retry::{ConnectorError, OutageReporter, Retry, RetryLoop};
use crate::record::SourceSplit;

const STOP_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Reader {
    config: SourceConfig,
    client: PostgresClient,
    source_queue: SourceQueue,
    output: Output,
    checkpointed_lsn: watch::Receiver<Lsn>,
    outage_reporter: OutageReporter,
}

impl Reader {
    pub fn new(
        config: SourceConfig,
        client: PostgresClient,
        offset: Offset,
        source_queue: SourceQueue,
        checkpointed_lsn: watch::Receiver<Lsn>,
        outage_reporter: OutageReporter,
    ) -> Self {
        let split =
            SourceSplit { source: config.node.clone(), name: config.service.identity(), unit: "record".to_owned() };
        let output = Output::new(source_queue.clone(), split, offset);
        output.report_backlog();
        Self { config, client, source_queue, output, checkpointed_lsn, outage_reporter }
    }

    /// Reads until the job stops. It blocks its thread while the queue is full.
    pub async fn run(mut self, first_session: Option<Session>) -> anyhow::Result<()> {
        let source_queue = self.source_queue.clone();
        let wait_for_stop = async {
            while !source_queue.is_stopping() {
                tokio::time::sleep(STOP_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            result = self.read_with_retries(first_session) => result,
            () = wait_for_stop => Ok(()),
        }
    }

    async fn read_with_retries(&mut self, mut session: Option<Session>) -> anyhow::Result<()> {
        let (node, outage_reporter) = (self.config.node.clone(), self.outage_reporter.clone());
        let mut retry_loop =
            RetryLoop::new(Retry::default()).with_logging(&node, "reading").with_outage_reporter(&outage_reporter);
        loop {
            let start_position = self.output.offset.position.clone();
            let Err(error) = self.read_session(session.take()).await else { return Ok(()) };
            // The offsets of a batch share one list of snapshots, which the next session may change.
            if self.output.has_unpushed_records() {
                self.output.push_batch()?;
            }
            if self.output.offset.position != start_position {
                retry_loop.reset_backoff();
            }
            let delay = retry_loop.record_failure(error)?;
            self.output.report_backlog();
            tokio::time::sleep(delay).await;
        }
    }

    async fn read_session(&mut self, session: Option<Session>) -> Result<(), ConnectorError> {
        let Self { config, client, output, .. } = self;
        let mut session = match session {
            Some(session) => session,
            None => Session::open(client, config, &output.offset).await?,
        };
        self.outage_reporter.report_recovery();
        if output.offset.is_initial() {
            create_slot(&session.sql, &config.node, &output.offset.slot_name).await?;
        }
        let start = loop {
            match output.offset.position.clone() {
                Position::Snapshot(cursor) => read_snapshot(&mut session, config, cursor, output).await?,
                Position::Stream(position) => break position,
            }
        };
        let [_system_id, _timeline, end_lsn] = session.replication.run_command("IDENTIFY_SYSTEM").await?;
        let (backlog_end, checkpointed_lsn) = (Lsn::parse(&end_lsn)?, self.checkpointed_lsn.clone());
        read_stream(
            session,
            start,
            StreamOptions { backlog_end, is_bounded: config.is_bounded, checkpointed_lsn },
            output,
        )
        .await
    }
}
