//! A select list, which writes one JSON object for each row.

use super::ast::{Ast, AstKind, SelectItem};
use super::compiler::{Scope, compile_expression};
use super::error::{CompileError, CompileResult};
use super::evaluator::{Context, Expression};
use super::input::RowType;
use super::value::{Result, Value};
use crate::formats::{append, list_untyped_entries, write_json_string};

/// What `*` stands for.
#[derive(Clone, Debug)]
pub enum Wildcard {
    Fields(Vec<(String, Expression)>),
    /// The members of an object, which are known only at run time.
    Object(Expression),
    /// The same for a whole row, whose slot holds a map of untyped fields.
    Entries(Expression),
}

impl Wildcard {
    #[inline]
    fn for_each_field<'a>(
        &'a self,
        context: &Context<'_, 'a>,
        mut visit: impl FnMut(&[u8], Value<'a>) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Object(object) => object.evaluate(context)?.for_each_member(visit),
            Self::Entries(row) if let Value::Text(map) = row.evaluate_raw(context)? => {
                list_untyped_entries(map).try_for_each(|(name, json)| visit(name, Value::from_raw_json(json)))
            }
            Self::Entries(_) | Self::Fields(_) => Ok(()),
        }
    }
}

/// No name is written twice: a named item replaces the field of a `*`, and an earlier `*` that of a later one.
#[derive(Clone, Debug)]
pub struct SelectList {
    items: Vec<Item>,
}

#[derive(Clone, Debug)]
enum Item {
    /// `label` is the name in JSON, with its colon.
    Field {
        name: String,
        label: Vec<u8>,
        expression: Expression,
    },
    Members {
        wildcard: Wildcard,
        excluded: Vec<String>,
    },
}

impl Item {
    fn create_field(name: String, expression: Expression) -> Self {
        let mut label = Vec::new();
        write_json_string(name.as_bytes(), &mut label);
        label.push(b':');
        Self::Field { name, label, expression }
    }
}

impl SelectList {
    pub fn compile(select_items: &[SelectItem], scope: &mut dyn Scope) -> CompileResult<Self> {
        let get_name = |item: &SelectItem| match item {
            SelectItem::Expression { alias: Some(alias), .. } => Some(alias.clone()),
            SelectItem::Expression { ast, alias: None } => get_default_name(ast),
            SelectItem::Wildcard { .. } => None,
        };
        let mut list = Self { items: Vec::new() };
        for select_item in select_items {
            match select_item {
                SelectItem::Expression { ast, .. } => {
                    let expression = compile_expression(ast, scope)?;
                    let name = get_name(select_item).ok_or_else(|| {
                        CompileError::new(ast.position, "this output field has no name").with_fix("add `as NAME`")
                    })?;
                    if list.has_field(&name) {
                        return Err(CompileError::new(ast.position, format!("two output fields are named `{name}`"))
                            .with_fix("rename one with `as NAME`"));
                    }
                    list.items.push(Item::create_field(name, expression));
                }
                SelectItem::Wildcard { qualifier, excluded, position } => {
                    let wildcard = scope.resolve_wildcard(qualifier.as_deref(), excluded, *position)?;
                    let excluded = excluded.iter().map(|(name, _)| name.clone());
                    list.add_wildcard(wildcard, excluded.chain(select_items.iter().filter_map(get_name)).collect());
                }
            }
        }
        Ok(list)
    }

    fn add_wildcard(&mut self, wildcard: Wildcard, mut excluded: Vec<String>) {
        excluded.extend(self.list_fields().map(|(name, _)| name.to_owned()));
        match wildcard {
            Wildcard::Object(_) | Wildcard::Entries(_) => self.items.push(Item::Members { wildcard, excluded }),
            Wildcard::Fields(fields) => {
                let included = fields.into_iter().filter(|(name, _)| !excluded.contains(name));
                self.items.extend(included.map(|(name, expression)| Item::create_field(name, expression)));
            }
        }
    }

    fn has_field(&self, name: &str) -> bool {
        self.list_fields().any(|(other, _)| other == name)
    }

    /// The output fields whose names are known before the job runs.
    pub fn list_fields(&self) -> impl Iterator<Item = (&str, &Expression)> {
        self.items.iter().filter_map(|item| match item {
            Item::Field { name, expression, .. } => Some((name.as_str(), expression)),
            Item::Members { .. } => None,
        })
    }

    pub fn get_row_type(&self) -> RowType {
        if self.list_fields().count() < self.items.len() {
            return RowType::Unknown;
        }
        RowType::Json(self.list_fields().map(|(name, expression)| (name.to_owned(), expression.get_type())).collect())
    }

    /// Appends the row's object. After an error, `out` may end in a part of it.
    #[inline]
    pub fn write_json<'a>(&'a self, context: &Context<'_, 'a>, out: &mut Vec<u8>) -> Result<()> {
        let mut separator = b'{';
        for (index, item) in self.items.iter().enumerate() {
            match item {
                Item::Field { name, label, expression } => {
                    out.push(std::mem::replace(&mut separator, b','));
                    append(label, out);
                    let written = expression.evaluate_raw(context).and_then(|value| value.write_json(out));
                    written.map_err(|error| error.in_field(name))?;
                }
                Item::Members { wildcard, excluded } => wildcard.for_each_field(context, |name, value| {
                    if excluded.iter().any(|other| other.as_bytes() == name) || self.is_written(index, name, context)? {
                        return Ok(());
                    }
                    out.push(std::mem::replace(&mut separator, b','));
                    write_json_string(name, out);
                    out.push(b':');
                    value.write_json(out)
                })?,
            }
        }
        append(if separator == b'{' { b"{}" } else { b"}" }, out);
        Ok(())
    }

    /// Whether an item other than the `*` at `index` writes the field `name`, and has precedence.
    fn is_written<'a>(&'a self, index: usize, name: &[u8], context: &Context<'_, 'a>) -> Result<bool> {
        let mut is_written = self.list_fields().any(|(other, _)| other.as_bytes() == name);
        for item in &self.items[..index] {
            if let Item::Members { wildcard, excluded } = item
                && excluded.iter().all(|other| other.as_bytes() != name)
            {
                wildcard.for_each_field(context, |other, _| {
                    is_written |= other == name;
                    Ok(())
                })?;
            }
        }
        Ok(is_written)
    }
}

fn get_default_name(ast: &Ast) -> Option<String> {
    if let AstKind::Field(path) = &ast.kind { path.last().cloned() } else { None }
}
