//! Joins MCP servers into one.

mod bridge;
mod router;

pub use crate::{
    bridge::Bridge,
    router::{Router, Source},
};
