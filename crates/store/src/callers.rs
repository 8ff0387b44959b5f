//! What is known of a caller from one call to the next: their allowance of calls, what they have read, and what they were spared.

use std::time::{Duration, SystemTime};

use mcp_ferrule::Error;

use crate::{Row, Store, now_ms, text};

const MINUTE_US: i64 = 60_000_000;

impl Store {
    /// Counts a call against the allowance `key`, of which a minute's calls may be used at once. If there is none left,
    /// this gives the time to wait.
    pub async fn count_call(&self, key: &str, calls_per_minute: u32) -> Result<Option<Duration>, Error> {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64);
        let step = MINUTE_US / i64::from(calls_per_minute.max(1));
        let latest = now + MINUTE_US - step;
        let sql = "INSERT INTO rates VALUES (?1, ?2 + ?3) ON CONFLICT (key) DO UPDATE
                   SET whole_at = CASE WHEN rates.whole_at > ?2 THEN rates.whole_at ELSE ?2 END + ?3
                   WHERE rates.whole_at <= ?4";
        if self.run(sql, [text(key), now.into(), step.into(), latest.into()]).await?.changes == 1 {
            return Ok(None);
        }
        let whole_at = self.run("SELECT whole_at FROM rates WHERE key = ?1", [text(key)]).await?.all(Row::number).pop();
        Ok(Some(Duration::from_micros((whole_at.unwrap_or(0) - latest).max(0) as u64)))
    }

    /// The private sources that `caller` has read, each with an empty destination, and with those agreed to.
    pub async fn exposures(&self, caller: &str) -> Result<Vec<(String, String)>, Error> {
        let sql = "SELECT source, destination FROM exposures WHERE caller = ?1 AND expires > ?2 ORDER BY source";
        Ok(self.run(sql, [text(caller), now_ms().into()]).await?.all(|row| (row.text(), row.text())))
    }

    /// Makes the exposures of `caller` last for `time` from now, and adds one.
    pub async fn expose(&self, caller: &str, added: Option<(&str, &str)>, time: Duration) -> Result<(), Error> {
        let (now, expires) = (now_ms(), now_ms() + time.as_millis() as i64);
        // A second is not worth a new version of each row.
        let renew = "UPDATE exposures SET expires = ?3 WHERE caller = ?1 AND expires > ?2 AND expires < ?3 - 1000";
        drop(self.run(renew, [text(caller), now.into(), expires.into()]));
        let Some((source, destination)) = added else { return Ok(()) };
        let sql = "INSERT INTO exposures VALUES (?1, ?2, ?3, ?4) ON CONFLICT (caller, source, destination)
                   DO UPDATE SET expires = ?4 WHERE exposures.expires < ?4 - 1000";
        self.run(sql, [text(caller), text(source), text(destination), expires.into()]).await.map(drop)
    }

    /// Notes the tokens that a list has spared `caller`, in the background. Lists are not on record, so a later call has them.
    pub fn note_saving(&self, caller: &str, tokens: i64) {
        let sql = "INSERT INTO savings VALUES (?1, ?2) ON CONFLICT (caller) DO UPDATE SET tokens = ?2";
        drop(self.run(sql, [text(caller), tokens.into()]));
    }

    /// The tokens that were last noted, once.
    pub async fn take_saving(&self, caller: &str) -> Result<i64, Error> {
        let taken = self.run("DELETE FROM savings WHERE caller = ?1 RETURNING tokens", [text(caller)]).await?;
        Ok(taken.all(Row::number).pop().unwrap_or(0))
    }

    /// Deletes the allowances that are whole, and the exposures that have lapsed.
    pub async fn forget_idle_callers(&self) -> Result<(), Error> {
        drop(self.run("DELETE FROM rates WHERE whole_at < ?1 * 1000", [now_ms().into()]));
        self.run("DELETE FROM exposures WHERE expires < ?1", [now_ms().into()]).await.map(drop)
    }
}
