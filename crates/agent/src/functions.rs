//! MCP tools as functions that every provider accepts. One that is refused would fail every request.

use mcp_ferrule::{digest, model::Tool};
use serde_json::{Value, json};

const MAX_FUNCTIONS: usize = 128;
const MAX_NAME: usize = 64;
/// Of the tools that searches have found. Later ones are still reached through `call_tool`.
const MAX_MOUNTED: usize = 32;

#[derive(Clone)]
pub(crate) struct Function {
    name: String,
    pub tool: String,
    pub is_read_only: bool,
    definition: Value,
}

/// Functions are only ever added at the end, so that the provider's cache of the prompt holds.
#[derive(Clone, Default)]
pub(crate) struct Functions {
    all: Vec<Function>,
    found: Vec<Tool>,
}

/// Moves `pattern` into the description: providers compile it, each with another dialect. The tool still checks it.
fn tame(schema: &mut Value) {
    let Some(members) = schema.as_object_mut() else { return };
    members.retain(|key, _| key != "$schema" && key != "patternProperties");
    if let Some(Value::String(pattern)) = members.shift_remove("pattern") {
        let about = members.get("description").and_then(Value::as_str).unwrap_or_default();
        members.insert("description".into(), format!("{about} Must match {pattern}").trim().into());
    }
    match members.get("type").and_then(Value::as_str) {
        Some("object") => _ = members.entry("properties").or_insert(json!({})),
        Some("array") => _ = members.entry("items").or_insert(json!({})),
        _ => {}
    }
    for (key, value) in members {
        match (key.as_str(), value) {
            ("properties" | "$defs" | "definitions" | "dependentSchemas", Value::Object(named)) => {
                named.values_mut().for_each(tame)
            }
            ("const" | "default" | "enum" | "examples", _) => {}
            (_, Value::Array(schemas)) => schemas.iter_mut().for_each(tame),
            (_, schema) => tame(schema),
        }
    }
}

fn parameters(tool: &Tool) -> Value {
    let mut root = tool.input_schema.as_object().cloned().unwrap_or_default();
    let mut properties = root.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    // The root may not be a choice, so it offers the properties of every alternative.
    for alternatives in ["anyOf", "oneOf", "allOf", "not", "enum"]
        .map(|key| root.shift_remove(key))
        .iter()
        .flatten()
        .filter_map(Value::as_array)
    {
        let more = alternatives.iter().filter_map(|it| it["properties"].as_object()).flatten();
        more.for_each(|(name, schema)| _ = properties.entry(name).or_insert(schema.clone()));
    }
    root.extend([("type".into(), json!("object")), ("properties".into(), properties.into())]);
    let mut root = root.into();
    tame(&mut root);
    root
}

impl Functions {
    /// Starts from the listed tools, and mounts again what was found before.
    pub fn renew(&mut self, listed: &[Tool]) {
        self.all.clear();
        listed.iter().chain(&self.found.clone()).for_each(|tool| self.add(tool));
    }

    fn add(&mut self, tool: &Tool) {
        if self.all.len() == MAX_FUNCTIONS || self.all.iter().any(|known| known.tool == tool.name) {
            return;
        }
        let mut name = tool.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert_str(0, "tool_");
        }
        if name.len() > MAX_NAME || self.all.iter().any(|known| known.name == name) {
            name = format!("{:.*}_{:.8}", MAX_NAME - 9, name, digest([&*tool.name]));
        }
        let function = json!({"name": name, "description": tool.description.as_deref().unwrap_or_default(), "parameters": parameters(tool)});
        self.all.push(Function {
            name,
            tool: tool.name.clone(),
            is_read_only: tool.is_read_only(),
            definition: json!({"type": "function", "function": function}),
        });
    }

    /// Mounts the hits in a result of `search_tools`.
    pub fn mount(&mut self, hits: &str) {
        for (heading, next) in hits.lines().zip(hits.lines().skip(1)) {
            let read = || {
                let schema: Value = serde_json::from_str(next.strip_prefix("  arguments: ")?).ok()?;
                let (name, (kind, about)) =
                    heading.split_once(' ').map(|(name, rest)| (name, rest.split_once(' ').unwrap_or((rest, ""))))?;
                let tool = json!({"name": name, "description": about, "inputSchema": schema, "annotations": {"readOnlyHint": kind == "(read-only)"}});
                serde_json::from_value::<Tool>(tool).ok()
            };
            if let Some(tool) = read().filter(|tool| self.found.len() < MAX_MOUNTED && self.find(&tool.name).is_none())
            {
                self.add(&tool);
                self.found.push(tool);
            }
        }
    }

    /// By the name that the model knows, or else by the tool's own.
    pub fn find(&self, name: &str) -> Option<&Function> {
        self.all.iter().find(|it| it.name == name).or_else(|| self.all.iter().find(|it| it.tool == name))
    }

    pub fn definitions(&self) -> Vec<&Value> {
        self.all.iter().map(|function| &function.definition).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_schemas_that_providers_refuse_are_mended() {
        let schema = json!({"properties": {"pattern": {"type": "string", "pattern": "(?<=a)"}}, "oneOf": [{"properties": {"ids": {"type": "array"}}}]});
        let names = ["a.b", "a:b", "a.b", "9lives", &"long".repeat(30)]
            .map(String::from)
            .into_iter()
            .chain((0..200).map(|n| format!("t{n}")));
        let tools: Vec<Tool> =
            names.map(|name| serde_json::from_value(json!({"name": name, "inputSchema": schema})).unwrap()).collect();
        let mut functions = Functions::default();
        functions.renew(&tools);
        let names: std::collections::HashSet<_> = functions.all.iter().map(|it| it.name.as_str()).collect();
        assert!(
            names.len() == 128
                && names.contains("a_b")
                && names.contains("tool_9lives")
                && names.iter().all(|name| name.len() <= 64)
        );
        assert_eq!(functions.find(&functions.all[1].name).unwrap().tool, "a:b");
        let properties = json!({"pattern": {"type": "string", "description": "Must match (?<=a)"}, "ids": {"type": "array", "items": {}}});
        assert_eq!(
            functions.definitions()[0]["function"]["parameters"],
            json!({"type": "object", "properties": properties})
        );
    }
}
