//! The server that the benchmarks time: `echo [--http ADDR] [--tools N]`.

use mcp_ferrule::{ToolDef, prelude::*, serde_json::Value};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Return the message
#[tool(read_only)]
async fn echo(message: String) -> String {
    message
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let option = |name: &str| std::env::args().skip_while(|arg| arg != name).nth(1);
    let mut server = Server::new("echo", "1.0").tool(echo);

    let extra: Value = serde_json::from_str(include_str!("extra-tool.json"))?;
    for n in 0..option("--tools").map_or(Ok(0), |count| count.parse::<usize>())? {
        let search = |_, _: Value| async { "no matches" };
        let tool = ToolDef::with_schema(format!("search_{n:03}"), extra["inputSchema"].clone(), search)?;
        server = server.tool(tool.description(extra["description"].as_str().unwrap_or_default()));
    }
    match option("--http") {
        Some(address) => Ok(server.serve_http(address).await?),
        None => Ok(server.serve_stdio().await?),
    }
}
