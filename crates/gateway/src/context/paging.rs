//! Reads a kept result, for `read_result` and `resources/read`.

use mcp_ferrule::{Context, Error, Json, Method, Object, Reply, Request, excerpt};
use serde::Deserialize;
use serde_json::json;

use super::{READ_RESULT, arguments_of, meaning::off_thread, text_block, tokens};
use crate::{Gateway, answer::Answer, guard::marking::Origin};

pub(crate) const SCHEME: &str = "ferrule://results/";
/// How much of a line is shown on each side of a match.
const CONTEXT_BYTES: usize = 200;
const MAX_SEARCH_BYTES: usize = 1000;
/// The member of `_meta` with the offset of the next page.
const NEXT: &str = "ferrule/nextOffset";

pub(super) fn definition() -> Json {
    Json::from(json!({
        "name": READ_RESULT,
        "description": "Read a result that was too large to show. Prefer `search` or `pointer` to paging through it all.",
        "inputSchema": {"type": "object", "required": ["uri"], "properties": {
            "uri": {"type": "string"},
            "offset": {"type": "integer", "description": "The byte to start at"},
            "search": {"type": "string", "description": "Show only the lines with this text"},
            "pointer": {"type": "string", "description": "A JSON Pointer such as /items/0"},
        }},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    }))
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    uri: String,
    offset: Option<usize>,
    search: Option<String>,
    pointer: Option<String>,
}

struct Page {
    text: String,
    /// What it is a part of.
    about: String,
    next: Option<usize>,
}

/// The page of `bytes`, which start at `offset` in a text of `size` bytes. It begins and ends with a character.
fn page(bytes: &[u8], offset: usize, size: usize, budget: usize) -> Result<Page, String> {
    if offset > size {
        return Err(format!("`offset` is past the end, which is at {size}"));
    }
    let skipped = bytes.iter().take_while(|byte| **byte & 0xc0 == 0x80).count();
    let text = tokens::start_of(bytes[skipped..].utf8_chunks().next().map_or("", |chunk| chunk.valid()), budget);
    let (start, end) = (offset + skipped, offset + skipped + text.len());
    Ok(Page {
        text: text.to_owned(),
        about: format!("Bytes {start} to {end} of {size}."),
        next: Some(end).filter(|end| *end < size),
    })
}

/// The lines from `offset` on that have `wanted` in any letter case, each cut to the part around it.
fn find(text: &str, wanted: &str, offset: usize, budget: usize) -> Result<Page, String> {
    if wanted.len() > MAX_SEARCH_BYTES {
        return Err(format!("`search` is longer than {MAX_SEARCH_BYTES} bytes"));
    }
    let finder = regex::RegexBuilder::new(&regex::escape(wanted))
        .case_insensitive(true)
        .build()
        .map_err(|why| why.to_string())?;
    let (mut lines, mut spent, mut from, mut next) = (Vec::new(), 0, text.ceil_char_boundary(offset), None);
    while let Some(found) = finder.find_at(text, from) {
        let before = &text[text.ceil_char_boundary(found.start().saturating_sub(CONTEXT_BYTES))..found.start()];
        let after = &text[found.end()..text.floor_char_boundary(found.end() + CONTEXT_BYTES)];
        let (before, after) =
            (before.rsplit('\n').next().unwrap_or_default(), after.split('\n').next().unwrap_or_default());
        let line = format!("{}: {before}{}{after}", found.start() - before.len(), found.as_str());
        spent += tokens::estimate(&line) + 1;
        if spent > budget && !lines.is_empty() {
            next = Some(found.start());
            break;
        }
        lines.push(line);
        // A match that the cut goes through must still be found.
        let is_cut = !text[found.end() + after.len()..].starts_with('\n') && found.end() + after.len() < text.len();
        from = text
            .floor_char_boundary(found.end() + after.len().saturating_sub(if is_cut { wanted.len() - 1 } else { 0 }));
    }
    let about = match finder.find_iter(text).count() {
        0 => "There is no match.".to_owned(),
        count => format!("{} matches here, each after its offset, of {count} in all.", lines.len()),
    };
    Ok(Page { text: lines.join("\n"), about, next })
}

/// The value at `pointer`, exactly as it is written.
fn select(text: &str, pointer: &str) -> Result<String, String> {
    // Several values in a row, as from several blocks, count as a list.
    let values: Result<Vec<Json>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    let values = values.map_err(|_| "This result is not JSON; use `search` or `offset`")?;
    let mut value = if let [only] = &values[..] { only.clone() } else { Json::array(&values) };
    let steps =
        pointer.trim_start_matches('#').strip_prefix('/').ok_or("`pointer` must start with /, as in /items/0/name")?;
    for step in steps.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")) {
        let missing = |has: String| format!("`pointer` leads nowhere at {:?}: {has}", excerpt(&step));
        value = match (value.members(), value.items()) {
            (Some(members), _) => members.get(&step).cloned().ok_or_else(|| {
                missing(format!(
                    "the keys there include {}",
                    members.iter().take(30).map(|(key, _)| excerpt(key)).collect::<Vec<_>>().join(", ")
                ))
            })?,
            (_, Some(items)) => step
                .parse()
                .ok()
                .and_then(|index: usize| items.get(index).cloned())
                .ok_or_else(|| missing(format!("there is a list of {} items, counted from 0", items.len())))?,
            _ => return Err(missing("the value there has no parts".into())),
        };
    }
    Ok(value.to_string())
}

