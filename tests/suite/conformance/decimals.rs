//! The function `accrue`, whose fields and config are decimals and dates.

use eddy_host::formats::{DecimalType, Schema, check_upgrade};

use super::{Language, RUST, assert_causes, job, step};
use crate::harness::Dir;

/// `fee` is a TOML float with more digits than an `f64` has.
const CONFIG: &str = "config = { fee = 1_000_000_000_000_000_000.000_000_000_1, earliest = 2000-01-01 }";

fn create_accrue_job(language: Language, source: &str) -> Dir {
    job(language, source, &step("last", "convert", "in", "accrue", CONFIG))
}

pub(super) fn decimals_and_dates_are_exact(language: Language) {
    let create_record = |fields: &str| format!("{{{fields},\"days\":[],\"rates\":{{}}}}\n");
    let input = [
        r#"{"large":-9999999999999999999999999999.9999999999,"day":"1969-12-30","small":"-0.05","due":"0001-01-01","#,
        r#""maybe":9999.99,"days":["9999-12-31","2024-02-29"],"rates":{"a":1e2,"b":-9999.990}}"#,
        "\n",
        &create_record(r#""large":0,"day":"2024-02-28""#),
        &create_record(r#""large":0.00000000001,"day":"2024-02-28""#),
        &create_record(r#""large":0,"day":"2024-02-28","small":10000"#),
        &create_record(r#""large":0,"day":"2023-02-29""#),
        &create_record(r#""large":9999999999999999999999999999,"day":"2024-02-28""#),
        &create_record(r#""large":0,"day":"9999-12-31""#),
        &create_record(r#""large":-1000000000000000000.0000000001,"day":"9999-12-30","maybe":0"#),
    ];
    let expected = [
        r#"{"large":-9999999998999999999999999999.9999999998,"day":"1969-12-31","small":-0.05,"due":"2000-01-01","#,
        r#""maybe":9999.99,"days":["9999-12-31","2024-02-29"],"rates":{"a":100.00,"b":-9999.99}}"#,
        "\n",
        &create_record(
            r#""large":1000000000000000000.0000000001,"day":"2024-02-29","small":1.50,"due":"2000-02-29","maybe":null"#,
        ),
        &create_record(r#""large":0.0000000000,"day":"9999-12-31","small":1.50,"due":"2000-02-29","maybe":0.00"#),
    ];
    let dir = create_accrue_job(language, "");
    dir.write("in.jsonl", input.concat()).eddy("run job.toml").ok();
    assert_causes(&dir, &["decimal(38,10)", "decimal(6,2)", "expected a date", "38", "date"]);
    assert_eq!(dir.read("out.jsonl"), expected.concat());
}

#[test]
fn decimals_and_dates_mean_the_same_in_csv_source_schemas_and_parquet() {
    let input = "large;day;days;rates\n\"-1.234.567.890.123.456.789,5\";31.12.1999;[];{}\n";
    let source = "format = 'csv'\ndecimal = ','\ntime = { field = 'day', format = '%d.%m.%Y' }";
    let schema = "schema = { large = 'decimal(30,2)', day = 'date', days = 'date[]', rates = 'map(text, decimal)' }";
    let expected = concat!(
        r#"{"large":-234567890123456789.4999999999,"day":"2000-01-01","small":1.50,"due":"2000-02-29","#,
        r#""maybe":null,"days":[],"rates":{}}"#,
        "\n"
    );
    let steps = step("last", "convert", "in", "accrue", CONFIG)
        + "[sinks.table]\ntype = 'file'\ninputs = ['last']\npath = 'table/rows.parquet'\n";
    for source in [source.to_owned(), format!("{source}\n{schema}")] {
        let dir = job(RUST, &source, &steps);
        dir.write("in.jsonl", input).eddy("run job.toml").ok();
        assert_eq!(dir.read("out.jsonl"), expected);
        let reader = "sources.in = { type = 'file', path = 'table/*.parquet' }\nsinks.out = { type = 'stdout', inputs = ['in'] }";
        assert_eq!(dir.write("reader.toml", reader).eddy("run reader.toml").ok().stdout, expected);
    }
}

#[test]
fn inexact_config_is_rejected() {
    let dir = create_accrue_job(RUST, "");
    let check = |setting: &str| dir.write("in.jsonl", "").eddy("check job.toml --set").arg(setting).run();
    check("steps.last.config.fee=0.1000000000000000000001").exits(2).says("decimal(38,10) holds exactly");
    check("steps.last.config.earliest=tomorrow").exits(2).says("expected a date");
}

#[test]
fn saved_state_converts_only_to_a_decimal_that_holds_every_value() {
    let create_type = |precision, scale| Schema::Decimal(DecimalType { precision, scale });
    for (from, to, is_lossless) in [
        (create_type(6, 2), create_type(7, 3), true),
        (create_type(6, 2), create_type(6, 3), false),
        (create_type(6, 2), create_type(9, 1), false),
        (Schema::I64, create_type(21, 2), true),
        (Schema::U64, create_type(21, 2), false),
        (Schema::F64, create_type(38, 10), false),
    ] {
        assert_eq!(check_upgrade(&from, &to).is_ok(), is_lossless, "{from} to {to}");
    }
}
