//! Every type of column, as it goes on the wire.

use serde_json::{Value, json};

use super::fake::Fake;
use super::sink;
use crate::buffers::numbered::{causes, job, job_from};

pub fn all_columns() -> Value {
    let scalars =
        "STRING BYTES INT64 FLOAT64 NUMERIC BIGNUMERIC BOOL TIMESTAMP DATE TIME DATETIME JSON GEOGRAPHY INTERVAL";
    let scalars = scalars.split(' ').map(|kind| json!({ "name": format!("a_{}", kind.to_lowercase()), "type": kind }));
    let point = json!([{ "name": "x", "type": "INT64" }, { "name": "tags", "type": "STRING", "mode": "REPEATED" }]);
    let others = [
        json!({ "name": "a_range", "type": "RANGE", "rangeElementType": { "type": "DATE" } }),
        json!({ "name": "list", "type": "INT64", "mode": "REPEATED" }),
        json!({ "name": "Nested", "type": "RECORD", "fields": [
            { "name": "at", "type": "TIMESTAMP" },
            { "name": "points", "type": "RECORD", "mode": "REPEATED", "fields": point },
        ] }),
    ];
    scalars.chain(others).collect()
}

pub fn full_row() -> Value {
    json!({
        "a_string": "é\n\"😀", "a_bytes": "AP8=", "a_int64": i64::MIN, "a_float64": 0.1, "a_numeric": 12.5,
        "a_bignumeric": "123456789012345678.25", "a_bool": true, "a_timestamp": "2024-05-31T16:30:00.000001+02:00",
        "a_date": "1969-12-31", "a_time": "14:30:00.5", "a_datetime": "2024-05-31 14:30:00", "a_json": { "a": [1, null] },
        "a_geography": "POINT(1 2)", "a_interval": "1-2 3 4:5:6", "a_range": { "start": "1970-01-02", "end": null },
        "list": [0, -1], "nested": { "at": "1970-01-01T00:00:01Z", "points": [{ "x": 0, "tags": ["", "b".repeat(200)] }, {}] },
    })
}

/// What the table holds and why rows were rejected, after a job on these lines.
fn load(columns: &Value, settings: &str, lines: &[String]) -> (Vec<Value>, Vec<String>) {
    let fake = Fake::start(columns);
    let dir = job(&(sink(&fake.endpoint) + settings));
    dir.write("in.jsonl", lines.join("\n")).eddy("run job.toml").ok();
    (fake.rows(), causes(&dir))
}

#[test]
fn each_type_is_sent_in_its_documented_form() {
    let expected = json!({
        "a_string": "é\n\"😀", "a_bytes": "AP8=", "a_int64": i64::MIN, "a_float64": 0.1, "a_numeric": "12.5",
        "a_bignumeric": "123456789012345678.25", "a_bool": true, "a_timestamp": 1717165800000001_i64, "a_date": -1,
        "a_time": "14:30:00.500000", "a_datetime": "2024-05-31T14:30:00", "a_json": "{\"a\":[1,null]}",
        "a_geography": "POINT(1 2)", "a_interval": "1-2 3 4:5:6", "a_range": { "start": 1 },
        "list": [0, -1], "Nested": { "at": 1_000_000, "points": [{ "x": 0, "tags": ["", "b".repeat(200)] }, {}] },
    });
    assert_eq!(load(&all_columns(), "", &[full_row().to_string()]), (vec![expected], vec![]));
}

#[test]
fn only_null_and_a_missing_field_are_null() {
    let zeros = json!({ "a_int64": 0, "a_float64": 0.0, "a_bool": false, "a_string": "", "a_bytes": "" });
    let nulls = json!({ "a_int64": null, "a_json": null, "list": null, "nested": null });
    let (rows, _) = load(&all_columns(), "", &[zeros.to_string(), nulls.to_string(), "{}".to_owned()]);
    assert_eq!(rows, [zeros, json!({}), json!({})]);
}

