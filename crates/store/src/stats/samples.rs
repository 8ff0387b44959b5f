//! The few figures of each record that statistics need, packed in blocks. Reading a million records takes seconds, and
//! reading their samples a fraction of one.
//!
//! Blocks are a cache. One that is missing, or lacks records that were still open, is completed by whoever reads it.

use foldhash::HashMap;
use mcp_ferrule::{Error, Json, Method, serde_json};
use serde::{Deserialize, Serialize};

use crate::{Decision, Outcome, Row, Store, spans::BLOCK_RECORDS, text};

/// How many blocks are read with one statement.
const BLOCKS_AT_ONCE: i64 = 32;
const ERROR_CHARS: usize = 120;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Verdict {
    Success,
    /// With the place of its error among the texts.
    Failure(u32),
    /// By the guard or by a person, which is no fault of the tool.
    Refused,
    Cancelled,
    /// A round of a call that goes on in a later record.
    Interim,
}

/// One record. The texts are places in its block.
#[derive(Serialize, Deserialize)]
pub(super) struct Sample {
    offset: u16,
    pub time_ms: i64,
    pub tool: u32,
    pub caller: u32,
    /// The caller stands in where there is none.
    pub conversation: u32,
    pub verdict: Verdict,
    /// Only of a call that ran.
    pub duration_us: Option<u64>,
    pub tokens: u64,
    pub saved: u64,
}

