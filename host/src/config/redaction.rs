//! Replaces the values of variables in validation errors by their names, since any variable may hold a secret.
//!
//! Connectors, libraries and plugins all write these messages, so a value may be escaped, truncated or reformatted.

use super::setting::{Place, Setting, Value, join};

/// A part of a value is redacted if it has at least this many characters.
const MIN_FRAGMENT_LENGTH: usize = 8;
/// A shorter value is redacted only in quotes, because it may equal a word of the message, such as "a".
const MIN_UNQUOTED_LENGTH: usize = 3;
/// Limits the cost of matching. Messages are far shorter.
const MAX_VALUE_LENGTH: usize = 4096;

/// One use of a variable in a setting.
pub(super) struct Substitution {
    path: String,
    /// `${NAME}`.
    reference: String,
    /// The ways in which a message may write the value.
    renderings: Vec<Vec<char>>,
}

impl std::fmt::Debug for Substitution {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in {}", self.reference, self.path)
    }
}

impl Substitution {
    pub fn new(path: &str, name: &str, value: &str) -> Self {
        let value = value.trim();
        let json = serde_json::Value::from(value).to_string();
        let mut renderings = vec![
            value.to_owned(),
            value.to_lowercase(),
            value.to_uppercase(),
            value.replace(char::is_control, " "),
            value.escape_debug().to_string(),
            json[1..json.len() - 1].to_owned(),
        ];
        renderings.extend(value.parse::<i64>().map(|integer| integer.to_string()));
        if let Some(float) = value.parse::<f64>().ok().filter(|float| float.is_finite()) {
            renderings.extend([float.to_string(), format!("{float:?}"), serde_json::Value::from(float).to_string()]);
        }
        renderings.retain(|rendering| !rendering.is_empty());
        renderings.dedup();
        let renderings = renderings.iter().map(|text| text.chars().take(MAX_VALUE_LENGTH).collect()).collect();
        Self { path: path.to_owned(), reference: format!("${{{name}}}"), renderings }
    }

    /// Whether `path` is the variable's setting, a table around it, or a field of the table that it abbreviates.
    fn is_related_to(&self, path: &str) -> bool {
        is_within(&self.path, path) || is_within(path, &self.path)
    }

    /// The length of the longest match of the value at `text[start..]`, or 0.
    fn measure_match(&self, text: &[char], start: usize, scope: MatchScope) -> usize {
        let is_alphanumeric_at = |index: usize| text.get(index).is_some_and(|character| character.is_alphanumeric());
        let mut longest = 0;
        for rendering in &self.renderings {
            let offset_count = if scope == MatchScope::Fragment { rendering.len() } else { 1 };
            for offset in 0..offset_count {
                let pairs = rendering[offset..].iter().zip(&text[start..]);
                let length = pairs.take_while(|(expected, found)| expected == found).count();
                let is_match = match (length == rendering.len(), length >= MIN_FRAGMENT_LENGTH) {
                    (true, true) => true,
                    (true, false) => {
                        let is_inside_word =
                            (start > 0 && is_alphanumeric_at(start - 1)) || is_alphanumeric_at(start + length);
                        let is_quoted = start > 0 && "`'\"".contains(text[start - 1]);
                        scope != MatchScope::LongValue
                            && !is_inside_word
                            && (length >= MIN_UNQUOTED_LENGTH || is_quoted)
                    }
                    (false, is_long) => {
                        let is_quoted = start > 0 && text[start - 1] == '`' && text.get(start + length) == Some(&'`');
                        scope == MatchScope::Fragment && (is_long || is_quoted)
                    }
                };
                if is_match {
                    longest = longest.max(length);
                }
            }
        }
        longest
    }
}

fn is_within(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// What counts as an occurrence of a value. Each variant includes those before it.
#[derive(Clone, Copy, PartialEq)]
enum MatchScope {
    /// The whole value, if it has at least `MIN_FRAGMENT_LENGTH` characters.
    LongValue,
    /// The whole value.
    Value,
    /// Any `MIN_FRAGMENT_LENGTH` characters of it, or a shorter part between backticks.
    Fragment,
}

/// Redacts the `message` and `fix` of the validation error at `path`.
pub(super) fn redact_error(path: &str, message: &mut String, fix: &mut Option<String>, substitutions: &[Substitution]) {
    *message = redact_text(message, path, MatchScope::Fragment, substitutions);
    *fix = fix.take().map(|fix| redact_text(&fix, path, MatchScope::Value, substitutions));
    for substitution in substitutions.iter().filter(|substitution| is_within(path, &substitution.path)) {
        if !message.contains(&substitution.reference) {
            *message += &format!(" (the value uses {})", substitution.reference);
        }
    }
}

/// A server receives a job whose variables are already expanded, without their names.
pub(super) fn collect_expanded_settings(path: &str, setting: &Setting, substitutions: &mut Vec<Substitution>) {
    match &setting.value {
        Value::Bare(text) if setting.place != Place::Flag => substitutions.push(Substitution::new(path, "...", text)),
        Value::List(items) => {
            for (index, item) in items.iter().enumerate() {
                collect_expanded_settings(&join(path, &index.to_string()), item, substitutions);
            }
        }
        Value::Table(entries) => {
            entries.iter().for_each(|(name, child)| collect_expanded_settings(&join(path, name), child, substitutions))
        }
        _ => {}
    }
}

/// `scope` applies to the variables related to `error_path`, the setting that `text` is about.
fn redact_text(text: &str, error_path: &str, scope: MatchScope, substitutions: &[Substitution]) -> String {
    let characters: Vec<char> = text.chars().collect();
    let (mut redacted, mut index) = (String::new(), 0);
    while let Some(&character) = characters.get(index) {
        let matches = substitutions.iter().map(|substitution| {
            let scope = if substitution.is_related_to(error_path) { scope } else { MatchScope::LongValue };
            (substitution.measure_match(&characters, index, scope), &substitution.reference)
        });
        match matches.max_by_key(|(length, _)| *length) {
            Some((length @ 1.., reference)) => {
                if !redacted.ends_with(reference.as_str()) {
                    redacted += reference;
                }
                index += length;
            }
            _ => {
                redacted.push(character);
                index += 1;
            }
        }
    }
    redacted
}
