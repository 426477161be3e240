//! Expands the variables in a job's settings.

use super::diagnostic::Diagnostics;
use super::redaction::Substitution;
use super::setting::{Setting, Value, join};

impl Setting {
    /// Expands `${NAME}` and `${NAME:-default}` in every string. `$${` is a literal `${`.
    pub fn expand(&mut self, path: &str, variable: &dyn Fn(&str) -> Option<String>, diagnostics: &mut Diagnostics) {
        match &mut self.value {
            Value::Text(text) | Value::Bare(text) if text.contains("${") => {
                let mut read_variable = |name: &str| {
                    let value = variable(name)?;
                    diagnostics.substitutions.push(Substitution::new(path, name, &value));
                    Some(value)
                };
                self.value = expand_text(text, &mut read_variable).map(Value::Bare).unwrap_or_else(|(message, fix)| {
                    diagnostics.add(path, message).fix(fix);
                    Value::Hole
                });
            }
            Value::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    item.expand(&join(path, &index.to_string()), variable, diagnostics);
                }
            }
            Value::Table(entries) => {
                entries.iter_mut().for_each(|(key, child)| child.expand(&join(path, key), variable, diagnostics));
            }
            _ => {}
        }
    }
}

fn expand_text(text: &str, variable: &mut dyn FnMut(&str) -> Option<String>) -> Result<String, (String, String)> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or_else(|| {
            ("`${` is never closed".to_owned(), "add `}`, or write `$${` for the text `${`".to_owned())
        })?;
        let value = match reference.split_once(":-") {
            Some((name, default)) => variable(name).filter(|value| !value.is_empty()).unwrap_or(default.to_owned()),
            None => variable(reference).ok_or_else(|| {
                let fix = format!("set it, or give a default with `${{{reference}:-default}}`");
                (format!("the variable {reference} is not set"), fix)
            })?,
        };
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
