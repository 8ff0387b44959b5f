//! Keeps a result that is over its budget in the store, and leaves a preview and a link in its place.

use mcp_ferrule::{Caller, Error, Json, Object};
use mcp_ferrule_store::{Kept, now_ms, short_digest};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{READ_RESULT, Results, paging::SCHEME, text_block, tokens};
use crate::{Gateway, Source, guard::marking::Origin, router::Route};

const PREVIEW_TOKENS: usize = 400;
const NOTE_BYTES: usize = 500;
/// What marking adds to each block.
const BLOCK_TOKENS: usize = 35;
/// Among so few blocks, links stay where they are.
const FEW_BLOCKS: usize = 20;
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

/// A schema whose references to its own root lead to where that now is.
fn moved(schema: &Json) -> Json {
    if let Some(schemas) = schema.items() {
        return Json::array(&schemas.iter().map(moved).collect::<Vec<_>>());
    }
    // One with an `$id` that is more than an anchor is a root of its own.
    let Some(members) = schema.members().filter(|it| it.get_str("$id").is_none_or(|id| id.starts_with('#'))) else {
        return schema.clone();
    };
    let each = |members: Object, change: &dyn Fn(&str, &Json) -> Json| {
        members.iter().map(|(key, value)| (key.to_owned(), change(key, value))).collect::<Object>().to_json()
    };
    each(members, &|key, value| match (key, value.as_str(), value.members()) {
        ("$ref", Some(target), _) if target == "#" || target.starts_with("#/") => {
            Json::string(&format!("#/anyOf/0{}", &target[1..]))
        }
        ("properties" | "$defs" | "definitions", _, Some(named)) => each(named, &|_, schema| moved(schema)),
        ("const" | "default" | "enum" | "examples", ..) => value.clone(),
        _ => moved(value),
    })
}

/// What a model would read of a block. `None` for images, audio, binary data, and what is meant for the user alone.
fn text_of(block: &Json, counts_links: bool) -> Option<String> {
    let members = block.members().unwrap_or_default();
    let resource = members.get("resource").and_then(Json::members).unwrap_or_default();
    let audience = members.get("annotations").and_then(|it| it.get("audience")?.decode::<Vec<String>>().ok());
    let passes = match members.get_str("type").as_deref() {
        Some("image" | "audio") => true,
        Some("resource_link") => !counts_links,
        _ => {
            resource.get("blob").is_some()
                && !resource.get_str("mimeType").is_some_and(|kind| kind.starts_with("text/"))
        }
    };
    // A block with no text that can be decoded is kept as its JSON.
    let text = || members.get_str("text").or(resource.get_str("text")).map_or_else(|| block.to_string(), String::from);
    (!passes && audience.is_none_or(|audience| audience != ["user"])).then(text)
}

/// What the Base64 of images, audio and blobs in `blocks` would cost as text.
pub(crate) fn binary_tokens(blocks: &Json) -> usize {
    // Every such block has a MIME type, and most results have none.
    if !blocks.text().contains(r#""mimeType""#) {
        return 0;
    }
    let base64 =
        |block: &Json| block.get("data").or_else(|| block.get("resource").unwrap_or(block.clone()).get("blob"));
    blocks.items().unwrap_or_default().iter().filter_map(base64).map(|it| tokens::estimate(it.text())).sum()
}

/// The last lines of `text`, if they say that the tool has cut it. Without them, what we keep would pass for all there is.
fn closing_note(text: &str) -> Option<&str> {
    let end = &text[text.ceil_char_boundary(text.len().saturating_sub(NOTE_BYTES))..];
    let word = end.to_ascii_lowercase().find("truncated")?;
    Some(end[end[..word].rfind('\n').map_or(0, |at| at + 1)..].trim_end())
}

/// What trimming has made of a result.
#[derive(Default)]
pub(crate) struct Trimmed {
    /// Our own blocks, which go after marking.
    pub added: Vec<Json>,
    /// What must be stored before the reply leaves.
    pub kept: Vec<(Kept, String)>,
    pub saved_tokens: usize,
    /// `None` if nothing was trimmed.
    pub shown_tokens: Option<usize>,
}

/// For whom, and under which limits, a result from `origin` is trimmed.
pub(crate) struct Trimmer<'a> {
    pub limits: &'a Results,
    pub origin: &'a Origin,
    pub owner: &'a dyn Fn() -> String,
}

