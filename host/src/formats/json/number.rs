//! Numbers in JSON's syntax, which is also the plain syntax of CSV cells.

/// Every power of ten that is needed for 15 digits. Each is exact as an `f64`.
const TENS: [u64; 16] = {
    let (mut tens, mut power) = ([1; 16], 1);
    while power < tens.len() {
        tens[power] = 10 * tens[power - 1];
        power += 1;
    }
    tens
};

#[derive(Clone, Copy)]
pub struct Number<'a> {
    pub text: &'a [u8],
    negative: bool,
    /// The digits without the point. It has wrapped if there are more than 19.
    mantissa: u64,
    digits: usize,
    decimals: usize,
    has_exponent: bool,
}

impl<'a> Number<'a> {
    /// The number at the start of `data`, if there is one.
    #[inline(always)]
    pub fn at_start(data: &'a [u8]) -> Option<Self> {
        let negative = data.first() == Some(&b'-');
        let first = usize::from(negative);
        let mut mantissa = 0;
        let mut at = read_digits(data, first, &mut mantissa);
        let whole = at - first;
        if whole == 0 || (whole > 1 && data[first] == b'0') {
            return None;
        }
        let mut decimals = 0;
        if data.get(at) == Some(&b'.') {
            let end = read_digits(data, at + 1, &mut mantissa);
            decimals = end - (at + 1);
            if decimals == 0 {
                return None;
            }
            at = end;
        }
        let has_exponent = matches!(data.get(at), Some(b'e' | b'E'));
        if has_exponent {
            let start = at + 1 + usize::from(matches!(data.get(at + 1), Some(b'+' | b'-')));
            at = read_digits(data, start, &mut 0);
            if at == start {
                return None;
            }
        }
        Some(Self { text: &data[..at], negative, mantissa, digits: whole + decimals, decimals, has_exponent })
    }

    /// The valid number at the start of `data`, whose digits have been counted and are 16 at most.
    #[inline(always)]
    pub fn of_digits(data: &'a [u8], whole: u8, decimals: u8) -> Self {
        let (negative, whole, decimals) = (data[0] == b'-', usize::from(whole), usize::from(decimals));
        let mut end = usize::from(negative) + whole;
        let mut mantissa = value_of(data, negative.into(), whole);
        if decimals > 0 {
            mantissa = mantissa * TENS[decimals] + value_of(data, end + 1, decimals);
            end += 1 + decimals;
        }
        Self { text: &data[..end], negative, mantissa, digits: whole + decimals, decimals, has_exponent: false }
    }

    /// The number that is all of `text`.
    #[inline(always)]
    pub fn parse_exact(text: &'a [u8]) -> Option<Self> {
        Self::at_start(text).filter(|number| number.text.len() == text.len())
    }

