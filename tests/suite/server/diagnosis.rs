//! Why a job is stuck or slow, from `eddy job status`, the metrics, the log and the closing summary.

use serde_json::{Value, json};

use super::{FEEDBACK, Server};
use crate::harness::{Dir, free_port, readings, wait_until};

/// The record at 15 s in `fast` would close the first window, but `slow` is behind.
const WINDOWS: &str = "
name = 'windows'
sources.fast = { type = 'file', path = 'in.jsonl', follow = true, time = { field = 't', format = 'unix-s' } }
sources.slow = { type = 'file', path = 'slow.jsonl', follow = true, time = { field = 't', format = 'unix-s' } }
steps.count = { type = 'window', inputs = ['fast', 'slow'], tumbling = '10s', select = 'count(*) as n' }
sinks.out = { type = 'file', inputs = ['count'], path = 'out.jsonl' }
";

fn format_records(times: &[u64]) -> String {
    times.iter().map(|time| format!("{}\n", json!({ "t": time, "id": time }))).collect()
}

fn find_node<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["report"]["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap()
}

#[test]
fn stalled_watermark_is_reported_with_its_cause_until_it_advances() {
    let server = Server::start(WINDOWS);
    server.dir.write("in.jsonl", format_records(&[1, 2, 15])).write("slow.jsonl", format_records(&[3, 4]));
    server.eddy("job submit job.toml").ok();
    let cause = "`slow` has had no record later than 1970-01-01T00:00:04Z, and `slow` has no `time.idle`";
    wait_until("the stall is logged", || server.process().stderr().contains(cause));
    let status = server.json("job status windows");
    assert_eq!(status["warnings"][0]["node"], "count");
    let watermark = &find_node(&status, "count")["watermark"];
    assert_eq!(
        (&watermark["next_timer"], &watermark["held_by"]["node"]),
        (&json!("1970-01-01T00:00:10Z"), &json!("slow"))
    );
    assert_eq!(find_node(&status, "fast")["watermark"]["splits"][0]["watermark"], "1970-01-01T00:00:15Z");
    for command in ["job status windows", "job list"] {
        let text = server.eddy(command).ok().stdout;
        assert!(
            text.contains("count: the watermark has stalled at 1970-01-01T00:00:04Z") && text.contains(cause),
            "{text}"
        );
    }
    for (node, seconds) in [("fast", 15), ("slow", 4), ("count", 4), ("out", 4)] {
        let series = format!("eddy_watermark_seconds{{eddy_job=\"windows\",node=\"{node}\"}} {seconds}.0\n");
        server.api("GET /metrics", "").is(200, &series);
    }

    server.dir.append("slow.jsonl", format_records(&[12]));
    wait_until("the advance is logged", || server.process().stderr().contains("count: the watermark advances again"));
    server.until_lines("out.jsonl", 1);
}

#[test]
fn late_record_names_the_record_that_moved_the_watermark() {
    let dir = Dir::with_job(
        "sources.in = { type = 'file', path = 'in.jsonl', follow = true, time = { field = 't', format = 'unix-s' } }
         steps.count = { type = 'window', inputs = ['in'], tumbling = '10s', select = 'count(*) as n' }
         steps.unique = { type = 'deduplicate', inputs = ['in'], key = 'id', horizon = '5s' }
         sinks.out = { type = 'discard', inputs = ['count', 'unique', 'pairs'] }
         sinks.errors = { type = 'file', inputs = ['count.errors', 'unique.errors', 'pairs.errors'], path = 'errors.jsonl' }
         [steps.pairs]
         type = 'join'
         left = { input = 'in', key = 'id', name = 'a' }
         right = { input = 'in', key = 'id', name = 'b' }
         as_of = true
         select = 'a.t'",
    );
    // The record on line 3 is in the same batch, in an earlier batch, and before a restart.
    for flags in ["", "--batch-size 1"] {
        dir.write("in.jsonl", "").write("errors.jsonl", "");
        for (times, error_count, fresh) in [(&[1, 2, 100, 99, 3][..], 6, "--fresh"), (&[4], 10, "")] {
            dir.append("in.jsonl", format_records(times));
            let mut running = dir.eddy(&format!("run job.toml {flags} {fresh}")).spawn();
            running.until("the errors are written", |_| dir.count_lines("errors.jsonl") >= error_count);
            running.stop().ok();
        }
        for error in dir.json("errors.jsonl") {
            let cause = error["cause"].as_str().unwrap();
            let expected = format!(
                "line 3 of {} moved the watermark to 1970-01-01T00:01:40Z",
                error["position"]["input"].as_str().unwrap()
            );
            assert!(cause.contains(&expected), "{cause}");
        }
    }
}

