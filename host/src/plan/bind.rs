//! Finds the functions that a job names, and checks their roles and configs.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use index_vec::IndexVec;
use serde_json::{Map, Value as Json};

use super::row_type::list_own_time_parsers;
use super::{Binding, Function, Manifest, Role, SourceCapabilities};
use crate::config::{Diagnostics, Job, Kind, Setting, Value};
use crate::expr::RowType;
use crate::formats::{Converter, Format, Schema, TimeParser};
use crate::index::NodeId;

pub(super) struct Binder<'a> {
    pub job: &'a Job,
    manifests: &'a [Option<&'a Manifest>],
    pub source_capabilities: &'a IndexVec<NodeId, SourceCapabilities>,
    /// The results of `get_port_type`, and the depth of its recursion.
    pub port_types: RefCell<foldhash::HashMap<String, RowType>>,
    pub upstream_depth: Cell<usize>,
    pub bindings: Vec<Arc<Binding>>,
}

impl<'a> Binder<'a> {
    pub fn new(
        job: &'a Job,
        manifests: &'a [Option<&'a Manifest>],
        source_capabilities: &'a IndexVec<NodeId, SourceCapabilities>,
    ) -> Self {
        let (port_types, upstream_depth) = (RefCell::default(), Cell::new(0));
        Self { job, manifests, source_capabilities, port_types, upstream_depth, bindings: Vec::new() }
    }

    /// `at` is the table, within the node's, that holds `function` and `config`.
    pub fn bind(
        &mut self,
        node: NodeId,
        at: &str,
        (name, config): (&str, &Map<String, Json>),
        role: Role,
        diagnostics: &mut Diagnostics,
    ) -> Option<Arc<Binding>> {
        let section = &self.job.nodes[node].section;
        let field = |field: &str| if at.is_empty() { field.to_owned() } else { format!("{at}.{field}") };
        let (plugin, function) = self.find(name, role, &section.path(&field("function")), diagnostics)?;
        let function = self.apply_time_settings(function, node);
        let config_path = section.path(&field("config"));
        let written = section.get(&field("config"));
        let encoded = encode_config(&function, config, written, &config_path, diagnostics);
        let is_valid = encoded.is_some();
        let (id, name, config) = (self.bindings.len(), name.to_owned(), encoded.unwrap_or_default());
        let binding = Arc::new(Binding { id, node, plugin, expression: None, name, function, config, config_path });
        if is_valid {
            self.bindings.push(binding.clone());
        }
        Some(binding)
    }

    /// Binds the function at `path`, which converts the saved state of `node` and has no config.
    pub fn bind_state_conversion(
        &mut self,
        node: NodeId,
        name: &str,
        path: &str,
        diagnostics: &mut Diagnostics,
    ) -> Option<Arc<Binding>> {
        let (plugin, function) = self.find(name, Role::Convert, path, diagnostics)?;
        let config = encode_config(&function, &Map::new(), None, path, diagnostics)?;
        let (id, name, config_path) = (self.bindings.len(), name.to_owned(), path.to_owned());
        let binding = Binding { id, node, plugin, expression: None, name, function, config, config_path };
        Some(self.bindings.push_mut(Arc::new(binding)).clone())
    }

    /// Makes the timestamp fields of the function's inputs follow `time.zone` and `time.format` upstream of `node`.
    fn apply_time_settings(&self, function: Arc<Function>, node: NodeId) -> Arc<Function> {
        let mut adjusted = function.clone();
        for handler in function.list_inputs() {
            let Some(schema) = &function.get_port(handler).schema else { continue };
            let handler_name = handler.map(|index| function.controls[index].name.as_str());
            let parsers = match &self.job.nodes[node].kind {
                Some(Kind::Source(source)) => list_own_time_parsers(source),
                _ => deduplicate_parsers(self.job.find_input_time_parsers(&self.job.nodes[node], handler_name)),
            };
            let adjusted_schema = schema.with_time_parsers(&parsers);
            if parsers != [TimeParser::default()] && adjusted_schema != **schema {
                let Function { input, controls, .. } = Arc::make_mut(&mut adjusted);
                handler.map_or(input, |index| &mut controls[index].port).schema = Some(Arc::new(adjusted_schema));
            }
        }
        adjusted
    }

    /// The parsers of the `time` tables upstream of `node`.
    pub fn list_time_parsers(&self, node: NodeId) -> Vec<TimeParser> {
        deduplicate_parsers(self.job.find_time_parsers(&self.job.nodes[node].name))
    }

    pub fn find(
        &self,
        name: &str,
        role: Role,
        path: &str,
        diagnostics: &mut Diagnostics,
    ) -> Option<(usize, Arc<Function>)> {
        let plugins = || self.job.plugins.iter().map(|(name, _)| name.as_str());
        let Some((plugin_name, function_name)) = name.split_once('.') else {
            let plugin = plugins().next().unwrap_or("plugin");
            diagnostics.add(path, format!("`{name}` names no plugin")).fix(format!("write it as `{plugin}.{name}`"));
            return None;
        };
        let Some(plugin) = plugins().position(|name| name == plugin_name) else {
            if !self.job.misread_plugins.iter().any(|name| name == plugin_name) {
                diagnostics
                    .add(path, format!("`{plugin_name}` is not under [plugins]"))
                    .suggest(plugin_name, plugins());
            }
            return None;
        };
        let functions = &self.manifests[plugin]?.functions;
        let fitting = functions.iter().filter(|function| function.role == role).map(|function| function.name.as_str());
        let problem = match functions.iter().find(|function| function.name == function_name) {
            Some(function) if function.role == role => return Some((plugin, function.clone())),
            Some(other) => format!("`{name}` is a {} function, and this needs a {role} function", other.role),
            None => format!("the plugin `{plugin_name}` has no function `{function_name}`"),
        };
        diagnostics.add(path, problem).suggest(function_name, fitting);
        None
    }
}

