//! What stands between an agent and a tool.

pub(crate) mod access;
pub(crate) mod consent;
pub(crate) mod leaks;
pub(crate) mod marking;
pub(crate) mod pins;
pub(crate) mod policy;
pub(crate) mod rate;

pub use self::{
    access::Access,
    consent::{APPROVAL_TIME, approval_expiry, tool_rule},
    policy::Rules,
};
