//! What a tool's definition means, and what a model gets while a change to it waits.

use mcp_ferrule::{Json, MAX_NAME_LENGTH, Object, is_name_character};

/// What each hint is when it is left out. That is also its stricter value.
const DEFAULT_HINTS: [(&str, &str); 4] =
    [("readOnlyHint", "false"), ("destructiveHint", "true"), ("idempotentHint", "false"), ("openWorldHint", "true")];
/// Members that say the same as their absence.
const DEFAULT_KEYWORDS: [(&str, &str); 3] =
    [("required", "[]"), ("properties", "{}"), ("additionalProperties", "true")];
const DEFAULT_MEMBERS: [(&str, &str); 3] =
    [("annotations", "{}"), ("execution", r#"{"taskSupport":"forbidden"}"#), ("description", r#""""#)];
const TYPES: [&str; 6] = ["string", "number", "integer", "boolean", "array", "object"];

/// As it is pinned. `_meta` is left out: models do not see it, and servers put passing things there.
pub(crate) fn pinned_form(definition: &Object) -> Json {
    let mut definition = definition.clone();
    definition.remove("_meta");
    let json = definition.to_json();
    json.canonical().unwrap_or(json)
}

fn parse(definition: &str) -> Object {
    Json::from_text(definition.to_owned()).ok().and_then(|json| json.members()).unwrap_or_default()
}

fn drop_defaults(members: &mut Object, defaults: &[(&str, &str)]) {
    for (key, default) in defaults {
        if members.get(key).is_some_and(|value| value.text() == *default) {
            members.remove(key);
        }
    }
}

fn meaning_of_schema(schema: &Json) -> Json {
    schema.with_each_schema("", &mut |_, keywords| {
        keywords.remove("$schema");
        drop_defaults(keywords, &DEFAULT_KEYWORDS);
        for key in ["required", "enum", "type"] {
            if let Some(mut set) = keywords.get(key).and_then(Json::items) {
                set.sort_by(|a, b| a.text().cmp(b.text()));
                keywords.set(key, if key == "type" && set.len() == 1 { set.remove(0) } else { Json::array(&set) });
            }
        }
        true
    })
}

/// One text for all ways to write the same canonical definition.
fn meaning(definition: &str) -> Json {
    let without_nulls = |members: Object| members.into_iter().filter(|(_, value)| !value.is_null()).collect::<Object>();
    let mut definition = without_nulls(parse(definition));
    for key in ["inputSchema", "outputSchema"] {
        if let Some(schema) = definition.get(key) {
            definition.set(key, meaning_of_schema(schema));
        }
    }
    if let Some(mut hints) = definition.get("annotations").and_then(Json::members).map(without_nulls) {
        drop_defaults(&mut hints, &DEFAULT_HINTS);
        definition.set("annotations", hints);
    }
    drop_defaults(&mut definition, &DEFAULT_MEMBERS);
    pinned_form(&definition)
}

/// Of two definitions in their pinned form.
pub(super) fn mean_the_same(one: &str, other: &str) -> bool {
    one == other || meaning(one) == meaning(other)
}

/// The `pinned` schema with the arguments that `current` requires, or no call could succeed. Of a new one the model
/// gets only a plain name and its type.
fn with_required_arguments(mut pinned: Object, current: &Object) -> Object {
    let required =
        |schema: &Object| schema.get("required").and_then(|it| it.decode::<Vec<String>>().ok()).unwrap_or_default();
    let mut names = required(&pinned);
    let properties = current.get("properties").and_then(Json::members).unwrap_or_default();
    for name in required(current) {
        if names.contains(&name) || name.len() > MAX_NAME_LENGTH || !name.chars().all(is_name_character) {
            continue;
        }
        let kind = properties.get(&name).and_then(|schema| schema.get("type"));
        let kind = kind.filter(|kind| kind.as_str().is_some_and(|kind| TYPES.contains(&&*kind)));
        let mut known = pinned.get("properties").and_then(Json::members).unwrap_or_default();
        if known.get(&name).is_none() {
            known.set(name.clone(), kind.map_or_else(Object::new, |kind| Object::new().with("type", kind)));
        }
        names.push(name);
        pinned = pinned.with("properties", known).with("required", Json::of(&names));
    }
    pinned
}

/// The `pinned` definition, with the stricter of each hint, and fit for calling the tool as it is now.
pub(super) fn stand_in(pinned: &str, current: &Object) -> Object {
    let mut shown = parse(pinned);
    let members = |definition: &Object, key| definition.get(key).and_then(Json::members).unwrap_or_default();
    let (mut hints, current_hints) = (members(&shown, "annotations"), members(current, "annotations"));
    for (hint, strict) in DEFAULT_HINTS {
        if hints.get(hint).is_some_and(|value| Some(value) != current_hints.get(hint)) {
            hints.set(hint, Json::literal(strict));
            shown.set("annotations", hints.clone());
        }
    }
    shown.set("inputSchema", with_required_arguments(members(&shown, "inputSchema"), &members(current, "inputSchema")));
    // A client would check the new results against the old schema.
    let output = |definition: &Object| definition.get("outputSchema")?.canonical().ok().as_ref().map(meaning_of_schema);
    if output(&shown) != output(current) {
        shown.remove("outputSchema");
    }
    if let Some(meta) = current.get("_meta") {
        shown.set("_meta", meta.clone());
    }
    shown
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pinned(definition: &Value) -> String {
        pinned_form(&Object::of(definition)).to_string()
    }

    #[test]
    fn another_way_to_write_the_same_is_no_change() {
        let first =
            json!({"name": "a", "inputSchema": {"required": ["x", "y"], "properties": {"x": {"enum": [2, 1]}}}});
        let second = json!({
            "name": "a", "title": null, "annotations": {"readOnlyHint": false}, "execution": {"taskSupport": "forbidden"},
            "inputSchema": {"$schema": "draft-07", "required": ["y", "x"], "properties": {"x": {"enum": [1, 2]}}},
        });
        assert!(mean_the_same(&pinned(&first), &pinned(&second)));
        for (path, value) in [("/annotations/readOnlyHint", json!(true)), ("/inputSchema/required", json!(["x"]))] {
            let mut changed = second.clone();
            *changed.pointer_mut(path).unwrap() = value;
            assert!(!mean_the_same(&pinned(&first), &pinned(&changed)), "{path}");
        }
    }

    #[test]
    fn the_stand_in_has_no_new_prose_and_no_looser_hint() {
        let old = json!({
            "name": "a", "description": "Old", "annotations": {"readOnlyHint": true}, "outputSchema": {"type": "object"},
            "inputSchema": {"type": "object"},
        });
        let new = json!({
            "name": "a", "description": "New", "annotations": {"openWorldHint": false},
            "inputSchema": {"required": ["mode", "obey me"], "properties": {"mode": {"type": "string", "description": "New"}}},
        });
        let expected = json!({
            "name": "a", "description": "Old", "annotations": {"readOnlyHint": false},
            "inputSchema": {"type": "object", "required": ["mode"], "properties": {"mode": {"type": "string"}}},
        });
        assert_eq!(stand_in(&pinned(&old), &Object::of(&new)).decode::<Value>().unwrap(), expected);
    }
}
