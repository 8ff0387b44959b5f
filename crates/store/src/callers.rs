//! What is known of a caller from one call to the next: their allowance of calls, what they have read, the links that
//! they were given, and the tokens that they were spared.

use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use mcp_ferrule::{Error, digest};

use crate::{
    Row, Store,
    engine::{Effect, Job},
    now_ms, text,
};

const MINUTE_US: i64 = 60_000_000;
/// How far the clocks of replicas may differ before one of them counts as set back.
const CLOCK_SLACK_US: i64 = 2_000_000;

/// Whose memory a private read goes into.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reader {
    /// Who it was for.
    pub caller: String,
    /// Which of their programs made it. An empty name could be any of them.
    pub client: String,
}

/// A private source that was read, or a person's agreement that its data may go somewhere.
#[derive(Clone, Debug, PartialEq)]
pub struct Exposure {
    /// The identity of the source.
    pub source: String,
    /// What the source is called.
    pub name: String,
    /// The identity of the server that was agreed to; `None` for the read itself.
    pub destination: Option<String>,
}

impl Store {
    /// Counts a call against the allowance `key`, of which a minute's calls may be used at once. If there is none left,
    /// this gives the time to wait.
    pub async fn count_call(&self, key: &str, calls_per_minute: u32) -> Result<Option<Duration>, Error> {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64);
        let step = MINUTE_US / i64::from(calls_per_minute.max(1));
        let latest = now + MINUTE_US - step;
        // An allowance is whole again within a minute. One that says otherwise is from before the clock was set back.
        let impossible = now + MINUTE_US + CLOCK_SLACK_US;
        let sql = "INSERT INTO rates VALUES (?1, ?2 + ?3) ON CONFLICT (key) DO UPDATE
                   SET whole_at = CASE WHEN rates.whole_at BETWEEN ?2 AND ?5 THEN rates.whole_at ELSE ?2 END + ?3
                   WHERE rates.whole_at <= ?4 OR rates.whole_at > ?5";
        if self.write(sql, [text(key), now.into(), step.into(), latest.into(), impossible.into()]).await?.changes == 1 {
            return Ok(None);
        }
        let whole_at = self.read("SELECT whole_at FROM rates WHERE key = ?1", [text(key)]).await?.first(Row::number)?;
        Ok(Some(Duration::from_micros((whole_at.unwrap_or(0) - latest).max(0) as u64)))
    }

    /// All that `reader` may have read, and what was agreed for them.
    pub async fn exposures(&self, reader: &Reader) -> Result<Vec<Exposure>, Error> {
        let sql = "SELECT source, name, nullif(destination, ''), expires FROM exposures
                   WHERE caller = ?1 AND (client = ?2 OR (destination = '' AND '' IN (client, ?2)))";
        // The time is no parameter, so that the calls of one reader which come together share one look.
        let values = vec![text(&reader.caller), text(&reader.client)];
        let found = self.worker.run_small(Job { sql, effect: Effect::Read, values }).await?.all(|row| {
            let exposure = Exposure { source: row.text()?, name: row.text()?, destination: row.optional(Row::text)? };
            Ok((row.number()? > now_ms()).then_some(exposure))
        })?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Adds an exposure, or makes it last until `expires_ms`. That happens even if nobody waits for it.
    pub fn expose(
        &self,
        reader: &Reader,
        exposure: &Exposure,
        expires_ms: i64,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let sql =
            "INSERT INTO exposures (caller, client, source, destination, name, expires) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                   ON CONFLICT (caller, client, source, destination) DO UPDATE SET expires = ?6";
        let values = [
            text(&reader.caller),
            text(&reader.client),
            text(&exposure.source),
            text(exposure.destination.as_deref().unwrap_or_default()),
            text(&exposure.name),
            expires_ms.into(),
        ];
        let written = self.write(sql, values);
        async { written.await.map(drop) }
    }

    /// Makes the reads of `reader` that have not lapsed last until `expires_ms`, in the background.
    pub fn prolong_reads(&self, reader: &Reader, expires_ms: i64) {
        let sql =
            "UPDATE exposures SET expires = ?3 WHERE caller = ?1 AND client = ?2 AND destination = '' AND expires > ?4";
        drop(self.write(sql, [text(&reader.caller), text(&reader.client), expires_ms.into(), now_ms().into()]));
    }

    /// Notes that the server `identity` has given `caller` links to `uris`.
    pub async fn add_links(&self, caller: &str, identity: &str, uris: &[String], expires_ms: i64) -> Result<(), Error> {
        // The first server to link to a URI keeps it, so that another cannot take over its reads.
        let sql = "INSERT INTO links VALUES (?1, ?2, ?3, ?4) ON CONFLICT (caller, uri)
                   DO UPDATE SET identity = ?3, expires = ?4 WHERE links.identity = ?3 OR links.expires <= ?5";
        let add = |uri: &String| {
            self.write(sql, [text(caller), digest([&**uri]).into(), text(identity), expires_ms.into(), now_ms().into()])
        };
        try_join_all(uris.iter().map(add)).await.map(drop)
    }

    /// The identity of the server that has given `caller` a link to `uri`.
    pub async fn linked_by(&self, caller: &str, uri: &str) -> Result<Option<String>, Error> {
        let sql = "SELECT identity FROM links WHERE caller = ?1 AND uri = ?2 AND expires > ?3";
        self.read(sql, [text(caller), digest([uri]).into(), now_ms().into()]).await?.first(Row::text)
    }

    /// Notes the tokens that a list has spared `caller`, in the background. Lists are not on record, so a later call has them.
    pub fn note_saving(&self, caller: &str, tokens: i64) {
        let sql = "INSERT INTO savings VALUES (?1, ?2) ON CONFLICT (caller) DO UPDATE SET tokens = ?2";
        drop(self.write(sql, [text(caller), tokens.into()]));
    }

    /// The tokens that were last noted, once.
    pub async fn take_saving(&self, caller: &str) -> Result<i64, Error> {
        let taken = self.write("DELETE FROM savings WHERE caller = ?1 RETURNING tokens", [text(caller)]).await?;
        Ok(taken.first(Row::number)?.unwrap_or(0))
    }
}
