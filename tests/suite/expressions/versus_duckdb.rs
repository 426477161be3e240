//! Random expressions on random rows, against DuckDB. `SEED=n` runs other cases.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::duckdb::query_duckdb;
use crate::harness::Dir;

const ROW_COUNT: usize = 24;
const NESTED_EXPRESSION_COUNT: usize = 300;
const EXPRESSIONS_PER_STEP: usize = 30;

/// For each type: its letter, its fields and literals, and its templates, in which `$X` is an operand of the type `X`.
/// The literals of doubles have exponents, since DuckDB reads others as decimals.
#[rustfmt::skip]
const GRAMMAR: &[(char, &[&str], &[&str])] = &[
    ('B', &["b", "true", "false"], &[
        "not $B", "$B and $B", "$B or $B", "$B or $B and not $B", "$B is true", "$B is not false", "$B = $B", "$I = $I",
        "$I <> $I", "$I < $F", "$F >= $F", "$F = $I", "$I + $I > $I * $I", "$S < $S", "$S = $S", "$T <= $T", "$D > $T",
        "$V < $V", "$I is null", "$S is not null", "$I is distinct from $I", "$S is not distinct from $S",
        "$I in ($I, $I, 3)", "$S not in ($S, 'a')", "$I in (1, null)", "$I between $I and $I", "$F not between $I and $F",
        "$T between '2000-01-01' and $T", "$T > '2024-02-29 12:00:00'", "$S like $S", "$S like '%a%b%'", "$S like 'a%'",
        "$S not like '_%b'", "$S ilike '%É_%'", "$S like '%!%%' escape '!'", "$S similar to '[a-c]+'", "contains($S, $S)",
        "starts_with($S, $S)", "ends_with($S, $S)", "regexp_matches($S, 'A|[0-9]$', 'i')", "$I::boolean",
        "regexp_full_match($S, 'a.*|[0-9]+')", "case when $B then $B end", "list_contains([$I, $I], $I)",
    ]),
    ('I', &["i", "j", "large", "0", "1", "2", "-3", "7"], &[
        "$I + $I", "$I - $I", "$I * $I", "$I // $I", "$I % $I", "$I - $I * $I % 5", "- $I", "$I & $I", "$I | $I", "xor($I, $I)",
        "abs($I)", "sign($F)::bigint", "round($I, -1)", "$F::bigint", "try_cast($S as bigint)", "$B::bigint",
        "$I::smallint::bigint", "coalesce($I, $I)", "nullif($I, $I)", "greatest($I, $I, $I)", "least($I, $I)",
        "if($B, $I, $I)", "case when $B then $I when $B then $I else $I end", "case $I when $I then $I when 1 then $I end",
        "length($S)", "strlen($S)", "strpos($S, $S)", "position($S in $S)", "ascii($S)::bigint", "year($T)", "quarter($T)",
        "month($D)", "week($T)", "day($T)", "dayofyear($T)", "dayofweek($D)", "isodow($T)", "hour($T)", "minute($T)",
        "second($T)", "extract(millisecond from $T)", "date_part('isoyear', $T)", "epoch_ms($T)", "epoch_us($T)", "$D - $D",
        "date_diff('day', $T, $T)", "date_diff('month', $T, $T)", "date_diff('hour', $T, $T)", "date_diff('year', $T, $T)",
        "json_array_length(document, '$.a')::bigint", "(document ->> '$.a[#-1]')::bigint",
    ]),
    ('F', &["f", "g", "0.5e0", "-2.25e0", "1e3"], &[
        "$F + $F", "$F - $I", "$I * $F", "$F / $F", "$I / $I", "$F % $F", "$F // $F", "- $F", "abs($F)", "round($F)",
        "round($F, 1)", "round($F, -2)", "trunc($F)", "floor($F)", "ceil($F)", "sqrt($F)", "ln($F)", "log10($F)", "log2($F)",
        "exp($F)", "pow($F, 2)", "sin($F)", "atan2($F, $F)", "$I::double", "try_cast($S as double)", "coalesce($F, $F)",
        "greatest($F, $F)", "case when $B then $F else $F end", "extract(epoch from $T)",
    ]),
    ('S', &["s", "u", "''", "'a'", "'ab'", "'12'", "'é'"], &[
        "$S || $S", "$S || $I || $B", "concat($S, $F * 1, $S)", "concat_ws('-', $S, $I)", "upper($S)", "lower($S)",
        "substring($S, j)", "substring($S, i, j)", "substring($S from 2 for 2)", "left($S, j)", "right($S, j)", "trim($S)",
        "ltrim($S, $S)", "rtrim($S, 'b ')", "trim(leading 'a' from $S)", "lpad($S, j::int, $S)", "rpad($S, 5, 'xy')",
        "replace($S, $S, $S)", "repeat($S, j)", "reverse($S)", "split_part($S, $S, j)", "chr(j::int + 100)", "$I::varchar",
        "($F * 1)::varchar", "$B::varchar", "$T::varchar", "$D::varchar", "$V::varchar", "nullif($S, $S)", "least($S, $S)",
        "case $S when 'a' then $S else 'other' end", "regexp_extract($S, '[a-z]+')", "regexp_extract($S, '(a)(b)?', 2)",
        r"regexp_replace($S, '(.)b', '\1\1')", "regexp_replace($S, 'a*', '-', 'g')", "document ->> 'b'",
        "strftime($T, '%Y/%m/%d %H:%M:%S.%g %j %a')", "json_extract_string(document, '/c/d')", "document -> 'c' ->> 'd'",
    ]),
    ('T', &["t::timestamp", "timestamp '2024-03-31 01:02:03.5'"], &[
        "$T + $V", "$T - $V", "$D + $V", "$D::timestamp", "date_trunc('month', $T)", "date_trunc('week', $T)",
        "date_trunc('quarter', $T)", "date_trunc('second', $T)", "time_bucket(interval 7 minute, $T)",
        "time_bucket(interval '5 months', $T)", "epoch_ms(i * 1000000007)", "make_timestamp(j * 999999999999)",
        "greatest($T, $T)", "strptime(strftime($T, '%d.%m.%Y %H:%M'), '%d.%m.%Y %H:%M')",
    ]),
    ('D', &["t::date", "date '2023-12-31'"], &["$T::date", "$D + j::int", "$D - 40", "make_date(2024, j, 30)"]),
    ('V', &["interval 1 month", "interval '1 day 2 hours'", "interval (j) minute", "interval '-90' second"], &[
        "$T - $T", "$V + $V", "$V - $V", "$V * j",
    ]),
];

