//! Keeps configured secrets out of text.

use aho_corasick::{AhoCorasick, MatchKind};
use mcp_ferrule::{Json, Object};

const REPLACEMENT: &str = "[redacted]";

#[derive(Default)]
pub(super) struct Secrets {
    known: Vec<String>,
    finder: Option<AhoCorasick>,
}

fn escaped(text: &str) -> String {
    let json = Json::string(text);
    json.text()[1..json.text().len() - 1].to_owned()
}

impl Secrets {
    /// These and `more`. A secret that is no longer configured stays secret.
    pub fn and(&self, more: impl IntoIterator<Item = String>) -> Self {
        let mut known: Vec<_> = self.known.iter().cloned().chain(more).filter(|secret| !secret.is_empty()).collect();
        known.sort();
        known.dedup();
        // Tools often return JSON as text, which is then escaped again.
        let forms = known.iter().flat_map(|secret| [secret.clone(), escaped(secret), escaped(&escaped(secret))]);
        let finder =
            (!known.is_empty()).then(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(forms));
        Secrets { finder: finder.map(|finder| finder.expect("a few short texts fit")), known }
    }

    pub fn text(&self, text: &str) -> String {
        let mut clean = String::with_capacity(text.len());
        match &self.finder {
            Some(finder) => finder.replace_all_with(text, &mut clean, |_, _, clean| {
                clean.push_str(REPLACEMENT);
                true
            }),
            None => clean.push_str(text),
        }
        clean
    }

    /// Still JSON, and unchanged wherever it holds no secret.
    pub fn json(&self, json: &Json) -> Json {
        let text = json.text();
        // Other escapes than ours could hide a secret from the quick look.
        if !self
            .finder
            .as_ref()
            .is_some_and(|finder| finder.is_match(text) || text.contains(r"\u") || text.contains(r"\/"))
        {
            return json.clone();
        }
        if let Some(members) = json.members() {
            return members.iter().map(|(key, value)| (self.text(key), self.json(value))).collect::<Object>().to_json();
        }
        if let Some(items) = json.items() {
            return Json::array(&items.iter().map(|item| self.json(item)).collect::<Vec<_>>());
        }
        let plain = json.as_str().unwrap_or(text.into());
        Some(self.text(&plain))
            .filter(|clean| *clean != plain)
            .map_or_else(|| json.clone(), |clean| Json::string(&clean))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_in_any_spelling_and_the_rest_stays() {
        let secrets = Secrets::default().and(["a/\"é".into(), "12345678".into()]);
        let json = Json::literal(r#"{"a/\"é":["x a\/\"\u00e9 y","{\"k\":\"a/\\\"é\"}",912345678,1.10,"\u0041"]}"#);
        assert_eq!(
            secrets.json(&json).text(),
            r#"{"[redacted]":["x [redacted] y","{\"k\":\"[redacted]\"}","9[redacted]",1.10,"\u0041"]}"#
        );
    }
}
