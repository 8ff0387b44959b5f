//! The names that clients see.

use mcp_ferrule::digest;

/// A name for an item whose own name is taken. It depends only on the item and its source, so it is stable.
pub(super) fn distinct(name: &str, source: &str) -> String {
    let suffix: String = digest([source, name]).chars().filter(char::is_ascii_alphanumeric).take(6).collect();
    format!("{name}_{suffix}")
}
