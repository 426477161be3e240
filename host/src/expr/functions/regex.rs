//! Regular expressions. A pattern is a constant, which is compiled once and matches in linear time.

use regex_automata::meta::Regex;
use regex_automata::util::iter::Searcher;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::util::syntax;
use regex_automata::{Input, Match};

use super::{Body, Function, PrepareError, PrepareResult, create_kernel, get_constant_text};
use crate::expr::json::{build_bytes, check_length};
use crate::expr::value::Value;

const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_GROUP: usize = 9;

/// The start and end of each group that can be referred to.
type GroupOffsets = [Option<NonMaxUsize>; 2 * (MAX_GROUP + 1)];

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "regexp_matches(string text, pattern text, options text?) -> boolean",
        "Whether `pattern` matches anywhere. The options are `i` to ignore case, `s` for `.` to match a line break, and \
         `l` for a literal pattern.",
        "regexp_matches('Error 42', 'error [0-9]+', 'i')",
        Body::Prepared(|constants| prepare_match(constants, false)),
    ),
    Function::new(
        "regexp_full_match(string text, pattern text, options text?) -> boolean",
        "Whether `pattern` matches the whole string, as `similar to` does.",
        "regexp_full_match('ab1', '[a-z]+')",
        Body::Prepared(|constants| prepare_match(constants, true)),
    ),
    Function::new(
        "regexp_extract(string text, pattern text, group bigint?, options text?) -> text",
        "The first match, or one of its groups 1 to 9. `''` if there is none.",
        "regexp_extract('id=42&x=1', 'id=([0-9]+)', 1)",
        Body::Prepared(prepare_extract),
    ),
    Function::new(
        "regexp_replace(string text, pattern text, replacement text, options text?) -> text",
        "Replaces the first match, or all with the option `g`. `\\1` is a group.",
        r"regexp_replace('a1b2', '([0-9])', '<\1>', 'g')",
        Body::Prepared(prepare_replace),
    ),
];

fn get_options<'a>(constants: &[Option<Value<'a>>], index: usize, valid: &str) -> Result<&'a str, PrepareError> {
    let options = if index < constants.len() { get_constant_text(constants, index)? } else { "" };
    match options.chars().find(|&option| !valid.contains(option)) {
        Some(option) => Err((index, format!("unknown option `{option}`: the options are the letters of `{valid}`"))),
        None => Ok(options),
    }
}

fn compile_regex(constants: &[Option<Value>], options: &str, is_anchored: bool) -> Result<Regex, PrepareError> {
    let pattern = get_constant_text(constants, 1)?;
    let pattern = if options.contains('l') { regex::escape(pattern) } else { pattern.to_owned() };
    let syntax =
        syntax::Config::new().case_insensitive(options.contains('i')).dot_matches_new_line(options.contains('s'));
    let build_regex = |pattern: &str| {
        let limits = Regex::config().nfa_size_limit(Some(MAX_COMPILED_BYTES));
        Regex::builder().syntax(syntax).configure(limits).build(pattern).map_err(|error| {
            let cause = match error.syntax_error() {
                Some(cause) => cause.to_string().rsplit("error: ").next().unwrap_or_default().to_owned(),
                None => format!("it compiles to more than {} MiB", MAX_COMPILED_BYTES >> 20),
            };
            (1, format!("invalid regular expression: {cause}"))
        })
    };
    // The pattern is first checked alone, since a group around it could balance its parentheses.
    let regex = build_regex(&pattern)?;
    if is_anchored { build_regex(&format!(r"\A(?:{pattern})\z")) } else { Ok(regex) }
}

fn get_group<'a>(text: &'a [u8], offsets: &GroupOffsets, group: usize) -> &'a [u8] {
    offsets[2 * group].zip(offsets[2 * group + 1]).map_or(b"", |(start, end)| &text[start.get()..end.get()])
}

fn prepare_match(constants: &[Option<Value>], is_anchored: bool) -> PrepareResult {
    let regex = compile_regex(constants, get_options(constants, 2, "ils")?, is_anchored)?;
    create_kernel(move |args, _| Ok(Value::Bool(regex.is_match(args[0].get_bytes()))))
}

fn prepare_extract(constants: &[Option<Value>]) -> PrepareResult {
    let regex = compile_regex(constants, get_options(constants, 3, "ils")?, false)?;
    let last_group = MAX_GROUP.min(regex.captures_len() - 1);
    let group = match constants.get(2) {
        None => 0,
        Some(&Some(Value::Integer(group))) if (0..=last_group as i64).contains(&group) => group as usize,
        Some(_) => return Err((2, format!("`group` must be a constant from 0 to {last_group}"))),
    };
    create_kernel(move |args, _| {
        let (text, mut offsets) = (args[0].get_bytes(), GroupOffsets::default());
        let found = regex.search_slots(&Input::new(text), &mut offsets[..2 * group + 2]);
        Ok(Value::Text(found.map_or(b"", |_| get_group(text, &offsets, group))))
    })
}

fn prepare_replace(constants: &[Option<Value>]) -> PrepareResult {
    let options = get_options(constants, 3, "gils")?;
    let (regex, max_count) =
        (compile_regex(constants, options, false)?, if options.contains('g') { usize::MAX } else { 1 });
    create_kernel(move |args, arena| {
        let (text, mut offsets) = (args[0].get_bytes(), GroupOffsets::default());
        let replaced = build_bytes(arena, |out| {
            let (mut searcher, mut start) = (Searcher::new(Input::new(text)), 0);
            for _ in 0..max_count {
                let found = searcher.advance(|input| {
                    let pattern = regex.search_slots(input, &mut offsets);
                    let bounds = pattern.zip(offsets[0].zip(offsets[1]));
                    Ok(bounds.map(|(pattern, (start, end))| Match::new(pattern, start.get()..end.get())))
                });
                let Some(found) = found else { break };
                out.extend_from_slice(&text[start..found.start()]);
                let mut replacement = args[2].get_bytes();
                while !replacement.is_empty() {
                    let (part, length) = match replacement {
                        [b'\\', digit @ b'0'..=b'9', ..] => (get_group(text, &offsets, usize::from(digit - b'0')), 2),
                        [b'\\', b'\\', ..] => (&replacement[..1], 2),
                        _ => (&replacement[..1], 1),
                    };
                    out.extend_from_slice(part);
                    check_length(out.len(), arena)?;
                    replacement = &replacement[length..];
                }
                start = found.end();
            }
            out.extend_from_slice(&text[start..]);
            Ok(())
        });
        replaced.map(Value::Text)
    })
}
