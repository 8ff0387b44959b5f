//! Joins MCP servers into one, behind consent, marking and an audit record.

mod audit;
mod bridge;
mod calls;
mod context;
mod gateway;
mod guard;
mod router;
mod tasks;

pub use crate::{
    audit::{Audit, Audited, local_user},
    bridge::Bridge,
    context::{Results, Search, tokens::estimate as estimate_tokens},
    gateway::{Gateway, Mode},
    guard::{APPROVAL_TIME, Rules, approval_expiry, tool_rule},
    router::{Backend, Source, Traits},
};
