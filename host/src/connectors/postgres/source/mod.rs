//! The `postgres` source: a snapshot of tables, and then their changes from a logical replication slot.
//!
//! The checkpoint holds the position, and the slot is advanced to it afterwards. A snapshot ends with its connection, so
//! an interrupted one is continued by a later one, from the next key. The changes that the later snapshot already has
//! are then dropped from the stream, so each key has one row followed by each change after that row.

mod catalog;
mod change;
mod decoder;
mod json;
mod offset;
mod output;
mod overlap;
mod publication;
mod reader;
mod replication;
mod session;
mod settings;
mod slot;
mod snapshot;
mod stream;
mod toast;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use self::offset::{Lsn, Offset};
use self::reader::Reader;
use self::session::Session;
use self::settings::SourceConfig;
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext, Continuity};
use crate::connectors::api::sink::delivery::retry_at_startup;
use crate::connectors::api::source::{Boundedness, Source, SourceProperties};
use crate::connectors::api::source_queue::SourceQueue;
use crate::io::retry::ConnectorError;

struct PostgresSource {
    config: SourceConfig,
    /// The slot may be advanced to it.
    checkpointed_lsn: watch::Sender<Lsn>,
}

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Source>> {
    Some(Arc::new(PostgresSource {
        config: SourceConfig::configure(config_context)?,
        checkpointed_lsn: Default::default(),
    }))
}

impl Source for PostgresSource {
    fn get_properties(&self) -> SourceProperties {
        SourceProperties {
            is_replayable: true,
            has_envelopes: true,
            has_backlog: true,
            acknowledges_records: true,
            ..SourceProperties::default()
        }
    }

    fn get_boundedness(&self) -> Boundedness {
        if self.config.is_bounded { Boundedness::Bounded } else { Boundedness::Unbounded }
    }

    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("postgres")
            .with_properties("table", &self.config.tables)
            .with_property("database", self.config.service.identity())
    }

    fn check_continuity(&self, source_offset: Option<&[u8]>, context: &ConnectorContext) -> Result<Continuity> {
        let offset = Offset::decode(source_offset)?;
        if offset.is_initial() {
            return Ok(Continuity::Continues);
        }
        let client = self.config.service.open(context)?;
        let find_loss = async {
            let slot =
                slot::fetch_slot(&*client.connect().await?, &self.config.get_slot_name(&offset, context)).await?;
            // A running version of the job may have advanced its slot since this checkpoint was loaded.
            Ok(if slot.is_active() { None } else { slot.find_loss(offset.get_lsn()) })
        };
        match context.io.block_on(find_loss) {
            Ok(Some(loss)) => Ok(Continuity::Changed(loss)),
            // The reader waits for the database, and checks again.
            Ok(None) | Err(ConnectorError::Transient { .. }) => Ok(Continuity::Continues),
            Err(ConnectorError::Fatal(error)) => Err(error),
        }
    }

    fn find_lost_input(
        &self,
        savepoint_offset: Option<&[u8]>,
        latest_offset: Option<&[u8]>,
        _: &ConnectorContext,
    ) -> Result<Option<String>> {
        let (saved, latest) = (Offset::decode(savepoint_offset)?, Offset::decode(latest_offset)?);
        let is_lost = latest.get_lsn() > saved.get_lsn();
        Ok(is_lost.then(|| "a replication slot cannot go back to changes that it has passed".to_owned()))
    }

    fn start(&self, source_offset: Option<&[u8]>, source_queue: SourceQueue, context: &ConnectorContext) -> Result<()> {
        let (config, client) = (self.config.clone(), self.config.service.open(context)?);
        let mut offset = Offset::decode(source_offset)?;
        offset.slot_name = config.get_slot_name(&offset, context);
        // A first run fails here on a wrong address or table, which can then be corrected without `--fresh`.
        let open_session = async || Session::open(&client, &config, &offset).await;
        let session = offset.is_initial().then(|| retry_at_startup(context, open_session)).transpose()?;
        self.checkpointed_lsn.send_replace(offset.get_lsn());
        let (checkpointed_lsn, io) = (self.checkpointed_lsn.subscribe(), context.io.clone());
        let reader = Reader::new(
            config,
            client,
            offset,
            source_queue.clone(),
            checkpointed_lsn,
            context.outage_reporter.clone(),
        );
        source_queue.spawn_reader(move |_| io.block_on(reader.run(session)))
    }

    fn notify_checkpoint_complete(&self, source_offset: &[u8]) {
        if let Ok(lsn) = Offset::decode(Some(source_offset)).map(|offset| offset.get_lsn()) {
            self.checkpointed_lsn.send_if_modified(|checkpointed_lsn| std::mem::replace(checkpointed_lsn, lsn) != lsn);
        }
    }
}
