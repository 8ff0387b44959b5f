//! Reviews MCP tool definitions for what confuses a model, what its provider refuses, and what is hidden from people.
//!
//! The rules are listed in `docs/tools.md`.

mod catalog;
mod choices;
mod design;
mod hidden;
mod providers;
mod report;
mod text;
mod tool;

use mcp_ferrule::Json;

pub use crate::report::{Cost, Finding, Report, Severity};
use crate::tool::Tool;

/// What `tool` says to the model behind the user's back, if it has invisible characters or instructions of that kind.
pub fn hidden_content(tool: &Json) -> Option<String> {
    let mut findings = Vec::new();
    match Tool::read(tool, 0) {
        Ok(tool) => hidden::check(&tool, &mut findings),
        Err(reason) => return Some(format!("The definition cannot be read: {reason}.")),
    }
    findings.into_iter().next().map(|finding| finding.message)
}

/// Reviews `tools`, each an entry of a `tools/list` result. A malformed entry becomes a finding.
///
/// `count_tokens` is given what a model is sent of each tool: its name, description and input schema, as JSON.
pub fn review(tools: &[Json], count_tokens: impl Fn(&str) -> usize) -> Report {
    let mut report = Report { findings: Vec::new(), tools: Vec::new() };
    let mut readable = Vec::new();
    for (index, json) in tools.iter().enumerate() {
        match Tool::read(json, index) {
            Ok(tool) => {
                let tokens = count_tokens(&tool.sent_to_model());
                providers::check(&tool, &mut report.findings);
                hidden::check(&tool, &mut report.findings);
                design::check(&tool, tokens, &mut report.findings);
                report.tools.push(Cost { name: tool.label.clone(), tokens });
                readable.push(tool);
            }
            Err(reason) => {
                let name = tool::label(json.get("name").as_ref().and_then(Json::as_str).as_deref(), index);
                let fix = "Send a JSON object with `name`, `description` and `inputSchema`, and no key twice.";
                let message = format!("The definition cannot be read: {reason}.");
                report.findings.push(Finding::error(Some(&name), "malformed", message, fix));
                report.tools.push(Cost { name, tokens: count_tokens(json.text()) });
            }
        }
    }
    catalog::check(&readable, &mut report.findings);
    report
}
