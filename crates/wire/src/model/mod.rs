//! Typed views of what messages carry. Anything that only passes through stays [`Json`](crate::Json).

mod catalog;
mod content;
mod notification;
mod peer;
mod question;
mod task;

pub use catalog::{Completion, CompletionQuery, Prompt, PromptArgument, Reference, Resource, Tool, ToolHints};
pub use content::{Content, PromptMessage, PromptOutput, ResourceContents, Role, ToolOutput};
pub use notification::{LogLevel, LogMessage, Progress, Subscription};
pub use peer::{Capabilities, Discovery, Implementation};
pub use question::{Action, Elicitation, Elicited, Questions, Root, Sampled, Sampling};
pub use task::{TASKS_EXTENSION, Task, TaskStatus};

/// The members of an object that its type does not name, such as `icons` or `_meta`.
pub type Extra = serde_json::Map<String, serde_json::Value>;
