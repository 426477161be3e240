//! Random joins and deduplications, against DuckDB. `SEED=n` repeats one case.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{format_lines, sort_rows};
use crate::duckdb::query_duckdb;
use crate::harness::{Dir, wait_until};

const OUT_OF_ORDER_MS: i64 = 300;
const KILL_COUNT: usize = 3;

/// A step named `name`, and the query that gives its rows from the tables `a` and `b`.
struct Step {
    name: String,
    table: String,
    query: String,
}

/// Half the rows have one key, so that its buffers have many blocks. A few rows are later than `out_of_order` allows.
fn generate_rows(random: &mut Rng, row_count: usize, mean_gap_ms: i64) -> Vec<Value> {
    let mut now = 0;
    let generate_row = |seq: usize| {
        now += if random.u8(..200) == 0 { 500 } else { random.i64(0..=2 * mean_gap_ms) };
        let delay = match random.u8(..50) {
            0 => random.i64(0..3 * OUT_OF_ORDER_MS),
            1..20 => random.i64(0..=OUT_OF_ORDER_MS),
            _ => 0,
        };
        let key = if random.bool() { 0 } else { random.u8(..25) };
        let (n, text) = (random.i64(-10..50), "x".repeat(random.usize(1..80)));
        json!({ "id": key.to_string(), "k": key, "g": random.u8(..2), "seq": seq, "ts": now - delay, "n": n, "text": text })
    };
    (0..row_count).map(generate_row).collect()
}

fn format_csv(rows: &[Value]) -> String {
    let format_row = |row: &Value| format!("{},{},{},{}\n", row["k"], row["g"], row["seq"], row["ts"]);
    "k,g,seq,ts\n".to_owned() + &rows.iter().map(format_row).collect::<String>()
}

/// The rows of `table` that the step `name` did not report as late.
fn select_on_time(table: &str, name: &str) -> String {
    let late = format!("read_json('{name}.late.jsonl', columns = {{seq: 'bigint'}}, format = 'newline_delimited')");
    format!("(from '{table}.jsonl' where seq not in (select seq from {late}))")
}

fn generate_join(random: &mut Rng, index: usize) -> Step {
    let (name, kind) = (format!("join{index}"), ["inner", "left"][index % 2]);
    let (right_input, right_table) = *random.choice(&[("b", "b"), ("b", "b"), ("b_csv", "b"), ("a", "a")]).unwrap();
    let (key, mut on) = match random.bool() {
        true => ("'k'", "l.k = r.k".to_owned()),
        false => ("['k', 'g']", "l.k = r.k and l.g = r.g".to_owned()),
    };
    let (left, mut right) = (select_on_time("a", &name), select_on_time(right_table, &name));
    let (condition, join) = if index % 4 < 2 {
        let [before, after] = [(); 2].map(|()| *random.choice(&[0, 1, 10, 40, 150]).unwrap());
        on += &format!(" and r.ts between l.ts - {before} and l.ts + {after}");
        (format!("interval = {{ before = '{before}ms', after = '{after}ms' }}"), format!("{kind} join"))
    } else {
        on += " and l.ts >= r.ts";
        let partition = if key == "'k'" { "k, ts" } else { "k, g, ts" };
        right = format!("(from {right} qualify seq = max(seq) over (partition by {partition}))");
        ("as_of = true".to_owned(), format!("asof {kind} join"))
    };
    let text = if right_input == "b_csv" { "l.text" } else { "r.text" };
    let select = format!("l.seq, cast(r.seq as bigint) as right_seq, length(l.text) + length({text}) as byte_count");
    let filter = *random.choice(&["true", "l.n > 10", "r.seq is null or cast(r.seq as bigint) % 3 = 0"]).unwrap();
    let table = format!(
        "type = 'join'\nkind = '{kind}'\n{condition}\nselect = '{select}'\nwhere = '{filter}'
        left = {{ input = 'a', key = {key}, name = 'l' }}\nright = {{ input = '{right_input}', key = {key}, name = 'r' }}"
    );
    Step { name, table, query: format!("select {select} from {left} l {join} {right} r on {on} where {filter}") }
}

