//! The limits at which a sink's buffer is sealed: the job's settings, with the connector's defaults and maximums.

use crate::config::tables::Buffer;
use crate::connectors::api::sink::Protocol;
use crate::record::{Column, Micros};

#[derive(Clone, Copy)]
pub struct BufferLimits {
    pub rows: usize,
    pub bytes: usize,
    pub wait: Micros,
}

impl BufferLimits {
    /// The `max_wait` of a sink that writes immediately by default, if the job sets another flush rule.
    const IMPLIED_WAIT: Micros = 1_000_000;

    pub fn new(buffer: &Buffer, has_trigger: bool, protocol: &Protocol) -> Self {
        let has_flush_rule = has_trigger || buffer.max_rows.is_some() || buffer.max_bytes.is_some();
        let default_wait = if has_flush_rule && protocol.max_wait.is_zero() {
            Self::IMPLIED_WAIT
        } else {
            protocol.max_wait.as_micros() as i64
        };
        Self {
            rows: buffer.max_rows.map_or(protocol.max_rows, usize::from),
            bytes: buffer
                .max_bytes
                .map_or(protocol.max_bytes, |size| size.bytes())
                .min(protocol.byte_limit)
                .min(Column::MAX_BYTES)
                .saturating_sub(protocol.envelope_bytes),
            wait: buffer.max_wait.map_or(default_wait, |wait| wait.micros()),
        }
    }
}
