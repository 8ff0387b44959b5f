//! Small pieces that several parts share.

use std::{
    pin::{Pin, pin},
    sync::atomic::{AtomicBool, Ordering},
    task::{Poll, Waker},
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use sha2::{Digest, Sha256};
use tokio::{sync::Notify, task::JoinHandle};

/// A flag that is set once and can be awaited.
#[derive(Default)]
pub(crate) struct Latch {
    is_set: AtomicBool,
    notify: Notify,
}

impl Latch {
    pub fn set(&self) {
        self.is_set.store(true, Ordering::SeqCst);
        self.notify.notify_waiters();
    }

    pub fn is_set(&self) -> bool {
        self.is_set.load(Ordering::SeqCst)
    }

    pub async fn wait(&self) {
        wait_until(&self.notify, || self.is_set().then_some(())).await;
    }
}

/// Runs `check` now and after each `notify_waiters`, until it gives a value.
pub(crate) async fn wait_until<T>(notify: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        let notified = pin!(notify.notified());
        if let Some(value) = check() {
            return value;
        }
        notified.await;
    }
}

/// A task that ends when its handle is dropped.
pub(crate) struct Background(Option<JoinHandle<()>>);

impl Background {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Background(Some(tokio::spawn(work)))
    }

    /// Like `spawn`, but `work` has run up to its first wait when this returns.
    pub fn start(work: impl Future<Output = ()> + Send + 'static) -> Self {
        let mut work = Box::pin(work);
        if poll_once(work.as_mut()).is_ready() { Background(None) } else { Self::spawn(work) }
    }

    /// Unlike a drop, this returns only when the work has stopped on every thread.
    pub async fn stop(mut self) {
        if let Some(task) = self.0.take() {
            task.abort();
            let _ = task.await;
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.as_ref().map(JoinHandle::abort);
    }
}

/// Polls a future that will be polled again by a real task if it is not ready.
pub(crate) fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut std::task::Context::from_waker(Waker::noop()))
}

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// An identifier that cannot be guessed: 128 random bits in hex.
pub fn random_id() -> String {
    format!("{:032x}", u128::from_le_bytes(random_bytes()))
}

/// The SHA-256 of a list of texts, in URL-safe Base64. Where one text ends and the next begins counts.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let hash = |hash: Sha256, part: &str| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part);
    BASE64_URL_SAFE_NO_PAD.encode(parts.into_iter().fold(Sha256::new(), hash).finalize())
}

/// Whether a host name or address, as a URL writes it, can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

pub(crate) fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Up to three of `known` that `wrong` may be a misspelling of, best first.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let wrong: String = wrong.chars().take(128).flat_map(char::to_lowercase).collect();
    let score = |name: &'a str| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name);
    let mut close: Vec<_> = known.into_iter().map(score).filter(|(score, _)| *score > 0.8).collect();
    close.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    close.dedup_by_key(|(_, name)| *name);
    close.into_iter().take(3).map(|(_, name)| name).collect()
}

/// The last in the chain of an error's sources. Of a failed HTTP request, that is the one which says what to mend.
pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    error.source().map_or(error, root_cause)
}