/// The right side is a plugin's output, in which a negative `n` has become a tombstone.
fn create_join_with_deletes(kind: &str) -> Step {
    let name = format!("deletes_{kind}");
    let table = format!(
        "type = 'join'\nkind = '{kind}'\nas_of = true\nselect = 'a.seq, changes.n'
        left = {{ input = 'a', key = 'k' }}\nright = {{ input = 'changes' }}"
    );
    let (left, filter) = (select_on_time("a", &name), if kind == "left" { "true" } else { "r.n >= 0" });
    let query = format!(
        "select l.seq, case when r.n >= 0 then r.n end as n from {left} l asof left join
        (from 'c.jsonl' qualify seq = max(seq) over (partition by k, ts)) r on l.k = r.k and l.ts >= r.ts where {filter}"
    );
    Step { name, table, query }
}

fn generate_deduplicate(random: &mut Rng, index: usize) -> Step {
    let columns = *random.choice(&[&["k"][..], &["k", "n"], &["text", "g"]]).unwrap();
    let (name, key) = (format!("unique{index}"), columns.join(", "));
    let table = format!("type = 'deduplicate'\ninputs = ['a']\nkey = {columns:?}\n");
    if index == 0 {
        return Step { name, table, query: format!("from 'a.jsonl' qualify seq = min(seq) over (partition by {key})") };
    }
    let horizon = *random.choice(&[100, 400, 2000]).unwrap();
    let query = format!(
        "with recursive timed as (
            select *, ({key}) as key, max(ts) over (order by seq) - {OUT_OF_ORDER_MS} as watermark from 'a.jsonl'),
        on_time as (from timed where ts + {horizon} > watermark),
        passed as (
            select key, min(seq) as seq, arg_min(ts, seq) as ts from on_time group by key
            union all
            select r.key, min(r.seq), arg_min(r.ts, r.seq) from passed join on_time r on r.key = passed.key
            and r.seq > passed.seq and greatest(r.ts, r.watermark) >= passed.ts + {horizon} group by r.key)
        from 'a.jsonl' where seq in (select seq from passed)"
    );
    Step { name, table: format!("{table}horizon = '{horizon}ms'"), query }
}

fn format_job(steps: &[Step]) -> String {
    let time = format!("time = {{ field = 'ts', format = 'unix-ms', out_of_order = '{OUT_OF_ORDER_MS}ms' }}");
    let mut job = format!(
        "plugins.conformance = '${{TEST_PLUGINS}}/conformance'
        sources.a = {{ type = 'file', path = 'a.jsonl', {time} }}
        sources.b = {{ type = 'file', path = 'b.jsonl', {time} }}
        sources.b_csv = {{ type = 'file', path = 'b.csv', {time} }}
        sources.c = {{ type = 'file', path = 'c.jsonl', key = 'k', {time} }}
        steps.changes = {{ type = 'convert', inputs = ['c'], function = 'conformance.bury' }}
        sinks.unused = {{ type = 'discard', inputs = ['b', 'b_csv'] }}\n"
    );
    for Step { name, table, .. } in steps {
        job += &format!(
            "[steps.{name}]\n{table}
            [sinks.{name}_out]\ntype = 'file'\ninputs = ['{name}']\npath = '{name}.jsonl'
            [sinks.{name}_late]\ntype = 'file'\ninputs = ['{name}.late']\npath = '{name}.late.jsonl'\n"
        );
    }
    job
}

/// The `seq` of each row that is further behind the newest before it than `out_of_order` allows.
fn list_delayed_rows(rows: &[Value]) -> Vec<String> {
    let mut newest_time = i64::MIN;
    let is_delayed = |row: &&Value| {
        newest_time = newest_time.max(row["ts"].as_i64().unwrap());
        row["ts"].as_i64().unwrap() < newest_time - OUT_OF_ORDER_MS
    };
    rows.iter().filter(is_delayed).map(|row| row["seq"].to_string()).collect()
}

