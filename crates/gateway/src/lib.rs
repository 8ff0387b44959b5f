//! Joins MCP servers into one.

mod router;

pub use crate::router::{Router, Source};
