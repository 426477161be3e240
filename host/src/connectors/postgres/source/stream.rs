//! Reads changes from the slot, and advances the slot after checkpoints.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_postgres::Client;

use super::catalog::Table;
use super::change::Change;
use super::decoder::Decoder;
use super::offset::{Lsn, Position, StreamPosition};
use super::output::{Cell, Output};
use super::overlap::remove_snapshot_overlap;
use super::publication::check_publication;
use super::replication::{MessageReader, MessageWriter, StreamMessage};
use super::session::Session;
use super::slot::check_slot;
use super::toast::CurrentRows;
use crate::connectors::change_record::{Operation, describe_truncation};
use crate::connectors::postgres::client::{PostgresError, quote_identifier};
use crate::io::retry::ConnectorError;

/// The server sends each change by itself. They are collected until one of these limits.
const MAX_LINGER: Duration = Duration::from_millis(2);
const MAX_PENDING_BYTES: usize = 128 << 10;
/// How often an idle source reports its position, so that the slot releases the WAL of other tables.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// The server closes a connection that is silent for `wal_sender_timeout`, also while the source is blocked.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// The stream does not report a table that is dropped, or removed from the publication.
const PUBLICATION_CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub struct StreamOptions {
    /// The source has caught up when it has read the commits before this.
    pub backlog_end: Lsn,
    /// It returns at that point.
    pub is_bounded: bool,
    pub checkpointed_lsn: watch::Receiver<Lsn>,
}

pub async fn read_stream(
    Session { sql, replication, tables, publication, .. }: Session,
    start: StreamPosition,
    StreamOptions { backlog_end, is_bounded, mut checkpointed_lsn }: StreamOptions,
    output: &mut Output,
) -> Result<(), ConnectorError> {
    // A replication command has no escape strings.
    let (slot_name, publication_names) = (&output.offset.slot_name, quote_identifier(&publication).replace('\'', "''"));
    let command = format!(
        "START_REPLICATION SLOT \"{slot_name}\" LOGICAL {} (proto_version '1', publication_names '{publication_names}')",
        start.lsn
    );
    let (mut reader, mut writer) = replication.start_streaming(&command).await?;
    // The server silently starts at the slot's position if that is later. No one else can move it now.
    check_slot(&sql, slot_name, start.lsn).await?;
    let confirmed_lsn = *checkpointed_lsn.borrow_and_update();
    writer.confirm_lsn(confirmed_lsn).await?;
    let mut tasks = JoinSet::new();
    tasks.spawn(confirm_checkpoints(writer, checkpointed_lsn));

    let mut decoder = Decoder::new(&sql, &tables, start);
    let (mut pushed_position, mut reported_at, mut checked_at) = (start, Instant::now(), Instant::now());
    loop {
        collect_changes(&mut reader, &mut decoder, is_bounded.then_some(backlog_end)).await?;
        let mut changes = std::mem::take(&mut decoder.changes);
        remove_snapshot_overlap(&sql, &tables, &output.offset.snapshots, &mut changes).await?;
        add_changes(&sql, &tables, &changes, output).await?;
        output.offset.position = Position::Stream(decoder.position);
        let is_finished = is_bounded && decoder.has_reached(backlog_end);
        let is_report_due = is_finished || reported_at.elapsed() >= IDLE_INTERVAL;
        if output.has_unpushed_records() || is_report_due && decoder.position != pushed_position {
            output.push_batch()?;
            pushed_position = decoder.position;
        }
        if is_finished {
            return Ok(());
        }
        if is_report_due {
            reported_at = Instant::now();
            if decoder.position.lsn >= backlog_end {
                output.report_caught_up();
            }
        }
        if checked_at.elapsed() >= PUBLICATION_CHECK_INTERVAL {
            check_publication(&sql, &publication, &tables).await?;
            checked_at = Instant::now();
        }
    }
}

/// Decodes the messages that arrive within [`MAX_LINGER`] of the first, or none after [`IDLE_INTERVAL`].
async fn collect_changes(
    reader: &mut MessageReader,
    decoder: &mut Decoder<'_>,
    stop_lsn: Option<Lsn>,
) -> Result<(), ConnectorError> {
    let mut timer = std::pin::pin!(tokio::time::sleep(IDLE_INTERVAL));
    let (mut byte_count, mut is_first) = (0, true);
    while byte_count < MAX_PENDING_BYTES && !stop_lsn.is_some_and(|lsn| decoder.has_reached(lsn)) {
        let message = tokio::select! {
            biased;
            message = reader.read_stream_message() => message?,
            () = &mut timer => break,
        };
        if std::mem::take(&mut is_first) {
            timer.as_mut().reset(Instant::now() + MAX_LINGER);
        }
        match message {
            StreamMessage::Data(data) => {
                byte_count += data.len();
                decoder.decode_message(data).await?;
            }
            StreamMessage::Keepalive { lsn } => decoder.advance_to(lsn),
        }
    }
    Ok(())
}

async fn add_changes(
    sql: &Client,
    tables: &[Table],
    changes: &[Change],
    output: &mut Output,
) -> Result<(), ConnectorError> {
    let mut current_rows = CurrentRows::request(sql, tables, changes).await?;
    for change @ Change { layout, operation, row, commit_time, .. } in changes {
        let position = Position::Stream(change.position);
        if *operation == Operation::Truncate {
            let cause = describe_truncation(&tables[layout.table_index].format_name());
            output.add_truncation(layout, cause, *commit_time, position)?;
            continue;
        }
        let current_row = if change.is_incomplete() { current_rows.read_next().await? } else { None };
        let get_cell = |index: usize| match &row.columns[index] {
            column if column.is_null() => Cell::Null,
            column if !column.is_unchanged() => Cell::Text(column.as_bytes()),
            _ => match current_row.as_ref().map(|current_row| current_row.try_get(layout.columns[index].name.as_str()))
            {
                Some(Ok(Some(text))) => Cell::Text(text.as_bytes()),
                // The row or its value has been removed since, which a later change reports.
                _ => Cell::Unknown,
            },
        };
        output.add_record(layout, *operation, get_cell, *commit_time, position)?;
    }
    Ok(())
}

/// Runs until the connection fails, which the reader notices too.
async fn confirm_checkpoints(
    mut writer: MessageWriter,
    mut checkpointed_lsn: watch::Receiver<Lsn>,
) -> Result<(), PostgresError> {
    while !matches!(tokio::time::timeout(STATUS_INTERVAL, checkpointed_lsn.changed()).await, Ok(Err(_))) {
        let lsn = *checkpointed_lsn.borrow_and_update();
        writer.confirm_lsn(lsn).await?;
    }
    Ok(())
}
