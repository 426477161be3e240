//! Format 1 stored each operator's identity as an English phrase. Every string in this file is stored data.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::checkpoint::manifest::OperatorRole;
use crate::checkpoint::operator_identity::OperatorIdentity;
use crate::plan::{KeyOrigin, WindowKind};

const MESSAGE_KEY: &str = "the message's key";
const FUNCTION_KEY: &str = "a function";

/// Where `text` is ambiguous, returns the likelier identity. `CheckpointManifest::resolve_v1_identities` corrects it.
pub fn parse_identity(role: OperatorRole, text: &str) -> Result<OperatorIdentity> {
    let identity = match role {
        OperatorRole::Source => parse_source(text),
        OperatorRole::FileSink | OperatorRole::OtherSink => parse_sink(text),
        OperatorRole::Step => parse_step(text),
        OperatorRole::Window => parse_window(text),
    };
    let identity = identity.filter(|identity| format_identity(identity).as_deref() == Some(text));
    identity.with_context(|| format!("cannot migrate the format 1 operator identity {text:?}, of role {role:?}"))
}

fn parse_source(text: &str) -> Option<OperatorIdentity> {
    if let Some(path) = text.strip_prefix("the file ") {
        return Some(OperatorIdentity::new("file").with_property("path", path));
    }
    match text {
        "stdin" => Some(OperatorIdentity::new("stdin")),
        "a socket" => Some(OperatorIdentity::new("socket")),
        "HTTP requests" => Some(OperatorIdentity::new("http")),
        _ => Some(OperatorIdentity::new("kafka").with_properties("topic", text.strip_suffix(" in Kafka")?.split(", "))),
    }
}

fn parse_sink(text: &str) -> Option<OperatorIdentity> {
    for (prefix, type_name) in [("the file ", "file"), ("the parts of ", "rolling_file")] {
        if let Some(rest) = text.strip_prefix(prefix) {
            let suffix = rest.rsplit_once(" as ").filter(|(_, format)| ["jsonl", "csv", "text"].contains(format));
            let (path, format) = suffix.map_or((rest, None), |(path, format)| (path, Some(format)));
            return Some(
                OperatorIdentity::new(type_name).with_property("path", path).with_properties("format", format),
            );
        }
    }
    if let Some(table) = text.strip_prefix("the BigQuery table ") {
        return Some(OperatorIdentity::new("bigquery").with_property("table", table));
    }
    if let Some(rest) = text.strip_prefix("the table ") {
        let (table, address) = rest.rsplit_once(" in postgres://")?;
        let identity = OperatorIdentity::new("postgres").with_property("table", table);
        return Some(identity.with_property("database", format!("postgres://{address}")));
    }
    if text.starts_with("http://") || text.starts_with("https://") {
        let suffix = text.strip_suffix(')').and_then(|rest| rest.split_once(" (path "));
        let (origin, path_hash) = suffix.map_or((text, None), |(origin, hash)| (origin, Some(hash)));
        return Some(
            OperatorIdentity::new("http").with_property("origin", origin).with_properties("path_hash", path_hash),
        );
    }
    match text {
        "stdout" => Some(OperatorIdentity::new("stdout")),
        "nowhere" => Some(OperatorIdentity::new("discard")),
        _ if text.starts_with('/') => Some(OperatorIdentity::new("pipe").with_property("path", text)),
        _ => Some(OperatorIdentity::new("kafka").with_property("topic", text.strip_suffix(" in Kafka")?)),
    }
}

fn parse_step(text: &str) -> Option<OperatorIdentity> {
    if let Some(key_clause) = text.strip_prefix("a process step ") {
        return Some(OperatorIdentity::new("process").with_key_origins(parse_key_clause(key_clause)?));
    }
    match text {
        "a convert step" => Some(OperatorIdentity::new("convert")),
        "a lookup step" => Some(OperatorIdentity::new("lookup")),
        "next-record feedback" => Some(OperatorIdentity::new("next_record_feedback")),
        _ => {
            let target = text.strip_prefix("eventual feedback to `")?.strip_suffix('`')?;
            Some(OperatorIdentity::new("eventual_feedback").with_property("to", target))
        }
    }
}

