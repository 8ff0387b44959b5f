//! What model providers refuse. One such tool fails every request that offers it.

use mcp_ferrule::{MAX_NAME_LENGTH, is_name_character};
use serde_json::Value;

use crate::{
    Finding,
    tool::{Tool, has_type},
};

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

pub fn check(tool: &Tool, findings: &mut Vec<Finding>) {
    if let Some(message) = name_fault(tool.name()) {
        let fix = "Use 1 to 64 ASCII letters, digits, `_` and `-`, starting with a letter. A server prefix counts.";
        findings.push(Finding::error(Some(&tool.label), "refused-name", message, fix));
    }
    let mut refuse = |message: &str, fix: &str| {
        findings.push(Finding::error(Some(&tool.label), "refused-schema", message, fix));
    };
    let root = tool.schema();
    if root["type"] != "object" {
        refuse("`inputSchema` is not a schema of type `object`.", r#"Start from {"type":"object","properties":{}}."#);
    } else if !root["properties"].is_object() {
        refuse("`inputSchema` has no `properties`, which OpenAI requires.", r#"Add "properties":{}, even if empty."#);
    }
    tool.each_schema(|name, schema| {
        if let Some(unknown) = unknown_type(schema) {
            refuse(&format!("`{name}` has the unknown type {unknown}."), &format!("Use one of: {}.", TYPES.join(", ")));
        }
        if has_type(schema, "array") && schema["items"].is_null() && schema["prefixItems"].is_null() {
            refuse(&format!("`{name}` is an array without `items`."), "Give the schema of its elements in `items`.");
        }
        let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
        // Anchors and percent-encoded pointers take a full resolver to judge.
        if pointer.is_some_and(|it| it.starts_with('/') && !it.contains('%') && root.pointer(it).is_none()) {
            refuse(&format!("The `$ref` of `{name}` leads nowhere."), "Add the definition, or write it in place.");
        }
        if let Some(construct) = schema["pattern"].as_str().and_then(unportable_construct) {
            let message = format!("The `pattern` of `{name}` has {construct}, which some regex engines refuse.");
            refuse(&message, "Simplify the pattern, or drop it and check the value in the tool.");
        }
    });
}

fn name_fault(name: &str) -> Option<String> {
    if name.is_empty() {
        Some("The tool has no name.".into())
    } else if let Some(c) = name.chars().find(|&c| !is_name_character(c)) {
        Some(format!("The name contains `{c}`."))
    } else if name.len() > MAX_NAME_LENGTH {
        Some(format!("The name has {} characters.", name.len()))
    } else if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        Some("The name does not start with a letter.".into())
    } else {
        None
    }
}

fn unknown_type(schema: &Value) -> Option<&Value> {
    let declared = schema.get("type")?;
    let types = declared.as_array().map_or(std::slice::from_ref(declared), Vec::as_slice);
    types.iter().find(|it| !it.as_str().is_some_and(|name| TYPES.contains(&name)))
}

/// Each provider compiles patterns with its own engine, and these are what the engines disagree on.
fn unportable_construct(pattern: &str) -> Option<&'static str> {
    let mut rest = pattern.chars();
    let mut in_class = false;
    while let Some(c) = rest.next() {
        match c {
            '\\' => match rest.next() {
                Some('0') => return Some("the escape `\\0`"),
                Some('p' | 'P') => return Some("a Unicode property escape"),
                Some('1'..='9' | 'k') if !in_class => return Some("a back-reference"),
                _ => {}
            },
            '[' if in_class => return Some("an unescaped `[` in a class"),
            '[' => in_class = true,
            ']' => in_class = false,
            '(' if !in_class && ["?=", "?!", "?<=", "?<!"].iter().any(|it| rest.as_str().starts_with(it)) => {
                return Some("a look-around");
            }
            _ => {}
        }
    }
    None
}
