//! The types that can be a whole record, and their ports.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::glue::{Fallible, Port, Row, wire};
use crate::types::parse_json;
use crate::{Bytes, Data, Date, Entry, Json, Timestamp};

/// A type that can be a record's value.
///
/// | Type | Port |
/// |---|---|
/// | A `#[data]` type, a number, `bool`, `Timestamp`, `Date`, `Decimal`, `BTreeMap<String, T>` | typed |
/// | `String` | text |
/// | `Vec<u8>`, `Bytes` | bytes |
/// | `Json<T>` | JSON |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a record",
    note = "mark your own type with `#[data]`, or wrap any serde type in `Json<T>`"
)]
pub trait Value: Sized {
    #[doc(hidden)]
    fn port() -> Port;
    #[doc(hidden)]
    fn decode(cell: &[u8]) -> Fallible<Self>;
    #[doc(hidden)]
    fn encode(&self, out: &mut Vec<u8>) -> Fallible;
}

/// Gives a [`Data`] type a typed port.
#[doc(hidden)]
#[macro_export]
macro_rules! typed_value {
    ($([$($generics:tt)*])? for $type:ty) => {
        impl<$($($generics)*)?> $crate::Value for $type {
            fn port() -> $crate::glue::Port {
                $crate::glue::Port::typed::<Self>()
            }

            #[inline(always)]
            fn decode(cell: &[u8]) -> $crate::glue::Fallible<Self> {
                $crate::glue::wire::decode(cell)
            }

            #[inline(always)]
            fn encode(&self, out: &mut ::std::vec::Vec<u8>) -> $crate::glue::Fallible {
                $crate::Data::write(self, out)
            }
        }
    };
}

macro_rules! typed_values {
    ($($type:ty),*) => { $(typed_value!(for $type);)* };
}

// `u8` is left out, so that a returned `Vec<u8>` is one binary record and not many numbers.
typed_values!(bool, u16, u32, u64, i8, i16, i32, i64, f32, f64, Timestamp, Date);
typed_value!([T: Data] for BTreeMap<String, T>);

#[inline(always)]
fn text(cell: &[u8]) -> Fallible<&str> {
    wire::text(cell).map_err(|error| format!("the value is not text: {error}"))
}

impl Value for String {
    fn port() -> Port {
        Port::Text
    }

    fn decode(cell: &[u8]) -> Fallible<Self> {
        text(cell).map(wire::owned)
    }

    fn encode(&self, out: &mut Vec<u8>) -> Fallible {
        wire::append(self.as_bytes(), out);
        Ok(())
    }
}

impl Value for Vec<u8> {
    fn port() -> Port {
        Port::Bytes
    }

    fn decode(cell: &[u8]) -> Fallible<Self> {
        Ok(cell.to_vec())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Fallible {
        out.extend_from_slice(self);
        Ok(())
    }
}

impl Value for Bytes {
    fn port() -> Port {
        Port::Bytes
    }

    fn decode(cell: &[u8]) -> Fallible<Self> {
        Vec::decode(cell).map(Self)
    }

    fn encode(&self, out: &mut Vec<u8>) -> Fallible {
        self.0.encode(out)
    }
}

impl<T: Serialize + DeserializeOwned> Value for Json<T> {
    fn port() -> Port {
        Port::Json
    }

    fn decode(cell: &[u8]) -> Fallible<Self> {
        parse_json(cell).map(Self).map_err(|error| error.to_string())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Fallible {
        serde_json::to_writer(out, &self.0).map_err(|error| format!("cannot write the output as JSON: {error}"))
    }
}

/// What a function can take as its record: a [`Value`], `&str`, `&[u8]`, or an [`Entry`] of one of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a function's input",
    note = "mark your own type with `#[data]`, or wrap any serde type in `Json<T>`"
)]
pub trait Input<'a>: Sized {
    #[doc(hidden)]
    const TOMBSTONES: bool = false;
    #[doc(hidden)]
    fn port() -> Port;
    #[doc(hidden)]
    fn read(row: Row<'a>) -> Fallible<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Value> Input<'_> for T {
    fn port() -> Port {
        T::port()
    }

    #[inline(always)]
    fn read(row: Row<'_>) -> Fallible<Self> {
        T::decode(row.value()?)
    }
}

impl<'a> Input<'a> for &'a str {
    fn port() -> Port {
        Port::Text
    }

    fn read(row: Row<'a>) -> Fallible<Self> {
        text(row.value()?)
    }
}

impl<'a> Input<'a> for &'a [u8] {
    fn port() -> Port {
        Port::Bytes
    }

    fn read(row: Row<'a>) -> Fallible<Self> {
        row.value()
    }
}

impl<'a, T: Input<'a>> Input<'a> for Entry<T> {
    const TOMBSTONES: bool = true;

    fn port() -> Port {
        T::port()
    }

    fn read(row: Row<'a>) -> Fallible<Self> {
        if row.is_tombstone() { Ok(Self::Tombstone) } else { T::read(row).map(Self::Value) }
    }
}