impl Sample {
    /// The same, with each of its texts at the place that `places` has for it.
    pub fn placed(self, places: &[u32]) -> Self {
        let [tool, caller, conversation] = [self.tool, self.caller, self.conversation].map(|it| places[it as usize]);
        let verdict = match self.verdict {
            Verdict::Failure(error) => Verdict::Failure(places[error as usize]),
            other => other,
        };
        Sample { tool, caller, conversation, verdict, ..self }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Block {
    pub texts: Vec<String>,
    pub samples: Vec<Sample>,
}

/// The first line of the message in the start of a failed result.
fn error_in(result: &str) -> String {
    let after = |key| result.split_once(key).map(|(_, rest)| rest.trim_start().trim_start_matches(':').trim_start());
    let quoted = if result.starts_with(r#"{"error""#) { after(r#""message""#) } else { after(r#""text":"#) };
    // The cut may have gone through the string, or through an escape in it.
    let read = |text: &str| String::deserialize(&mut serde_json::Deserializer::from_str(text)).ok();
    let closed = |text: &str| (0..12).find_map(|cut| read(&format!("{}\"", text.get(..text.len().checked_sub(cut)?)?)));
    let message = quoted.and_then(closed).unwrap_or_default();
    let line = message.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or("(no message)");
    line.chars().take(ERROR_CHARS).collect()
}

impl Block {
    /// Returns how many rows there were.
    fn add(&mut self, rows: crate::Done) -> Result<usize, Error> {
        let mut places: HashMap<String, u32> = std::mem::take(&mut self.texts).into_iter().zip(0..).collect();
        let mut place = |text: String| {
            let next = places.len() as u32;
            *places.entry(text).or_insert(next)
        };
        let read = |row: &mut Row| {
            let (id, time_ms, caller) = (row.number()?, row.number()?, row.text()?);
            let (conversation, method, tool) = (row.optional(Row::text)?, Method::from(&*row.text()?), row.text()?);
            let (decision, outcome) = (row.parsed()?, row.parsed()?);
            let (duration_us, tokens, saved) = (row.number()? as u64, row.number()? as u64, row.number()? as u64);
            // Callers can see their own figures, and to them a denied tool is an unknown one.
            let decision = if decision == Decision::Denied { Decision::UnknownTool } else { decision };
            let is_mistake =
                matches!(decision, Decision::UnknownTool | Decision::Malformed | Decision::ServerUnavailable);
            let verdict = match outcome {
                Outcome::Ok => Verdict::Success,
                Outcome::Failed | Outcome::Error => {
                    Verdict::Failure(place(error_in(&row.optional(Row::text)?.unwrap_or_default())))
                }
                Outcome::Refused if is_mistake => Verdict::Failure(place(decision.to_string())),
                Outcome::Refused => Verdict::Refused,
                Outcome::Cancelled => Verdict::Cancelled,
                Outcome::Started | Outcome::Asked | Outcome::Task => Verdict::Interim,
            };
            let has_run = matches!(outcome, Outcome::Ok | Outcome::Failed | Outcome::Error);
            // Names that callers make up, and URIs, would give rows without end.
            let tool = match (&method, decision) {
                (_, Decision::InvalidState | Decision::NoAccess | Decision::RateLimit) => format!("({decision})"),
                _ if is_mistake => format!("({decision})"),
                (Method::CallTool | Method::GetTask, _) => tool,
                _ => method.to_string(),
            };
            let caller = place(caller);
            Ok(Sample {
                offset: (id % BLOCK_RECORDS) as u16,
                time_ms,
                tool: place(tool),
                caller,
                conversation: conversation.map_or(caller, &mut place),
                verdict,
                duration_us: has_run.then_some(duration_us),
                tokens,
                saved,
            })
        };
        let added = rows.all(read)?;
        let count = added.len();
        self.samples.extend(added);
        self.texts = vec![String::new(); places.len()];
        places.into_iter().for_each(|(text, place)| self.texts[place as usize] = text);
        Ok(count)
    }
}

impl Store {
    /// Called with each new record's id. Now and then it packs the block before, whose calls will have ended.
    pub(crate) fn sample_behind(self, id: i64) {
        if id % BLOCK_RECORDS == BLOCK_RECORDS / 2 && id > BLOCK_RECORDS {
            let block = id / BLOCK_RECORDS - 1;
            tokio::spawn(
                async move { tokio::join!(self.complete(block, Block::default(), true), self.measure(block)) },
            );
        }
    }

    /// Hands over each block that may have records from `since_ms` on.
    pub(super) async fn each_block(&self, since_ms: i64, mut take: impl FnMut(Block)) -> Result<(), Error> {
        let ids = self.record_ids().await?;
        let (first, last) = (ids.start() / BLOCK_RECORDS, ids.end() / BLOCK_RECORDS);
        for start in (first..=last).step_by(BLOCKS_AT_ONCE as usize) {
            let end = last.min(start + BLOCKS_AT_ONCE - 1);
            let sql = "SELECT block, CASE WHEN last >= ?3 THEN bytes END FROM samples WHERE block BETWEEN ?1 AND ?2";
            let stored = self.read(sql, [start.into(), end.into(), since_ms.into()]).await?;
            let mut stored: HashMap<_, _> =
                stored.all(|row| Ok((row.number()?, row.optional(Row::bytes)?)))?.into_iter().collect();
            for number in start..=end {
                let block = match stored.remove(&number) {
                    Some(None) => continue,
                    bytes => bytes.flatten().and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default(),
                };
                take(self.complete(number, block, number < last).await?);
                // In a server, calls must not wait for all of this.
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn complete(&self, number: i64, mut block: Block, is_worth_keeping: bool) -> Result<Block, Error> {
        macro_rules! select {
            ($condition:literal) => {
                concat!(
                    "SELECT id, time, caller, conversation, method, substr(tool, 1, 200), decision, outcome, duration_us, tokens,
                            saved, CASE WHEN outcome IN ('failed', 'error') THEN substr(result, 1, 600) END
                     FROM audit WHERE outcome <> 'started' AND time >= 0 AND ",
                    $condition
                )
            };
        }
        let start = number * BLOCK_RECORDS;
        let rows = match block.samples.len() as i64 {
            BLOCK_RECORDS => return Ok(block),
            0 => self.read(select!("id >= ?1 AND id < ?2"), [start.into(), (start + BLOCK_RECORDS).into()]).await?,
            _ => {
                let mut is_known = vec![false; BLOCK_RECORDS as usize];
                block.samples.iter().for_each(|sample| is_known[usize::from(sample.offset)] = true);
                let missing: Vec<_> = (start..).zip(is_known).filter(|(_, it)| !it).map(|(id, _)| id).collect();
                let sql = select!("id IN (SELECT CAST(value AS BIGINT) FROM json_each(?1))");
                self.read(sql, [text(Json::of(&missing).text())]).await?
            }
        };
        if block.add(rows)? > 0 && is_worth_keeping {
            let times = || block.samples.iter().map(|sample| sample.time_ms);
            let bytes = postcard::to_stdvec(&block).map_err(|why| Error::internal(why.to_string()))?;
            // The condition keeps out a block whose records were pruned while it was made.
            let sql = "INSERT INTO samples SELECT ?1, ?2, ?3, ?4
                       WHERE EXISTS (SELECT 1 FROM audit WHERE id >= ?5 AND id < ?6 AND time = ?2)
                       ON CONFLICT (block) DO UPDATE SET first = ?2, last = ?3, bytes = ?4";
            let [number, first, last, start, end] =
                [number, times().min().unwrap_or(0), times().max().unwrap_or(0), start, start + BLOCK_RECORDS]
                    .map(Into::into);
            self.write(sql, [number, first, last, bytes.into(), start, end]).await?;
        }
        Ok(block)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_found_wherever_the_result_was_cut() {
        let whole =
            r#"{"content":[{"type":"text","text":"\nNo \"such\" t\u00e9a\nTry \ud83c\udf75 again"}],"isError":true}"#;
        for end in whole.find("Try").unwrap()..=whole.len() {
            assert_eq!(error_in(&whole[..end]), "No \"such\" téa", "{end}");
        }
        assert_eq!(error_in(r#"{"error":{"code":1,"message":"Gone"}}"#), "Gone");
        assert_eq!(error_in("{}"), "(no message)");
    }
}
