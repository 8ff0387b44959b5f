//! An object opened one level deep.

use std::{borrow::Cow, collections::HashSet, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Json, text::write_string, write_list};
use crate::meta;

type Key = Cow<'static, str>;

/// The members of a JSON object, in order, with their values left as text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Object(Vec<(Key, Json)>);

/// Keys that nearly every message has are not allocated.
fn intern(key: &str) -> Key {
    Cow::Borrowed(match key {
        "name" => "name",
        "arguments" => "arguments",
        "content" => "content",
        "resultType" => "resultType",
        "_meta" => "_meta",
        meta::VERSION => meta::VERSION,
        meta::CLIENT_INFO => meta::CLIENT_INFO,
        meta::CAPABILITIES => meta::CAPABILITIES,
        meta::SERVER_INFO => meta::SERVER_INFO,
        _ => return Cow::Owned(key.to_owned()),
    })
}

impl Object {
    /// An object with no members.
    pub const fn new() -> Self {
        Object(Vec::new())
    }

    /// The members of a value that serialises as an object.
    ///
    /// # Panics
    /// If it serialises as anything else.
    pub fn of(value: &impl Serialize) -> Self {
        Json::of(value).members().expect("the value is an object")
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The value of `key`, if it is a string.
    pub fn get_str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    /// Sets `key`, in place if it is there already.
    #[inline]
    pub fn set(&mut self, key: impl Into<Key>, value: impl Into<Json>) {
        let key = key.into();
        match self.0.iter_mut().find(|(name, _)| *name == key) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((key, value.into())),
        }
    }

    /// Sets `key` unless it is there already.
    #[inline]
    pub fn set_default(&mut self, key: &'static str, value: Json) {
        if self.get(key).is_none() {
            self.0.push((key.into(), value));
        }
    }

    /// [`Object::set`], for chaining.
    #[must_use]
    pub fn with(mut self, key: impl Into<Key>, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    /// Takes `key` out.
    #[inline]
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(self.0.remove(index).1)
    }

    /// Changes the object under `key`. It is made if absent, and removed if it ends up empty.
    pub fn edit(&mut self, key: &'static str, change: impl FnOnce(&mut Object)) {
        let mut inner = self.get(key).and_then(Json::members).unwrap_or_default();
        change(&mut inner);
        if inner.is_empty() {
            self.remove(key);
        } else {
            self.set(key, inner);
        }
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.0.iter().map(|(key, value)| (key.as_ref(), value))
    }

    /// The object as text.
    pub fn to_json(&self) -> Json {
        let size = self.iter().map(|(key, value)| key.len() + value.text().len() + 4).sum::<usize>();
        Json::written(size + 1, |out| self.write(out))
    }

    /// Deserialises the object.
    pub fn decode<T: de::DeserializeOwned>(&self) -> serde_json::Result<T> {
        self.to_json().decode()
    }

    /// Appends the object's text to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        write_list(b"{}", self.iter(), out, |(key, value), out| {
            write_string(key, out);
            out.push(b':');
            value.write(out);
        });
    }

    /// Appends without looking for `key`; [`Object::repeated_key`] finds repeats afterwards.
    #[inline]
    pub(crate) fn push(&mut self, key: &str, value: Json) {
        self.0.push((intern(key), value));
    }

    pub(crate) fn repeated_key(&self) -> Option<&str> {
        let mut keys = self.iter().map(|(key, _)| key);
        if self.0.len() > 16 {
            let mut seen = HashSet::new();
            return keys.find(|key| !seen.insert(*key));
        }
        keys.enumerate().find(|&(at, key)| self.0[..at].iter().any(|(other, _)| other == key)).map(|(_, key)| key)
    }
}

/// The keys must be distinct.
impl<K: Into<Key>> FromIterator<(K, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (K, Json)>>(members: I) -> Self {
        Object(members.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl IntoIterator for Object {
    type Item = (Key, Json);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Json::deserialize(deserializer)?.members().ok_or_else(|| de::Error::custom("expected an object"))
    }
}
