//! Remembers the URIs that a server has handed out. A read of one then goes to that server and to no other.

use std::collections::HashSet;

use mcp_ferrule::{Error, Json, Object, Reply};
use mcp_ferrule_store::now_ms;
use parking_lot::RwLock;

use super::{Call, Target};

const LINK_LIFETIME_MS: i64 = 30 * 24 * 3600 * 1000;
const MAX_LINKS_PER_RESULT: usize = 1000;
const MAX_SKILL_FILES: usize = 100_000;

/// The files of the skills that were listed. A client checks their digests, so not a byte of them may change.
#[derive(Default)]
pub(crate) struct SkillFiles(RwLock<HashSet<String>>);

impl SkillFiles {
    pub fn has(&self, uri: &str) -> bool {
        self.0.read().contains(uri)
    }

    fn add(&self, result: &Object) {
        let listed = result.get("skills").and_then(Json::items).unwrap_or_default();
        let mut known = self.0.write();
        for skill in listed.iter().chain(result.get("skill")) {
            let files = skill.get("resources").and_then(|files| files.items()).unwrap_or_default();
            let room = MAX_SKILL_FILES.saturating_sub(known.len());
            known.extend(files.iter().chain([skill]).filter_map(uri_of).take(room));
        }
    }
}

fn uri_of(holder: &Json) -> Option<String> {
    holder.get("uri")?.as_str().map(String::from)
}

/// The URIs of the links and embedded resources in the result of a tool or a prompt.
fn links_in(result: &Object) -> Vec<String> {
    let of_block = |block: Json| uri_of(&block).or_else(|| uri_of(&block.get("resource")?));
    let blocks = result.get("content").and_then(Json::items).unwrap_or_default();
    let messages = result.get("messages").and_then(Json::items).unwrap_or_default();
    let blocks = blocks.into_iter().chain(messages.iter().filter_map(|message| message.get("content")));
    blocks.filter_map(of_block).take(MAX_LINKS_PER_RESULT).collect()
}

pub(crate) async fn note(call: &Call<'_>, reply: &Result<Reply, Error>) -> Result<(), Error> {
    let (Ok(Reply::Complete(result)), Some(source)) = (reply, call.target.source()) else { return Ok(()) };
    if let Target::Extension(_) = call.target {
        call.guard.skill_files.add(result);
    }
    let has_uri = |key| result.get(key).is_some_and(|json| json.text().contains(r#""uri""#));
    if source.backend.is_built_in() || !(has_uri("content") || has_uri("messages")) {
        return Ok(());
    }
    let (owner, links, expires_ms) = (call.owner(), links_in(result), now_ms() + LINK_LIFETIME_MS);
    Box::pin(call.guard.store().add_links(&owner, &source.identity().exact, &links, expires_ms)).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn links_are_found_in_blocks_and_not_in_text() {
        let result = json!({
            "content": [{"type": "resource_link", "uri": "a:1"}, {"type": "text", "text": r#"{"uri": "a:2"}"#}],
            "messages": [{"content": {"type": "resource", "resource": {"uri": "a:3"}}}],
        });
        assert_eq!(links_in(&Object::of(&result)), ["a:1", "a:3"]);
    }
}
