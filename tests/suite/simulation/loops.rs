//! Properties of `next-record` loops that random graphs rarely reach.

use super::{Simulation, compile_job};

const COMMON_TABLES: &str = "
plugins.g = 'tests/plugins/graphs'
sources.in = { type = 'stdin', time = { field = 'millis', format = 'unix-ms' } }";

/// With these settings, each record or control that has a weight gives an output.
const CONFIG: &str = "config.settings = { salt = 1, can_fail = false, state_count = 10, padding_bytes = 0, \
                      entry_key_count = 0, sets_past_timers = false, uses_wall_clock = false }";

#[test]
fn end_of_input_ends_a_loop_whose_controls_always_reach_its_window() {
    for window in ["session = '5ms'", "sliding = { size = '10ms', slide = '5ms' }", "count = 100"] {
        let job = format!(
            "{COMMON_TABLES}
             steps.digest = {{ type = 'process', inputs = ['in'], function = 'g.digest', {CONFIG} }}
             steps.sum = {{ type = 'window', inputs = ['digest'], function = 'g.checksum', {window}, {CONFIG} }}
             feedback.back = {{ from = 'sum', to = 'digest' }}
             sinks.late = {{ type = 'file', inputs = ['sum.late'], path = 'late.jsonl' }}"
        );
        let lines = [r#"{"group":0,"millis":1,"value":1,"weight":7}"#.to_owned()];
        let mut simulation = Simulation::with_one_source(compile_job(&job), &lines, true, 0);
        simulation.run(&[]).unwrap();
        let result_count = if window.starts_with("sliding") { 2 } else { 1 };
        assert_eq!(simulation.read_outputs()["late.jsonl"].matches(r#""weight":7"#).count(), result_count, "{window}");
    }
}

#[test]
fn key_error_fails_the_job_if_only_the_loop_reads_errors() {
    let job = format!(
        "{COMMON_TABLES}
         steps.digest = {{ type = 'process', inputs = ['in'], key = 'group', function = 'g.digest', {CONFIG} }}
         feedback.retry = {{ from = 'digest.errors', convert = 'g.recover', to = 'digest' }}
         sinks.out = {{ type = 'file', inputs = ['digest'], path = 'out.jsonl' }}"
    );
    let lines = [r#"{"millis":1,"value":1,"weight":7}"#.to_owned()];
    let error = Simulation::with_one_source(compile_job(&job), &lines, true, 0).run(&[]).unwrap_err().to_string();
    assert!(error.starts_with("`digest` failed on") && error.contains("the key field `group` is missing"), "{error}");
}
