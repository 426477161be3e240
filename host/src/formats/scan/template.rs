//! Finds the values of an object that is laid out like an earlier one.
//!
//! The records of one input nearly always have one of a few layouts: the same members, in the same order and with the
//! same spacing. One comparison then takes the place of reading a name and its punctuation. Layouts that begin alike
//! share a branch of a tree. A template reports no errors: whatever does not match it is left to the [`Reader`].

use std::ops::Range;

use crate::formats::checks::check_utf8;
use crate::formats::convert::to_typed;
use crate::formats::json::{Number, Reader, Scratch};
use crate::formats::schema::Schema;
use crate::formats::short::{append_from, try_append_prefixed};
use crate::formats::simd::{WIDTH, Window};
use crate::formats::typed::wire;

const NONE: u32 = u32::MAX;

pub struct Template {
    /// The first is the root, which stands for no text.
    nodes: Vec<Node>,
    layouts: u32,
}

/// A member, or the end of a layout. Its size is a power of two, which makes indexing a shift.
#[repr(align(128))]
pub struct Node {
    pub name: Vec<u8>,
    /// In the last object that matched.
    pub value: Token,
    /// All the text since the value before, such as `, "name": ` or `}`.
    prefix: Literal,
    /// The first node that may follow it, and the next that is its alternative. Longer prefixes come first.
    next: u32,
    other: u32,
    /// The layout that it ends, if it has no value.
    layout: u32,
    /// It has a value, and its prefix fits a window.
    is_short_member: bool,
}

struct Literal {
    first: Window,
    /// The bytes of `first` that are past its end.
    padding_mask: u32,
    length: u32,
    /// Its last bytes, if it is longer than a window.
    last: Window,
    text: Box<[u8]>,
}

#[derive(Clone, Copy, Default)]
pub struct Token {
    start: u32,
    length: u32,
    kind: Kind,
    whole_digits: u8,
    decimals: u8,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    /// A string of ASCII with no escape.
    Plain,
    /// A number that fits a window, and has no exponent.
    Short,
    #[default]
    Other,
}

impl Literal {
    fn new(text: &[u8]) -> Self {
        let (padding_mask, length) = (u32::MAX << text.len().min(WIDTH), text.len() as u32);
        let last = Window::padded(&text[text.len().saturating_sub(WIDTH)..]);
        Self { first: Window::padded(text), padding_mask, length, last, text: text.into() }
    }

    /// Compares as much of it as fits `window`.
    #[inline(always)]
    fn starts_like(&self, window: Window) -> bool {
        window.equal_to(self.first) | self.padding_mask == u32::MAX
    }

    #[inline(always)]
    fn is_at(&self, data: &[u8], offset: u32) -> bool {
        match Window::load(data, offset) {
            Some(window) if self.length as usize <= WIDTH => self.starts_like(window),
            _ => self.compare_bytes(data, offset),
        }
    }

    #[cold]
    #[inline(never)]
    fn compare_bytes(&self, data: &[u8], offset: u32) -> bool {
        data.get(offset as usize..).is_some_and(|rest| rest.starts_with(&self.text))
    }
}

impl Node {
    fn new(name: &[u8], prefix: &[u8], other: u32) -> Self {
        Self {
            name: name.to_vec(),
            value: Token::default(),
            prefix: Literal::new(prefix),
            next: NONE,
            other,
            layout: NONE,
            is_short_member: prefix.len() <= WIDTH,
        }
    }
}

