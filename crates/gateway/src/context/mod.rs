//! What keeps a model's context small: search in place of a long list, and references in place of large results.

mod catalogue;
mod meaning;
mod own_tools;
pub(crate) mod paging;
pub(crate) mod search;
pub(crate) mod trimming;

use std::time::Duration;

use mcp_ferrule::{Json, Object};
use mcp_ferrule_search::Model;

pub(crate) use self::{
    catalogue::Catalogue,
    meaning::Meaning,
    own_tools::{OwnTool, inner_call},
};

/// When and how tools are searched for.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    /// With more tools than this, they are no longer all listed.
    pub above: usize,
    /// Globs of the tools that are listed even so.
    pub in_view: Vec<String>,
    /// Without one, tools are ranked by their words alone.
    pub model: Option<Model>,
    /// Whether the first search starts a download of a missing model.
    pub downloads: bool,
}

impl Default for Search {
    fn default() -> Self {
        Search { above: 20, in_view: Vec::new(), model: None, downloads: true }
    }
}

/// Which results are kept in place of being shown, and for how long.
#[derive(Clone, Debug, PartialEq)]
pub struct Results {
    /// The most tokens of a result.
    pub budget: usize,
    /// The same for the tools that fit a glob. The longest glob that fits counts.
    pub budgets: Vec<(String, usize)>,
    /// How long a result is kept.
    pub lifetime: Duration,
    /// The most bytes that are kept for one caller.
    pub quota: u64,
}

impl Default for Results {
    fn default() -> Self {
        Results { budget: 10_000, budgets: Vec::new(), lifetime: Duration::from_secs(24 * 3600), quota: 256 << 20 }
    }
}

pub(crate) fn text_block(text: &str) -> Json {
    Object::new().with("type", "text").with("text", text).to_json()
}
