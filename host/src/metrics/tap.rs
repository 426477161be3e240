//! Samples of the records that pass through one node.
//!
//! With no tap on, a micro-batch pays for one atomic load. A tap copies no more than its rate, and never makes the job wait:
//! samples that exceed its reader's capacity are dropped. Turning values into JSON is the reader's work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use tokio::sync::mpsc;

use crate::formats::display::show;
use crate::formats::{Format, format_timestamp};
use crate::index::{NodeId, PortId};
use crate::plan::Node;
use crate::record::{MetadataArena, Micros, Ports, Record, Row, RowMetadata};

/// How many of a collection's entries a state sample shows.
pub const MAX_SAMPLED_ENTRIES: usize = 20;

/// One of the `collections` of a state sample.
#[derive(Default, serde::Serialize)]
pub struct CollectionSample {
    pub count: usize,
    /// The first entries.
    pub entries: Vec<Map<String, Json>>,
}

/// Larger values are shown by their size alone.
const MAX_VALUE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Taps {
    is_on: AtomicBool,
    all: RwLock<Vec<Arc<Tap>>>,
}

pub struct Tap {
    pub node: NodeId,
    pub key: Option<Vec<u8>>,
    per_second: f64,
    /// A token bucket: how many more samples it may take, and when that was computed.
    tokens: Mutex<(f64, Micros)>,
    has_skipped: AtomicBool,
    last_state: Mutex<Option<Map<String, Json>>>,
    reader: mpsc::Sender<TapSample>,
}

/// Within one step of one key, things happen in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TapKind {
    Control,
    In,
    Out,
    Error,
    State,
    /// Some of the followed key's events were left out here.
    Gap,
}

pub enum TapSample {
    Record { kind: TapKind, format: Format, record: Record, bytes: usize },
    State { key: Vec<u8>, fields: Map<String, Json> },
    Gap,
}

/// One line of a tap.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TapEvent {
    pub kind: TapKind,
    pub key: Json,
    /// The record, or the key's `state` and `timers`, or its `panes`.
    pub value: Json,
    /// The size of a value that is too large to show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted_bytes: Option<usize>,
    /// Its event time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// The input that it descends from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<String>,
}

impl Taps {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn add(&self, tap: Arc<Tap>) {
        let mut all = self.all.write();
        all.retain(|tap| !tap.reader.is_closed());
        all.push(tap);
        self.is_on.store(true, Relaxed);
    }

    /// Visits the taps that may take more now, and removes those whose readers have disconnected.
    pub fn for_each_ready(&self, now: Micros, mut visit: impl FnMut(&Tap)) {
        let mut has_stale = false;
        for tap in self.all.read().iter() {
            if tap.reader.is_closed() {
                has_stale = true;
            } else if tap.refill_tokens(now) {
                visit(tap);
            }
        }
        if has_stale {
            let mut all = self.all.write();
            all.retain(|tap| !tap.reader.is_closed());
            self.is_on.store(!all.is_empty(), Relaxed);
        }
    }
}

impl Tap {
    pub fn new(node: NodeId, key: Option<Vec<u8>>, per_second: u32, reader: mpsc::Sender<TapSample>) -> Self {
        let (per_second, (tokens, has_skipped, last_state)) = (per_second.into(), Default::default());
        Self { node, key, per_second, tokens, has_skipped, last_state, reader }
    }

    /// The ports that it shows of a node. Following a key shows what goes in too; a sink has only that.
    pub fn list_ports(&self, node: &Node) -> Vec<(TapKind, PortId)> {
        let is_sink = matches!(node.kind, crate::plan::Kind::Sink(_));
        let inputs = node.inputs.iter().filter(|_| self.key.is_some() || is_sink).map(|&port| (TapKind::In, port));
        let controls = node.get_controls().iter().filter(|_| self.key.is_some()).map(|it| (TapKind::Control, it.port));
        let outputs =
            node.list_output_ports().filter(|&port| port != node.errors && !is_sink).map(|port| (TapKind::Out, port));
        controls.chain(inputs).chain(outputs).collect()
    }

