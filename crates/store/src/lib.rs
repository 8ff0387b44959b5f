//! What the gateway must not forget: the audit record, approvals, standing rules, pins, tasks and kept results.
//!
//! It is a SQLite file or a PostgreSQL schema, and several processes can share one. Every change becomes visible with a single statement, and so is atomic.

mod approvals;
mod audit;
mod callers;
mod engine;
mod kept;
mod pins;
mod stats;
mod tasks;
mod vectors;

use std::{path::Path, time::SystemTime};

use mcp_ferrule::{Error, digest, random_id};
use mcp_ferrule_db::PostgresServer;
use rusqlite::types::Value;

use crate::engine::{Worker, postgres::Postgres, sqlite::Sqlite};

pub use crate::{
    approvals::{Approval, ApprovalState, Rule},
    audit::{Call, Ending, Filter, Record},
    kept::Kept,
    pins::Pin,
    stats::{ErrorCount, Figures, Stats},
};

/// A handle to the store. Clones share one connection.
#[derive(Clone)]
pub struct Store {
    worker: Worker,
    is_shared: bool,
}

impl Store {
    /// The store in `folder`. It is made, readable by its owner alone, when it is first used.
    pub fn open(folder: &Path) -> Self {
        Store { worker: Worker::start(Sqlite::new(folder.join("ferrule.db"))), is_shared: false }
    }

    /// The store in a PostgreSQL database. Its schema is made when it is first used.
    pub fn postgres(server: PostgresServer) -> Self {
        Store { worker: Worker::start(Postgres::new(server)), is_shared: true }
    }

    /// Whether replicas may be serving the same callers from it.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// The random secret called `name`, which is the same for all who share the store.
    pub async fn secret(&self, name: &str) -> Result<String, Error> {
        let sql = "INSERT INTO secrets VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = secrets.value RETURNING value";
        Ok(self.run(sql, [text(name), (random_id() + &random_id()).into()]).await?.all(Row::text).concat())
    }

    /// Succeeds if the store can be opened and written.
    pub async fn check(&self) -> Result<(), Error> {
        self.run("DELETE FROM tasks WHERE id = ''", []).await.map(drop)
    }

    /// Waits until all that was sent before has been written. A store that was never used stays unopened.
    pub async fn flush(&self) {
        let _ = self.run(engine::NOTHING, []).await;
    }

    /// The statement is queued at once, and runs even if the future is dropped.
    fn run<const N: usize>(
        &self,
        sql: &'static str,
        values: [Value; N],
    ) -> impl Future<Output = Result<Done, Error>> + use<N> {
        self.worker.run(sql, values.into())
    }
}

/// What a statement gave.
struct Done {
    rows: Vec<Vec<Value>>,
    changes: u64,
    last_id: i64,
}

/// The values of a row, taken from left to right.
struct Row(std::vec::IntoIter<Value>);

impl Row {
    fn maybe_text(&mut self) -> Option<String> {
        if let Some(Value::Text(text)) = self.0.next() { Some(text) } else { None }
    }

    fn text(&mut self) -> String {
        self.maybe_text().unwrap_or_default()
    }

    fn bytes(&mut self) -> Vec<u8> {
        if let Some(Value::Blob(bytes)) = self.0.next() { bytes } else { Vec::new() }
    }

    fn number(&mut self) -> i64 {
        if let Some(Value::Integer(number)) = self.0.next() { number } else { 0 }
    }
}

impl Done {
    fn all<T>(self, mut read: impl FnMut(&mut Row) -> T) -> Vec<T> {
        self.rows.into_iter().map(|row| read(&mut Row(row.into_iter()))).collect()
    }
}

fn text(text: &str) -> Value {
    Value::Text(text.to_owned())
}

/// An id of letters and digits that depends only on `parts`, and so can be typed or be part of a name.
pub fn short_digest<'a>(parts: impl IntoIterator<Item = &'a str>, length: usize) -> String {
    digest(parts).chars().filter(char::is_ascii_alphanumeric).take(length).collect()
}

/// The time as the store writes it: milliseconds since 1970.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}
