//! The library, through its public API.

mod client;
mod http;
mod questions;
mod server;
mod sharing;
mod stdio;
mod tasks;
mod wire_cases;

use mcp_ferrule::Endpoint;
use testkit::Wire;

/// Serves `endpoint` over pipes, on a runtime with a single thread.
fn serve(endpoint: Endpoint) -> Wire {
    let ((input, to_server), (from_server, output)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(endpoint.serve_streams(input, output)));
    Wire::over(to_server, from_server)
}

#[test]
fn misused_macros_say_what_to_do() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
