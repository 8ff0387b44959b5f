//! Tools that run as tasks.

use std::time::Duration;

use mcp_ferrule::prelude::*;

use crate::questions::{field, user_name};

pub fn mount(server: Server) -> Server {
    let server = server.tool(greet).tool(slow_compute).tool(failing_job).tool(protocol_error_job);
    server.tool(confirm_delete).tool(multi_input).tool(test_tool_with_task)
}

/// Answers at once.
#[tool]
async fn greet(#[arg(default = "World")] name: String) -> String {
    format!("Hello, {name}!")
}

/// Takes its time.
#[tool(task)]
async fn slow_compute(#[arg(default, max = 3600)] seconds: u64, #[arg(default)] label: String) -> String {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    format!("Computed {label}")
}

/// Fails after a second.
#[tool(task_required)]
async fn failing_job() -> ToolResult<()> {
    tokio::time::sleep(Duration::from_secs(1)).await;
    Err("The job failed, as it always does".into())
}

/// Panics.
#[tool(task)]
async fn protocol_error_job() {
    panic!("this tool exists to panic");
}

/// Asks before it would delete.
#[tool(task)]
async fn confirm_delete(cx: Context, #[arg(default)] filename: String) -> ToolResult<&'static str> {
    Ok(if cx.confirm(format!("Delete {filename}?"))? { "Deleted." } else { "Kept." })
}

/// Asks two questions at once.
#[tool(task)]
async fn multi_input(cx: Context) -> ToolResult<String> {
    let (name, confirmed) = (user_name(&cx), field(&cx, "confirm", "Go on?", "confirm", "boolean"));
    Ok(format!("{} {}", name?, confirmed?))
}

/// Asks first, and then goes on as a task.
#[tool]
async fn test_tool_with_task(cx: Context) -> ToolResult<String> {
    let name = user_name(&cx)?;
    cx.become_task()?;
    Ok(format!("Hello, {name}!"))
}
