//! Reads the values that the log omits. An update does not log a large (TOAST) value that it leaves unchanged, unless
//! the table's replica identity is full. The row's current value is used, which a later change may have written.

use std::pin::Pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow, SimpleQueryStream};

use super::catalog::Table;
use super::change::Change;
use crate::connectors::postgres::client::{PostgresError, classify_error};
use crate::io::retry::ConnectorError;

/// A commit is streamed before it becomes visible, and its transaction holds this lock until it is.
const FIND_TRANSACTION_LOCK: &str =
    "SELECT FROM pg_locks WHERE locktype = 'transactionid' AND transactionid::text::int8 = ANY ($1) LIMIT 1";
const VISIBILITY_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The current rows of the incomplete changes, in their order. They are streamed, since each may be large.
pub struct CurrentRows(Option<Pin<Box<SimpleQueryStream>>>);

impl CurrentRows {
    pub async fn request(sql: &Client, tables: &[Table], changes: &[Change]) -> Result<Self, ConnectorError> {
        let (mut queries, mut transaction_ids) = (String::new(), Vec::new());
        for change in changes.iter().filter(|change| change.is_incomplete()) {
            let table = &tables[change.layout.table_index];
            let (key_columns, key) = (table.format_key_columns(), table.format_key_values(&change.get_key()));
            queries += &format!("SELECT * FROM {} WHERE ({key_columns}) = ({key});", table.format_sql_name());
            transaction_ids.push(i64::from(change.transaction_id));
        }
        if queries.is_empty() {
            return Ok(Self(None));
        }
        transaction_ids.dedup();
        let parameters = [(&transaction_ids as _, Type::INT8_ARRAY)];
        while sql.query_typed_opt(FIND_TRANSACTION_LOCK, &parameters).await.map_err(classify_error)?.is_some() {
            tokio::time::sleep(VISIBILITY_POLL_INTERVAL).await;
        }
        Ok(Self(Some(Box::pin(sql.simple_query_raw(&queries).await.map_err(classify_error)?))))
    }

    /// Returns the row of the next incomplete change, or `None` if no row has its key any longer.
    pub async fn read_next(&mut self) -> Result<Option<SimpleQueryRow>, ConnectorError> {
        let mut current_row = None;
        while let Some(messages) = &mut self.0 {
            match messages.try_next().await.map_err(PostgresError::from) {
                Ok(Some(SimpleQueryMessage::Row(row))) => current_row = Some(row),
                Ok(Some(SimpleQueryMessage::CommandComplete(_)) | None) => break,
                Ok(Some(_)) => {}
                // A table or a key column may have been renamed. The next session loads them again.
                Err(PostgresError::Unattributed(cause)) => return Err(ConnectorError::transient(cause)),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(current_row)
    }
}
