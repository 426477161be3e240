//! Functions of objects and arrays. Those that read one also take it as text.

use super::{Body, Function, create_kernel, define};
use crate::expr::Arena;
use crate::expr::json::{build_bytes, check_length, parse_json};
use crate::expr::value::{DataType, Result, Value};
use crate::formats::{ValueError, write_json_string};

pub const FUNCTIONS: &[Function] = &[
    define(
        "json_extract(value json, path json) -> json",
        "`value -> path`. The path is a name, an index from 0, or a path such as `'$.a[0]'` or `'/a/0'`.",
        r#"json_extract('{"a": [5, 6]}', '$.a[1]')"#,
        extract_path,
    ),
    define(
        "json_extract_string(value json, path json) -> text",
        "`value ->> path`: the same, as text.",
        r#"json_extract_string('{"a": 5}', 'a')"#,
        |args, arena| extract_path(args, arena)?.cast(DataType::Text, arena),
    ),
    define(
        "json_array_length(value json, path json?) -> bigint",
        "The number of items, or 0 if it is not an array.",
        "json_array_length([1, 2])",
        |args, arena| match extract_path(args, arena)? {
            Value::Null => Ok(Value::Null),
            array => array.count_items().map(Value::Integer),
        },
    ),
    define(
        "list_contains / array_contains(array json, item json) -> boolean",
        "Whether the array has an item that equals `item`.",
        "list_contains(['a', 'b'], 'b')",
        |args, arena| {
            let mut is_found = false;
            parse_container(args[0], arena)?.for_each_item(|item| {
                is_found |= !item.is_null() && item.normalize(arena).and_then(|item| item.equals(args[1])) == Ok(true);
            })?;
            Ok(Value::Bool(is_found))
        },
    ),
    define(
        "json_keys(value json, path json?) -> json",
        "An array of an object's names.",
        "json_keys({a: 1, b: 2})",
        |args, arena| {
            let mut names = Vec::new();
            extract_path(args, arena)?.for_each_member(|name, _| {
                names.push(Value::Text(arena.alloc_slice_copy(name)));
                Ok(())
            })?;
            build_array(names, arena)
        },
    ),
    define("json_valid(string text) -> boolean", "Whether the text is JSON.", "json_valid('{')", |args, arena| {
        Ok(Value::Bool(parse_json(args[0].get_bytes(), arena).is_ok()))
    }),
    Function::new(
        "json_object(name_or_value json?...) -> json",
        "An object of alternating names and values. `{a: 1}` is the same.",
        "json_object('a', 1, 'b', null)",
        Body::Prepared(|constants| match constants.len() % 2 {
            0 => create_kernel(build_object),
            _ => Err((constants.len() - 1, "this name has no value".to_owned())),
        }),
    )
    .with_null_arguments(),
    define(
        "json_array(item json?...) -> json",
        "An array. `[1, 'a']` is the same.",
        "json_array(1, 'a')",
        |args, arena| build_array(args.iter().copied(), arena),
    )
    .with_null_arguments(),
    define("to_json(value json) -> text", "The value's JSON, as text.", "to_json([1, 'a'])", |args, arena| {
        build_bytes(arena, |out| args[0].write_json(out)).map(Value::Text)
    }),
    define(
        "typeof(value json) -> text",
        "The type of this value: `json` for an object or an array.",
        "typeof(1.5)",
        |args, _| Ok(Value::Text(args[0].get_type().get_name().as_bytes())),
    )
    .with_null_arguments(),
];

pub fn build_array<'a, 'b>(items: impl IntoIterator<Item = Value<'b>>, arena: &'a Arena) -> Result<Value<'a>> {
    let array = build_bytes(arena, |out| {
        out.push(b'[');
        for (index, item) in items.into_iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            item.write_json(out)?;
            check_length(out.len(), arena)?;
        }
        out.push(b']');
        Ok(())
    });
    array.map(Value::Json)
}

fn build_object<'a>(args: &[Value<'a>], arena: &'a Arena) -> Result<Value<'a>> {
    let object = build_bytes(arena, |out| {
        out.push(b'{');
        for (index, [name, value]) in args.as_chunks().0.iter().enumerate() {
            let Value::Text(name) = name else {
                return Err(ValueError::new(format_args!("expected text as a name, found {name}")));
            };
            out.extend((index > 0).then_some(b','));
            write_json_string(name, out);
            out.push(b':');
            value.write_json(out)?;
            check_length(out.len(), arena)?;
        }
        out.push(b'}');
        Ok(())
    });
    object.map(Value::Json)
}

/// Parses text that starts as an object or an array does. Any other value is a scalar.
fn parse_container<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    match value {
        Value::Text(text) if matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) => parse_json(text, arena),
        _ => Ok(value),
    }
}

/// Returns the part of `args[0]` at the path `args[1]`, if there is a path.
fn extract_path<'a>(args: &[Value<'a>], arena: &'a Arena) -> Result<Value<'a>> {
    let root = parse_container(args[0], arena)?;
    match args.get(1).copied() {
        None => Ok(root),
        Some(Value::Integer(index)) => root.get_item(index),
        Some(path @ Value::Text([b'$', ..])) => follow_json_path(root, path),
        Some(path @ Value::Text([b'/', ..])) => {
            path.get_str().split('/').skip(1).try_fold(root, |container, segment| {
                match (container, segment.parse::<u32>()) {
                    (Value::Json([b'[', ..]), Ok(index)) => container.get_item(index.into()),
                    _ if segment.contains('~') => {
                        container.get_member(segment.replace("~1", "/").replace("~0", "~").as_bytes())
                    }
                    _ => container.get_member(segment.as_bytes()),
                }
            })
        }
        Some(Value::Text(name)) => root.get_member(name),
        Some(other) => Err(ValueError::new(format_args!("expected text or an integer as a path, found {other}"))),
    }
}

fn follow_json_path<'a>(mut value: Value<'a>, path: Value) -> Result<Value<'a>> {
    let create_error = || ValueError::new(format_args!("{path} is not a path such as '$.a[0]'"));
    let mut rest = &path.get_str()[1..];
    while !rest.is_empty() {
        (value, rest) = if let Some(quoted) = rest.strip_prefix(".\"") {
            let (name, rest) = quoted.split_once('"').ok_or_else(create_error)?;
            (value.get_member(name.as_bytes())?, rest)
        } else if let Some(member) = rest.strip_prefix('.').filter(|member| !member.starts_with(['*', '.'])) {
            let (name, rest) = member.split_at(member.find(['.', '[']).unwrap_or(member.len()));
            (value.get_member(name.as_bytes())?, rest)
        } else {
            let (index, rest) =
                rest.strip_prefix('[').and_then(|item| item.split_once(']')).ok_or_else(create_error)?;
            (value.get_item(index.trim_start_matches('#').parse().map_err(|_| create_error())?)?, rest)
        };
    }
    Ok(value)
}
