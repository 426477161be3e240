//! The definitions of the source's tables.

use anyhow::{Context, anyhow};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::json::ColumnType;
use crate::connectors::postgres::client::{classify_error, quote_identifier, quote_literal};
use crate::connectors::postgres::column_kind::get_column_kind;
use crate::io::retry::ConnectorError;

const FIND_TABLE: &str = "SELECT c.oid, nspname::text, relname::text, relkind = 'p',
        relkind IN ('r', 'p') AND relpersistence = 'p', coalesce(indimmediate, false),
        relreplident IN ('d', 'f') OR coalesce(indisreplident, false)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN pg_index ON indrelid = c.oid AND indisprimary
    WHERE c.oid = to_regclass($1)";

/// Each column has its index in the primary key, if any, and the cast and collation with which the key compares it.
const FIND_COLUMNS: &str = "SELECT attname::text, atttypid, attgenerated <> '',
        (SELECT n FROM pg_index, generate_series(0, indnkeyatts - 1) n
            WHERE indrelid = attrelid AND indisprimary AND indkey[n] = attnum),
        format_type(atttypid, -1) || coalesce(' COLLATE ' || nullif(attcollation, 0)::regcollation, '')
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// Resolves domains to their base types, and arrays to their elements.
const RESOLVE_TYPES: &str = "WITH RECURSIVE resolved AS (
        SELECT n, type, false AS is_array, 0 AS depth FROM unnest($1) WITH ORDINALITY AS given(type, n)
        UNION ALL SELECT n, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, is_array OR typtype <> 'd', depth + 1
        FROM resolved JOIN pg_type t ON t.oid = type
        WHERE typtype = 'd' OR typoutput = 'array_out'::regproc AND typdelim = ',' AND NOT is_array)
    SELECT DISTINCT ON (n) type, is_array FROM resolved ORDER BY n, depth DESC";

pub struct Table {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub is_partitioned: bool,
    /// The name and the type of each column that replication sends.
    pub columns: Vec<(String, u32)>,
    pub key: Vec<KeyColumn>,
}

pub struct KeyColumn {
    pub column_index: usize,
    /// Follows `::` in a literal.
    cast: String,
}

impl Table {
    /// Loads the tables `names`, and rejects one whose changes cannot be read.
    pub async fn load_all(client: &Client, names: &[String]) -> Result<Vec<Self>, ConnectorError> {
        let mut tables = Vec::<Self>::new();
        for name in names {
            let table = Self::load(client, name).await?;
            if tables.iter().any(|other| other.oid == table.oid) {
                return Err(anyhow!("`tables` names the table {} twice", table.format_name()).into());
            }
            tables.push(table);
        }
        Ok(tables)
    }

    async fn load(client: &Client, name: &str) -> Result<Self, ConnectorError> {
        let row = client.query_typed_opt(FIND_TABLE, &[(&name, Type::TEXT)]).await.map_err(classify_error)?;
        let row = row.with_context(|| format!("there is no table {name}"))?;
        let (oid, is_logged_table, has_primary_key, logs_primary_key) =
            (row.get(0), row.get(4), row.get(5), row.get(6));
        let require =
            |condition: bool, problem: &str| condition.then_some(()).with_context(|| format!("{name} {problem}"));
        require(is_logged_table, "is a view, an unlogged table or another relation with no changes in the log")?;
        // A publication would make the table's updates fail, or would not identify their rows.
        require(has_primary_key, "has no primary key, or a deferrable one")?;
        let fix = format!("ALTER TABLE {name} REPLICA IDENTITY DEFAULT");
        require(logs_primary_key, &format!("does not log its primary key; have its owner run: {fix}"))?;
        let (mut columns, mut key) = (Vec::new(), Vec::new());
        for column in client.query_typed(FIND_COLUMNS, &[(&oid, Type::OID)]).await.map_err(classify_error)? {
            let (is_generated, key_index): (bool, Option<i32>) = (column.get(2), column.get(3));
            require(!is_generated || key_index.is_none(), "has a generated column in its primary key")?;
            key.extend(key_index.map(|index| (index, KeyColumn { column_index: columns.len(), cast: column.get(4) })));
            columns.extend((!is_generated).then(|| (column.get(0), column.get(1))));
        }
        key.sort_by_key(|(key_index, _)| *key_index);
        let key = key.into_iter().map(|(_, column)| column).collect();
        Ok(Self { oid, schema: row.get(1), name: row.get(2), is_partitioned: row.get(3), columns, key })
    }

    /// "schema.table", with no quotes.
    pub fn format_name(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }

    /// Names the table in a statement, with its partitions and without tables that inherit from it.
    pub fn format_sql_name(&self) -> String {
        let prefix = if self.is_partitioned { "" } else { "ONLY " };
        format!("{prefix}{}.{}", quote_identifier(&self.schema), quote_identifier(&self.name))
    }

    /// Lists the columns of the primary key in SQL.
    pub fn format_key_columns(&self) -> String {
        let names = self.key.iter().map(|column| quote_identifier(&self.columns[column.column_index].0));
        names.collect::<Vec<_>>().join(", ")
    }

    /// Lists the values of a primary key in SQL.
    pub fn format_key_values(&self, key: &[String]) -> String {
        let values =
            key.iter().zip(&self.key).map(|(text, column)| format!("{}::{}", quote_literal(text), column.cast));
        values.collect::<Vec<_>>().join(", ")
    }
}

/// Returns one type for each of `type_ids`. A type that has been dropped is read as text.
pub async fn resolve_types(client: &Client, type_ids: Vec<u32>) -> Result<Vec<ColumnType>, ConnectorError> {
    let rows = client.query_typed(RESOLVE_TYPES, &[(&type_ids, Type::OID_ARRAY)]).await.map_err(classify_error)?;
    Ok(rows.iter().map(|row| ColumnType { kind: get_column_kind(row.get(0)), is_array: row.get(1) }).collect())
}
