//! `eddy schema`: the job format, as a JSON Schema for editors and as the reference page. Both come from the types
//! that read a job, so neither can drift from it.

use std::fmt::Write;

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::print;
use crate::config::{Describe, tables};
use crate::runtime::CompiledJob;

/// Print the JSON Schema of job files, for editors
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eddy schema > job.schema.json")]
pub(super) struct SchemaArgs {
    /// Print the reference page instead
    #[arg(long)]
    markdown: bool,
    /// Print the reference page of the SQL functions instead
    #[arg(long, conflicts_with = "markdown")]
    functions: bool,
}

pub(super) fn print_schema(args: SchemaArgs) -> anyhow::Result<()> {
    if args.functions {
        return print(crate::expr::format_function_reference());
    }
    let mut generator = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let top = table(&[<tables::Top as schemars::JsonSchema>::json_schema], &mut generator);
    let nodes: Vec<_> = CompiledJob::node_types()
        .into_iter()
        .map(|(group, name, parts)| (group, name, table(&parts, &mut generator)))
        .collect();
    print(if args.markdown { page(&top, &nodes) } else { serde_json::to_string_pretty(&schema(top, &nodes))? + "\n" })
}

/// One table whose fields come from several types.
fn table(parts: &[Describe], generator: &mut SchemaGenerator) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for part in parts.iter().map(|describe| describe(generator).to_value()) {
        properties.extend(part["properties"].as_object().cloned().unwrap_or_default());
        required.extend(part["required"].as_array().cloned().unwrap_or_default());
    }
    let mut table = json!({ "type": "object", "properties": properties, "required": required });
    simplify_schema(&mut table);
    table
}

/// TOML has no null, a job no unknown fields, and a variable may stand for any plain value.
fn simplify_schema(schema: &mut Value) {
    let Some(object) = schema.as_object_mut() else { return };
    if let Some(Value::Array(choices)) = object.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
        if let [Value::Object(only)] = &choices[..] {
            let only = only.clone();
            object.shift_remove("anyOf");
            only.into_iter().for_each(|(name, value)| _ = object.entry(name).or_insert(value));
            return simplify_schema(schema);
        }
    }
    object.retain(|name, value| name != "default" || !(value.is_null() || value.is_object()));
    if let Some(Value::Array(types)) = object.get_mut("type") {
        types.retain(|name| name != "null");
    }
    if let Some(Value::Array(choices)) = object.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::Object(properties)) = object.get_mut("properties") {
        properties.values_mut().for_each(simplify_schema);
        object.insert("additionalProperties".into(), false.into());
    }
    object.get_mut("items").into_iter().for_each(simplify_schema);
    object.get_mut("additionalProperties").into_iter().for_each(simplify_schema);
    object.get_mut("anyOf").and_then(Value::as_array_mut).into_iter().flatten().for_each(simplify_schema);
}

fn schema(mut top: Value, nodes: &[(&str, &str, Value)]) -> Value {
    for group in ["sources", "steps", "feedback", "sinks"] {
        let of_group = || nodes.iter().filter(|(of, ..)| *of == group);
        let by_type = of_group()
            .map(|(_, name, table)| json!({ "if": { "properties": { "type": { "const": name } } }, "then": table }));
        let names: Vec<_> = of_group().map(|(_, name, _)| name).collect();
        top["properties"][group]["additionalProperties"] = match group {
            "feedback" => of_group().map(|(.., table)| table.clone()).next().unwrap_or_default(),
            _ => {
                json!({ "required": ["type"], "properties": { "type": { "enum": names } }, "allOf": by_type.collect::<Vec<_>>() })
            }
        };
    }
    top["properties"]["plugins"]["additionalProperties"] = json!({ "type": "string" });
    top["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    top["title"] = "An Eddy job".into();
    top
}

fn page(top: &Value, nodes: &[(&str, &str, Value)]) -> String {
    let mut page =
        "# Job reference\n\n<!-- Made by `eddy schema --markdown`. Edit the comments on the settings' types. -->\n\n\
        Every field of a job file. [Jobs](jobs.md) explains variables, paths, durations and sizes.\n"
            .to_owned();
    let mut section = |title: String, table: &Value| {
        _ = write!(page, "\n## {title}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n");
        rows("", table, &mut page);
    };
    section("The top level".to_owned(), top);
    for group in nodes.chunk_by(|a, b| a.0 == b.0) {
        let (group_name, first) = (group[0].0, &group[0].2);
        let is_common =
            |name: &str| group.iter().all(|(.., table)| table["properties"][name] == first["properties"][name]);
        let only = |table: &Value, selects_common: bool| {
            let mut table = table.clone();
            let fields = table["properties"].as_object_mut();
            fields.into_iter().for_each(|fields| fields.retain(|name, _| is_common(name) == selects_common));
            table
        };
        section(format!("Every `[{group_name}.NAME]`"), &only(first, true));
        let own = group.iter().map(|(_, name, table)| (name, only(table, false)));
        for (name, table) in own.filter(|(_, table)| table["properties"] != json!({})) {
            section(format!("`[{group_name}.NAME]` of type `{name}`"), &table);
        }
    }
    page
}

fn rows(prefix: &str, table: &Value, page: &mut String) {
    let prose =
        |schema: &Value| schema["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|");
    for (name, field) in
        table["properties"].as_object().into_iter().flatten().filter(|(name, _)| *name != "type" || !prefix.is_empty())
    {
        let is_required = table["required"].as_array().is_some_and(|required| required.contains(&name.as_str().into()));
        let default = match &field["default"] {
            _ if is_required => "required".to_owned(),
            Value::Null => String::new(),
            Value::Array(items) if items.is_empty() => String::new(),
            value => format!("`{value}`"),
        };
        let choices = field["oneOf"].as_array().into_iter().flatten();
        let meaning = choices
            .fold(prose(field), |meaning, choice| format!("{meaning}<br>`{}`: {}", choice["const"], prose(choice)));
        _ = writeln!(page, "| `{prefix}{name}` | {} | {default} | {meaning} |", type_name(field));
        let item = if field["items"].is_object() { &field["items"] } else { field };
        let forms = item["anyOf"].as_array().map_or(std::slice::from_ref(item), Vec::as_slice);
        forms.iter().for_each(|form| rows(&format!("{prefix}{name}."), form, page));
        rows(&format!("{prefix}{name}.NAME."), &field["additionalProperties"], page);
    }
}

fn type_name(field: &Value) -> String {
    let first = field["type"].as_str().or(field["type"][0].as_str());
    match (field["format"].as_str(), first, field["anyOf"].as_array()) {
        (Some("duration-with-unit"), ..) => "duration".to_owned(),
        (Some("size"), ..) => "size".to_owned(),
        (_, _, Some(forms)) => forms.iter().map(type_name).collect::<Vec<_>>().join(" or "),
        _ if field["enum"].is_array() => field["enum"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|choice| format!("`{choice}`"))
            .collect::<Vec<_>>()
            .join(", "),
        (_, Some("string"), _) => "text".to_owned(),
        (_, Some("object"), _) => "table".to_owned(),
        (_, Some("array"), _) => "list".to_owned(),
        (_, Some(other), _) => other.to_owned(),
        (_, None, _) => "choice".to_owned(),
    }
}
