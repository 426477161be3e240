//! A validating cursor over one JSON value.
//!
//! Punctuation, plain strings and numbers are read inline. Strings with escapes go to `jiter`.

use std::borrow::Cow;
use std::mem;

use jiter::Jiter;

use super::number::Number;
use super::string::{copy_on_one_line, plain_prefix};
use crate::formats::checks::check_utf8;
use crate::formats::error::{Result, ValueError, excerpt};

/// How deeply arrays and objects may nest.
pub const MAX_JSON_DEPTH: u32 = 128;

/// Buffers that outlive a value, so that reading allocates nothing.
#[derive(Default)]
pub struct Scratch {
    tape: Vec<u8>,
    unescaped: Vec<u8>,
    /// JSON that is written only to be read again, such as a default.
    pub interim: Vec<u8>,
}

pub struct Reader<'a, 's> {
    data: &'a [u8],
    at: usize,
    depth: u32,
    pub scratch: &'s mut Scratch,
}

impl<'a, 's> Reader<'a, 's> {
    #[inline]
    pub fn new(data: &'a [u8], scratch: &'s mut Scratch) -> Result<Self> {
        check_utf8(data)?;
        Ok(Self { data, at: 0, depth: 0, scratch })
    }

    /// For the value of an outermost object's member. The caller checks that what it reads is UTF-8.
    pub fn of_member(data: &'a [u8], scratch: &'s mut Scratch) -> Self {
        Self { data, at: 0, depth: 1, scratch }
    }

    /// The first byte of the next token, or 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.data.get(self.at) {
                Some(&byte) if byte > b' ' => return byte,
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                _ => return 0,
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, token: u8) -> bool {
        let found = self.peek() == token;
        if found {
            self.at += 1;
        }
        found
    }

    #[inline]
    pub fn finish(&mut self) -> Result<()> {
        self.peek();
        if self.at == self.data.len() { Ok(()) } else { Err(self.invalid("nothing more")) }
    }

    /// Passes `true`, `false` or `null`, whose first byte has been peeked at.
    #[inline]
    pub fn word(&mut self, word: &str) -> Result<()> {
        if !self.data[self.at..].starts_with(word.as_bytes()) {
            return Err(self.invalid("a value"));
        }
        self.at += word.len();
        Ok(())
    }

    /// Reads a number, whose first byte has been peeked at.
    #[inline(always)]
    pub fn number(&mut self) -> Result<Number<'a>> {
        let number = Number::at_start(&self.data[self.at..]).ok_or_else(|| self.invalid("a number"))?;
        self.at += number.text.len();
        Ok(number)
    }

    /// Reads a string, whose quote has been peeked at.
    #[inline(always)]
    pub fn string(&mut self) -> Result<&[u8]> {
        match self.plain_string() {
            Some(text) => Ok(text),
            None => self.escaped_string(),
        }
    }

    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a [u8]> {
        let rest = &self.data[self.at + 1..];
        let length = plain_prefix(rest);
        (rest.get(length) == Some(&b'"')).then(|| {
            self.at += length + 2;
            &rest[..length]
        })
    }

    #[inline(never)]
    fn escaped_string(&mut self) -> Result<&[u8]> {
        let mut jiter = Jiter::with_tape(&self.data[self.at..], mem::take(&mut self.scratch.tape));
        let text = jiter.known_str().map_err(|error| {
            let column = self.at + error.index + 1;
            ValueError::new(format_args!("not valid JSON: {} at column {column}", error.error_type))
        })?;
        self.scratch.unescaped.clear();
        self.scratch.unescaped.extend_from_slice(text.as_bytes());
        self.at += jiter.current_index();
        self.scratch.tape = jiter.into_tape();
        Ok(&self.scratch.unescaped)
    }

    /// Enters the array or object that has been peeked at, and tells whether it holds anything.
    #[inline(always)]
    pub fn open(&mut self, closer: u8) -> Result<bool> {
        if self.depth == MAX_JSON_DEPTH {
            return Err(ValueError::new(format_args!("JSON nests more than {MAX_JSON_DEPTH} deep")));
        }
        self.at += 1;
        let filled = !self.take(closer);
        self.depth += u32::from(filled);
        Ok(filled)
    }

    /// After an item or member, tells whether another follows.
    #[inline(always)]
    pub fn more(&mut self, closer: u8) -> Result<bool> {
        if self.take(b',') {
            return Ok(true);
        }
        if !self.take(closer) {
            return Err(self.invalid(if closer == b'}' { "`,` or `}`" } else { "`,` or `]`" }));
        }
        self.depth -= 1;
        Ok(false)
    }

    /// Reads a member's name and its colon.
    #[inline(always)]
    pub fn name(&mut self) -> Result<Cow<'a, [u8]>> {
        if self.peek() != b'"' {
            return Err(self.invalid("a name in double quotes"));
        }
        let name = match self.plain_string() {
            Some(name) => Cow::Borrowed(name),
            None => Cow::Owned(self.escaped_string()?.to_vec()),
        };
        if self.take(b':') { Ok(name) } else { Err(self.invalid("`:`")) }
    }

    /// Where the next value starts, for [`Self::get_text_since`].
    #[inline(always)]
    pub fn get_offset(&mut self) -> usize {
        self.peek();
        self.at
    }

    #[inline(always)]
    pub fn get_text_since(&self, start_offset: usize) -> &'a [u8] {
        &self.data[start_offset..self.at]
    }

    /// Validates the next value, and returns its text.
    #[inline(always)]
    pub fn skip(&mut self) -> Result<&'a [u8]> {
        let first = self.peek();
        let start = self.at;
        match first {
            b'"' => _ = self.string()?,
            b'-' | b'0'..=b'9' => _ = self.number()?,
            _ => self.skip_other(first)?,
        }
        Ok(self.get_text_since(start))
    }

    fn skip_other(&mut self, first: u8) -> Result<()> {
        match first {
            b't' => self.word("true"),
            b'f' => self.word("false"),
            b'n' => self.word("null"),
            b'{' => self.members(|_, _| Ok(())),
            b'[' => {
                let mut more = self.open(b']')?;
                while more {
                    self.skip()?;
                    more = self.more(b']')?;
                }
                Ok(())
            }
            _ => Err(self.invalid("a value")),
        }
    }

    /// Validates the object that has been peeked at, and calls `each` with each member's name and text.
    #[inline(always)]
    pub fn members(&mut self, mut each: impl FnMut(&[u8], &'a [u8]) -> Result<()>) -> Result<()> {
        let mut more = self.open(b'}')?;
        while more {
            let name = self.name()?;
            each(&name, self.skip()?)?;
            more = self.more(b'}')?;
        }
        Ok(())
    }

    #[cold]
    fn invalid(&self, expected: &str) -> ValueError {
        match &self.data[self.at..] {
            [] => ValueError::new(format_args!("not valid JSON: expected {expected}, but the text ends")),
            rest => ValueError::new(format_args!(
                "not valid JSON: expected {expected} at column {}, found `{}`",
                self.at + 1,
                excerpt(&rest[..rest.len().min(20)])
            )),
        }
    }
}

/// Checks that `text` is one JSON value, and appends it with no line break.
pub fn copy_checked(text: &[u8], scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<()> {
    let mut reader = Reader::new(text, scratch)?;
    let value = reader.skip()?;
    reader.finish()?;
    copy_on_one_line(value, out);
    Ok(())
}
