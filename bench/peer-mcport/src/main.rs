//! The echo server on mcport, in its fastest mode, which runs one call at a time.

use mcport::{McpServer, tool, tools};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Return the message
#[tool]
fn echo(message: String) -> String {
    message
}

fn main() -> std::io::Result<()> {
    McpServer::new("echo", "1.0").tools(tools![echo]).serve()
}
