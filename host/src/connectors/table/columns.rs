//! The columns of a database table.

use std::sync::Arc;

use crate::formats::ValueError;

#[derive(Clone, Debug)]
pub enum Kind {
    Bool,
    Integer,
    Float,
    /// A number that is sent as text, with all its digits.
    Decimal,
    Text,
    Bytes,
    Timestamp,
    /// A timestamp with no zone.
    DateTime,
    Date,
    Time,
    Json,
    Record(Columns),
    /// The database reads it from text.
    Other,
}

#[derive(Clone, Debug)]
pub struct TableColumn {
    pub name: String,
    pub kind: Kind,
    /// As the database writes it.
    pub type_name: String,
    pub is_repeated: bool,
    pub is_nullable: bool,
    pub has_default: bool,
    /// A record that omits it is an error.
    pub is_required: bool,
    /// A record that gives it null is an error.
    pub rejects_null: bool,
}

impl TableColumn {
    /// Prefixes `cause` with the column's name.
    pub fn locate_error(&self, cause: impl std::fmt::Display) -> ValueError {
        ValueError::new(format_args!("column `{}`: {cause}", self.name))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Columns {
    list: Vec<TableColumn>,
    /// By name, and by lower-case name.
    indexes: Arc<foldhash::HashMap<String, usize>>,
}

impl From<Vec<TableColumn>> for Columns {
    fn from(list: Vec<TableColumn>) -> Self {
        let lowercase_names = list.iter().map(|column| column.name.to_lowercase()).zip(0..);
        let indexes = lowercase_names.chain(list.iter().map(|column| column.name.clone()).zip(0..)).collect();
        Self { indexes: Arc::new(indexes), list }
    }
}

impl std::ops::Deref for Columns {
    type Target = [TableColumn];

    fn deref(&self) -> &[TableColumn] {
        &self.list
    }
}

impl Columns {
    /// Makes the columns `names` required and not null, as an upsert's key is, and returns their indices.
    pub fn require_key(&mut self, names: &[String]) -> anyhow::Result<Vec<usize>> {
        let mut indices = Vec::new();
        for name in names {
            let index = self.find(name).ok_or_else(|| anyhow::anyhow!("`upsert`: the table has no column `{name}`"))?;
            let column = &mut self.list[index];
            (column.is_required, column.rejects_null, column.is_nullable, column.has_default) =
                (true, true, false, false);
            indices.push(index);
        }
        Ok(indices)
    }

    /// Case matters only between columns that differ in nothing else.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.indexes.get(name).or_else(|| self.indexes.get(&name.to_lowercase())).copied()
    }
}
