//! Tasks that outlive the process.

use futures_util::future::BoxFuture;
use mcp_ferrule::{Error, Json, TaskRecord, TaskStore};

use crate::{Row, Store, now_ms, text};

impl TaskStore for Store {
    fn get<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<Option<TaskRecord>, Error>> {
        let read = |row: &mut Row| {
            let (version, expires_at_ms) = (row.number()? as u64, row.number()? as u64);
            Ok(TaskRecord { id: id.to_owned(), version, expires_at_ms, body: Json::from_text(row.text()?)? })
        };
        let found = self.read("SELECT version, expires, body FROM tasks WHERE id = ?1", [text(id)]);
        Box::pin(async move { found.await?.first(read) })
    }

    fn put(&self, record: TaskRecord) -> BoxFuture<'_, Result<bool, Error>> {
        let sql = if record.version == 0 {
            drop(self.write("DELETE FROM tasks WHERE expires <= ?1", [now_ms().into()]));
            "INSERT INTO tasks (id, version, expires, body) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING"
        } else {
            "UPDATE tasks SET version = ?2, expires = ?3, body = ?4 WHERE id = ?1 AND version = ?2 - 1"
        };
        let expires = i64::try_from(record.expires_at_ms).unwrap_or(i64::MAX);
        let written = self
            .write(sql, [record.id.into(), (record.version as i64).into(), expires.into(), text(record.body.text())]);
        Box::pin(async { Ok(written.await?.changes == 1) })
    }
}
