//! Matches a step's saved maps, sets and lists with those of its function, and converts their entries.
//!
//! In `checkpoint.migrate`, a collection is named like a field, and the fields of its values are nested in it.

use std::sync::Arc;

use anyhow::Context;

use super::state_migration::{Incompatibility, migrate_schema};
use crate::checkpoint::{Entry, Scope};
use crate::config::tables::Migration;
use crate::formats::{CollectionType, Converter, Field, Format, Schema, Struct, is_key_compatible};
use crate::state::entry_store::INTERNAL_NAME_PREFIX;

fn find_collection<'a>(collections: &'a [CollectionType], name: &str) -> Option<&'a CollectionType> {
    collections.iter().find(|collection| collection.name == name)
}

/// The collection of `current` that continues the saved one called `name`.
fn find_successor<'a>(name: &str, current: &'a [CollectionType], migration: &Migration) -> Option<&'a CollectionType> {
    find_collection(current, name).or_else(|| find_collection(current, migration.rename.get(name)?))
}

/// Removes the dropped collections from `saved`, renames the fields of the others' values, and checks that they convert.
pub(super) fn migrate_collections(
    saved: &mut Vec<CollectionType>,
    current: &[CollectionType],
    migration: &Migration,
) -> Result<(), Incompatibility> {
    let (mut retained, mut continued_names) = (Vec::new(), Vec::new());
    for collection in saved.iter() {
        let name = &collection.name;
        // A rename never merges two collections.
        let is_available = |successor: &&CollectionType| {
            successor.name == *name
                || (find_collection(saved, &successor.name).is_none() && !continued_names.contains(&successor.name))
        };
        let result = match find_successor(name, current, migration).filter(is_available) {
            Some(successor) => {
                migrate_collection(collection, successor, migration).map(|migrated| (migrated, successor))
            }
            None => Err(Incompatibility {
                cause: format!("its function no longer has the collection `{name}`"),
                removed_field: Some(name.clone()),
            }),
        };
        match result {
            Ok((migrated, successor)) => {
                retained.push(migrated);
                continued_names.push(successor.name.clone());
            }
            Err(_) if migration.drop.contains(name) => {}
            Err(incompatibility) => return Err(incompatibility),
        }
    }
    *saved = retained;
    Ok(())
}

fn migrate_collection(
    saved: &CollectionType,
    current: &CollectionType,
    migration: &Migration,
) -> Result<CollectionType, Incompatibility> {
    let (from, to) = (get_value_schema(&saved.value), get_value_schema(&current.value));
    let are_typed = matches!((&saved.value, &current.value), (Format::Typed(_), Format::Typed(_)));
    let change = format!("its collection `{}` has changed from {saved} to {current}", saved.name);
    if saved.kind != current.kind || !is_key_compatible(&saved.key, &current.key) || !(are_typed || from == to) {
        return Err(Incompatibility { cause: change, removed_field: Some(saved.name.clone()) });
    }
    // Each value type becomes the only field of a struct, so that paths start with the collection's name.
    let create_struct = |schema| {
        let field = Field { name: saved.name.clone(), schema, default: None, time_parsers: Vec::new() };
        Schema::Struct(Struct { name: String::new(), fields: vec![field] })
    };
    let value = match migrate_schema(&create_struct(from), &create_struct(to), &change, migration)? {
        Schema::Struct(mut renamed) if are_typed => Format::Typed(Arc::new(renamed.fields.remove(0).schema)),
        _ => saved.value.clone(),
    };
    Ok(CollectionType { value, ..saved.clone() })
}

fn get_value_schema(format: &Format) -> Schema {
    match format {
        Format::Typed(schema) => Schema::clone(schema),
        Format::Json => Schema::Json,
        Format::Text => Schema::String,
        Format::Bytes | Format::Csv(_) => Schema::Bytes,
    }
}

/// Converts the checkpointed entries of one process step.
pub struct CollectionUpgrade(Vec<RetainedCollection>);

struct RetainedCollection {
    saved_name: String,
    name: String,
    converter: Converter,
    converted_value: Vec<u8>,
}

impl CollectionUpgrade {
    /// `saved` is the result of [`migrate_collections`].
    pub fn new(saved: &[CollectionType], current: &[CollectionType], migration: &Migration) -> Self {
        let match_collection = |saved: &CollectionType| {
            find_successor(&saved.name, current, migration).map(|successor| RetainedCollection {
                saved_name: saved.name.clone(),
                name: successor.name.clone(),
                converter: Converter::new(&saved.value, &successor.value),
                converted_value: Vec::new(),
            })
        };
        Self(saved.iter().filter_map(match_collection).collect())
    }

    /// Returns `None` for an entry of a dropped collection. Entries of other state are returned as they are.
    pub fn convert_entry<'a>(&'a mut self, entry: Entry<'a>) -> anyhow::Result<Option<Entry<'a>>> {
        let (Scope::Collection(saved_name) | Scope::Entry(saved_name, _)) = entry.scope else { return Ok(Some(entry)) };
        if saved_name.first() == Some(&INTERNAL_NAME_PREFIX) {
            return Ok(Some(entry));
        }
        let retained = self.0.iter_mut().find(|collection| collection.saved_name.as_bytes() == saved_name);
        let Some(RetainedCollection { name, converter, converted_value, .. }) = retained else { return Ok(None) };
        let Scope::Entry(_, entry_key) = entry.scope else {
            return Ok(Some(Entry { scope: Scope::Collection(name.as_bytes()), ..entry }));
        };
        let mut value = entry.value;
        if let Some(saved_value) = value.filter(|_| !converter.is_identity()) {
            converted_value.clear();
            converter.convert(saved_value, converted_value).with_context(|| {
                let key = String::from_utf8_lossy(entry.key);
                format!("an entry of the collection `{name}` of key {key:?} does not fit its new type")
            })?;
            value = Some(converted_value);
        }
        Ok(Some(Entry { scope: Scope::Entry(name.as_bytes(), entry_key), value, ..entry }))
    }
}