    /// Takes the rows on some ports, in the order of their causes, as far as its rate allows.
    pub fn publish_rows(
        &self,
        shown: &[(TapKind, PortId)],
        ports: &Ports,
        arena: &MetadataArena,
        counts: impl Fn(&RowMetadata) -> bool,
    ) {
        let capacity = self.tokens.lock().0 as usize;
        let is_selected = |metadata: &RowMetadata| {
            self.key.as_ref().is_none_or(|key| key == arena.get_cell(metadata.key)) && counts(metadata)
        };
        let mut rows = Vec::new();
        for (kind, batch) in shown.iter().flat_map(|&(kind, port)| ports.get(port).iter().map(move |it| (kind, it))) {
            for (row, metadata) in
                batch.row_metadata.iter().enumerate().filter(|(_, metadata)| is_selected(metadata)).take(capacity + 1)
            {
                let (unprojected, row) = batch.get_unprojected_row(row);
                rows.push((metadata, kind, unprojected.values.get(row), &unprojected.format));
            }
        }
        rows.sort_by_key(|&(metadata, kind, ..)| (metadata.sequence_number, kind));
        for (metadata, kind, value, format) in rows {
            let row = arena.row(metadata, if value.len() > MAX_VALUE_BYTES { &[] } else { value });
            let record = || Row { headers: &[], ..row }.to_record();
            self.send(|| TapSample::Record { kind, format: format.clone(), record: record(), bytes: value.len() });
        }
    }

    /// Takes the followed key's state, if it has changed.
    pub fn publish_state(&self, fields: Map<String, Json>) {
        let mut last = self.last_state.lock();
        if last.as_ref() != Some(&fields) {
            self.send(|| {
                let fields = last.insert(fields).clone();
                TapSample::State { key: self.key.clone().unwrap_or_default(), fields }
            });
        }
    }

    /// Whether it may take anything. After a gap, a followed key waits until it can be shown for a full second.
    fn refill_tokens(&self, now: Micros) -> bool {
        let (tokens, since) = &mut *self.tokens.lock();
        *tokens = (*tokens + (now - *since).max(0) as f64 / 1e6 * self.per_second).min(self.per_second);
        *since = now.max(*since);
        if self.key.is_none() {
            return *tokens >= 1.0;
        }
        !self.has_skipped.load(Relaxed)
            || (*tokens >= self.per_second
                && self.reader.try_send(TapSample::Gap).is_ok()
                && self.has_skipped.swap(false, Relaxed))
    }

    fn send(&self, sample: impl FnOnce() -> TapSample) {
        let (tokens, _) = &mut *self.tokens.lock();
        match self.reader.try_reserve() {
            Ok(permit) if *tokens >= 1.0 && !self.has_skipped.load(Relaxed) => {
                *tokens -= 1.0;
                permit.send(sample());
            }
            _ => self.has_skipped.store(self.key.is_some(), Relaxed),
        }
    }
}

impl From<TapSample> for TapEvent {
    fn from(sample: TapSample) -> Self {
        let event = |kind, key: &[u8], value| Self {
            kind,
            key: show(&Format::Bytes, key),
            value,
            omitted_bytes: None,
            time: None,
            position: None,
        };
        match sample {
            TapSample::Gap => event(TapKind::Gap, &[], Json::Null),
            TapSample::State { key, fields } => event(TapKind::State, &key, fields.into()),
            TapSample::Record { kind, format, record, bytes } => {
                let omitted_bytes = Some(bytes).filter(|&bytes| bytes > MAX_VALUE_BYTES);
                let value = record.value.filter(|_| omitted_bytes.is_none()).map(|value| show(&format, &value));
                Self {
                    omitted_bytes,
                    time: record.time.map(format_timestamp),
                    position: Some(record.position.to_string()),
                    ..event(kind, &record.key, value.unwrap_or_default())
                }
            }
        }
    }
}
