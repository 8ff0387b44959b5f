//! Keeps our secrets out of text.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use mcp_ferrule::{Json, Object};

const REPLACEMENT: &str = "[redacted]";
/// Enough for a client secret, and the access and refresh tokens of four renewals.
const PASSING_SECRETS: usize = 9;

#[derive(Default)]
pub(super) struct Secrets {
    lasting: BTreeSet<String>,
    /// By their source, the newest first.
    passing: BTreeMap<String, Vec<String>>,
    finder: Option<AhoCorasick>,
}

fn escaped(text: &str) -> String {
    let json = Json::string(text);
    json.text()[1..json.text().len() - 1].to_owned()
}

impl Secrets {
    /// A secret that is no longer configured stays secret.
    pub fn add(&mut self, more: impl IntoIterator<Item = String>) {
        let known = self.lasting.len();
        self.lasting.extend(more);
        if self.lasting.len() > known {
            self.prepare();
        }
    }

    /// Adds one of the secrets that `source` keeps replacing, of which only the latest are kept.
    pub fn add_passing(&mut self, source: &str, secret: String) {
        let latest = self.passing.entry(source.to_owned()).or_default();
        if let Some(place) = latest.iter().position(|known| *known == secret) {
            return latest[..=place].rotate_right(1);
        }
        latest.insert(0, secret);
        latest.truncate(PASSING_SECRETS);
        self.prepare();
    }

    fn prepare(&mut self) {
        let known = self.lasting.iter().chain(self.passing.values().flatten()).filter(|secret| !secret.is_empty());
        // Tools often return JSON as text, which is then escaped again.
        let forms: BTreeSet<_> =
            known.flat_map(|secret| [secret.clone(), escaped(secret), escaped(&escaped(secret))]).collect();
        // The fastest kind takes hundreds of bytes for each one of a secret, and tokens can be long.
        let kind = (forms.iter().map(String::len).sum::<usize>() > 4096).then_some(AhoCorasickKind::ContiguousNFA);
        let build = |forms| AhoCorasick::builder().kind(kind).match_kind(MatchKind::LeftmostLongest).build(forms);
        self.finder = (!forms.is_empty()).then(|| build(forms).expect("even long tokens fit"));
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
        let mut secrets = Secrets::default();
        secrets.add(["a/\"é".into(), "12345678".into()]);
        let json = Json::literal(r#"{"a/\"é":["x a\/\"\u00e9 y","{\"k\":\"a/\\\"é\"}",912345678,1.10,"\u0041"]}"#);
        assert_eq!(
            secrets.json(&json).text(),
            r#"{"[redacted]":["x [redacted] y","{\"k\":\"[redacted]\"}","9[redacted]",1.10,"\u0041"]}"#
        );
    }

    #[test]
    fn old_tokens_are_forgotten_and_no_other_secret_with_them() {
        let mut secrets = Secrets::default();
        secrets.add(["configured".into()]);
        secrets.add_passing("quiet", "unchanged".into());
        for renewal in 10..30 {
            for secret in [format!("access{renewal}"), format!("refresh{renewal}"), "client".into()] {
                secrets.add_passing("busy", secret);
            }
        }
        for kept in ["configured", "unchanged", "client", "access26", "refresh29"] {
            assert_eq!(secrets.text(kept), REPLACEMENT);
        }
        assert_eq!(secrets.text("access25"), "access25");
    }
}
