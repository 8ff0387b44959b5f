//! Joins MCP servers into one, behind consent, marking and an audit record.

mod answer;
mod audit;
mod bridge;
mod callers;
mod calls;
mod config;
mod context;
mod gateway;
mod guard;
mod router;
mod tasks;

pub use crate::{
    audit::{Audit, Audited},
    bridge::Bridge,
    callers::local_user,
    context::{Results, Search, tokens::estimate as estimate_tokens},
    gateway::{Gateway, Mode},
    guard::{APPROVAL_TIME, Access, Rules, approval_expiry, tool_rule},
    router::{Backend, Databases, Source, Traits},
};
