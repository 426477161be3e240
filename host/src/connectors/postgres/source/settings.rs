//! The settings of a `postgres` source.

use schemars::JsonSchema;
use serde::Deserialize;

use super::offset::Offset;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::postgres::client::{PostgresService, PostgresSettings};

/// PostgreSQL's limit for the name of a slot or a publication.
const MAX_NAME_BYTES: usize = 63;

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// Table names in SQL syntax, such as "orders" or "shop.orders". Each must have a primary key.
    tables: Vec<String>,
    /// The replication slot, which is created if missing. By default `eddy_JOB_SOURCE`.
    slot: Option<String>,
    /// The publication, which is created if missing. By default it has the slot's name.
    publication: Option<String>,
    /// The stop position. By default the source is unbounded.
    stop: Option<Stop>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Stop {
    /// When it has caught up with the changes that were committed before it began to stream.
    End,
}

#[derive(Clone)]
pub struct SourceConfig {
    pub node: String,
    pub service: PostgresService,
    /// Sorted. A source offset refers to a table by its index.
    pub tables: Vec<String>,
    slot: Option<String>,
    pub publication: Option<String>,
    pub is_bounded: bool,
}

fn is_slot_character(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '_')
}

impl SourceConfig {
    pub fn configure(config_context: &mut ConfigContext) -> Option<Self> {
        let (database, settings) = (config_context.take::<PostgresSettings>(), config_context.take::<Settings>());
        let Settings { mut tables, slot, publication, stop } = settings?;
        if tables.is_empty() && config_context.section.get("tables").is_some() {
            config_context.add_error("tables", "this names no table");
        }
        tables.sort();
        tables.dedup();
        for (field, name) in [("slot", &slot), ("publication", &publication)] {
            if name.as_ref().is_some_and(|name| !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains('\0')) {
                config_context.add_error(field, format!("expected a name of 1 to {MAX_NAME_BYTES} bytes"));
            }
        }
        if slot.as_ref().is_some_and(|name| !name.chars().all(is_slot_character)) {
            config_context.add_error("slot", "a slot's name has only lower-case letters, digits and `_`");
        }
        let (node, service) = (config_context.node.to_owned(), database?.check(config_context, "")?);
        Some(Self { node, service, tables, slot, publication, is_bounded: stop.is_some() })
    }

    /// The default is the name in `offset`, if it has one, so that a renamed job or source keeps its slot.
    pub fn get_slot_name(&self, offset: &Offset, context: &ConnectorContext) -> String {
        match &self.slot {
            Some(name) => name.clone(),
            None if !offset.is_initial() => offset.slot_name.clone(),
            None => {
                let full_name = format!("eddy_{}_{}", context.job, self.node).to_ascii_lowercase();
                let name = full_name.replace(|character| !is_slot_character(character), "_");
                if name.len() <= MAX_NAME_BYTES {
                    return name;
                }
                format!("{}_{:08x}", &name[..MAX_NAME_BYTES - 9], crc32fast::hash(full_name.as_bytes()))
            }
        }
    }
}
