//! The settings that map a record's fields to columns.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::connectors::api::context::ConfigContext;
use crate::connectors::time_parsers::UpstreamTimeParsers;

#[derive(Deserialize, JsonSchema)]
pub struct MappingSettings {
    /// What to do with a field for which the table has no column.
    #[serde(default)]
    unknown_fields: UnknownFields,
    /// How to read a time that is not RFC 3339: "unix-s", "unix-ms", "unix-us", "unix-ns", or a pattern such as
    /// "%d/%m/%Y %H:%M".
    time_format: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum UnknownFields {
    /// The row is an error record.
    #[default]
    Reject,
    /// The field is dropped.
    Ignore,
}

/// How fields become cells.
#[derive(Clone)]
pub struct Mapping {
    pub(super) unknown_fields: UnknownFields,
    pub(super) time_parsers: UpstreamTimeParsers,
}

impl MappingSettings {
    pub fn check(self, config_context: &mut ConfigContext) -> Mapping {
        let time_parsers = UpstreamTimeParsers::new(config_context, self.time_format.as_deref());
        Mapping { unknown_fields: self.unknown_fields, time_parsers }
    }
}

pub(super) fn describe_unknown_field(field: &str) -> String {
    let field: String = field.escape_debug().take(100).collect();
    format!("the table has no column for the field `{field}` (`unknown_fields = \"ignore\"` drops such fields)")
}
