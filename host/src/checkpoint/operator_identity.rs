//! What an operator's checkpointed state depends on.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use crate::config::JoinKind;
use crate::plan::{Join, JoinCondition, KeyOrigin, Window, WindowKind};

/// A snapshot is restored only into an operator with an equal identity. The type name and the properties are stored,
/// so they never change and hold no secret. The `Display` form is only for messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperatorIdentity {
    /// The type of connector or step.
    pub(super) type_name: String,
    /// Names and values, in order. A list repeats its name.
    pub(super) properties: Vec<(String, String)>,
    /// `None` unless the operator has keyed state.
    pub(super) key_origins: Option<BTreeSet<KeyOrigin>>,
}

impl OperatorIdentity {
    const SELECT_HASH: &str = "select_hash";

    pub fn new(type_name: &str) -> Self {
        Self { type_name: type_name.to_owned(), properties: Vec::new(), key_origins: None }
    }

    pub fn for_window(kind: WindowKind) -> Self {
        let with_assigner = |name| Self::new("window").with_property("assigner", name);
        match kind {
            WindowKind::Sliding { size, slide } => {
                with_assigner("sliding").with_property("size_micros", size).with_property("slide_micros", slide)
            }
            WindowKind::Months { size, slide } => {
                with_assigner("calendar").with_property("size_months", size).with_property("slide_months", slide)
            }
            WindowKind::Session { gap } => with_assigner("session").with_property("gap_micros", gap),
            WindowKind::Count(count) => with_assigner("count").with_property("record_count", count),
        }
    }

    /// Default settings add no property, as in checkpoints that predate them.
    pub fn for_window_step(Window { layout, select, top, .. }: &Window) -> Self {
        Self::for_window(layout.kind)
            .with_properties("zone", layout.zone.as_ref().and_then(|zone| zone.iana_name()))
            .with_properties("offset_micros", (layout.offset != 0).then_some(layout.offset))
            .with_properties("clock", layout.is_processing_time.then_some("processing-time"))
            .with_properties(Self::SELECT_HASH, select.as_ref().map(|select| &select.text_hash))
            .with_properties("top_limit", top.map(|top| top.limit))
    }

    /// Whether it is a window step whose accumulators are those of the built-in aggregates.
    pub fn has_select(&self) -> bool {
        self.properties.iter().any(|(name, _)| name == Self::SELECT_HASH)
    }

    /// The key origins are those of the left side.
    pub fn for_join(join: &Join) -> Self {
        let identity =
            Self::new("join").with_property("kind", if join.kind == JoinKind::Left { "left" } else { "inner" });
        let identity = match join.condition {
            JoinCondition::Interval { before, after } => {
                identity.with_property("before_micros", before).with_property("after_micros", after)
            }
            JoinCondition::AsOf => identity.with_property("as_of", true),
        };
        let right_keys = join.right.key_origins.iter().map(|origin| match origin {
            KeyOrigin::Message => "message".to_owned(),
            KeyOrigin::Function => "function".to_owned(),
            KeyOrigin::Field(path) => format!("field:{path}"),
        });
        identity
            .with_property("left_fields", join.left.row_type.format_shape())
            .with_property("right_fields", join.right.row_type.format_shape())
            .with_properties("right_key", right_keys)
            .with_key_origins(join.left.key_origins.clone())
    }

    pub fn get_type_name(&self) -> &str {
        &self.type_name
    }

    pub fn with_property(self, name: &str, value: impl ToString) -> Self {
        self.with_properties(name, [value])
    }

    /// Adds one property for each of `values`, which may be an `Option`.
    pub fn with_properties(mut self, name: &str, values: impl IntoIterator<Item: ToString>) -> Self {
        self.properties.extend(values.into_iter().map(|value| (name.to_owned(), value.to_string())));
        self
    }

    /// Returns its `path` property, if that is all that differs in `other`.
    pub fn find_moved_path(&self, other: &Self) -> Option<&std::path::Path> {
        let ([(name, path), rest @ ..], [(other_name, other_path), other_rest @ ..]) =
            (&self.properties[..], &other.properties[..])
        else {
            return None;
        };
        let is_rest_equal = (&self.type_name, name, rest) == (&other.type_name, other_name, other_rest);
        (is_rest_equal && name == "path" && path != other_path).then(|| path.as_ref())
    }

    pub fn with_key_origins(self, key_origins: BTreeSet<KeyOrigin>) -> Self {
        Self { key_origins: Some(key_origins), ..self }
    }
}

fn format_property((name, value): &(String, String)) -> String {
    match name.strip_suffix("_micros").zip(value.parse().ok()) {
        Some((name, micros)) => format!("{name} = {}", humantime::format_duration(Duration::from_micros(micros))),
        None => format!("{name} = {value}"),
    }
}

impl fmt::Display for OperatorIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key_origins {
            Some(_) => write!(f, "a {} step", self.type_name)?,
            None => f.write_str(&self.type_name)?,
        }
        if !self.properties.is_empty() {
            write!(f, " ({})", self.properties.iter().map(format_property).collect::<Vec<_>>().join(", "))?;
        }
        match &self.key_origins {
            Some(origins) if origins.is_empty() => f.write_str(" with no key"),
            Some(origins) => {
                write!(f, " keyed by {}", origins.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or "))
            }
            None => Ok(()),
        }
    }
}
