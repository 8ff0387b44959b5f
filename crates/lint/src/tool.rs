//! A definition in the form that the rules read.

use mcp_ferrule::Json;
use serde_json::{Value, json};

pub struct Tool {
    /// What the report calls it.
    pub label: String,
    pub definition: Value,
}

pub fn label(name: Option<&str>, index: usize) -> String {
    name.filter(|name| !name.is_empty()).map_or_else(|| format!("#{}", index + 1), str::to_owned)
}

impl Tool {
    pub fn read(json: &Json, index: usize) -> Result<Self, String> {
        if !json.is_object() {
            return Err("it is not an object".into());
        }
        // Decoding keeps the last of a repeated key, and would leave the other values unreviewed.
        json.canonical().map_err(|error| error.to_string())?;
        let definition: Value = json.decode().map_err(|error| error.to_string())?;
        Ok(Tool { label: label(definition["name"].as_str(), index), definition })
    }

    pub fn name(&self) -> &str {
        self.definition["name"].as_str().unwrap_or_default()
    }

    /// The two parts of `SERVER__TOOL`. The server is empty if there is no prefix.
    pub fn server_and_name(&self) -> (&str, &str) {
        self.name().split_once("__").unwrap_or(("", self.name()))
    }

    pub fn description(&self) -> &str {
        self.definition["description"].as_str().unwrap_or_default().trim()
    }

    pub fn schema(&self) -> &Value {
        &self.definition["inputSchema"]
    }

    pub fn sent_to_model(&self) -> String {
        json!({"name": self.name(), "description": self.description(), "parameters": self.schema()}).to_string()
    }

    /// Visits the input schema and each schema in it, with the name of the nearest parameter.
    pub fn each_schema(&self, mut visit: impl FnMut(&str, &Value)) {
        Json::of(self.schema()).with_each_schema("inputSchema", &mut |name, keywords| {
            visit(name, &keywords.decode().unwrap_or_default());
            true
        });
    }
}

pub fn has_type(schema: &Value, wanted: &str) -> bool {
    schema["type"] == wanted || schema["type"].as_array().is_some_and(|types| types.iter().any(|it| it == wanted))
}
