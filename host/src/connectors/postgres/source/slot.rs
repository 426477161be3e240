//! Creates and checks the replication slot.

use anyhow::anyhow;
use tokio_postgres::Client;
use tokio_postgres::types::{PgLsn, Type};

use super::offset::Lsn;
use crate::connectors::postgres::client::classify_error;
use crate::io::retry::ConnectorError;

const FIND_SLOT: &str = "SELECT coalesce(plugin = 'pgoutput' AND database = current_database(), false), active_pid,
        wal_status IS NOT DISTINCT FROM 'lost', confirmed_flush_lsn
    FROM pg_replication_slots WHERE slot_name = $1";

pub struct Slot {
    name: String,
    state: SlotState,
    /// The server process that is creating or reading it.
    active_process_id: Option<i32>,
}

enum SlotState {
    Missing,
    /// The server has removed WAL that it needs.
    Invalidated,
    Valid {
        confirmed_lsn: Lsn,
    },
}

pub async fn fetch_slot(client: &Client, name: &str) -> Result<Slot, ConnectorError> {
    let Some(row) = client.query_typed_opt(FIND_SLOT, &[(&name, Type::TEXT)]).await.map_err(classify_error)? else {
        return Ok(Slot { name: name.to_owned(), state: SlotState::Missing, active_process_id: None });
    };
    let (is_usable, is_invalidated, confirmed_lsn): (bool, bool, Option<PgLsn>) = (row.get(0), row.get(2), row.get(3));
    if !is_usable {
        return Err(anyhow!("the replication slot {name} is for another database or plugin; set `slot`").into());
    }
    let confirmed_lsn = Lsn(confirmed_lsn.map_or(0, u64::from));
    let state = if is_invalidated { SlotState::Invalidated } else { SlotState::Valid { confirmed_lsn } };
    Ok(Slot { name: name.to_owned(), state, active_process_id: row.get(1) })
}

/// Fails unless the slot `name` has all changes from `lsn` on.
pub async fn check_slot(client: &Client, name: &str, lsn: Lsn) -> Result<(), ConnectorError> {
    match fetch_slot(client, name).await?.find_loss(lsn) {
        Some(loss) => Err(anyhow!("{loss}. --fresh takes a new snapshot").into()),
        None => Ok(()),
    }
}

/// Prepares the slot `name` for a first snapshot. A valid slot is kept, since that snapshot is after its position.
pub async fn create_slot(client: &Client, node: &str, name: &str) -> Result<(), ConnectorError> {
    let Slot { state, active_process_id, .. } = fetch_slot(client, name).await?;
    if let Some(process_id) = active_process_id {
        return Err(ConnectorError::transient(format!(
            "the replication slot {name} is in use by process {process_id}"
        )));
    }
    let drop_statement = format!("SELECT pg_drop_replication_slot('{name}')");
    match state {
        SlotState::Valid { .. } => return Ok(()),
        SlotState::Invalidated => client.batch_execute(&drop_statement).await.map_err(classify_error)?,
        SlotState::Missing => {}
    }
    tracing::info!("{node}: creating the replication slot {name}, which retains WAL until you run: {drop_statement}");
    let create_statement = format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')");
    client.batch_execute(&create_statement).await.map_err(|error| match classify_error(error) {
        ConnectorError::Fatal(error) => {
            anyhow!("cannot create the replication slot: {error}\n    have an administrator run: {create_statement}")
                .into()
        }
        transient => transient,
    })
}

impl Slot {
    pub fn is_active(&self) -> bool {
        self.active_process_id.is_some()
    }

    /// Describes why the slot lacks changes from `lsn` on, if it does.
    pub fn find_loss(&self, lsn: Lsn) -> Option<String> {
        let cause = match self.state {
            SlotState::Missing => "has been dropped, or lost in a failover".to_owned(),
            SlotState::Invalidated => "has been invalidated (see max_slot_wal_keep_size)".to_owned(),
            SlotState::Valid { confirmed_lsn } if confirmed_lsn > lsn => {
                format!("has been recreated or advanced to {confirmed_lsn}")
            }
            SlotState::Valid { .. } => return None,
        };
        Some(format!("the replication slot {} {cause}, so the changes from {lsn} on are lost", self.name))
    }
}
