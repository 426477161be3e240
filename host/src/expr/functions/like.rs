//! The operators `like` and `ilike`.

use memchr::memmem::Finder;

use super::text::{map_characters, to_lowercase};
use super::{Body, Function, PrepareResult, create_kernel, define_operator};
use crate::expr::value::{Result, Value};
use crate::formats::ValueError;

pub const OPERATORS: &[Function] = &[
    Function::new("like(string text, pattern text, escape text?) -> boolean", "", "", Body::Prepared(prepare_like)),
    define_operator("ilike(string text, pattern text, escape text?) -> boolean", |args, arena| {
        let mut lowered = [Value::Text(b""); 3];
        for (lowered, &argument) in lowered.iter_mut().zip(args) {
            *lowered = Value::Text(map_characters(argument, to_lowercase, arena)?);
        }
        match_pattern(&lowered)
    }),
];

/// A constant pattern whose only wildcard is `%` becomes a sequence of substring searches.
fn prepare_like(constants: &[Option<Value>]) -> PrepareResult {
    let segments: Vec<_> = match constants {
        [_, Some(Value::Text(pattern))] if !pattern.contains(&b'_') => pattern.split(|&byte| byte == b'%').collect(),
        _ => Vec::new(),
    };
    let [prefix, middle @ .., suffix] = &segments[..] else { return create_kernel(|args, _| match_pattern(args)) };
    let (prefix, suffix) = (prefix.to_vec(), suffix.to_vec());
    let finders: Vec<_> = middle.iter().map(|segment| Finder::new(segment).into_owned()).collect();
    create_kernel(move |args, _| {
        let inner = args[0].get_bytes().strip_prefix(&prefix[..]).and_then(|rest| rest.strip_suffix(&suffix[..]));
        let find_all = |inner| {
            finders
                .iter()
                .try_fold(inner, |rest: &[u8], finder| Some(&rest[finder.find(rest)? + finder.needle().len()..]))
        };
        Ok(Value::Bool(inner.and_then(find_all).is_some()))
    })
}

/// On a mismatch it backtracks only to the last `%`, so its time is at most the product of the two lengths.
fn match_pattern(args: &[Value]) -> Result<Value<'static>> {
    let mut escape_characters = args.get(2).map_or("", |escape| escape.get_str()).chars();
    let (escape, None) = (escape_characters.next(), escape_characters.next()) else {
        return Err(ValueError::new("`escape` must be one character"));
    };
    let (mut text, mut pattern) = (args[0].get_str().chars(), args[1].get_str().chars());
    let mut last_wildcard = None;
    loop {
        let is_match = match pattern.next() {
            next @ Some(_) if next == escape => {
                let literal =
                    pattern.next().ok_or_else(|| ValueError::new("the pattern ends with its escape character"))?;
                text.next() == Some(literal)
            }
            Some('%') => {
                last_wildcard = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some(literal) => text.next() == Some(literal),
            None if text.as_str().is_empty() => return Ok(Value::Bool(true)),
            None => false,
        };
        if !is_match {
            let Some((skipped_text, rest_of_pattern)) = &mut last_wildcard else { return Ok(Value::Bool(false)) };
            if skipped_text.next().is_none() {
                return Ok(Value::Bool(false));
            }
            (text, pattern) = (skipped_text.clone(), rest_of_pattern.clone());
        }
    }
}
