//! The order-preserving key encoding of `wit/README.md`.

use serde_json::json;

use crate::glue::schema::{Schema, structure};
use crate::glue::{Fallible, wire};
use crate::{Bytes, Data, Date, Timestamp};

const SIGN_BIT: u64 = 1 << 63;

/// A [`StateKey`], or its borrowed form, such as `str`.
pub trait EncodeKey {
    /// `is_nested` is true for a field of a tuple or a struct.
    #[doc(hidden)]
    fn encode_key(&self, is_nested: bool, output: &mut Vec<u8>);
}

/// A map's key or a set's member. Keys sort as `Ord` would sort them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of a map or a set",
    note = "use bool, an integer, String, Bytes, Timestamp, Date, a tuple of those, or a struct marked `#[data(key)]`"
)]
pub trait StateKey: EncodeKey + Sized {
    #[doc(hidden)]
    fn create_key_schema() -> Schema;
    #[doc(hidden)]
    fn decode_key(is_nested: bool, input: &mut &[u8]) -> Fallible<Self>;
}

#[inline(always)]
pub(super) fn encode_key(key: &(impl EncodeKey + ?Sized)) -> Vec<u8> {
    let mut output = Vec::with_capacity(32);
    key.encode_key(false, &mut output);
    output
}

#[inline(always)]
pub(super) fn decode_key<K: StateKey>(mut key: &[u8]) -> K {
    K::decode_key(false, &mut key).expect("a stored key does not match its type")
}

macro_rules! scalar_keys {
    ($($type:ty: |$key:ident, $is_nested:pat_param, $output:ident| $encode:expr, |$input:ident| $decode:expr;)*) => {$(
        impl EncodeKey for $type {
            #[inline(always)]
            fn encode_key(&self, $is_nested: bool, $output: &mut Vec<u8>) {
                let $key = self;
                $encode;
            }
        }

        impl StateKey for $type {
            fn create_key_schema() -> Schema {
                Self::schema()
            }

            #[inline(always)]
            fn decode_key($is_nested: bool, $input: &mut &[u8]) -> Fallible<Self> {
                $decode
            }
        }
    )*};
}

macro_rules! integer_keys {
    ($($type:ty)*, as $wide:ty, offset $offset:expr) => {
        scalar_keys! {$(
            $type: |key, _, output| output.extend_from_slice(&(<$wide>::from(*key) as u64 ^ $offset).to_be_bytes()),
                |input| {
                    let wide = (u64::from_be_bytes(wire::read_array(input)?) ^ $offset) as $wide;
                    wide.try_into().map_err(|_| wire::mismatch())
                };
        )*}
    };
}

integer_keys!(u8 u16 u32 u64, as u64, offset 0);
integer_keys!(i8 i16 i32 i64, as i64, offset SIGN_BIT);

scalar_keys! {
    bool: |key, _, output| output.push(u8::from(*key)), |input| Self::read(input);
    Timestamp: |key, _, output| key.unix_micros().encode_key(true, output),
        |input| i64::decode_key(true, input).map(Self::from_unix_micros);
    Date: |key, _, output| key.to_unix_days().encode_key(true, output),
        |input| i64::decode_key(true, input).and_then(Self::from_unix_days);
    Bytes: |key, is_nested, output| encode_bytes(key, is_nested, output),
        |input| decode_bytes(is_nested, input).map(Self);
    String: |key, is_nested, output| encode_bytes(key.as_bytes(), is_nested, output),
        |input| Self::from_utf8(decode_bytes(is_nested, input)?).map_err(|_| wire::mismatch());
}

impl EncodeKey for str {
    #[inline(always)]
    fn encode_key(&self, is_nested: bool, output: &mut Vec<u8>) {
        encode_bytes(self.as_bytes(), is_nested, output);
    }
}

#[inline(always)]
fn encode_bytes(bytes: &[u8], is_nested: bool, output: &mut Vec<u8>) {
    if !is_nested {
        return wire::append(bytes, output);
    }
    for &byte in bytes {
        output.push(byte);
        if byte == 0 {
            output.push(1);
        }
    }
    output.extend_from_slice(&[0, 0]);
}

fn decode_bytes(is_nested: bool, input: &mut &[u8]) -> Fallible<Vec<u8>> {
    if !is_nested {
        return Ok(std::mem::take(input).to_vec());
    }
    let mut bytes = Vec::new();
    loop {
        let [byte] = wire::read_array(input)?;
        if byte == 0 && wire::read_array(input)? == [0] {
            return Ok(bytes);
        }
        bytes.push(byte);
    }
}

macro_rules! tuple_keys {
    ($(($($index:tt $field:ident),*))*) => {$(
        impl<$($field: StateKey),*> EncodeKey for ($($field,)*) {
            #[inline(always)]
            fn encode_key(&self, _: bool, output: &mut Vec<u8>) {
                $(self.$index.encode_key(true, output);)*
            }
        }

        impl<$($field: StateKey),*> StateKey for ($($field,)*) {
            fn create_key_schema() -> Schema {
                structure("Tuple", vec![$(json!({ "name": stringify!($index), "type": $field::create_key_schema() })),*])
            }

            #[inline(always)]
            fn decode_key(_: bool, input: &mut &[u8]) -> Fallible<Self> {
                Ok(($($field::decode_key(true, input)?,)*))
            }
        }
    )*};
}

tuple_keys!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));
