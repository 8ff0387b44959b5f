//! `search_tools`

use std::{num::NonZeroUsize, sync::Arc};

use mcp_ferrule::{Error, Json, Object, Request, model::ToolOutput};
use serde::Deserialize;

use super::{catalogue::description, own_tools::arguments_of};
use crate::{router::Route, tokens};

pub(super) const DEFAULT_HITS: usize = 5;
pub(super) const MAX_HITS: usize = 50;
const MAX_QUERY_BYTES: usize = 8 << 10;
/// The member of a result's `_meta` that has the definitions of the hits, for programs.
const HITS: &str = "ferrule/tools";

/// The query in a call, and the most hits that it wants.
pub(crate) fn query_of(request: &Request) -> Result<(String, usize), Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        query: String,
        limit: Option<NonZeroUsize>,
    }
    let Arguments { query, limit } = arguments_of(request, r#"{"query": "create a calendar event", "limit": 5}"#)?;
    if query.len() > MAX_QUERY_BYTES {
        return Err(Error::invalid_params("`query` is longer than 8 KiB; name the task in a few words"));
    }
    Ok((query, limit.map_or(DEFAULT_HITS, usize::from).min(MAX_HITS)))
}

/// Two lines, whatever the server has put into its texts.
fn hit(route: &Route) -> String {
    let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut schema = route.item.definition.get("inputSchema").and_then(Json::members).unwrap_or_default();
    schema.remove("$schema");
    let kind = if route.is_read_only() { "(read-only)" } else { "-" };
    format!("{} {kind} {}\n  arguments: {}", flat(&route.name), flat(&description(route)), schema.to_json())
}

/// The result for a model: as many whole hits as fit in `budget`, and the names of the rest. With it comes the `_meta`
/// for programs, which has the same whole hits.
pub(crate) fn result_of(hits: &[Arc<Route>], budget: usize) -> (Object, Object) {
    let (mut left, mut lines, mut definitions) = (budget.saturating_sub(40 * hits.len()), Vec::new(), Vec::new());
    for route in hits {
        let whole = hit(route);
        if !lines.is_empty() && !tokens::fits(&whole, left) {
            lines.push(format!("{} (search for this name to see it)", route.name));
            continue;
        }
        left = left.saturating_sub(tokens::estimate(&whole));
        lines.push(whole);
        definitions.push(&route.shown);
    }
    let text = if lines.is_empty() { "No tool has any of these words.".into() } else { lines.join("\n") };
    (ToolOutput::new(text).into_result(), Object::new().with(HITS, Json::array(definitions)))
}
