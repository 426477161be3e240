//! Transposes postcard values to and from *tables*, which `wit/README.md` defines.
//!
//! An interpreter is slow at varints and at JSON, and quick at arrays of numbers and at splitting one long string.

use crate::formats::{Schema, put_unscaled};

const WORD: usize = 8;
/// Ends each string. Within one, this byte and `ESCAPE` are written as `ESCAPE` and their digit.
const END: u8 = 0;
const ESCAPE: u8 = 1;

/// A type's buffers, each named by its index in the table.
pub(super) struct Layout {
    root: Node,
    buffers: usize,
}

enum Node {
    /// The same bytes in both forms.
    Fixed {
        width: usize,
        buffer: usize,
    },
    Varint {
        width: usize,
        is_signed: bool,
        buffer: usize,
    },
    /// An unscaled value: a varint in postcard, and 16 bytes in a table.
    Decimal(usize),
    Text(usize),
    Bytes {
        lengths: usize,
        data: usize,
    },
    Option(usize, Box<Node>),
    List(usize, Box<Node>),
    Struct(Vec<Node>),
    Enum(usize, Vec<Node>),
}

impl Layout {
    pub fn new(schema: &Schema) -> Self {
        let mut buffers = 0;
        Self { root: Node::new(schema, &mut buffers), buffers }
    }
}

impl Node {
    fn new(schema: &Schema, buffers: &mut usize) -> Self {
        let mut next = || std::mem::replace(buffers, *buffers + 1);
        match schema {
            Schema::Bool | Schema::U8 | Schema::I8 => Self::Fixed { width: 1, buffer: next() },
            Schema::F32 => Self::Fixed { width: 4, buffer: next() },
            Schema::F64 => Self::Fixed { width: 8, buffer: next() },
            Schema::U16 | Schema::I16 => Self::Varint { width: 2, is_signed: *schema == Schema::I16, buffer: next() },
            Schema::U32 | Schema::I32 => Self::Varint { width: 4, is_signed: *schema == Schema::I32, buffer: next() },
            Schema::U64 => Self::Varint { width: 8, is_signed: false, buffer: next() },
            Schema::I64 | Schema::Timestamp => Self::Varint { width: 8, is_signed: true, buffer: next() },
            Schema::Date => Self::Varint { width: 4, is_signed: true, buffer: next() },
            Schema::Decimal(_) => Self::Decimal(next()),
            Schema::String | Schema::Json => Self::Text(next()),
            Schema::Bytes => Self::Bytes { lengths: next(), data: next() },
            Schema::Option(inner) => Self::Option(next(), Box::new(Self::new(inner, buffers))),
            Schema::List(item) => Self::List(next(), Box::new(Self::new(item, buffers))),
            Schema::Map(item) => {
                Self::List(next(), Box::new(Self::Struct(vec![Self::Text(next()), Self::new(item, buffers)])))
            }
            Schema::Struct(shape) => Self::Struct(shape.fields.iter().map(|f| Self::new(&f.schema, buffers)).collect()),
            Schema::Enum(shape) => {
                let indexes = next();
                let payload = |schema: Option<_>| schema.map_or(Self::Struct(Vec::new()), |s| Self::new(s, buffers));
                Self::Enum(indexes, shape.variants.iter().map(|variant| variant.schema.as_ref()).map(payload).collect())
            }
        }
    }

    /// How many of `count` items need a visit. Otherwise a few bytes could stand for billions of empty structs.
    fn visits(&self, count: u32) -> u32 {
        match self {
            Self::Struct(fields) if fields.iter().all(|field| field.visits(1) == 0) => 0,
            _ => count,
        }
    }

    /// Moves one value from postcard to the buffers. `None` if it is malformed.
    fn scatter(&self, from: &mut &[u8], to: &mut [Vec<u8>]) -> Option<()> {
        match self {
            Self::Fixed { width, buffer } => to[*buffer].extend_from_slice(from.split_off(..*width)?),
            Self::Varint { width, is_signed, buffer } => {
                let number = take_varint(from).filter(|number| number >> 1 >> (width * 8 - 1) == 0)?;
                let number = if *is_signed { (number >> 1) ^ (number & 1).wrapping_neg() } else { number };
                to[*buffer].extend_from_slice(&number.to_le_bytes()[..*width]);
            }
            Self::Decimal(buffer) => {
                let unscaled: i128;
                (unscaled, *from) = postcard::take_from_bytes(from).ok()?;
                to[*buffer].extend(unscaled.to_le_bytes());
            }
            Self::Text(_) | Self::Bytes { .. } => {
                let length = take_varint(from)?.try_into().ok()?;
                self.scatter_bare(from.split_off(..length)?, to)?;
            }
            Self::Option(flags, inner) => {
                let flag = *from.split_off_first().filter(|&&flag| flag <= 1)?;
                to[*flags].push(flag);
                (0..flag).try_for_each(|_| inner.scatter(from, to))?;
            }
            Self::List(counts, item) => {
                let count = u32::try_from(take_varint(from)?).ok()?;
                to[*counts].extend(count.to_le_bytes());
                (0..item.visits(count)).try_for_each(|_| item.scatter(from, to))?;
            }
            Self::Struct(fields) => fields.iter().try_for_each(|field| field.scatter(from, to))?,
            Self::Enum(indexes, variants) => {
                let index = u32::try_from(take_varint(from)?).ok()?;
                to[*indexes].extend(index.to_le_bytes());
                variants.get(index as usize)?.scatter(from, to)?;
            }
        }
        Some(())
    }

