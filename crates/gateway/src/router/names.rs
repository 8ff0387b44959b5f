//! The names that clients see: `SERVER__TOOL`, within `[A-Za-z0-9_-]{1,64}`.

use mcp_ferrule_store::short_digest;

use super::Source;

const MAX_LENGTH: usize = 64;
const SUFFIX_LENGTH: usize = 7;

fn clean(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

/// The name with nothing cleaned or cut.
pub(crate) fn natural(source: &Source, own: &str) -> String {
    if source.is_prefixed { format!("{}__{own}", source.name()) } else { own.to_owned() }
}

/// The name that an item has unless another has it first.
pub(super) fn preferred(source: &Source, own: &str) -> String {
    if !source.is_prefixed {
        return own.to_owned();
    }
    Some(clean(&natural(source, own))).filter(|name| name.len() <= MAX_LENGTH).unwrap_or_else(|| distinct(source, own))
}

/// A name with a suffix that depends only on the item and its source, so that it is stable.
pub(super) fn distinct(source: &Source, own: &str) -> String {
    let suffix = short_digest([source.name(), own], SUFFIX_LENGTH - 1);
    format!("{:.*}_{suffix}", MAX_LENGTH - SUFFIX_LENGTH, clean(&natural(source, own)))
}

/// Whether `name` could be that of one of `source`'s items.
pub(crate) fn may_belong_to(source: &Source, name: &str) -> bool {
    name.starts_with(&format!("{:.*}", MAX_LENGTH - SUFFIX_LENGTH, clean(&natural(source, ""))))
}
