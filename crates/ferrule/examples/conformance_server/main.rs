//! The server that the official conformance suite tests: `conformance_server [--http ADDR]`.
//!
//! The names and texts are those that the suite asks for.

mod content;
mod questions;
mod tasks;

use mcp_ferrule::Server;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = tasks::mount(questions::mount(content::mount(Server::new("ferrule-conformance", "1.0"))?));
    match std::env::args().skip_while(|arg| arg != "--http").nth(1) {
        Some(address) => Ok(server.serve_http(address).await?),
        None => Ok(server.serve_stdio().await?),
    }
}
