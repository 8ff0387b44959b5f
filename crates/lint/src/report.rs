//! The outcome of a review, and its text for people.

use std::{collections::HashMap, fmt};

use mcp_ferrule::visible;
use serde::Serialize;

use crate::text::counted;

/// What a review found.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Everything that should be fixed.
    pub findings: Vec<Finding>,
    /// The cost of every tool, in the order given.
    pub tools: Vec<Cost>,
}

/// What a tool adds to each request that offers it to a model.
#[derive(Clone, Debug, Serialize)]
pub struct Cost {
    /// The tool's name or, if it has none, its position, such as `#3`.
    pub name: String,
    /// The tokens of its name, description and input schema.
    pub tokens: usize,
}

/// One thing to fix.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The tool, named as in [`Cost`]. `None` if the finding is about a whole server.
    pub tool: Option<String>,
    /// The rule's name, such as `no-description`.
    pub rule: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// How to put it right.
    pub fix: String,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Providers refuse the tool, it has no description, or it hides characters or instructions.
    Error,
    /// The tool works, but a model will use it less well than it could.
    Warning,
}

impl Finding {
    pub(crate) fn error(tool: Option<&str>, rule: &'static str, message: impl AsRef<str>, fix: &str) -> Self {
        // Messages quote the server, which must not get to write to the terminal.
        let message = visible(message.as_ref());
        Finding { tool: tool.map(str::to_owned), rule, severity: Severity::Error, message, fix: fix.to_owned() }
    }

    pub(crate) fn warning(tool: Option<&str>, rule: &'static str, message: impl AsRef<str>, fix: &str) -> Self {
        Finding { severity: Severity::Warning, ..Finding::error(tool, rule, message, fix) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut by_tool: HashMap<Option<&str>, Vec<&Finding>> = HashMap::new();
        for finding in &self.findings {
            by_tool.entry(finding.tool.as_deref()).or_default().push(finding);
        }
        for Cost { name, tokens } in &self.tools {
            writeln!(out, "{} ({})", visible(name), counted(*tokens, "token"))?;
            write_findings(out, &by_tool.remove(&Some(name.as_str())).unwrap_or_default())?;
        }
        if let Some(findings) = by_tool.get(&None) {
            writeln!(out, "The tools as a whole")?;
            write_findings(out, findings)?;
        }
        let tokens = self.tools.iter().map(|cost| cost.tokens).fold(0, usize::saturating_add);
        let errors = self.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
        write!(
            out,
            "{}{}, {}: {}, {}",
            if self.tools.is_empty() { "" } else { "\n" },
            counted(self.tools.len(), "tool"),
            counted(tokens, "token"),
            counted(errors, "error"),
            counted(self.findings.len() - errors, "warning"),
        )
    }
}

fn write_findings(out: &mut fmt::Formatter, findings: &[&Finding]) -> fmt::Result {
    findings.iter().try_for_each(|Finding { rule, severity, message, fix, .. }| {
        let severity = match severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        };
        writeln!(out, "  {severity} [{rule}] {message}\n    Fix: {fix}")
    })
}
