//! Error records: what a node emits on its `errors` port, and what `eddy replay` reads back.

use std::sync::Arc;

use anyhow::{Context, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::formats::display::{Binary, as_json};
use crate::formats::{CsvLayout, Format, format_timestamp, parse_timestamp};
use crate::plan::Node;
use crate::record::{Batch, Headers, MetadataArena, Ports, Position, Record, Row, RowMetadata, SourceSplit, pack};

#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorRecord {
    pub node: String,
    pub cause: String,
    position: StoredPosition,
    key: Binary,
    time: Option<String>,
    headers: Vec<(String, Binary)>,
    payload: Box<RawValue>,
    encoding: Encoding,
    /// The format that a payload of text or base64 was to be read in, or that a CSV row came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    format: Option<Claimed>,
    /// The control handler or named input that it was meant for, "timer", or its side of a join.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct StoredPosition {
    source: String,
    input: String,
    /// One entry, such as `"line": 12`.
    #[serde(flatten)]
    number: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Json,
    Text,
    Base64,
    Tombstone,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Claimed {
    Json,
    Csv(Arc<CsvLayout>),
}

impl ErrorRecord {
    pub fn new(node: &str, cause: String, format: &Format, row: &Row) -> Self {
        let quote = |text: &str| serde_json::value::to_raw_value(text).expect("a string is JSON");
        let (payload, encoding) = match as_json(format, row.value) {
            _ if row.tombstone => (RawValue::NULL.to_owned(), Encoding::Tombstone),
            Some(json) => (json, Encoding::Json),
            None => match Binary::new(row.value) {
                Binary::Text(text) if !matches!(format, Format::Typed(_)) => (quote(&text), Encoding::Text),
                _ => (quote(&BASE64_STANDARD.encode(row.value)), Encoding::Base64),
            },
        };
        let headers: Vec<(&str, &[u8])> = postcard::from_bytes(row.headers).unwrap_or_default();
        let SourceSplit { source, name, unit } = &**row.split;
        Self {
            node: node.to_owned(),
            cause,
            position: StoredPosition {
                source: source.clone(),
                input: name.clone(),
                number: [(unit.clone(), row.number.into())].into_iter().collect(),
            },
            key: Binary::new(row.key),
            time: row.time.map(format_timestamp),
            headers: headers.into_iter().map(|(name, value)| (name.to_owned(), Binary::new(value))).collect(),
            payload,
            encoding,
            format: match format {
                Format::Csv(layout) => Some(Claimed::Csv(layout.clone())),
                Format::Json if encoding != Encoding::Json => Some(Claimed::Json),
                _ => None,
            },
            handler: None,
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an error record is JSON")
    }

    pub fn position(&self) -> Position {
        let StoredPosition { source, input, number } = &self.position;
        let (unit, number) = number.iter().next().map_or(("record", 0), |(unit, n)| (unit, n.as_u64().unwrap_or(0)));
        Position {
            split: Arc::new(SourceSplit { source: source.clone(), name: input.clone(), unit: unit.to_owned() }),
            number,
        }
    }

    /// The record that failed, and the format that its payload claims to have.
    pub fn into_record(self) -> anyhow::Result<(Format, Record)> {
        let position = self.position();
        let text = || serde_json::from_str::<String>(self.payload.get()).context("its payload should be a string");
        let claimed = |plain| match &self.format {
            Some(Claimed::Json) => Format::Json,
            Some(Claimed::Csv(layout)) => Format::Csv(layout.clone()),
            None => plain,
        };
        let (format, value) = match (self.encoding, &self.format) {
            (Encoding::Tombstone, _) => (Format::Json, None),
            (Encoding::Text, _) => (claimed(Format::Text), Some(text()?.into_bytes())),
            (Encoding::Base64, _) => (claimed(Format::Bytes), Some(BASE64_STANDARD.decode(text()?)?)),
            (Encoding::Json, Some(Claimed::Csv(layout))) => {
                let cells: Map<String, Value> = serde_json::from_str(self.payload.get())?;
                let cell = |column: &String| match cells.get(column) {
                    Some(Value::String(text)) => text.clone(),
                    None | Some(Value::Null) => String::new(),
                    Some(other) => other.to_string(),
                };
                (Format::Csv(layout.clone()), Some(layout.row(&layout.columns.iter().map(cell).collect::<Vec<_>>())))
            }
            (Encoding::Json, _) => (Format::Json, Some(self.payload.get().into())),
        };
        if self.handler.as_deref() == Some("timer") {
            bail!("it is a timer's or a window's, and only records and controls can be replayed");
        }
        let headers: Headers = (self.headers.into_iter())
            .map(|(name, value)| Ok((name, value.into_bytes()?)))
            .collect::<anyhow::Result<_>>()?;
        let headers = if headers.is_empty() { Vec::new() } else { pack(&headers) };
        let time = self.time.as_deref().map(parse_timestamp).transpose()?;
        let (key, value) = (self.key.into_bytes()?.into(), value.map(Into::into));
        Ok((format, Record { key, value, time, headers, position, round: 0 }))
    }
}

/// A node's failures in one micro-batch or superstep.
#[derive(Default)]
pub struct Errors(Vec<Failed>);

pub struct Failed {
    /// Its batch and row among the node's inputs, which orders those of one input.
    pub position: (usize, usize),
    pub metadata: RowMetadata,
    pub format: Format,
    pub value: Vec<u8>,
    pub handler: Option<String>,
    pub cause: String,
}

impl Errors {
    #[cold]
    pub fn add(&mut self, failed: Failed) {
        self.0.push(failed);
    }

    /// `position` is the batch's index among the node's inputs, and the row.
    #[cold]
    pub fn add_row(&mut self, batch: &Batch, position: (usize, usize), handler: Option<&str>, cause: String) {
        let (metadata, (batch, row)) = (batch.row_metadata[position.1], batch.get_unprojected_row(position.1));
        let value = batch.values.get(row).to_vec();
        self.add(Failed {
            position,
            metadata,
            format: batch.format.clone(),
            value,
            handler: handler.map(str::to_owned),
            cause,
        });
    }

    pub fn set_handler(&mut self, handler: &str) {
        self.0.iter_mut().for_each(|failed| failed.handler = Some(handler.to_owned()));
    }

    pub fn retain_before(&mut self, input_index: u32) {
        self.0.retain(|failed| failed.metadata.input_index < input_index);
    }

    /// Leaves one error for each row, where two functions have read the same inputs.
    pub fn dedup(&mut self) {
        self.0.sort_by_key(|failed| failed.position);
        self.0.dedup_by_key(|failed| failed.position);
    }

    /// Ascending.
    pub fn list_positions(&self) -> Vec<(usize, usize)> {
        let mut positions: Vec<_> = self.0.iter().map(|failed| failed.position).collect();
        positions.sort_unstable();
        positions
    }

    #[inline]
    pub fn emit(mut self, node: &Node, arena: &MetadataArena, ports: &mut Ports) {
        if self.0.is_empty() {
            return;
        }
        self.0.sort_by_key(|failed| (failed.metadata.sequence_number, failed.position));
        let mut batch = Batch::new(Format::Json);
        for Failed { metadata, format, value, handler, cause, .. } in self.0 {
            let record =
                ErrorRecord { handler, ..ErrorRecord::new(&node.name, cause, &format, &arena.row(&metadata, &value)) };
            batch.push(RowMetadata { tombstone: false, ..metadata }, &record.to_json());
        }
        ports.emit(node.errors, batch);
    }
}
