//! The functions `annotate` and `add_page`, whose outputs the host merges into their input records.

use eddy_host::formats::{Converter, FieldMerger, Format, Schema};
use serde_json::{Map, Value, json};

use super::lookups::start_service;
use super::{Language, RUST, assert_causes, job, step};

pub(super) fn undeclared_fields_keep_their_text(language: Language) {
    let lookup = format!("key = 'id'\nhttp.url = '{}'", start_service());
    let steps = step("last", "convert", "page", "annotate", "") + &step("page", "lookup", "in", "add_page", &lookup);
    let dir = job(language, "", &steps);
    let kept = r#""big":1.10000000000000000000e+400,"\u00e9" : {"n": [1, "\/"]}"#;
    let input = format!(
        "{{\"label\":7,\"n\":2,{kept},\"id\":\"third\"}}\n{{\"id\":\"second\",\"n\":1,\"next\":[],\"next\":0}}\n"
    );
    dir.write("in.jsonl", input).eddy("run job.toml").ok();
    assert_causes(&dir, &[]);
    let create_copy = |n| format!(r#"{{"label":"水","n":{n},{kept},"id":"third","next":null,"note":"third"}}"#);
    let last = r#"{"id":"second","n":0,"next":"third","label":"second","note":"second"}"#;
    assert_eq!(dir.read("out.jsonl"), format!("{}\n{}\n{last}\n", create_copy(0), create_copy(1)));
}

#[test]
fn csv_and_typed_records_keep_their_fields() {
    let schema = "schema = { zip = 'text', id = 'text', n = 'bigint', price = 'decimal(6,2)' }";
    for (source, price) in [("format = 'csv'".to_owned(), "\"1.5\""), (format!("format = 'csv'\n{schema}"), "1.50")] {
        let dir = job(RUST, &source, &step("last", "convert", "in", "annotate", "key = 'zip'"));
        dir.write("in.jsonl", "zip,id,n,price\n007,error,1,2\n007,panic,1,2\n007,a,1,1.5\n").eddy("run job.toml").ok();
        assert_causes(&dir, &["refused 1", "gave up at 1"]);
        assert_eq!(
            dir.read("out.jsonl"),
            format!("{{\"zip\":\"007\",\"id\":\"a\",\"n\":0,\"price\":{price},\"note\":\"a\"}}\n")
        );
    }
}

#[test]
fn merged_output_past_the_limit_fails_only_its_record() {
    let dir = job(RUST, "", &step("last", "convert", "in", "annotate", ""));
    let input = format!("{{\"id\":\"a\",\"n\":600,\"text\":\"{}\"}}\n{{\"id\":\"b\",\"n\":1}}\n", "x".repeat(1 << 18));
    dir.write("in.jsonl", input).eddy("run job.toml").ok();
    assert_causes(&dir, &["exceed 128 MiB"]);
    assert_eq!(dir.json("out.jsonl"), [json!({ "id": "b", "n": 0, "note": "b" })]);
}

#[test]
fn check_and_plugin_run_account_for_kept_fields() {
    let steps = step("notes", "convert", "in", "annotate", "") + &step("last", "convert", "notes", "misbehave", "");
    let dir = job(RUST, "", &steps);
    dir.write("in.jsonl", "").eddy("check job.toml").ok();
    dir.eddy("check job.toml --set steps.last.function=p.get_numeric_note")
        .run()
        .exits(2)
        .says("string cannot be read as f64");
    let command = dir.eddy("plugin run").arg(crate::harness::repo().join("tests/plugins/conformance")).arg("annotate");
    let printed = command.feed("{\"x\":1.0,\"id\":\"a\",\"n\":1}\n").ok().stdout;
    assert_eq!(printed, "{\"x\":1.0,\"id\":\"a\",\"n\":0,\"note\":\"a\"}\n");
}

#[test]
fn merge_matches_map_insertion() {
    let names = ["", "a", "b", "\"", "é", "c\n"];
    let (mut random, mut merger) = (fastrand::Rng::with_seed(1), FieldMerger::default());
    for _ in 0..500 {
        let [mut record, output] = [(); 2].map(|()| {
            let create_member = |random: &mut fastrand::Rng| {
                let values = [json!(null), json!(random.i32(..)), json!({ "a": ["}"] })];
                (random.choice(names).unwrap().to_owned(), random.choice(values).unwrap())
            };
            (0..random.usize(..5)).map(|_| create_member(&mut random)).collect::<Map<_, _>>()
        });
        let fields: Vec<_> = output.keys().map(|name| json!({ "name": name, "type": "json" })).collect();
        let schema: Schema = serde_json::from_value(json!({ "struct": { "name": "", "fields": fields } })).unwrap();
        let Schema::Struct(output_type) = &schema else { unreachable!() };
        let (mut encoded, mut merged, record_text) = (Vec::new(), Vec::new(), json!(record).to_string());
        let mut converter = Converter::new(&Format::Json, &Format::Typed(schema.clone().into()));
        converter.convert(json!(output).to_string().as_bytes(), &mut encoded).unwrap();
        merger.merge_fields(Some((&Format::Json, record_text.as_bytes())), output_type, &encoded, &mut merged).unwrap();
        record.extend(output);
        assert_eq!(String::from_utf8(merged).unwrap(), Value::Object(record).to_string());
        assert!(merger.merge_fields(Some((&Format::Json, b"[]")), output_type, &encoded, &mut Vec::new()).is_err());
    }
}
