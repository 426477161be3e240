//! What a node keys its records by.

use std::fmt;
use std::sync::Arc;

use super::Binding;
use super::bind::Binder;
use super::call_scope::Callee;
use super::expression::RecordScope;
use crate::config::{Diagnostics, tables};
use crate::expr::{Ast, AstKind, Expression, Position, RowReader, RowType, compile_expression, parse_expression};
use crate::formats::FieldPath;
use crate::index::NodeId;
use crate::record::append_key_part;

/// See [`append_key_part`] for the bytes of a key.
#[derive(Clone, Debug)]
pub struct Key {
    parts: Arc<[KeyPart]>,
    /// For the parts that are expressions.
    reader: Option<Arc<RowReader>>,
    /// The plugins' functions that its expressions call, by call index.
    callees: Arc<[Arc<Binding>]>,
}

#[derive(Clone, Debug)]
pub enum KeyPart {
    Field(FieldPath),
    Expression { text: String, ast: Ast, expression: Expression },
}

impl Key {
    pub fn get_parts(&self) -> &[KeyPart] {
        &self.parts
    }

    /// The parts that are fields.
    pub fn list_fields(&self) -> impl Iterator<Item = &FieldPath> {
        self.parts.iter().filter_map(|part| if let KeyPart::Field(field) = part { Some(field) } else { None })
    }

    /// `None` if every part is a field.
    pub fn get_reader(&self) -> Option<&RowReader> {
        self.reader.as_deref()
    }

    #[inline]
    pub fn get_callees(&self) -> &[Arc<Binding>] {
        &self.callees
    }

    /// Appends the part at `index` to a key that has those before it.
    #[inline(always)]
    pub fn append_part(&self, index: usize, text: &[u8], key: &mut Vec<u8>) {
        append_key_part(index, self.parts.len(), text, key);
    }
}

impl KeyPart {
    pub fn to_ast(&self) -> Ast {
        match self {
            Self::Field(field) => {
                let path = field.as_str().split('.').map(str::to_owned).collect();
                Ast { kind: AstKind::Field(path), position: Position::START }
            }
            Self::Expression { ast, .. } => ast.clone(),
        }
    }
}

impl fmt::Display for KeyPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(field) => field.fmt(f),
            Self::Expression { text, .. } => f.write_str(text),
        }
    }
}

/// Checkpoints identify a key by this text.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.parts[..] {
            [part] => part.fmt(f),
            parts => write!(f, "[{}]", parts.iter().map(KeyPart::to_string).collect::<Vec<_>>().join(", ")),
        }
    }
}

impl Binder<'_> {
    /// Compiles the `key` setting of a step that keys what it receives.
    pub fn bind_input_key(
        &mut self,
        node: NodeId,
        key: &Option<tables::Key>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Key> {
        self.bind_key(node, "key", key.as_ref()?, &|binder| binder.get_input_type(node), diagnostics)
    }

    /// Compiles the setting `at`, for records of the type that `get_row_type` returns.
    pub fn bind_key(
        &mut self,
        node: NodeId,
        at: &str,
        key: &tables::Key,
        get_row_type: &dyn Fn(&Binder) -> RowType,
        diagnostics: &mut Diagnostics,
    ) -> Option<Key> {
        let (key, callees) = self.compile_key(node, at, key, get_row_type, diagnostics)?;
        Some(Key { callees: self.bind_callees(node, at, callees, diagnostics)?.into(), ..key })
    }

    /// Like [`Self::bind_key`], but returns the callees unbound.
    pub(super) fn compile_key(
        &self,
        node: NodeId,
        at: &str,
        key: &tables::Key,
        get_row_type: &dyn Fn(&Binder) -> RowType,
        diagnostics: &mut Diagnostics,
    ) -> Option<(Key, Vec<Callee>)> {
        let mut scope: Option<RecordScope> = None;
        let mut bind_part = |at: String, part: &tables::Key| match part {
            tables::Key::Field(field) => Some(KeyPart::Field(FieldPath::parse(field))),
            tables::Key::Expression(text) => {
                let scope = scope.get_or_insert_with(|| {
                    RecordScope::new(self, self.create_input_fields(node, 0, get_row_type(self)))
                });
                let compiled = parse_expression(text).and_then(|ast| Ok((compile_expression(&ast, scope)?, ast)));
                let path = self.job.nodes[node].section.path(&format!("{at}.expression"));
                let (expression, ast) = compiled.map_err(|error| error.report(text, &path, diagnostics)).ok()?;
                Some(KeyPart::Expression { text: text.trim().to_owned(), ast, expression })
            }
            tables::Key::List(_) => None,
        };
        let parts: Vec<_> = match key {
            tables::Key::List(parts) => {
                parts.iter().enumerate().map(|(index, part)| bind_part(format!("{at}.{index}"), part)).collect()
            }
            part => vec![bind_part(at.to_owned(), part)],
        };
        let parts = parts.into_iter().collect::<Option<_>>()?;
        let (reader, callees) = scope.map(|scope| (Arc::new(scope.inner.into_reader()), scope.callees)).unzip();
        Some((Key { parts, reader, callees: Arc::default() }, callees.unwrap_or_default()))
    }
}
