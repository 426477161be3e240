//! Protobuf messages as JSON, with the `.proto` file's own field names, and with fields at their defaults present.

use std::collections::HashMap;

use prost_reflect::{DynamicMessage, FileDescriptor, Kind, MessageDescriptor, SerializeOptions};
use prost_types::DescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver};
use serde_json::Value;

use super::protobuf_imports::get_builtin_source;
use super::reference::Reference;
use crate::formats::error::{Result, ValueError};
use crate::formats::json::Scratch;
use crate::formats::typed;

const ROOT: &str = "schema-from-the-registry.proto";
const AS_DECLARED: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);

pub struct Protobuf {
    file: FileDescriptor,
    /// The root file's messages as parsed, before their options are interpreted.
    declarations: Vec<DescriptorProto>,
    has_maps: bool,
}

/// Imports come from the registry or are built in. They never come from this machine's files.
struct Sources(HashMap<String, String>, GoogleFileResolver);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let source = self.0.get(name).cloned().or_else(|| get_builtin_source(name));
        source.map_or_else(|| self.1.open_file(name), |text| File::from_source(name, &text))
    }
}

impl Protobuf {
    pub fn parse(text: &str, references: &[Reference]) -> Result<Self, String> {
        let texts = references.iter().map(|other| (other.name.clone(), other.text.clone()));
        let sources = Sources(texts.chain([(ROOT.to_owned(), text.to_owned())]).collect(), GoogleFileResolver::new());
        let mut compiler = protox::Compiler::with_file_resolver(sources);
        let pool = compiler.open_file(ROOT).map_err(|error| error.to_string())?.descriptor_pool();
        let has_maps = pool.all_messages().any(|message| message.is_map_entry());
        let parsed_root = File::from_source(ROOT, text).map_err(|error| error.to_string())?;
        let declarations = parsed_root.file_descriptor_proto().message_type.clone();
        Ok(Self { file: pool.get_file_by_name(ROOT).ok_or("the schema is empty")?, declarations, has_maps })
    }

    pub fn decode(&self, body: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (kind, body) = self.message_type(body).ok_or_else(|| ValueError::new("names no message of its schema"))?;
        let message = DynamicMessage::decode(kind.clone(), body).map_err(ValueError::new)?;
        let start = out.len();
        let mut serializer = serde_json::Serializer::new(&mut *out);
        message.serialize_with_options(&mut serializer, &AS_DECLARED).map_err(ValueError::new)?;
        if self.has_maps {
            let mut json = serde_json::from_slice(&out[start..]).map_err(ValueError::new)?;
            sort_maps(&mut json, &kind);
            out.truncate(start);
            serde_json::to_writer(out, &json).map_err(ValueError::new)?;
        }
        Ok(())
    }

    /// A body starts with the path to its type among the file's nested messages: a count and then the indexes, all in
    /// zigzag. A count of zero means the first message.
    fn message_type<'b>(&self, body: &'b [u8]) -> Option<(MessageDescriptor, &'b [u8])> {
        let mut scratch = Scratch::default();
        let mut reader = typed::Reader::new(body, &mut scratch);
        let mut next = || usize::try_from(reader.signed().ok()?).ok();
        let count = next()?;
        let first_index = if count == 0 { 0 } else { next()? };
        let (mut kind, mut declaration) = (self.file.messages().nth(first_index)?, self.declarations.get(first_index)?);
        for _ in 1..count {
            // Indexes count the messages in the schema's text. That includes one with `option map_entry = true`, which
            // is still uninterpreted here, and excludes the entry type that the parser generates for a `map` field.
            let is_declared = |nested: &&DescriptorProto| nested.options.as_ref().is_none_or(|it| !it.map_entry());
            declaration = declaration.nested_type.iter().filter(is_declared).nth(next()?)?;
            let child = kind.child_messages().find(|child| child.name() == declaration.name())?;
            kind = child;
        }
        Some((kind, reader.rest))
    }
}

/// The decoder keeps maps in no order, and the output must be the same on every run.
fn sort_maps(json: &mut Value, kind: &MessageDescriptor) {
    match json {
        _ if kind.package_name() == "google.protobuf" => json.sort_all_objects(),
        Value::Array(items) => items.iter_mut().for_each(|item| sort_maps(item, kind)),
        Value::Object(entries) if kind.is_map_entry() => {
            entries.sort_keys();
            if let Kind::Message(item) = kind.map_entry_value_field().kind() {
                entries.values_mut().for_each(|value| sort_maps(value, &item));
            }
        }
        Value::Object(members) => {
            for field in kind.fields() {
                if let (Kind::Message(kind), Some(value)) = (field.kind(), members.get_mut(field.name())) {
                    sort_maps(value, &kind);
                }
            }
        }
        _ => {}
    }
}