    fn scatter_bare(&self, bytes: &[u8], to: &mut [Vec<u8>]) -> Option<()> {
        match self {
            Self::Text(buffer) => {
                let out = &mut to[*buffer];
                if bytes.iter().all(|&byte| byte > ESCAPE && byte.is_ascii()) {
                    out.extend_from_slice(bytes);
                } else {
                    for byte in str::from_utf8(bytes).ok()?.bytes() {
                        if byte > ESCAPE { out.push(byte) } else { out.extend([ESCAPE, b'0' + byte]) }
                    }
                }
                out.push(END);
            }
            Self::Bytes { lengths, data } => {
                to[*lengths].extend(u32::try_from(bytes.len()).ok()?.to_le_bytes());
                to[*data].extend_from_slice(bytes);
            }
            _ => return None,
        }
        Some(())
    }

    /// Moves one value from the buffers to postcard. `None` if they run out or are malformed.
    fn gather(&self, from: &mut [&[u8]], to: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Fixed { width, buffer } => to.extend_from_slice(from[*buffer].split_off(..*width)?),
            Self::Varint { width, is_signed, buffer } => {
                let number = take_number(&mut from[*buffer], *width)?;
                let spare = 64 - width * 8;
                let signed = ((number << spare) as i64) >> spare;
                put_varint(if *is_signed { ((signed << 1) ^ (signed >> 63)) as u64 } else { number }, to);
            }
            Self::Decimal(buffer) => {
                put_unscaled(i128::from_le_bytes(from[*buffer].split_off(..size_of::<i128>())?.try_into().ok()?), to)
            }
            Self::Text(_) | Self::Bytes { .. } => self.gather_bare(from, |bytes| {
                put_varint(bytes.len() as u64, to);
                to.extend_from_slice(bytes);
            })?,
            Self::Option(flags, inner) => {
                let flag = *from[*flags].split_off_first().filter(|&&flag| flag <= 1)?;
                to.push(flag);
                (0..flag).try_for_each(|_| inner.gather(from, to))?;
            }
            Self::List(counts, item) => {
                let count = take_number(&mut from[*counts], 4)?;
                put_varint(count, to);
                (0..item.visits(count as u32)).try_for_each(|_| item.gather(from, to))?;
            }
            Self::Struct(fields) => fields.iter().try_for_each(|field| field.gather(from, to))?,
            Self::Enum(indexes, variants) => {
                let index = take_number(&mut from[*indexes], 4)?;
                put_varint(index, to);
                variants.get(index as usize)?.gather(from, to)?;
            }
        }
        Some(())
    }

    fn gather_bare(&self, from: &mut [&[u8]], take: impl FnOnce(&[u8])) -> Option<()> {
        match self {
            Self::Text(buffer) => {
                let rest = &mut from[*buffer];
                let text = rest.split_off(..memchr::memchr(END, rest)?)?;
                rest.split_off_first();
                if !text.contains(&ESCAPE) {
                    take(text);
                    return Some(());
                }
                let mut parts = text.split(|&byte| byte == ESCAPE);
                let mut plain = parts.next()?.to_vec();
                for part in parts {
                    let (digit, after) = part.split_first()?;
                    plain.push(digit.checked_sub(b'0').filter(|&byte| byte <= ESCAPE)?);
                    plain.extend_from_slice(after);
                }
                take(&plain);
            }
            Self::Bytes { lengths, data } => {
                let length = take_number(&mut from[*lengths], 4)? as usize;
                take(from[*data].split_off(..length)?);
            }
            _ => return None,
        }
        Some(())
    }
}

