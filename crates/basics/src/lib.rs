//! Small MCP tools, written on the library's public API like anyone's.

mod calculator;
mod fetch;
mod files;
mod text;
mod time;

use mcp_ferrule::Server;

pub use crate::{fetch::Hosts, files::Folder};

/// Adds `calculator`, `get_current_time` and `analyze_text` to `server`.
pub fn mount(server: Server) -> Server {
    server.tool(calculator::calculator).tool(time::get_current_time).tool(text::analyze_text)
}
