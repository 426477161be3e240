//! An Avro schema, with those that it names.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{AvroResult, Schema};

use super::avro_from_value::convert_to_avro;
use super::avro_schema::parse_schemas;
use super::avro_to_json;
use super::reference::Reference;
use crate::formats::convert::Converter;
use crate::formats::error::{Result, ValueError};
use crate::formats::format::Format;
use crate::formats::scalar::TimeContext;
use crate::formats::value::RecordDecoder;
use crate::formats::value_reader::ValueReader;

pub struct Avro {
    root: Schema,
    references: Vec<Schema>,
    /// The root type is `bytes`, which Confluent's serializers write without Avro's length prefix.
    is_raw_bytes: bool,
}

impl Avro {
    pub fn parse(text: &str, references: &[Reference]) -> Result<Self, String> {
        let (root, references) = parse_schemas(text, references)?;
        let is_raw_bytes =
            serde_json::to_value(&root).is_ok_and(|schema| schema == "bytes" || schema["type"] == "bytes");
        let avro = Self { root, references, is_raw_bytes };
        avro.resolve().map_err(|error| error.to_string())?;
        Ok(avro)
    }

    fn resolve(&self) -> AvroResult<ResolvedSchema<'_>> {
        ResolvedSchema::new_with_schemata(self.references.iter().chain([&self.root]).collect())
    }

    pub fn decode(&self, body: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if !self.is_raw_bytes {
            return self.decode_datum(body, out);
        }
        // Postcard and Avro encode an `i64` alike, as a zigzag varint.
        let mut datum = postcard::to_stdvec(&(body.len() as i64)).map_err(ValueError::new)?;
        datum.extend_from_slice(body);
        self.decode_datum(&datum, out)
    }

    fn decode_datum(&self, mut body: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let names = self.resolve().map_err(ValueError::new)?;
        let reader = GenericDatumReader::builder(&self.root).resolved_writer_schemata(names.clone()).build();
        let value = (reader.and_then(|reader| reader.read_value(&mut body)))
            .map_err(|error| ValueError::new(format_args!("not valid Avro: {error}")))?;
        if !body.is_empty() {
            return Err(ValueError::new("not valid Avro: bytes are left over"));
        }
        avro_to_json::print(&value, &self.root, &names, out)
    }

    pub fn create_encoder(&self, schema_id: u32, input_format: &Format) -> Result<AvroEncoder<'_>> {
        let names = self.resolve().map_err(ValueError::new)?;
        let writer = GenericDatumWriter::builder(&self.root).resolved_schemata(names.clone()).validate(false).build();
        let field_names: Vec<_> = match &self.root {
            Schema::Record(record) => record.fields.iter().map(|field| field.name.as_str()).collect(),
            _ => Vec::new(),
        };
        let is_opaque = matches!(input_format, Format::Text | Format::Bytes);
        Ok(AvroEncoder {
            avro: self,
            schema_id,
            names,
            writer: writer.map_err(ValueError::new)?,
            json_validator: is_opaque.then(|| (Converter::new(input_format, &Format::Json), Vec::new())),
            decoder: RecordDecoder::new(input_format, &field_names),
            reader: ValueReader::default(),
        })
    }
}

/// Writes records of one format as Avro messages in the registry's framing.
pub struct AvroEncoder<'s> {
    avro: &'s Avro,
    schema_id: u32,
    names: ResolvedSchema<'s>,
    writer: GenericDatumWriter<'s>,
    /// For text and bytes, which must be JSON: the validator and its output.
    json_validator: Option<(Converter, Vec<u8>)>,
    decoder: RecordDecoder,
    reader: ValueReader,
}

impl AvroEncoder<'_> {
    /// Appends one message. After an error, `out` may end in partial output.
    pub fn encode(&mut self, record: &[u8], time: TimeContext, out: &mut Vec<u8>) -> Result<()> {
        let record = match &mut self.json_validator {
            Some((validator, json)) => {
                json.clear();
                validator.convert(record, json)?;
                &json[..]
            }
            None => record,
        };
        let value = self.decoder.decode(record)?;
        let datum = convert_to_avro(value, record.len(), &self.avro.root, &self.names, &mut self.reader, time)?;
        out.push(0);
        out.extend(self.schema_id.to_be_bytes());
        let start = out.len();
        self.writer.write_value_ref(out, &datum).map_err(ValueError::new)?;
        if self.avro.is_raw_bytes {
            let (_length, content) = postcard::take_from_bytes::<i64>(&out[start..]).map_err(ValueError::new)?;
            let content_start = out.len() - content.len();
            out.drain(start..content_start);
        }
        Ok(())
    }
}
