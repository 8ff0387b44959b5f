//! Deletes what is old or has lapsed, in steps so small that other processes can record their calls in between.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use mcp_ferrule::Error;

use crate::{Row, Store, now_ms};

/// The most that one step deletes, unless a single record is larger. SQLite's log grows by about as much.
const STEP_BYTES: i64 = 1 << 20;
const STEP_RECORDS: i64 = 1000;

impl Store {
    /// Deletes the records from before `time_ms` and all that has lapsed, and says how many records there were.
    pub async fn prune(&self, time_ms: i64) -> Result<u64, Error> {
        self.worker.chore(|engine| engine.make_room()).await?;
        self.forget_lapsed().await?;
        let mut deleted = 0;
        for span in self.spans().await?.into_iter().filter(|span| span.first_ms < time_ms) {
            deleted += self.prune_block(span.ids, time_ms).await?;
        }
        // The newest row stays, blank, so that no id is used twice.
        let blank = "UPDATE audit SET time = -1, caller = '', conversation = NULL, client = NULL, method = '', server = '', tool = '',
                       decision = '', decided_by = '', outcome = '', duration_us = 0, tokens = 0, saved = 0, trace = NULL,
                       project = NULL, arguments = NULL, result = NULL
                     WHERE id = (SELECT max(id) FROM audit) AND time >= 0 AND time < ?1";
        deleted += self.write(blank, [time_ms.into()]).await?.changes;
        self.write("DELETE FROM samples WHERE first < ?1", [time_ms.into()]).await?;
        self.write("DELETE FROM spans WHERE first < ?1", [time_ms.into()]).await?;
        self.finish_step(Instant::now()).await?;
        Ok(deleted)
    }

    async fn prune_block(&self, mut ids: Range<i64>, time_ms: i64) -> Result<u64, Error> {
        let sizes = "SELECT id, coalesce(octet_length(arguments), 0) + coalesce(octet_length(result), 0) FROM audit
                     WHERE id >= ?1 AND id < ?2 AND time < ?3 AND id < (SELECT max(id) FROM audit) ORDER BY id LIMIT ?4";
        let delete = "DELETE FROM audit WHERE id BETWEEN ?1 AND ?2 AND time < ?3 RETURNING time";
        let mut deleted = 0;
        loop {
            let found =
                self.read(sizes, [ids.start.into(), ids.end.into(), time_ms.into(), STEP_RECORDS.into()]).await?;
            let found = found.all(|row| Ok((row.number()?, row.number()?)))?;
            let mut bytes = 0;
            let fills_step = |(_, size): &&(i64, i64)| {
                bytes += size;
                bytes >= STEP_BYTES
            };
            let Some(&(last, _)) = found.iter().find(fills_step).or(found.last()) else { return Ok(deleted) };
            let started = Instant::now();
            let times = self.write(delete, [ids.start.into(), last.into(), time_ms.into()]).await?.all(Row::number)?;
            deleted += times.iter().filter(|time| **time >= 0).count() as u64;
            self.finish_step(started).await?;
            ids.start = last + 1;
        }
    }

    /// Deletes the kept results, tasks, approvals and facts about callers that have lapsed.
    pub async fn forget_lapsed(&self) -> Result<(), Error> {
        let kept = "DELETE FROM kept WHERE id IN (SELECT id FROM kept WHERE part = 0 AND expires <= ?1 LIMIT 8)";
        loop {
            let started = Instant::now();
            if self.write(kept, [now_ms().into()]).await?.changes == 0 {
                break;
            }
            self.finish_step(started).await?;
        }
        for sql in [
            // The first part is written last, and so is missing where a process died on the way.
            "DELETE FROM kept WHERE id IN (SELECT id FROM kept GROUP BY id HAVING min(part) > 0) AND expires <= ?1",
            "DELETE FROM tasks WHERE expires <= ?1",
            "DELETE FROM approvals WHERE expires <= ?1",
            "DELETE FROM exposures WHERE expires <= ?1",
            "DELETE FROM links WHERE expires <= ?1",
            "DELETE FROM rates WHERE whole_at < ?1 * 1000",
        ] {
            self.write(sql, [now_ms().into()]).await?;
        }
        Ok(())
    }

    /// Hands the space that was freed back to the system, and leaves other writers their turn.
    async fn finish_step(&self, mut started: Instant) -> Result<(), Error> {
        loop {
            let has_more = self.worker.chore(|engine| engine.return_free_space()).await?;
            tokio::time::sleep((started.elapsed() / 4).min(Duration::from_millis(50))).await;
            if !has_more {
                return Ok(());
            }
            started = Instant::now();
        }
    }

    /// Rewrites a SQLite file from before it could shrink by itself, so that it does from now on. False if it is too
    /// large for that while other processes use it.
    pub async fn compact(&self) -> Result<bool, Error> {
        self.worker.chore(|engine| engine.compact()).await
    }
}