#[test]
fn slowest_of_five_steps_has_the_largest_time_share() {
    let slow_condition = ["upper(lower(upper(lower(upper(id))))) <> 'x'"; 20].join(" and ");
    let mut job = "name = 'chain'\nsources.step0 = { type = 'file', path = 'in.jsonl' }\n".to_owned();
    for index in 1..=5 {
        let (input, condition) = (index - 1, if index == 4 { &slow_condition } else { "seq >= 0" });
        job +=
            &format!("steps.step{index} = {{ type = 'convert', inputs = ['step{input}'], where = \"{condition}\" }}\n");
    }
    let server = Server::start(&(job + "sinks.out = { type = 'discard', inputs = ['step5'] }"));
    server.dir.write("in.jsonl", readings(4000, 10, 1));
    let tables = [server.eddy("job submit job.toml --wait").ok().stdout, server.eddy("run job.toml").ok().stderr];
    for table in tables {
        let read_share =
            |line: &str| line.split_whitespace().find_map(|cell| cell.strip_suffix('%')?.parse::<u32>().ok());
        let step_lines = table.lines().map(str::trim).filter(|line| line.starts_with("step"));
        assert!(step_lines.max_by_key(|line| read_share(line)).unwrap().starts_with("step4"), "{table}");
    }
}

#[test]
fn outages_timeouts_and_fallbacks_are_in_the_status_and_the_closing_summary() {
    // It accepts connections, and never responds.
    let silent_service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (lookup_address, sink_port) = (silent_service.local_addr().unwrap(), free_port());
    let server = Server::start(&format!(
        "name = 'outage'
         limits.stop_time = '1s'
         plugins.enrich = '${{PLUGINS}}/enrich'
         sources.in = {{ type = 'file', path = 'in.jsonl', follow = true }}
         sinks.out = {{ type = 'http', inputs = ['zone'], url = 'http://127.0.0.1:{sink_port}' }}
         [steps.zone]
         type = 'lookup'
         inputs = ['in']
         function = 'enrich.profile'
         http.url = 'http://{lookup_address}'
         timeout = '50ms'
         during_outage = 'fallback'"
    ));
    server.dir.write("in.jsonl", readings(20, 20, 1));
    server.eddy("job submit job.toml").ok();
    let mut running = server.eddy("run job.toml").spawn();
    let mut status = Value::Null;
    wait_until("both outages are reported", || {
        status = server.json("job status outage");
        status["warnings"].as_array().unwrap().len() == 2 && find_node(&status, "out")["waiting"] == 20
    });
    assert_eq!((&status["totals"][1]["timeouts"], &status["totals"][1]["fallbacks"]), (&json!(20), &json!(20)));
    assert!(server.eddy("job list").ok().stdout.contains("unavailable for"));
    running.until("the sink has retried for over a second", |running| running.stderr().contains("(attempt 8)"));
    for text in [server.eddy("job status outage").ok().stdout, running.stop().ok().stderr] {
        for expected in ["timeouts", "fallbacks", "zone: unavailable for", "with 20 records waiting"] {
            assert!(text.to_lowercase().contains(expected), "{expected}: {text}");
        }
    }
}

#[test]
fn source_outage_is_in_the_status_the_list_and_the_closing_summary_until_it_ends() {
    let address = format!("127.0.0.1:{}", free_port());
    let server = Server::start(&format!(
        "name = 'feed'
         sources.ticks = {{ type = 'socket', connect = '{address}', retry.max_backoff = '20ms' }}
         sinks.out = {{ type = 'discard', inputs = ['ticks'] }}"
    ));
    let mut running = server.eddy("run job.toml").spawn();
    server.eddy("job submit job.toml").ok();
    let has_warning = |text: &str| text.contains("ticks: unavailable for") && text.contains("s: cannot connect");
    for command in ["job status feed", "job list"] {
        wait_until("the outage is reported", || has_warning(&server.eddy(command).ok().stdout));
    }
    running.until("it has retried for over a second", |running| running.stderr().contains("(attempt 128)"));
    assert!(has_warning(&running.stop().ok().stderr));

    // A connection with no data ends the outage.
    let _listener = std::net::TcpListener::bind(&address).unwrap();
    wait_until("the outage has ended", || server.json("job status feed")["warnings"] == json!([]));
}

#[test]
fn nodes_of_a_chained_loop_share_one_time() {
    let server = Server::start(&FEEDBACK.replace("follow = true", "follow = false"));
    server.dir.write("in.jsonl", readings(500, 10, 1));
    let run_command = server.eddy("run job.toml --set sinks.out.path=run.jsonl");
    for table in [server.eddy("job submit job.toml --wait").ok().stdout, run_command.ok().stderr] {
        assert!(table.lines().any(|line| line.trim().starts_with("band") && line.contains("shared")), "{table}");
        assert!(table.contains("the time of `adjust` includes `band`"), "{table}");
    }
    assert_eq!(find_node(&server.json("job status feedback"), "band")["shares_time_with"], "adjust");

    // A limit on the size of its queue keeps a loop from being chained.
    server.eddy("job update job.toml --fresh --set feedback.band.max_bytes=1MiB").ok();
    let band = find_node(&server.until("feedback", "finished"), "band").clone();
    assert!(band["shares_time_with"].is_null() && band["busy_seconds"].as_f64() > Some(0.0), "{band}");
}
