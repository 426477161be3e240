//! Converts a record of any format to an Avro value, without losing a field or a digit.
//!
//! [`ValueReader`] decides what a scalar means. As for a plugin's field, a JSON or typed value must already be of the
//! requested kind, which also selects a union's branch, and a CSV cell is parsed as the requested type.

use apache_avro::schema::{DecimalSchema, RecordField, RecordSchema, ResolvedSchema, SchemaKind};
use apache_avro::types::Value as AvroValue;
use apache_avro::{AvroResult, BigDecimal, Days, Decimal, Duration, Millis, Months, Schema};
use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;

use super::avro_schema::{get_default, resolve_name};
use crate::formats::error::{Result, ValueError};
use crate::formats::json::MAX_JSON_DEPTH;
use crate::formats::scalar::TimeContext;
use crate::formats::timestamp::to_epoch_days;
use crate::formats::value::{Value, ValueKind};
use crate::formats::value_reader::ValueReader;

/// Arithmetic on a decimal takes time that grows faster than its length.
const MAX_DECIMAL_DIGITS: usize = 1200;

/// `record_bytes` is the size of the record that holds `value`, and bounds the work.
pub fn convert_to_avro<'s>(
    value: Value,
    record_bytes: usize,
    schema: &'s Schema,
    names: &ResolvedSchema<'s>,
    reader: &mut ValueReader,
    time: TimeContext,
) -> Result<AvroValue> {
    Conversion { names, reader, time, remaining_steps: 4096 + 256 * record_bytes }.convert(value, "", schema, 0)
}

struct Conversion<'c, 's> {
    names: &'c ResolvedSchema<'s>,
    reader: &'c mut ValueReader,
    time: TimeContext<'c>,
    /// Trying each branch of nested unions takes exponential time.
    remaining_steps: usize,
}

