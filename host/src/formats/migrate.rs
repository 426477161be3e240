//! Finds and renames the fields that a saved type has and a new type lacks.
//!
//! A field's path is the saved names of the enclosing fields and enum variants, joined by dots. Options, lists and
//! maps add nothing to it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::schema::Schema;

/// Returns `from` with `renames` (path to new name) applied. A rename applies only where `to` has the new name and
/// lacks the old one, and `from` lacks the new one, so a rename that has been applied before has no effect.
pub fn rename_fields(from: &Schema, to: &Schema, renames: &BTreeMap<String, String>) -> Schema {
    let mut renamed = from.clone();
    apply_renames(&mut renamed, to, "", renames);
    renamed
}

fn apply_renames(from: &mut Schema, to: &Schema, prefix: &str, renames: &BTreeMap<String, String>) {
    match (from, get_element_type(to)) {
        (Schema::Option(from) | Schema::List(from) | Schema::Map(from), to) => apply_renames(from, to, prefix, renames),
        (Schema::Struct(from), Schema::Struct(to)) => {
            let find_target = |name: &str| to.fields.iter().find(|field| field.name == name);
            for index in 0..from.fields.len() {
                let path = format!("{prefix}{}", from.fields[index].name);
                let new_name = renames.get(&path).filter(|&name| from.fields.iter().all(|field| field.name != *name));
                let field = &mut from.fields[index];
                if let Some(target) = find_target(&field.name).or_else(|| find_target(new_name?)) {
                    field.name.clone_from(&target.name);
                    apply_renames(&mut field.schema, &target.schema, &format!("{path}."), renames);
                }
            }
        }
        (Schema::Enum(from), Schema::Enum(to)) => {
            for variant in &mut from.variants {
                let target = to.variants.iter().find(|target| target.name == variant.name);
                if let (Some(from), Some(to)) = (&mut variant.schema, target.and_then(|target| target.schema.as_ref()))
                {
                    apply_renames(from, to, &format!("{prefix}{}.", variant.name), renames);
                }
            }
        }
        _ => {}
    }
}

/// Returns the paths of the fields of `from` that have no counterpart in `to`. `renamed` is the result of
/// [`rename_fields`] for the two.
pub fn find_removed_fields(from: &Schema, renamed: &Schema, to: &Schema) -> Vec<String> {
    let targets = list_members(to);
    let mut paths = Vec::new();
    for ((name, from), (new_name, renamed)) in list_members(from).into_iter().zip(list_members(renamed)) {
        match targets.iter().find(|(target_name, _)| *target_name == new_name) {
            Some((_, to)) => {
                paths.extend(find_removed_fields(from, renamed, to).iter().map(|path| format!("{name}.{path}")));
            }
            // `check_upgrade` reports all other differences.
            None if matches!(get_element_type(to), Schema::Struct(_)) => paths.push(name.to_owned()),
            None => {}
        }
    }
    paths
}

/// Returns the paths of the fields in an untyped `value` that have no counterpart in `to`.
pub fn find_unknown_fields(value: &Value, to: &Schema) -> Vec<String> {
    match (value, to) {
        (_, Schema::Option(to)) => find_unknown_fields(value, to),
        (Value::Array(items), Schema::List(to)) => {
            items.iter().flat_map(|item| find_unknown_fields(item, to)).collect()
        }
        (Value::Object(entries), Schema::Map(to)) => {
            entries.values().flat_map(|item| find_unknown_fields(item, to)).collect()
        }
        (Value::Object(fields), Schema::Struct(_) | Schema::Enum(_)) => {
            let targets = list_members(to);
            let find_in_field = |(name, value): (&String, _)| match targets.iter().find(|(target, _)| target == name) {
                Some((_, to)) => find_unknown_fields(value, to).iter().map(|path| format!("{name}.{path}")).collect(),
                None => vec![name.clone()],
            };
            fields.iter().flat_map(find_in_field).collect()
        }
        _ => Vec::new(),
    }
}

