//! Raw JSON accepts what `serde_json` accepts, and has the same values before and after edits.
#![no_main]

use ferrule_fuzz::{json_text, reference};
use mcp_ferrule_wire::{Json, MAX_DEPTH, Object};
use serde_json::{Map, Value, json};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_string(&String::from_utf8_lossy(input));
    let (parsed, text) = (Json::from_text(input.to_vec()), json_text(input));
    assert_eq!(parsed.is_ok(), text.is_some_and(|text| shape(text).depth <= MAX_DEPTH));
    let (Ok(json), Some(text)) = (parsed, text) else { return };
    assert!(!json.text().contains(['\n', '\r']));
    assert_eq!(Json::encode(&json).unwrap(), json);
    let canonical = json.canonical();
    let Some(value) = reference(text) else { return };
    assert_eq!(value_of(&json), value);
    let repeats_a_key = shape(text).members > shape(&value.to_string()).members;
    assert_eq!(canonical.is_err(), repeats_a_key);
    let Ok(canonical) = canonical else { return };
    assert_eq!(value_of(&canonical), value);
    assert_eq!(canonical.canonical().unwrap(), canonical);
    check_parts(&json, &value);
    if let Value::Object(members) = value {
        check_edits(json.members().unwrap(), members);
    }
});

#[derive(Default)]
struct Shape {
    depth: usize,
    members: usize,
}

/// `text` must be JSON.
fn shape(text: &str) -> Shape {
    let (mut shape, mut depth, mut is_in_string, mut bytes) = (Shape::default(), 0, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b':' => shape.members += 1,
            _ => {}
        }
        shape.depth = shape.depth.max(depth);
    }
    shape
}

fn value_of(json: &Json) -> Value {
    serde_json::from_str(json.text()).unwrap()
}

fn check_string(text: &str) {
    let (json, (before, after)) = (Json::string(text), text.split_at(text.floor_char_boundary(text.len() / 2)));
    assert_eq!(json.as_str().unwrap(), text);
    assert_eq!(value_of(&json.surrounded(before, after).unwrap()), format!("{before}{text}{after}"));
}

fn check_parts(json: &Json, value: &Value) {
    assert_eq!((json.as_str().as_deref(), json.is_null()), (value.as_str(), value.is_null()));
    let (items, members) = (json.items(), json.members());
    assert_eq!(items.as_ref().map(Vec::len), value.as_array().map(Vec::len));
    assert_eq!(members.as_ref().map(|members| members.iter().count()), value.as_object().map(Map::len));
    items.iter().flatten().enumerate().for_each(|(index, item)| check_parts(item, &value[index]));
    members.iter().flat_map(Object::iter).for_each(|(key, member)| check_parts(member, value.get(key).unwrap()));
}

/// Each key picks the edit that is made with it.
fn check_edits(mut object: Object, mut wanted: Map<String, Value>) {
    for key in wanted.clone().keys().take(8) {
        match key.len() % 4 {
            0 => assert_eq!(object.remove(key).as_ref().map(value_of), wanted.shift_remove(key)),
            1 => {
                object.set(key.clone(), &**key);
                wanted.insert(key.clone(), json!(key));
            }
            2 => {
                object.set_default("name", Json::TRUE);
                wanted.entry("name").or_insert(json!(true));
            }
            _ => {
                object.edit("_meta", |meta| meta.set(key.clone(), Json::NULL));
                let mut meta = wanted.get("_meta").and_then(Value::as_object).cloned().unwrap_or_default();
                meta.insert(key.clone(), Value::Null);
                wanted.insert("_meta".into(), meta.into());
            }
        }
    }
    // As text, so that the order counts.
    assert_eq!(value_of(&object.to_json()).to_string(), Value::Object(wanted).to_string());
}