impl<'s> Conversion<'_, 's> {
    /// `name` is the name of the nearest record field that holds `value`.
    fn convert(&mut self, value: Value, name: &str, schema: &'s Schema, depth: u32) -> Result<AvroValue> {
        self.remaining_steps = self.remaining_steps.saturating_sub(1);
        if self.remaining_steps == 0 || depth > MAX_JSON_DEPTH {
            return Err(ValueError::new("nests too deeply to be matched with its Avro schema"));
        }
        match (value.get_kind(), resolve_name(schema, self.names)) {
            (_, Schema::Union(union)) => {
                let is_null = value.is_empty_cell(accepts_text(schema)) && union.variants().contains(&Schema::Null);
                self.convert_union(if is_null { Value::NULL } else { value }, name, union.variants(), depth + 1)
            }
            (ValueKind::Object | ValueKind::CsvCell, Schema::Record(record)) => {
                self.convert_record(value, record, depth + 1)
            }
            (ValueKind::Object | ValueKind::CsvCell, Schema::Map(map)) => {
                let mut entries = std::collections::HashMap::new();
                value.for_each_field(|key, item| {
                    let item = self.convert(item, name, &map.types, depth + 1).map_err(|error| error.in_field(key))?;
                    entries.insert(String::from_utf8_lossy(key).into_owned(), item);
                    Ok(())
                })?;
                Ok(AvroValue::Map(entries))
            }
            (ValueKind::Array | ValueKind::CsvCell, Schema::Array(array)) => {
                let items = list_items(value)?.into_iter().zip(0..).map(|(item, index)| {
                    self.convert(item, name, &array.items, depth + 1).map_err(|error| error.in_item(index))
                });
                items.collect::<Result<_>>().map(AvroValue::Array)
            }
            (kind, schema) => match self.convert_scalar(value, kind, name, schema) {
                Ok(Some(scalar)) => Ok(scalar),
                // The reader's error names the source setting that would make the cell valid.
                Err(error) if kind == ValueKind::CsvCell => Err(error),
                Ok(None) | Err(_) => Err(ValueError::expected(
                    format_args!("Avro's {:?}", SchemaKind::from(schema)),
                    self.reader.read_json(value)?,
                )),
            },
        }
    }

    /// Selects the first branch that accepts `value`.
    fn convert_union(&mut self, value: Value, name: &str, branches: &'s [Schema], depth: u32) -> Result<AvroValue> {
        let mut last_error = None;
        for (index, branch) in branches.iter().enumerate() {
            let is_null_branch = matches!(branch, Schema::Null);
            if is_null_branch && !value.is_null() && branches.len() > 1 {
                continue;
            }
            match self.convert(value, name, branch, depth) {
                Ok(converted) => return Ok(AvroValue::Union(index as u32, converted.into())),
                Err(error) => last_error = Some(error),
            }
        }
        Err(last_error.unwrap_or_else(|| value.describe_mismatch("a value of an empty union")))
    }

    fn convert_record(&mut self, value: Value, record: &'s RecordSchema, depth: u32) -> Result<AvroValue> {
        let mut members = vec![None; record.fields.len()];
        value.for_each_field(|name, member| {
            let Some(index) = record.fields.iter().position(|field| field.name.as_bytes() == name) else {
                return Err(ValueError::new(format_args!("is not in the Avro record {}", record.name)).in_field(name));
            };
            members[index] = Some(member);
            Ok(())
        })?;
        let fields = record.fields.iter().zip(members).map(|(field, member)| {
            let converted = self.convert_field(member, field, depth).map_err(|error| error.in_field(&field.name))?;
            Ok((field.name.clone(), converted))
        });
        fields.collect::<Result<_>>().map(AvroValue::Record)
    }

    /// A missing member or an empty CSV cell is the default if there is one, or else null if that is allowed.
    fn convert_field(&mut self, member: Option<Value>, field: &'s RecordField, depth: u32) -> Result<AvroValue> {
        let is_absent = member.is_none_or(|member| member.is_empty_cell(accepts_text(&field.schema)));
        if is_absent && let Some(default) = get_default(field) {
            return self.convert_default(default, &field.schema).map_err(ValueError::new);
        }
        let converted = self.convert(member.unwrap_or(Value::NULL), &field.name, &field.schema, depth);
        converted.map_err(|error| if member.is_none() { ValueError::new("is missing") } else { error })
    }

    /// Avro has its own encoding of defaults: times are counts, and each byte is one code point of a string.
    fn convert_default(&self, default: &serde_json::Value, schema: &'s Schema) -> AvroResult<AvroValue> {
        let value = match (default.as_str(), resolve_name(schema, self.names)) {
            (Some(text), Schema::Bytes | Schema::Fixed(_) | Schema::Decimal(_)) => {
                AvroValue::Bytes(text.chars().map(|point| point as u8).collect())
            }
            _ => AvroValue::try_from(default.clone())?,
        };
        value.resolve_schemata(schema, self.names.get_schemata().to_vec())
    }

    /// `None` if `value` is of another kind, or is outside the range of `schema`.
    fn convert_scalar(
        &mut self,
        value: Value,
        kind: ValueKind,
        name: &str,
        schema: &Schema,
    ) -> Result<Option<AvroValue>> {
        let is_any_of = |kinds: &[ValueKind]| kind == ValueKind::CsvCell || kinds.contains(&kind);
        let (is_integer, is_string) = (is_any_of(&[ValueKind::Integer]), is_any_of(&[ValueKind::String]));
        let is_number = is_integer || kind == ValueKind::Float;
        let reader = &mut *self.reader;
        Ok(match schema {
            Schema::Null => value.is_null().then_some(AvroValue::Null),
            Schema::Boolean if is_any_of(&[ValueKind::Bool]) => Some(AvroValue::Boolean(reader.read_bool(value)?)),
            Schema::Int if is_integer => reader.read_integer(value)?.try_into().ok().map(AvroValue::Int),
            Schema::Long if is_integer => Some(AvroValue::Long(reader.read_integer(value)?)),
            Schema::Float if is_number => Some(AvroValue::Float(reader.read_f32(value)?)),
            Schema::Double if is_number => {
                Some(reader.read_float(value)?).filter(|float| float.is_finite()).map(AvroValue::Double)
            }
            Schema::String if is_string => Some(AvroValue::String(read_string(reader, value)?)),
            Schema::Bytes if is_string => Some(AvroValue::Bytes(reader.read_bytes(value)?.to_vec())),
            Schema::Fixed(fixed) if is_string => {
                let bytes = reader.read_bytes(value)?;
                (bytes.len() == fixed.size).then(|| AvroValue::Fixed(fixed.size, bytes.to_vec()))
            }
            Schema::Enum(choice) if is_string => {
                let text = read_string(reader, value)?;
                let symbol = if kind == ValueKind::CsvCell { text.trim_ascii() } else { &text };
                let index = choice.symbols.iter().position(|known| known == symbol);
                index.map(|index| AvroValue::Enum(index as u32, symbol.to_owned()))
            }
            Schema::Uuid(_) if is_string => read_string(reader, value)?.parse().ok().map(AvroValue::Uuid),
            Schema::Decimal(decimal) if is_number || is_string => read_unscaled(reader, value, decimal)?,
            Schema::BigDecimal if is_number || is_string => {
                parse_big_decimal(reader.read_decimal(value)?.as_bytes()).map(AvroValue::BigDecimal)
            }
            Schema::Duration(_) if is_any_of(&[ValueKind::Array]) => read_duration(reader, value)?,
            _ => return self.convert_time(value, kind, name, schema),
        })
    }

    /// An integer that no time format of the job accepts is the count that Avro stores.
    fn convert_time(
        &mut self,
        value: Value,
        kind: ValueKind,
        name: &str,
        schema: &Schema,
    ) -> Result<Option<AvroValue>> {
        let from_count: fn(i64) -> Option<AvroValue> = match schema {
            Schema::Date => |days| days.try_into().ok().map(AvroValue::Date),
            Schema::TimeMillis => |count| count.try_into().ok().map(AvroValue::TimeMillis),
            Schema::TimeMicros => |count| Some(AvroValue::TimeMicros(count)),
            Schema::TimestampMillis => |count| Some(AvroValue::TimestampMillis(count)),
            Schema::TimestampMicros => |count| Some(AvroValue::TimestampMicros(count)),
            Schema::TimestampNanos => |count| Some(AvroValue::TimestampNanos(count)),
            Schema::LocalTimestampMillis => |count| Some(AvroValue::LocalTimestampMillis(count)),
            Schema::LocalTimestampMicros => |count| Some(AvroValue::LocalTimestampMicros(count)),
            Schema::LocalTimestampNanos => |count| Some(AvroValue::LocalTimestampNanos(count)),
            _ => return Ok(None),
        };
        let count = match kind {
            ValueKind::Integer if !self.time.parser.has_custom_format(name) => self.reader.read_integer(value)?,
            ValueKind::Integer => {
                self.read_time_count(value, name, schema).or_else(|_| self.reader.read_integer(value))?
            }
            _ => self.read_time_count(value, name, schema)?,
        };
        Ok(from_count(count))
    }

    /// Returns the time in the unit of `schema`, rounded down.
    fn read_time_count(&mut self, value: Value, name: &str, schema: &Schema) -> Result<i64> {
        let (reader, parser) = (&mut *self.reader, self.time.parser);
        let micros = match schema {
            Schema::Date => return Ok(to_epoch_days(reader.read_date(value, name, parser)?).into()),
            Schema::TimeMillis | Schema::TimeMicros => {
                reader.read_time_of_day(value)?.duration_since(Time::midnight()).as_micros() as i64
            }
            Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos => {
                reader.read_timestamp(value, name, self.time)?
            }
            _ => reader.read_local_timestamp(value, name, parser)?,
        };
        match schema {
            Schema::TimeMillis | Schema::TimestampMillis | Schema::LocalTimestampMillis => Ok(micros.div_euclid(1000)),
            Schema::TimestampNanos | Schema::LocalTimestampNanos => {
                // RFC 3339 text may have three more digits than Eddy's timestamps.
                let written_time = Pieces::parse(reader.read_text(value)?.trim_ascii()).ok().and_then(|it| it.time());
                let nanos = i128::from(micros) * 1000 + i128::from(written_time.map_or(0, Time::nanosecond));
                nanos.try_into().map_err(|_| value.describe_mismatch("a time from 1677 to 2262"))
            }
            _ => Ok(micros),
        }
    }
}

