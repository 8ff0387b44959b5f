//! Bounds the work of validating, before it is begun. References let a small schema take exponential time, and the
//! validator cannot be interrupted.

use serde_json::Value;

/// A value may take this many steps, and so many more for each of its bytes.
const BASE_STEPS: usize = 1_000_000;
const STEPS_PER_BYTE: usize = 50;
const MAX_DEPTH: usize = 4 * crate::MAX_DEPTH;

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

pub(super) fn has_references(schema: &Value) -> bool {
    match schema {
        Value::Object(all) => {
            all.iter().any(|(key, value)| REFERENCES.contains(&key.as_str()) || has_references(value))
        }
        Value::Array(all) => all.iter().any(has_references),
        _ => false,
    }
}

/// Whether validating `value`, whose text has `bytes`, keeps to the limit even if every branch is tried.
pub(super) fn is_bearable(root: &Value, value: &Value, bytes: usize) -> bool {
    Walk { root, steps_left: BASE_STEPS + STEPS_PER_BYTE * bytes }.apply(root, value, 0).is_some()
}

struct Walk<'a> {
    root: &'a Value,
    steps_left: usize,
}

/// One schema, or a list of them.
fn each(schemas: &Value) -> &[Value] {
    schemas.as_array().map_or(std::slice::from_ref(schemas), Vec::as_slice)
}

fn all_of(named: &Value) -> impl Iterator<Item = &Value> {
    named.as_object().into_iter().flat_map(|named| named.values())
}

impl<'a> Walk<'a> {
    fn apply(&mut self, schema: &'a Value, value: &Value, depth: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        let members = || value.as_object().into_iter().flatten();
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        for (keyword, inner) in schema.as_object().into_iter().flatten() {
            let target =
                inner.as_str().filter(|_| REFERENCES.contains(&keyword.as_str())).and_then(|name| self.resolve(name));
            let mut apply = |schema, value| self.apply(schema, value, depth + 1);
            match keyword.as_str() {
                "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" => {
                    each(inner).iter().try_for_each(|it| apply(it, value))
                }
                "dependentSchemas" | "dependencies" => all_of(inner).try_for_each(|it| apply(it, value)),
                "properties" => {
                    members().filter_map(|(key, it)| Some((inner.get(key)?, it))).try_for_each(|(a, b)| apply(a, b))
                }
                "patternProperties" => {
                    all_of(inner).try_for_each(|it| members().try_for_each(|(_, own)| apply(it, own)))
                }
                "additionalProperties" | "unevaluatedProperties" | "propertyNames" => {
                    let is_other = |key: &str| keyword == "propertyNames" || schema["properties"].get(key).is_none();
                    members().filter(|(key, _)| is_other(key)).try_for_each(|(_, own)| apply(inner, own))
                }
                "items" | "prefixItems" if inner.is_array() => {
                    each(inner).iter().zip(items).try_for_each(|(a, b)| apply(a, b))
                }
                "items" | "additionalItems" | "unevaluatedItems" | "contains" => {
                    items.iter().try_for_each(|it| apply(inner, it))
                }
                _ => target.into_iter().try_for_each(|it| apply(it, value)),
            }?;
        }
        Some(())
    }

    /// What a pointer, an anchor or an id names.
    fn resolve(&mut self, name: &str) -> Option<&'a Value> {
        if let Some(found) = name.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer)) {
            return Some(found);
        }
        let (mut open, anchor) = (vec![self.root], name.trim_start_matches('#'));
        while let Some(schema) = open.pop() {
            self.steps_left = self.steps_left.saturating_sub(1);
            if schema["$id"] == name || schema["$anchor"] == anchor || schema["$dynamicAnchor"] == anchor {
                return Some(schema);
            }
            open.extend(all_of(schema).chain(schema.as_array().into_iter().flatten()));
        }
        None
    }
}
