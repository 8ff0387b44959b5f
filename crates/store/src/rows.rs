//! What a statement gives. A value of another type than expected is an error, and never a default.

use std::str::FromStr;

use mcp_ferrule::Error;
use rusqlite::types::Value;

#[derive(Clone, Default)]
pub(crate) struct Done {
    pub rows: Vec<Vec<Value>>,
    /// How many rows a write has changed.
    pub changes: u64,
    /// Of the row that an [`Effect::Insert`](crate::engine::Effect::Insert) has added.
    pub new_id: i64,
}

impl Done {
    pub fn all<T>(self, mut read: impl FnMut(&mut Row) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        self.rows.into_iter().map(|row| read(&mut Row(row.into_iter()))).collect()
    }

    pub fn first<T>(self, read: impl FnOnce(&mut Row) -> Result<T, Error>) -> Result<Option<T>, Error> {
        self.rows.into_iter().next().map(|row| read(&mut Row(row.into_iter()))).transpose()
    }

    pub fn one<T>(self, read: impl FnOnce(&mut Row) -> Result<T, Error>) -> Result<T, Error> {
        self.first(read)?.ok_or_else(|| damaged("no row", "one"))
    }
}

pub(crate) fn damaged(found: impl std::fmt::Display, expected: &str) -> Error {
    Error::internal(format!(
        "The store gave {found} where {expected} is expected; was it changed by another program? Restore it from a backup"
    ))
}

/// Names only the type, as the value may be private.
fn unexpected(found: Option<Value>, expected: &str) -> Error {
    match found {
        Some(value) => damaged(format!("a value of the type {}", value.data_type()), expected),
        None => damaged("too few columns", expected),
    }
}

/// The values of a row, taken from left to right.
pub(crate) struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub fn text(&mut self) -> Result<String, Error> {
        match self.0.next() {
            Some(Value::Text(text)) => Ok(text),
            other => Err(unexpected(other, "text")),
        }
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>, Error> {
        match self.0.next() {
            Some(Value::Blob(bytes)) => Ok(bytes),
            other => Err(unexpected(other, "binary data")),
        }
    }

    pub fn number(&mut self) -> Result<i64, Error> {
        match self.0.next() {
            Some(Value::Integer(number)) => Ok(number),
            other => Err(unexpected(other, "an integer")),
        }
    }

    pub fn parsed<T: FromStr<Err = Error>>(&mut self) -> Result<T, Error> {
        self.text()?.parse()
    }

    /// `None` for NULL, and otherwise what `read` makes of the value.
    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Row) -> Result<T, Error>) -> Result<Option<T>, Error> {
        if self.0.as_slice().first() == Some(&Value::Null) {
            self.0.next();
            return Ok(None);
        }
        read(self).map(Some)
    }
}
