//! Creates and checks the publication, which selects the changes that a slot sends.

use anyhow::anyhow;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::catalog::Table;
use crate::connectors::postgres::client::{classify_error, quote_identifier};
use crate::io::retry::ConnectorError;

/// Row filters and column lists are read through JSON, since servers before version 15 lack those columns.
const FIND_PUBLICATION: &str = "SELECT
        ARRAY(SELECT c.oid FROM pg_publication_tables t JOIN pg_namespace n ON nspname = schemaname
            JOIN pg_class c ON relnamespace = n.oid AND relname = tablename WHERE t.pubname = p.pubname),
        pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT EXISTS (
            SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = ANY ($2)
                AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
    FROM pg_publication p WHERE pubname = $1";

/// Creates the publication `name`, or adds the `tables` that it lacks.
pub async fn create_publication(client: &Client, name: &str, tables: &[Table]) -> Result<(), ConnectorError> {
    let quoted_name = quote_identifier(name);
    let format_tables =
        |tables: Vec<&Table>| tables.into_iter().map(Table::format_sql_name).collect::<Vec<_>>().join(", ");
    let statement = match find_unpublished_tables(client, name, tables).await? {
        Some(missing) if missing.is_empty() => return Ok(()),
        Some(missing) => format!("ALTER PUBLICATION {quoted_name} ADD TABLE {}", format_tables(missing)),
        None => format!(
            "CREATE PUBLICATION {quoted_name} FOR TABLE {} WITH (publish_via_partition_root = true)",
            format_tables(tables.iter().collect())
        ),
    };
    client.batch_execute(&statement).await.map_err(|error| match classify_error(error) {
        ConnectorError::Fatal(error) => {
            anyhow!("cannot publish the tables: {error}\n    have their owner run: {statement}").into()
        }
        transient => transient,
    })
}

/// Fails unless the publication `name` has all changes of `tables`.
pub async fn check_publication(client: &Client, name: &str, tables: &[Table]) -> Result<(), ConnectorError> {
    let problem = match find_unpublished_tables(client, name, tables).await?.as_deref() {
        Some([]) => return Ok(()),
        Some([table, ..]) if table.is_partitioned => {
            format!("lacks the partitioned table {} or `publish_via_partition_root`", table.format_name())
        }
        Some([table, ..]) => format!("lacks the table {}", table.format_name()),
        None => "does not exist".to_owned(),
    };
    Err(anyhow!("the publication {name} {problem}, so changes are missing; --fresh takes a new snapshot").into())
}

/// Returns `None` if the publication does not exist.
async fn find_unpublished_tables<'a>(
    client: &Client,
    name: &str,
    tables: &'a [Table],
) -> Result<Option<Vec<&'a Table>>, ConnectorError> {
    let table_ids: Vec<_> = tables.iter().map(|table| table.oid).collect();
    let parameters = [(&name as _, Type::TEXT), (&table_ids as _, Type::OID_ARRAY)];
    let Some(row) = client.query_typed_opt(FIND_PUBLICATION, &parameters).await.map_err(classify_error)? else {
        return Ok(None);
    };
    let (published_ids, is_unfiltered): (Vec<u32>, bool) = (row.get(0), row.get(1));
    if !is_unfiltered {
        return Err(
            anyhow!("the publication {name} omits operations, rows or columns, and the source needs all").into()
        );
    }
    Ok(Some(tables.iter().filter(|table| !published_ids.contains(&table.oid)).collect()))
}
