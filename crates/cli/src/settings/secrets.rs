//! Which configured values the audit record must not hold. No config says so, and so this goes by their look.

use std::{collections::BTreeSet, path::Path};

use super::Launch;

/// Shorter values would be found all over ordinary text.
const SHORTEST: usize = 4;
/// From this length a value counts as secret whatever it is called, unless it is plainly a word or a place.
const SHORTEST_UNNAMED: usize = 8;

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "cookie", "credential", "key", "pass", "pwd", "secret", "token"].iter().any(|word| name.contains(word))
}

/// The password in a URL, its secret parameters, and what looks like a key in its path, as written and as meant.
/// The URL may follow a name, as in `--dsn=URL`.
fn in_url(text: &str) -> Vec<String> {
    let before = text.split("://").next().unwrap_or_default();
    let text = &text[before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c)).len()..];
    let Some((scheme, rest)) = text.split_once("://") else { return Vec::new() };
    // People paste passwords with `#`, `/` and `?` in them, which a parser of URLs would cut or refuse.
    let is_web = scheme.to_ascii_lowercase().starts_with("http");
    let (host, path) = if is_web { rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())) } else { (rest, "") };
    let password = host.rsplit_once('@').and_then(|(account, _)| account.split_once(':')).map(|(_, it)| it);
    let parameters = rest.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    let written = parameters.filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value).chain(password);
    let is_opaque = |part: &&str| part.len() >= 16 && part.contains(|c: char| c.is_ascii_digit());
    let written = written.chain(path.split('?').next().unwrap_or_default().split('/').filter(is_opaque));
    let decoded = |value: &str| percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned();
    written
        .flat_map(|value| BTreeSet::from([value.to_owned(), decoded(value)]))
        .filter(|value| value.len() >= SHORTEST)
        .collect()
}

/// What is to be hidden of the value of a variable or header.
pub fn secrets_in(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    let is_place = Path::new(value).is_absolute() && Path::new(value).parent().is_some_and(Path::exists);
    let is_word = value.len() < 12 && value.chars().all(|c| c.is_ascii_alphabetic());
    let is_setting = ["_ENV", "HOST", "LEVEL", "MODE", "REGION", "TZ", "ZONE"].iter().any(|end| name.ends_with(end));
    let is_plain = is_place || ((is_word || is_setting) && !is_secret_name(name));
    let shortest = if is_secret_name(name) { SHORTEST } else { SHORTEST_UNNAMED };
    // The token in `Bearer TOKEN` also turns up alone.
    let token =
        value.split_once(' ').filter(|_| name.trim().eq_ignore_ascii_case("authorization")).map(|(_, token)| token);
    let whole = [value].into_iter().chain(token).filter(|part| part.len() >= shortest && !is_plain);
    whole.map(String::from).chain(in_url(value)).collect()
}

impl Launch {
    pub fn secrets(&self) -> Vec<String> {
        let named = |pairs: &[(String, String)]| {
            pairs.iter().flat_map(|(name, value)| secrets_in(name, value)).collect::<Vec<_>>()
        };
        match self {
            Launch::Url { url, headers, .. } => [in_url(url), named(headers)].concat(),
            Launch::Command { words, env, .. } => {
                let (words, mut found) =
                    (words.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(), named(env));
                for pair in words.windows(2) {
                    // `--token VALUE`, `--token=VALUE`, `TOKEN=VALUE` or `Authorization: VALUE`
                    let flag = Some((&*pair[0], &*pair[1])).filter(|(flag, value)| {
                        flag.starts_with('-') && !flag.contains('=') && !value.starts_with('-')
                    });
                    let inline = pair[1].split_once(['=', ':']).filter(|(name, _)| !name.contains(['/', ' ']));
                    let values = flag.into_iter().chain(inline).filter(|(name, _)| is_secret_name(name));
                    found.extend(values.flat_map(|(name, value)| secrets_in(name, value)).chain(in_url(&pair[1])));
                }
                found
            }
        }
    }
}
