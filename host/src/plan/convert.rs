//! Plans sources and convert steps, the nodes that set the keys and times of what they emit.

use std::sync::Arc;

use super::bind::Binder;
use super::declared_schema::parse_declared_schema;
use super::row_type::list_own_time_parsers;
use super::{Convert, Key, KeyTimeFields, Role, Source, SourceSchema, Time};
use crate::config::{Diagnostics, tables};
use crate::expr::RowType;
use crate::formats::{FieldPath, TimeFormat};
use crate::index::NodeId;

impl Source {
    pub(super) fn new(id: NodeId, source: &tables::Source, binder: &mut Binder, diagnostics: &mut Diagnostics) -> Self {
        let path = binder.job.nodes[id].section.path("schema");
        let schema = source.schema.as_ref().and_then(|columns| parse_declared_schema(columns, &path, diagnostics));
        let schema = schema.map(|row_type| SourceSchema {
            parsed_type: Arc::new(row_type.with_time_parsers(&list_own_time_parsers(source))),
            row_type,
        });
        let key_time_fields = KeyTimeFields::new(id, &source.key, &source.time, schema.as_ref(), binder, diagnostics);
        Self { key_time_fields, schema, projection: None, is_control: false }
    }
}

impl Convert {
    pub(super) fn new(
        id: NodeId,
        convert: &tables::Convert,
        binder: &mut Binder,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let function_path = binder.job.nodes[id].section.path("function");
        if convert.function.is_none() && !convert.config.is_empty() {
            diagnostics.add(&function_path, "there is a config but no function");
        }
        let key_time_fields = KeyTimeFields::new(id, &convert.key, &convert.time, None, binder, diagnostics);
        let (filter, function) = match (&convert.function, convert.condition.as_deref(), &convert.select) {
            (None, None, None) => (None, None),
            (Some(name), None, None) => {
                (None, Some(binder.bind(id, "", (name, &convert.config), Role::Convert, diagnostics)?))
            }
            (None, Some(condition), None) => {
                (Some(binder.bind_expression(id, "where", condition, Role::Trigger, diagnostics)?), None)
            }
            (None, condition, Some(select)) => (None, Some(binder.bind_select(id, condition, select, diagnostics)?)),
            (Some(_), ..) => {
                diagnostics
                    .add(&function_path, "a step with a `function` cannot have `where` or `select`")
                    .fix("use two steps, or call the function in `select`");
                return None;
            }
        };
        Some(Self { filter, function, key_time_fields })
    }
}

impl KeyTimeFields {
    /// The key, if it calls a plugin.
    #[inline]
    pub fn get_plugin_key(&self) -> Option<&Key> {
        self.key.as_ref().filter(|key| !key.get_callees().is_empty())
    }

    fn new(
        id: NodeId,
        key: &Option<tables::Key>,
        time: &Option<tables::Time>,
        schema: Option<&SourceSchema>,
        binder: &mut Binder,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let node = &binder.job.nodes[id];
        let time = time.as_ref().and_then(|settings| {
            let format = TimeFormat::new(&settings.format, &settings.zone);
            let format = format.map_err(|cause| diagnostics.add(&node.section.path("time"), cause)).ok()?;
            Some(Time { field: settings.field.as_deref().map(FieldPath::parse), format, settings: settings.clone() })
        });
        // A source's key reads each value before its conversion to the schema.
        let get_row_type = |binder: &Binder| match schema {
            Some(schema) => RowType::Typed(schema.parsed_type.clone()),
            None => binder.get_port_type(&node.name),
        };
        Self { key: key.as_ref().and_then(|key| binder.bind_key(id, "key", key, &get_row_type, diagnostics)), time }
    }
}
