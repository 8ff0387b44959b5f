//! Edits JSON with comments.

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::shared_ends;

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, it)| (key.clone(), input(it))).collect())
        }
    }
}

fn update(object: &CstObject, key: &str, old: &Value, new: &Value) -> Option<()> {
    if old == new {
        return Some(());
    }
    let Some(member) = object.get(key) else {
        object.append(key, input(new));
        return Some(());
    };
    match (old, new) {
        (_, Value::Null) => member.remove(),
        (Value::Object(before), Value::Object(after)) => {
            for key in after.keys().chain(before.keys().filter(|key| !after.contains_key(*key))) {
                update(&member.object_value()?, key, &old[key], &new[key])?;
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            let (list, (start, end)) = (member.array_value()?, shared_ends(before, after));
            list.elements().drain(start..before.len() - end).for_each(|item| item.remove());
            for (place, item) in after[..after.len() - end].iter().enumerate().skip(start) {
                list.insert(place, input(item));
            }
        }
        _ => member.set_value(input(new)),
    }
    Some(())
}

/// `text` with `new` in place of `old` at `keys`.
pub(super) fn edited(text: &str, keys: &[&str], old: &Value, new: &Value) -> Option<String> {
    let root = CstRootNode::parse(text, &Default::default()).ok()?;
    let (last, parents) = keys.split_last()?;
    let object =
        parents.iter().try_fold(root.object_value_or_create()?, |object, key| object.object_value_or_create(key))?;
    update(&object, last, old, new)?;
    Some(root.to_string())
}