/// Whether whitespace in a CSV cell is a value of `schema`.
fn accepts_text(schema: &Schema) -> bool {
    match schema {
        Schema::Union(union) => union.variants().iter().any(accepts_text),
        _ => matches!(schema, Schema::String),
    }
}

fn list_items(array: Value) -> Result<Vec<Value>> {
    let mut items = Vec::new();
    array.for_each_item(|item| {
        items.push(item);
        Ok(())
    })?;
    Ok(items)
}

fn read_string(reader: &mut ValueReader, value: Value) -> Result<String> {
    String::from_utf8(reader.read_text(value)?.to_vec()).map_err(ValueError::new)
}

fn read_unscaled(reader: &mut ValueReader, value: Value, schema: &DecimalSchema) -> Result<Option<AvroValue>> {
    let digits = reader.read_decimal(value)?.to_unscaled(schema.precision.get().min(MAX_DECIMAL_DIGITS), schema.scale);
    let integer = digits.and_then(|digits| digits.parse::<BigDecimal>().ok());
    let decimal = integer.and_then(|it| Decimal::new(it.as_bigint_and_scale().0.to_signed_bytes_be()).ok());
    Ok(decimal.map(AvroValue::Decimal))
}

fn parse_big_decimal(text: &[u8]) -> Option<BigDecimal> {
    let number: BigDecimal = str::from_utf8(text).ok().filter(|text| text.len() <= MAX_DECIMAL_DIGITS)?.parse().ok()?;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DECIMAL_DIGITS as u64).then_some(number)
}

/// Reads `[months, days, milliseconds]`.
fn read_duration(reader: &mut ValueReader, value: Value) -> Result<Option<AvroValue>> {
    let read_count = |item: Value| {
        (item.get_kind() == ValueKind::Integer).then(|| u32::try_from(reader.read_integer(item).ok()?).ok())?
    };
    let counts: Option<Vec<_>> = list_items(value)?.into_iter().map(read_count).collect();
    let Some(&[months, days, millis]) = counts.as_deref() else { return Ok(None) };
    Ok(Some(AvroValue::Duration(Duration::new(Months::new(months), Days::new(days), Millis::new(millis)))))
}
