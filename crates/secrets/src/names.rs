//! What the name of a variable, header or flag says about its value.

/// A word that ends in one of these names a secret, as in `PGPASSWORD`.
const SECRET_ENDINGS: [&str; 8] =
    ["password", "passwd", "passphrase", "secret", "token", "apikey", "accesskey", "privatekey"];
/// These count only as whole words: `AUTHOR`, `KEYSPACE` and `BYPASS` name no secret.
const SECRET_WORDS: [&str; 8] = ["auth", "authorization", "cookie", "credential", "credentials", "pass", "pat", "pwd"];
/// A key of one of these kinds is an identifier.
const PLAIN_KEYS: [&str; 9] =
    ["cache", "foreign", "issue", "object", "partition", "primary", "project", "public", "sort"];
/// The last word says what the value is: `TOKEN_URL` is a URL, and `AUTH_USER` a user.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "bucket", "database", "db", "dir", "enabled", "endpoint", "env", "file", "host", "id", "level", "limit", "method",
    "mode", "model", "name", "path", "port", "project", "provider", "region", "schema", "scope", "scopes", "table",
    "target", "ttl", "type", "tz", "uri", "url", "user", "username", "version", "zone",
];

/// The lower-case words of `DB_PASSWORD`, `--api-key` or `accessToken`.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for c in name.chars() {
        let goes_on = previous.is_ascii_alphabetic() && !(previous.is_ascii_lowercase() && c.is_ascii_uppercase());
        match words.last_mut() {
            _ if !c.is_ascii_alphabetic() => {}
            Some(word) if goes_on => word.push(c.to_ascii_lowercase()),
            _ => words.push(c.to_ascii_lowercase().into()),
        }
        previous = c;
    }
    words
}

/// Whether `name` says that its value is an ordinary setting. libpq's variables have their prefix glued on.
pub(crate) fn is_setting_name(name: &str) -> bool {
    words(name).last().is_some_and(|last| SETTINGS.contains(&last.strip_prefix("pg").unwrap_or(last)))
}

/// Whether `name` says that its value is a secret.
pub fn is_secret_name(name: &str) -> bool {
    // `PWD` alone is the working folder.
    if name == "PWD" || is_setting_name(name) {
        return false;
    }
    let words = words(name);
    let names_plain_key = words.iter().any(|word| PLAIN_KEYS.contains(&word.as_str()));
    words.iter().any(|word| {
        SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
            || SECRET_WORDS.contains(&word.as_str())
            || (word == "key" && !names_plain_key)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_judged_by_its_words() {
        for name in ["PGPASSWORD", "MYSQL_PWD", "--api-key", "accessToken", "X-Auth", "GH_PAT", "KEY", "DB_PASS_2"] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in
            ["PGDATABASE", "PWD", "GIT_AUTHOR", "KEYSPACE", "JIRA_PROJECT_KEY", "MAX_TOKENS", "TOKEN_URL", "AUTH_USER"]
        {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
