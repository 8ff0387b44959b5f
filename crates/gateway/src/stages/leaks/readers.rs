//! What each client has read from private sources, and where a person has agreed that it may go.
//!
//! A model remembers what it has read for as long as its conversation, which outlasts our process and may be resumed.
//! So a read counts for all processes of a client, through the store, while it runs and for a day after.

use std::{
    collections::HashMap,
    sync::{Arc, Once, Weak},
    time::{Duration, Instant},
};

use mcp_ferrule::{Context, Conversation, Error};
use mcp_ferrule_store::{Exposure, Reader, Store, now_ms};
use parking_lot::Mutex;

use crate::{
    callers::owner,
    clients::name_of_client,
    router::{Origin, PrivateSource},
};

const DAY_MS: i64 = 24 * 3600 * 1000;
/// How often the reads of a client that is connected but idle are prolonged.
const HEARTBEAT: Duration = Duration::from_secs(600);
/// The same for a client that makes calls.
const RENEWAL_MS: i64 = 60_000;
const READ_LIFETIME_MS: i64 = DAY_MS + HEARTBEAT.as_millis() as i64;
/// For so long a look at the store serves further calls. Whoever adds an exposure waits as long before going on, so no
/// process can miss one.
const LOOK_LEASE: Duration = Duration::from_millis(2);
/// Past so many readers, those who are not connected are left to the store.
const MAX_READERS: usize = 10_000;

/// What this process knows of one reader. It spares the store a write for each read, and outlasts a store that is lost.
#[derive(Default)]
struct Known {
    /// Those that were read through this process.
    sources: Vec<PrivateSource>,
    /// Those that the store has shown it.
    seen: Vec<PrivateSource>,
    renewed_ms: i64,
    conversations: Vec<Conversation>,
    /// When the last look at the store began, and what it found.
    last_look: Option<(Instant, Vec<Exposure>)>,
}

pub(crate) struct Readers {
    store: Store,
    known: Mutex<HashMap<Reader, Known>>,
    heartbeat: Once,
}

fn exposure(source: &PrivateSource, destination: Option<&str>) -> Exposure {
    Exposure { source: source.identity.clone(), name: source.name.clone(), destination: destination.map(String::from) }
}

fn reads_in(exposures: &[Exposure]) -> impl Iterator<Item = PrivateSource> {
    let reads = exposures.iter().filter(|it| it.destination.is_none());
    reads.map(|it| PrivateSource { identity: it.source.clone(), name: it.name.clone() })
}

impl Readers {
    pub fn new(store: Store) -> Arc<Self> {
        Arc::new(Readers { store, known: Mutex::default(), heartbeat: Once::new() })
    }

    /// An authenticated caller is one reader, whatever their client says it is.
    pub fn reader(&self, cx: &Context) -> Reader {
        let client = if cx.caller().subject().is_none() { name_of_client(cx) } else { String::new() };
        Reader { caller: owner(&self.store, cx.caller()), client }
    }

    /// Notes that `reader` is at work in the conversation of `cx`.
    pub fn greet(self: &Arc<Self>, reader: &Reader, cx: &Context) {
        self.heartbeat.call_once(|| drop(tokio::spawn(keep_alive(Arc::downgrade(self)))));
        let mut all = self.known.lock();
        if !all.contains_key(reader) {
            if all.len() >= MAX_READERS {
                all.retain(|_, known| known.conversations.iter().any(|it| !it.has_ended()));
            }
            all.insert(reader.clone(), Known::default());
        }
        let Some(known) = all.get_mut(reader) else { return };
        if let Some(conversation) = &cx.info().conversation
            && known.conversations.iter().all(|it| it.id() != conversation.id())
        {
            known.conversations.retain(|it| !it.has_ended());
            known.conversations.push(conversation.clone());
        }
        if (now_ms() - known.renewed_ms).abs() >= RENEWAL_MS {
            self.renew(reader, known);
        }
    }

    fn renew(&self, reader: &Reader, known: &mut Known) {
        known.renewed_ms = now_ms();
        let expires_ms = known.renewed_ms + READ_LIFETIME_MS;
        self.store.prolong_reads(reader, expires_ms);
        // They may have lapsed while the machine slept, or gone with the store.
        for source in &known.sources {
            drop(self.store.expose(reader, &exposure(source, None), expires_ms));
        }
    }

    /// Notes that the client of `cx` is about to get something from `origin`.
    pub async fn note(&self, origin: &Origin, cx: &Context) -> Result<(), Error> {
        for source in &origin.private {
            let reader = self.reader(cx);
            if !self.known.lock().get(&reader).is_some_and(|known| known.sources.contains(source)) {
                Box::pin(self.publish(&reader, exposure(source, None), READ_LIFETIME_MS)).await?;
                self.known.lock().entry(reader).or_default().sources.push(source.clone());
            }
        }
        Ok(())
    }

    /// Lets data from `source` go to the server `destination` for a day.
    pub async fn agree(&self, source: &PrivateSource, destination: &str, cx: &Context) -> Result<(), Error> {
        self.publish(&self.reader(cx), exposure(source, Some(destination)), DAY_MS).await
    }

    /// Returns once every process will see `exposure`.
    async fn publish(&self, reader: &Reader, exposure: Exposure, lifetime_ms: i64) -> Result<(), Error> {
        self.store.expose(reader, &exposure, now_ms() + lifetime_ms).await?;
        tokio::time::sleep(LOOK_LEASE).await;
        Ok(())
    }

    async fn look(&self, reader: &Reader) -> Result<Vec<Exposure>, Error> {
        let began = Instant::now();
        if let Some((at, found)) = self.known.lock().get(reader).and_then(|known| known.last_look.as_ref())
            && began < *at + LOOK_LEASE
        {
            return Ok(found.clone());
        }
        let found = Box::pin(self.store.exposures(reader)).await?;
        if let Some(known) = self.known.lock().get_mut(reader) {
            known.seen.extend(reads_in(&found).filter(|source| !known.seen.contains(source)).collect::<Vec<_>>());
            known.last_look = Some((began, found.clone()));
        }
        Ok(found)
    }

    /// The private sources that `reader` has read, each with whether its data may go to the server `destination`.
    pub async fn read_by(&self, reader: &Reader, destination: &str) -> Result<Vec<(PrivateSource, bool)>, Error> {
        let stored = self.look(reader).await?;
        let mut sources: Vec<_> = reads_in(&stored).collect();
        if let Some(known) = self.known.lock().get(reader) {
            sources.extend(known.sources.iter().chain(&known.seen).cloned());
        }
        sources.sort_by(|a, b| (&a.name, &a.identity).cmp(&(&b.name, &b.identity)));
        sources.dedup();
        let with_agreement = |source: PrivateSource| {
            let is_agreed =
                stored.iter().any(|it| it.source == source.identity && it.destination.as_deref() == Some(destination));
            (source, is_agreed)
        };
        Ok(sources.into_iter().map(with_agreement).collect())
    }
}

async fn keep_alive(readers: Weak<Readers>) {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        let Some(readers) = readers.upgrade() else { return };
        readers.known.lock().retain(|reader, known| {
            known.conversations.retain(|it| !it.has_ended());
            if !known.conversations.is_empty() {
                readers.renew(reader, known);
            }
            now_ms() - known.renewed_ms < READ_LIFETIME_MS
        });
    }
}
