//! Evaluates `partition_by`, which gives each row its directory.

use crate::connectors::file::hive::{NULL_VALUE, escape_segment};
use crate::expr::{
    Arena, AstKind, CompileError, Context, Expression, InputFields, RecordMetadata, RowReader, SelectItem, SelectList,
    Value, parse_select,
};
use crate::formats::{Format, ValueError, append};
use crate::record::Row;

/// The limit of most file systems.
const MAX_SEGMENT_BYTES: usize = 255;
/// An object's whole key may have 1,024 bytes.
const MAX_DIRECTORY_BYTES: usize = 700;

pub struct Partitioning {
    levels: Vec<PartitionLevel>,
    reader: RowReader,
    /// The fields whose values the directories hold unchanged.
    pub plain_fields: Vec<String>,
}

struct PartitionLevel {
    name: String,
    /// The escaped name, and `=`.
    prefix: Vec<u8>,
    expression: Expression,
}

/// The buffers of one thread.
#[derive(Default)]
pub struct DirectoryBuffer {
    pub directory: Vec<u8>,
    value_text: Vec<u8>,
    arena: Arena,
}

impl Partitioning {
    pub fn compile(partition_by: &str, mut fields: InputFields) -> Result<Self, CompileError> {
        let (items, mut plain_fields) = (parse_select(partition_by)?, Vec::new());
        for item in &items {
            match item {
                SelectItem::Wildcard { position, .. } => {
                    return Err(CompileError::new(*position, "`*` is not allowed here").with_fix("list the fields"));
                }
                SelectItem::Expression { ast, alias } => {
                    if let AstKind::Field(path) = &ast.kind
                        && let [name] = &path[..]
                        && alias.as_ref().is_none_or(|alias| alias == name)
                    {
                        plain_fields.push(name.clone());
                    }
                }
            }
        }
        let create_level = |(name, expression): (&str, &Expression)| {
            let mut prefix = Vec::new();
            escape_segment(name.as_bytes(), &mut prefix);
            prefix.push(b'=');
            PartitionLevel { name: name.to_owned(), prefix, expression: expression.clone() }
        };
        let levels = SelectList::compile(&items, &mut fields)?.list_fields().map(create_level).collect();
        Ok(Self { levels, reader: fields.into_reader(), plain_fields })
    }

    /// The format of the values that [`Self::build_directory`] takes.
    pub fn get_input_format(&self) -> &Format {
        self.reader.get_format()
    }

    /// Sets `buffer.directory`, which ends with `/`. `value` is that of `row`, in the input format.
    #[inline]
    pub fn build_directory(&self, value: &[u8], row: &Row, buffer: &mut DirectoryBuffer) -> Result<(), ValueError> {
        let DirectoryBuffer { directory, value_text, arena } = buffer;
        directory.clear();
        arena.reset();
        let get_metadata = || RecordMetadata { key: row.key, time: row.time, headers: row.headers };
        let inputs = [self.reader.read_row(value, get_metadata, arena)?];
        let context = Context::new(&inputs, arena);
        for PartitionLevel { name, prefix, expression } in &self.levels {
            let segment_start = directory.len();
            append(prefix, directory);
            match expression.evaluate(&context).map_err(|error| error.in_field(name))? {
                Value::Null => append(NULL_VALUE.as_bytes(), directory),
                Value::Text(text) => escape_segment(text, directory),
                other => {
                    value_text.clear();
                    other.write_text(value_text)?;
                    escape_segment(value_text, directory);
                }
            }
            if directory.len() - segment_start > MAX_SEGMENT_BYTES || directory.len() >= MAX_DIRECTORY_BYTES {
                let cause = format!(
                    "is too long for a directory: a level may have {MAX_SEGMENT_BYTES} bytes after escaping, and all \
                     levels {MAX_DIRECTORY_BYTES}"
                );
                return Err(ValueError::new(cause).in_field(name));
            }
            directory.push(b'/');
        }
        Ok(())
    }
}
