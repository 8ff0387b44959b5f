//! JSON Schemas: made from types, and used to give text its type.

use std::collections::HashMap;

use parking_lot::Mutex;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use crate::Json;

fn generate<T: JsonSchema>(settings: SchemaSettings) -> Value {
    // Models and many clients read inline schemas better than references.
    let settings = settings.with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema =
        settings.with_transform(RecursiveTransform(drop_number_format)).into_generator().root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// Formats such as `uint32` are no part of JSON Schema, and strict validators refuse them.
fn drop_number_format(schema: &mut Schema) {
    let format = schema.get("format").and_then(Value::as_str).unwrap_or_default();
    if ["int", "uint", "float", "double"].iter().any(|prefix| format.starts_with(prefix)) {
        schema.remove("format");
    }
}

/// The schema of arguments or of a form. An optional field is simply not required: `null` is left out of its
/// type, which costs tokens and which some model APIs refuse.
pub fn for_input<T: JsonSchema>() -> Value {
    let mut schema = generate::<T>(SchemaSettings::draft2020_12());
    let Some(root) = schema.as_object_mut() else { return json!({"type": "object"}) };
    root.entry("type").or_insert(json!("object"));
    let properties = root.entry("properties").or_insert(json!({}));
    properties.as_object_mut().into_iter().flat_map(|all| all.values_mut()).for_each(drop_null);
    schema
}

fn drop_null(property: &mut Value) {
    // `true` allows anything, as `{}` does, but MCP wants each property to be an object.
    let Some(members) = property.as_object_mut() else { return *property = json!({}) };
    members.retain(|key, value| !(key == "default" && value.is_null()));
    for (key, null) in [("type", json!("null")), ("enum", Value::Null), ("anyOf", json!({"type": "null"}))] {
        let Some(Value::Array(choices)) = members.get_mut(key) else { continue };
        choices.retain(|choice| *choice != null);
        match (key, choices.as_mut_slice()) {
            ("type", [only]) => members[key] = only.take(),
            ("anyOf", [Value::Object(only)]) => {
                let only = std::mem::take(only);
                members.shift_remove(key);
                only.into_iter().for_each(|(key, value)| _ = members.entry(key).or_insert(value));
            }
            _ => {}
        }
    }
}

pub(super) fn for_output<T: JsonSchema>() -> Value {
    generate::<T>(SchemaSettings::draft2020_12().for_serialize())
}

/// Whether the schema of `T` is that of an object. Making a schema is slow, so the answer is kept.
pub(super) fn is_object<T: JsonSchema>() -> bool {
    static KNOWN: Mutex<Option<HashMap<&str, bool>>> = Mutex::new(None);
    let mut known = KNOWN.lock();
    let entry = known.get_or_insert_default().entry(std::any::type_name::<T>());
    *entry.or_insert_with(|| for_output::<T>()["type"] == "object")
}

/// `schema` and the alternatives and local references within it.
fn branches<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let (mut found, mut next) = (vec![schema], 0);
    // The cap ends references that lead back to themselves.
    while let Some(&schema) = found.get(next).filter(|_| next < 256) {
        found.extend(schema["$ref"].as_str().and_then(|pointer| root.pointer(pointer.strip_prefix('#')?)));
        found.extend(["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array()).flatten());
        next += 1;
    }
    found
}

/// The values that the argument `name` is limited to, if it is.
pub fn choices<'a>(root: &'a Value, name: &str) -> Vec<&'a Value> {
    let of = |schema: &'a Value| schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
    branches(root, &root["properties"][name]).into_iter().flat_map(of).collect()
}

/// The types that the argument `name` may have. None means any.
pub fn types<'a>(root: &'a Value, name: &str) -> Vec<&'a str> {
    let of = |schema: &'a Value| schema["type"].as_array().into_iter().flatten().chain([&schema["type"]]);
    let mut types: Vec<_> =
        branches(root, &root["properties"][name]).into_iter().flat_map(of).filter_map(Value::as_str).collect();
    types.dedup();
    types
}

/// Whether the argument `name` must be given.
pub fn is_required(root: &Value, name: &str) -> bool {
    root["required"].as_array().is_some_and(|required| required.iter().any(|known| known == name))
}

/// The arguments and their schemas, in order.
pub fn properties(root: &Value) -> impl Iterator<Item = (&str, &Value)> {
    root["properties"].as_object().into_iter().flatten().map(|(name, schema)| (name.as_str(), schema))
}

/// The type of the argument `name` in a few words, such as `integer` or `"open" | "closed"`.
pub fn summary(root: &Value, name: &str) -> String {
    let (choices, types) = (choices(root, name), types(root, name));
    match (choices.len(), types.len()) {
        (1..=20, _) => choices.iter().map(ToString::to_string).collect::<Vec<_>>().join(" | "),
        (_, 0) => "any".to_owned(),
        _ => types.join(" | "),
    }
}

/// The value that `text` stands for as the argument `name`: itself where a string is allowed, otherwise the
/// JSON that it spells. Numbers keep every digit. Text that fits no allowed type stays a string, so that
/// validation can say what was expected.
pub fn typed(root: &Value, name: &str, text: &str) -> Json {
    let is_text = types(root, name).contains(&"string") || choices(root, name).iter().any(|choice| *choice == text);
    let spelled = if is_text { None } else { Json::from_text(text.to_owned()).ok() };
    spelled.unwrap_or_else(|| Json::string(text))
}
