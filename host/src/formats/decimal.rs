//! Exact decimal numbers.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::error::{Result, ValueError};

/// Numbers of `precision` digits, of which `scale` follow the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecimalType {
    pub precision: u8,
    pub scale: u8,
}

impl DecimalType {
    /// The most digits that an `i128` holds.
    pub const MAX_PRECISION: u8 = 38;

    /// `None` unless `precision` is from 1 to [`Self::MAX_PRECISION`], and `scale` from 0 to `precision`.
    pub fn new(precision: i32, scale: i32) -> Option<Self> {
        let is_valid = (1..=Self::MAX_PRECISION.into()).contains(&precision) && (0..=precision).contains(&scale);
        is_valid.then_some(Self { precision: precision as u8, scale: scale as u8 })
    }

    pub(super) fn count_integer_digits(self) -> u8 {
        self.precision - self.scale
    }

    pub(super) fn check_range(self, unscaled: i128) -> Result<()> {
        if unscaled.unsigned_abs() < 10_u128.pow(self.precision.into()) {
            return Ok(());
        }
        let mut number = Vec::new();
        self.write_number(unscaled, &mut number);
        Err(ValueError::new(format_args!("{} overflows {self}", number.escape_ascii())))
    }

    /// Returns the unscaled value of `number`, which is in JSON's syntax. `None` if it would round or overflow.
    pub(super) fn parse_unscaled(self, number: &[u8]) -> Option<i128> {
        let (precision, scale) = (usize::from(self.precision), usize::from(self.scale));
        let digits = number.strip_prefix(b"-").unwrap_or(number);
        let mut parts = digits.splitn(2, |&byte| byte == b'.');
        let (integer, fraction) = (parts.next()?, parts.next().unwrap_or_default());
        let is_plain = integer.iter().chain(fraction).all(u8::is_ascii_digit);
        if !is_plain || integer.len() > precision - scale || fraction.len() > scale {
            return Decimal::new(number).to_unscaled(precision, scale)?.parse().ok();
        }
        let significand = integer.iter().chain(fraction).fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
        let sign = if digits.len() < number.len() { -1 } else { 1 };
        Some(sign * significand * 10_i128.pow((scale - fraction.len()) as u32))
    }

    /// Appends the number in JSON's syntax, with `scale` digits after the point.
    pub(super) fn write_number(self, unscaled: i128, out: &mut Vec<u8>) {
        let (mut buffer, scale) = (itoa::Buffer::new(), usize::from(self.scale));
        let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
        out.extend((unscaled < 0).then_some(b'-'));
        out.resize(out.len() + (scale + 1).saturating_sub(digits.len()), b'0');
        out.extend_from_slice(digits);
        if scale > 0 {
            out.insert(out.len() - scale, b'.');
        }
    }
}

impl fmt::Display for DecimalType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "decimal({},{})", self.precision, self.scale)
    }
}

/// A number with all its digits, in JSON's syntax; or `NaN`, `Infinity` or `-Infinity`.
///
/// Equality compares the text, so `1.0` differs from `1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal<'a>(&'a [u8]);

impl<'a> Decimal<'a> {
    #[inline]
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self(text)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Returns the integer `self × 10^scale` as a sign and digits, which parse as an integer of any width.
    ///
    /// `None` if that would round, if it has more than `precision` digits, or if `self` is not finite.
    pub fn to_unscaled(self, precision: usize, scale: usize) -> Option<String> {
        let text = str::from_utf8(self.0).ok()?;
        let (sign, text) = text.strip_prefix('-').map_or(("", text), |magnitude| ("-", magnitude));
        text.starts_with(|first: char| first.is_ascii_digit()).then_some(())?;
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [integer, fraction].concat();
        let significand = digits.trim_matches('0');
        if significand.is_empty() {
            return Some("0".to_owned());
        }
        let trailing_zero_count = digits.len() - digits.trim_end_matches('0').len();
        let shift = i128::from(exponent.parse::<i64>().ok()?) + scale as i128 - fraction.len() as i128;
        let zero_count = usize::try_from(shift + trailing_zero_count as i128).ok()?;
        (zero_count <= precision.checked_sub(significand.len())?)
            .then(|| [sign, significand, &"0".repeat(zero_count)].concat())
    }
}

/// A number in a form that is equal for all literals of the same value, such as `12.50` and `1.25e1`.
#[derive(PartialEq)]
pub struct NormalizedNumber {
    /// The sign and the significant digits, which follow the decimal point.
    digits: String,
    exponent: i64,
}

impl NormalizedNumber {
    /// `literal` is in JSON's syntax. `None` if its exponent overflows.
    pub fn parse(literal: &str) -> Option<Self> {
        let (mantissa, exponent) = literal.split_once(['e', 'E']).unwrap_or((literal, "0"));
        let (sign, mantissa) = mantissa.split_at(mantissa.starts_with('-').into());
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [integer, fraction].concat();
        let digits = digits.trim_start_matches('0');
        if digits.is_empty() {
            return Some(Self { digits: String::new(), exponent: 0 });
        }
        let exponent = exponent.parse::<i64>().ok()?.checked_add(digits.len() as i64 - fraction.len() as i64)?;
        Some(Self { digits: [sign, digits.trim_end_matches('0')].concat(), exponent })
    }
}

#[test]
fn unscaled_value_is_exact_or_absent() {
    for (text, expected) in [
        ("-12.5", Some("-1250")),
        ("12.5000", Some("1250")),
        ("0.01", Some("1")),
        ("-0.0e999999999999999999999", Some("0")),
        ("1.25E+3", Some("125000")),
        ("1200e-4", Some("12")),
        ("9999.99", Some("999999")),
        ("10000", None),
        ("12.505", None),
        ("1e9223372036854775807", None),
        ("NaN", None),
        ("-Infinity", None),
    ] {
        assert_eq!(Decimal::new(text.as_bytes()).to_unscaled(6, 2).as_deref(), expected, "{text}");
    }
}
