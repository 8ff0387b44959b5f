//! How particular clients behave, where the protocol leaves it open. Each fact is checked against the real client.
//!
//! A client says its own name, so this may only choose between ways that are all safe.

use std::borrow::Cow;

use mcp_ferrule::Context;

/// The extension of MCP Apps.
pub(crate) const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Client {
    ClaudeCode,
    Codex,
    Gemini,
    Opencode,
    /// Any other, such as a program on an SDK.
    Other,
}

/// What the client of this call says it is called; empty if it does not say.
pub(crate) fn name_of_client(cx: &Context) -> String {
    let name = cx.info().client.as_ref().and_then(|client| client.get("name"));
    name.as_ref().and_then(|name| name.as_str()).map(Cow::into_owned).unwrap_or_default()
}

/// Whether the client can show the views of MCP Apps.
pub(crate) fn shows_apps(cx: &Context) -> bool {
    cx.capabilities().has(&["extensions", APPS_EXTENSION])
}

impl Client {
    pub fn of(cx: &Context) -> Self {
        match name_of_client(cx).as_str() {
            "claude-code" => Client::ClaudeCode,
            "codex-mcp-client" => Client::Codex,
            "gemini-cli-mcp-client" => Client::Gemini,
            "opencode" => Client::Opencode,
            _ => Client::Other,
        }
    }

    /// Whether it gives its model the structured content of a result in place of the text.
    pub fn prefers_structured_content(self) -> bool {
        matches!(self, Client::ClaudeCode | Client::Codex)
    }

    /// Whether it has modes or hooks in which it fills in a form without showing it, and does not say so.
    pub fn may_answer_by_itself(self) -> bool {
        matches!(self, Client::ClaudeCode | Client::Codex)
    }
}
