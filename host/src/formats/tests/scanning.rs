use super::*;

fn fields(format: &Format, paths: &[&str], value: &[u8]) -> Vec<Option<String>> {
    let parsed: Vec<_> = paths.iter().map(|path| FieldPath::parse(path)).collect();
    let mut scanner = Scanner::new(format, &parsed, None);
    assert_eq!(scanner.scan(value, &mut Vec::new()), Ok(false));
    (0..paths.len()).map(|index| scanner.field(index).map(|text| String::from_utf8(text.to_vec()).unwrap())).collect()
}

#[test]
fn json_and_typed_values_give_the_same_text() {
    let json = br#"{"n":1,"s":"\u0031\n","a":{"b":"inner","c":{"d":true}},"a.b":"named","none":null,"t":"2024-01-02T03:04:05Z"}"#;
    let inner = record(json!({"b": "string", "c": {"map": "bool"}}));
    let kind = record(json!({
        "n": "u8", "s": "string", "a": {"option": inner}, "a.b": "string", "none": {"option": "u8"}, "t": "timestamp",
    }));
    let paths = ["n", "s", "a.b", "a.c.d", "t", "none", "absent", "n.x"];
    let found = ["1", "1\n", "named", "true", "2024-01-02T03:04:05Z"].map(|text| Some(text.to_owned()));
    let expected = [&found[..], &[None, None, None]].concat();
    assert_eq!(fields(&Format::Json, &paths, json), expected);
    let format = typed(kind.clone());
    assert_eq!(fields(&format, &paths, &convert(&Format::Json, &format, json).unwrap()), expected);
    assert_eq!(schema(kind.clone()).field(&FieldPath::parse("a.c.d")), Some(&Schema::Bool));
    assert_eq!(schema(kind).field(&FieldPath::parse("a.x")), None);
}

#[test]
fn value_that_fails_projection_is_still_scanned() {
    let view = schema(record(json!({"s": "string", "n": "u8"})));
    let mut scanner = Scanner::new(&Format::Json, &[FieldPath::parse("id")], Some(&view));
    let mut out = Vec::new();
    assert_eq!(scanner.scan(br#"{"s":"x","n":7,"id":"first"}"#, &mut out), Ok(true));
    assert_eq!(scanner.field(0), Some(&b"first"[..]));
    assert_eq!(scanner.scan(br#"{"s":"y","n":"7","id":"second"}"#, &mut out), Ok(false));
    assert_eq!(scanner.field(0), Some(&b"second"[..]));
    assert!(scanner.scan(br#"{"s":"z","n":7}}"#, &mut out).is_err());
    assert_eq!(scanner.field(0), None);
    assert_eq!(out, b"\x01x\x07");
}

#[test]
fn times_in_each_format() {
    let parse = |format, zone, text: &str| TimeFormat::new(format, zone).unwrap().parse(text.as_bytes());
    let noon = 1_717_156_800_000_000;
    assert_eq!(parse("unix-ms", "UTC", "1717156800001"), Ok(noon + 1000));
    assert_eq!(parse("unix-s", "UTC", "1717156800.0000017"), Ok(noon + 1));
    assert_eq!(parse("unix-s", "UTC", "1.7171568e9"), Ok(noon));
    assert_eq!(parse("unix-ns", "UTC", "1717156800000001999"), Ok(noon + 1));
    assert_eq!(parse("rfc3339", "Europe/Paris", "2024-05-31 14:00:00"), Ok(noon));
    assert_eq!(parse("rfc3339", "Europe/Paris", "2024-05-31T12:00:00Z"), Ok(noon));
    assert_eq!(parse("%d/%b/%Y:%H:%M:%S %z", "UTC", "31/May/2024:07:00:00 -0500"), Ok(noon));
    assert_eq!(parse("%d.%m.%Y %H:%M", "Europe/Paris", "31.05.2024 14:00"), Ok(noon));
    assert!(parse("unix-s", "UTC", "1717156800000").unwrap_err().to_string().contains("check the unit"));
    assert!(parse("rfc3339", "UTC", "17171101").unwrap_err().to_string().contains("unix-ms"));
    for (format, zone) in [("%H:%M", "UTC"), ("millis", "UTC"), ("rfc3339", "Mars/Olympus")] {
        assert!(TimeFormat::new(format, zone).is_err(), "{format} {zone}");
    }
}
