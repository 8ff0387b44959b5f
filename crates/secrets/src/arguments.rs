//! Passwords that a call brings along, and that no setting has told us of.
//!
//! Each is hidden only where it stands. If its text were hidden everywhere, a model could hide any argument from a
//! person by repeating it as a password.

use std::sync::LazyLock;

use mcp_ferrule_wire::Json;
use regex::{Captures, Regex};

use crate::{REDACTED, names::words, rewrite, settings::is_readable};

/// How the name of an argument ends that is plainly a secret. `page_token` and `key` are not.
#[rustfmt::skip]
const ENDINGS: &[&str] = &[
    "password", "passwd", "passphrase", "secret", "authorization", "apikey", "privatekey", "secretkey", "secretaccesskey",
    "accesstoken", "apitoken", "authtoken", "bearertoken", "refreshtoken",
];

/// Most arguments have none of these, and need no closer look.
static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)pass|pwd|secret|token|key|authorization|identified|://").expect("the pattern is valid")
});

/// A password in SQL, in a URL or in a connection string. The last group that matches is the password. It has no
/// white space, so that no statement can hide in it.
static IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x)
        (?i-u:password|identified[\ \t]+by)[\ \t=]+'([^'\ \t\r\n]{1,128})'
      | ://[^/:@\ \t\r\n]*:([^/@\ \t\r\n]{1,128})@
      | (?i-u:password)=([^'"&;$`|\\\ \t\r\n]{1,128})"#;
    Regex::new(pattern).expect("the pattern is valid")
});

fn is_password(name: &str, value: &str) -> bool {
    let name = words(name).concat();
    let is_named = match name.as_str() {
        // It may be a currency's symbol, or the working folder.
        "token" => !is_readable(value),
        "pwd" | "pass" => !value.starts_with('/'),
        _ => ENDINGS.iter().any(|ending| name.ends_with(ending)),
    };
    is_named && !["", "true", "false", "null"].contains(&value)
}

/// `arguments` for a person to judge. Of an argument that is plainly a password they see the length, and all else whole.
pub fn without_password_arguments(arguments: &Json) -> Json {
    let mut hide = |name: &str, value: &str| {
        is_password(name, value).then(|| format!("{REDACTED}, {} characters", value.chars().count()))
    };
    rewrite(arguments, "", &mut hide).unwrap_or_else(|| arguments.clone())
}

/// `arguments` for the record, and the passwords that were taken out of them.
pub fn without_passwords(arguments: &Json) -> (Json, Vec<String>) {
    let mut found = Vec::new();
    if !SIGNS.is_match(arguments.text()) {
        return (arguments.clone(), found);
    }
    let mut hide = |name: &str, value: &str| {
        if is_password(name, value) {
            found.push(value.to_owned());
            return Some(REDACTED.to_owned());
        }
        let hidden = IN_TEXT.replace_all(value, |groups: &Captures| {
            let (whole, password) = (groups.get_match(), groups.iter().flatten().last().expect("one has matched"));
            found.push(password.as_str().to_owned());
            [&value[whole.start()..password.start()], REDACTED, &value[password.end()..whole.end()]].concat()
        });
        (hidden != value).then(|| hidden.into_owned())
    };
    let hidden = rewrite(arguments, "", &mut hide);
    (hidden.unwrap_or_else(|| arguments.clone()), found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_hidden_where_it_stands_and_nowhere_else() {
        let arguments = Json::literal(
            r#"{"login":{"newPassword":"orders"},"sql":"DROP TABLE orders; ALTER ROLE a PASSWORD 'b1'","to":"pg://u:c2@h","page_token":"x9y8z7","token":"ETH","n":1.10}"#,
        );
        let (hidden, found) = without_passwords(&arguments);
        assert_eq!(
            hidden.text(),
            r#"{"login":{"newPassword":"[redacted]"},"sql":"DROP TABLE orders; ALTER ROLE a PASSWORD '[redacted]'","to":"pg://u:[redacted]@h","page_token":"x9y8z7","token":"ETH","n":1.10}"#
        );
        assert_eq!(found, ["orders", "b1", "c2"]);
        assert!(
            without_password_arguments(&arguments)
                .text()
                .contains(r#""[redacted], 6 characters"},"sql":"DROP TABLE orders; ALTER ROLE a PASSWORD 'b1'""#)
        );
    }
}
