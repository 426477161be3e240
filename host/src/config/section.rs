//! One table of a job file, from which the job and a connector each take their own fields.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::reader::{Problem, Reader, Visits};
use super::setting::join;
use super::{Diagnostics, Setting, Value};

pub type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Debug)]
pub struct Section {
    path: String,
    setting: Setting,
    known: Vec<&'static str>,
    taken: Vec<Describe>,
}

impl Section {
    pub fn new(path: impl Into<String>, setting: Setting) -> Self {
        Self { path: path.into(), setting, known: Vec::new(), taken: Vec::new() }
    }

    /// The dotted path of one of its fields.
    pub fn path(&self, field: &str) -> String {
        join(&self.path, field)
    }

    /// `field` may be a dotted path.
    pub fn get(&self, field: &str) -> Option<&Setting> {
        self.setting.descend(field.split('.'))
    }

    pub fn entries(&self) -> &[(String, Setting)] {
        self.setting.entries()
    }

    /// The types that have been taken from it. The job's JSON Schema and reference come from these.
    pub fn taken(&self) -> &[Describe] {
        &self.taken
    }

    /// Reads the fields of a struct, and leaves the rest for others. It reports every invalid field, and substitutes
    /// a default or a placeholder for it where it can, so a `Some` is sound only if there are no diagnostics.
    /// `#[serde(flatten)]` and untagged enums would hide the errors' positions: do not use them.
    pub fn take<T: DeserializeOwned + JsonSchema>(&mut self, diagnostics: &mut Diagnostics) -> Option<T> {
        const MAX_ERROR_COUNT: usize = 100;
        self.taken.push(T::json_schema);
        let visits = Visits::default();
        let mut patched = self.setting.clone();
        let mut blanked = Vec::new();
        let mut taken = None;
        for _ in 0..MAX_ERROR_COUNT {
            let error = match T::deserialize(Reader { setting: &patched, path: Vec::new(), visits: &visits }) {
                Ok(value) => {
                    taken = Some(value);
                    break;
                }
                Err(error) => error,
            };
            let mut path = error.path.unwrap_or_default();
            let mut blank = None;
            match error.problem {
                Problem::Missing(field) => {
                    let siblings = self.setting.descend(&path).map_or(&[][..], Setting::entries);
                    // A misspelt field is reported as that.
                    let misspelt = siblings.iter().any(|(key, _)| strsim::damerau_levenshtein(key, field) <= 2);
                    path.push(field.to_owned());
                    if !misspelt {
                        diagnostics
                            .add(&self.path(&path.join(".")), "this field is missing")
                            .fix(format!("add `{field}`"));
                    }
                    if blanked.contains(&path) {
                        break;
                    }
                    blanked.push(path.clone());
                    blank = Some(Setting { value: Value::Hole, place: patched.place });
                }
                _ if blanked.contains(&path) => break,
                Problem::NotAChoice(name, choices) => {
                    let diagnostic =
                        diagnostics.add(&self.path(&path.join(".")), format!("`{name}` is not a choice here"));
                    diagnostic.suggest(&name, choices.iter().copied());
                }
                Problem::Other(message) => {
                    diagnostics.add(&self.path(&path.join(".")), message);
                }
            }
            if path.is_empty() || !patched.replace(&path, blank) {
                break;
            }
        }
        for (path, fields) in visits.into_inner() {
            match self.setting.descend(&path) {
                Some(_) if path.is_empty() => {
                    self.known.extend(fields.iter().filter(|f| !self.known.contains(f)).collect::<Vec<_>>())
                }
                Some(table) => report_unknown(&self.path(&path.join(".")), table, fields, diagnostics),
                None => {}
            }
        }
        taken
    }

    /// Reports the fields that nothing took.
    pub fn finish(&self, diagnostics: &mut Diagnostics) {
        report_unknown(&self.path, &self.setting, &self.known, diagnostics);
    }
}

fn report_unknown(path: &str, table: &Setting, known: &[&str], diagnostics: &mut Diagnostics) {
    for (key, _) in table.entries().iter().filter(|(key, _)| !known.contains(&key.as_str())) {
        diagnostics.add(&join(path, key), "unknown field").suggest(key, known.iter().copied());
    }
}
