//! Sees to it that a client shows its model the text of a result, which we can mark, and not its structured content.

use mcp_ferrule::{Json, Object};

use super::{Answer, Call};
use crate::{clients::Client, context::text_block};

/// Collects the strings and numbers in `json`.
fn leaves(json: &Json, found: &mut Vec<Json>) {
    match (json.members(), json.items()) {
        (Some(members), _) => members.iter().for_each(|(_, value)| leaves(value, found)),
        (_, Some(items)) => items.iter().for_each(|item| leaves(item, found)),
        // The kind of a block, where the structured content repeats the blocks.
        _ if json.text() == r#""text""# => {}
        _ => found.push(json.clone()),
    }
}

/// Whether `text` has every value of `structured`, in order: as JSON has it, or as plain text.
fn says_the_same(text: &str, structured: &Json) -> bool {
    let mut values = Vec::new();
    leaves(structured, &mut values);
    let has_all = |written: &dyn Fn(&Json) -> String| {
        let rest =
            values.iter().map(written).try_fold(text, |rest, value| Some(&rest[rest.find(&value)? + value.len()..]));
        rest.is_some()
    };
    has_all(&|value| value.to_string())
        || has_all(&|value| value.as_str().map_or_else(|| value.to_string(), String::from))
}

fn show_as_text(result: &mut Object, client: Client) {
    let Some(structured) = result.get("structuredContent").cloned() else { return };
    let mut blocks = result.get("content").and_then(Json::items).unwrap_or_default();
    let texts: Vec<_> = blocks.iter().filter_map(|block| block.get("text")?.as_str().map(String::from)).collect();
    let is_missing = match client.prefers_structured_content() {
        true => texts.is_empty() || !says_the_same(&texts.join("\n"), &structured),
        false => texts.is_empty(),
    };
    if is_missing {
        blocks.push(text_block(structured.text()));
        result.set("content", Json::array(&blocks));
    }
    // The others check it against the tool's schema, and show it only with an error.
    if client.prefers_structured_content() || result.get("isError") == Some(&Json::TRUE) {
        result.remove("structuredContent");
    }
}

/// A program gets the structured content as it is.
pub(crate) fn move_to_text(call: &Call<'_>, answer: &mut Answer) {
    let is_marked = answer.origin.as_ref().is_some_and(|origin| !origin.is_trusted);
    let Some(result) = answer.result_mut().filter(|result| is_marked && result.get("structuredContent").is_some())
    else {
        return;
    };
    let client = Client::of(call.cx);
    if client != Client::Other && !call.is_for_app() {
        show_as_text(result, client);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn structured_content_is_added_as_text_only_if_the_text_lacks_some_of_it() {
        for (text, structured, blocks) in [
            ("line 1\n\"two\"", json!({"content": "line 1\n\"two\""}), 1),
            ("{\n  \"a\": \"x\\ny\",\n  \"b\": 2\n}", json!({"a": "x\ny", "b": 2}), 1),
            ("Found 2 rows", json!({"rows": [1.50, "tea"]}), 2),
        ] {
            let mut result =
                Object::of(&json!({"content": [{"type": "text", "text": text}], "structuredContent": structured}));
            show_as_text(&mut result, Client::Codex);
            assert_eq!(result.get("content").unwrap().items().unwrap().len(), blocks, "{text}");
            assert_eq!(result.get("structuredContent"), None);
        }
    }

    #[test]
    fn a_client_that_checks_it_keeps_it_and_gets_text_too() {
        let mut result = Object::of(&json!({"content": [], "structuredContent": {"a": 1}}));
        show_as_text(&mut result, Client::Gemini);
        let expected = json!({"content": [{"type": "text", "text": r#"{"a":1}"#}], "structuredContent": {"a": 1}});
        assert_eq!(result.decode::<serde_json::Value>().unwrap(), expected);
    }
}
