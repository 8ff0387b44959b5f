//! URI templates (RFC 6570), used in reverse: from a URI to the values of its variables.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex_lite::Regex;

use crate::Error;

/// URIs longer than this match no template.
const MAX_URI_BYTES: usize = 16 << 10;
/// Tried first, so that where one variable could end inside it and the next begin, it stays whole.
const ENCODED_CHARACTER: &str = "%[[:xdigit:]]{2}(?:%[89ABab][[:xdigit:]])*";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A template with `{name}` (one segment), `{+name}` or `{name*}` (may span slashes), `{/name}`, `{.name}`,
/// `{#name}`, and a final `{?a,b}` for optional query parameters.
#[derive(Clone, Debug)]
pub struct UriTemplate {
    pattern: Regex,
    path_variables: Vec<String>,
    query_variables: Vec<String>,
}

impl UriTemplate {
    /// Reads a template.
    pub fn parse(template: &str) -> Result<Self, Error> {
        let invalid = |why: &str| Error::invalid_params(format!("Invalid URI template {template}: {why}"));
        let (mut pattern, mut rest) = (String::from("^"), template);
        let (mut path_variables, mut query_variables) = (Vec::new(), Vec::new());
        while let Some((literal, after)) = rest.split_once('{') {
            let (expression, after) = after.split_once('}').ok_or_else(|| invalid("a `{` is not closed"))?;
            pattern += &regex_lite::escape(literal);
            rest = after;
            let names = expression.trim_start_matches(['+', '#', '/', '.', '?']);
            let operator = &expression[..expression.len() - names.len()];
            for (index, name) in names.split(',').enumerate() {
                let (name, explode) = name.strip_suffix('*').map_or((name, false), |name| (name, true));
                if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                    return Err(invalid("name variables with letters, digits and `_`, as in {id} or {+path}"));
                }
                let (lead, spans_slashes) = match operator {
                    "?" if rest.is_empty() => {
                        query_variables.push(name.to_owned());
                        continue;
                    }
                    "/" | "." => (operator, explode),
                    "" | "+" | "#" if index > 0 => (",", explode || !operator.is_empty()),
                    "" | "+" => ("", explode || operator == "+"),
                    "#" => ("#", true),
                    _ => return Err(invalid("the operators are +, #, /, . and, at the very end, ?")),
                };
                pattern += &regex_lite::escape(lead);
                pattern += &format!("((?:{ENCODED_CHARACTER}|{})+?)", if spans_slashes { "." } else { "[^/?#]" });
                path_variables.push(name.to_owned());
            }
        }
        pattern += &regex_lite::escape(rest);
        pattern += if query_variables.is_empty() { "$" } else { r"(?:\?(.*))?$" };
        let pattern = Regex::new(&pattern).map_err(|why| invalid(&why.to_string()))?;
        Ok(UriTemplate { pattern, path_variables, query_variables })
    }

    /// The names of the variables.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.path_variables.iter().chain(&self.query_variables).map(String::as_str)
    }

    /// The percent-decoded values in `uri`, if it fits the template.
    pub fn matches(&self, uri: &str) -> Option<Vec<(String, String)>> {
        if uri.len() > MAX_URI_BYTES {
            return None;
        }
        let captures = self.pattern.captures(uri)?;
        let mut found = captures.iter().skip(1).flatten().map(|value| value.as_str());
        let mut values: Vec<_> = self.path_variables.iter().map(String::as_str).zip(&mut found).collect();
        for pair in found.flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if !self.query_variables.iter().any(|known| known == name) || values.iter().any(|(seen, _)| *seen == name) {
                return None;
            }
            values.push((name, value));
        }
        let decode = |value| percent_decode_str(value).decode_utf8().ok().map(String::from);
        values.into_iter().map(|(name, value)| Some((name.to_owned(), decode(value)?))).collect()
    }

    /// Percent-encodes a value, so that it stays within one `{name}`.
    pub fn encode(value: &str) -> String {
        utf8_percent_encode(value, RESERVED).to_string()
    }
}
