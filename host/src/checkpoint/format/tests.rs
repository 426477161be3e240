use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::v1::identity::{format_identity, parse_identity};
use super::{decode_segment, v2};
use crate::checkpoint::Scope;
use crate::checkpoint::entry::Entry;
use crate::checkpoint::manifest::OperatorRole::{self, FileSink, OtherSink, Source, Step, Window};
use crate::checkpoint::manifest::{CheckpointManifest, OperatorSnapshot, Progress, RetiredSink, SegmentHandle};
use crate::checkpoint::operator_identity::OperatorIdentity;
use crate::formats::{CollectionKind, CollectionType, Enum, Field, Format, Schema, Struct, Variant};
use crate::plan::{KeyOrigin, WindowKind};

/// Returns one identity of each kind, with the text that release 8d1f2b7 stores for it. `name` is used wherever any
/// string is valid.
fn list_v1_identities(name: &str, micros: i64) -> Vec<(OperatorRole, String, OperatorIdentity)> {
    let new = OperatorIdentity::new;
    let path = format!("/{name}");
    let with_path = |type_name| new(type_name).with_property("path", &path);
    let key = || BTreeSet::from([KeyOrigin::Field(name.to_owned())]);
    let window = |kind| OperatorIdentity::for_window(kind).with_key_origins(key());
    let duration = humantime::format_duration(std::time::Duration::from_micros(micros as u64));
    let http = new("http").with_property("origin", "https://[::1]:8");
    let postgres = new("postgres").with_property("table", name).with_property("database", "postgres://h:5432/d");
    let all_origins = BTreeSet::from([KeyOrigin::Message, KeyOrigin::Function, KeyOrigin::Field("id".to_owned())]);
    let sliding = window(WindowKind::Sliding { size: micros, slide: 1000 });
    let session = window(WindowKind::Session { gap: micros });
    let union_text = "a process step keyed by a function or id or the message's key";
    vec![
        (Source, format!("the file {path}"), with_path("file")),
        (Source, "stdin".into(), new("stdin")),
        (Source, "a socket".into(), new("socket")),
        (Source, "HTTP requests".into(), new("http")),
        (Source, "stdin, in in Kafka".into(), new("kafka").with_properties("topic", ["stdin", "in"])),
        (FileSink, format!("the file {path}"), with_path("file")),
        (FileSink, format!("the file {path} as csv"), with_path("file").with_property("format", "csv")),
        (FileSink, format!("the parts of {path}"), with_path("rolling_file")),
        (FileSink, format!("the parts of {path} as text"), with_path("rolling_file").with_property("format", "text")),
        (FileSink, "nowhere".into(), new("discard")),
        (OtherSink, "stdout".into(), new("stdout")),
        (OtherSink, path.clone(), with_path("pipe")),
        (OtherSink, "nowhere in Kafka".into(), new("kafka").with_property("topic", "nowhere")),
        (OtherSink, "https://[::1]:8".into(), http.clone()),
        (OtherSink, "https://[::1]:8 (path 0123abcd)".into(), http.with_property("path_hash", "0123abcd")),
        (OtherSink, format!("the table {name} in postgres://h:5432/d"), postgres),
        (OtherSink, format!("the BigQuery table {name}"), new("bigquery").with_property("table", name)),
        (Step, "a convert step".into(), new("convert")),
        (Step, "a lookup step".into(), new("lookup")),
        (Step, "next-record feedback".into(), new("next_record_feedback")),
        (Step, format!("eventual feedback to `{name}`"), new("eventual_feedback").with_property("to", name)),
        (Step, "a process step with no key".into(), new("process").with_key_origins(BTreeSet::new())),
        (Step, format!("a process step keyed by {name}"), new("process").with_key_origins(key())),
        (Step, union_text.into(), new("process").with_key_origins(all_origins)),
        (Window, format!("windows of {duration} every 1ms, keyed by {name}"), sliding),
        (Window, format!("sessions with a gap of {duration}, keyed by {name}"), session),
        (Window, format!("windows of 3 records, keyed by {name}"), window(WindowKind::Count(3))),
    ]
}

