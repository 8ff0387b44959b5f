use mcp_ferrule::{prompt, resource, tool};

#[tool]
fn borrowed(name: &str) {}

#[tool]
fn generic<T>(value: T) {}

#[tool]
fn pattern((a, b): (u8, u8)) {}

#[tool(readonly)]
fn misspelled() {}

#[tool(read_only, destructive)]
fn contradictory() {}

#[tool]
fn unknown_option(#[arg(optional)] limit: u8) {}

#[resource]
fn no_uri() {}

#[resource("notes://{id}")]
fn missing_parameter() {}

#[resource("notes://all")]
fn missing_variable(id: String) {}

#[prompt]
struct NotAFunction;

struct Reports;

impl Reports {
    #[tool]
    fn method(&self) {}
}

fn main() {}
