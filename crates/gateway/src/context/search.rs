//! The tool list as an agent sees it, and the tools `search_tools` and `call_tool`.

use std::sync::Arc;

use mcp_ferrule::{Caller, Error, Json, Reply, Request, model::ToolOutput};
use serde::Deserialize;
use serde_json::json;
use wildmatch::WildMatch;

use super::{
    CALL_TOOL, READ_RESULT, SEARCH_TOOLS, arguments_of,
    catalogue::{Catalogue, description},
    paging, tokens, trimming,
};
use crate::{
    Gateway,
    config::Config,
    router::{Route, Table},
};

const DEFAULT_HITS: usize = 5;
const MAX_HITS: usize = 50;
const MAX_QUERY_BYTES: usize = 8 << 10;

fn definitions(catalogue: &Catalogue) -> [Json; 2] {
    let search = json!({
        "name": SEARCH_TOOLS,
        "description": format!(
            "Find tools by what they do; most are not listed. Each hit has a tool's name and arguments, for {CALL_TOOL}. {}",
            catalogue.summary()
        ),
        "inputSchema": {"type": "object", "required": ["query"], "properties": {
            "query": {"type": "string", "description": "One task, in a few words"},
            "limit": {"type": "integer", "minimum": 1, "maximum": MAX_HITS, "default": DEFAULT_HITS},
        }},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    });
    let call = json!({
        "name": CALL_TOOL,
        "description": format!("Call a tool that {SEARCH_TOOLS} has found."),
        "inputSchema": {"type": "object", "required": ["name"], "properties": {
            "name": {"type": "string"},
            "arguments": {"type": "object", "additionalProperties": true},
        }},
    });
    [search.into(), call.into()]
}

/// Two lines, whatever the server has put into its texts.
fn hit(route: &Arc<Route>) -> String {
    let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let definition = &route.item.definition;
    let mut schema = definition.get("inputSchema").and_then(Json::members).unwrap_or_default();
    schema.remove("$schema");
    let (about, schema) = (description(route), schema.to_json());
    let kind = if route.item.claims_read_only { "(read-only)" } else { "-" };
    format!("{} {kind} {}\n  arguments: {schema}", flat(&route.name), flat(&about))
}

/// As many whole hits as fit in `budget`, and the names of the rest.
fn within(hits: &[Arc<Route>], budget: usize) -> String {
    let mut left = budget.saturating_sub(40 * hits.len());
    let show = |(place, route): (usize, &Arc<Route>)| {
        let whole = hit(route);
        if place > 0 && !tokens::fits(&whole, left) {
            return format!("{} (search for this name to see it)", route.name);
        }
        left = left.saturating_sub(tokens::estimate(&whole));
        whole
    };
    hits.iter().enumerate().map(show).collect::<Vec<_>>().join("\n")
}

/// The call that a call to `call_tool` stands for.
pub(crate) fn inner_call(request: &Request) -> Result<Request, Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        name: String,
        arguments: Option<Json>,
    }
    let Arguments { name, arguments } =
        arguments_of(request, r#"{"name": "SERVER__TOOL", "arguments": {"key": "value"}}"#)?;
    // Some models can only write an object of unknown shape as a string.
    let arguments = arguments.map_or(Json::EMPTY_OBJECT, |given| {
        given.as_str().and_then(|text| Json::from_text(text.into_owned()).ok()).unwrap_or(given)
    });
    Ok(request.clone().with("name", name.as_str()).with("arguments", arguments))
}

impl Gateway {
    /// The catalogue of what is visible in `table`. It is kept for as long as that stays the same.
    async fn catalogue(&self, config: &Config, table: &Table) -> Result<Arc<Catalogue>, Error> {
        self.check_pins(&table.routes).await?;
        let visible: Vec<_> = self.visible(config, &table.routes).cloned().collect();
        let mut kept = config.catalogue.lock();
        if !kept.routes.iter().map(Arc::as_ptr).eq(visible.iter().map(Arc::as_ptr)) {
            *kept = Catalogue::new(visible);
        }
        Ok(kept.clone())
    }

    pub(crate) async fn listed_tools(&self, config: &Config, table: &Table, caller: &Caller) -> Result<Json, Error> {
        let catalogue = self.catalogue(config, table).await?;
        let is_searched = catalogue.routes.len() > config.rules.search.above && !config.policy.denies_own(SEARCH_TOOLS);
        let in_view: Vec<_> = config.rules.search.in_view.iter().map(|glob| WildMatch::new(glob)).collect();
        let is_listed = |route: &&Arc<Route>| {
            !is_searched || route.source.backend.is_built_in() || in_view.iter().any(|glob| glob.matches(&route.name))
        };
        let mut tools: Vec<_> =
            catalogue.routes.iter().filter(is_listed).map(|route| trimming::listed(route)).collect();
        if is_searched {
            config.meaning.iter().for_each(|meaning| drop(catalogue.prepare(meaning, self.0.audit.store())));
            tools.extend(definitions(&catalogue).into_iter().take(if config.policy.denies_own(CALL_TOOL) {
                1
            } else {
                2
            }));
        }
        if config.router.sources.iter().any(|source| trimming::applies_to(source))
            && !config.policy.denies_own(READ_RESULT)
        {
            tools.push(paging::definition());
        }
        let tools = Json::array(&tools);
        if is_searched {
            let saved = catalogue.tokens().saturating_sub(tokens::estimate(tools.text()));
            self.0.audit.store().note_saving(&self.owner(caller), saved as i64);
        }
        Ok(tools)
    }

    pub(crate) async fn search(&self, config: &Config, request: &Request) -> Result<Reply, Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            query: String,
            limit: Option<std::num::NonZeroUsize>,
        }
        let Arguments { query, limit } = arguments_of(request, r#"{"query": "create a calendar event", "limit": 5}"#)?;
        if query.len() > MAX_QUERY_BYTES {
            return Err(Error::invalid_params("`query` is longer than 8 KiB; name the task in a few words"));
        }
        let catalogue = self.catalogue(config, &*config.router.current_tools(|_| true).await).await?;
        let pending = config.meaning.as_ref().and_then(|meaning| {
            catalogue
                .prepare(meaning, self.0.audit.store())
                .ok_or(())
                .inspect_err(|()| meaning.miss(config.rules.search.downloads))
                .ok()
        });
        let hits = catalogue
            .search(query, limit.map_or(DEFAULT_HITS, usize::from).min(MAX_HITS), pending)
            .await
            .map_err(Error::internal)?;
        let text = if hits.is_empty() {
            "No tool has any of these words.".into()
        } else {
            within(&hits, config.rules.results.budget_of(SEARCH_TOOLS))
        };
        Ok(Reply::Complete(ToolOutput::new(text).into_result()))
    }
}
