//! Plans a join step: its two sides, the types in which their rows are stored, and its condition.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::bind::Binder;
use super::join_select::JoinSelect;
use super::{Binding, Key, KeyOrigin, LateOutput, Role};
use crate::config::{self, Count, Diagnostics, JoinKind, Period, Section, tables};
use crate::expr::RowReader;
use crate::formats::{Field, FieldPath, Format, Schema, Struct};
use crate::index::NodeId;
use crate::record::Micros;

#[derive(Clone, Debug)]
pub struct Join {
    pub left: JoinInput,
    pub right: JoinInput,
    pub condition: JoinCondition,
    pub kind: JoinKind,
    pub output: JoinOutput,
    /// The type of a pair as the join builds it: the left side's field and then the right side's.
    pub pair_type: Arc<Schema>,
    pub late: LateOutput,
    pub state: tables::State,
}

#[derive(Clone, Debug)]
pub enum JoinOutput {
    Select(Arc<JoinSelect>),
    /// A convert function, which takes a struct with a field for each side.
    Function(Arc<Binding>),
}

#[derive(Clone, Debug)]
pub struct JoinInput {
    /// Its field in a pair.
    pub name: String,
    pub key: Option<Key>,
    pub key_origins: BTreeSet<KeyOrigin>,
    /// The fields that the output needs, which are all that is stored.
    pub row_type: Arc<Schema>,
    /// What a source projects this side to: `row_type`, after the fields that only the key reads.
    pub projection: Arc<Schema>,
    pub key_only_field_count: usize,
    /// Its field in a pair is an option of `row_type`.
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinCondition {
    Interval { before: Micros, after: Micros },
    AsOf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinSide {
    Left,
    Right,
}

impl JoinSide {
    pub const BOTH: [Self; 2] = [Self::Left, Self::Right];
    /// A join's inputs are its two sides, a replay port for each, and then the replay port for pairs.
    pub const PORT_COUNT: usize = 4;

    pub fn from_input_index(index: usize) -> Option<Self> {
        (index < Self::PORT_COUNT).then_some(Self::BOTH[index % 2])
    }

    pub fn get_replay_input_index(self) -> usize {
        2 + self as usize
    }

    /// Its table in the job, and the `handler` of its error records.
    pub fn get_name(self) -> &'static str {
        if self == Self::Left { "left" } else { "right" }
    }

    #[inline]
    pub fn get_opposite(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }
}

fn create_field((name, schema): (String, Schema)) -> Field {
    Field { name, schema, default: None, time_parsers: Vec::new() }
}

fn create_struct(name: &str, fields: impl IntoIterator<Item = (String, Schema)>) -> Schema {
    Schema::Struct(Struct { name: name.to_owned(), fields: fields.into_iter().map(create_field).collect() })
}

impl JoinInput {
    /// `field_type` is the type in which the output takes this side, if it does.
    fn new(settings: &config::JoinInput, key: Option<Key>, field_type: Option<&Schema>, unwraps_options: bool) -> Self {
        let (row_type, is_optional) = match field_type {
            Some(Schema::Option(row_type)) if unwraps_options => (Schema::clone(row_type), true),
            Some(row_type) => (row_type.clone(), false),
            None => (create_struct("", []), false),
        };
        let (mut projection, mut key_only_field_count) = (row_type.clone(), 0);
        if let Schema::Struct(Struct { fields, .. }) = &mut projection {
            for name in key.iter().flat_map(Key::list_fields).map(FieldPath::as_str) {
                if !name.contains('.') && fields.iter().all(|field| field.name != name) {
                    fields.insert(0, create_field((name.to_owned(), Schema::Option(Box::new(Schema::Json)))));
                    key_only_field_count += 1;
                }
            }
        }
        Self {
            projection: Arc::new(projection),
            key_only_field_count,
            name: settings.get_name().to_owned(),
            key,
            key_origins: BTreeSet::new(),
            row_type: Arc::new(row_type),
            is_optional,
        }
    }

    fn get_field_type(&self, is_optional: bool) -> Schema {
        let row_type = Schema::clone(&self.row_type);
        if is_optional { Schema::Option(Box::new(row_type)) } else { row_type }
    }
}

impl JoinCondition {
    fn new(settings: &config::Join, section: &Section, diagnostics: &mut Diagnostics) -> Option<Self> {
        let get_micros = |bound: Option<Period>| bound.map_or(0, Period::micros);
        match (settings.interval, settings.as_of) {
            (Some(it), false) => Some(Self::Interval { before: get_micros(it.before), after: get_micros(it.after) }),
            (None, true) => Some(Self::AsOf),
            _ => {
                diagnostics.add(&section.path("type"), "a join needs exactly one of `interval` and `as_of = true`");
                None
            }
        }
    }
}

impl JoinOutput {
    fn new(id: NodeId, settings: &config::Join, binder: &mut Binder, diagnostics: &mut Diagnostics) -> Option<Self> {
        let section = &binder.job.nodes[id].section;
        let (field, problem) = match (&settings.select, &settings.function) {
            (Some(_), None) if !settings.config.is_empty() => ("config", "there is a config but no function"),
            (Some(_), None) => {
                let (select, callees) = binder.compile_join_select(id, settings, diagnostics)?;
                let callees = binder.bind_callees(id, "select", callees, diagnostics)?;
                return Some(Self::Select(Arc::new(JoinSelect { callees, ..select })));
            }
            (None, Some(_)) if settings.condition.is_some() => {
                ("where", "`where` needs `select`; a function filters for itself")
            }
            (None, Some(name)) => {
                return binder.bind(id, "", (name, &settings.config), Role::Convert, diagnostics).map(Self::Function);
            }
            _ => ("type", "a join needs exactly one of `select` and `function`"),
        };
        diagnostics.add(&section.path(field), problem);
        None
    }