    /// The same for 1 to 16 digits and nothing else, with no loop over them.
    #[inline(always)]
    pub fn parse_digits(text: &'a [u8]) -> Option<Self> {
        // Each byte holds a digit's value, and the last digit is in the highest byte.
        let combine = |digits: u64| {
            ((digits | digits.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 == 0)
                .then(|| combine_digits(digits))
        };
        let read_four = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes) ^ 0x3030_3030);
        let read_eight = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes) ^ 0x3030_3030_3030_3030;
        let length = text.len();
        let mantissa = match length {
            4..=8 => {
                combine(read_four(text.last_chunk()?) << 32 | read_four(text.first_chunk()?) << (64 - 8 * length))?
            }
            9..=16 => {
                combine(read_eight(text.first_chunk()?) << (128 - 8 * length))? * TENS[8]
                    + combine(read_eight(text.last_chunk()?))?
            }
            1..=3 => {
                let shift_digit = |index: usize| u64::from(text[index] ^ b'0') << (8 * (8 + index - length));
                combine(shift_digit(0) | shift_digit(length / 2) | shift_digit(length - 1))?
            }
            _ => return None,
        };
        let number = Self { text, negative: false, mantissa, digits: length, decimals: 0, has_exponent: false };
        (text[0] != b'0' || length == 1).then_some(number)
    }

    /// The number times ten to `power`, cut to a whole one. It is exact unless it has an exponent or over 19 digits.
    #[inline(always)]
    pub fn scaled(&self, power: i32) -> Option<i64> {
        if self.digits > 19 || self.has_exponent {
            return self.f64().map(|float| (float * 10f64.powi(power)) as i64);
        }
        let magnitude = match power - self.decimals as i32 {
            shift @ 0.. => self.mantissa.checked_mul(*TENS.get(shift as usize)?)?,
            shift => 10u64.checked_pow(shift.unsigned_abs()).map_or(0, |divisor| self.mantissa / divisor),
        };
        i64::try_from(magnitude).ok().map(|magnitude| if self.negative { -magnitude } else { magnitude })
    }

    /// `None` if it has a point or an exponent, or is `-0`, all of which `serde_json` takes for floats.
    #[inline(always)]
    pub fn integer(&self) -> Option<i128> {
        if self.decimals > 0 || self.has_exponent {
            return None;
        }
        if self.digits > 19 {
            return parse(self.text);
        }
        let magnitude = i128::from(self.mantissa);
        if self.negative { (magnitude != 0).then_some(-magnitude) } else { Some(magnitude) }
    }

    /// [`Self::integer`], if it has no sign and is sure to fit.
    #[inline(always)]
    pub fn small(&self) -> Option<u64> {
        (self.decimals == 0 && !self.has_exponent && self.digits <= 18 && !self.negative).then_some(self.mantissa)
    }

    /// Correctly rounded. `None` if it is too large.
    #[inline(always)]
    pub fn f64(&self) -> Option<f64> {
        if self.digits > 15 || self.has_exponent {
            return parse(self.text).filter(|float: &f64| float.is_finite());
        }
        // Both operands are exact, so the division rounds only once.
        let magnitude = self.mantissa as i64 as f64 / TENS[self.decimals] as i64 as f64;
        Some(if self.negative { -magnitude } else { magnitude })
    }

    pub fn f32(&self) -> Option<f32> {
        parse(self.text).filter(|float: &f32| float.is_finite())
    }
}

#[inline(never)]
fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Adds the digits from `at` on to `value`, and returns where they end.
#[inline(always)]
fn read_digits(data: &[u8], mut at: usize, value: &mut u64) -> usize {
    while let Some(digit @ 0..=9) = data.get(at).map(|byte| byte.wrapping_sub(b'0')) {
        *value = value.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    at
}

/// The value of 1 to 16 digits.
#[inline(always)]
fn value_of(data: &[u8], at: usize, count: usize) -> u64 {
    let eight_at_most = |at: usize, count: usize| {
        let word = data
            .get(at..)
            .and_then(<[u8]>::first_chunk)
            .map_or_else(|| last_word(data, at), |word| u64::from_le_bytes(*word));
        combine_digits((word << (64 - 8 * count)) & 0x0f0f_0f0f_0f0f_0f0f)
    };
    match count {
        ..=8 => eight_at_most(at, count),
        _ => eight_at_most(at, count - 8) * TENS[8] + eight_at_most(at + count - 8, 8),
    }
}

/// The value of eight digits, one in each byte, with the most significant in the lowest.
#[inline(always)]
fn combine_digits(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

#[cold]
fn last_word(data: &[u8], at: usize) -> u64 {
    data[at..].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_digits_accepts_exactly_the_short_unsigned_integers() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let length = random.usize(..19);
            let text: Vec<_> = (0..length)
                .map(|_| if random.u8(..20) == 0 { random.u8(..) } else { random.u8(b'0'..=b'9') })
                .collect();
            let expected = Number::parse_exact(&text).and_then(|number| number.small()).filter(|_| length <= 16);
            assert_eq!(Number::parse_digits(&text).and_then(|number| number.small()), expected, "{text:?}");
        }
    }
}
