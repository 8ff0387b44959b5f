//! Joins MCP servers into one, behind consent, marking and an audit record.

mod audit;
mod bridge;
mod gateway;
mod guard;
mod router;
mod tasks;

pub use crate::{
    audit::{Audit, Audited, local_user},
    bridge::Bridge,
    gateway::{Gateway, Mode},
    guard::{APPROVAL_TIME, Rules, tool_rule},
    router::{Backend, Source, Traits},
};
