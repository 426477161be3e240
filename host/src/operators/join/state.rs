//! What a join stores for one key.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::block::BlockRows;
use super::block_store::get_collection_name;
use super::row_buffer::RowBuffer;
use crate::formats::{format_timestamp, put_serialized};
use crate::functions::api::TimerKind;
use crate::plan::JoinSide;
use crate::record::Micros;
use crate::state::backend::{StateFormatter, StateValue};

/// A stored row is a postcard option of its side's type. This one is a tombstone, or the missing side of a left join.
pub const ABSENT_ROW: &[u8] = &[0];
/// The first byte of any other stored row.
pub const PRESENT_TAG: u8 = 1;

/// Checkpoints store its fields in postcard.
#[derive(Default, Serialize, Deserialize)]
pub struct JoinState {
    /// For `as_of`: the right row that holds at the watermark. Empty if there is none.
    #[serde(with = "serde_bytes")]
    table_row: Box<[u8]>,
    /// Boxed, because most keys of a table have no buffered rows.
    pub(super) buffered: Option<Box<BufferedRows>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct BufferedRows {
    pub left: RowBuffer,
    pub right: RowBuffer,
    /// When a row is next emitted or evicted.
    pub timer: Micros,
}

impl BufferedRows {
    #[inline]
    pub fn get_buffer(&self, side: JoinSide) -> &RowBuffer {
        if side == JoinSide::Left { &self.left } else { &self.right }
    }

    #[inline]
    pub fn get_buffer_mut(&mut self, side: JoinSide) -> &mut RowBuffer {
        if side == JoinSide::Left { &mut self.left } else { &mut self.right }
    }
}

impl JoinState {
    #[inline]
    pub(super) fn get_table_row(&self) -> Option<&[u8]> {
        Some(&*self.table_row).filter(|row| !row.is_empty())
    }

    pub(super) fn set_table_row(&mut self, row: &[u8]) {
        self.table_row = if row == ABSENT_ROW { Box::default() } else { row.into() };
    }
}

/// `format_state` takes a pair of stored rows, and gives an object with a field for each side.
fn describe_row(side: JoinSide, row: &[u8], format_state: StateFormatter) -> Json {
    let pair = if side == JoinSide::Left { [row, ABSENT_ROW] } else { [ABSENT_ROW, row] };
    format_state(&pair.concat()).get(side.get_name()).cloned().unwrap_or_default()
}

fn describe_rows(side: JoinSide, rows: BlockRows, format_state: StateFormatter) -> Json {
    rows.map(|(time, row)| json!({ "time": format_timestamp(time), "row": describe_row(side, row, format_state) }))
        .collect()
}

/// The rows of an entry, if `name` is that of a join's collection.
pub fn describe_stored_block(name: &[u8], block: &[u8], format_state: StateFormatter) -> Option<Map<String, Json>> {
    let side = JoinSide::BOTH.into_iter().find(|&side| get_collection_name(side) == name)?;
    Some([(side.get_name().to_owned(), describe_rows(side, BlockRows(block), format_state))].into_iter().collect())
}

impl StateValue for JoinState {
    #[inline]
    fn is_empty(&self) -> bool {
        self.table_row.is_empty() && self.buffered.is_none()
    }

    #[inline]
    fn count_bytes(&self) -> usize {
        let count =
            |rows: &BufferedRows| size_of::<BufferedRows>() + rows.left.count_bytes() + rows.right.count_bytes();
        self.table_row.len() + self.buffered.as_deref().map_or(0, count)
    }

    #[inline]
    fn get_earliest_timer(&self, kind: TimerKind) -> Option<Micros> {
        self.buffered.as_ref().filter(|_| kind == TimerKind::EventTime).map(|buffered| buffered.timer)
    }

    fn encode(&self, output: &mut Vec<u8>) {
        put_serialized(self, output);
    }

    fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        Ok(postcard::from_bytes(bytes)?)
    }

    fn describe(&self, format_state: StateFormatter) -> Map<String, Json> {
        let mut fields = Map::new();
        if let Some(row) = self.get_table_row() {
            fields.insert("table_row".into(), describe_row(JoinSide::Right, row, format_state));
        }
        let Some(buffered) = &self.buffered else { return fields };
        for side in JoinSide::BOTH {
            let buffer = buffered.get_buffer(side);
            fields.insert(side.get_name().into(), describe_rows(side, buffer.list_newest_rows(), format_state));
            if let Some(times) = buffer.get_block_times() {
                let times = json!({ "from": format_timestamp(*times.start()), "to": format_timestamp(*times.end()) });
                fields.insert(format!("older_{}", side.get_name()), times);
            }
        }
        fields
    }
}
