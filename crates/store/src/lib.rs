//! What the gateway must not forget: the audit record, approvals, standing rules, pins, tasks and kept results.
//!
//! It is a SQLite file or a PostgreSQL schema, and several processes can share one. Every change becomes visible with a
//! single statement, and so is atomic.

mod approvals;
mod audit;
mod callers;
mod engine;
mod kept;
mod pins;
mod rows;
mod rules;
mod spans;
mod stats;
mod tasks;
mod upkeep;
mod vectors;
mod words;

use std::{path::Path, time::SystemTime};

use mcp_ferrule::{Error, digest, random_id};
use mcp_ferrule_dburl::Address;
use rusqlite::types::Value;

pub use crate::{
    approvals::Approval,
    audit::{Call, Ending, Filter, Record},
    callers::{Exposure, Reader},
    kept::Kept,
    pins::Pin,
    rules::{Rule, Subject},
    stats::{ErrorCount, Figures, Stats},
    words::{ApprovalState, Decision, Outcome},
};
use crate::{
    engine::{Effect, Job, Worker, postgres::Postgres, sqlite::Sqlite},
    rows::{Done, Row},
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
    pub fn postgres(address: Address) -> Self {
        Store { worker: Worker::start(Postgres::new(address)), is_shared: true }
    }

    /// Whether replicas may be serving the same callers from it.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// The random secret called `name`, which is the same for all who share the store.
    pub async fn secret(&self, name: &str) -> Result<String, Error> {
        let sql = "INSERT INTO secrets VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = secrets.value RETURNING value";
        self.write(sql, [text(name), (random_id() + &random_id()).into()]).await?.one(Row::text)
    }

    /// Succeeds if a call could be recorded now.
    pub async fn check(&self) -> Result<(), Error> {
        // A statement that changes nothing would succeed on a full disk too.
        let sql = "INSERT INTO secrets VALUES ('write check', ?1) ON CONFLICT (name) DO UPDATE SET value = ?1";
        self.write(sql, [random_id().into()]).await?;
        self.worker.chore(|engine| engine.check_room()).await
    }

    /// Waits until all that was sent before has been written. A store that was never used stays unopened.
    pub async fn flush(&self) {
        let _ = self.worker.chore(|_| Ok(())).await;
    }

    /// [`Store::flush`], after which a copy of SQLite's one file has everything. A later use opens the store again.
    pub async fn close(&self) -> Result<(), Error> {
        self.worker.chore(|engine| engine.close()).await
    }

    /// Connects in the background, so that the first use need not wait for that.
    pub fn connect_early(&self) {
        drop(self.read("SELECT 1 FROM pins LIMIT 0", []));
    }

    /// Runs a statement that changes nothing.
    fn read<const N: usize>(
        &self,
        sql: &'static str,
        values: [Value; N],
    ) -> impl Future<Output = Result<Done, Error>> + use<N> {
        self.worker.run(Job { sql, effect: Effect::Read, values: values.into() })
    }

    /// The statement is queued at once, and runs even if the future is dropped.
    fn write<const N: usize>(
        &self,
        sql: &'static str,
        values: [Value; N],
    ) -> impl Future<Output = Result<Done, Error>> + use<N> {
        self.worker.run(Job { sql, effect: Effect::Write, values: values.into() })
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
