//! Bounds the bytes of large messages that this process holds at one time, fairly between callers.
//!
//! Whoever is about to take in a large message waits for room first, which slows its sender down. Requests and replies
//! are counted apart, as a request is held until its reply has come.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::{Caller, Error};

/// A smaller message is not counted: the limit on calls bounds those.
pub(crate) const LARGE_BYTES: usize = 64 << 10;
/// What is reserved for a large message whose size is not known yet.
#[cfg(any(feature = "http-client", feature = "http-server"))]
pub(crate) const GUESSED_BYTES: usize = 8 << 20;
/// What one caller may hold, and all together. A caller who holds nothing may take one message of any size, while less
/// than the last figure is held, so that greedy callers cannot keep them out.
const SHARE_BYTES: usize = 32 << 20;
const TOTAL_BYTES: usize = 64 << 20;
const TOTAL_WITH_NEWCOMERS: usize = 128 << 20;
/// If nothing is freed for this long, the holders are stuck, and waiting would only hold up whoever comes after.
const PATIENCE: Duration = Duration::from_secs(15);

pub(crate) static REQUESTS: LazyLock<Budget> = LazyLock::new(Budget::default);
pub(crate) static REPLIES: LazyLock<Budget> = LazyLock::new(Budget::default);

#[derive(Default)]
pub(crate) struct Budget {
    /// Only callers who hold something are in it.
    shares: Mutex<HashMap<Caller, Share>>,
    freed: Notify,
}

struct Share {
    bytes: usize,
    changed: Instant,
}

/// Bytes of a [`Budget`], until it is dropped.
pub(crate) struct Reservation {
    budget: &'static Budget,
    caller: Caller,
    bytes: usize,
}

impl Budget {
    /// Waits until `caller` may hold `bytes` more.
    pub async fn reserve(&'static self, caller: &Caller, bytes: usize) -> Result<Reservation, Error> {
        loop {
            let freed = self.freed.notified();
            let last_change = match self.try_reserve(caller, bytes) {
                Ok(reservation) => return Ok(reservation),
                Err(last_change) => last_change,
            };
            if last_change.elapsed() >= PATIENCE {
                let message = format!(
                    "Over {} MiB of large messages are in flight and do not move; read the earlier replies, then make \
                     fewer large calls at once",
                    SHARE_BYTES >> 20
                );
                return Err(Error::internal(message).with_http_status(503));
            }
            let _ = timeout_at(last_change + PATIENCE, freed).await;
        }
    }

    /// The error says when the shares that are in the way last changed.
    fn try_reserve(&'static self, caller: &Caller, bytes: usize) -> Result<Reservation, Instant> {
        let mut shares = self.shares.lock();
        let total: usize = shares.values().map(|share| share.bytes).sum();
        let is_full = match shares.get(caller) {
            Some(own) if own.bytes + bytes > SHARE_BYTES => return Err(own.changed),
            Some(_) => total + bytes > TOTAL_BYTES,
            None => total >= TOTAL_WITH_NEWCOMERS,
        };
        if is_full && let Some(last_change) = shares.values().map(|share| share.changed).max() {
            return Err(last_change);
        }
        let own = shares.entry(caller.clone()).or_insert(Share { bytes: 0, changed: Instant::now() });
        *own = Share { bytes: own.bytes + bytes, changed: Instant::now() };
        Ok(Reservation { budget: self, caller: caller.clone(), bytes })
    }
}

impl Reservation {
    /// Corrects a guess, without waiting: the bytes are here already.
    pub fn resize(&mut self, bytes: usize) {
        let mut shares = self.budget.shares.lock();
        let held = shares.remove(&self.caller).map_or(0, |own| own.bytes) - self.bytes + bytes;
        if held > 0 {
            shares.insert(self.caller.clone(), Share { bytes: held, changed: Instant::now() });
        }
        self.bytes = bytes;
        self.budget.freed.notify_waiters();
    }

    /// The same bytes, which keep the reservation for as long as any part of them lives.
    pub fn tie_to(self, bytes: Bytes) -> Bytes {
        struct Tied {
            bytes: Bytes,
            _reservation: Reservation,
        }
        impl AsRef<[u8]> for Tied {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Tied { bytes, _reservation: self })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_greedy_caller_waits_and_is_refused_when_stuck_while_another_goes_ahead() {
        let budget: &Budget = Box::leak(Box::default());
        let (ada, bob) = (Caller::named("ada"), Caller::named("bob"));
        let first = budget.reserve(&ada, 60 << 20).await.unwrap();
        let mut second = Box::pin(budget.reserve(&ada, 1 << 20));
        assert!(second.as_mut().now_or_never().is_none());
        assert!(budget.reserve(&bob, 20 << 20).now_or_never().unwrap().is_ok());
        drop(first);
        let _second = second.await.unwrap();
        assert!(budget.reserve(&ada, SHARE_BYTES).await.err().unwrap().message().contains("do not move"));
    }
}