fn deduplicate_parsers(upstream: Vec<(String, TimeParser)>) -> Vec<TimeParser> {
    let mut parsers: Vec<_> = upstream.into_iter().map(|(_, parser)| parser).collect();
    parsers.dedup();
    parsers
}

pub fn encode_config(
    function: &Function,
    config: &Map<String, Json>,
    written: Option<&Setting>,
    path: &str,
    diagnostics: &mut Diagnostics,
) -> Option<Vec<u8>> {
    let Some(port) = &function.config else {
        if !config.is_empty() {
            diagnostics.add(path, format!("`{}` takes no config", function.name)).fix("remove it");
        }
        return Some(Vec::new());
    };
    let mut config = config.clone();
    let mut is_valid = true;
    if let Some(Schema::Struct(expected)) = port.schema.as_deref() {
        let mut record_invalid_field = |field: &str| {
            is_valid = false;
            format!("{path}.{field}")
        };
        for name in config.keys().filter(|name| expected.fields.iter().all(|field| field.name != **name)) {
            let known = expected.fields.iter().map(|field| field.name.as_str());
            diagnostics
                .add(&record_invalid_field(name), format!("`{}` has no such setting", function.name))
                .suggest(name, known);
        }
        for field in &expected.fields {
            let (name, schema) = (&field.name, &field.schema);
            let Some(value) = config.get_mut(name) else {
                if field.default.is_none() && !matches!(schema, Schema::Option(_)) {
                    let problem = format!("`{}` needs this setting", function.name);
                    diagnostics
                        .add(&record_invalid_field(name), problem)
                        .fix(format!("add `{name}` ({schema}) to `config`"));
                }
                continue;
            };
            let setting = written.and_then(|table| table.child(name));
            setting.into_iter().for_each(|setting| restore_decimal_literals(value, schema, setting));
            let format = Format::Typed(Arc::new(schema.clone()));
            let Err(cause) = encode(value, &format) else { continue };
            // From a variable or `--set`, `42` may be meant as text.
            match setting.map(|setting| &setting.value) {
                Some(Value::Bare(text)) if encode(&text.as_str().into(), &format).is_ok() => {
                    *value = text.as_str().into()
                }
                _ => diagnostics.add(&record_invalid_field(name), cause).fix(format!("give a value of type {schema}")),
            }
        }
    }
    is_valid.then(|| encode(&config.into(), &port.format()).map_err(|cause| diagnostics.add(path, cause)).ok())?
}

/// Replaces each decimal in `value`, which has been read as an `f64`, by its literal in `setting`.
fn restore_decimal_literals(value: &mut Json, schema: &Schema, setting: &Setting) {
    let restore_child = |value: &mut Json, schema: Option<&Schema>, name: &str| {
        if let Some((schema, setting)) = schema.zip(setting.child(name)) {
            restore_decimal_literals(value, schema, setting);
        }
    };
    match (schema, &setting.value, value) {
        (Schema::Decimal(_), Value::Bare(literal) | Value::LongFloat(literal), value) => {
            *value = literal.as_str().into()
        }
        (Schema::Option(inner), _, value) => restore_decimal_literals(value, inner, setting),
        (Schema::List(item_schema), _, Json::Array(items)) => items
            .iter_mut()
            .zip(0_usize..)
            .for_each(|(item, index)| restore_child(item, Some(item_schema), &index.to_string())),
        (_, _, Json::Object(members)) => {
            for (name, member) in members {
                let member_schema = match schema {
                    Schema::Map(item_schema) => Some(&**item_schema),
                    Schema::Struct(shape) => shape.fields.iter().find(|it| it.name == *name).map(|it| &it.schema),
                    Schema::Enum(shape) => {
                        shape.variants.iter().find(|it| it.name == *name).and_then(|it| it.schema.as_ref())
                    }
                    _ => None,
                };
                restore_child(member, member_schema, name);
            }
        }
        _ => {}
    }
}

fn encode(value: &Json, format: &Format) -> Result<Vec<u8>, String> {
    let mut encoded = Vec::new();
    let converted = Converter::new(&Format::Json, format).convert(value.to_string().as_bytes(), &mut encoded);
    converted.map(|()| encoded).map_err(|cause| cause.to_string())
}
