//! Per-entry state in taps.

use serde_json::json;

use super::Server;
use crate::harness::{repo, wait_until};
use crate::state::collections::{CATALOG, format_commands};

#[test]
fn a_tap_shows_the_first_entries_and_the_count() {
    let server = Server::start(&CATALOG.replace("${TEST_PLUGINS}/conformance", "conformance@1"));
    server.eddy("plugin upload").arg(repo().join("tests/plugins/conformance")).arg("conformance@1").ok();
    server.dir.write("in.jsonl", format_commands(&[("fill", "", 50)]));
    server.eddy("job submit job.toml").ok();
    wait_until("the entries are saved", || {
        server.dir.eddy("state list job.toml --state-dir data/jobs/catalog/state").run().stdout.contains("seen")
    });
    let describe_set = |members: std::ops::Range<i64>| {
        let entries: Vec<_> = members.clone().map(|member| json!({ "entry_key": member })).collect();
        json!({ "seen": { "count": 50 - members.start, "entries": entries } }).to_string()
    };
    let mut tap = server.eddy("job tap catalog catalog --key k --rate 1000").spawn();
    tap.until("the saved state is shown", |tap| tap.stdout().contains(&describe_set(0..20)));
    server.dir.append("in.jsonl", format_commands(&[("remove", "", 0)]));
    tap.until("the new state is shown", |tap| tap.stdout().contains(&describe_set(1..21)));
}
