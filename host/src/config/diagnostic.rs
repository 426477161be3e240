//! The validation errors of a job, collected so that the user sees all of them at once.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::redaction::{Substitution, collect_expanded_settings, redact_error};
use super::{Place, Setting};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnostic {
    pub place: Place,
    /// The setting's dotted path, such as `steps.adjust.inputs.0`.
    pub path: String,
    pub message: String,
    pub fix: Option<String>,
}

impl Diagnostic {
    pub(super) fn syntax(place: Place, message: &str) -> Self {
        Self { place, path: String::new(), message: message.to_owned(), fix: None }
    }

    pub fn fix(&mut self, fix: impl Into<String>) {
        self.fix = Some(fix.into());
    }

    /// Offers the valid name nearest to a wrong one, or else all of them.
    pub fn suggest<'a>(&mut self, wrong: &str, valid: impl IntoIterator<Item = &'a str>) {
        self.fix = suggest_name(wrong, valid);
    }
}

pub fn suggest_name<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let valid: Vec<_> = valid.into_iter().collect();
    match nearest(wrong, valid.iter().copied()) {
        Some(name) => Some(format!("did you mean `{name}`?")),
        None if valid.is_empty() => None,
        None => Some(format!("use one of `{}`", valid.join("`, `"))),
    }
}

pub fn nearest<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let scored = valid.into_iter().map(|name| (strsim::normalized_damerau_levenshtein(&wrong, name), name));
    scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

#[derive(Debug, Default)]
pub struct Diagnostics {
    errors: Vec<Diagnostic>,
    /// The variables whose values must not appear in any of the errors.
    pub(super) substitutions: Vec<Substitution>,
}

impl Diagnostics {
    pub fn add(&mut self, path: &str, message: impl Into<String>) -> &mut Diagnostic {
        self.errors.push_mut(Diagnostic {
            place: Place::Flag,
            path: path.to_owned(),
            message: message.into(),
            fix: None,
        })
    }

    pub fn into_first(self) -> Option<Diagnostic> {
        self.errors.into_iter().next()
    }

    pub fn is_empty(&self) -> bool {
        self.errors.is_empty()
    }

    /// Finds each error's line. A later one at the same setting only follows from the first, and is left out.
    pub fn locate(self, file: &str, root: &Setting) -> ValidationErrors {
        let mut seen = foldhash::HashSet::default();
        let mut all: Vec<_> = self.errors.into_iter().filter(|error| seen.insert(error.path.clone())).collect();
        let mut substitutions = self.substitutions;
        if substitutions.is_empty() && !all.is_empty() {
            collect_expanded_settings("", root, &mut substitutions);
        }
        for Diagnostic { place, path, message, fix } in &mut all {
            *place = root.place_of(path);
            redact_error(path, message, fix, &substitutions);
        }
        all.sort_by_key(|error| error.place);
        ValidationErrors { file: file.to_owned(), all }
    }
}

/// Everything that is wrong with a job.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub struct ValidationErrors {
    pub file: String,
    pub all: Vec<Diagnostic>,
}

impl fmt::Display for ValidationErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has {}", self.file, super::Count(self.all.len() as u64, "error"))?;
        for Diagnostic { place, path, message, fix } in &self.all {
            match place {
                Place::Line(line) => write!(f, "\n{}:{line}: ", self.file)?,
                Place::Flag => write!(f, "\n--set: ")?,
            }
            if !path.is_empty() {
                write!(f, "{path}: ")?;
            }
            write!(f, "{message}")?;
            if let Some(fix) = fix {
                write!(f, "\n    fix: {fix}")?;
            }
        }
        Ok(())
    }
}
