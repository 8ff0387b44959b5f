//! The names that clients see: `SERVER__TOOL`, within `[A-Za-z0-9_-]{1,64}`.

use mcp_ferrule::{MAX_NAME_LENGTH, portable_name};
use mcp_ferrule_store::short_digest;

use super::Source;

const SUFFIX_LENGTH: usize = 6;

/// The name with nothing cleaned or cut.
pub(crate) fn natural(source: &Source, own: &str) -> String {
    if source.is_prefixed { format!("{}__{own}", source.name()) } else { own.to_owned() }
}

/// The name that an item has unless another has it first.
pub(super) fn preferred(source: &Source, own: &str) -> String {
    if !source.is_prefixed {
        return own.to_owned();
    }
    let name = portable_name(&natural(source, own), None);
    if name.len() <= MAX_NAME_LENGTH { name } else { distinct(source, own) }
}

/// A name with a suffix that depends only on the item and its source, so that it is stable.
pub(super) fn distinct(source: &Source, own: &str) -> String {
    portable_name(&natural(source, own), Some(&short_digest([source.name(), own], SUFFIX_LENGTH)))
}

/// Whether `name` could be that of one of `source`'s items.
pub(crate) fn may_belong_to(source: &Source, name: &str) -> bool {
    name.starts_with(&format!("{:.*}", MAX_NAME_LENGTH - 1 - SUFFIX_LENGTH, portable_name(&natural(source, ""), None)))
}
