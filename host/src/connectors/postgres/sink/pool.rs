//! A connection pool that all of a sink's pipelines share.

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::connectors::api::sink::delivery::Delivery;
use crate::connectors::postgres::client::{PostgresClient, PostgresConnection, SERVICE, classify_error};
use crate::io::retry::ConnectorError;

const MAX_CONNECTIONS: usize = 4;

pub struct Pool {
    permits: Semaphore,
    idle: Mutex<Vec<PostgresConnection>>,
}

impl Default for Pool {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_CONNECTIONS), idle: Mutex::default() }
    }
}

impl Pool {
    /// Runs `work` in a transaction, and commits it. On an error the connection is closed, which rolls back.
    pub async fn run_transaction<T>(
        &self,
        client: &PostgresClient,
        delivery: &Delivery,
        work: impl AsyncFnOnce(&tokio_postgres::Client) -> Result<T, ConnectorError>,
    ) -> Result<T, ConnectorError> {
        let _permit = self.permits.acquire().await.expect("it is never closed");
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|connection| !connection.is_closed());
        let connection = match idle {
            Some(connection) => connection,
            None => client.connect().await?,
        };
        delivery
            .run_with_timeout(SERVICE, connection.batch_execute(&build_begin_sql(delivery)))
            .await?
            .map_err(classify_error)?;
        let result = work(&connection).await?;
        delivery.run_with_timeout(SERVICE, connection.batch_execute("COMMIT")).await?.map_err(classify_error)?;
        self.idle.lock().push(connection);
        Ok(result)
    }
}

/// The settings are local to the transaction, so they work through a connection pooler.
fn build_begin_sql(delivery: &Delivery) -> String {
    let millis = delivery.timeout.0.as_millis().clamp(1, i32::MAX as u128);
    // The timeouts release the locks of a suspended process. Constraints are checked immediately, so that the statement
    // with the invalid row is the one that fails. An acknowledged commit must be on disk.
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL statement_timeout = {millis};
        SET LOCAL idle_in_transaction_session_timeout = {millis};
        SET CONSTRAINTS ALL IMMEDIATE;
        SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
    )
}
