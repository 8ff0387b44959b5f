//! Rewrites results into what a handshake revision can hold. Strict clients refuse a whole result over one part
//! that their revision does not know.

use serde_json::json;

use crate::{Json, Method, Object, Revision, meta};

pub(super) fn downgrade(result: &mut Object, method: &Method, revision: Revision) {
    if method.is_cacheable() {
        result.remove("ttlMs");
        result.remove("cacheScope");
    }
    if result.get("_meta").is_some() {
        result.edit("_meta", |all| drop(all.remove(meta::SERVER_INFO)));
    }
    match method {
        Method::CallTool => {
            // The text blocks say the same.
            if result.get("structuredContent").is_some_and(|value| !value.is_object()) {
                result.remove("structuredContent");
            }
            if revision < Revision::V2025_06_18 {
                edit_items(result, "content", |block| as_text_block(block, revision));
            }
        }
        Method::GetPrompt if revision < Revision::V2025_06_18 => edit_items(result, "messages", |message| {
            let block = as_text_block(&message.get("content")?, revision)?;
            Some(message.members()?.with("content", block).to_json())
        }),
        Method::ListTools if result.get("tools").is_some_and(may_have_bare_output) => {
            edit_items(result, "tools", |tool| {
                let mut tool = tool.members()?;
                let kind = tool.remove("outputSchema")?.get("type");
                (kind.as_ref().and_then(Json::as_str).as_deref() != Some("object")).then(|| tool.to_json())
            });
        }
        _ => {}
    }
}

/// A quick look that spares most lists from being taken apart.
fn may_have_bare_output(tools: &Json) -> bool {
    const KEY: &str = r#""outputSchema""#;
    let is_object = |at: usize| tools.text()[at + KEY.len()..].starts_with(r#":{"type":"object""#);
    !memchr::memmem::find_iter(tools.text().as_bytes(), KEY).all(is_object)
}

/// Replaces each item of the array under `key` for which `change` gives a new one.
fn edit_items(result: &mut Object, key: &'static str, change: impl Fn(&Json) -> Option<Json>) {
    if let Some(items) = result.get(key).and_then(Json::items) {
        let items: Vec<_> = items.into_iter().map(|item| change(&item).unwrap_or(item)).collect();
        result.set(key, Json::array(&items));
    }
}

/// A block of text to stand in for one that `revision` does not have.
fn as_text_block(block: &Json, revision: Revision) -> Option<Json> {
    let block = block.members()?;
    let text = match &*block.get_str("type")? {
        "resource_link" => format!("Resource {}: {}", block.get_str("name")?, block.get_str("uri")?),
        "audio" if revision < Revision::V2025_03_26 => format!("[Audio left out: protocol {revision} cannot carry it]"),
        _ => return None,
    };
    Some(json!({"type": "text", "text": text}).into())
}
