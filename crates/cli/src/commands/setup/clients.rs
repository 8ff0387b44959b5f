//! The MCP clients that we can join, and where each keeps its servers.

use std::path::PathBuf;

use clap::ValueEnum;
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Client {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    #[value(name = "vscode", alias = "vs-code")]
    VsCode,
    Codex,
}

impl Client {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// The key of its list of servers.
    pub fn key(self) -> &'static str {
        match self {
            Client::VsCode => "servers",
            Client::Codex => "mcp_servers",
            _ => "mcpServers",
        }
    }

    /// Its config within a project's folder, if it has one.
    pub fn project_file(self) -> Option<PathBuf> {
        let path = match self {
            Client::ClaudeDesktop => return None,
            Client::ClaudeCode => ".mcp.json",
            Client::Cursor => ".cursor/mcp.json",
            Client::VsCode => ".vscode/mcp.json",
            Client::Codex => ".codex/config.toml",
        };
        Some(path.into())
    }

    /// Its config for all of the user's projects.
    pub fn user_file(self) -> Option<PathBuf> {
        let system = choose_native_strategy().ok()?;
        // On macOS, applications keep their settings in Application Support, and not in Preferences.
        let settings =
            if system.config_dir().ends_with("Library/Preferences") { system.data_dir() } else { system.config_dir() };
        let chosen = |variable| std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
        Some(match self {
            Client::ClaudeDesktop => settings.join("Claude/claude_desktop_config.json"),
            Client::ClaudeCode => chosen("CLAUDE_CONFIG_DIR").unwrap_or(system.home_dir().into()).join(".claude.json"),
            Client::Cursor => system.home_dir().join(".cursor/mcp.json"),
            Client::VsCode => settings.join("Code/User/mcp.json"),
            Client::Codex => chosen("CODEX_HOME").unwrap_or(system.home_dir().join(".codex")).join("config.toml"),
        })
    }
}
