//! String functions. Positions and lengths count Unicode code points, and positions start at 1.

use memchr::memmem;

use super::{Function, define, define_operator};
use crate::expr::Arena;
use crate::expr::json::{build_bytes, check_length};
use crate::expr::value::{Result, Value};
use crate::formats::ValueError;

pub const FUNCTIONS: &[Function] = &[
    define(
        "length / len / char_length(string text) -> bigint",
        "The number of characters.",
        "length('año')",
        |args, _| Ok(Value::Integer(count_characters(args[0].get_bytes()))),
    ),
    define("strlen(string text) -> bigint", "The number of bytes in UTF-8.", "strlen('año')", |args, _| {
        Ok(Value::Integer(args[0].get_bytes().len() as i64))
    }),
    define("upper / ucase(string text) -> text", "In upper case.", "upper('año')", |args, arena| {
        map_characters(args[0], to_uppercase, arena).map(Value::Text)
    }),
    define("lower / lcase(string text) -> text", "In lower case.", "lower('Web')", |args, arena| {
        map_characters(args[0], to_lowercase, arena).map(Value::Text)
    }),
    define(
        "concat(value any...) -> text",
        "Concatenates the values that are not null.",
        "concat('a', null, 1)",
        |args, arena| join_values(args, b"", arena),
    )
    .with_null_arguments(),
    define(
        "concat_ws(separator text, value any...) -> text",
        "The same, with a separator.",
        "concat_ws('-', 'a', null, 1)",
        |args, arena| {
            if args[0].is_null() { Ok(Value::Null) } else { join_values(&args[1..], args[0].get_bytes(), arena) }
        },
    )
    .with_null_arguments(),
    define(
        "substring / substr(string text, start bigint, length bigint?) -> text",
        "A negative `start` counts from the end.",
        "substring('stream', 2, 3)",
        |args, _| Ok(take_substring(args)),
    ),
    define(
        "left(string text, count bigint) -> text",
        "The first `count` characters, or all but the last `-count`.",
        "left('stream', 3)",
        |args, _| {
            let (count, total) = (i128::from(args[1].get_integer()), count_characters(args[0].get_bytes()));
            Ok(slice_characters(args[0], 0, if count < 0 { count + i128::from(total) } else { count }))
        },
    ),
    define(
        "right(string text, count bigint) -> text",
        "The last `count` characters, or all but the first `-count`.",
        "right('stream', 3)",
        |args, _| {
            let (count, total) = (i128::from(args[1].get_integer()), count_characters(args[0].get_bytes()).into());
            Ok(slice_characters(args[0], if count < 0 { -count } else { total - count }, total))
        },
    ),
    define(
        "trim(string text, characters text?) -> text",
        "Removes spaces, or any of `characters`, from both ends.",
        "trim('  a ')",
        |args, _| Ok(to_text(args[0].get_str().trim_matches(match_trimmed(args)))),
    ),
    define(
        "ltrim(string text, characters text?) -> text",
        "The same, from the start.",
        "ltrim('007', '0')",
        |args, _| Ok(to_text(args[0].get_str().trim_start_matches(match_trimmed(args)))),
    ),
    define("rtrim(string text, characters text?) -> text", "The same, from the end.", "rtrim('a/', '/')", |args, _| {
        Ok(to_text(args[0].get_str().trim_end_matches(match_trimmed(args))))
    }),
    define(
        "lpad(string text, length bigint, padding text) -> text",
        "Pads the start, or cuts the end, to `length` characters.",
        "lpad('7', 3, '0')",
        |args, arena| join_values(&[create_padding(args, arena)?, cut_to_length(args)], b"", arena),
    ),
    define(
        "rpad(string text, length bigint, padding text) -> text",
        "Pads or cuts the end.",
        "rpad('7', 3, '.')",
        |args, arena| join_values(&[cut_to_length(args), create_padding(args, arena)?], b"", arena),
    ),
    define(
        "replace(string text, old text, new text) -> text",
        "Replaces every `old`.",
        "replace('a-b-c', '-', '+')",
        replace_all,
    ),
    define("repeat(string text, count bigint) -> text", "`count` copies.", "repeat('ab', 2)", |args, arena| {
        let (text, count) = (args[0].get_bytes(), usize::try_from(args[1].get_integer()).unwrap_or(0));
        let length = text.len().saturating_mul(count);
        check_length(length, arena)?;
        Ok(Value::Text(arena.alloc_slice_fill_with(length, |index| text[index % text.len()])))
    }),
    define("reverse(string text) -> text", "The characters in reverse order.", "reverse('abc')", |args, arena| {
        collect_characters(args[0].get_str().chars().rev(), arena).map(Value::Text)
    }),
    define(
        "contains(string text, part text) -> boolean",
        "Whether `part` occurs.",
        "contains('stream', 'rea')",
        |args, _| Ok(Value::Bool(memmem::find(args[0].get_bytes(), args[1].get_bytes()).is_some())),
    ),
    define(
        "starts_with / prefix(string text, part text) -> boolean",
        "Whether it starts with `part`.",
        "starts_with('eu-west', 'eu-')",
        |args, _| Ok(Value::Bool(args[0].get_bytes().starts_with(args[1].get_bytes()))),
    ),
    define(
        "ends_with / suffix(string text, part text) -> boolean",
        "Whether it ends with `part`.",
        "ends_with('a.csv', '.json')",
        |args, _| Ok(Value::Bool(args[0].get_bytes().ends_with(args[1].get_bytes()))),
    ),
    define(
        "strpos / instr(string text, part text) -> bigint",
        "The position of the first `part`, or 0.",
        "strpos('stream', 'rea')",
        |args, _| {
            let offset = memmem::find(args[0].get_bytes(), args[1].get_bytes());
            Ok(Value::Integer(offset.map_or(0, |offset| count_characters(&args[0].get_bytes()[..offset]) + 1)))
        },
    ),
    define(
        "split_part(string text, separator text, index bigint) -> text",
        "One part, or `''`. A negative `index` counts from the end.",
        "split_part('eu-west-3', '-', 2)",
        |args, _| {
            let (parts, index) = (split_text(args), args[2].get_integer());
            let index = if index < 0 { index + parts.clone().count() as i64 } else { index - 1 };
            Ok(to_text(usize::try_from(index).ok().and_then(|index| { parts }.nth(index)).unwrap_or_default()))
        },
    ),
    define(
        "string_split / split(string text, separator text) -> json",
        "An array of the parts.",
        "string_split('a,b', ',')",
        |args, arena| super::json::build_array(split_text(args).map(to_text), arena),
    ),
    define("ascii(string text) -> bigint", "The code point of the first character, or 0.", "ascii('A')", |args, _| {
        Ok(Value::Integer(args[0].get_str().chars().next().map_or(0, u32::from).into()))
    }),
    define("chr(code_point bigint) -> text", "The character.", "chr(65)", |args, arena| {
        let character = u32::try_from(args[0].get_integer()).ok().and_then(char::from_u32);
        let character = character.ok_or_else(|| ValueError::new(format_args!("{} is not a code point", args[0])))?;
        collect_characters([character], arena).map(Value::Text)
    }),
];