#[test]
fn values_are_parsed_from_common_text_forms() {
    let cases = [
        ("a_int64", r#""9007199254740993""#, json!(9007199254740993_i64)),
        ("a_int64", "30.0", json!(30)),
        ("a_float64", r#""-Infinity""#, json!("-inf")),
        ("a_numeric", "99999999999999999999.123456789", json!("99999999999999999999.123456789")),
        ("a_bool", r#""TRUE""#, json!(true)),
        ("a_string", "1.50", json!("1.50")),
        ("a_timestamp", "1717165800123", json!(1717165800123000_i64)),
        ("a_timestamp", r#""9999-12-31T23:59:59.999999Z""#, json!(253402300799999999_i64)),
        ("a_date", r#""0001-01-01""#, json!(-719162)),
        ("a_date", r#""9999-12-31""#, json!(2932896)),
        ("a_date", r#""1970-01-02T00:00:00+02:00""#, json!(1)),
        ("a_datetime", r#""2024-06-01T01:00:00+02:00""#, json!("2024-05-31T23:00:00")),
        ("a_geography", r#"{"type":"Point","coordinates":[1,2]}"#, json!(r#"{"type":"Point","coordinates":[1,2]}"#)),
    ];
    let lines = cases.each_ref().map(|(column, value, _)| format!("{{ \"{}\" : {value} }}", column.to_uppercase()));
    let expected = cases.map(|(column, _, value)| json!({ column: value }));
    assert_eq!(load(&all_columns(), "time_format = 'unix-ms'", &lines), (expected.to_vec(), vec![]));
}

#[test]
fn csv_cells_follow_the_source_settings() {
    let fake = Fake::start(&all_columns());
    let source = "type = 'file'\npath = 'in.csv'\ndecimal = ','\n\
        time = { field = 'a_timestamp', format = '%d.%m.%Y %H:%M', zone = 'Europe/Berlin' }";
    let dir = job_from(source, &sink(&fake.endpoint));
    let csv = "A Timestamp;A Date;A Numeric;A Float64;A Int64;A Bool;A String;A JSON;List\n\
        01.01.1970 01:01;02.01.1970 00:30;12.345.678.901.234.567.890,10;1,5;1.234;yes;x;[1];[2]\n\
        01.01.1970 01:02;;;;;;;;\n";
    dir.write("in.csv", csv).eddy("run job.toml").ok();
    let full_row = json!({
        "a_timestamp": 60_000_000, "a_date": 1, "a_numeric": "12345678901234567890.10", "a_float64": 1.5,
        "a_int64": 1234, "a_bool": true, "a_string": "x", "a_json": "[1]", "list": [2],
    });
    assert_eq!((fake.rows(), causes(&dir)), (vec![full_row, json!({ "a_timestamp": 120_000_000 })], vec![]));
}

#[test]
fn a_value_that_does_not_fit_is_an_error_that_names_its_column() {
    let cases = [
        (r#"{"a_int64":"abc"}"#, "column `a_int64`: expected an integer (i64), found \"abc\""),
        (r#"{"a_int64":9223372036854775808}"#, "an integer"),
        (r#"{"a_int64":1.5}"#, "an integer"),
        (r#"{"a_float64":"1e999"}"#, "too large"),
        (r#"{"a_numeric":"1,5"}"#, "a number"),
        (r#"{"a_bytes":"*"}"#, "base64"),
        (r#"{"a_string":{}}"#, "a string"),
        (r#"{"a_timestamp":1717165800}"#, "time_format"),
        (r#"{"a_date":"01/02/2024"}"#, "time_format"),
        (r#"{"a_time":"25:00"}"#, "a time of day"),
        (r#"{"list":1}"#, "an array"),
        (r#"{"list":[1,null]}"#, "item 1: an array cannot hold null"),
        (r#"{"nested":{"points":[{"y":1}]}}"#, "column `points`: item 0: the table has no column for the field `y`"),
        (r#"{"list":[1],"LIST":[2]}"#, "two fields"),
        ("[1]", "an object"),
    ];
    let lines: Vec<_> = cases.iter().map(|(line, _)| line.to_string()).chain(["{}".to_owned()]).collect();
    let (rows, causes) = load(&all_columns(), "", &lines);
    assert_eq!((rows.len(), causes.len()), (1, cases.len()));
    cases.iter().zip(causes).for_each(|((_, expected), cause)| assert!(cause.contains(expected), "{cause}"));
}

#[test]
fn a_column_may_have_a_name_that_protobuf_cannot() {
    let columns =
        ["unit price", "1st", "température"].iter().map(|name| json!({ "name": name, "type": "INT64" })).collect();
    let row = json!({ "unit price": 1, "1st": 2, "température": 3 });
    assert_eq!(load(&columns, "", &[row.to_string()]).0, [row]);
}
