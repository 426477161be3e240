//! Any bytes as JSON, as a CSV row and as a plugin's typed value, under any schema that a manifest can hold.

use std::sync::Arc;

use eddy_host::formats::{Converter, CsvLayout, CsvWriter, FieldPath, Format, Scanner, Schema, check_upgrade};

const OLD: &str = r#"{"struct":{"name":"Old","fields":[
{"name":"id","type":"string"},{"name":"n","type":"i16"},{"name":"v","type":"f32","default":1},
{"name":"at","type":{"option":"timestamp"}},{"name":"b","type":"bytes"},{"name":"j","type":"json"},
{"name":"l","type":{"list":{"map":{"enum":{"name":"E","variants":[{"name":"A"},{"name":"B","type":"bool"}]}}}}}]}}"#;
const NEW: &str = r#"{"struct":{"name":"New","fields":[
{"name":"v","type":{"option":"f64"}},{"name":"n","type":"i64"},{"name":"id","type":"string"},
{"name":"more","type":{"list":"u8"},"default":[1]}]}}"#;
const JSON: &str = r#"{"n":-3,"id":"a\né","v":1.5e3,"at":"2024-05-31T12:00:00Z","b":"AP8=","j":{"x":[null]},"l":[{"k":"A","m":{"B":true}}]}"#;

/// A seed is two schemas and a value, with a zero byte after each schema.
pub fn seeds() -> Vec<Vec<u8>> {
    let postcard = convert(&Format::Json, &Format::Typed(schema(OLD.as_bytes()).unwrap()), JSON.as_bytes()).unwrap();
    let row = b"\"a;\"\"\";1.234;-1,5;2024-05-31;AP8=;x;[]";
    [JSON.as_bytes(), &postcard, row].map(|value| [OLD.as_bytes(), NEW.as_bytes(), value].join(&0)).into()
}

fn schema(json: &[u8]) -> Option<Arc<Schema>> {
    serde_json::from_slice::<Schema>(json).ok().filter(|schema| schema.validate().is_ok()).map(Arc::new)
}

fn convert(from: &Format, to: &Format, value: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    Converter::new(from, to).convert(value, &mut out).ok().map(|()| out)
}

/// True if some format took the value.
pub fn check(data: &[u8]) -> bool {
    let mut parts = data.splitn(3, |&byte| byte == 0);
    let (Some(old), Some(new), Some(value)) =
        (parts.next().and_then(schema), parts.next().and_then(schema), parts.next())
    else {
        return false;
    };
    let columns: Vec<_> = ["id", "n", "v", "at", "b", "j", "l"].map(str::to_owned).into();
    let csv =
        Format::Csv(Arc::new(CsvLayout { separator: b';', decimals: Vec::new(), ..CsvLayout::new(columns.clone()) }));
    let (typed, upgraded) = (Format::Typed(old.clone()), Format::Typed(new.clone()));
    let paths = ["id", "j.x", "at"].map(FieldPath::parse);
    let mut is_taken = false;
    for format in [Format::Json, csv, typed.clone()] {
        let mut view = Vec::new();
        let mut scanner = Scanner::new(&format, &paths, Some(&old));
        // By the third time it has a template.
        (0..2).for_each(|_| _ = scanner.scan(value, &mut Vec::new()));
        let Ok(is_viewed) = scanner.scan(value, &mut view) else { continue };
        assert_eq!(is_viewed.then_some(&view), convert(&format, &typed, value).as_ref(), "a view is a conversion");
        _ = CsvWriter::new(&format, &columns, b',').write(value, &mut Vec::new());
        if !is_viewed {
            continue;
        }
        is_taken = true;
        assert!(Scanner::new(&typed, &paths, None).scan(&view, &mut Vec::new()).is_ok(), "a view is well formed");
        let is_upgraded = convert(&typed, &upgraded, &view).is_some();
        assert!(is_upgraded || check_upgrade(&old, &new).is_err(), "an upgrade that was allowed must work");
        if let Some(json) = convert(&typed, &Format::Json, &view) {
            assert!(!json.contains(&b'\n') && !json.contains(&b'\r'));
            serde_json::from_slice::<serde::de::IgnoredAny>(&json).expect("printed JSON is valid");
        }
    }
    is_taken
}
