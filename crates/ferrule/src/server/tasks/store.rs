//! Where tasks are kept.

use std::collections::HashMap;

use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;

use crate::{Error, Json, util::since_epoch};

/// One task, as it is stored.
#[derive(Clone, Debug)]
pub struct TaskRecord {
    /// Its id.
    pub id: String,
    /// Starts at 0 and grows by one with each change.
    pub version: u64,
    /// When it may be deleted, in milliseconds since 1970.
    pub expires_at_ms: u64,
    /// All else. A store keeps it as it is.
    pub body: Json,
}

/// Storage for tasks. Servers that share one can answer for each other's tasks.
pub trait TaskStore: Send + Sync + 'static {
    /// The record with this id, if there is one.
    fn get<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<TaskRecord>, Error>>;

    /// Stores `record` if it is new (version 0) or the stored version is exactly one less. False if not.
    fn put(&self, record: TaskRecord) -> BoxFuture<'_, Result<bool, Error>>;
}

/// Keeps up to 10,000 tasks and 256 MiB of them in memory. Past that, new tasks are refused until old ones expire.
#[derive(Default)]
pub struct MemoryTaskStore(Mutex<Held>);

#[derive(Default)]
struct Held {
    records: HashMap<String, TaskRecord>,
    bytes: usize,
}

impl Held {
    fn is_full(&self) -> bool {
        self.records.len() >= 10_000 || self.bytes >= 256 << 20
    }

    fn put(&mut self, record: TaskRecord) -> Result<bool, Error> {
        if self.records.get(&record.id).map(|old| old.version) != record.version.checked_sub(1) {
            return Ok(false);
        }
        if record.version == 0 && (self.is_full() || self.records.len().is_multiple_of(64)) {
            let now = since_epoch().as_millis() as u64;
            self.records.retain(|_, record| record.expires_at_ms > now);
            self.bytes = self.records.values().map(|record| record.body.text().len()).sum();
            if self.is_full() {
                return Err(Error::internal("The server holds too many tasks; try again later"));
            }
        }
        self.bytes += record.body.text().len();
        self.bytes -= self.records.insert(record.id.clone(), record).map_or(0, |old| old.body.text().len());
        Ok(true)
    }
}

impl TaskStore for MemoryTaskStore {
    fn get<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<TaskRecord>, Error>> {
        Box::pin(ready(Ok(self.0.lock().records.get(id).cloned())))
    }

    fn put(&self, record: TaskRecord) -> BoxFuture<'_, Result<bool, Error>> {
        Box::pin(ready(self.0.lock().put(record)))
    }
}
