//! What `eddy check` reports about expressions.

use serde_json::json;

use super::create_job;
use crate::harness::Dir;

const SCHEMA: &str = "schema = { price = 'double', name = 'text', at = 'timestamp' }";

#[test]
fn error_points_at_its_column_and_suggests_the_nearest_name() {
    let dir = create_job(SCHEMA, "where = 'price > 1 and prise < 9'\nselect = '''\nname,\n  uper(name) as u'''");
    dir.eddy("check job.toml")
        .run()
        .exits(2)
        .says("job.toml:7: steps.step.where: column 15: unknown field `prise`\n    price > 1 and prise < 9\n                  ^\n    fix: did you mean `price`?")
        .says("steps.step.select: line 2, column 3: unknown function `uper`\n      uper(name) as u\n      ^\n    fix: did you mean `upper`?");
}

#[test]
fn every_invalid_select_is_reported() {
    let nest = |open: &str, close: &str| format!("{}price{} as x", open.repeat(1000), close.repeat(1000));
    let cases = [
        ("price +".to_owned(), "column 8: expected an expression, but the text ends"),
        ("'open".into(), "column 1: unterminated string literal"),
        ("price as a b".into(), "column 12: unexpected `b`"),
        ("price + 1".into(), "column 1: this output field has no name"),
        ("price, name as price".into(), "column 8: two output fields are named `price`"),
        ("* exclude (nam)".into(), "column 12: unknown field `nam`"),
        ("name + 1 as x".into(), "column 1: `+` is not defined for text and bigint"),
        ("price = name as x".into(), "column 9: expected double, found text"),
        ("at > 'noon' as x".into(), "column 6: cannot cast 'noon' to timestamp"),
        ("upper(price) as x".into(), "column 7: expected text, found double"),
        ("not price as x".into(), "column 5: expected boolean, found double"),
        ("price::timestamp as x".into(), "column 1: cannot cast double to timestamp"),
        ("price::decimal(9,2) as x".into(), "column 1: `decimal(9,2)` is not a supported type"),
        ("left(name) as x".into(), "column 1: `left` does not take 1 argument"),
        ("count(*) as x".into(), "column 1: unknown function `count`"),
        ("(select 1) as x".into(), "column 1: `(SELECT 1)` is not supported"),
        ("nowhere.f(price) as x".into(), "column 1: `nowhere` is not under [plugins]"),
        ("99999999999999999999 as x".into(), "column 1: the number 99999999999999999999 is out of range"),
        ("regexp_matches(name, '(') as x".into(), "column 22: invalid regular expression: unclosed group"),
        ("regexp_matches(name, name) as x".into(), "column 22: expected a constant string"),
        ("regexp_matches(name, '(a{999}){999}') as x".into(), "compiles to more than 1 MiB"),
        ("date_trunc('eon', at) as x".into(), "column 12: `eon` is not a unit of time"),
        (nest("(", ")"), "nests more than 64 levels deep"),
        (nest("abs(", ")"), "nests more than 64 levels deep"),
        (nest("", "+1+1+1+1+1+1"), "nests more than 64 levels deep"),
        (nest("cast(", " as int)"), "nests more than 64 levels deep"),
        (nest("", &" ".repeat(17)), "the limit is 16384"),
    ];
    let mut job = format!("[sources.in]\ntype = 'stdin'\n{SCHEMA}\n[sinks.out]\ntype = 'stdout'\ninputs = ['in']\n");
    for (index, (select, _)) in cases.iter().enumerate() {
        job += &format!("[steps.s{index}]\ntype = 'convert'\ninputs = ['in']\nselect = {}\n", json!(select));
    }
    let stderr = Dir::with_job(&job).eddy("check job.toml").run().exits(2).stderr;
    let find_line = |index| stderr.lines().find(|line| line.contains(&format!("steps.s{index}.select: ")));
    let lines = cases.iter().enumerate().map(|(index, (_, expected))| (expected, find_line(index)));
    let mismatches: Vec<_> =
        lines.filter(|(expected, line)| !line.is_some_and(|line| line.contains(*expected))).collect();
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn types_are_checked_across_steps_and_plugins() {
    let dir = Dir::with_job(
        r#"
        plugins.regulator = "${PLUGINS}/regulator"
        sources.in = { type = "stdin", key = "id" }
        sources.other = { type = "file", path = "a.csv", schema = { a = "dubble" }, key = [] }
        steps.renamed = { type = "convert", inputs = ["in"], select = "id, seq, value as level" }
        steps.later = { type = "convert", inputs = ["renamed"], where = "value > 1" }
        steps.keyed = { type = "convert", inputs = ["renamed"], key = ["id", "levl"] }
        steps.both = { type = "convert", inputs = ["in"], function = "regulator.to_row", where = "true" }
        steps.adjust = { type = "process", inputs = ["renamed"], function = "regulator.adjust" }
        feedback.band = { from = "adjust", when = { expression = "facter < 1" }, convert = "factor * 2", to = "adjust" }
        sinks.out = { type = "stdout", inputs = ["adjust", "later", "keyed", "both", "other"] }
        "#,
    );
    let expected_messages = [
        "sources.other.schema.a: `dubble` is not a type that a schema can have\n    fix: did you mean `double`?",
        "sources.other.key: expected a list of one or more fields and expressions",
        "steps.later.where: column 1: unknown field `value`",
        "has no field `levl`\n    fix: did you mean `level`?",
        "steps.both.function: a step with a `function` cannot have `where` or `select`",
        "steps.adjust.inputs.0: `renamed` gives Row { id: option<json>, seq: option<json>, level: option<json> }, but",
        "feedback.band.when.expression: column 1: unknown field `facter`",
        "feedback.band.convert: expected `plugin.function`\n    fix: write SQL as `{ expression = \"…\" }`",
    ];
    expected_messages.into_iter().fold(dir.eddy("check job.toml").run().exits(2), |ran, message| ran.says(message));
}
