//! Keeps a result that is over its budget in the store, and leaves a preview and a link in its place.

use mcp_ferrule::{Context, Error, Json, Object, digest};
use mcp_ferrule_store::{Kept, now_ms};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{READ_RESULT, Results, paging::SCHEME, text_block, tokens};
use crate::{Gateway, Source, guard::marking::Origin, router::Route};

const PREVIEW_TOKENS: usize = 400;
/// The member of the structured content that stands in for one that was kept.
const STAND_IN: &str = "keptResult";

/// The small built-in tools have no large results.
pub(crate) fn applies_to(source: &Source) -> bool {
    !(source.backend.is_built_in() && source.traits.is_trusted)
}

impl Results {
    pub(crate) fn budget_of(&self, tool: &str) -> usize {
        let fitting = self.budgets.iter().filter(|(glob, _)| WildMatch::new(glob).matches(tool));
        fitting.max_by_key(|(glob, _)| glob.len()).map_or(self.budget, |(_, budget)| *budget)
    }
}

/// The definition of a tool, with an `outputSchema` that also lets our stand-in through.
pub(super) fn listed(route: &Route) -> Json {
    let Some(schema) =
        route.item.definition.get("outputSchema").and_then(Json::members).filter(|_| applies_to(&route.source))
    else {
        return route.shown.clone();
    };
    route.shown.members().unwrap_or_default().with("outputSchema", widened(schema)).to_json()
}

fn widened(mut own: Object) -> Object {
    let mut wider =
        own.remove("$schema").into_iter().fold(Object::new(), |wider, dialect| wider.with("$schema", dialect));
    if own.get_str("type").is_some_and(|kind| kind == "object") {
        wider.set("type", "object");
    }
    let stand_in = Json::from(json!({"type": "object", "required": [STAND_IN]}));
    wider.with("anyOf", Json::array(&[moved(&own.to_json()), stand_in]))
}

/// A schema whose references to its own root lead to where that now is. One with an `$id` is a root of its own.
fn moved(schema: &Json) -> Json {
    let member = |(key, value): (&str, &Json)| match value
        .as_str()
        .filter(|target| key == "$ref" && (target == "#" || target.starts_with("#/")))
    {
        Some(target) => (key.to_owned(), Json::string(&format!("#/anyOf/0{}", &target[1..]))),
        None => (key.to_owned(), moved(value)),
    };
    match (schema.members(), schema.items()) {
        (Some(members), _) if members.get_str("$id").is_none() => {
            members.iter().map(member).collect::<Object>().to_json()
        }
        (_, Some(items)) => Json::array(&items.iter().map(moved).collect::<Vec<_>>()),
        _ => schema.clone(),
    }
}

/// The text of a block, unless it is an image, audio, a link or binary.
fn text_of(block: &Json) -> Option<String> {
    let block = block.members()?;
    let resource = block.get("resource").and_then(Json::members).unwrap_or_default();
    let embedded = || Some(format!("[resource {}]\n{}", resource.get_str("uri")?, resource.get_str("text")?));
    block.get_str("text").map(String::from).or_else(embedded)
}

impl Gateway {
    /// Trims `result` if it is over the budget of `tool`. Returns our own blocks, which go after marking.
    pub(crate) async fn trim(
        &self,
        result: &mut Object,
        tool: &str,
        origin: &Origin,
        cx: &Context,
    ) -> Result<Vec<Json>, Error> {
        let budget = self.config().rules.results.budget_of(tool);
        let length = |key| result.get(key).map_or(0, |json| json.text().len());
        if length("content").max(length("structuredContent")) <= budget {
            return Ok(Vec::new());
        }
        let (mut texts, mut blocks) = (Vec::new(), result.get("content").and_then(Json::items).unwrap_or_default());
        blocks.retain(|block| text_of(block).map(|text| texts.push(text)).is_none());
        let (text, mut added) = (texts.join("\n"), Vec::new());
        // A client shows its model the text or the structured content, so each has the whole budget.
        let mut kept = None;
        if !tokens::fits(&text, budget) {
            let preview = tokens::start_of(&text, PREVIEW_TOKENS.min(budget / 2));
            blocks.insert(0, text_block(preview));
            result.set("content", Json::array(&blocks));
            let shown = format!("Above are its first {} bytes. ", preview.len());
            kept = Some(Box::pin(self.keep(&text, "result", &shown, origin, cx, &mut added)).await?);
        }
        if let Some(structured) =
            result.get("structuredContent").filter(|json| !tokens::fits(json.text(), budget)).cloned()
        {
            let stand_in = match kept.filter(|_| structured.text() == text) {
                Some(same) => same,
                None => Box::pin(self.keep(structured.text(), "structured result", "", origin, cx, &mut added)).await?,
            };
            result.set("structuredContent", json!({STAND_IN: stand_in}));
        }
        Ok(added)
    }

    /// Stores `text`, adds a notice and a link to `blocks`, and returns the same for structured content.
    async fn keep(
        &self,
        text: &str,
        what: &str,
        shown: &str,
        origin: &Origin,
        cx: &Context,
        blocks: &mut Vec<Json>,
    ) -> Result<Value, Error> {
        let (config, owner, origin) = (self.config(), cx.caller().key(), Json::of(origin).to_string());
        // The same result has the same id, so that polling a task does not fill the quota.
        let id: String =
            digest([&*owner, &origin, text]).chars().filter(char::is_ascii_alphanumeric).take(16).collect();
        let (uri, Results { lifetime, quota, .. }) = (format!("{SCHEME}{id}"), &config.rules.results);
        let kept = Kept { id, owner, expires_ms: now_ms() + lifetime.as_millis() as i64, origin };
        let stored = self.0.audit.store().keep(&kept, text.as_bytes(), *quota as i64).await;
        stored.map_err(|why| {
            Error::internal(format!("The call has run, but its result is too large to show and cannot be kept. {why}"))
        })?;
        let notice = format!(
            "The {what} is too large to show: {} bytes, about {} tokens. {shown}All of it is kept as {uri}; use {READ_RESULT} \
             to search it, select from it or page through it.",
            text.len(),
            tokens::estimate(text),
        );
        let link =
            json!({"type": "resource_link", "uri": uri, "name": what, "mimeType": "text/plain", "size": text.len()});
        blocks.extend([text_block(&notice), link.into()]);
        Ok(json!({"uri": uri, "notice": notice}))
    }
}
