//! Many rows as one `INSERT`, and one `DELETE` for their tombstones. Each column is one parameter, an array of text, so
//! no value is ever part of the SQL.

use bytes::{BufMut, BytesMut};
use tokio_postgres::Client;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::table::{NULL, Table, split_cells};
use crate::connectors::postgres::client::quote_identifier;

/// The cells of a one-dimensional `text[]`.
#[derive(Clone, Debug, Default)]
struct TextArray {
    cells: Vec<u8>,
    count: i32,
    /// At least one row has a value for the column.
    is_used: bool,
}

impl ToSql for TextArray {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let (dimensions, may_have_nulls, first_index) = (1, 1, 1);
        for word in [dimensions, may_have_nulls, Type::TEXT.oid() as i32, self.count, first_index] {
            out.put_i32(word);
        }
        out.put_slice(&self.cells);
        Ok(IsNull::No)
    }

    fn accepts(sql_type: &Type) -> bool {
        *sql_type == Type::TEXT_ARRAY
    }

    to_sql_checked!();
}

/// Its deletions run first, and then each key's last row is written unless that is a deletion.
pub struct Insert<'a> {
    table: &'a Table,
    arrays: Vec<TextArray>,
    /// For each row, whether it is a deletion.
    deletions: Vec<bool>,
    deletion_count: usize,
}

impl<'a> Insert<'a> {
    fn new(table: &'a Table) -> Self {
        Self {
            table,
            arrays: vec![TextArray::default(); table.columns.len()],
            deletions: Vec::new(),
            deletion_count: 0,
        }
    }

    /// A statement with no rows, which tests whether the database allows it.
    pub fn without_rows(table: &'a Table, columns: impl Iterator<Item = usize>) -> Self {
        let mut insert = Self::new(table);
        columns.for_each(|index| insert.arrays[index].is_used = true);
        insert
    }

