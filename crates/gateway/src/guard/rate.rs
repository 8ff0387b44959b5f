//! Rate limits, for each caller.

use std::{collections::HashMap, time::Duration};

use mcp_ferrule::Caller;
use parking_lot::Mutex;
use tokio::time::Instant;

const MINUTE: Duration = Duration::from_secs(60);

/// For each caller and source, when its allowance will be whole again. A minute's calls may come at once.
#[derive(Default)]
pub(crate) struct Rates(Mutex<HashMap<(Caller, Option<String>), Instant>>);

impl Rates {
    /// Counts a call to `source`, or to any. The error is how long to wait.
    pub fn admit(&self, caller: &Caller, source: Option<&str>, calls_per_minute: Option<u32>) -> Result<(), Duration> {
        let Some(calls) = calls_per_minute else { return Ok(()) };
        let (mut all, now) = (self.0.lock(), Instant::now());
        if all.len() == all.capacity() {
            all.retain(|_, whole_at| *whole_at > now);
        }
        let whole_at = all.entry((caller.clone(), source.map(String::from))).or_insert(now);
        let after = (*whole_at).max(now) + MINUTE / calls.max(1);
        if after > now + MINUTE {
            return Err(after - (now + MINUTE));
        }
        *whole_at = after;
        Ok(())
    }
}
