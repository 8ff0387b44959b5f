//! Finds known secrets in text.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use mcp_ferrule_wire::{Error, Json};

use crate::{REDACTED, is_secret_name, rewrite};

/// Enough for a client secret, and the access and refresh tokens of four renewals.
const RENEWED_SECRETS: usize = 9;
/// From this length a run of letters is unlikely to be a word that also means something else.
const LONGEST_WORD: usize = 11;
/// Default passwords, which are also what things are called.
#[rustfmt::skip]
const COMMON_WORDS: &[&str] = &[
    "admin", "default", "demo", "example", "guest", "mariadb", "mysql", "oracle", "pass", "password", "postgres", "redis",
    "root", "secret", "test", "user",
];

/// How likely a secret's text is to turn up with another meaning.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Kind {
    /// It never does, and is hidden wherever it stands.
    Unique,
    /// It is hidden as a whole word.
    Word,
    /// It is also a name, or too short to tell. It is hidden only where a password would stand.
    Name,
}

/// Secrets, and the means to take them out of text.
#[derive(Default)]
pub struct Secrets {
    lasting: BTreeSet<String>,
    /// By their source, the newest first.
    renewed: BTreeMap<String, Vec<String>>,
    names: BTreeSet<String>,
    /// Finds every spelling of every secret. The list has the kind of each of its patterns.
    finder: Option<(AhoCorasick, Vec<Kind>)>,
}

