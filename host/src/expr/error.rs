//! The error for an expression that does not parse or compile.

use std::fmt;

use crate::config::Diagnostics;

pub type CompileResult<T> = Result<T, CompileError>;

/// A position in an expression's text. Both numbers count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };
}

#[derive(Clone, Debug)]
pub struct CompileError {
    pub position: Position,
    pub message: String,
    pub fix: Option<String>,
}

impl CompileError {
    pub fn new(position: Position, message: impl Into<String>) -> Self {
        Self { position, message: message.into(), fix: None }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Suggests the valid name nearest to `name`, or else all of them.
    pub fn with_suggestion<'a>(self, name: &str, valid_names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { fix: crate::config::suggest_name(name, valid_names), ..self }
    }

    /// Adds a diagnostic for the setting at `path`, which shows the position in its `text`.
    pub fn report(self, text: &str, path: &str, diagnostics: &mut Diagnostics) {
        let Position { line, column } = self.position;
        let source_line = text.lines().nth(line - 1).unwrap_or_default().replace(char::is_control, " ");
        let indent = " ".repeat(column - 1);
        let message = format!("{self}\n    {source_line}\n    {indent}^");
        diagnostics.add(path, message).fix = self.fix;
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Position { line: 1, column } => write!(f, "column {column}: {}", self.message),
            Position { line, column } => write!(f, "line {line}, column {column}: {}", self.message),
        }
    }
}
