use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Neg, Sub, SubAssign};
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;

use crate::Data;
use crate::glue::schema::Schema;
use crate::glue::{Fallible, wire};

/// An exact number of up to `PRECISION` digits, of which `SCALE` follow the point. `PRECISION` is at most 38.
///
/// `+` and `-` panic on overflow, and the methods return an error. Those that round do so half away from zero. They also
/// fail if an intermediate result overflows an `i128`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Decimal<const PRECISION: u8, const SCALE: u8>(i128);

impl<const PRECISION: u8, const SCALE: u8> Decimal<PRECISION, SCALE> {
    pub const ZERO: Self = Self(0);

    const MAX_UNSCALED: u128 = {
        assert!(1 <= PRECISION && PRECISION <= 38, "a Decimal's PRECISION must be from 1 to 38");
        assert!(SCALE <= PRECISION, "a Decimal's SCALE must not exceed its PRECISION");
        10_u128.pow(PRECISION as u32) - 1
    };

    /// Returns `unscaled / 10^SCALE`.
    pub fn from_unscaled(unscaled: i128) -> Fallible<Self> {
        Self::check_range(Some(unscaled))
    }

    pub const fn to_unscaled(self) -> i128 {
        self.0
    }

    pub fn from_integer(integer: i64) -> Fallible<Self> {
        Self::check_range(divide_scaled(integer.into(), 1, SCALE.into()))
    }

    pub fn try_add(self, other: Self) -> Fallible<Self> {
        Self::check_range(self.0.checked_add(other.0))
    }

    pub fn try_sub(self, other: Self) -> Fallible<Self> {
        self.try_add(-other)
    }

    /// Rounds the product to `SCALE`.
    pub fn try_mul<const P: u8, const S: u8>(self, factor: Decimal<P, S>) -> Fallible<Self> {
        Self::check_range(self.0.checked_mul(factor.0).and_then(|product| divide_scaled(product, 1, -i32::from(S))))
    }

    /// Rounds the quotient to `SCALE`.
    pub fn try_div<const P: u8, const S: u8>(self, divisor: Decimal<P, S>) -> Fallible<Self> {
        if divisor.0 == 0 {
            return Err(format!("cannot divide {self} by zero"));
        }
        Self::check_range(divide_scaled(self.0, divisor.0, S.into()))
    }

    /// Converts to another decimal type, and rounds if `S` is less than `SCALE`.
    pub fn rescale<const P: u8, const S: u8>(self) -> Fallible<Decimal<P, S>> {
        Decimal::check_range(divide_scaled(self.0, 1, i32::from(S) - i32::from(SCALE)))
    }

    fn check_range(unscaled: Option<i128>) -> Fallible<Self> {
        let decimal = unscaled.filter(|unscaled| unscaled.unsigned_abs() <= Self::MAX_UNSCALED).map(Self);
        decimal.ok_or_else(|| format!("the value overflows decimal({PRECISION},{SCALE})"))
    }
}

/// Returns `dividend * 10^exponent / divisor`, rounded half away from zero, or `None` on overflow.
fn divide_scaled(dividend: i128, divisor: i128, exponent: i32) -> Option<i128> {
    let power = 10_i128.checked_pow(exponent.unsigned_abs())?;
    let (dividend, divisor) =
        if exponent < 0 { (dividend, divisor.checked_mul(power)?) } else { (dividend.checked_mul(power)?, divisor) };
    let rounds_away = 2 * dividend.checked_rem(divisor)?.unsigned_abs() >= divisor.unsigned_abs();
    Some(dividend / divisor + if rounds_away { dividend.signum() * divisor.signum() } else { 0 })
}

impl<const PRECISION: u8, const SCALE: u8> Neg for Decimal<PRECISION, SCALE> {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

macro_rules! implement_operators {
    ($($trait:ident $method:ident, $assign_trait:ident $assign_method:ident, $checked_method:ident;)*) => {$(
        impl<const PRECISION: u8, const SCALE: u8> $trait for Decimal<PRECISION, SCALE> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: Self) -> Self {
                match self.$checked_method(other) {
                    Ok(result) => result,
                    Err(cause) => panic!("{cause}"),
                }
            }
        }

        impl<const PRECISION: u8, const SCALE: u8> $assign_trait for Decimal<PRECISION, SCALE> {
            #[track_caller]
            fn $assign_method(&mut self, other: Self) {
                *self = self.$method(other);
            }
        }
    )*};
}

implement_operators! {
    Add add, AddAssign add_assign, try_add;
    Sub sub, SubAssign sub_assign, try_sub;
}

impl<const PRECISION: u8, const SCALE: u8> Sum for Decimal<PRECISION, SCALE> {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

impl<const PRECISION: u8, const SCALE: u8> fmt::Display for Decimal<PRECISION, SCALE> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = format!("{:01$}", self.0.unsigned_abs(), usize::from(SCALE) + 1);
        if SCALE > 0 {
            digits.insert(digits.len() - usize::from(SCALE), '.');
        }
        formatter.pad_integral(self.0 >= 0, "", &digits)
    }
}

impl<const PRECISION: u8, const SCALE: u8> fmt::Debug for Decimal<PRECISION, SCALE> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl<const PRECISION: u8, const SCALE: u8> FromStr for Decimal<PRECISION, SCALE> {
    type Err = String;

    /// Reads text such as `-12.50`. It never rounds.
    fn from_str(text: &str) -> Fallible<Self> {
        let (integer, fraction) = text.split_once('.').unwrap_or((text, ""));
        let (fraction, scale) = (fraction.trim_end_matches('0'), usize::from(SCALE));
        let is_exact = integer.ends_with(|last: char| last.is_ascii_digit()) && fraction.len() <= scale;
        let unscaled = format!("{integer}{fraction:0<scale$}").parse().ok().filter(|_| is_exact);
        Self::check_range(unscaled)
            .map_err(|_| format!("{text:?} is not a number that decimal({PRECISION},{SCALE}) holds exactly"))
    }
}

/// As a string, which no JSON parser rounds. This applies only inside a `Json<T>`.
impl<const PRECISION: u8, const SCALE: u8> Serialize for Decimal<PRECISION, SCALE> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, const PRECISION: u8, const SCALE: u8> Deserialize<'de> for Decimal<PRECISION, SCALE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(D::Error::custom)
    }
}

impl<const PRECISION: u8, const SCALE: u8> Data for Decimal<PRECISION, SCALE> {
    fn schema() -> Schema {
        json!({ "decimal": { "precision": PRECISION, "scale": SCALE } })
    }

    fn read(input: &mut &[u8]) -> Fallible<Self> {
        let mut zigzag = 0_u128;
        for shift in (0..u128::BITS).step_by(7) {
            let [byte] = wire::read_array(input)?;
            zigzag |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Self::from_unscaled((zigzag >> 1) as i128 ^ -((zigzag & 1) as i128));
            }
        }
        Err(wire::mismatch())
    }

    fn write(&self, out: &mut Vec<u8>) -> Fallible {
        let mut zigzag = ((self.0 << 1) ^ (self.0 >> 127)) as u128;
        while zigzag >= 0x80 {
            out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        out.push(zigzag as u8);
        Ok(())
    }
}

crate::typed_value!([const PRECISION: u8, const SCALE: u8] for Decimal<PRECISION, SCALE>);
