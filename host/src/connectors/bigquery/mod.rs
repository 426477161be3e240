//! The `bigquery` sink, on the Storage Write API.
//!
//! For exactly once, rows are appended at explicit offsets to a buffered stream, where they are invisible. The
//! committable is the stream and its length, and a commit flushes the stream up to that length. A restart repeats that
//! flush and creates a new stream, so the old one's remaining rows never become visible. No stream is finalized, since
//! a checkpoint may still name it. The `upsert` module has the protocol for upserts and deletes.

mod append;
mod client;
mod ddl;
mod layout;
mod messages;
mod settings;
mod table_name;
mod upsert;
mod writer;

use std::sync::Arc;

use anyhow::Context;

use self::settings::SinkConfig;
use super::api::context::{ConfigContext, ConnectorContext};
use super::api::sink::{CommitMode, PreviousOutput, Protocol, Sink, SinkWriter};
use crate::checkpoint::OperatorIdentity;
use crate::formats::Schema;
use crate::record::pack;

/// A request must be under 10 MB, with the rows' descriptor.
const MAX_REQUEST_BYTES: usize = 9_000_000;

pub fn configure(config_context: &mut ConfigContext) -> Option<Arc<dyn Sink>> {
    Some(Arc::new(SinkConfig::configure(config_context)?))
}

impl Sink for SinkConfig {
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("bigquery").with_property("table", &self.table).with_properties("upsert", &self.upsert)
    }

    fn protocol(&self) -> Protocol {
        let protocol = self.delivery.protocol();
        Protocol {
            commit_mode: if self.is_upsert() { protocol.commit_mode } else { CommitMode::TwoPhase },
            batches_per_send: 256,
            max_rows: 10_000,
            max_bytes: MAX_REQUEST_BYTES,
            byte_limit: MAX_REQUEST_BYTES,
            ..protocol
        }
    }

    fn create_initial_committable(&self, _: Option<PreviousOutput>, _: &ConnectorContext) -> anyhow::Result<Vec<u8>> {
        let mut epochs = upsert::Epochs::default();
        epochs.begin_epoch(0);
        Ok(if self.is_upsert() { pack(&epochs) } else { Vec::new() })
    }

    fn open(
        &self,
        committable: &[u8],
        row_types: &[Arc<Schema>],
        context: &ConnectorContext,
    ) -> anyhow::Result<Arc<dyn SinkWriter>> {
        let opened = writer::BigQueryWriter::open(self, committable, context)
            .with_context(|| format!("cannot open {}", self.identity()))?;
        self.mapping.check_types(row_types, &opened.get_layout().columns, &self.table.to_string())?;
        Ok(Arc::new(opened))
    }

    fn generate_table_ddl(&self, row_type: &Schema) -> Option<String> {
        ddl::create_table(&self.table, &self.upsert, row_type)
    }
}
