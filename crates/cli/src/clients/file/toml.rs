//! Edits TOML.

use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::shared_ends;

pub fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| (key.as_str(), to_toml(value))).collect(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        other => other.as_str().unwrap_or_default().into(),
    }
}

fn update(table: &mut dyn TableLike, key: &str, old: &Value, new: &Value) -> Option<()> {
    match (old, new) {
        _ if old == new => {}
        (_, Value::Null) => drop(table.remove(key)),
        (Value::Null, _) => drop(table.insert(key, Item::Value(to_toml(new)))),
        (Value::Object(before), Value::Object(after)) => {
            for inner in after.keys().chain(before.keys().filter(|key| !after.contains_key(*key))) {
                update(table.get_mut(key)?.as_table_like_mut()?, inner, &old[inner], &new[inner])?;
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            let (list, (start, end)) = (table.get_mut(key)?.as_array_mut()?, shared_ends(before, after));
            (start..before.len() - end).for_each(|_| drop(list.remove(start)));
            for (place, item) in after[..after.len() - end].iter().enumerate().skip(start) {
                list.insert(place, to_toml(item));
            }
            let is_plain = |text: Option<&toml_edit::RawString>| {
                !text.and_then(|it| it.as_str()).is_some_and(|it| it.contains('\n'))
            };
            if list.iter().all(|item| is_plain(item.decor().prefix()) && is_plain(item.decor().suffix()))
                && is_plain(Some(list.trailing()))
            {
                list.fmt();
            }
        }
        _ => {
            let value = table.get_mut(key)?.as_value_mut()?;
            let comments = value.decor().clone();
            *value = to_toml(new);
            *value.decor_mut() = comments;
        }
    }
    Some(())
}

/// `text` with `new` in place of `old` at `keys`.
pub(super) fn edited(text: &str, keys: &[&str], old: &Value, new: &Value) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    // A new entry gets a heading of its own.
    let is_new_table = old.is_null() && new.is_object();
    let (last, parents) = keys.split_last()?;
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for key in parents.iter().chain(is_new_table.then_some(last)) {
        let mut empty = Table::new();
        empty.set_implicit(true);
        table = table.entry(key).or_insert(Item::Table(empty)).as_table_like_mut()?;
    }
    match new.as_object().filter(|_| is_new_table) {
        Some(members) => members.iter().try_for_each(|(key, value)| update(table, key, &Value::Null, value))?,
        None => update(table, last, old, new)?,
    }
    Some(document.to_string())
}
