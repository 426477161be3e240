//! The `postgres` sink: inserts or upserts, with one statement for each batch.
//!
//! For exactly once, a batch is checkpointed before it is sent, and each transaction also advances the sink's row in a
//! progress table. A batch that is sent again, after a crash or by a second process, is then skipped.

mod copy;
mod copy_format;
mod ddl;
mod pool;
mod progress;
mod settings;
mod statement;
mod table;
mod writer;

use std::sync::Arc;

use self::settings::SinkConfig;
use self::writer::{Committable, PostgresWriter};
use super::client::PostgresSettings;
use crate::checkpoint::OperatorIdentity;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::sink::delivery::generate_writer_id;
use crate::connectors::api::sink::{PreviousOutput, Protocol, Sink, SinkWriter};
use crate::connectors::table::MappingSettings;
use crate::formats::Schema;
use crate::record::pack;

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Sink>> {
    let (database, settings) = (config_context.take::<PostgresSettings>(), config_context.take());
    let (mapping, delivery) = (config_context.take::<MappingSettings>(), config_context.take());
    Some(Arc::new(SinkConfig {
        node: config_context.node.to_owned(),
        mapping: mapping?.check(config_context),
        service: database?.check(config_context, "")?,
        settings: settings?,
        delivery: delivery?,
        pool: Arc::default(),
    }))
}

impl Sink for SinkConfig {
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("postgres")
            .with_property("table", &self.settings.table)
            .with_property("database", self.service.identity())
    }

    fn protocol(&self) -> Protocol {
        Protocol {
            batches_per_send: 8,
            max_rows: 5000,
            max_bytes: 16 << 20,
            byte_limit: 256 << 20,
            ..self.delivery.protocol()
        }
    }

    fn create_initial_committable(
        &self,
        _: Option<PreviousOutput>,
        context: &ConnectorContext,
    ) -> anyhow::Result<Vec<u8>> {
        Ok(pack(&Committable { writer: generate_writer_id(context)?, batch_number: 0 }))
    }

    fn open(
        &self,
        committable: &[u8],
        row_types: &[Arc<Schema>],
        context: &ConnectorContext,
    ) -> anyhow::Result<Arc<dyn SinkWriter>> {
        Ok(Arc::new(PostgresWriter::open(self, postcard::from_bytes(committable)?, row_types, context)?))
    }

    fn generate_table_ddl(&self, row_type: &Schema) -> Option<String> {
        ddl::create_table(&self.settings, row_type)
    }
}
