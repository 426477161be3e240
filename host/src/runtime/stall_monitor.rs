//! Logs when a watermark has stalled, with the cause, and when it advances again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::pipeline::Pipeline;
use super::watermark_report::{STALL_MICROS, report_watermarks};
use crate::index::NodeId;
use crate::record::Micros;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The interval between one node's warnings doubles from the first of these to the second.
const MIN_WARNING_INTERVAL_MICROS: Micros = 60_000_000;
const MAX_WARNING_INTERVAL_MICROS: Micros = 3_600_000_000;

#[derive(Default)]
struct StallLog {
    next_warning_at: Micros,
    warning_interval: Micros,
    /// The watermark of a stall that has been logged, and has not ended.
    logged_watermark: Option<Option<String>>,
}

/// Runs until it is dropped.
pub(super) async fn monitor_watermarks(pipeline: Arc<Pipeline>) {
    let mut logs = BTreeMap::<NodeId, StallLog>::new();
    while !pipeline.operators.watermark_gates.is_empty() {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let now = (pipeline.now)();
        let mut statuses = pipeline.operators.watermark_gates.values().map(|gate| gate.read_status());
        let may_have_stalled = statuses.any(|it| it.next_timer.is_some() && now - it.advanced_at >= STALL_MICROS);
        if !may_have_stalled && logs.values().all(|log| log.logged_watermark.is_none()) {
            continue;
        }
        for (id, report) in report_watermarks(&pipeline).into_iter_enumerated() {
            let (Some(report), name) = (report, &pipeline.compiled_job.plan.nodes[id].name) else { continue };
            let log = logs.entry(id).or_default();
            if log.logged_watermark.take_if(|watermark| *watermark != report.time).is_some() {
                tracing::info!("{name}: the watermark advances again");
            }
            if let Some(description) = report.describe_stall().filter(|_| log.next_warning_at <= now) {
                tracing::warn!("{name}: {description}");
                log.warning_interval =
                    (2 * log.warning_interval).clamp(MIN_WARNING_INTERVAL_MICROS, MAX_WARNING_INTERVAL_MICROS);
                (log.next_warning_at, log.logged_watermark) = (now + log.warning_interval, Some(report.time));
            }
        }
    }
}
