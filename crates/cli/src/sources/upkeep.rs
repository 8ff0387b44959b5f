//! Deletes from the store what is past its time, for as long as we serve.

use std::{convert::Infallible, time::Duration};

use mcp_ferrule_store::{Store, now_ms};
use tokio::time::{Instant, sleep};

const INTERVAL: Duration = Duration::from_secs(3600);
/// How long after the start the first round comes, and how soon a new `keep_days` is noticed.
const PAUSE: Duration = Duration::from_secs(10);
const DAY_MS: i64 = 24 * 3600 * 1000;

/// `keep_days` says for how long records are kept. Without that, only what has lapsed is deleted.
pub async fn upkeep(store: Store, keep_days: impl Fn() -> Option<u32>) -> Infallible {
    let (mut next_round, mut last_days) = (Instant::now() + PAUSE, None);
    loop {
        let days = keep_days();
        if next_round <= Instant::now() || days != last_days {
            (next_round, last_days) = (Instant::now() + INTERVAL, days);
            let deleted = match days {
                Some(days) => store.prune(now_ms() - i64::from(days) * DAY_MS).await.map(drop),
                None => store.forget_lapsed().await,
            };
            deleted.unwrap_or_else(|error| tracing::warn!("Old records were not deleted. {error}"));
        }
        sleep(PAUSE).await;
    }
}