fn take_number(from: &mut &[u8], width: usize) -> Option<u64> {
    Some(from.split_off(..width)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn take_varint(from: &mut &[u8]) -> Option<u64> {
    let number;
    (number, *from) = postcard::take_from_bytes(from).ok()?;
    Some(number)
}

fn put_varint(number: u64, to: &mut Vec<u8>) {
    postcard::to_io(&number, to).expect("a Vec takes any write");
}

pub(super) struct Writer {
    root: Node,
    buffers: Vec<Vec<u8>>,
    values: u64,
}

impl Writer {
    pub fn new(Layout { root, buffers }: Layout, capacity: usize) -> Self {
        Self { root, buffers: (0..buffers).map(|_| Vec::with_capacity(capacity * WORD)).collect(), values: 0 }
    }

    /// After a `None`, the table is spoiled.
    pub fn push(&mut self, mut postcard: &[u8]) -> Option<()> {
        self.values += 1;
        self.root.scatter(&mut postcard, &mut self.buffers).filter(|()| postcard.is_empty())
    }

    /// For a table of strings or bytes: a value with no length before it.
    pub fn push_bare(&mut self, bytes: &[u8]) -> Option<()> {
        self.values += 1;
        self.root.scatter_bare(bytes, &mut self.buffers)
    }

    pub fn finish(&self, out: &mut Vec<u8>) {
        out.extend(self.values.to_le_bytes());
        for buffer in &self.buffers {
            out.extend((buffer.len() as u64).to_le_bytes());
            out.extend_from_slice(buffer);
            out.extend(&[0; WORD][..buffer.len().wrapping_neg() % WORD]);
        }
    }
}

pub(super) struct Reader<'a> {
    root: Node,
    buffers: Vec<&'a [u8]>,
    values: u64,
}

impl<'a> Reader<'a> {
    pub fn new(Layout { root, buffers }: Layout, mut table: &'a [u8]) -> Option<Self> {
        if table.is_empty() {
            return Some(Self { root, buffers: Vec::new(), values: 0 });
        }
        let values = take_number(&mut table, WORD)?;
        let buffer = |_| {
            let length: usize = take_number(&mut table, WORD)?.try_into().ok()?;
            table.split_off(..length.checked_next_multiple_of(WORD)?).map(|padded| &padded[..length])
        };
        let buffers = (0..buffers).map(buffer).collect::<Option<_>>()?;
        table.is_empty().then_some(Self { root, buffers, values })
    }

    /// Appends the next value as postcard.
    pub fn next(&mut self, out: &mut Vec<u8>) -> Option<()> {
        self.values = self.values.checked_sub(1)?;
        self.root.gather(&mut self.buffers, out)
    }

    /// See [`Writer::push_bare`].
    pub fn next_bare(&mut self, out: &mut Vec<u8>) -> Option<()> {
        self.values = self.values.checked_sub(1)?;
        self.root.gather_bare(&mut self.buffers, |bytes| out.extend_from_slice(bytes))
    }

    pub fn is_finished(&self) -> bool {
        self.values == 0 && self.buffers.iter().all(|buffer| buffer.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn schema() -> Schema {
        let shape = json!({"enum": {"name": "E", "variants": [{"name": "a"}, {"name": "b", "type": "i16"}]}});
        let types = [
            json!("i64"),
            json!("u32"),
            json!("f64"),
            json!({"option": "string"}),
            json!({"map": {"list": "bytes"}}),
            shape,
            json!({"list": {"struct": {"name": "Empty", "fields": []}}}),
        ];
        let fields: Vec<_> = types.iter().enumerate().map(|(i, t)| json!({"name": i.to_string(), "type": t})).collect();
        serde_json::from_value(json!({"struct": {"name": "S", "fields": fields}})).unwrap()
    }

    fn value(random: &mut fastrand::Rng) -> Vec<u8> {
        let text = |random: &mut fastrand::Rng| -> String {
            (0..random.usize(..6)).map(|_| random.choice(['\0', '\u{1}', '0', '1', 'é', '😀']).unwrap()).collect()
        };
        let map: Vec<_> = (0..random.usize(..3)).map(|_| (text(random), vec![text(random); 2])).collect();
        let (number, maybe) = (random.i64(..) >> random.u32(..64), random.bool().then(|| text(random)));
        // An option has the same postcard as the enum.
        let (variant, empties) = (random.bool().then(|| random.i16(..)), vec![(); random.usize(..3)]);
        postcard::to_stdvec(&(number, random.u32(..), random.f64(), maybe, map, variant, empties)).unwrap()
    }

    fn table(values: &[Vec<u8>]) -> Vec<u8> {
        let (mut writer, mut table) = (Writer::new(Layout::new(&schema()), 0), Vec::new());
        values.iter().for_each(|value| writer.push(value).unwrap());
        writer.finish(&mut table);
        table
    }

    fn read(table: &[u8], count: usize) -> Option<Vec<Vec<u8>>> {
        let mut reader = Reader::new(Layout::new(&schema()), table)?;
        let next = |_| {
            let mut value = Vec::new();
            reader.next(&mut value).map(|()| value)
        };
        (0..count).map(next).collect::<Option<_>>().filter(|_| reader.is_finished())
    }

    #[test]
    fn values_come_back_as_they_went() {
        for seed in 0..300 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let values: Vec<_> = (0..random.usize(..8)).map(|_| value(random)).collect();
            assert_eq!(read(&table(&values), values.len()), Some(values), "seed {seed}");
        }
    }

    #[test]
    fn a_damaged_table_is_rejected_or_read_in_bounded_space() {
        for seed in 0..2000 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut table = table(&[value(random), value(random)]);
            let offset = random.usize(..table.len());
            assert_eq!(read(&table[..offset], 2), None, "seed {seed}");
            table[offset] = random.u8(..);
            assert!(read(&table, 2).is_none_or(|values| values.concat().len() < 2 * table.len()), "seed {seed}");
        }
    }
}