fn run_with_kills(dir: &Dir, random: &mut Rng) {
    let get_output_size = || dir.path("join1.jsonl").metadata().map_or(0, |metadata| metadata.len());
    for kill_index in 0..=KILL_COUNT {
        let (workers, batch_size) = (random.usize(1..=4), *random.choice(&[20, 60, 200]).unwrap());
        let memory = *random.choice(&["16KiB", "1GiB"]).unwrap();
        let settings = format!("--set checkpoint.interval=30ms --set state.memory={memory}");
        let initial_size = get_output_size();
        let mut running =
            dir.eddy(&format!("run job.toml {settings} --workers {workers} --batch-size {batch_size}")).spawn();
        if kill_index == KILL_COUNT {
            running.finish().ok();
            return;
        }
        wait_until("the output grows or the job ends", || running.has_exited() || get_output_size() > initial_size);
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..100)));
        let ran = running.kill();
        assert!(ran.code.is_none_or(|code| code == 0), "{}", ran.stderr);
    }
}

fn check_case(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let (a, mut b) = (generate_rows(random, 1200, 2), generate_rows(random, 500, 6));
    b.iter_mut().for_each(|row| row["seq"] = (row["seq"].as_u64().unwrap() + 10_000).into());
    let mut c = generate_rows(random, 400, 8);
    let delayed_changes = list_delayed_rows(&c);
    c.retain(|row| !delayed_changes.contains(&row["seq"].to_string()));
    let mut steps: Vec<_> = (0..6).map(|index| generate_join(random, index)).collect();
    steps.push(create_join_with_deletes(random.choice(["inner", "left"]).unwrap()));
    steps.extend((0..2).map(|index| generate_deduplicate(random, index)));

    let [uninterrupted, killed] = [(); 2].map(|()| Dir::with_job(&format_job(&steps)));
    for dir in [&uninterrupted, &killed] {
        dir.write("b.csv", format_csv(&b));
        for (name, rows) in [("a", &a), ("b", &b), ("c", &c)] {
            dir.write(&format!("{name}.jsonl"), format_lines(rows.clone()));
        }
    }
    uninterrupted.eddy("run job.toml").ok();

    let queries: Vec<_> = steps.iter().map(|step| step.query.clone()).collect();
    let delayed_rows = [list_delayed_rows(&a), list_delayed_rows(&b)].concat();
    for (Step { name, table, .. }, expected) in steps.iter().zip(query_duckdb(&uninterrupted, &queries)) {
        let [output_path, late_path] = [format!("{name}.jsonl"), format!("{name}.late.jsonl")];
        let (actual, expected) = (sort_rows(uninterrupted.json(&output_path)), sort_rows(expected));
        let difference = actual.iter().zip(&expected).find(|(actual, expected)| actual != expected);
        assert_eq!((actual.len(), difference), (expected.len(), None), "SEED={seed}\n{table}");
        for row in uninterrupted.json(&late_path) {
            assert!(delayed_rows.contains(&row["seq"].to_string().replace('"', "")), "SEED={seed}: {row} is not late");
        }
    }

    run_with_kills(&killed, random);
    for Step { name, table, .. } in &steps {
        for path in [format!("{name}.jsonl"), format!("{name}.late.jsonl")] {
            assert!(
                killed.read(&path) == uninterrupted.read(&path),
                "SEED={seed}: {path} differs after kills\n{table}"
            );
        }
    }
}

#[test]
fn random_joins_and_deduplications_match_duckdb_and_survive_kills() {
    match std::env::var("SEED") {
        Ok(seed) => check_case(seed.parse().unwrap()),
        Err(_) => (0..2).for_each(check_case),
    }
}
