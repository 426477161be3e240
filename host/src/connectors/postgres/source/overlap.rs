//! Drops the changes that a later snapshot already has. The stream starts at the LSN of the first snapshot, and a later
//! one, which continued it after an interruption, read its rows with some of those changes applied.

use std::cmp::Ordering;

use tokio_postgres::Client;

use super::catalog::Table;
use super::change::Change;
use super::offset::Snapshot;
use crate::connectors::change_record::Operation;
use crate::connectors::postgres::client::classify_error;
use crate::io::retry::ConnectorError;

pub async fn remove_snapshot_overlap(
    sql: &Client,
    tables: &[Table],
    snapshots: &[Snapshot],
    changes: &mut Vec<Change>,
) -> Result<(), ConnectorError> {
    // Only the server can compare keys, since their order depends on their types and collations.
    let mut comparisons = Vec::new();
    let mut decide_locally = |change: &Change| {
        // The rows after the start of this snapshot were all read after the change.
        let Some(Snapshot { start, .. }) = snapshots.iter().find(|snapshot| snapshot.lsn > change.position.lsn) else {
            return Some(true);
        };
        match change.layout.table_index.cmp(&start.table_index) {
            Ordering::Equal if start.last_key.is_empty() => Some(false),
            Ordering::Equal if change.operation != Operation::Truncate => {
                let [key, last_key] =
                    [&change.get_key(), &start.last_key].map(|key| tables[start.table_index].format_key_values(key));
                comparisons.push(format!("({key}) <= ({last_key})"));
                None
            }
            ordering => Some(ordering.is_le()),
        }
    };
    let decisions: Vec<Option<bool>> = changes.iter().map(&mut decide_locally).collect();
    let mut results = Vec::<bool>::new();
    if !comparisons.is_empty() {
        let query = format!("SELECT ARRAY[{}]", comparisons.join(", "));
        results = sql.query_typed_one(&query, &[]).await.and_then(|row| row.try_get(0)).map_err(classify_error)?;
    }
    let (mut decisions, mut results) = (decisions.into_iter(), results.into_iter());
    changes.retain(|_| decisions.next().flatten().or_else(|| results.next()) == Some(true));
    Ok(())
}
