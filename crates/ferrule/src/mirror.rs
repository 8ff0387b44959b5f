//! Values that Streamable HTTP repeats in headers, so that proxies can route without reading the body.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{Context, Error, Json, code, excerpt};

pub(crate) const ANNOTATION: &str = "x-mcp-header";
pub(crate) const PARAM_PREFIX: &str = "mcp-param-";
#[cfg(any(feature = "http-client", feature = "http-server"))]
pub(crate) mod header {
    use http::HeaderName;

    pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
    pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
    pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
    pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
    pub const LAST_EVENT: HeaderName = HeaderName::from_static("last-event-id");
}

const ENCODED: (&str, &str) = ("=?base64?", "?=");

/// `text` as a header value: as it is where that is safe, otherwise in Base64.
#[cfg(feature = "http-client")]
pub(crate) fn encode(text: &str) -> Cow<'_, str> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text;
    if is_plain && encoded_part(text).is_none() {
        text.into()
    } else {
        format!("{}{}{}", ENCODED.0, BASE64_STANDARD.encode(text), ENCODED.1).into()
    }
}

/// The text that a header value stands for, unless it is malformed.
pub(crate) fn decode(value: &str) -> Option<Cow<'_, str>> {
    match encoded_part(value) {
        Some(part) => String::from_utf8(BASE64_STANDARD.decode(part).ok()?).ok().map(Cow::Owned),
        None => value.is_ascii().then_some(value.into()),
    }
}

fn encoded_part(value: &str) -> Option<&str> {
    value.strip_prefix(ENCODED.0)?.strip_suffix(ENCODED.1)
}

pub(crate) fn mismatch(header: &str, expected: Option<&str>) -> Error {
    let message = match expected {
        Some(value) => {
            format!("The header {header} must be given once and match the body, which has {}", excerpt(value))
        }
        None => format!("The header {header} must be left out, as the body has no value for it"),
    };
    Error::new(code::HEADER_MISMATCH, message)
}

/// The arguments of one tool that are mirrored: the lower-case header name, and the path to the value.
#[derive(Clone, Default)]
pub(crate) struct Mirrors(Vec<(String, Vec<String>)>);

impl Mirrors {
    /// Reads the annotations of an input schema. The error says which rule one of them breaks.
    pub fn of(schema: &Value) -> Result<Self, String> {
        let mut mirrors = Mirrors::default();
        mirrors.collect(schema, Some(&[]))?;
        Ok(mirrors)
    }

    /// `path` is `None` below any keyword other than `properties`.
    fn collect(&mut self, schema: &Value, path: Option<&[String]>) -> Result<(), String> {
        for item in schema.as_array().into_iter().flatten() {
            self.collect(item, None)?;
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                ANNOTATION => self.add(value, schema, path)?,
                "properties" => {
                    for (name, property) in value.as_object().into_iter().flatten() {
                        self.collect(
                            property,
                            path.map(|path| [path, std::slice::from_ref(name)].concat()).as_deref(),
                        )?;
                    }
                }
                "default" | "const" | "enum" | "examples" => {}
                _ => self.collect(value, None)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &Value, schema: &Value, path: Option<&[String]>) -> Result<(), String> {
        let invalid = |why| Err(format!("{ANNOTATION} {} {why}", excerpt(&name.to_string())));
        let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        let Some(token) = name.as_str().filter(|name| !name.is_empty() && name.chars().all(is_token)) else {
            return invalid("is no valid header name");
        };
        let Some(path) = path.filter(|path| !path.is_empty()) else {
            return invalid("must be on a property that is reached through `properties` alone");
        };
        let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let is_primitive = |kind: &Value| matches!(kind.as_str(), Some("string" | "integer" | "boolean"));
        if !types.iter().any(is_primitive) || !types.iter().all(|kind| is_primitive(kind) || kind == "null") {
            return invalid("must be on a string, an integer or a boolean");
        }
        let header = format!("{PARAM_PREFIX}{}", token.to_ascii_lowercase());
        if self.0.iter().any(|(known, _)| *known == header) {
            return invalid("is used twice");
        }
        self.0.push((header, path.to_vec()));
        Ok(())
    }

    /// Each header, with the value that `arguments` has for it.
    fn values<'a>(&'a self, arguments: &'a Json) -> impl Iterator<Item = (&'a str, Option<Json>)> {
        self.0.iter().map(|(header, path)| {
            let value = path.iter().try_fold(arguments.clone(), |json, key| json.get(key));
            (header.as_str(), value.filter(|value| !value.is_null()))
        })
    }

    /// The headers to send with `arguments`.
    #[cfg(feature = "http-client")]
    pub fn headers(&self, arguments: &Json) -> Vec<(String, String)> {
        let header =
            |(name, value): (&str, Option<Json>)| Some((name.to_owned(), encode(&text_of(&value?)).into_owned()));
        self.values(arguments).filter_map(header).collect()
    }

    /// Refuses a call whose headers disagree with `arguments`, if it came over a transport that has them.
    pub fn check(&self, arguments: &Json, cx: &Context) -> Result<(), Error> {
        let Some(headers) = &cx.info().param_headers else { return Ok(()) };
        // No value is found in an object that repeats a key, although a handler may find one there.
        if self.values(arguments).any(|(_, value)| value.is_none()) {
            arguments.canonical()?;
        }
        for (name, value) in self.values(arguments) {
            let mut sent = headers.iter().filter(|(known, _)| known == name).map(|(_, value)| decode(value));
            let agrees = match (sent.next(), sent.next(), &value) {
                (None, _, None) => true,
                (Some(Some(sent)), None, Some(value)) => {
                    let as_number =
                        |text: &str| text.parse::<f64>().ok().filter(|number| number.abs() < 2_f64.powi(53));
                    sent == text_of(value) || as_number(value.text()).is_some_and(|own| Some(own) == as_number(&sent))
                }
                _ => false,
            };
            if !agrees {
                return Err(mismatch(name, value.as_ref().map(Json::text)));
            }
        }
        Ok(())
    }
}

fn text_of(value: &Json) -> Cow<'_, str> {
    value.as_str().unwrap_or(value.text().into())
}
