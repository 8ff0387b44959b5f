//! JSON kept as the text it arrived in, so that numbers and unknown fields pass through exactly.

mod object;
pub(crate) mod scan;
mod schema;
pub(crate) mod text;

use std::{borrow::Cow, fmt, ops::Range};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

pub use self::object::Object;
use self::scan::{Scanner, Syntax};
use crate::{Error, code};

/// The deepest nesting of arrays and objects that a message may have.
pub const MAX_DEPTH: usize = 128;

/// One JSON value as text: valid, on one line, and cheap to clone. Equality compares the text.
#[derive(Clone)]
pub struct Json(Storage);

/// Short values are copied: that is cheaper than counting references, and keeps no large message alive.
#[derive(Clone)]
enum Storage {
    Short(u8, [u8; SHORT]),
    Shared(Bytes),
}

const SHORT: usize = 46;

impl Json {
    /// `null`
    pub const NULL: Json = Json::literal("null");
    /// `true`
    pub const TRUE: Json = Json::literal("true");
    /// `{}`
    pub const EMPTY_OBJECT: Json = Json::literal("{}");

    /// Wraps a constant, which must be valid JSON on one line.
    pub const fn literal(text: &'static str) -> Self {
        Json::shared(Bytes::from_static(text.as_bytes()))
    }

    const fn shared(bytes: Bytes) -> Self {
        Json(Storage::Shared(bytes))
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Short(length, bytes) => &bytes[..usize::from(*length)],
            Storage::Shared(bytes) => bytes,
        }
    }

    /// Checks that `text` is one JSON value within [`MAX_DEPTH`].
    pub fn from_text(text: impl Into<Bytes>) -> Result<Self, Error> {
        let source = Source::new(text.into())?;
        let mut scanner = Scanner::new(source.text());
        let span = scanner.value().and_then(|span| scanner.end().map(|()| span)).map_err(not_json)?;
        if scanner.too_deep { Err(too_deep()) } else { Ok(source.json(span)) }
    }

    /// Serialises any value.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, Error> {
        let text = serde_json::to_vec(value).map_err(|why| Error::internal(format!("Cannot write JSON: {why}")))?;
        // A `RawValue` inside `value` may have brought line breaks along.
        Ok(Json::shared(on_one_line(text.into())))
    }

    /// Serialises a value whose `Serialize` cannot fail, as holds for every type in [`crate::model`].
    ///
    /// # Panics
    /// If it fails all the same, for example on a map whose keys are not strings.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        Self::encode(value).expect("the value has a JSON form")
    }

    /// A JSON string.
    pub fn string(text: &str) -> Self {
        Self::written(0, |out| text::write_string(text, out))
    }

    /// A JSON array.
    pub fn array<'a>(items: impl IntoIterator<Item = &'a Json>) -> Self {
        Self::written(64, |out| write_list(b"[]", items, out, |item, out| item.write(out)))
    }

    /// `write` must append valid JSON, which implies UTF-8.
    pub(crate) fn written(capacity: usize, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut out = Vec::with_capacity(capacity);
        write(&mut out);
        Json::shared(out.into())
    }

    /// The JSON text.
    pub fn text(&self) -> &str {
        #[allow(unsafe_code)]
        // SAFETY: every constructor stores UTF-8, and slices are cut at ASCII bytes. Checking again would
        // cost a pass over each large result whenever it is looked at.
        unsafe {
            std::str::from_utf8_unchecked(self.bytes())
        }
    }

    /// Appends the text to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.bytes());
    }

    /// Deserialises the value.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.text())
    }

    /// The decoded text, if this is a string.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        let inner = self.text().strip_prefix('"')?.strip_suffix('"')?;
        if inner.bytes().any(|byte| byte == b'\\') { self.decode().ok().map(Cow::Owned) } else { Some(inner.into()) }
    }

    /// This string with text before and after it, which takes no decoding. `None` if it is no string.
    pub fn surrounded(&self, before: &str, after: &str) -> Option<Json> {
        let inner = self.bytes().strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        Some(Self::written(inner.len() + 2 * (before.len() + after.len()), |out| {
            text::write_string(before, out);
            out.pop();
            out.extend_from_slice(inner);
            let joint = out.len();
            text::write_string(after, out);
            out.remove(joint);
        }))
    }

    /// Whether this is `null`.
    pub fn is_null(&self) -> bool {
        *self == Self::NULL
    }

    /// Whether this is an object.
    pub fn is_object(&self) -> bool {
        self.bytes().starts_with(b"{")
    }

    /// The members, if this is an object in which no key repeats.
    pub fn members(&self) -> Option<Object> {
        let mut object = Object::new();
        Scanner::new(self.text())
            .object(|scanner, key| scanner.value().map(|span| object.push(&key, self.slice(span))))
            .ok()?;
        object.repeated_key().is_none().then_some(object)
    }

    /// One member of an object.
    pub fn get(&self, key: &str) -> Option<Json> {
        self.members()?.remove(key)
    }

    /// The elements, if this is an array.
    pub fn items(&self) -> Option<Vec<Json>> {
        let mut items = Vec::new();
        Scanner::new(self.text()).array(|scanner| scanner.value().map(|span| items.push(self.slice(span)))).ok()?;
        Some(items)
    }

    /// The same value with sorted keys, plain escapes and no white space; numbers keep their digits.
    /// Two texts that mean the same give the same result. A repeated key is an error.
    pub fn canonical(&self) -> Result<Json, Error> {
        if self.is_object() {
            let repeated = || Error::invalid_params("An object repeats a key; give each key once");
            let mut members: Vec<_> = self.members().ok_or_else(repeated)?.into_iter().collect();
            members.sort_by(|a, b| a.0.cmp(&b.0));
            let members = members.into_iter().map(|(key, value)| Ok((key, value.canonical()?)));
            Ok(members.collect::<Result<Object, Error>>()?.to_json())
        } else if let Some(items) = self.items() {
            Ok(Json::array(&items.iter().map(Json::canonical).collect::<Result<Vec<_>, _>>()?))
        } else {
            Ok(self.as_str().map_or_else(|| self.clone(), |text| Json::string(&text)))
        }
    }

    #[inline]
    fn slice(&self, span: Range<usize>) -> Json {
        match &self.0 {
            Storage::Shared(bytes) if span.len() > SHORT => Json::shared(bytes.slice(span)),
            _ => {
                // What follows the value comes along, as a copy of fixed length is the quickest.
                let rest = &self.bytes()[span.start..];
                let short = rest.first_chunk().copied().unwrap_or_else(|| {
                    let mut short = [0; SHORT];
                    short[..rest.len()].copy_from_slice(rest);
                    short
                });
                Json(Storage::Short(span.len() as u8, short))
            }
        }
    }
}

