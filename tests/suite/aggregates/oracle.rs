//! Random windows and aggregates against DuckDB. `SEED=n` repeats one case.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::duckdb::query_duckdb;
use crate::harness::Dir;

const STEP_COUNT: usize = 16;
const MAX_DISORDER_MS: i64 = 300;
/// The source `strict` has late records with this `out_of_order`.
const STRICT_MS: i64 = 80;

/// A window step, and the query that gives its rows.
pub struct Case {
    pub settings: String,
    query: String,
    has_top: bool,
}

fn choose<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Floats are multiples of a quarter, so that their sums do not depend on the order.
pub fn generate_events(random: &mut Rng, row_count: usize) -> String {
    let mut newest_time = 1_700_000_000_000;
    let generate_row = |seq| {
        newest_time += if random.u8(..40) == 0 { random.i64(0..900) } else { random.i64(0..12) };
        let time = newest_time - if random.u8(..4) == 0 { random.i64(0..MAX_DISORDER_MS) } else { 0 };
        let word = choose(random, &["", "a", "ab", "é", "a text that is too long to be stored as it is", "Z"]);
        let mut row = json!({ "seq": seq, "ts": time, "region": choose(random, &["north", "south", "east"]) });
        row["shelf"] = random.u8(..3).into();
        let optional_fields = [
            ("n", json!(random.i64(-20..20))),
            ("x", json!(f64::from(random.i32(-400..400)) / 4.0)),
            ("word", json!(format!("{word}{}", choose(random, &["", "1", "2"])))),
        ];
        optional_fields.into_iter().filter(|_| random.u8(..6) > 0).for_each(|(name, value)| row[name] = value);
        format!("{row}\n")
    };
    (0..row_count).map(generate_row).collect()
}

/// Returns an aggregate for Eddy and for DuckDB.
fn generate_aggregate(random: &mut Rng) -> [String; 2] {
    let number = choose(random, &["n", "x", "n * 2 + shelf", "abs(x)", "coalesce(n, 0)"]);
    let value = choose(random, &[number, number, "word", "seq % 50"]);
    let condition = choose(random, &["n > 0", "word like 'a%'", "x is null", "n > 100"]);
    let filter = if random.u8(..3) == 0 { format!(" filter (where {condition})") } else { String::new() };
    let order =
        |call: &str| if call.starts_with("first") || call.starts_with("last") { " order by ts, seq" } else { "" };
    let call = match random.u8(..8) {
        0 => "count(*".to_owned(),
        1 | 2 => format!("count(distinct {value}"),
        3 | 4 => format!("{}({number}", choose(random, &["sum", "avg"])),
        _ => format!("{}({value}", choose(random, &["count", "min", "max", "first", "last"])),
    };
    let suffix = if call.starts_with("count") && random.bool() { " * 100 - coalesce(max(n), 7)" } else { "" };
    [format!("{call}){filter}{suffix}"), format!("{call}{}){filter}{suffix}", order(&call))]
}