pub const OPERATORS: &[Function] =
    &[define_operator("||(value any...) -> text", |args, arena| join_values(args, b"", arena))];

fn to_text(text: &str) -> Value<'_> {
    Value::Text(text.as_bytes())
}

fn count_characters(text: &[u8]) -> i64 {
    text.iter().filter(|&&byte| byte & 0xc0 != 0x80).count() as i64
}

/// Each character maps to one character.
fn to_uppercase(character: char) -> char {
    let mut mapped = character.to_uppercase();
    match character {
        'ß' => 'ẞ',
        _ if mapped.len() == 1 => mapped.next().unwrap_or(character),
        _ => character,
    }
}

pub fn to_lowercase(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

pub fn map_characters<'a>(text: Value, map: impl Fn(char) -> char, arena: &'a Arena) -> Result<&'a [u8]> {
    let bytes = text.get_bytes();
    if !bytes.is_ascii() {
        return collect_characters(text.get_str().chars().map(map), arena);
    }
    check_length(bytes.len(), arena)?;
    Ok(arena.alloc_slice_fill_iter(bytes.iter().map(|&byte| map(char::from(byte & 0x7f)) as u8)))
}

fn collect_characters(characters: impl IntoIterator<Item = char>, arena: &Arena) -> Result<&[u8]> {
    build_bytes(arena, |out| {
        characters.into_iter().for_each(|character| out.extend(character.encode_utf8(&mut [0; 4]).as_bytes()));
        Ok(())
    })
}

