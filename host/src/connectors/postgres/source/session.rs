//! The source's two connections to one server: one for SQL, and one for replication.

use anyhow::anyhow;

use super::catalog::Table;
use super::offset::{Lsn, Offset};
use super::publication::{check_publication, create_publication};
use super::replication::ReplicationConnection;
use super::settings::SourceConfig;
use super::slot::check_slot;
use crate::connectors::postgres::client::{
    PostgresClient, PostgresConnection, PostgresError, classify_error, quote_identifier,
};
use crate::io::retry::ConnectorError;

/// They fix the text format of values. Without row security, a policy that would hide rows is an error.
const SESSION_SETTINGS: &str = "SET DateStyle = ISO; SET TimeZone = UTC; SET IntervalStyle = iso_8601;
    SET bytea_output = hex; SET extra_float_digits = 3; SET row_security = off;
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'transaction_timeout')";

const FIND_SERVER_SETTINGS: &str =
    "SELECT current_setting('server_version_num')::int, current_setting('wal_level'), session_user::text";
const MIN_SERVER_VERSION: i32 = 130_000;

pub struct Session {
    pub sql: PostgresConnection,
    pub replication: ReplicationConnection,
    pub tables: Vec<Table>,
    pub publication: String,
    pub system_id: String,
}

impl Session {
    /// Connects, and checks that the server can continue from `offset`. At the initial offset it creates the publication.
    pub async fn open(client: &PostgresClient, config: &SourceConfig, offset: &Offset) -> Result<Self, ConnectorError> {
        let sql = client.connect().await?;
        let server = sql.query_typed_one(FIND_SERVER_SETTINGS, &[]).await.map_err(classify_error)?;
        let (version, wal_level, user): (i32, &str, &str) = (server.get(0), server.get(1), server.get(2));
        if version < MIN_SERVER_VERSION {
            return Err(
                anyhow!("the source needs PostgreSQL 13 or later, and the server is {}", version / 10_000).into()
            );
        }
        if wal_level != "logical" {
            let fix = "ALTER SYSTEM SET wal_level = logical";
            return Err(anyhow!("the server's wal_level is {wal_level}\n    restart it after: {fix}").into());
        }
        let connection_config = client.load_config()?;
        let opening = ReplicationConnection::open(&sql.endpoint, &connection_config, client.get_tls());
        let mut replication =
            client.run_with_connect_timeout(opening).await.map_err(|error| explain_error(error, user))?;
        let [system_id, _timeline, end_lsn] = replication.run_command("IDENTIFY_SYSTEM").await?;
        let [] = replication.run_command(SESSION_SETTINGS).await?;
        sql.batch_execute(SESSION_SETTINGS).await.map_err(classify_error)?;
        let tables = Table::load_all(&sql, &config.tables).await?;
        let publication = config.publication.as_ref().unwrap_or(&offset.slot_name).clone();
        if offset.is_initial() {
            create_publication(&sql, &publication, &tables).await?;
        } else {
            check_slot(&sql, &offset.slot_name, offset.get_lsn()).await?;
            if system_id != offset.system_id || Lsn::parse(&end_lsn)? < offset.get_lsn() {
                return Err(anyhow!(
                    "the database has been replaced or restored from a backup: its log ends at {end_lsn} in system \
                     {system_id}, and the job has read to {} in system {}. --fresh takes a new snapshot",
                    offset.get_lsn(),
                    offset.system_id
                )
                .into());
            }
        }
        check_publication(&sql, &publication, &tables).await?;
        Ok(Self { sql, replication, tables, publication, system_id })
    }
}

/// Adds the likely fix to an error from opening the replication connection of `user`.
fn explain_error(error: PostgresError, user: &str) -> ConnectorError {
    let format_error = |cause: String| format!("cannot open a replication connection: {cause}");
    match error {
        PostgresError::Transient(cause) if cause.contains("unsupported startup parameter") => {
            anyhow!("{}; connect to the server directly, not through a pooler", format_error(cause)).into()
        }
        PostgresError::Transient(cause) => ConnectorError::transient(format_error(cause)),
        PostgresError::Unattributed(cause) if cause.contains("SQLSTATE 42501") => {
            let fix = format!("ALTER ROLE {} REPLICATION", quote_identifier(user));
            anyhow!("{}\n    have an administrator run: {fix}", format_error(cause)).into()
        }
        error => anyhow!(format_error(error.into_cause())).into(),
    }
}
