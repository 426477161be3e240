//! A batch's values. Many steps read only a source's projection, so the source leaves the values where it read them, and
//! they are copied into a column only if something needs one.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Column, RawBatch};

#[derive(Clone, Debug, Default)]
pub struct LazyColumn {
    column: OnceLock<Column>,
    raw_rows: Option<Arc<RawRows>>,
}

#[derive(Debug)]
struct RawRows {
    raw_batch: Arc<RawBatch>,
    rows: Vec<u32>,
    byte_count: usize,
}

impl LazyColumn {
    pub fn from_raw_rows(raw_batch: Arc<RawBatch>, rows: Vec<u32>) -> Self {
        let byte_count = rows.iter().map(|&row| raw_batch.rows[row as usize].span.len()).sum();
        Self { column: OnceLock::new(), raw_rows: Some(Arc::new(RawRows { raw_batch, rows, byte_count })) }
    }

    /// Like [`Column::get`], with no copy.
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        match &self.raw_rows {
            Some(raw_rows) => raw_rows.raw_batch.value(raw_rows.rows[index] as usize),
            None => self.deref().get(index),
        }
    }

    pub fn count_bytes(&self) -> usize {
        self.raw_rows.as_ref().map_or_else(|| self.data().len(), |raw_rows| raw_rows.byte_count)
    }

    #[cold]
    fn copy_raw_rows(&self) -> Column {
        let Some(RawRows { raw_batch, rows, byte_count }) = self.raw_rows.as_deref() else { return Column::default() };
        let mut column = Column::with_capacity(rows.len(), *byte_count);
        rows.iter().for_each(|&row| column.push(raw_batch.value(row as usize)));
        column
    }
}

impl From<Column> for LazyColumn {
    fn from(column: Column) -> Self {
        Self { column: column.into(), raw_rows: None }
    }
}

impl Deref for LazyColumn {
    type Target = Column;

    #[inline]
    fn deref(&self) -> &Column {
        self.column.get_or_init(|| self.copy_raw_rows())
    }
}

impl DerefMut for LazyColumn {
    #[inline]
    fn deref_mut(&mut self) -> &mut Column {
        if self.column.get_mut().is_none() || self.raw_rows.is_some() {
            *self = self.column.take().unwrap_or_else(|| self.copy_raw_rows()).into();
        }
        self.column.get_mut().expect("the column has been set")
    }
}

impl Serialize for LazyColumn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.deref().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for LazyColumn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Column::deserialize(deserializer).map(Self::from)
    }
}
