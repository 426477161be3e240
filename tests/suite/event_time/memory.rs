//! Jobs that make about 800 MB of rows from very little input.

use super::{UNIX_TIME, create_events, create_job};

const ROW_COUNT: usize = 200_000;
const MAX_PEAK_BYTES: u64 = 300 << 20;

/// Counts the rows of `step` in a process step, with stdin left open so that the peak can be read.
fn assert_flat_memory(step: &str, plugin_memory: &str, input: &str) {
    let dir = create_job(&format!(
        "limits.plugin_memory = '{plugin_memory}'
         sources.in = {{ type = 'stdin', key = 'seq', {UNIX_TIME} }}
         steps.many = {{ inputs = ['in'], {step} }}
         steps.count = {{ type = 'process', inputs = ['many'], function = 'timing.count_rows', config.interval = {ROW_COUNT} }}
         sinks.out = {{ type = 'file', inputs = ['count'], path = 'out.jsonl' }}"
    ));
    // Compiling the plugins must not count.
    dir.eddy("check job.toml").ok();
    let mut running = dir.eddy("run job.toml --workers 2").spawn();
    running.send(input);
    running.until("all rows are counted", |_| dir.count_lines("out.jsonl") > 0);
    let peak_bytes = running.peak_bytes();
    assert!(peak_bytes < MAX_PEAK_BYTES, "the peak was {} MiB", peak_bytes >> 20);
}

fn create_keys_at_time_zero(key_count: usize) -> String {
    (0..key_count).map(|key| format!("{{\"seq\":{key},\"t\":0}}\n")).collect()
}

#[test]
fn watermark_jump_closes_sliding_windows_in_bounded_batches() {
    let step = "type = 'window', function = 'timing.padded_count', sliding = { size = '1000s', slide = '1s' }";
    assert_flat_memory(step, "64MiB", &(create_keys_at_time_zero(200) + &create_events([2000])));
}

#[test]
fn watermark_jump_fires_repeating_timers_in_bounded_batches() {
    let step = "type = 'process', function = 'timing.heartbeat'";
    assert_flat_memory(step, "64MiB", &(create_keys_at_time_zero(100) + &create_events([2000])));
}

#[test]
fn convert_that_suddenly_expands_defers_the_rest_of_its_batch() {
    let step = "type = 'convert', function = 'timing.expand', config = { start = 20000, copies = 500 }";
    // Until the step has seen an expansion, each worker may fill its instance and copy that output.
    assert_flat_memory(step, "24MiB", &create_events(0..20_400));
}
