//! The closed set of types that have a schema, and their postcard.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Schema, json};

use crate::glue::{Fallible, wire};
use crate::types::parse_json;
use crate::{Bytes, Date, Json, Timestamp};

/// A type that can be a field, a state or a config parameter. Implement it with `#[data]`.
///
/// The set is closed because the host reads and writes postcard by the schema alone, and serde can describe types
/// that no schema matches. Hash maps are left out because their order would differ between runs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no schema",
    label = "not a `#[data]` type",
    note = "mark your own type with `#[data]`, or wrap any serde type in `Json<T>`",
    note = "built in: bool, u8 to u64, i8 to i64, f32, f64, String, Bytes, Timestamp, Date, Decimal, Option, Vec, BTreeMap<String, T>"
)]
pub trait Data: Serialize + DeserializeOwned {
    #[doc(hidden)]
    fn schema() -> Schema;
    /// Reads postcard from the front of `input`, and moves past it.
    #[doc(hidden)]
    fn read(input: &mut &[u8]) -> Fallible<Self>;
    #[doc(hidden)]
    fn write(&self, out: &mut Vec<u8>) -> Fallible;
}

macro_rules! data {
    ($($([$($generics:tt)*])? for $type:ty: $schema:expr, |$input:ident| $read:expr, |$value:ident, $out:ident| $write:expr;)*) => {$(
        impl<$($($generics)*)?> Data for $type {
            fn schema() -> Schema {
                $schema.into()
            }

            #[inline(always)]
            fn read($input: &mut &[u8]) -> Fallible<Self> {
                Ok($read)
            }

            #[inline(always)]
            fn write(&self, $out: &mut Vec<u8>) -> Fallible {
                let $value = self;
                $write;
                Ok(())
            }
        }
    )*};
}

macro_rules! numbers {
    (fixed $($fixed:ty)*, unsigned $($unsigned:ty)*, signed $($signed:ty)*) => {
        data! {
            $(for $fixed: stringify!($fixed),
                |input| Self::from_le_bytes(wire::read_array(input)?),
                |number, out| out.extend_from_slice(&number.to_le_bytes());)*
            $(for $unsigned: stringify!($unsigned),
                |input| narrow(wire::read_number(input)?)?,
                |number, out| wire::write_number(u64::from(*number), out);)*
            $(for $signed: stringify!($signed),
                |input| narrow(unzigzag(wire::read_number(input)?))?,
                |number, out| wire::write_number(zigzag(i64::from(*number)), out);)*
        }
    };
}

numbers!(fixed u8 i8 f32 f64, unsigned u16 u32 u64, signed i16 i32 i64);

data! {
    for bool: "bool", |input| u8::read(input)? != 0, |flag, out| out.push(u8::from(*flag));
    for String: "string",
        |input| wire::owned(wire::text(wire::read_bytes(input)?).map_err(|_| wire::mismatch())?),
        |text, out| wire::write_bytes(text.as_bytes(), out);
    for Bytes: "bytes", |input| Self(wire::read_bytes(input)?.to_vec()), |bytes, out| wire::write_bytes(bytes, out);
    for Timestamp: "timestamp",
        |input| Self::from_unix_micros(i64::read(input)?),
        |time, out| time.unix_micros().write(out)?;
    for Date: "date", |input| Self::from_unix_days(i64::read(input)?)?, |date, out| date.to_unix_days().write(out)?;
    [T: Serialize + DeserializeOwned] for Json<T>: "json",
        |input| parse_json(wire::read_bytes(input)?).map_err(in_json_field)?,
        |value, out| wire::write_bytes(&serde_json::to_vec(value).map_err(in_json_field)?, out);
    [T: Data] for Box<T>: T::schema(), |input| Self::new(T::read(input)?), |value, out| T::write(value, out)?;
    [T: Data] for Option<T>: json!({ "option": T::schema() }),
        |input| if bool::read(input)? { Some(T::read(input)?) } else { None },
        |option, out| write_each(option.iter(), out, T::write)?;
    [T: Data] for Vec<T>: json!({ "list": T::schema() }),
        |input| read_each(input, T::read)?,
        |list, out| write_each(list.iter(), out, T::write)?;
    [T: Data] for VecDeque<T>: Vec::<T>::schema(),
        |input| read_each(input, T::read)?,
        |list, out| write_each(list.iter(), out, T::write)?;
    [T: Data + Ord] for BTreeSet<T>: Vec::<T>::schema(),
        |input| read_each(input, T::read)?,
        |set, out| write_each(set.iter(), out, T::write)?;
    [T: Data] for BTreeMap<String, T>: json!({ "map": T::schema() }),
        |input| read_each(input, read_entry)?,
        |map, out| write_each(map.iter(), out, |(key, value), out| key.write(out).and_then(|()| value.write(out)))?;
}

#[inline(always)]
fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

#[inline(always)]
fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[inline(always)]
fn narrow<Wide, Narrow: TryFrom<Wide>>(number: Wide) -> Fallible<Narrow> {
    number.try_into().map_err(|_| wire::mismatch())
}

fn in_json_field(error: serde_json::Error) -> String {
    format!("in a JSON field: {error}")
}

pub(crate) fn read_entry<T: Data>(input: &mut &[u8]) -> Fallible<(String, T)> {
    Ok((String::read(input)?, T::read(input)?))
}

pub(crate) fn read_each<T, C: FromIterator<T>>(
    input: &mut &[u8],
    read: impl Fn(&mut &[u8]) -> Fallible<T>,
) -> Fallible<C> {
    (0..wire::read_number(input)?).map(|_| read(input)).collect()
}

#[inline(always)]
pub(crate) fn write_each<T>(
    mut items: impl ExactSizeIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Fallible,
) -> Fallible {
    wire::write_number(items.len() as u64, out);
    items.try_for_each(|item| write(item, out))
}
