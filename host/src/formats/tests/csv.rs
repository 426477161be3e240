use fastrand::Rng;

use super::*;

fn names(columns: &[&str]) -> Vec<String> {
    columns.iter().map(|&name| name.to_owned()).collect()
}

fn csv(columns: &[&str], separator: u8, decimal: Option<DecimalMark>) -> Format {
    Format::Csv(Arc::new(CsvLayout { separator, decimals: vec![decimal], ..CsvLayout::new(names(columns)) }))
}

#[test]
fn cells_take_declared_types_and_otherwise_stay_strings() {
    let format = csv(&["Sensor ID", "N", "on", "factor", "note", "tags"], b',', None);
    let port = typed(record(json!({
        "sensor_id": "string", "n": "u32", "on": "bool", "factor": ["f64", 1], "note": {"option": "string"},
        "tags": {"list": "u8"}, "absent": {"option": "u8"},
    })));
    let row = r#"007, 12.0 ,TRUE,,,"[1,2]""#;
    let seen = r#"{"sensor_id":"007","n":12,"on":true,"factor":1.0,"note":null,"tags":[1,2],"absent":null}"#;
    assert_eq!(seen_as(&format, &port, row).unwrap(), seen);
    let strings = br#"{"Sensor ID":"007","N":" 12.0 ","on":"TRUE","factor":"","note":"","tags":"[1,2]"}"#;
    assert_eq!(convert(&format, &Format::Json, row).unwrap(), strings);
    assert_eq!(convert(&format, &port, "a,b").unwrap_err(), "the row has 2 cells, but the header has 6");
    let unknown = convert(&format, &typed(record(json!({"kpa": "f64"}))), row).unwrap_err();
    assert!(unknown.starts_with("field `kpa`: is not among the CSV columns, which are: Sensor ID, N"), "{unknown}");
}

#[test]
fn spreadsheet_number_formats_are_parsed() {
    use DecimalMark::{Comma, Point};
    for (separator, decimal, kind, cell, expected) in [
        (b';', None, "f64", "1,5", Ok("1.5")),
        (b';', None, "f64", "1.5", Ok("1.5")),
        (b';', None, "f64", "1,234", Ok("1.234")),
        (b';', None, "f64", "0.125", Ok("0.125")),
        (b';', None, "f64", "-1.234,5", Ok("-1234.5")),
        (b';', None, "f64", "1\u{a0}234,5E+2", Ok("123450.0")),
        (b';', None, "f64", "1.234", Err("could be 1234 or 1.234; set the source's `decimal`")),
        (b';', Some(Point), "f64", "1.234", Ok("1.234")),
        (b';', Some(Comma), "f64", "1.234", Ok("1234.0")),
        (b';', Some(Comma), "f64", "1.5", Err("expected a number")),
        (b';', None, "u32", "1.234", Ok("1234")),
        (b',', None, "f64", "1.234", Ok("1.234")),
        (b',', None, "f64", "\"1,5\"", Ok("1.5")),
        (b',', None, "f64", "\"1,234\"", Err("set the source's `decimal`")),
        (b',', None, "f64", "\"1,234,567.5\"", Ok("1234567.5")),
        (b',', None, "f64", "+.5", Ok("0.5")),
        (b',', None, "f64", "NaN", Err("expected a number")),
        (b',', None, "f64", "", Err("expected a number")),
        (b',', None, "u32", "\"1,234\"", Ok("1234")),
        (b',', None, "u32", "1.234", Err("expected an integer")),
        (b',', None, "u64", "1.23457E+11", Err("expected an integer")),
    ] {
        match (seen_as(&csv(&["n"], separator, decimal), &typed(json!(kind)), cell), expected) {
            (Ok(seen), Ok(expected)) if seen == expected => {}
            (Err(error), Err(expected)) if error.contains(expected) => {}
            (seen, _) => panic!("{cell} as {kind}: {seen:?}, not {expected:?}"),
        }
    }
}

