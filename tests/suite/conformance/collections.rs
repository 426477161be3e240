//! The functions `catalog` and `visit`, against models on the standard library's collections.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use serde_json::{Value, json};

use super::{Language, assert_causes, item, job, lines, step};
use crate::feedback::read_node_metric;

#[derive(Default)]
struct Catalog {
    counts: BTreeMap<String, i64>,
    points: BTreeSet<(String, i64)>,
    seen: BTreeSet<i64>,
    history: VecDeque<String>,
}

fn format_optional(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "none".to_owned(), |value| value.to_string())
}

impl Catalog {
    fn run_command(&mut self, op: &str, id: &str, n: i64) -> Vec<String> {
        let Self { counts, points, seen, history } = self;
        let format_flag = |flag: bool| u8::from(flag).to_string();
        let mut values = Vec::new();
        match op {
            "add" => {
                *counts.entry(id.into()).or_default() += n;
                points.insert((id.into(), n));
                history.push_back(id.into());
                values.extend([counts[id].to_string(), format_flag(seen.insert(n))]);
            }
            "remove" => values.extend([counts.remove(id).is_some(), seen.remove(&n)].map(format_flag)),
            "get" => values.extend([
                format_optional(counts.get(id)),
                format_flag(seen.contains(&n)),
                format_optional(history.get(n as usize)),
            ]),
            "count" => values.extend([counts.len(), points.len(), seen.len(), history.len()].map(|n| n.to_string())),
            "dump" => {
                values.extend(counts.iter().map(|(id, count)| format!("{id}={count}")));
                values.extend(points.iter().map(|(id, n)| format!("{id}/{n}={n}")));
                values.extend(seen.iter().map(i64::to_string).chain(history.iter().cloned()));
            }
            "range" => values.extend(seen.range(n..n + 10).chain(seen.range(n..n + 10).rev()).map(i64::to_string)),
            "push_front" => history.push_front(id.into()),
            "pop" => values.extend([history.pop_front(), history.pop_back()].map(format_optional)),
            "fill" => {
                seen.extend(0..n);
                values.resize(2, seen.iter().sum::<i64>().to_string());
            }
            _ => *self = Self::default(),
        }
        values
    }
}

/// Rows that fail, trap or exceed a limit do so after a write. The second half of the input is processed after a restore.
pub(super) fn collections_match_the_model(language: Language) {
    let ops = ["add", "add", "add", "add", "remove", "get", "count", "dump", "range", "push_front", "pop"];
    let ids = ["", "a", "a\u{1}", "ab", "é", "\u{ffff}", "🌊", "a\0", "a\0b"];
    let (mut random, oversized_id) = (fastrand::Rng::with_seed(1), "x".repeat(4097));
    let (mut catalogs, mut input, mut expected) = (HashMap::<u8, Catalog>::new(), Vec::new(), Vec::new());
    for index in 0..600 {
        // C's `printf` stops at a zero byte, so only a key that is never dumped has them.
        let key = random.u8(..3);
        let id = ids[random.usize(..if key == 0 { ids.len() } else { ids.len() - 2 })];
        let (op, id, n) = match (index, ops[random.usize(..ops.len())]) {
            (100 | 101 | 400, _) => ("add", "error", 1000),
            (150, _) => ("add", "panic", 1001),
            (450, _) => ("add", &*oversized_id, 1002),
            (200 | 500, _) => ("clear", id, 0),
            (590, _) => ("fill", id, 2500),
            (_, "dump") if key == 0 => ("count", id, 0),
            (_, "get") => ("get", id, random.i64(0..20)),
            (_, op) => (op, id, random.i64(-20..20)),
        };
        input.push(json!({ "key": key, "op": op, "id": id, "n": n }));
        if op != "add" || n < 1000 {
            expected.push(json!({ "values": catalogs.entry(key).or_default().run_command(op, id, n) }));
        }
    }
    let dir = job(language, "key = 'key'", &step("last", "process", "in", "catalog", ""));
    for half in input.chunks(300) {
        dir.append("in.jsonl", lines(half));
        dir.eddy("run job.toml --batch-size 50").ok();
    }
    let oversized_cause = "collection `counts`: a key of 4097 bytes exceeds the limit of 4096 bytes";
    assert_causes(&dir, &["refused 1000", "refused 1000", "gave up at 1001", "refused 1000", oversized_cause]);
    let actual = dir.json("out.jsonl");
    assert_eq!(actual.iter().zip(&expected).find(|(actual, expected)| actual != expected), None);
    assert_eq!(actual.len(), expected.len());
}

/// The outputs of `visit`, with `divide` as the convert function of its loop.
fn predict_visits(input: &[Value]) -> Vec<Value> {
    let (mut sets, mut outputs) = (HashMap::<&str, BTreeSet<i64>>::new(), Vec::new());
    for record in input {
        let (key, id) = (record["key"].as_str().unwrap(), record["id"].as_str().unwrap());
        let (visited, mut queue) =
            (sets.entry(key).or_default(), VecDeque::from([(id, record["n"].as_i64().unwrap(), true)]));
        while let Some((id, n, is_record)) = queue.pop_front() {
            if !["error", "panic"].contains(&id) && visited.insert(n) {
                let n = if is_record { n + visited.len() as i64 } else { n };
                outputs.push(item(id, n));
                queue.extend([(key, n / 2, false), (if n == 77 { "error" } else { id }, n / 4, false)]);
            }
        }
    }
    outputs
}

pub(super) fn collections_are_exact_in_loops(language: Language) {
    let mut random = fastrand::Rng::with_seed(2);
    let create_record = |index| {
        let id = match index {
            200 => "error",
            260 => "panic",
            _ => "a",
        };
        json!({ "key": format!("k{}", random.u8(..2)), "id": id, "n": random.i64(0..600) })
    };
    let input: Vec<_> = (0..300).map(create_record).collect();
    // A convert function from a second instance of the plugin prevents chaining.
    for (plugin, is_chained) in [("p", true), ("other", false)] {
        let steps = format!(
            "plugins.other = '${{TEST_PLUGINS}}/conformance{}'
             feedback.back = {{ from = 'last', to = 'last', convert = '{plugin}.divide' }}
             {}",
            language.suffix,
            step("last", "process", "in", "visit", ""),
        );
        let dir = job(language, "key = 'key'", &steps);
        dir.write("in.jsonl", lines(&input)).eddy("run job.toml --batch-size 20 --report report.json").ok();
        assert!(dir.json("out.jsonl") == predict_visits(&input), "the output differs; chained: {is_chained}");
        assert_eq!(read_node_metric(&dir, "back", "chained") != 0, is_chained);
    }
}