/// Parses `text` and resolves it against a job whose node has `job_identity`.
fn migrate_identity(role: OperatorRole, text: &str, job_identity: &OperatorIdentity) -> OperatorIdentity {
    let mut manifest = CheckpointManifest { has_v1_identities: true, ..CheckpointManifest::default() };
    manifest.nodes.insert("node".to_owned(), OperatorSnapshot::new(role, parse_identity(role, text).unwrap()));
    manifest.resolve_v1_identities(&[("node", job_identity.clone())]);
    manifest.nodes["node"].identity.clone()
}

#[test]
fn unambiguous_v1_identities_parse_exactly() {
    for name in ["id", "the file x in Kafka", "this or that", "a, keyed by `b` as c", "t in postgres://x"] {
        for (role, text, expected) in list_v1_identities(name, 90_000_000) {
            assert_eq!(parse_identity(role, &text).unwrap(), expected, "{text}");
        }
    }
}

#[test]
fn random_v1_identities_match_only_their_own_operator() {
    let words = "a|z|é| or | as csv| as |, | in Kafka| in postgres://|the file |a function|with no key|`| records|\n";
    let words: Vec<_> = words.split('|').collect();
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let name: String = (0..random.usize(1..5)).map(|_| words[random.usize(..words.len())]).collect();
        let micros = random.i64(1..1 << 55) >> random.u32(..50) | 1;
        let other_identities = list_v1_identities(&format!("{name}2"), micros);
        for ((role, text, expected), (_, other_text, other)) in
            list_v1_identities(&name, micros).into_iter().zip(other_identities)
        {
            assert_eq!(format_identity(&expected).as_ref(), Some(&text), "seed {seed}");
            assert_eq!(migrate_identity(role, &text, &expected), expected, "seed {seed}");
            assert_eq!(migrate_identity(role, &text, &other) == other, text == other_text, "seed {seed}: {text}");
        }
    }
}

#[test]
fn unknown_v1_identity_is_an_error() {
    for (role, text) in [(Source, "a queue"), (OtherSink, "x"), (Step, "a join step"), (Window, "windows of 1s")] {
        assert!(parse_identity(role, text).unwrap_err().to_string().contains(text));
    }
}

fn create_manifest() -> CheckpointManifest {
    let variants = vec![Variant { name: "V".into(), schema: Some(Schema::List(Box::new(Schema::Timestamp))) }];
    let schema = Schema::Option(Box::new(Schema::Enum(Enum { name: "E".into(), variants })));
    let field = Field { name: "f".into(), schema, default: Some(serde_json::Value::Null), time_parsers: Vec::new() };
    let identity = OperatorIdentity::new("t").with_property("p", 1);
    let snapshot = OperatorSnapshot {
        state_format: Some(Format::Typed(Arc::new(Schema::Struct(Struct { name: "S".into(), fields: vec![field] })))),
        broadcast_format: Some(Format::Json),
        collections: [CollectionKind::Map, CollectionKind::Set, CollectionKind::List]
            .map(|kind| CollectionType { name: "c".into(), kind, key: Arc::new(Schema::I64), value: Format::Text })
            .into(),
        retained_count: 9,
        parts: BTreeMap::from([("q".to_owned(), vec![8])]),
        ..OperatorSnapshot::new(Window, identity.with_key_origins([KeyOrigin::Field("k".into())].into()))
    };
    CheckpointManifest {
        claim_token: 4,
        progress: Progress::Stopped,
        job_digest: "d".into(),
        nodes: BTreeMap::from([("n".to_owned(), snapshot)]),
        segments: vec![SegmentHandle { number: 5, part: 1, byte_count: 6, checksum: 7 }],
        ..CheckpointManifest::new("r".into(), 3)
    }
}

#[test]
fn v2_manifest_bytes_are_frozen() {
    let expected: [&[u8]; 6] = [
        b"\x01r\x03\x04\x01\x01d\x01\x01n\x02",
        b"\x01t\x01\x01p\x011\x01\x01\x02\x01k",
        b"\x01\x04\x12\x01S\x01\x01f\x0f\x13\x01E\x01\x01V\x01\x10\x0d\x01\x04null",
        b"\x03\x01c\x00\x04\x08\x01\x01c\x01\x04\x08\x01\x01c\x02\x04\x08\x01",
        b"\x01\x02\x09\x01\x01q\x01\x08",
        b"\x01\x05\x01\x06\x07\x00\x00",
    ];
    assert_eq!(create_manifest().encode().unwrap()[12..], expected.concat());
}

