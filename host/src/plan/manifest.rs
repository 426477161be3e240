//! What a plugin says about its functions. `wit/README.md` gives the JSON.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::formats::{CollectionKind, CollectionType, Converter, Format, Schema, Struct, is_key_type};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Manifest {
    pub functions: Vec<Arc<Function>>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Function {
    pub name: String,
    pub role: Role,
    pub doc: Option<String>,
    pub input: Port,
    pub config: Option<Port>,
    #[serde(default)]
    pub outputs: Vec<Output>,
    #[serde(default)]
    pub reads: Vec<String>,
    #[serde(default)]
    pub writes: Vec<String>,
    pub state: Option<Port>,
    #[serde(default)]
    pub controls: Vec<Handler>,
    pub shared: Option<Port>,
    #[serde(default)]
    pub collections: Vec<Collection>,
    #[serde(default)]
    pub timers: bool,
    pub reply: Option<Port>,
    #[serde(default)]
    pub handles: Vec<String>,
    /// The host merges each output that is a struct into the record that caused it.
    #[serde(default)]
    pub keep_fields: bool,
    /// Its values travel as tables, not as one cell for each row.
    #[serde(default)]
    pub columnar: bool,
    /// In a large call of a process function, slots and row indices travel as extra columns.
    #[serde(default)]
    pub packed_indices: bool,
    /// An instance is replaced once its memory has grown by this many bytes since its first call.
    pub max_growth: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Convert,
    Trigger,
    Process,
    Lookup,
    Aggregate,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Output {
    pub name: String,
    pub port: Port,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Handler {
    pub name: String,
    pub port: Port,
    #[serde(default)]
    pub broadcast: bool,
    /// It takes the records of a named input, and not controls.
    #[serde(default, rename = "input")]
    pub is_input: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Port {
    pub encoding: Encoding,
    pub schema: Option<Arc<Schema>>,
    #[serde(skip)]
    initial: OnceLock<Option<Vec<u8>>>,
    #[serde(skip)]
    has_range_limits: OnceLock<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Bytes,
    Text,
    Json,
    Postcard,
}

impl Port {
    /// A port of the host's own functions. A CSV row is taken as JSON.
    pub fn from_format(format: &Format) -> Self {
        let (encoding, schema) = match format {
            Format::Typed(schema) => (Encoding::Postcard, Some(schema.clone())),
            Format::Json | Format::Csv(_) => (Encoding::Json, None),
            Format::Text => (Encoding::Text, None),
            Format::Bytes => (Encoding::Bytes, None),
        };
        Self { encoding, schema, initial: OnceLock::new(), has_range_limits: OnceLock::new() }
    }

    /// How the host holds its values. A typed port is postcard there, whatever the plugin speaks.
    pub fn format(&self) -> Format {
        match (&self.schema, self.encoding) {
            (Some(schema), _) => Format::Typed(schema.clone()),
            (None, Encoding::Json) => Format::Json,
            (None, Encoding::Text) => Format::Text,
            (None, _) => Format::Bytes,
        }
    }

    /// The value that its fields' defaults make, if it is a struct and all have one.
    pub fn initial(&self) -> Option<&[u8]> {
        let make = || {
            let Schema::Struct(_) = self.schema.as_deref()? else { return None };
            let mut value = Vec::new();
            Converter::new(&Format::Json, &self.format()).convert(b"{}", &mut value).ok().map(|()| value)
        };
        self.initial.get_or_init(make).as_deref()
    }

    /// Its schema, if that [has range limits](Schema::has_range_limits).
    pub fn get_range_limited_schema(&self) -> Option<&Arc<Schema>> {
        self.schema.as_ref().filter(|schema| *self.has_range_limits.get_or_init(|| schema.has_range_limits()))
    }

    fn validate(&self) -> Result<(), String> {
        match (&self.schema, self.encoding) {
            (Some(_), Encoding::Bytes | Encoding::Text) => Err("a bytes or text port takes no schema".to_owned()),
            (None, Encoding::Postcard) => Err("a postcard port needs a schema".to_owned()),
            (schema, _) => schema.as_deref().map_or(Ok(()), Schema::validate),
        }
    }
}

/// A map, set or list of per-entry state.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Collection {
    pub name: String,
    pub kind: CollectionKind,
    /// `None` for a list.
    pub key: Option<Arc<Schema>>,
    /// `None` for a set.
    pub value: Option<Port>,
}

impl Collection {
    /// A list's keys are its positions.
    pub fn get_key_schema(&self) -> &Schema {
        self.key.as_deref().unwrap_or(&Schema::I64)
    }

    pub fn create_type(&self) -> CollectionType {
        CollectionType {
            name: self.name.clone(),
            kind: self.kind,
            key: Arc::new(self.get_key_schema().clone()),
            value: self.value.as_ref().map_or(Format::Bytes, Port::format),
        }
    }

    fn validate(&self) -> Result<(), String> {
        if !(1..=255).contains(&self.name.len()) || self.name.contains(char::is_control) {
            return Err("its name must have 1 to 255 bytes, and no control character".to_owned());
        }
        let expected_fields = (self.kind != CollectionKind::List, self.kind != CollectionKind::Set);
        if (self.key.is_some(), self.value.is_some()) != expected_fields {
            return Err("a map needs `key` and `value`, a set only `key`, and a list only `value`".to_owned());
        }
        let key = self.get_key_schema();
        key.validate()?;
        if !is_key_type(key) {
            return Err(format!(
                "{key} cannot be a key: use a bool, an integer, a string, bytes, a timestamp, a date or a struct of those"
            ));
        }
        self.value.as_ref().map_or(Ok(()), Port::validate)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Function {
    /// A function with no outputs, config or state.
    pub fn new(name: &str, role: Role, input: Port) -> Self {
        Self {
            name: name.to_owned(),
            role,
            doc: None,
            input,
            config: None,
            outputs: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
            state: None,
            controls: Vec::new(),
            shared: None,
            collections: Vec::new(),
            timers: false,
            reply: None,
            handles: Vec::new(),
            keep_fields: false,
            columnar: false,
            packed_indices: false,
            max_growth: None,
        }
    }

    pub fn reads(&self, column: &str) -> bool {
        self.reads.iter().any(|name| name == column)
    }

    pub fn writes(&self, column: &str) -> bool {
        self.writes.iter().any(|name| name == column)
    }

    /// The handler of each input: `None` for the main input, and otherwise an index into `controls`.
    pub fn list_inputs(&self) -> impl Iterator<Item = Option<usize>> {
        let named_inputs = (0..self.controls.len()).filter(|&index| self.controls[index].is_input);
        [None].into_iter().chain(named_inputs.map(Some))
    }

    /// The port of a handler or, with `None`, of the main input.
    pub fn get_port(&self, handler: Option<usize>) -> &Port {
        handler.map_or(&self.input, |index| &self.controls[index].port)
    }

    /// The type of the output at `index`, if the host merges it into the input record.
    pub fn get_merged_type(&self, index: usize) -> Option<&Struct> {
        match self.outputs[index].port.schema.as_deref() {
            Some(Schema::Struct(shape)) if self.keep_fields => Some(shape),
            _ => None,
        }
    }

    /// The format in which a node emits the output at `index`.
    pub fn get_output_format(&self, index: usize) -> Format {
        if self.get_merged_type(index).is_some() { Format::Json } else { self.outputs[index].port.format() }
    }

    /// Every port, with what it is for.
    pub fn ports(&self) -> Vec<(String, &Port)> {
        let single =
            [("config", &self.config), ("state", &self.state), ("shared", &self.shared), ("reply", &self.reply)];
        let mut ports = vec![("input".to_owned(), &self.input)];
        ports.extend(self.outputs.iter().map(|out| (format!("output {}", out.name).trim_end().to_owned(), &out.port)));
        ports.extend(self.controls.iter().map(|handler| {
            let kind = match handler {
                Handler { is_input: true, .. } => "input",
                Handler { broadcast: true, .. } => "broadcast",
                _ => "control",
            };
            (format!("{kind} {}", handler.name), &handler.port)
        }));
        ports.extend(single.into_iter().filter_map(|(name, port)| Some((name.to_owned(), port.as_ref()?))));
        ports
    }

    fn validate(&self) -> Result<(), String> {
        let ports = self.ports();
        for (index, (name, port)) in ports.iter().enumerate() {
            port.validate().map_err(|cause| format!("{name}: {cause}"))?;
            if ports[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(format!("`{name}` is there twice"));
            }
        }
        for (index, collection) in self.collections.iter().enumerate() {
            collection.validate().map_err(|cause| format!("collection `{}`: {cause}", collection.name))?;
            if self.collections[..index].iter().any(|earlier| earlier.name == collection.name) {
                return Err(format!("two collections are named `{}`", collection.name));
            }
        }
        let rules = [
            (self.collections.len() <= 64, "it has more than 64 collections"),
            (self.collections.is_empty() || self.role == Role::Process, "only a process function can have collections"),
            (
                !self.columnar
                    || ports.iter().all(|(_, port)| port.schema.is_none() || port.encoding != Encoding::Json),
                "a columnar function's typed ports must be `postcard`",
            ),
            (
                self.list_inputs().count() == 1 || self.role == Role::Process,
                "only a process function can have named inputs",
            ),
            (
                self.controls.iter().filter(|handler| handler.is_input).all(|input| {
                    !input.broadcast && self.controls.iter().filter(|other| other.name == input.name).count() == 1
                }),
                "a named input cannot be a broadcast, or have the name of a control handler",
            ),
            (
                !self.keep_fields || matches!(self.role, Role::Convert | Role::Process | Role::Lookup),
                "only a convert, process or lookup function can keep fields",
            ),
            (
                !self.keep_fields || (0..self.outputs.len()).any(|index| self.get_merged_type(index).is_some()),
                "to keep fields, it needs an output that is a struct",
            ),
            (self.outputs.len() <= 255, "it has more than 255 outputs"),
            (self.controls.len() <= 125, "it has more than 125 control handlers"),
            (self.outputs.iter().all(|out| !["errors", "late"].contains(&&*out.name)), "an output has a reserved name"),
            (self.state.is_some() || !matches!(self.role, Role::Process | Role::Aggregate), "it has no `state`"),
            (self.reply.is_some() || self.role != Role::Lookup, "it has no `reply`"),
            (self.shared.is_some() || self.controls.iter().all(|handler| !handler.broadcast), "it has no `shared`"),
            (
                !self.columnar || self.state.iter().chain(&self.shared).all(|port| port.initial().is_some()),
                "its state must be a struct whose fields all have defaults",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, cause)| Err(cause.to_owned()))
    }
}

impl Manifest {
    pub fn parse(json: &str) -> Result<Self, String> {
        let manifest: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let mut names = foldhash::HashSet::default();
        for function in &manifest.functions {
            function.validate().map_err(|cause| format!("function `{}`: {cause}", function.name))?;
            if !names.insert(&function.name) {
                return Err(format!("two functions are named `{}`", function.name));
            }
        }
        Ok(manifest)
    }
}