/// Skips nulls.
fn join_values<'a>(values: &[Value], separator: &[u8], arena: &'a Arena) -> Result<Value<'a>> {
    let parts = || values.iter().filter(|value| !value.is_null()).map(|value| value.get_bytes());
    check_length(parts().map(|part| part.len() + separator.len()).sum(), arena)?;
    let joined = build_bytes(arena, |out| {
        for (index, part) in parts().enumerate() {
            out.extend_from_slice(if index == 0 { b"" } else { separator });
            out.extend_from_slice(part);
        }
        Ok(())
    });
    joined.map(Value::Text)
}

/// Returns the characters in `start..end`, counting from 0, that exist.
fn slice_characters(text: Value, start: i128, end: i128) -> Value {
    let bytes = text.get_bytes();
    let find_offset = |index: i128| {
        let mut offsets = (0..bytes.len()).filter(|&offset| bytes[offset] & 0xc0 != 0x80);
        offsets.nth(index.clamp(0, bytes.len() as i128) as usize).unwrap_or(bytes.len())
    };
    Value::Text(&bytes[find_offset(start)..find_offset(end.max(start))])
}

fn take_substring<'a>(args: &[Value<'a>]) -> Value<'a> {
    let start = match i128::from(args[1].get_integer()) {
        from_end @ ..0 => from_end + i128::from(count_characters(args[0].get_bytes())),
        position => position - 1,
    };
    let end = args.get(2).map_or(i128::MAX, |length| start + i128::from(length.get_integer()));
    slice_characters(args[0], start.min(end), start.max(end))
}

fn match_trimmed<'a>(args: &[Value<'a>]) -> impl Fn(char) -> bool + use<'a> {
    let characters = args.get(1).map(|characters| characters.get_str());
    // These are the characters of Unicode's category Zs.
    let is_space = |c: char| c.is_whitespace() && !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}');
    move |character| characters.map_or_else(|| is_space(character), |characters| characters.contains(character))
}

fn cut_to_length<'a>(args: &[Value<'a>]) -> Value<'a> {
    slice_characters(args[0], 0, args[1].get_integer().into())
}

fn create_padding<'a>(args: &[Value], arena: &'a Arena) -> Result<Value<'a>> {
    let missing_count = args[1].get_integer().saturating_sub(count_characters(args[0].get_bytes()));
    let (missing_count, padding) = (usize::try_from(missing_count).unwrap_or(0), args[2].get_str());
    if missing_count > 0 && padding.is_empty() {
        return Err(ValueError::new("`padding` is empty"));
    }
    check_length(missing_count, arena)?;
    collect_characters(padding.chars().cycle().take(missing_count), arena).map(Value::Text)
}

fn replace_all<'a>(args: &[Value<'a>], arena: &'a Arena) -> Result<Value<'a>> {
    let [text, old, new] = [0, 1, 2].map(|index| args[index].get_bytes());
    if old.is_empty() {
        return Ok(args[0]);
    }
    let replaced = build_bytes(arena, |out| {
        let mut start = 0;
        for offset in memmem::find_iter(text, old) {
            out.extend_from_slice(&text[start..offset]);
            out.extend_from_slice(new);
            check_length(out.len(), arena)?;
            start = offset + old.len();
        }
        out.extend_from_slice(&text[start..]);
        Ok(())
    });
    replaced.map(Value::Text)
}

/// An empty separator splits the text into characters.
fn split_text<'a>(args: &[Value<'a>]) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
    let separator = args[1].get_str();
    args[0].get_str().split(separator).filter(move |part| !(separator.is_empty() && part.is_empty()))
}
