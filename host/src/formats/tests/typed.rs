use super::*;

fn choice(variants: Value) -> Value {
    json!({"enum": {"name": "Mode", "variants": variants}})
}

fn retyped(from: Value, to: Value, json: &str) -> Result<String, String> {
    let from = typed(from);
    seen_as(&from, &typed(to), convert(&Format::Json, &from, json).unwrap())
}

#[test]
fn errors_name_the_field_and_the_cause() {
    let port = typed(record(json!({"rows": {"list": record(json!({"n": "u8"}))}})));
    for (json, message) in [
        (r#"{"rows":[{"n":1},{"n":256}]}"#, "field `rows[1].n`: expected an integer from 0 to 255, found 256"),
        (r#"{"rows":[{}]}"#, "field `rows[0].n`: is missing (expected an integer from 0 to 255)"),
        (r#"{"rows":"none"}"#, r#"field `rows`: expected an array, found "none""#),
        (r#"{"rows":[],"rows":[]}"#, "field `rows`: appears twice"),
        (r#"{"rows":[]} x"#, "not valid JSON: expected nothing more at column 13, found `x`"),
    ] {
        assert_eq!(convert(&Format::Json, &port, json).unwrap_err(), message);
    }
}

#[test]
fn bytes_times_and_embedded_json() {
    let port = typed(record(json!({"b": "bytes", "t": "timestamp", "j": "json"})));
    let json = "{\"b\":\"AP8\",\"t\":\"2024-05-31 16:30:00.1234567+02:00\",\"j\":[1.10,\n  123456789012345678901234]}";
    let seen = r#"{"b":"AP8=","t":"2024-05-31T14:30:00.123456Z","j":[1.10,123456789012345678901234]}"#;
    assert_eq!(seen_as(&Format::Json, &port, json).unwrap(), seen);
    assert_eq!(parse_timestamp("1969-12-31T23:59:59.9999995").unwrap(), -1);
    assert_eq!(format_timestamp(-1), "1969-12-31T23:59:59.999999Z");
}

#[test]
fn text_and_bytes_convert_to_and_from_other_formats() {
    let string = typed(json!("string"));
    assert_eq!(convert(&Format::Text, &string, "a\"b").unwrap(), b"\x03a\"b");
    assert_eq!(convert(&string, &Format::Text, b"\x03a\"b").unwrap(), b"a\"b");
    assert_eq!(convert(&Format::Bytes, &Format::Json, "{\r\n  \"a b\": 1\n}\n").unwrap(), br#"{"a b": 1}"#);
    assert!(convert(&Format::Text, &Format::Json, "hello").unwrap_err().starts_with("not valid JSON"));
    assert_eq!(convert(&Format::Bytes, &Format::Text, b"ab\xff").unwrap_err(), "not valid UTF-8 at byte 3");
}

#[test]
fn nesting_is_limited() {
    let nested = |depth: u32| "[".repeat(depth as usize) + &"]".repeat(depth as usize);
    assert!(convert(&Format::Text, &Format::Json, nested(MAX_JSON_DEPTH)).is_ok());
    for depth in [MAX_JSON_DEPTH + 1, 1_000_000] {
        assert_eq!(convert(&Format::Text, &Format::Json, nested(depth)).unwrap_err(), "JSON nests more than 128 deep");
    }
}

#[test]
fn types_convert_by_name() {
    let from =
        record(json!({"a": "u8", "gone": "string", "b": "f32", "m": choice(json!([{"name": "X"}, {"name": "Y"}]))}));
    let to = record(json!({
        "m": choice(json!([{"name": "Y"}, {"name": "Z"}, {"name": "X"}])),
        "b": {"option": "f64"}, "new": ["string", "hi"], "maybe": {"option": "bool"}, "a": "i64",
    }));
    let seen = retyped(from.clone(), to.clone(), r#"{"a":200,"gone":"x","b":0.5,"m":"X"}"#);
    assert_eq!(seen.unwrap(), r#"{"m":"X","b":0.5,"new":"hi","maybe":null,"a":200}"#);
    assert_eq!(check_upgrade(&schema(from), &schema(to)), Ok(()));
    assert!(retyped(json!("i64"), json!("u8"), "-1").unwrap_err().contains("from 0 to 255, found -1"));
    assert_eq!(retyped(json!("string"), json!("timestamp"), "\"2024-01-02\"").unwrap(), "\"2024-01-02T00:00:00Z\"");
    assert!(Converter::new(&typed(record(json!({"a": "u8"}))), &typed(record(json!({"a": ["u8", 1]})))).is_identity());
}

#[test]
fn nan_survives_between_types_but_is_not_json() {
    let (from, to) = (typed(record(json!({"v": "f32", "x": "bool"}))), typed(record(json!({"v": "f64"}))));
    let wide = convert(&from, &to, postcard::to_stdvec(&(f32::NAN, true)).unwrap()).unwrap();
    assert!(postcard::from_bytes::<f64>(&wide).unwrap().is_nan());
    assert_eq!(convert(&to, &Format::Json, wide).unwrap_err(), "field `v`: is NaN, which JSON and CSV cannot hold");
}

#[test]
fn malformed_postcard_is_rejected() {
    let huge = b"\xff\xff\xff\xff\xff\xff\xff\xff\x7f";
    for (kind, bytes, cause) in [
        (json!("u8"), &b"\x01\x02"[..], "left over"),
        (json!("string"), huge, "ends too soon"),
        (json!("string"), b"\x01\xff", "UTF-8"),
        (json!("u16"), b"\xff\xff\x7f", "out of range"),
        (json!("json"), b"\x01{", "not valid JSON"),
        (json!({"list": record(json!({}))}), huge, "empty items"),
    ] {
        let format = typed(kind);
        assert!(convert(&format, &Format::Json, bytes).unwrap_err().contains(cause), "{format}");
        let scanned = Scanner::new(&format, &[], None).scan(bytes, &mut Vec::new());
        assert!(scanned.unwrap_err().to_string().contains(cause), "{format}");
    }
}

#[test]
fn compatibility_is_weaker_than_lossless_upgrade() {
    let verdicts = |from: Value, to: Value| {
        let (from, to) = (schema(from), schema(to));
        (check_fit(&from, &to).is_ok(), check_upgrade(&from, &to).is_ok())
    };
    assert_eq!(verdicts(json!("u32"), json!("f64")), (true, true));
    assert_eq!(verdicts(json!("u64"), json!("f64")), (true, false));
    assert_eq!(verdicts(json!("i32"), json!("u64")), (true, false));
    assert_eq!(verdicts(json!({"option": "u8"}), json!("u8")), (true, false));
    assert_eq!(verdicts(json!("f64"), json!("i64")), (false, false));
    assert_eq!(verdicts(choice(json!([{"name": "X"}, {"name": "Y"}])), choice(json!([{"name": "X"}]))), (true, false));
    let reasons = check_fit(&schema(record(json!({"a": "string"}))), &schema(record(json!({"a": "u8", "b": "u8"}))));
    let expected = ["field `a`: string cannot be read as u8", "field `b`: is not in Row { a }, and has no default"];
    assert_eq!(reasons.unwrap_err(), expected);
}

#[test]
fn schemas_are_validated_and_saved() {
    let verdict = |json: Value| serde_json::from_value::<Schema>(json).unwrap().validate();
    let nested = |depth| (0..depth).fold(json!("u8"), |inner, _| json!({"list": inner}));
    assert_eq!(verdict(nested(32)), Ok(()));
    assert_eq!(verdict(nested(33)).unwrap_err(), "types nest more than 32 deep");
    assert_eq!(verdict(choice(json!([{"name": "X"}, {"name": "X"}]))).unwrap_err(), "Mode has two variants named `X`");
    assert!(
        verdict(record(json!({"a": ["u8", null]}))).unwrap_err().starts_with("field `a`: its default does not fit")
    );

    let format = typed(record(json!({"a": ["json", null], "b": {"list": "json"}, "c": ["f64", 0.1]})));
    assert_eq!(format.to_string(), "Row { a: json, b: list<json>, c: f64 }");
    assert_eq!(postcard::from_bytes::<Format>(&postcard::to_stdvec(&format).unwrap()).unwrap(), format);
    assert_eq!(serde_json::from_value::<Format>(json!(format)).unwrap(), format);
    assert_eq!(seen_as(&Format::Json, &format, r#"{"b":[]}"#).unwrap(), r#"{"a":null,"b":[],"c":0.1}"#);
}
