//! Reads the rows that the host sends.

use super::types::{Column, Records};
use super::{Fallible, wire};
use crate::{Headers, Timestamp, Window};

/// The extra columns of `wit/README.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extra {
    Key,
    Time,
    Headers,
    Tombstone,
    Port,
    Now,
    Window,
}

impl Extra {
    const NAMES: [&str; 7] = ["key", "time", "headers", "tombstone", "port", "now", "window"];

    pub(super) fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// Records, with their extra columns found once.
pub(super) struct Batch<'a> {
    values: &'a Column,
    extra: [Option<&'a Column>; Extra::NAMES.len()],
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub fn new(records: &'a Records) -> Self {
        let mut extra = [None; _];
        for column in records.extra.iter().flatten() {
            if let Some(index) = Extra::NAMES.iter().position(|name| *name == column.name) {
                extra[index] = Some(&column.cells);
            }
        }
        Self { values: &records.values, extra }
    }

    #[inline(always)]
    pub fn rows(&'a self) -> impl Iterator<Item = Row<'a>> {
        let (data, mut start) = (&self.values.data[..], 0);
        self.values.ends.iter().enumerate().map(move |(index, &end)| {
            let value = &data[start..end as usize];
            start = end as usize;
            Row { batch: self, index, value }
        })
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    batch: &'a Batch<'a>,
    pub(crate) index: usize,
    value: &'a [u8],
}

impl<'a> Row<'a> {
    /// A record that descends from this one, and so has its key, time and headers.
    #[inline(always)]
    pub(super) fn with_value(self, value: &'a [u8]) -> Self {
        Self { value, ..self }
    }

    #[inline(always)]
    pub(crate) fn value(self) -> Fallible<&'a [u8]> {
        if self.is_tombstone() {
            return Err(super::message("the record is a tombstone, and this handler takes no `Entry`"));
        }
        Ok(self.value)
    }

    #[inline(always)]
    pub(crate) fn is_tombstone(self) -> bool {
        !self.extra(Extra::Tombstone).is_empty()
    }

    /// Empty if the column is absent.
    #[inline(always)]
    pub fn extra(self, extra: Extra) -> &'a [u8] {
        self.batch.extra[extra as usize].map_or(&[], |column| column.cell(self.index))
    }
}

/// The type of a parameter that is read from an extra column.
#[diagnostic::on_unimplemented(
    message = "this parameter cannot be `{Self}`",
    note = "#[key] is &str, String, &[u8] or Vec<u8>; #[time] and #[now] are Timestamp; #[headers] is Headers",
    note = "#[window] is Window; Timestamp and Window may be in an Option"
)]
pub trait FromRow<'a, const EXTRA: usize>: Sized {
    fn from_cell(cell: &'a [u8]) -> Fallible<Self>;
}

macro_rules! from_row {
    ($($($extra:ident)|+ as $type:ty = |$cell:ident| $read:expr;)*) => {$($(
        impl<'a> FromRow<'a, { Extra::$extra as usize }> for $type {
            #[inline(always)]
            fn from_cell($cell: &'a [u8]) -> Fallible<Self> {
                $read
            }
        }
    )+)*};
}

from_row! {
    Key as &'a [u8] = |cell| Ok(cell);
    Key as Vec<u8> = |cell| Ok(cell.to_vec());
    Key as &'a str = |cell| key_text(cell);
    Key as String = |cell| key_text(cell).map(wire::owned);
    Time | Now as Option<Timestamp> = |cell| Ok(timestamp(cell));
    Time | Now as Timestamp = |cell| timestamp(cell).ok_or_else(|| NO_TIME.to_owned());
    Window as Option<Window> = |cell| Ok(window(cell));
    Window as Window = |cell| window(cell).ok_or_else(|| "this window has no bounds in time".to_owned());
    Headers as Headers = |cell| Headers::from_cell(cell);
}

const NO_TIME: &str = "the record has no event time; set `time` on its source";

#[inline(always)]
fn key_text(cell: &[u8]) -> Fallible<&str> {
    wire::text(cell).map_err(|error| format!("the key is not text: {error}"))
}

#[inline(always)]
pub(super) fn timestamp(cell: &[u8]) -> Option<Timestamp> {
    Some(Timestamp::from_unix_micros(i64::from_le_bytes(cell.try_into().ok()?)))
}

fn window(cell: &[u8]) -> Option<Window> {
    let (start, end) = cell.split_at_checked(8)?;
    Some(Window { start: timestamp(start)?, end: timestamp(end)? })
}