#[test]
fn cells_round_trip_through_a_row() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let alphabet = if seed % 2 == 0 { &b"ab-#+ '="[..] } else { b"ab,;\"\r\n '\\" };
        let mut cell = || (0..rng.usize(..9)).map(|_| char::from(*rng.choice(alphabet).unwrap())).collect();
        let cells: [String; 3] = [cell(), cell(), cell()];
        let mut layout = CsvLayout::new(names(&["a", "b", "c"]));
        let dialects = [(Some(b'"'), None), (Some(b'\''), None), (Some(b'"'), Some(b'\\')), (None, Some(b'\\'))];
        (layout.options.quote, layout.options.escape) = dialects[seed as usize / 2 % 4];
        layout.options.escape_formulas = layout.options.quote != Some(b'\'');
        let json = convert(&Format::Csv(Arc::new(layout.clone())), &Format::Json, layout.row(&cells)).unwrap();
        assert_eq!(json, json!({"a": cells[0], "b": cells[1], "c": cells[2]}).to_string().as_bytes(), "seed {seed}");
    }
}

#[test]
fn written_rows_hold_no_formulas_and_lose_no_fields() {
    let write = |json: &str| {
        let mut out = Vec::new();
        let written = CsvWriter::new(&Format::Json, &names(&["a", "b"]), b',').write(json.as_bytes(), &mut out);
        written.map(|()| String::from_utf8(out).unwrap()).map_err(|error| error.to_string())
    };
    assert_eq!(write(r#"{"b":-1.50,"a":"-2e3"}"#).unwrap(), "-2e3,-1.50\n");
    assert_eq!(write(r#"{"a":"=SUM(1,2)","b":"-1+1"}"#).unwrap(), "\"'=SUM(1,2)\",'-1+1\n");
    assert_eq!(write(r#"{"a":" @x","b":"x;=1"}"#).unwrap(), "' @x,\"x;=1\"\n");
    assert_eq!(write(r#"{"b":{"c":null}}"#).unwrap(), ",\"{\"\"c\"\":null}\"\n");
    assert!(write(r#"{"a":1,"c":2}"#).unwrap_err().starts_with("field `c`: has no CSV column"));
    assert_eq!(csv_header(&names(&["=a", "b c"]), b'\t', true), b"'=a\tb c\n");
    assert_eq!(columns_of(&Format::Json, br#"{"z":1,"y":2}"#).unwrap(), ["z", "y"]);
    assert_eq!(columns_of(&Format::Text, b"{}").unwrap(), ["value"]);
}

#[test]
fn layout_with_default_options_keeps_its_format_1_encoding() {
    let mut layout = CsvLayout::new(names(&["a"]));
    let format_1 = [1, 1, b'a', b',', 1, 1, 0, 42];
    assert_eq!(postcard::to_stdvec(&(&layout, 42u8)).unwrap(), format_1);
    assert_eq!(postcard::from_bytes::<(CsvLayout, u8)>(&format_1).unwrap(), (layout.clone(), 42));
    assert_eq!(serde_json::to_value(&layout).unwrap(), json!({"columns": ["a"], "separator": 44, "decimals": ["."]}));
    layout.options.null_values = names(&["NA"]);
    let stored = postcard::to_stdvec(&(&layout, 42u8)).unwrap();
    assert_eq!(postcard::from_bytes::<(CsvLayout, u8)>(&stored).unwrap(), (layout.clone(), 42));
    assert_eq!(serde_json::from_value::<CsvLayout>(serde_json::to_value(&layout).unwrap()).unwrap(), layout);
}

#[test]
fn null_values_are_missing_for_declared_types() {
    let mut layout = CsvLayout::new(names(&["a", "b", "c"]));
    layout.options.null_values = names(&["NA", "\\N"]);
    let port = typed(record(json!({"a": {"option": "f64"}, "b": ["u32", 7], "c": {"option": "string"}})));
    let seen = seen_as(&Format::Csv(Arc::new(layout)), &port, " NA,\\N,NAB").unwrap();
    assert_eq!(seen, r#"{"a":null,"b":7,"c":"NAB"}"#);
}
