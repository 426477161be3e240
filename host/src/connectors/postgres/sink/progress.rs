//! The progress table. A writer's row holds its last batch number, in the released column `parcel`, and the rejections
//! that a restart may need again.

use anyhow::{Context, anyhow};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::connectors::api::sink::Rejection;
use crate::connectors::postgres::client::classify_error;
use crate::io::retry::ConnectorError;

const COLUMNS: &str = "writer text PRIMARY KEY, job text NOT NULL, sink text NOT NULL, \
    parcel bigint NOT NULL DEFAULT 0, rejected jsonb NOT NULL DEFAULT '[]', updated timestamptz NOT NULL DEFAULT now()";

pub struct ProgressTable {
    /// Quoted.
    pub table: String,
    pub writer: String,
    pub job: String,
    pub sink: String,
}

impl ProgressTable {
    /// Creates the table if it is missing, and returns its quoted name.
    pub async fn create_if_missing(client: &Client, name: &str) -> Result<String, ConnectorError> {
        let find = "SELECT (SELECT string_agg(quote_ident(part), '.') FROM unnest(parse_ident($1)) AS part), \
            to_regclass($1) IS NOT NULL";
        let found = client.query_typed_one(find, &[(&name, Type::TEXT)]).await.map_err(classify_error)?;
        let table: String = found.get(0);
        if !found.get::<_, bool>(1) {
            // Without the lock, all but one of several jobs that start together would fail.
            let create = format!("CREATE TABLE IF NOT EXISTS {table} ({COLUMNS})");
            let locked = format!("SELECT pg_advisory_xact_lock(hashtext('eddy_progress')); {create}");
            client.batch_execute(&locked).await.map_err(|error| match classify_error(error) {
                ConnectorError::Fatal(error) => {
                    anyhow!("cannot create the progress table: {error}\n    have its owner run: {create}").into()
                }
                retry => retry,
            })?;
        }
        Ok(table)
    }

    /// Locks the writer's row until the transaction ends, and reads it. It must have reached `acknowledged`.
    pub async fn lock_row(
        &self,
        client: &Client,
        acknowledged_batch: u64,
    ) -> Result<(u64, Vec<Rejection>), ConnectorError> {
        let Self { table, writer, job, sink } = self;
        let lock = format!(
            "INSERT INTO {table} (writer, job, sink) VALUES ($1, $2, $3) \
             ON CONFLICT (writer) DO UPDATE SET updated = now() RETURNING parcel, rejected::text"
        );
        let row = client
            .query_typed_one(&lock, &[writer, job, sink].map(|text| (text as _, Type::TEXT)))
            .await
            .map_err(classify_error)?;
        let batch_number = row.try_get::<_, i64>(0).map_err(classify_error)?.max(0) as u64;
        if batch_number < acknowledged_batch {
            return Err(ConnectorError::Fatal(anyhow!(
                "the database has lost writes that it acknowledged, as after a restore from a backup: {table} has \
                 reached batch {batch_number}, and the job {acknowledged_batch}. Start over with --fresh, or continue without those \
                 rows after: INSERT INTO {table} VALUES ('{writer}', '', '', {acknowledged_batch}) ON CONFLICT (writer) \
                 DO UPDATE SET parcel = {acknowledged_batch}"
            )));
        }
        let rejected = serde_json::from_str(row.try_get(1).map_err(classify_error)?);
        Ok((
            batch_number,
            rejected.with_context(|| format!("`rejected` in {table} is not a valid list of rejections"))?,
        ))
    }

    /// Fails if the writer's row, at `committed_batch`, is ahead of the checkpoint, whose new rows would be skipped.
    pub fn check_not_ahead(&self, committed_batch: u64, last_batch_number: u64) -> anyhow::Result<()> {
        let Self { table, writer, .. } = self;
        anyhow::ensure!(
            committed_batch <= last_batch_number,
            "the checkpoint is older than the table, as if the state were from a backup: {table} has reached batch \
             {committed_batch}, and the checkpoint {last_batch_number}. Restore the latest state directory, or \
             continue and write the rows since this checkpoint again after: UPDATE {table} SET parcel = \
             {last_batch_number}, rejected = '[]' WHERE writer = '{writer}'"
        );
        Ok(())
    }

    pub async fn advance_row(
        &self,
        client: &Client,
        batch_number: u64,
        rejected: &[Rejection],
    ) -> Result<(), ConnectorError> {
        let advance = format!("UPDATE {} SET parcel = $2, rejected = $3::jsonb WHERE writer = $1", self.table);
        let (batch_number, rejected) =
            (batch_number as i64, serde_json::to_string(rejected).map_err(anyhow::Error::from)?);
        let parameters =
            [(&self.writer as _, Type::TEXT), (&batch_number as _, Type::INT8), (&rejected as _, Type::TEXT)];
        client.execute_typed(&advance, &parameters).await.map(drop).map_err(classify_error)
    }
}
