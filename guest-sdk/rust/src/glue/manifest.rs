//! Describes a function, from the types of its handlers. An error that the compiler cannot see panics here,
//! which the host reports when it loads the plugin.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::lookup::Answer;
use super::schema::{self, Schema};
use super::{Collection, Extra};
use crate::{Data, Emit, Input};

#[derive(Clone, Debug, PartialEq)]
pub enum Port {
    Bytes,
    Text,
    Json,
    Postcard(Schema),
}

impl Port {
    pub fn typed<T: Data>() -> Self {
        Self::Postcard(T::schema())
    }

    pub(crate) fn to_json(&self) -> Json {
        match self {
            Self::Bytes => json!({ "encoding": "bytes" }),
            Self::Text => json!({ "encoding": "text" }),
            Self::Json => json!({ "encoding": "json" }),
            Self::Postcard(schema) => json!({ "encoding": "postcard", "schema": schema }),
        }
    }
}

/// What a return type can give.
#[derive(Default)]
pub struct Outputs {
    ports: Vec<(&'static str, Port)>,
    writes: BTreeSet<Extra>,
    asks: bool,
}

impl Outputs {
    pub(crate) fn of(port: Port) -> Self {
        Self { ports: vec![("", port)], ..Self::default() }
    }

    pub(crate) fn writing(mut self, extra: Extra) -> Self {
        self.writes.insert(extra);
        self
    }

    pub(crate) fn asking(self) -> Self {
        Self { asks: true, ..self }
    }

    /// Adds a variant of a `#[ports]` enum.
    #[must_use]
    pub fn port<T: Emit>(mut self, name: &'static str) -> Self {
        let inner = T::outputs();
        match (inner.ports.as_slice(), inner.asks) {
            ([("", port)], false) => self.ports.push((name, port.clone())),
            _ => panic!("the port `{name}` must carry records of one type"),
        }
        self.writes.extend(inner.writes);
        self
    }
}

pub struct Manifest {
    name: &'static str,
    fields: Json,
    input: Option<Port>,
    outputs: Outputs,
    reads: BTreeSet<Extra>,
}

impl Manifest {
    pub fn new(name: &'static str, role: &str, doc: &str, config: Vec<Schema>) -> Self {
        let mut fields = json!({ "name": name, "role": role });
        if !doc.is_empty() {
            fields["doc"] = doc.into();
        }
        if !config.is_empty() {
            fields["config"] = Port::Postcard(schema::structure("Config", config)).to_json();
        }
        Self { name, fields, input: None, outputs: Outputs::default(), reads: BTreeSet::new() }
    }

    pub fn input<'a, T: Input<'a>>(&mut self) {
        let port = self.port_of::<T>();
        let first = self.input.get_or_insert_with(|| port.clone());
        assert!(*first == port, "the handlers of `{}` must take the same type of record", self.name);
    }

    pub fn control<'a, T: Input<'a>>(&mut self, name: &str, broadcast: bool) {
        let mut control = json!({ "name": name, "port": self.port_of::<T>().to_json() });
        if broadcast {
            control["broadcast"] = true.into();
        }
        self.append("controls", control);
    }

    /// Named inputs and control handlers share one list, and so one range of event kinds.
    pub fn add_named_input<'a, T: Input<'a>>(&mut self, name: &str) {
        let input = json!({ "name": name, "port": self.port_of::<T>().to_json(), "input": true });
        self.append("controls", input);
    }

    pub fn keep_fields(&mut self) {
        self.fields["keep_fields"] = true.into();
    }

    pub fn reply<T: Answer>(&mut self) {
        self.fields["reply"] = T::port().to_json();
    }

    /// `field` is `state` or `shared`.
    pub fn state<T: Data>(&mut self, field: &str) {
        self.fields[field] = Port::typed::<T>().to_json();
    }

    pub fn add_collection<T: Collection>(&mut self, name: &str) {
        let mut collection = T::describe();
        collection["name"] = name.into();
        let mut declared = self.fields.get("collections").and_then(Json::as_array).into_iter().flatten();
        match declared.find(|other| other["name"] == name) {
            Some(other) => assert!(
                *other == collection,
                "the handlers of `{}` declare #[state] `{name}` with different types",
                self.name
            ),
            None => self.append("collections", collection),
        }
    }

    pub fn timers(&mut self) {
        self.fields["timers"] = true.into();
    }

    pub fn handles(&mut self, outcome: &str) {
        self.append("handles", outcome.into());
    }

    pub fn reads(&mut self, extra: Extra) {
        self.reads.insert(extra);
    }

    /// A port's index must mean the same in each handler, so one's ports must be the start of the other's.
    pub fn returns<T: Emit>(&mut self) {
        let Outputs { ports, writes, asks } = T::outputs();
        let name = self.name;
        assert!(!asks || self.fields["role"] == "lookup", "`{name}` is not a lookup, so it cannot return a request");
        assert!(
            ports.iter().zip(&self.outputs.ports).all(|(new, old)| new == old),
            "the handlers of `{name}` return different types; use one `#[ports]` enum, or the type of its `#[main]` port",
        );
        if ports.len() > self.outputs.ports.len() {
            self.outputs.ports = ports;
        }
        self.outputs.writes.extend(writes);
    }

    fn port_of<'a, T: Input<'a>>(&mut self) -> Port {
        if T::TOMBSTONES {
            self.reads(Extra::Tombstone);
        }
        T::port()
    }

    fn append(&mut self, field: &str, item: Json) {
        match &mut self.fields[field] {
            Json::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
    }

    pub(super) fn into_json(self) -> Json {
        let mut fields = self.fields;
        fields["input"] = self.input.as_ref().map(Port::to_json).into();
        if fields["role"] != "trigger" {
            let named = |(name, port): &(&str, Port)| json!({ "name": name, "port": port.to_json() });
            fields["outputs"] = self.outputs.ports.iter().map(named).collect();
        }
        for (field, columns) in [("reads", self.reads), ("writes", self.outputs.writes)] {
            if !columns.is_empty() {
                fields[field] = columns.into_iter().map(Extra::name).collect();
            }
        }
        fields
    }
}