/// UTF-8 on one line, not yet known to be JSON. Values are cut out of it once they have been scanned.
pub(crate) struct Source(Json);

impl Source {
    pub fn new(mut bytes: Bytes) -> Result<Self, Error> {
        if bytes.starts_with("\u{feff}".as_bytes()) {
            bytes = bytes.slice(3..);
        }
        let text = simdutf8::basic::from_utf8(&bytes)
            .map_err(|_| Error::new(code::PARSE_ERROR, "The message is not UTF-8; send JSON encoded as UTF-8"))?;
        if has_line_break(&bytes) {
            // Only in valid JSON is every line break mere white space.
            Scanner::new(text).value().map_err(not_json)?;
            bytes = on_one_line(bytes);
        }
        Ok(Source(Json::shared(bytes)))
    }

    pub fn text(&self) -> &str {
        self.0.text()
    }

    pub fn json(&self, span: Range<usize>) -> Json {
        self.0.slice(span)
    }
}

fn has_line_break(bytes: &[u8]) -> bool {
    memchr::memchr2(b'\n', b'\r', bytes).is_some()
}

fn on_one_line(json: Bytes) -> Bytes {
    if !has_line_break(&json) {
        return json;
    }
    json.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }).collect()
}

pub(crate) fn write_list<T>(
    [open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(*open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(*close);
}

pub(crate) fn not_json(Syntax(at): Syntax) -> Error {
    Error::new(code::PARSE_ERROR, format!("Not valid JSON at byte {at}"))
}

pub(crate) fn too_deep() -> Error {
    Error::invalid_request(format!("JSON is nested more than {MAX_DEPTH} levels deep; flatten it"))
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl Eq for Json {}

impl std::hash::Hash for Json {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.bytes().hash(state);
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Json::of(&value)
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Json::string(text)
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        object.to_json()
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.decode::<&RawValue>().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Json::from_text(String::from(text)).map_err(de::Error::custom)
    }
}