/// Returns the settings of tumbling or sliding windows, and a query for their records with the windows' bounds.
fn generate_grid(random: &mut Rng, partition: &str, has_early: bool) -> (String, String) {
    let slide = choose(random, &[20, 50, 150, 400]);
    let size = slide * choose(random, &[2, 2, 3, 4, 9, 20, 41]) / 2;
    let offset = choose(random, &[0, 0, 7, 1033]);
    let (source, out_of_order) = choose(random, &[("strict", STRICT_MS), ("tolerant", MAX_DISORDER_MS)]);
    let settings = format!(
        "inputs = ['{source}']\nsliding = {{ size = '{size}ms', slide = '{slide}ms' }}\noffset = '{offset}ms'\nlate = 'drop'\n"
    );
    let members = format!(
        "select * from (
            select *, ((ts - {offset}) // {slide} - back) * {slide} + {offset} as start_ms, start_ms + {size} as end_ms
            from events, range({size} // {slide} + 1) as steps(back))
         where end_ms > ts and end_ms > newest_ts - {out_of_order}"
    );
    let early_members = format!(
        "union all select members.*, fired.seq from ({members}) as members join ({members}) as fired
         using ({partition}, start_ms) where fired.n = 13 and members.seq <= fired.seq"
    );
    (settings, format!("select *, -1 as firing from ({members}) {}", if has_early { &early_members } else { "" }))
}

/// `group_start` is a condition that starts a new window in the order of `order`.
fn create_grouping_query(partition: &str, order: &str, group_start: &str, extension_micros: i64) -> String {
    format!(
        "select *, min(ts) over grouped as start_ms, max(ts) over grouped + {extension_micros} / 1000 as end_ms from (
            select *, sum(is_first) over (partition by {partition} order by {order}) as firing from (
                select *, coalesce({group_start}, true)::int as is_first from events
                window ordered as (partition by {partition} order by {order})))
         window grouped as (partition by {partition}, firing)"
    )
}

pub fn generate_case(random: &mut Rng) -> Case {
    let key: &[&str] = choose(random, &[&[][..], &["region"], &["shelf"], &["shelf", "region"]]);
    let partition = [key, &["constant"]].concat().join(", ");
    let kind = random.u8(..10);
    let (has_top, has_early, is_count) = (kind < 2, kind == 2, kind == 9);
    let (mut settings, members) = match kind {
        ..6 => generate_grid(random, &partition, has_early),
        6..9 => {
            let gap = choose(random, &[10, 30, 100]);
            let group_start = format!("ts - lag(ts) over ordered >= {gap}");
            let settings = format!("inputs = ['tolerant']\nsession = '{gap}ms'\n");
            (settings, create_grouping_query(&partition, "ts, seq", &group_start, gap * 1000))
        }
        _ => {
            let count = random.u32(1..20);
            let group_start = format!("(row_number() over ordered - 1) % {count} = 0");
            (
                format!("inputs = ['strict']\ncount = {count}\n"),
                create_grouping_query(&partition, "seq", &group_start, 0),
            )
        }
    };
    let key_fields = key.iter().map(|field| [(*field).to_owned(), (*field).to_owned()]);
    let mut fields: Vec<_> = key_fields.collect();
    fields.push(["epoch_ms(window_start) as start_time".to_owned(), "start_ms as start_time".to_owned()]);
    if !is_count {
        fields.push(["epoch_ms(window_end) as end_time".to_owned(), "end_ms as end_time".to_owned()]);
    }
    for index in 0..random.usize(1..6) {
        fields.push(generate_aggregate(random).map(|aggregate| format!("{aggregate} as a{index}")));
    }
    let [select, oracle_select] =
        [0, 1].map(|side| fields.iter().map(|field| &*field[side]).collect::<Vec<_>>().join(", "));
    let oracle_select =
        if is_count { oracle_select.replace("order by ts, seq", "order by seq") } else { oracle_select };
    let mut query = format!("select {oracle_select} from ({members}) group by {partition}, start_ms, end_ms, firing");
    settings += &format!("type = 'window'\nselect = \"{select}\"\n");
    if !key.is_empty() {
        settings += &format!("key = {key:?}\n");
    }
    if has_early {
        settings += "early = { expression = 'n = 13' }\n";
    }
    if has_top {
        let first_item = choose(random, &["a0", "a0 desc", "a0 desc nulls first"]);
        let (limit, order_by) = (random.u8(1..4), [&[first_item], key].concat().join(", "));
        settings += &format!("top = {{ limit = {limit}, order_by = '{order_by}' }}\n");
        query = format!(
            "from ({query}) qualify row_number() over (partition by end_time order by {order_by}) <= {limit}
             order by end_time, {order_by}"
        );
    }
    Case { settings, query, has_top }
}

/// The step at `index` writes `out{index}.jsonl`.
pub fn create_job(cases: &[Case]) -> Dir {
    let mut job = String::new();
    for (name, out_of_order) in [("strict", STRICT_MS), ("tolerant", MAX_DISORDER_MS)] {
        let time = format!("{{ field = 'ts', format = 'unix-ms', out_of_order = '{out_of_order}ms' }}");
        job += &format!("[sources.{name}]\ntype = 'file'\npath = 'in.jsonl'\ntime = {time}\n");
        job += &format!("[sinks.all-{name}]\ntype = 'discard'\ninputs = ['{name}']\n");
    }
    for (index, Case { settings, .. }) in cases.iter().enumerate() {
        job += &format!("[steps.step{index}]\n{settings}");
        job += &format!("[sinks.out{index}]\ntype = 'file'\ninputs = ['step{index}']\npath = 'out{index}.jsonl'\n");
    }
    Dir::with_job(&job)
}

/// Each row as text, with numbers to 9 decimal places.
fn normalize_rows(rows: &[Value], keeps_order: bool) -> Vec<String> {
    let format_field = |(name, value): (&String, &Value)| match value.as_f64() {
        Some(number) => format!("{name}={:.9} ", number + 0.0),
        None => format!("{name}={value} "),
    };
    let mut rows: Vec<String> =
        rows.iter().map(|row| row.as_object().unwrap().iter().map(format_field).collect()).collect();
    if !keeps_order {
        rows.sort();
    }
    rows
}

fn check_seed(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let cases: Vec<_> = (0..STEP_COUNT).map(|_| generate_case(random)).collect();
    let (dir, other_dir, input) = (create_job(&cases), create_job(&cases), generate_events(random, 500));
    dir.write("in.jsonl", &input).eddy("run job.toml --workers 1").ok();
    let options = format!("--workers {} --batch-size {}", random.usize(2..5), choose(random, &[1, 7, 60]));
    other_dir.write("in.jsonl", &input).eddy(&format!("run job.toml {options}")).ok();

    let load = "create table events as
        select *, 0 as constant, max(ts) over (order by seq) as newest_ts from read_json('in.jsonl', columns = {
            seq: 'bigint', ts: 'bigint', region: 'text', shelf: 'bigint', n: 'bigint', x: 'double', word: 'text' })";
    let statements: Vec<_> = [load].into_iter().chain(cases.iter().map(|case| case.query.as_str())).collect();
    for (index, (case, expected)) in cases.iter().zip(&query_duckdb(&dir, &statements)[1..]).enumerate() {
        let (file, context) = (format!("out{index}.jsonl"), format!("seed {seed}:\n{}", case.settings));
        let [actual, expected] = [&dir.json(&file), expected].map(|rows| normalize_rows(rows, case.has_top));
        let difference = actual.iter().zip(&expected).find(|(actual, expected)| actual != expected);
        assert_eq!((difference, actual.len()), (None, expected.len()), "{context}");
        assert!(dir.read(&file) == other_dir.read(&file), "{options}, {context}");
    }
}

#[test]
fn random_aggregates_match_duckdb_for_any_workers_and_batch_size() {
    match std::env::var("SEED") {
        Ok(seed) => check_seed(seed.parse().unwrap()),
        Err(_) => (0..3).for_each(check_seed),
    }
}
