//! Parses a job file, and the values of `--set`, into settings.

use toml::de::{DeTable, DeValue};

use super::diagnostic::Diagnostic;
use super::setting::{Place, Setting, Value};

impl Setting {
    pub fn parse(text: &str) -> Result<Self, Vec<Diagnostic>> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let place = |offset: usize| Place::Line(line_ends.partition_point(|&end| end < offset) + 1);
        let (table, errors) = DeTable::parse_recoverable(text);
        let mut diagnostics: Vec<_> = errors
            .iter()
            .map(|error| Diagnostic::syntax(place(error.span().map_or(0, |span| span.start)), error.message()))
            .collect();
        // One syntax error causes others on the same line.
        diagnostics.dedup_by_key(|diagnostic| diagnostic.place);
        let value = from_toml(&DeValue::Table(table.into_inner()), Place::Line(1), &place, &mut diagnostics);
        if diagnostics.is_empty() { Ok(value) } else { Err(diagnostics) }
    }

    /// Applies one `--set a.b=v`.
    pub fn assign(&mut self, assignment: &str) -> Result<(), String> {
        let (path, text) = assignment.split_once('=').ok_or("write it as `a.b=value`")?;
        let value = match DeValue::parse(text).map(toml::Spanned::into_inner) {
            Ok(parsed @ (DeValue::String(_) | DeValue::Array(_) | DeValue::Table(_))) => {
                from_toml(&parsed, Place::Flag, &|_| Place::Flag, &mut Vec::new())
            }
            _ => Setting { value: Value::Bare(text.to_owned()), place: Place::Flag },
        };
        let names: Vec<_> = path.trim().split('.').collect();
        if self.replace(&names, Some(value)) { Ok(()) } else { Err(format!("`{path}` leads through a plain value")) }
    }
}

fn parse_float(literal: &str) -> Option<Value> {
    let float = literal.parse().ok().filter(|float: &f64| float.is_finite())?;
    let is_long = literal.bytes().filter(u8::is_ascii_digit).count() > f64::DIGITS as usize;
    Some(if is_long { Value::LongFloat(literal.trim_start_matches('+').to_owned()) } else { Value::Float(float) })
}

fn from_toml(
    value: &DeValue,
    place: Place,
    place_at: &dyn Fn(usize) -> Place,
    diagnostics: &mut Vec<Diagnostic>,
) -> Setting {
    let value = match value {
        DeValue::String(text) => Some(Value::Text(text.to_string())),
        DeValue::Boolean(flag) => Some(Value::Bool(*flag)),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok().map(Value::Integer),
        DeValue::Float(number) => parse_float(number.as_str()),
        DeValue::Datetime(time) => Some(Value::Text(time.to_string())),
        DeValue::Array(items) => {
            let item = |item: &toml::Spanned<DeValue>| {
                from_toml(item.get_ref(), place_at(item.span().start), place_at, diagnostics)
            };
            Some(Value::List(items.iter().map(item).collect()))
        }
        DeValue::Table(table) => {
            let mut entries: Vec<_> = table.iter().collect();
            entries.sort_by_key(|(key, _)| key.span().start);
            let entries = entries.into_iter().map(|(key, child)| {
                (
                    key.get_ref().to_string(),
                    from_toml(child.get_ref(), place_at(key.span().start), place_at, diagnostics),
                )
            });
            Some(Value::Table(entries.collect()))
        }
    };
    let value = value.unwrap_or_else(|| {
        diagnostics.push(Diagnostic::syntax(place, "this number is out of range"));
        Value::Hole
    });
    Setting { value, place }
}