/// The fields of a struct, or the variants of an enum that have data.
fn list_members(schema: &Schema) -> Vec<(&str, &Schema)> {
    match get_element_type(schema) {
        Schema::Struct(record) => record.fields.iter().map(|field| (field.name.as_str(), &field.schema)).collect(),
        Schema::Enum(choice) => choice
            .variants
            .iter()
            .filter_map(|variant| Some((variant.name.as_str(), variant.schema.as_ref()?)))
            .collect(),
        _ => Vec::new(),
    }
}

fn get_element_type(schema: &Schema) -> &Schema {
    match schema {
        Schema::Option(inner) | Schema::List(inner) | Schema::Map(inner) => get_element_type(inner),
        _ => schema,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_struct(fields: &[(&str, Value)]) -> Value {
        let fields: Vec<_> = fields.iter().map(|(name, schema)| json!({ "name": name, "type": schema })).collect();
        json!({ "struct": { "name": "State", "fields": fields } })
    }

    fn list_removed(from: &Value, to: &Value, renames: &[(&str, &str)]) -> Vec<String> {
        let [from, to]: [Schema; 2] = [from, to].map(|schema| serde_json::from_value(schema.clone()).unwrap());
        let renames = renames.iter().map(|&(path, name)| (path.to_owned(), name.to_owned())).collect();
        find_removed_fields(&from, &rename_fields(&from, &to, &renames), &to)
    }

    #[test]
    fn removed_field_is_found_and_renamed_inside_every_container() {
        let wrap_in_enum = |inner| json!({ "enum": { "name": "Mode", "variants": [{ "name": "on", "type": inner }] } });
        let containers: [(&dyn Fn(Value) -> Value, &str); 5] = [
            (&|inner| inner, "outer.total"),
            (&|inner| json!({ "option": inner }), "outer.total"),
            (&|inner| json!({ "list": inner }), "outer.total"),
            (&|inner| json!({ "map": { "list": inner } }), "outer.total"),
            (&wrap_in_enum, "outer.on.total"),
        ];
        for (wrap, path) in containers {
            let build = |outer, inner| build_struct(&[(outer, wrap(build_struct(&[(inner, json!("u64"))])))]);
            let from = build("outer", "total");
            assert_eq!(list_removed(&from, &build("outer", "sum"), &[]), [path]);
            assert!(list_removed(&from, &build("outer", "sum"), &[(path, "sum")]).is_empty());
            assert_eq!(list_removed(&from, &build("parent", "sum"), &[(path, "sum")]), ["outer"]);
            assert_eq!(list_removed(&from, &build("parent", "sum"), &[("outer", "parent")]), [path]);
            assert!(list_removed(&from, &build("parent", "sum"), &[("outer", "parent"), (path, "sum")]).is_empty());
        }
    }

    #[test]
    fn unknown_field_of_untyped_state_is_found_at_any_depth() {
        let item = build_struct(&[("sum", json!("u64"))]);
        let to = build_struct(&[("items", json!({ "map": { "list": { "option": item } } })), ("any", json!("json"))]);
        let value = json!({ "items": { "key": [null, { "sum": 1 }, { "total": 2 }] }, "any": { "a": 1 }, "note": "" });
        let mut paths = find_unknown_fields(&value, &serde_json::from_value(to).unwrap());
        paths.sort();
        assert_eq!(paths, ["items.total", "note"]);
    }

    #[test]
    fn rename_never_overwrites_or_moves_a_field_that_is_still_in_use() {
        let build = |names: &[&str]| build_struct(&names.iter().map(|&name| (name, json!("u64"))).collect::<Vec<_>>());
        assert_eq!(list_removed(&build(&["a", "b"]), &build(&["b"]), &[("a", "b")]), ["a"]);
        assert_eq!(list_removed(&build(&["a", "b"]), &build(&["c"]), &[("a", "c"), ("b", "c")]), ["b"]);
        assert_eq!(list_removed(&build(&["a"]), &build(&["c"]), &[("a", "misspelled")]), ["a"]);
        let [from, to]: [Schema; 2] = [build(&["a"]), build(&["a", "b"])].map(|it| serde_json::from_value(it).unwrap());
        assert_eq!(rename_fields(&from, &to, &[("a".to_owned(), "b".to_owned())].into()), from);
    }
}
