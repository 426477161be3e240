//! The librdkafka properties that a job passes through. None may undo a guarantee, load code or run a command, and
//! those that name a file are confined like any other path.

use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use serde_json::{Map, Value};

use crate::connectors::api::context::ConfigContext;
use crate::io::secrets::Secret;

/// The reason that a job may not set some properties, and the prefixes of their names.
const FORBIDDEN: &[(&str, &[&str])] = &[
    ("use `brokers`", &["bootstrap.servers", "metadata.broker.list"]),
    ("use `tls` and `sasl`", &["security.protocol", "sasl.mechanism", "sasl.username", "sasl.password"]),
    ("use `tls`", &["ssl.ca.", "ssl.certificate.", "ssl.key.location", "ssl.key.pem"]),
    ("use `group`", &["group.id"]),
    ("use `start` and `on_lost_offsets`", &["auto.offset.reset"]),
    ("use `guarantee`", &["transactional.id", "enable.idempotence", "acks", "request.required.acks"]),
    ("use `sasl.oauth2`", &["sasl.oauthbearer."]),
    ("Kerberos is not supported", &["sasl.", "enable.sasl.", "https."]),
    ("a job may not load code", &["plugin.", "ssl.engine.", "ssl.providers"]),
    (
        "Eddy depends on its value",
        &[
            "auto.commit.",
            "delivery.report.",
            "enable.auto.",
            "enable.partition.eof",
            "enabled_events",
            "internal.",
            "isolation.level",
            "log.queue",
            "offset.store.",
            "queue.buffering.max.kbytes",
            "queue.buffering.max.messages",
            "statistics.",
            "test.",
        ],
    ),
];

/// Each alias, with the name that Eddy's own defaults use.
const ALIASES: &[(&str, &str)] = &[
    ("queue.buffering.max.ms", "linger.ms"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("compression.codec", "compression.type"),
];

pub fn read_properties(config_context: &mut ConfigContext, table: Map<String, Value>) -> Vec<(String, Secret)> {
    let mut properties = Vec::new();
    table.into_iter().for_each(|(name, value)| read_property(config_context, &name, value, &mut properties));
    properties
}

fn read_property(config_context: &mut ConfigContext, name: &str, value: Value, properties: &mut Vec<(String, Secret)>) {
    let field = format!("properties.{name}");
    let is_secret = |table: &Map<String, Value>| table.contains_key("secret") || table.contains_key("file");
    let value = match value {
        // TOML reads `linger.ms = 5` as a table.
        Value::Object(table) if !is_secret(&table) => {
            return (table.into_iter())
                .for_each(|(rest, value)| read_property(config_context, &format!("{name}.{rest}"), value, properties));
        }
        value => value,
    };
    // librdkafka takes a topic's properties with this prefix too.
    let unprefixed_name = name.trim_start_matches("topic.");
    if let Some((reason, _)) =
        FORBIDDEN.iter().find(|(_, prefixes)| prefixes.iter().any(|prefix| unprefixed_name.starts_with(prefix)))
    {
        config_context.add_error(&field, format!("this property cannot be set: {reason}"));
        return;
    }
    let is_path = name.ends_with(".location");
    let value = match value {
        Value::String(path) if is_path => {
            Some(Secret::Text(config_context.path(&field, Path::new(&path)).display().to_string()))
        }
        _ if is_path => None,
        Value::String(text) => Some(Secret::Text(text)),
        Value::Bool(_) | Value::Number(_) => Some(Secret::Text(value.to_string())),
        _ if name.ends_with(".password") => {
            serde_json::from_value(value).ok().map(|secret_setting| config_context.secret(&field, secret_setting))
        }
        _ => None,
    };
    let Some(value) = value else {
        config_context
            .add_error(&field, if is_path { "expected a path" } else { "expected text, a number or a boolean" });
        return;
    };
    let sample = if let Secret::Text(text) = &value { text } else { "" };
    match ClientConfig::new().set(name, sample).create_native_config() {
        Ok(_) => {
            let name =
                ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, canonical_name)| canonical_name);
            properties.push((name.to_owned(), value));
        }
        Err(KafkaError::ClientConfig(_, cause, ..)) => _ = config_context.add_error(&field, cause.trim()),
        Err(_) => _ = config_context.add_error(&field, "this contains a NUL byte"),
    }
}
