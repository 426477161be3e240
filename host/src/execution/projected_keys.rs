//! Takes keys from a source's projection, so that a step's `key` does not scan and copy each JSON value again.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::formats::{Field, FieldCursor, Format, Schema, TypedField, is_plain_json_string, take_untyped_field};
use crate::plan::{Key, KeyPart};
use crate::record::{Batch, MetadataArena};

/// Returns the projection of `batch`, with new keys. `None` unless every key is certain to be the one that a scan would give.
pub fn assign_keys_from_projection(key: &Key, batch: &Arc<Batch>, arena: &mut MetadataArena) -> Option<Batch> {
    let (format @ Format::Typed(schema), values) = batch.projection.as_ref()? else { return None };
    let (Schema::Struct(shape), Format::Json) = (&**schema, &batch.format) else { return None };
    let find_field_index = |part: &KeyPart| match part {
        KeyPart::Field(path) => {
            shape.fields.iter().position(|field| field.name == path.as_str() && field.default.is_none())
        }
        KeyPart::Expression { .. } => None,
    };
    let field_indices = key.get_parts().iter().map(find_field_index).collect::<Option<SmallVec<[_; 4]>>>()?;
    let fields = &shape.fields[..=*field_indices.iter().max()?];
    let (mut row_metadata, mut key_bytes) = (batch.row_metadata.clone(), Vec::new());
    let mut field_values = vec![TypedField::Null; fields.len()];
    let are_untyped = fields.iter().all(Field::is_untyped);
    for (metadata, mut row) in row_metadata.iter_mut().zip(values.iter()) {
        if are_untyped {
            for value in &mut field_values {
                *value = TypedField::Json(take_untyped_field(&mut row));
            }
        } else {
            let mut cursor = FieldCursor::new(row, true);
            for (value, field) in field_values.iter_mut().zip(fields) {
                *value = cursor.read_field(&field.schema).ok()?;
            }
        }
        if let [index] = field_indices[..] {
            metadata.key = arena.add_cell(get_key_text(field_values[index])?);
            continue;
        }
        key_bytes.clear();
        for (part_index, &index) in field_indices.iter().enumerate() {
            key.append_part(part_index, get_key_text(field_values[index])?, &mut key_bytes);
        }
        metadata.key = arena.add_cell(&key_bytes);
    }
    let unprojected = Some((batch.clone(), (0..batch.len() as u32).collect()));
    Some(Batch { values: values.clone().into(), row_metadata, unprojected, ..Batch::new(format.clone()) })
}

/// `None` for a null, and for a value whose text may differ from what was written.
#[inline(always)]
fn get_key_text(value: TypedField<'_>) -> Option<&[u8]> {
    match value {
        TypedField::Text(text) | TypedField::Json(text @ [b'-' | b'0'..=b'9', ..]) => Some(text),
        TypedField::Json([b'"', text @ .., b'"']) if is_plain_json_string(text) => Some(text),
        _ => None,
    }
}
