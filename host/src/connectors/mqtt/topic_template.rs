//! A sink's `topic`, which may be computed from each record.

use schemars::JsonSchema;
use serde::Deserialize;

use super::topic::check_topic_name;
use crate::config::Short;
use crate::connectors::api::context::ConfigContext;
use crate::expr::{
    Arena, Context, Expression, InputFields, RecordMetadata, RowReader, RowType, compile_expression, parse_expression,
};
use crate::formats::{Converter, Format, ValueError};
use crate::record::Row;

pub type TopicSetting = Short<TopicSource>;

#[derive(Default, Deserialize, JsonSchema)]
pub struct TopicSource {
    /// A SQL expression whose value is the whole topic.
    expression: String,
    #[serde(skip)]
    template: Option<String>,
}

impl From<&str> for TopicSource {
    fn from(template: &str) -> Self {
        Self { template: Some(template.to_owned()), ..Self::default() }
    }
}

enum Part {
    Literal(String),
    /// Its value must stay within one level, so that a record cannot select another part of the topic tree.
    Placeholder {
        text: String,
        expression: Expression,
    },
    WholeTopic(Expression),
}

pub struct TopicTemplate {
    parts: Vec<Part>,
    reader: RowReader,
}

impl TopicTemplate {
    pub fn compile(Short(source): TopicSetting, config_context: &mut ConfigContext) -> Option<Self> {
        let mut fields = InputFields::new(0, RowType::Unknown, Vec::new());
        let mut compile = |text: &str, field: &str, config_context: &mut ConfigContext| {
            let compiled = parse_expression(text).and_then(|ast| compile_expression(&ast, &mut fields));
            let path = config_context.section.path(field);
            compiled.map_err(|error| error.report(text, &path, config_context.diagnostics)).ok()
        };
        let Some(template) = source.template else {
            let expression = compile(&source.expression, "topic.expression", config_context)?;
            return Some(Self { parts: vec![Part::WholeTopic(expression)], reader: fields.into_reader() });
        };
        let (mut parts, mut sample_topic, mut rest) = (Vec::new(), String::new(), &*template);
        while let Some((literal, after_brace)) = rest.split_once('{') {
            let Some(length) = find_closing_brace(after_brace) else {
                config_context.add_error("topic", "a `{` has no closing `}`");
                return None;
            };
            let text = after_brace[..length].to_owned();
            let expression = compile(&text, "topic", config_context)?;
            parts.extend([Part::Literal(literal.to_owned()), Part::Placeholder { text, expression }]);
            sample_topic.extend([literal, "x"]);
            rest = &after_brace[length + 1..];
        }
        parts.push(Part::Literal(rest.to_owned()));
        if let Err(cause) = check_topic_name(&(sample_topic + rest)) {
            config_context.add_error("topic", format!("the topic {cause}"));
        }
        Some(Self { parts, reader: fields.into_reader() })
    }

    /// `format` is that of the rows.
    pub fn create_renderer(&self, format: &Format) -> TopicRenderer<'_> {
        let reads_value = self.reader.count_slots() > self.reader.list_metadata_columns().len();
        let converter = reads_value.then(|| Converter::new(format, self.reader.get_format()));
        TopicRenderer { template: self, converter, arena: Arena::new(), converted_row: Vec::new() }
    }
}

/// Returns the index of the first `}` that is outside SQL quotes.
fn find_closing_brace(text: &str) -> Option<usize> {
    let mut open_quote = None;
    text.bytes().position(|byte| {
        match open_quote {
            None if byte == b'\'' || byte == b'"' => open_quote = Some(byte),
            Some(quote) if byte == quote => open_quote = None,
            _ => {}
        }
        byte == b'}' && open_quote.is_none()
    })
}

pub struct TopicRenderer<'a> {
    template: &'a TopicTemplate,
    /// `None` if no expression reads the value, which then need not have fields.
    converter: Option<Converter>,
    arena: Arena,
    converted_row: Vec<u8>,
}

impl TopicRenderer<'_> {
    /// Appends the topic of `row`, and checks that it is a valid topic name.
    pub fn write_topic(&mut self, row: &Row, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        self.write_parts(row, out).map_err(|cause| format!("cannot compute the topic: {cause}"))?;
        let topic = str::from_utf8(&out[start..]).map_err(|_| "is not UTF-8".to_owned());
        topic.and_then(check_topic_name).map_err(|cause| format!("the topic {cause}"))
    }

    fn write_parts(&mut self, row: &Row, out: &mut Vec<u8>) -> Result<(), ValueError> {
        let Self { template, converter, arena, converted_row } = self;
        arena.reset();
        converted_row.clear();
        match converter {
            Some(_) if row.tombstone => return Err(ValueError::new("a tombstone has no fields; use `record_key()`")),
            Some(converter) => converter.convert(row.value, converted_row)?,
            None => {}
        }
        let get_metadata = || RecordMetadata { key: row.key, time: row.time, headers: row.headers };
        let inputs = [template.reader.read_row(converted_row, get_metadata, arena)?];
        let (context, topic_start) = (Context::new(&inputs, arena), out.len());
        for part in &template.parts {
            match part {
                Part::Literal(literal) => out.extend_from_slice(literal.as_bytes()),
                Part::WholeTopic(expression) => match expression.evaluate_raw(&context)? {
                    value if value.is_null() => return Err(ValueError::new("the expression is null")),
                    value => value.write_key_text(out)?,
                },
                Part::Placeholder { text, expression } => {
                    let (value, start) = (expression.evaluate_raw(&context)?, out.len());
                    value.write_key_text(out)?;
                    let problem = match &out[start..] {
                        _ if value.is_null() => "is null",
                        [] => "is empty",
                        [b'$', ..] if start == topic_start => "begins with `$`, which brokers reserve",
                        level if level.contains(&b'/') => "contains `/`, and must be within one level",
                        _ => continue,
                    };
                    return Err(ValueError::new(format_args!("`{text}` {problem}")));
                }
            }
        }
        Ok(())
    }
}
