//! The length of a window: a fixed duration, or a number of calendar months.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use super::Period;

/// What `humantime` reads "1 month" as. Its year is twelve of these.
const MEAN_MONTH_SECONDS: f64 = 2_630_016.0;

#[derive(Clone, Copy, Debug)]
pub enum WindowLength {
    Fixed(Period),
    Months(u32),
}

impl<'de> Deserialize<'de> for WindowLength {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
        let period = Period::deserialize(IntoDeserializer::<D::Error>::into_deserializer(text.as_str()))?;
        let units: Vec<_> =
            text.split(|character: char| !character.is_alphabetic()).filter(|unit| !unit.is_empty()).collect();
        let calendar_unit_count = units.iter().filter(|unit| unit.starts_with("mo") || unit.starts_with('y')).count();
        match calendar_unit_count {
            0 => Ok(Self::Fixed(period)),
            _ if period.0.is_zero() => Ok(Self::Fixed(period)),
            count if count == units.len() && !text.contains('.') => {
                Ok(Self::Months((period.0.as_secs_f64() / MEAN_MONTH_SECONDS).round() as u32))
            }
            _ => Err(D::Error::custom(
                "months differ in length, so give an integer number of months or years alone, or use days",
            )),
        }
    }
}

impl JsonSchema for WindowLength {
    fn schema_name() -> Cow<'static, str> {
        Period::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Period::json_schema(generator)
    }
}
