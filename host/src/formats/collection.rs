//! The type of a map, set or list of per-entry state.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::display::show;
use super::format::Format;
use super::ordered_key::decode_key;
use super::schema::Schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CollectionKind {
    Map,
    Set,
    List,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CollectionType {
    pub name: String,
    pub kind: CollectionKind,
    /// For a list, the type of its positions.
    pub key: Arc<Schema>,
    /// For a set, bytes that are always empty.
    pub value: Format,
}

impl CollectionType {
    /// A stored entry as the JSON fields `entry_key`, which a list lacks, and `value`, which a set lacks.
    pub fn describe_entry(&self, key: &[u8], value: &[u8]) -> Map<String, Value> {
        let (mut fields, mut postcard) = (Map::new(), Vec::new());
        if self.kind != CollectionKind::List {
            let key = match decode_key(&self.key, key, &mut postcard) {
                Some(()) => show(&Format::Typed(self.key.clone()), &postcard),
                None => show(&Format::Bytes, key),
            };
            fields.insert("entry_key".to_owned(), key);
        }
        if self.kind != CollectionKind::Set {
            fields.insert("value".to_owned(), show(&self.value, value));
        }
        fields
    }
}

impl fmt::Display for CollectionType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            CollectionKind::Map => write!(f, "map from {} to {}", self.key, self.value),
            CollectionKind::Set => write!(f, "set of {}", self.key),
            CollectionKind::List => write!(f, "list of {}", self.value),
        }
    }
}
