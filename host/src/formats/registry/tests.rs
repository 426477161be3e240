use serde::de::DeserializeOwned;

use super::*;

/// Asserts that the setting `T` accepts exactly the names in `expected`, each as `name` or `alias=name`, and that its
/// schema lists the names that are not aliases.
#[track_caller]
fn assert_accepted_names<T: DeserializeOwned + JsonSchema + fmt::Debug>(expected: &[&str]) {
    let accepted = ["jsonl", "ndjson", "json", "csv", "tsv", "text", "bytes", "array", "xml"].map(|name| {
        let format = format!("{:?}", serde_json::from_value::<T>(name.into()).ok()?);
        Some(if format == name { format } else { format!("{name}={format}") })
    });
    assert_eq!(accepted.into_iter().flatten().collect::<Vec<_>>(), expected);
    let schema = T::json_schema(&mut SchemaGenerator::default()).to_value();
    let listed: Vec<_> = schema["oneOf"].as_array().unwrap().iter().map(|choice| &choice["const"]).collect();
    assert_eq!(listed, expected.iter().filter(|name| !name.contains('=')).collect::<Vec<_>>());
}

#[test]
fn each_setting_accepts_its_released_names() {
    assert_accepted_names::<StreamFormat>(&["jsonl", "ndjson=jsonl", "json", "csv", "tsv=csv", "text"]);
    assert_accepted_names::<LineFormat>(&["jsonl", "ndjson=jsonl", "json=jsonl", "csv", "tsv=csv", "text"]);
    assert_accepted_names::<MessageFormat>(&["json", "text", "bytes"]);
    assert_accepted_names::<BodyFormat>(&["jsonl", "ndjson=jsonl", "array"]);
}

#[test]
fn extension_selects_the_format_under_any_compression() {
    for (path, expected) in [
        ("a.JSON", Some("jsonl")),
        ("a.tsv.gz", Some("csv")),
        ("a.log.zst", Some("text")),
        ("a.gz", None),
        ("a.xml", None),
    ] {
        assert_eq!(StreamFormat::from_path(Path::new(path)).map(StreamFormat::get_name), expected, "{path}");
    }
}

#[test]
fn names_and_extensions_are_unique() {
    let names = FORMATS.iter().flat_map(|format| format.aliases.iter().chain([&format.name]));
    let extensions = FORMATS.iter().flat_map(|format| format.extensions);
    for mut keys in [names.collect::<Vec<_>>(), extensions.collect()] {
        keys.sort_unstable();
        assert!(keys.windows(2).all(|pair| pair[0] != pair[1]), "{keys:?}");
    }
}