impl Template {
    pub fn new() -> Self {
        Self { nodes: vec![Node::new(b"", b"", NONE)], layouts: 0 }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Gives the number of the object's layout, counting from 0, and its members' nodes. `None` unless `json` is a valid
    /// object.
    pub fn add(&mut self, json: &[u8], scratch: &mut Scratch) -> Option<(usize, Vec<usize>)> {
        let mut reader = Reader::new(json, scratch).ok()?;
        let (mut members, mut last, mut end) = (Vec::new(), 0, 0);
        let mut more = (reader.peek() == b'{').then(|| reader.open(b'}'))?.ok()?;
        while more {
            let (name, start) = (reader.name().ok()?, reader.get_offset());
            last = self.find_or_add_child(last, &name, &json[end..start]);
            members.push(last);
            end = start + reader.skip().ok()?.len();
            more = reader.more(b'}').ok()?;
        }
        reader.finish().ok()?;
        last = self.find_or_add_child(last, b"", &json[end..]);
        if self.nodes[last].layout == NONE {
            (self.nodes[last].layout, self.layouts) = (self.layouts, self.layouts + 1);
            self.nodes[last].is_short_member = false;
        }
        Some((self.nodes[last].layout as usize, members))
    }

    /// Finds or adds the node with this prefix among those that follow `parent`.
    fn find_or_add_child(&mut self, parent: usize, name: &[u8], prefix: &[u8]) -> usize {
        let (mut before, mut at) = (None, self.nodes[parent].next);
        while let Some(node) = self.nodes.get(at as usize).filter(|node| node.prefix.text.len() >= prefix.len()) {
            if *node.prefix.text == *prefix {
                return at as usize;
            }
            (before, at) = (Some(at as usize), node.other);
        }
        let added = self.nodes.len();
        self.nodes.push(Node::new(name, prefix, at));
        match before {
            Some(before) => self.nodes[before].other = added as u32,
            None => self.nodes[parent].next = added as u32,
        }
        added
    }

    /// The layout of the first `length` bytes of `data`, if they are valid JSON of a known one. It is faster if more
    /// bytes follow.
    #[inline(always)]
    pub fn match_layout(&mut self, data: &[u8], length: usize, scratch: &mut Scratch) -> Option<usize> {
        // Offsets have 32 bits, which also spares each load a check for overflow.
        let data = &data[..data.len().min(i32::MAX as usize)];
        let (mut offset, mut node_index) = (0, self.nodes.first()?.next);
        loop {
            (node_index, offset) = match_common_members(&mut self.nodes, data, node_index, offset);
            let Node { prefix, value, next, other: sibling, layout, .. } = self.nodes.get_mut(node_index as usize)?;
            if !prefix.is_at(data, offset) {
                node_index = *sibling;
                continue;
            }
            let start = offset + prefix.length;
            if *layout != NONE {
                return (start as usize == length).then_some(*layout as usize);
            }
            (value.start, value.length) =
                (start, scan_other_value(data, start as usize..length, value, scratch)? as u32);
            (node_index, offset) = (*next, start + value.length);
        }
    }
}

/// Advances over the members whose prefix fits two windows, and whose value is a plain string or a short number. It makes
/// no call, so all that it needs stays in registers.
#[inline(never)]
fn match_common_members(nodes: &mut [Node], data: &[u8], mut node_index: u32, mut offset: u32) -> (u32, u32) {
    while let Some(node) = nodes.get_mut(node_index as usize)
        && let Some(window) = Window::load(data, offset)
    {
        if !node.prefix.starts_like(window) {
            std::hint::cold_path();
            node_index = node.other;
            continue;
        }
        let start = offset + node.prefix.length;
        let has_same_end =
            || Window::load(data, start - WIDTH as u32).is_some_and(|last| last.equal_to(node.prefix.last) == 0xffff);
        if !node.is_short_member && (node.layout != NONE || node.prefix.length as usize > 2 * WIDTH || !has_same_end())
        {
            break;
        }
        let Some(length) = scan_common_value(data, start, &mut node.value) else { break };
        (node.value.start, node.value.length) = (start, length);
        (node_index, offset) = (node.next, start + length);
    }
    (node_index, offset)
}

/// Records the kind of the plain string or short number at `start`, and returns its length.
#[inline(always)]
fn scan_common_value(data: &[u8], start: u32, token: &mut Token) -> Option<u32> {
    let text: &[u8; WIDTH + 1] = data.get(start as usize..start as usize + WIDTH + 1)?.try_into().ok()?;
    if text[0] == b'"' {
        token.kind = Kind::Plain;
        let specials = Window::of(&text[1..])?.specials();
        if specials != 0 {
            let length = specials.trailing_zeros() % WIDTH as u32 + 2;
            return (text[length as usize - 1] == b'"').then_some(length);
        }
        let end = find_special_byte(data, start + 1 + WIDTH as u32)?;
        return (data.get(end as usize) == Some(&b'"')).then_some(end + 1 - start);
    }
    let digits = Window::of(text)?.digits();
    let digit_count = digits.trailing_ones();
    if (b'1'..=b'9').contains(&text[0]) && text.get(digit_count as usize) == Some(&b',') {
        (token.kind, token.whole_digits, token.decimals) = (Kind::Short, digit_count as u8, 0);
        return Some(digit_count);
    }
    scan_short_number(&text[..WIDTH], text[0] == b'-', digits, token).map(|length| length as u32)
}

/// The first byte from `offset` on that ends a plain string. `None` if that is near the end of `data`.
#[inline(always)]
fn find_special_byte(data: &[u8], mut offset: u32) -> Option<u32> {
    const WINDOW_COUNT: usize = 4;
    // Long strings vary in length, so the fewer steps, the fewer mispredicted branches.
    while let Some(bytes) = data.get(offset as usize..offset as usize + WINDOW_COUNT * WIDTH) {
        let mut specials = 0;
        for index in 0..WINDOW_COUNT {
            specials |= u64::from(Window::of(&bytes[index * WIDTH..])?.specials()) << (index * WIDTH);
        }
        if specials != 0 {
            return Some(offset + specials.trailing_zeros());
        }
        offset += (WINDOW_COUNT * WIDTH) as u32;
    }
    loop {
        match Window::load(data, offset)?.specials() {
            0 => offset += WIDTH as u32,
            specials => return Some(offset + specials.trailing_zeros()),
        }
    }
}

/// `digits` has a bit for each digit in the window `text`. Returns the number's length.
#[inline(always)]
fn scan_short_number(text: &[u8], is_negative: bool, digits: u32, token: &mut Token) -> Option<usize> {
    let sign = usize::from(is_negative);
    let others = !digits & !(sign as u32);
    let point = others.trailing_zeros() as usize;
    let mut length = point;
    (token.kind, token.whole_digits, token.decimals) = (Kind::Short, (point - sign) as u8, 0);
    if text.get(point)? == &b'.' {
        length = (others & (others - 1)).trailing_zeros() as usize;
        token.decimals = Some(length - point - 1).filter(|&decimals| decimals > 0)? as u8;
    }
    let is_valid = point == sign + 1 || point > sign && text[sign] != b'0';
    (is_valid && text.get(length)? | 0x20 != b'e').then_some(length)
}

/// Returns the length of the value at the start of `range`.
#[cold]
#[inline(never)]
fn scan_other_value(data: &[u8], range: Range<usize>, token: &mut Token, scratch: &mut Scratch) -> Option<usize> {
    let data = data.get(range)?;
    token.kind = Kind::Other;
    // Spacing belongs to the prefix.
    data.first().filter(|&&first| first > b' ')?;
    let json = Reader::of_member(data, scratch).skip().ok()?;
    check_utf8(json).ok().map(|()| json.len())
}

impl Token {
    #[inline(always)]
    pub fn json(self, data: &[u8]) -> &[u8] {
        &data[self.start as usize..][..self.length as usize]
    }

