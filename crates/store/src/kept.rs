//! Results that were too large to show.

use std::ops::Range;

use mcp_ferrule::Error;
use rusqlite::types::Value;

use crate::{Row, Store, now_ms, text};

const PART_BYTES: usize = 128 << 10;

/// What is known of a kept result.
#[derive(Clone, Debug)]
pub struct Kept {
    /// What it is read by.
    pub id: String,
    /// The only caller who may read it.
    pub owner: String,
    /// When it lapses.
    pub expires_ms: i64,
    /// Where it is from, in a form that is the gateway's to choose.
    pub origin: String,
}

impl Store {
    /// Keeps `bytes`, and deletes the owner's oldest other results until all fit in `quota`.
    pub async fn keep(&self, kept: &Kept, bytes: &[u8], quota: i64) -> Result<(), Error> {
        // The first part goes last: a result is there once that part is, and is then whole.
        let insert =
            "INSERT INTO kept VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id, part) DO UPDATE SET expires = ?4";
        let mut writes = Vec::new();
        for (part, chunk) in bytes.chunks(PART_BYTES).enumerate().rev() {
            let [part, expires, size] = [part as i64, kept.expires_ms, bytes.len() as i64].map(Value::from);
            let values =
                [text(&kept.id), part, text(&kept.owner), expires, size, text(&kept.origin), chunk.to_vec().into()];
            writes.push(self.write(insert, values));
        }
        for write in writes {
            write.await?;
        }
        let sql = "DELETE FROM kept WHERE id <> ?1 AND id IN (
                     SELECT id FROM (
                       SELECT id, expires, owner, sum(size) OVER (PARTITION BY owner ORDER BY id <> ?1, expires DESC, id) AS total
                       FROM kept WHERE part = 0) AS totals
                     WHERE expires <= ?2 OR (owner = ?3 AND total > ?4))";
        self.write(sql, [text(&kept.id), now_ms().into(), text(&kept.owner), quota.into()]).await.map(drop)
    }

    /// A result's origin, its size, and as much of `range` as it has. Someone else's is not there.
    pub async fn read_kept(
        &self,
        id: &str,
        owner: &str,
        range: Range<usize>,
    ) -> Result<Option<(String, usize, Vec<u8>)>, Error> {
        let sql = "SELECT origin, size, CASE WHEN part >= ?4 THEN bytes END FROM kept
                   WHERE id = ?1 AND owner = ?2 AND expires > ?3 AND (part = 0 OR part BETWEEN ?4 AND ?5)
                     AND EXISTS (SELECT 1 FROM kept WHERE id = ?1 AND part = 0)
                   ORDER BY part";
        let [first, last] = [range.start, range.end].map(|place| Value::from((place / PART_BYTES) as i64));
        let parts = self.read(sql, [text(id), text(owner), now_ms().into(), first, last]).await?;
        let read =
            |row: &mut Row| Ok((row.text()?, row.number()? as usize, row.optional(Row::bytes)?.unwrap_or_default()));
        let mut parts = parts.all(read)?.into_iter();
        let Some((origin, size, mut bytes)) = parts.next() else { return Ok(None) };
        bytes.reserve(range.end.min(size).saturating_sub(range.start).saturating_sub(bytes.len()));
        parts.for_each(|(_, _, more)| bytes.extend(more));
        bytes.drain(..(range.start % PART_BYTES).min(bytes.len()));
        bytes.truncate(range.len());
        // A part can be missing if the disk filled up while it was written.
        Ok((bytes.len() == range.end.min(size).saturating_sub(range.start)).then_some((origin, size, bytes)))
    }
}
