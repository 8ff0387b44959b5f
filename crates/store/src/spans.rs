//! Finds the records of a period without reading all others.
//!
//! An index on the time would cost every commit another page. Ids grow with time, but not strictly: a clock can be set
//! back, and a slow call is recorded late. So each full block of ids has its earliest and latest time noted, once.

use std::ops::Range;

use foldhash::HashMap;
use mcp_ferrule::Error;

use crate::{Row, Store};

pub(crate) const BLOCK_RECORDS: i64 = 4096;

/// A block of records.
pub(crate) struct Span {
    pub ids: Range<i64>,
    /// No record in the block is earlier than this, or later than the next.
    pub first_ms: i64,
    pub last_ms: i64,
}

fn ids_of(block: i64) -> Range<i64> {
    block * BLOCK_RECORDS..(block + 1) * BLOCK_RECORDS
}

impl Store {
    /// Every block, oldest first. The newest is still being filled, and so may have any time.
    pub(crate) async fn spans(&self) -> Result<Vec<Span>, Error> {
        let ids = self.record_ids().await?;
        let known = self.read("SELECT block, first, last FROM spans", []).await?;
        let known: HashMap<_, _> =
            known.all(|row| Ok((row.number()?, (row.number()?, row.number()?))))?.into_iter().collect();
        let (oldest, newest) = (ids.start() / BLOCK_RECORDS, ids.end() / BLOCK_RECORDS);
        let mut spans = Vec::new();
        for block in oldest..newest {
            let (first_ms, last_ms) = match known.get(&block) {
                Some(times) => *times,
                None => self.measure(block).await?,
            };
            spans.push(Span { ids: ids_of(block), first_ms, last_ms });
        }
        spans.push(Span { ids: ids_of(newest), first_ms: i64::MIN, last_ms: i64::MAX });
        Ok(spans)
    }

    /// Works out and notes the times of a block that gets no more records.
    pub(crate) async fn measure(&self, block: i64) -> Result<(i64, i64), Error> {
        let (sql, ids) = ("SELECT min(time), max(time) FROM audit WHERE id >= ?1 AND id < ?2", ids_of(block));
        let times = self.read(sql, [ids.start.into(), ids.end.into()]).await?;
        let times = times.one(|row| Ok(row.optional(Row::number)?.zip(row.optional(Row::number)?)))?;
        let (first, last) = times.unwrap_or((i64::MAX, i64::MIN));
        // It is only a cache, so a full disk must not keep the record from being read.
        let note = "INSERT INTO spans VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        let _ = self.write(note, [block.into(), first.into(), last.into()]).await;
        Ok((first, last))
    }

    /// An id after which all records from `since_ms` on come.
    pub async fn id_before(&self, since_ms: i64) -> Result<i64, Error> {
        if since_ms <= 0 {
            return Ok(0);
        }
        let spans = self.spans().await?;
        Ok(spans.iter().find(|span| span.last_ms >= since_ms).map_or(0, |span| span.ids.start - 1))
    }
}
