//! The secrets in a server's variables, headers, URL and command line.

use std::{collections::BTreeSet, path::Path};

use crate::names::{is_secret_name, is_setting_name};

/// Shorter values would be found all over ordinary text.
const SHORTEST: usize = 4;
/// From this length a value can count as secret by its look alone.
const SHORTEST_UNNAMED: usize = 8;
/// A longer run of letters is no word.
const LONGEST_WORD: usize = 15;
/// A longer run of digits is no version, year or port.
const LONGEST_NUMBER: usize = 7;

/// Whether `text` reads like `shop_prod`, `us-east-1` or `db1.example.com`, and not like a key.
pub(crate) fn is_readable(text: &str) -> bool {
    text.split(['_', '-', '.', '/', '\\', ':', ',', '@', ' ', '~']).all(|part| {
        let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
        letters.chars().all(char::is_alphabetic)
            && letters.chars().count() <= LONGEST_WORD
            && part.len() - letters.len() <= LONGEST_NUMBER
    })
}

/// The password in a URL, its secret parameters, and what looks like a key in its path, as written and as meant.
/// The URL may follow a name, as in `--dsn=URL`.
pub fn secrets_in_url(text: &str) -> Vec<String> {
    let before = text.split("://").next().unwrap_or_default();
    let text = &text[before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c)).len()..];
    let Some((scheme, rest)) = text.split_once("://") else { return Vec::new() };
    // People paste passwords with `#`, `/` and `?` in them, which a parser of URLs would cut or refuse.
    let is_web = scheme.to_ascii_lowercase().starts_with("http");
    let (host, path) = if is_web { rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())) } else { (rest, "") };
    let is_key = |part: &&str| part.len() >= 16 && !is_readable(part);

    let parameters = rest.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    let is_secret = |(name, value): &(&str, &str)| is_secret_name(name) || (!is_setting_name(name) && is_key(value));
    let mut written: Vec<_> = parameters.filter(is_secret).map(|(_, value)| value).collect();
    if let Some((account, _)) = host.rsplit_once('@') {
        // An account with no password may itself be a token.
        written.extend(account.split_once(':').map(|(_, password)| password).or(Some(account).filter(is_key)));
    }
    written.extend(path.split('?').next().unwrap_or_default().split('/').filter(is_key));

    let decoded = |value: &str| percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned();
    let forms = written.into_iter().flat_map(|value| BTreeSet::from([value.to_owned(), decoded(value)]));
    forms.filter(|value| value.len() >= SHORTEST).collect()
}

/// What is to be hidden of the value of a variable or header.
pub fn secrets_in(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    let is_place = Path::new(value).is_absolute() && Path::new(value).parent().is_some_and(Path::exists);
    let is_secret = if is_secret_name(name) {
        value.len() >= SHORTEST
    } else {
        // A value such as `my-secret-token` is readable, and still says what it is.
        let looks_secret = !is_readable(value) || is_secret_name(value);
        looks_secret && value.len() >= SHORTEST_UNNAMED && !is_setting_name(name) && !value.contains("://")
    };
    let mut found = Vec::new();
    if is_secret && !is_place {
        found.push(value.to_owned());
        // The token in `Bearer TOKEN` also turns up alone.
        if name.trim().eq_ignore_ascii_case("authorization") {
            found.extend(value.split_once(' ').map(|(_, token)| token.to_owned()).filter(|it| it.len() >= SHORTEST));
        }
    }
    found.extend(secrets_in_url(value));
    found
}

/// The secrets in `--token VALUE`, `--token=VALUE`, `TOKEN=VALUE`, `Authorization: VALUE` and URLs. The first word is
/// the program.
pub fn secrets_in_command(words: &[impl AsRef<str>]) -> Vec<String> {
    let mut found = Vec::new();
    for pair in words.windows(2) {
        let (previous, word) = (pair[0].as_ref(), pair[1].as_ref());
        let follows_flag = previous.starts_with('-') && !previous.contains('=') && !word.starts_with('-');
        let inline = word.split_once(['=', ':']).filter(|(name, _)| !name.contains(['/', ' ']));
        for (name, value) in follows_flag.then_some((previous, word)).into_iter().chain(inline) {
            if is_secret_name(name) {
                found.extend(secrets_in(name, value));
            }
        }
        found.extend(secrets_in_url(word));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_places_are_no_secrets() {
        for (name, value) in [
            ("PGDATABASE", "shop_prod"),
            ("STAGE", "production-eu-west-1"),
            ("CLUSTER", "db12.internal.example.com"),
            ("TENANT_ID", "3f2b8c1e-77aa-4d1c-9e0f-0123456789ab"),
            ("DATABASE_URL", "postgres://app@db/shop_prod"),
            ("API", "https://example.com/warehouse-reports-2026/mcp"),
            ("KEY", "/tmp/key.pem"),
        ] {
            assert_eq!(secrets_in(name, value), [""; 0], "{name}");
        }
    }

    #[test]
    fn a_secret_is_known_by_its_name_or_its_look() {
        for (name, value, secret) in [
            ("PGPASSWORD", "postgres", "postgres"),
            ("GITHUB", "ghp_a1B2c3D4e5F6g7H8", "ghp_a1B2c3D4e5F6g7H8"),
            ("DATABASE_URL", "postgres://app:tiger@db/shop", "tiger"),
            ("HOOK_URL", "https://example.com/hooks/T0a1B2c3D4e5F6g7H8", "T0a1B2c3D4e5F6g7H8"),
        ] {
            assert_eq!(secrets_in(name, value), [secret]);
        }
    }
}