fn expand_template(template: &str, depth: usize, random: &mut Rng) -> String {
    let mut parts = template.split('$');
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let Some((_, leaves, templates)) = GRAMMAR.iter().find(|(letter, ..)| part.starts_with(*letter)) else {
            text += &format!("${part}");
            continue;
        };
        let operand = match depth > 0 && random.u8(..4) > 0 {
            true => expand_template(random.choice(*templates).unwrap(), depth - 1, random),
            // The first leaves are fields, and are chosen more often.
            false => leaves[random.usize(..leaves.len()).min(random.usize(..leaves.len()))].to_owned(),
        };
        text += &format!("({operand}){}", &part[1..]);
    }
    text
}

fn create_row(random: &mut Rng) -> Value {
    let texts = ["a", "ab", "a%b", "b_", "Abc ab", " éÉb ", "12", "-7.5", "a,b,,c", "ß\"\\"];
    let floats = [0.0, 1.0, -1.5, 2.5, 0.1, 1234.5678, -1e-7, 1e17, 1e308];
    let times = ["2024-01-31 23:59:59.999", "2024-02-29 12:00:00", "1969-12-28 01:30:00.25", "2021-01-03 00:00:00"];
    let documents =
        [r#"{"a":[1,2,3],"b":"x\ny"}"#, r#"{"a":[],"b":1.5,"c":{"d":true}}"#, r#"{"c":{"d":[1]},"b":null}"#];
    let mut row = json!({
        "b": random.bool(), "i": random.i64(-20..20), "j": random.i64(-4..7),
        "large": random.choice([i64::MAX, i64::MIN, 1 << 40, -40_000, 5]),
        "f": random.choice(floats), "g": f64::from(random.i32(-500..500)) / 8.0,
        "s": random.choice(texts), "u": random.choice(texts), "t": random.choice(times), "document": random.choice(documents),
    });
    row.as_object_mut().unwrap().values_mut().filter(|_| random.u8(..8) == 0).for_each(|value| *value = Value::Null);
    row
}

/// Returns, for each row and expression, `[value]`, or null if the evaluation failed.
fn evaluate_in_eddy(dir: &Dir, expressions: &[String], source_settings: &str) -> Vec<Vec<Value>> {
    let mut job = format!("[sources.rows]\ntype = 'file'\n{source_settings}\n");
    for (index, chunk) in expressions.chunks(EXPRESSIONS_PER_STEP).enumerate() {
        let items: Vec<_> =
            chunk.iter().enumerate().map(|(index, text)| format!("try([{text}]) as e{index}")).collect();
        job +=
            &format!("[steps.s{index}]\ntype = 'convert'\ninputs = ['rows']\nselect = {}\n", json!(items.join(", ")));
    }
    let step_names: Vec<_> =
        (0..expressions.len().div_ceil(EXPRESSIONS_PER_STEP)).map(|index| format!("s{index}")).collect();
    job += &format!("[sinks.out]\ntype = 'stdout'\ninputs = {}\n", json!(step_names));
    let outputs = dir.write("job.toml", job).eddy("run job.toml").ok().json();
    let list_values =
        |outputs: &[Value]| outputs.iter().flat_map(|it| it.as_object().unwrap().values().cloned()).collect();
    outputs.chunks(step_names.len()).map(list_values).collect()
}

#[test]
fn random_expressions_match_duckdb() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (dir, random) = (Dir::new(), &mut Rng::with_seed(seed));
    let rows: Vec<_> = (0..ROW_COUNT).map(|_| create_row(random)).collect();
    dir.write("rows.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());

    // An interval has no JSON in DuckDB's client, so it occurs only as an operand.
    let templates: Vec<_> = GRAMMAR.iter().filter(|(letter, ..)| *letter != 'V').flat_map(|(.., all)| *all).collect();
    let mut expressions: Vec<_> = templates.iter().map(|template| expand_template(template, 0, random)).collect();
    for _ in 0..NESTED_EXPRESSION_COUNT {
        expressions.push(expand_template(random.choice(&templates).unwrap(), random.usize(1..4), random));
    }

    let columns =
        "b boolean, i bigint, j bigint, large bigint, f double, g double, s text, u text, t timestamp, document text";
    let columns = columns.split(", ").map(|column| column.split_once(' ').unwrap());
    let format_columns = |separator| {
        columns.clone().map(|(name, kind)| format!("{name}{separator}'{kind}'")).collect::<Vec<_>>().join(", ")
    };
    let mut statements = vec![
        format!("create table data as from read_json('rows.jsonl', columns = {{{}}})", format_columns(":")),
        "copy data to 'rows.csv'".to_owned(),
    ];
    statements.extend(
        expressions.iter().map(|it| format!("select try({it}) as value, try([{it}]) is null as failed from data")),
    );
    let expected_results = query_duckdb(&dir, &statements).split_off(2);

    let schema = format!("schema = {{ {} }}", format_columns("="));
    let mut mismatches = Vec::new();
    for source in [
        "path = 'rows.jsonl'".to_owned(),
        format!("path = 'rows.jsonl'\n{schema}"),
        format!("path = 'rows.csv'\n{schema}"),
    ] {
        let (actual_results, mut compared_count) = (evaluate_in_eddy(&dir, &expressions, &source), 0);
        for (index, expression) in expressions.iter().enumerate() {
            let mut is_mismatch = |&row: &usize| {
                let (actual, expected) = (&actual_results[row][index], &expected_results[index][row]);
                let is_non_finite = ["inf", "-inf", "nan"].iter().any(|name| expected["value"] == *name);
                let has_failed = expected["failed"] == true || is_non_finite;
                if actual.is_null() || has_failed {
                    // DuckDB evaluates operands in another order, and continues with an infinite intermediate result.
                    return index < templates.len() && actual.is_null() != has_failed;
                }
                compared_count += 1;
                actual[0] != expected["value"]
            };
            mismatches.extend((0..ROW_COUNT).find(&mut is_mismatch).map(|row| {
                let (actual, expected) = (&actual_results[row][index], &expected_results[index][row]);
                format!("{expression}\n  on {}\n  gives {actual}, expected {expected}", rows[row])
            }));
        }
        assert!(mismatches.is_empty(), "seed {seed}, {source}:\n{}", mismatches.join("\n"));
        assert!(compared_count > expressions.len() * ROW_COUNT * 8 / 10, "only {compared_count} results were compared");
    }
}
