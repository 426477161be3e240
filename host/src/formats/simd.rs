//! Sixteen bytes at a time, with the vector instructions that every x86-64 and Arm processor has.

use wide::{i8x16, u8x16};

pub const WIDTH: usize = 16;

/// The methods that give a `u32` set one bit for each byte, the first byte lowest.
#[derive(Clone, Copy)]
pub struct Window(u8x16);

impl Window {
    /// The start of `data`, filled up with zeros.
    pub fn padded(data: &[u8]) -> Self {
        Self(u8x16::from_array(std::array::from_fn(|index| data.get(index).copied().unwrap_or(0))))
    }

    #[inline(always)]
    pub fn of(data: &[u8]) -> Option<Self> {
        data.first_chunk().map(|bytes| Self(u8x16::from_array(*bytes)))
    }

    /// `None` unless `data` has a whole window at `offset`.
    #[inline(always)]
    pub fn load(data: &[u8], offset: u32) -> Option<Self> {
        Self::of(data.get(offset as usize..offset as usize + WIDTH)?)
    }

    #[inline(always)]
    pub fn equal_to(self, other: Self) -> u32 {
        self.0.simd_eq(other.0).to_bitmask()
    }

    #[inline(always)]
    pub fn find_byte(self, byte: u8) -> u32 {
        self.equal_to(Self(u8x16::splat(byte)))
    }

    #[inline(always)]
    pub fn find_non_ascii(self) -> u32 {
        self.0.to_bitmask()
    }

    #[inline(always)]
    pub fn digits(self) -> u32 {
        // Moves the digits to the bottom of the signed range.
        (self.signed() - i8x16::splat((b'0' ^ 0x80) as i8)).simd_lt(i8x16::splat(i8::MIN + 10)).to_bitmask()
    }

    /// The bytes that are not ASCII, or need an escape in a JSON string.
    #[inline(always)]
    pub fn specials(self) -> u32 {
        // Flipping this bit makes the quote the next byte after the control characters.
        let is_quote_or_less = (self.signed() ^ i8x16::splat(2)).simd_lt(i8x16::splat(0x21));
        (is_quote_or_less | self.signed().simd_eq(i8x16::splat(b'\\' as i8))).to_bitmask()
    }

    #[inline(always)]
    fn signed(self) -> i8x16 {
        self.0.cast_signed()
    }
}