#[test]
fn v2_manifest_round_trips() {
    let mut manifest = create_manifest();
    for (role, text, identity) in list_v1_identities("id", 1) {
        manifest.nodes.insert(text, OperatorSnapshot::new(role, identity));
    }
    manifest.retired_sinks.push(RetiredSink { snapshot: manifest.nodes["n"].clone(), has_ended_cleanly: true });
    manifest.replay_counts.insert([1; 16], 2);
    assert_eq!(CheckpointManifest::decode(&manifest.encode().unwrap()).unwrap(), manifest);
}

fn encode_test_segment() -> (Vec<u8>, u32) {
    let mut block = v2::Block::default();
    block.push(&Entry::from_value(b"a", 7, Some(b"v")));
    block.push(&Entry::from_value(b"b", 0, None));
    block.push(&Entry { key: b"c", scope: Scope::Collection(b"m"), last_access: 0, value: None });
    block.push(&Entry { key: b"c", scope: Scope::Entry(b"m", b"e"), last_access: 0, value: Some(b"") });
    v2::encode_segment(BTreeMap::from([("n".to_owned(), vec![block])])).unwrap()
}

#[test]
fn v2_segment_round_trips_and_detects_any_corrupt_byte() {
    let (object, checksum) = encode_test_segment();
    assert!(object[16..].starts_with(b"\x01\x01n\x00\x80\x08\x1d"));
    assert!(
        object
            .ends_with(b"\x01a\x00\x0e\x01\x01v\x01b\x00\x00\x00\x01c\x01\x01m\x00\x00\x01c\x02\x01m\x01e\x00\x01\x00")
    );
    let mut entries = Vec::new();
    let result = decode_segment(&object, checksum, &mut |node, entry| {
        entries.push(format!("{node} {:?} {:?} {} {:?}", entry.key, entry.scope, entry.last_access, entry.value));
        Ok(())
    });
    result.unwrap();
    assert_eq!(
        entries,
        [
            "n [97] Value 7 Some([118])",
            "n [98] Value 0 None",
            "n [99] Collection([109]) 0 None",
            "n [99] Entry([109], [101]) 0 Some([])"
        ]
    );
    for index in 0..object.len() {
        let mut corrupt = object.clone();
        corrupt[index] ^= 3;
        assert!(decode_segment(&corrupt, checksum, &mut |_, _| Ok(())).is_err(), "byte {index}");
        assert!(decode_segment(&object[..index], checksum, &mut |_, _| Ok(())).is_err(), "length {index}");
    }
}

#[test]
fn newer_format_is_rejected() {
    let (mut manifest, (mut segment, checksum)) = (create_manifest().encode().unwrap(), encode_test_segment());
    (manifest[4], segment[4]) = (3, 3);
    let expected = "it has the newer format 3, and this Eddy reads up to format 2; upgrade Eddy";
    assert_eq!(CheckpointManifest::decode(&manifest).unwrap_err().to_string(), expected);
    assert_eq!(decode_segment(&segment, checksum, &mut |_, _| Ok(())).unwrap_err().to_string(), expected);
}

/// Returns the number of manifests under `directory`.
fn check_v1_fixtures(directory: &Path) -> usize {
    let manifest_bytes = std::fs::read(directory.join("head")).ok();
    if let Some(bytes) = &manifest_bytes {
        let mut manifest = CheckpointManifest::decode(bytes).unwrap();
        manifest.has_v1_identities = false;
        assert_eq!(CheckpointManifest::decode(&manifest.encode().unwrap()).unwrap(), manifest);
        for segment in &manifest.segments {
            let object = std::fs::read(directory.join(segment.format_object_name())).unwrap();
            decode_segment(&object, segment.checksum, &mut |_, _| Ok(())).unwrap();
        }
    }
    let children = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let nested_count: usize = children.filter(|path| path.is_dir()).map(|path| check_v1_fixtures(&path)).sum();
    nested_count + usize::from(manifest_bytes.is_some())
}

#[test]
fn every_v1_fixture_decodes_and_converts_to_v2() {
    assert!(check_v1_fixtures(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/suite/stored/format-1")) >= 21);
}