impl Trimmer<'_> {
    /// The short form of `result`, if it is over the budget of `tool`.
    pub fn trim(&self, result: &Object, tool: &str) -> Option<(Object, Trimmed)> {
        let budget = self.limits.budget_of(tool);
        let length = |key| result.get(key).map_or(0, |json| json.text().len());
        if length("content").max(length("structuredContent")) <= budget {
            return None;
        }
        let (mut texts, mut blocks) = (Vec::new(), result.get("content").and_then(Json::items).unwrap_or_default());
        let counts_links = blocks.len() > FEW_BLOCKS;
        blocks.retain(|block| text_of(block, counts_links).map(|text| texts.push(text)).is_none());
        let text_budget = budget.saturating_sub(BLOCK_TOKENS * texts.len().saturating_sub(1));
        let text = if texts.len() == 1 { texts.remove(0) } else { texts.join("\n") };
        let (mut short, mut trimmed) = (result.clone(), Trimmed::default());
        // A client shows its model the text or the structured content, so each has the whole budget.
        let structured = result.get("structuredContent").filter(|json| !tokens::fits(json.text(), budget));
        let mut stand_in = None;
        if !tokens::fits(&text, text_budget) {
            let preview = tokens::start_of(&text, PREVIEW_TOKENS.min(budget / 2)).to_owned();
            let note = closing_note(&text[preview.len()..]).map(|note| format!("\n[…]\n{note}"));
            blocks.insert(0, text_block(&format!("{preview}{}", note.unwrap_or_default())));
            short.set("content", Json::array(&blocks));
            let is_also_structured = structured.is_some_and(|json| json.text() == text);
            stand_in = Some(self.keep(text, "result", &preview, &mut trimmed)).filter(|_| is_also_structured);
        }
        if let Some(structured) = structured {
            let keep = || self.keep(structured.to_string(), "structured result", "", &mut trimmed);
            short.set("structuredContent", json!({STAND_IN: stand_in.unwrap_or_else(keep)}));
        }
        let cost = |json: &Json| tokens::estimate(json.text()).saturating_sub(binary_tokens(json));
        let larger_part =
            ["content", "structuredContent"].map(|key| short.get(key).map(cost)).into_iter().flatten().max();
        trimmed.shown_tokens = larger_part.map(|part| part + trimmed.added.iter().map(cost).sum::<usize>());
        (!trimmed.kept.is_empty()).then_some((short, trimmed))
    }

    /// Sets `text` aside, adds a notice and a link, and returns the same for structured content.
    fn keep(&self, text: String, what: &str, preview: &str, trimmed: &mut Trimmed) -> Value {
        let (owner, origin) = ((self.owner)(), Json::of(self.origin).to_string());
        // The same result has the same id, so that polling a task does not fill the quota.
        let id = short_digest([&*owner, &origin, &text], 16);
        let (uri, size, whole_tokens) = (format!("{SCHEME}{id}"), text.len(), tokens::estimate(&text));
        let shown =
            if preview.is_empty() { String::new() } else { format!("Above are its first {} bytes. ", preview.len()) };
        let notice = format!(
            "The {what} is too large to show: {size} bytes, about {whole_tokens} tokens. {shown}All of it is kept as {uri}; use \
             {READ_RESULT} to search it, select from it or page through it.",
        );
        let saved = whole_tokens.saturating_sub(tokens::estimate(preview) + tokens::estimate(&notice));
        trimmed.saved_tokens = trimmed.saved_tokens.max(saved);
        let link = json!({"type": "resource_link", "uri": uri, "name": what, "mimeType": "text/plain", "size": size});
        trimmed.added.extend([text_block(&notice), link.into()]);
        trimmed
            .kept
            .push((Kept { id, owner, expires_ms: now_ms() + self.limits.lifetime.as_millis() as i64, origin }, text));
        json!({"uri": uri, "notice": notice})
    }
}

impl Gateway {
    /// Stores what trimming has set aside. The quota always has room for all parts of one result.
    pub(crate) async fn store_kept(&self, kept: &[(Kept, String)]) -> Result<(), Error> {
        let quota = self.config().rules.results.quota.max(kept.iter().map(|(_, text)| text.len() as u64).sum());
        for (kept, text) in kept {
            self.0.audit.store().keep(kept, text.as_bytes(), quota as i64).await.map_err(|why| {
                Error::internal(format!(
                    "The call has run, but its result is too large to show and cannot be kept. {why}"
                ))
            })?;
        }
        Ok(())
    }

    /// Keeps `text` for the local user, and gives the URI that `read_result` finds it under.
    pub async fn keep_text(self, text: String) -> Option<String> {
        let (config, origin, mut trimmed) = (self.config(), Origin::untrusted("an earlier result"), Trimmed::default());
        let owner = || self.owner(&Caller::default());
        let stand_in = Trimmer { limits: &config.rules.results, origin: &origin, owner: &owner }.keep(
            text,
            "result",
            "",
            &mut trimmed,
        );
        self.store_kept(&trimmed.kept).await.ok()?;
        stand_in["uri"].as_str().map(String::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_references_move() {
        let schema =
            |to: &str| json!({"$id": "#rows", "properties": {"enum": {"$ref": to}}, "enum": [{"$ref": "#/a"}]});
        assert_eq!(moved(&schema("#/$defs/r").into()), schema("#/anyOf/0/$defs/r").into());
    }

    #[test]
    fn base64_is_told_from_text() {
        let data = "iVBORw0KGgo".repeat(50);
        let blocks = json!([{"type": "text", "text": data}, {"data": data, "mimeType": "image/png"}, {"resource": {"blob": data}}]);
        assert_eq!(binary_tokens(&blocks.into()), 2 * tokens::estimate(Json::string(&data).text()));
    }

    #[test]
    fn all_that_a_model_would_read_counts() {
        for (block, counts) in [
            (r#"{"type":"text","text":"cut \ud83d"}"#, true),
            (r#"{"type":"resource_link","uri":"x:y"}"#, true),
            (r#"{"type":"resource","resource":{"mimeType":"text/csv","blob":"AAAA"}}"#, true),
            (r#"{"type":"text","text":"a","annotations":{"audience":["user"]}}"#, false),
            (r#"{"type":"audio","data":"AAAA"}"#, false),
        ] {
            assert_eq!(text_of(&Json::literal(block), true).is_some(), counts, "{block}");
        }
    }
}