    /// The name of the pair's type, and the type in which the output takes each side, if it does.
    fn get_input_types(
        &self,
        settings: &config::Join,
        section: &Section,
        diagnostics: &mut Diagnostics,
    ) -> Option<(&str, [Option<&Schema>; 2])> {
        let binding = match self {
            Self::Function(binding) => binding,
            Self::Select(select) => {
                let [Format::Typed(left), Format::Typed(right)] = select.readers.each_ref().map(RowReader::get_format)
                else {
                    diagnostics
                        .add(&section.path("select"), "an input of the join is plain text, with no fields")
                        .fix("parse it in a convert step first");
                    return None;
                };
                return Some(("", [Some(left), Some(right)]));
            }
        };
        let names @ [left, right] = settings.get_names();
        let (problem, fix) = match binding.function.input.schema.as_deref() {
            None | Some(Schema::Json) => return Some(("", [Some(&Schema::Json); 2])),
            Some(Schema::Struct(pair)) if pair.fields.iter().all(|field| names.contains(&&*field.name)) => {
                let find_type = |name| pair.fields.iter().find(|field| field.name == name).map(|field| &field.schema);
                if settings.kind == JoinKind::Inner
                    || matches!(find_type(right), None | Some(Schema::Option(_) | Schema::Json))
                {
                    return Some((&pair.name, names.map(find_type)));
                }
                (
                    format!("requires `{right}`, which a left join omits when nothing matches"),
                    "make that field optional",
                )
            }
            Some(other) => (
                format!("takes {other}, but a join gives a struct with the fields `{left}` and `{right}`"),
                "rename the function's fields, or set `name` in `left` and `right`",
            ),
        };
        diagnostics.add(&section.path("function"), format!("`{}` {problem}", binding.name)).fix(fix);
        None
    }
}

impl Join {
    pub(super) fn new(
        id: NodeId,
        settings: &config::Join,
        late: LateOutput,
        binder: &mut Binder,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let (section, [left_name, right_name]) = (&binder.job.nodes[id].section, settings.get_names());
        let condition = JoinCondition::new(settings, section, diagnostics);
        if left_name == right_name {
            let problem = format!("both sides of the join have the name `{left_name}`");
            diagnostics.add(&section.path("right"), problem).fix("give one another `name`");
            return None;
        }
        let [left_key, right_key] = [("left.key", &settings.left), ("right.key", &settings.right)].map(|(at, side)| {
            binder.bind_key(id, at, side.key.as_ref()?, &|binder| binder.get_port_type(&side.input), diagnostics)
        });
        if let [Some(left_count), Some(right_count)] =
            [&left_key, &right_key].map(|key| key.as_ref().map(|key| key.get_parts().len() as u64))
            && left_count != right_count
        {
            let (left_count, right_count) = (Count(left_count, "part"), Count(right_count, "part"));
            let problem = format!("the left key has {left_count}, and the right key has {right_count}");
            diagnostics.add(&section.path("right.key"), problem);
        }
        let output = JoinOutput::new(id, settings, binder, diagnostics)?;
        let (type_name, [left_type, right_type]) = output.get_input_types(settings, section, diagnostics)?;
        // A select list reads a side's stored row as it is, even if that is an option.
        let unwraps_options = matches!(output, JoinOutput::Function(_));
        let left = JoinInput::new(&settings.left, left_key, left_type, unwraps_options);
        let mut right = JoinInput::new(&settings.right, right_key, right_type, unwraps_options);
        right.is_optional |= settings.kind == JoinKind::Left;
        let fields = [&left, &right].map(|input| (input.name.clone(), input.get_field_type(input.is_optional)));
        let pair_type = Arc::new(create_struct(type_name, fields));
        let state = tables::State { ttl: None, max_bytes: settings.max_bytes };
        Some(Self { left, right, condition: condition?, kind: settings.kind, output, pair_type, late, state })
    }

    /// A struct that takes one side's stored row from a pair.
    pub fn get_single_side_type(&self, side: JoinSide) -> Schema {
        create_struct("", [(self.get_input(side).name.clone(), self.get_input(side).get_field_type(true))])
    }

    #[inline]
    pub fn get_input(&self, side: JoinSide) -> &JoinInput {
        if side == JoinSide::Left { &self.left } else { &self.right }
    }

    /// A struct with an option of each side's stored row.
    pub fn get_state_type(&self) -> Schema {
        create_struct("", JoinSide::BOTH.map(|it| (it.get_name().to_owned(), self.get_input(it).get_field_type(true))))
    }
}
