//! The schemas of structs and enums.

use std::cell::RefCell;

pub use serde_json::Value as Schema;
use serde_json::json;

use crate::Data;

pub fn field<T: Data>(name: &str, default: Option<T>) -> Schema {
    let mut field = json!({ "name": name, "type": T::schema() });
    if let Some(default) = default {
        field["default"] = json!(default);
    }
    field
}

pub fn structure(name: &str, fields: Vec<Schema>) -> Schema {
    json!({ "struct": { "name": name, "fields": fields } })
}

pub fn variant(name: &str, payload: Option<Schema>) -> Schema {
    match payload {
        Some(payload) => json!({ "name": name, "type": payload }),
        None => json!({ "name": name }),
    }
}

pub fn enumeration(name: &str, variants: Vec<Schema>) -> Schema {
    json!({ "enum": { "name": name, "variants": variants } })
}

/// Makes the schema of `T`, and refuses a type that contains itself, whose schema would have no end.
pub fn finite<T>(make: fn() -> Schema) -> Schema {
    thread_local! {
        static ENCLOSING: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
    }
    let name = std::any::type_name::<T>();
    let recursive = ENCLOSING.with_borrow(|enclosing| enclosing.contains(&name));
    assert!(!recursive, "`{name}` contains itself, so it has no schema; wrap the inner use in `Json<T>`");
    ENCLOSING.with_borrow_mut(|enclosing| enclosing.push(name));
    let schema = make();
    ENCLOSING.with_borrow_mut(Vec::pop);
    schema
}