fn escaped(text: &str) -> String {
    let json = Json::string(text);
    json.text()[1..json.text().len() - 1].to_owned()
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether what stands between the two is a password, as in `password=…`, `"PGPASSWORD": "…"` or `user:…@host`.
fn is_place_of_password(before: &str, after: &str) -> bool {
    let label = before.trim_end_matches([' ', '"', '\'', '\\', '=', ':']);
    let name = label.rsplit(|c| !is_in_word(c) && c != '-').next().unwrap_or_default();
    (before.ends_with(':') && after.starts_with('@')) || is_secret_name(name)
}

impl FromIterator<String> for Secrets {
    fn from_iter<I: IntoIterator<Item = String>>(all: I) -> Self {
        let mut secrets = Secrets::default();
        secrets.add(all);
        secrets
    }
}

impl Secrets {
    /// Adds secrets for good: one that is no longer configured stays secret.
    pub fn add(&mut self, more: impl IntoIterator<Item = String>) {
        let known = self.lasting.len();
        self.lasting.extend(more);
        if self.lasting.len() > known {
            self.prepare();
        }
    }

    /// Adds one of the secrets that `source` keeps replacing, of which only the latest are kept.
    pub fn add_renewed(&mut self, source: &str, secret: String) {
        let latest = self.renewed.entry(source.to_owned()).or_default();
        if let Some(place) = latest.iter().position(|known| *known == secret) {
            return latest[..=place].rotate_right(1);
        }
        latest.insert(0, secret);
        latest.truncate(RENEWED_SECRETS);
        self.prepare();
    }

    /// Adds what servers, databases and accounts are called. A name stays readable even if a password is the same.
    pub fn add_names(&mut self, more: impl IntoIterator<Item = String>) {
        let known = self.names.len();
        self.names.extend(more);
        if self.names.len() > known {
            self.prepare();
        }
    }

    fn kind_of(&self, secret: &str) -> Kind {
        let is_word = secret.len() <= LONGEST_WORD && secret.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        if secret.len() < 4 || self.names.contains(secret) || COMMON_WORDS.contains(&&*secret.to_ascii_lowercase()) {
            Kind::Name
        } else if is_word {
            Kind::Word
        } else {
            Kind::Unique
        }
    }

    fn prepare(&mut self) {
        let mut forms = BTreeMap::new();
        for secret in self.lasting.iter().chain(self.renewed.values().flatten()).filter(|secret| !secret.is_empty()) {
            // Tools often return JSON as text, which is then escaped again.
            let spellings = [secret.clone(), escaped(secret), escaped(&escaped(secret))];
            forms.extend(spellings.map(|form| (form, self.kind_of(secret))));
        }
        // The fastest automaton takes hundreds of bytes for each one of a secret, and tokens can be long.
        let is_large = forms.keys().map(String::len).sum::<usize>() > 4096;
        let mut builder = AhoCorasick::builder();
        builder.kind(is_large.then_some(AhoCorasickKind::ContiguousNFA)).match_kind(MatchKind::LeftmostLongest);
        self.finder = (!forms.is_empty())
            .then(|| (builder.build(forms.keys()).expect("even long tokens fit"), forms.values().copied().collect()));
    }

    /// `text`, which is the value of `key`, without the secrets up to the kind `up_to` and those in a password's place.
    /// `None` if it has none.
    fn replace(&self, key: &str, text: &str, up_to: Kind) -> Option<String> {
        let (finder, kinds) = self.finder.as_ref()?;
        let (mut clean, mut copied) = (String::new(), 0);
        for found in finder.find_iter(text) {
            let (before, after, kind) = (&text[..found.start()], &text[found.end()..], kinds[found.pattern()]);
            let follows_escape = [r"\n", r"\t"].iter().any(|escape| before.ends_with(escape));
            let is_whole = (follows_escape || !before.ends_with(is_in_word)) && !after.starts_with(is_in_word);
            let label = if before.is_empty() { key } else { before };
            if kind == Kind::Unique || (is_whole && (kind <= up_to || is_place_of_password(label, after))) {
                clean.extend([&text[copied..found.start()], REDACTED]);
                copied = found.end();
            }
        }
        (copied > 0).then(|| clean + &text[copied..])
    }

    fn replace_in_json(&self, json: &Json, up_to: Kind) -> Option<Json> {
        let ((finder, _), text) = (self.finder.as_ref()?, json.text());
        // Other escapes than ours could hide a secret from the quick look.
        if !finder.is_match(text) && !text.contains(r"\u") && !text.contains(r"\/") {
            return None;
        }
        rewrite(json, "", &mut |key, text| self.replace(key, text, up_to))
    }

    /// `text` with each secret replaced.
    pub fn text(&self, text: &str) -> String {
        self.replace("", text, Kind::Word).unwrap_or_else(|| text.to_owned())
    }

    /// The same for JSON. It stays JSON, and is unchanged wherever it holds no secret.
    pub fn json(&self, json: &Json) -> Json {
        self.replace_in_json(json, Kind::Word).unwrap_or_else(|| json.clone())
    }

    /// The same for the message and the data of an error.
    pub fn error(&self, error: Error) -> Error {
        let error = match error.data().and_then(|data| self.replace_in_json(data, Kind::Word)) {
            Some(data) => error.with_data(data),
            None => error,
        };
        match self.replace("", error.message(), Kind::Word) {
            Some(message) => error.with_message(message),
            None => error,
        }
    }

    /// [`Secrets::json`], for what a person must decide on. A word that could as well name a table or a file stays.
    pub fn json_to_judge(&self, json: &Json) -> Json {
        self.replace_in_json(json, Kind::Unique).unwrap_or_else(|| json.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_in_any_spelling_and_the_rest_stays() {
        let secrets = Secrets::from_iter(["a/\"é".into(), "12345678".into()]);
        let json = Json::literal(r#"{"a/\"é":["x a\/\"\u00e9 y","{\"k\":\"a/\\\"é\"}",912345678,1.10,"\u0041"]}"#);
        assert_eq!(
            secrets.json(&json).text(),
            r#"{"[redacted]":["x [redacted] y","{\"k\":\"[redacted]\"}","9[redacted]",1.10,"\u0041"]}"#
        );
    }

    #[test]
    fn a_password_that_is_also_a_name_is_hidden_only_as_a_password() {
        let mut secrets = Secrets::from_iter(["postgres".into(), "shop_prod".into(), "orders".into()]);
        secrets.add_names(["shop_prod".into()]);
        assert_eq!(
            secrets.text(r#"postgres://postgres:postgres@db/shop_prod {"PGPASSWORD": "shop_prod"} orders borders"#),
            r#"postgres://postgres:[redacted]@db/shop_prod {"PGPASSWORD": "[redacted]"} [redacted] borders"#
        );
        let call = Json::literal(r#"{"sql":"DROP TABLE orders","pwd":"orders"}"#);
        assert_eq!(secrets.json_to_judge(&call).text(), r#"{"sql":"DROP TABLE orders","pwd":"[redacted]"}"#);
    }

    #[test]
    fn old_tokens_are_forgotten_and_no_other_secret_with_them() {
        let mut secrets = Secrets::from_iter(["configured".into()]);
        secrets.add_renewed("quiet", "unchanged".into());
        for renewal in 10..30 {
            for secret in [format!("access{renewal}"), format!("refresh{renewal}"), "client".into()] {
                secrets.add_renewed("busy", secret);
            }
        }
        for kept in ["configured", "unchanged", "client", "access26", "refresh29"] {
            assert_eq!(secrets.text(kept), REDACTED);
        }
        assert_eq!(secrets.text("access25"), "access25");
    }
}