    /// A plain string's contents or a short number's spelling. `None` for any other value.
    #[inline(always)]
    pub fn get_text(self, data: &[u8]) -> Option<&[u8]> {
        let quote = u32::from(self.kind == Kind::Plain);
        data.get((self.start + quote) as usize..(self.start + self.length - quote) as usize)
            .filter(|_| self.kind != Kind::Other)
    }

    /// Appends [`Self::get_text`], if there is one.
    #[inline(always)]
    pub fn append_text(self, data: &[u8], out: &mut Vec<u8>) -> bool {
        let quote = u32::from(self.kind == Kind::Plain);
        let (start, length) = (self.start + quote, self.length - 2 * quote);
        (self.kind != Kind::Other).then(|| append_from::<WIDTH>(data, start as usize, length as usize, out)).is_some()
    }

    /// Appends a plain string or a short number as optional JSON, which is how expressions take a field with no declared
    /// type. False for any other value.
    #[inline(always)]
    pub fn append_untyped(self, data: &[u8], out: &mut Vec<u8>) -> bool {
        if self.kind == Kind::Other {
            return false;
        }
        if !try_append_prefixed::<{ 2 * WIDTH }>([1, self.length as u8], data, self.start, self.length, out) {
            out.push(1);
            wire::put_bytes(self.json(data), out);
        }
        true
    }

    /// Appends it in postcard. False if it does not fit the type.
    #[inline(always)]
    pub fn append_typed(self, data: &[u8], schema: &Schema, scratch: &mut Scratch, out: &mut Vec<u8>) -> bool {
        match (self.kind, schema) {
            (Kind::Plain, Schema::String) => {
                wire::put_varint(u64::from(self.length - 2), out);
                self.append_text(data, out)
            }
            (Kind::Short, Schema::F64 | Schema::U64 | Schema::I64 | Schema::U32 | Schema::I32) => {
                let number = Number::of_digits(&data[self.start as usize..], self.whole_digits, self.decimals);
                wire::put_number(&number, schema, out)
            }
            (Kind::Plain | Kind::Short, Schema::Option(inner)) => {
                if matches!(**inner, Schema::Json) && self.append_untyped(data, out) {
                    return true;
                }
                out.push(1);
                self.append_present(data, inner, scratch, out)
            }
            _ => to_typed(self.json(data), schema, scratch, out).is_ok(),
        }
    }

    /// Appends the content of an option. A recursive call could not be inlined.
    #[inline(never)]
    fn append_present(self, data: &[u8], schema: &Schema, scratch: &mut Scratch, out: &mut Vec<u8>) -> bool {
        self.append_typed(data, schema, scratch, out)
    }
}
