//! What functions return.

use std::fmt::Display;

use crate::glue::{Extra, Fallible, Outputs, Port, Sink, wire};
use crate::{Entry, Headers, Timestamp, Value};

/// What a function can return. These nest in any order.
///
/// | Type | Gives |
/// |---|---|
/// | A [`Value`], `&str` | One record |
/// | `()` | Nothing |
/// | `Option`, `Vec`, an array | Zero or more |
/// | `Result` | Its records, or an error for this record |
/// | [`Keyed`], [`Timed`], [`WithHeaders`] | Records with a new key, time or headers |
/// | [`Entry`] | A record or a tombstone |
/// | A `#[ports]` enum | Records on the variant's port |
#[diagnostic::on_unimplemented(
    message = "a plugin function cannot return `{Self}`",
    note = "mark your own type with `#[data]`, or wrap any serde type in `Json<T>`"
)]
pub trait Emit {
    #[doc(hidden)]
    fn outputs() -> Outputs;
    #[doc(hidden)]
    fn emit(self, sink: &mut Sink) -> Fallible;
}

#[diagnostic::do_not_recommend]
impl<T: Value> Emit for T {
    fn outputs() -> Outputs {
        Outputs::of(T::port())
    }

    #[inline(always)]
    fn emit(self, sink: &mut Sink) -> Fallible {
        sink.push(|cell| self.encode(cell))
    }
}

impl Emit for &str {
    fn outputs() -> Outputs {
        Outputs::of(Port::Text)
    }

    fn emit(self, sink: &mut Sink) -> Fallible {
        sink.push(|cell| {
            wire::append(self.as_bytes(), cell);
            Ok(())
        })
    }
}

impl Emit for () {
    fn outputs() -> Outputs {
        Outputs::default()
    }

    #[inline(always)]
    fn emit(self, _: &mut Sink) -> Fallible {
        Ok(())
    }
}

macro_rules! emit_each {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Emit for $type {
            fn outputs() -> Outputs {
                T::outputs()
            }

            #[inline(always)]
            fn emit(self, sink: &mut Sink) -> Fallible {
                self.into_iter().try_for_each(|output| output.emit(sink))
            }
        }
    )*};
}

emit_each!([T: Emit] Option<T>, [T: Emit] Vec<T>, [T: Emit, const N: usize] [T; N]);

impl<T: Emit, E: Display> Emit for Result<T, E> {
    fn outputs() -> Outputs {
        T::outputs()
    }

    #[inline(always)]
    fn emit(self, sink: &mut Sink) -> Fallible {
        self.map_err(crate::glue::message)?.emit(sink)
    }
}

impl<T: Value> Emit for Entry<T> {
    fn outputs() -> Outputs {
        T::outputs().writing(Extra::Tombstone)
    }

    fn emit(self, sink: &mut Sink) -> Fallible {
        match self {
            Self::Value(value) => value.emit(sink),
            Self::Tombstone => sink.with(Extra::Tombstone, &[&[1]], ""),
        }
    }
}

/// Output with a new key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keyed<T> {
    pub key: Vec<u8>,
    pub value: T,
}

impl<T> Keyed<T> {
    pub fn new(key: impl Into<Vec<u8>>, value: T) -> Self {
        Self { key: key.into(), value }
    }
}

impl<T: Emit> Emit for Keyed<T> {
    fn outputs() -> Outputs {
        T::outputs().writing(Extra::Key)
    }

    fn emit(self, sink: &mut Sink) -> Fallible {
        sink.with(Extra::Key, &[&[1], &self.key], self.value)
    }
}

/// Output with a new event time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timed<T> {
    pub time: Timestamp,
    pub value: T,
}

impl<T> Timed<T> {
    pub fn new(time: Timestamp, value: T) -> Self {
        Self { time, value }
    }
}

impl<T: Emit> Emit for Timed<T> {
    fn outputs() -> Outputs {
        T::outputs().writing(Extra::Time)
    }

    fn emit(self, sink: &mut Sink) -> Fallible {
        sink.with(Extra::Time, &[&self.time.unix_micros().to_le_bytes()], self.value)
    }
}

/// Output with these headers in place of the inherited ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WithHeaders<T> {
    pub headers: Headers,
    pub value: T,
}

impl<T> WithHeaders<T> {
    pub fn new(headers: Headers, value: T) -> Self {
        Self { headers, value }
    }
}

impl<T: Emit> Emit for WithHeaders<T> {
    fn outputs() -> Outputs {
        T::outputs().writing(Extra::Headers)
    }

    fn emit(self, sink: &mut Sink) -> Fallible {
        sink.with(Extra::Headers, &[&self.headers.to_cell()?], self.value)
    }
}
