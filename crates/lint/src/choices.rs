//! Parameters that take free text although their description lists the values.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::{
    Finding,
    text::Prose,
    tool::{Tool, has_type},
};

const QUOTES: [char; 5] = ['\'', '"', '`', '“', '”'];
const LIST_OPENERS: &str = "one of|either|options|values|choices|valid|allowed|supported|can be|must be|可选值|取值";
const OPEN_ENDED: &str = "e g|eg|ex|example|examples|such as|like|etc|comma|separated|combination|notation|如|等|逗号";

pub fn check(tool: &Tool, findings: &mut Vec<Finding>) {
    let documented = documented_parameters(tool.description());
    let mut reported = HashSet::new();
    tool.each_schema(|name, schema| {
        if !is_free_text(schema) {
            return;
        }
        let description = schema["description"].as_str().or_else(|| documented.get(name).copied());
        if let Some(values) = description.and_then(listed_values)
            && reported.insert(name.to_owned())
        {
            let message = format!("`{name}` is free text, but its description lists values: {}.", values.join(", "));
            let fix = "Put the values in an `enum`, so that the model cannot invent others.";
            findings.push(Finding::warning(Some(&tool.label), "should-be-enum", message, fix));
        }
    });
}

/// Python servers describe parameters in the tool's docstring, as `name: text` or `name (type): text`.
fn documented_parameters(description: &str) -> HashMap<&str, &str> {
    let lines = description.lines().filter_map(|line| line.split_once(':'));
    lines.map(|(head, text)| (head.split('(').next().unwrap_or(head).trim_matches([' ', '\t', '-']), text)).collect()
}

fn is_free_text(schema: &Value) -> bool {
    let is_open = |it: &Value| ["enum", "const", "pattern", "format", "oneOf"].iter().all(|key| it[key].is_null());
    match schema["anyOf"].as_array() {
        // The branches of an optional parameter have no description of their own, so they are judged here.
        Some(branches) => {
            is_open(schema)
                && branches.len() == 2
                && branches.iter().any(|it| it["type"] == "null")
                && branches.iter().any(|it| it["type"] == "string" && is_open(it))
        }
        None => has_type(schema, "string") && is_open(schema),
    }
}

fn listed_values(description: &str) -> Option<Vec<&str>> {
    let prose = Prose::new(description);
    if prose.has(OPEN_ENDED) || description.contains("...") || description.contains('…') {
        return None;
    }
    let is_announced = prose.has(LIST_OPENERS);
    let sentences = description.split(". ");
    let mut clauses = sentences.flat_map(|it| it.split([':', '：', '(', ')', '（', '）', '[', ']', '\n', '。', ';']));
    clauses.find_map(|clause| values_in(clause, is_announced))
}

fn values_in(clause: &str, is_announced: bool) -> Option<Vec<&str>> {
    let items = clause.split([',', '，', '、', '|', '或']).flat_map(|item| item.split(" or "));
    let mut items: Vec<_> = items.map(|it| it.trim().trim_end_matches('.')).filter(|it| !it.is_empty()).collect();
    let quoted: Vec<_> = items.iter().map_while(|item| quoted_value(item)).collect();
    if quoted.len() >= 2 {
        return Some(quoted);
    }
    if let Some((lead, first)) = items.first()?.rsplit_once(' ')
        && Prose::new(lead).has(LIST_OPENERS)
    {
        items[0] = first;
    }
    // Two bare words are mostly kinds of input, as in "name or ID".
    let enough = if is_announced { 2 } else { 3 };
    (items.len() >= enough && items.iter().all(|item| is_value(item))).then_some(items)
}

/// Prose after a quoted word makes it a mention, most often of the tool that supplies the value.
fn quoted_value(item: &str) -> Option<&str> {
    let (_, value) = item.strip_suffix(QUOTES)?.rsplit_once(QUOTES)?;
    is_value(value).then_some(value)
}

fn is_value(text: &str) -> bool {
    (1..=30).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '/'))
}