    /// Builds one statement, or several where consecutive rows omit different columns and an omission is not null.
    pub fn for_rows<'r>(table: &'a Table, rows: impl Iterator<Item = &'r [u8]>) -> Vec<Self> {
        let mut inserts = Vec::<Self>::new();
        for (is_deletion, cells) in rows.map(|row| (row[0] == 1, &row[1..])) {
            match inserts.last_mut() {
                Some(last) if is_deletion || last.is_compatible(cells) => last.push(is_deletion, cells),
                _ => inserts.push_mut(Self::new(table)).push(is_deletion, cells),
            }
        }
        inserts
    }

    fn has_only_deletions(&self) -> bool {
        self.deletion_count > 0 && self.deletion_count == self.deletions.len()
    }

    fn is_compatible(&self, cells: &[u8]) -> bool {
        let mut columns = split_cells(cells).zip(&self.arrays).zip(&self.table.distinguishes_absence);
        self.has_only_deletions()
            || columns
                .all(|((cell, array), distinguishes_absence)| !distinguishes_absence || cell.is_some() == array.is_used)
    }

    fn push(&mut self, is_deletion: bool, cells: &[u8]) {
        for (cell, array) in split_cells(cells).zip(&mut self.arrays) {
            array.cells.extend_from_slice(cell.unwrap_or(&NULL.to_be_bytes()));
            array.count += 1;
            array.is_used |= cell.is_some();
        }
        self.deletions.push(is_deletion);
        self.deletion_count += usize::from(is_deletion);
    }

    fn list_used_columns(&self) -> Vec<usize> {
        (0..self.arrays.len()).filter(|&index| self.arrays[index].is_used).collect()
    }

    /// Its parameters are the arrays of `column_indices`, and then `deletions` if there are any.
    fn build_from_clause(&self, column_indices: &[usize]) -> String {
        let mut arrays: String =
            column_indices.iter().zip(1..).map(|(index, n)| format!(", unnest(${n}) AS c{index}")).collect();
        if self.deletion_count > 0 {
            arrays += &format!(", unnest(${}) AS is_deletion", column_indices.len() + 1);
        }
        format!("FROM (SELECT generate_series(1, {}) AS n{arrays}) AS batch", self.deletions.len())
    }

    /// Matches the rows of the table, as `existing`, to those of `latest`.
    fn build_key_condition(&self) -> String {
        let Table { columns, casts, key, .. } = self.table;
        let format_match = |&index: &usize| {
            format!("existing.{} = latest.c{index}::{}", quote_identifier(&columns[index].name), casts[index])
        };
        key.iter().map(format_match).collect::<Vec<_>>().join(" AND ")
    }

    fn build_delete_sql(&self) -> String {
        let (from, condition) = (self.build_from_clause(&self.table.key), self.build_key_condition());
        format!(
            "DELETE FROM {} AS existing USING (SELECT * {from} WHERE is_deletion) AS latest WHERE {condition}",
            self.table.name
        )
    }

    fn build_insert_sql(&self) -> String {
        let Table { name: table, columns, casts, key, constrains_absence, .. } = self.table;
        let used = self.list_used_columns();
        let list = |indices: &[usize], each: &dyn Fn(usize) -> String| {
            indices.iter().map(|&index| each(index)).collect::<Vec<_>>().join(", ")
        };
        let name = |index: usize| quote_identifier(&columns[index].name);
        let value = |index: usize| format!("c{index}::{}", casts[index]);
        let from = self.build_from_clause(&used);
        let names = if used.is_empty() { String::new() } else { format!("({})", list(&used, &name)) };
        if key.is_empty() {
            return format!("INSERT INTO {table} {names} SELECT {} {from}", list(&used, &value));
        }
        let others: Vec<_> = used.iter().copied().filter(|index| !key.contains(index)).collect();
        let action = match list(&others, &|index| format!("{0} = excluded.{0}", name(index))) {
            none if none.is_empty() => "NOTHING".to_owned(),
            changes => format!("UPDATE SET {changes}"),
        };
        let (keys, values, key_names) = (list(key, &value), list(&used, &value), list(key, &name));
        let on_conflict = format!("ON CONFLICT ({key_names}) DO {action}");
        // One statement may not update a row twice, so only the last of each key is taken.
        let filter = if self.deletion_count > 0 { "WHERE NOT is_deletion" } else { "WHERE true" };
        let select_latest = |outputs: &str| {
            format!(
                "SELECT {outputs} FROM (SELECT DISTINCT ON ({keys}) * {from} ORDER BY {keys}, n DESC) AS last {filter}"
            )
        };
        let mut omitted = self.arrays.iter().zip(constrains_absence).filter(|(array, _)| !array.is_used);
        if !omitted.any(|(_, is_constrained)| *is_constrained) {
            return format!("INSERT INTO {table} {names} {} {on_conflict}", select_latest(&values));
        }
        // PostgreSQL checks a proposed row's constraints before it looks for a conflict, so existing rows are
        // updated first, and only the others are proposed.
        let condition = self.build_key_condition();
        let update = match list(&others, &|index| format!("{} = latest.{}", name(index), value(index))) {
            none if none.is_empty() => format!("SELECT latest.n FROM {table} AS existing, latest WHERE {condition}"),
            changes => {
                format!("UPDATE {table} AS existing SET {changes} FROM latest WHERE {condition} RETURNING latest.n")
            }
        };
        format!(
            "WITH latest AS ({}), updated AS ({update}) \
             INSERT INTO {table} {names} SELECT {values} FROM latest WHERE n NOT IN (SELECT n FROM updated) {on_conflict}",
            select_latest("*")
        )
    }

    /// Runs the statement with the same columns and no rows. An error from that is caused by no row.
    pub async fn execute_without_rows(&self, client: &Client) -> Result<(), tokio_postgres::Error> {
        Self::without_rows(self.table, self.list_used_columns().into_iter()).execute(client).await
    }

    pub async fn execute(&self, client: &Client) -> Result<(), tokio_postgres::Error> {
        if self.deletion_count > 0 {
            client.execute_typed(&self.build_delete_sql(), &self.list_parameters(&self.table.key)).await?;
        }
        if !self.has_only_deletions() {
            client.execute_typed(&self.build_insert_sql(), &self.list_parameters(&self.list_used_columns())).await?;
        }
        Ok(())
    }

    fn list_parameters(&self, column_indices: &[usize]) -> Vec<(&(dyn ToSql + Sync), Type)> {
        let arrays = column_indices.iter().map(|&index| (&self.arrays[index] as _, Type::TEXT_ARRAY));
        arrays.chain((self.deletion_count > 0).then_some((&self.deletions as _, Type::BOOL_ARRAY))).collect()
    }
}