fn look_into(
    bytes: Vec<u8>,
    Arguments { offset, search, pointer, .. }: Arguments,
    budget: usize,
) -> Result<Page, String> {
    let (text, offset) = (String::from_utf8(bytes).map_err(|why| why.to_string())?, offset.unwrap_or(0));
    let text = match pointer {
        Some(pointer) => select(&text, &pointer)?,
        None => text,
    };
    match search {
        Some(wanted) => find(&text, &wanted, offset, budget),
        None => page(text.as_bytes().get(offset..).unwrap_or_default(), offset, text.len(), budget),
    }
}

impl Gateway {
    pub(crate) async fn read_kept(&self, request: &Request, cx: &Context) -> Result<Answer, Error> {
        let is_tool = request.method == Method::CallTool;
        let mut arguments = if is_tool {
            arguments_of(request, r#"{"uri": "ferrule://results/ID", "offset": 0}"#)?
        } else {
            Arguments { uri: request.target()?.into_owned(), ..Arguments::default() }
        };
        let asked = arguments.uri.clone();
        let (uri, offset) = asked.split_once("?offset=").unwrap_or((&asked, "0"));
        let offset = arguments
            .offset
            .or(offset.parse().ok())
            .ok_or_else(|| Error::invalid_params("`offset` must be a whole number"))?;
        arguments.offset = Some(offset);

        let budget = self.config().rules.results.budget_of(READ_RESULT);
        let is_plain = arguments.search.is_none() && arguments.pointer.is_none();
        // The end has room for the characters that the range cuts through.
        let range = if is_plain {
            offset..offset.saturating_add(tokens::most_bytes(budget)).saturating_add(8)
        } else {
            0..usize::MAX
        };
        let found = self
            .0
            .audit
            .store()
            .read_kept(uri.strip_prefix(SCHEME).unwrap_or_default(), &self.owner(cx.caller()), range)
            .await?;
        let (origin, size, bytes) = found.ok_or_else(|| {
            Error::resource_not_found(uri).with_message(format!(
                "No result is kept as {}. It may have expired; call the tool again",
                excerpt(uri)
            ))
        })?;
        let origin: Origin = serde_json::from_str(&origin).map_err(|why| Error::internal(why.to_string()))?;
        self.0.leaks.note(cx.caller(), &origin).await?;
        let page = if is_plain {
            page(&bytes, offset, size, budget)
        } else {
            off_thread(move || look_into(bytes, arguments, budget)).await
        };

        let Page { text, about, next } = match page {
            Ok(page) => page,
            // The reason may quote the result, and so is marked like it.
            Err(why) if is_tool => return Ok(Answer::of(Ok(crate::guard::consent::refusal(why)), origin)),
            Err(why) => return Err(Error::invalid_params(why)),
        };
        let contents = |uri: &str, text: &str| {
            Object::new().with("uri", uri).with("mimeType", "text/plain").with("text", text).to_json()
        };
        let (key, shown, notice) = if is_tool {
            let more =
                next.map_or("That is the end.".into(), |next| format!("For more, call again with offset {next}."));
            ("content", text_block(&text), Some(text_block(&format!("{about} {more}"))))
        } else {
            let next = next.map(|next| format!("{uri}?offset={next}"));
            (
                "contents",
                contents(&asked, &text),
                next.map(|next| contents(&next, &format!("{about} For more, read {next}"))),
            )
        };
        let mut result = Object::new().with(key, Json::array([&shown]));
        next.into_iter().for_each(|next| result.set("_meta", json!({NEXT: next})));
        let mut answer = Answer::of(Ok(Reply::Complete(result)), origin);
        answer.trimmed.added.extend(notice);
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_of_any_text_add_up_to_it_and_a_search_misses_no_match() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..300 {
            let text: String = (0..random.usize(1..900))
                .map(|_| random.choice(["a", " ", "é", "竹", "🍵", "1,", "\r\n", "      "]).unwrap())
                .collect();
            let (budget, mut next, mut read) = (random.usize(1..60), Some(0), String::new());
            while let Some(offset) = next {
                let end = text.len().min(offset + tokens::most_bytes(budget) + 8);
                let page = page(&text.as_bytes()[offset..end], offset, text.len(), budget).unwrap();
                assert!(!page.text.is_empty());
                (read, next) = (read + &page.text, page.next);
            }
            assert_eq!(read, text);

            let long: String = (0..20).map(|n| format!("{}NEEDLE{n};", "竹".repeat(random.usize(..90)))).collect();
            let (mut next, mut shown) = (Some(0), String::new());
            while let Some(offset) = next {
                let page = find(&long, "needle", offset, budget).unwrap();
                (shown, next) = (shown + &page.text + "\n", page.next);
            }
            let starts: Vec<_> = shown
                .lines()
                .flat_map(|line| {
                    let (offset, rest) = line.split_once(": ").unwrap();
                    rest.match_indices("NEEDLE").map(move |(place, _)| offset.parse::<usize>().unwrap() + place)
                })
                .collect();
            assert!(long.match_indices("NEEDLE").all(|(place, _)| starts.contains(&place)));
        }
    }
}