fn parse_window(text: &str) -> Option<OperatorIdentity> {
    let parse_micros = |text| i64::try_from(humantime::parse_duration(text).ok()?.as_micros()).ok();
    let (assigner, key_clause) = text.split_once(", ")?;
    let kind = if let Some(gap) = assigner.strip_prefix("sessions with a gap of ") {
        WindowKind::Session { gap: parse_micros(gap)? }
    } else if let Some(count) = assigner.strip_suffix(" records") {
        WindowKind::Count(count.strip_prefix("windows of ")?.parse().ok()?)
    } else {
        let (size, slide) = assigner.strip_prefix("windows of ")?.split_once(" every ")?;
        WindowKind::Sliding { size: parse_micros(size)?, slide: parse_micros(slide)? }
    };
    Some(OperatorIdentity::for_window(kind).with_key_origins(parse_key_clause(key_clause)?))
}

fn parse_key_clause(text: &str) -> Option<BTreeSet<KeyOrigin>> {
    if text == "with no key" {
        return Some(BTreeSet::new());
    }
    let list = text.strip_prefix("keyed by ")?;
    let parse_origin = |name: &str| match name {
        MESSAGE_KEY => KeyOrigin::Message,
        FUNCTION_KEY => KeyOrigin::Function,
        field => KeyOrigin::Field(field.to_owned()),
    };
    let origins = list.split(" or ").map(parse_origin).collect();
    // A list is sorted, so any other text has " or " inside a field name.
    Some(if format_key_origins(&origins) == list { origins } else { BTreeSet::from([parse_origin(list)]) })
}

/// Returns the text that format 1 has for `identity`, or `None` if it has none.
pub fn format_identity(identity: &OperatorIdentity) -> Option<String> {
    let values: Vec<_> = identity.properties.iter().map(|(_, value)| value.as_str()).collect();
    let format_micros = |text: &str| Some(humantime::format_duration(Duration::from_micros(text.parse().ok()?)));
    let key_clause = identity.key_origins.as_ref().map(|origins| match origins.is_empty() {
        true => "with no key".to_owned(),
        false => format!("keyed by {}", format_key_origins(origins)),
    });
    Some(match (identity.type_name.as_str(), &values[..]) {
        ("file", [path]) => format!("the file {path}"),
        ("file", [path, format]) => format!("the file {path} as {format}"),
        ("rolling_file", [path]) => format!("the parts of {path}"),
        ("rolling_file", [path, format]) => format!("the parts of {path} as {format}"),
        (name @ ("stdin" | "stdout"), []) => name.to_owned(),
        ("pipe", [path]) => path.to_string(),
        ("discard", []) => "nowhere".to_owned(),
        ("socket", []) => "a socket".to_owned(),
        ("http", []) => "HTTP requests".to_owned(),
        ("http", [origin]) => origin.to_string(),
        ("http", [origin, path_hash]) => format!("{origin} (path {path_hash})"),
        ("kafka", topics) => format!("{} in Kafka", topics.join(", ")),
        ("postgres", [table, database]) => format!("the table {table} in {database}"),
        ("bigquery", [table]) => format!("the BigQuery table {table}"),
        (name @ ("convert" | "lookup"), []) => format!("a {name} step"),
        ("process", []) => format!("a process step {}", key_clause?),
        ("window", ["sliding", size, slide]) => {
            format!("windows of {} every {}, {}", format_micros(size)?, format_micros(slide)?, key_clause?)
        }
        ("window", ["session", gap]) => format!("sessions with a gap of {}, {}", format_micros(gap)?, key_clause?),
        ("window", ["count", count]) => format!("windows of {count} records, {}", key_clause?),
        ("next_record_feedback", []) => "next-record feedback".to_owned(),
        ("eventual_feedback", [target]) => format!("eventual feedback to `{target}`"),
        _ => return None,
    })
}

/// The names of a cluster's internal topics also include a hash of this text.
pub fn format_key_origins(origins: &BTreeSet<KeyOrigin>) -> String {
    let names = origins.iter().map(|origin| match origin {
        KeyOrigin::Message => MESSAGE_KEY,
        KeyOrigin::Function => FUNCTION_KEY,
        KeyOrigin::Field(field) => field.as_str(),
    });
    Vec::from_iter(BTreeSet::from_iter(names)).join(" or ")
}
