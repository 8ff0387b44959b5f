//! Reads a kept result, for `read_result` and `resources/read`.

use mcp_ferrule::{Context, Error, Json, Method, Object, Request, excerpt, model::ToolOutput};
use mcp_ferrule_store::Store;
use serde::Deserialize;
use serde_json::json;

use super::{meaning::off_thread, own_tools::arguments_of, text_block};
use crate::{router::Origin, tokens};

pub(crate) const SCHEME: &str = "ferrule://results/";
/// How much of a line is shown on each side of a match.
const CONTEXT_BYTES: usize = 200;
const MAX_SEARCH_BYTES: usize = 1000;
/// The member of `_meta` with the offset of the next page.
const NEXT: &str = "ferrule/nextOffset";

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

/// A part of a kept result.
pub(crate) struct Excerpt {
    pub result: Object,
    pub origin: Origin,
    /// Our own block, which says where to go on.
    pub notice: Option<Json>,
}

/// Answers a call of `read_result`, or a read of the resource, for `owner` and within `budget` tokens.
pub(crate) async fn read(
    store: &Store,
    owner: &str,
    request: &Request,
    budget: usize,
    cx: &Context,
) -> Result<Excerpt, Error> {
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

    let load = async |range| {
        let found = store.read_kept(uri.strip_prefix(SCHEME).unwrap_or_default(), owner, range).await?;
        let message = || format!("No result is kept as {}. It may have expired; call the tool again", excerpt(uri));
        found.ok_or_else(|| Error::resource_not_found(uri).with_message(message()))
    };
    let (origin, page) = if arguments.search.is_none() && arguments.pointer.is_none() {
        // The end has room for the characters that the range cuts through.
        let (origin, size, bytes) =
            load(offset..offset.saturating_add(tokens::most_bytes(budget)).saturating_add(8)).await?;
        (origin, page(&bytes, offset, size, budget))
    } else {
        let (_, size, _) = load(0..0).await?;
        cx.make_room(size).await?;
        let ((origin, _, bytes), holder) = (load(0..usize::MAX).await?, cx.clone());
        // The search goes on if the call is dropped, and so keeps the room itself.
        let page = off_thread(move || (look_into(bytes, arguments, budget), holder).0).await;
        cx.make_room(0).await?;
        (origin, page)
    };
    let origin = Origin::from_stored(&origin).map_err(|why| Error::internal(why.to_string()))?;
    match page {
        Ok(page) if is_tool => Ok(page.as_tool_result(origin)),
        Ok(page) => Ok(page.as_resource(origin, &asked, uri)),
        // The reason may quote the result, and so is marked like it.
        Err(why) if is_tool => Ok(Excerpt { result: ToolOutput::error(why).into_result(), origin, notice: None }),
        Err(why) => Err(Error::invalid_params(why)),
    }
}

impl Page {
    fn result(&self, key: &'static str, block: Json) -> Object {
        let result = Object::new().with(key, Json::array([&block]));
        match self.next {
            Some(next) => result.with("_meta", json!({NEXT: next})),
            None => result,
        }
    }

    fn as_tool_result(&self, origin: Origin) -> Excerpt {
        let more =
            self.next.map_or("That is the end.".into(), |next| format!("For more, call again with offset {next}."));
        let notice = text_block(&format!("{} {more}", self.about));
        Excerpt { result: self.result("content", text_block(&self.text)), origin, notice: Some(notice) }
    }

    /// `asked` is `uri` with any offset.
    fn as_resource(&self, origin: Origin, asked: &str, uri: &str) -> Excerpt {
        let contents = |uri: &str, text: &str| {
            Object::new().with("uri", uri).with("mimeType", "text/plain").with("text", text).to_json()
        };
        let next = self.next.map(|next| format!("{uri}?offset={next}"));
        let notice = next.map(|next| contents(&next, &format!("{} For more, read {next}", self.about)));
        Excerpt { result: self.result("contents", contents(asked, &self.text)), origin, notice }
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
