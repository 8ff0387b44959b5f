//! The lists of one backend, as they were last read.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use mcp_ferrule::{Change, Context, Error, Json, Method, Object, list_all};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::backend::{Backend, own_context};

/// How long after a server's start a list waits for it. Later it joins with a notification.
pub(super) const START_WAIT: Duration = Duration::from_secs(8);
/// How long a list waits for a running server, before what it said last is used.
const READ_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [List; 4] = [List::Tools, List::Prompts, List::Resources, List::Templates];

    pub fn method(self) -> Method {
        [Method::ListTools, Method::ListPrompts, Method::ListResources, Method::ListResourceTemplates][self as usize]
            .clone()
    }

    /// The member that identifies an item.
    pub fn key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    pub fn change(self) -> Change {
        [Change::Tools, Change::Prompts, Change::Resources, Change::Resources][self as usize].clone()
    }
}

/// A tool, prompt, resource or template, as its server describes it.
pub(crate) struct Item {
    pub own_name: String,
    pub definition: Object,
    pub claims_read_only: bool,
    pub claims_closed_world: bool,
    /// Whether the definition has been found to be the pinned one.
    pub is_pinned: AtomicBool,
}

impl Item {
    fn read(list: List, json: &Json) -> Option<Arc<Self>> {
        let definition = json.members()?;
        let hints = definition.get("annotations").and_then(Json::members).unwrap_or_default();
        let hint = |key, value| hints.get(key).is_some_and(|json| json.text() == value);
        Some(Arc::new(Item {
            own_name: definition.get_str(list.key())?.into_owned(),
            claims_read_only: hint("readOnlyHint", "true"),
            claims_closed_world: hint("openWorldHint", "false"),
            definition,
            is_pinned: AtomicBool::new(false),
        }))
    }
}

#[derive(Default)]
pub(super) struct Lists([Kept; 4]);

#[derive(Default)]
struct Kept {
    /// Counts the times that the list may have changed, and how many of them `items` takes in, plus one.
    changes: AtomicU64,
    read_after: AtomicU64,
    /// Set when a client was given the list without waiting for it.
    was_missed: AtomicBool,
    items: Mutex<(Vec<Json>, Vec<Arc<Item>>)>,
    reading: Mutex<Option<Reading>>,
}

#[derive(Clone)]
struct Reading {
    since: Instant,
    changes: u64,
    done: Shared<BoxFuture<'static, Result<(), Error>>>,
}

impl Backend {
    fn kept(&self, list: List) -> &Kept {
        &self.lists.0[list as usize]
    }

    pub(super) fn items(&self, list: List) -> Vec<Arc<Item>> {
        self.kept(list).items.lock().1.clone()
    }

    pub(super) fn is_current(&self, list: List) -> bool {
        self.kept(list).read_after.load(SeqCst) > self.kept(list).changes.load(SeqCst)
    }

    /// The server has announced a change; `None` if we may have missed any.
    pub(super) fn changed(&self, change: Option<Change>) {
        for list in List::ALL.into_iter().filter(|list| change.as_ref().is_none_or(|change| *change == list.change())) {
            self.kept(list).changes.fetch_add(1, SeqCst);
            self.hub.announce(&list.change());
        }
    }

    pub(super) fn started(&self) {
        if self.lists.0.iter().any(|kept| kept.read_after.load(SeqCst) > 0 || kept.was_missed.load(SeqCst)) {
            self.changed(None);
        }
    }

    /// Reads the list again, however long that takes.
    pub(super) async fn read(self: &Arc<Self>, list: List) -> Result<(), Error> {
        self.start_reading(list).done.await
    }

    /// Reads the list again, unless that keeps a client waiting for too long.
    pub(super) async fn read_briefly(self: &Arc<Self>, list: List) {
        let reading = self.start_reading(list);
        let patience = if self.is_starting() { Duration::ZERO } else { READ_WAIT };
        let read = timeout_at((reading.since + patience).max(self.created + START_WAIT), reading.done).await;
        if !matches!(read, Ok(Ok(()))) && !self.kept(list).was_missed.swap(true, SeqCst) && read.is_err() {
            tracing::warn!(
                "{} is slow to answer {}; the list goes out without waiting for it",
                self.name,
                list.method()
            );
        }
    }

    fn start_reading(self: &Arc<Self>, list: List) -> Reading {
        let (changes, mut reading) = (self.kept(list).changes.load(SeqCst), self.kept(list).reading.lock());
        // A server that announces changes without end gets no more than one further request for it.
        let is_usable =
            |it: &&Reading| it.done.peek().is_none() && (it.changes == changes || it.since.elapsed() > READ_WAIT);
        if let Some(reading) = reading.as_ref().filter(is_usable) {
            return reading.clone();
        }
        let backend = self.clone();
        let read = async move {
            backend.ready().await?;
            let changes = backend.kept(list).changes.load(SeqCst);
            let listed = list_all(&*backend, list.method(), &Context::new(own_context())).await;
            let listed =
                listed.inspect_err(|error| tracing::warn!("{}: {} failed: {error}", backend.name, list.method()))?;
            backend.keep(list, listed, changes);
            Ok(())
        };
        let done = read.boxed().shared();
        tokio::spawn(done.clone());
        reading.insert(Reading { since: Instant::now(), changes, done }).clone()
    }

    fn keep(&self, list: List, listed: Vec<Json>, changes: u64) {
        let (kept, mut items) = (self.kept(list), self.kept(list).items.lock());
        if kept.read_after.load(SeqCst) > changes + 1 {
            return;
        }
        let was_missed = kept.was_missed.swap(false, SeqCst);
        if items.0 != listed {
            let read = listed.iter().filter_map(|json| Item::read(list, json)).collect();
            *items = (listed, read);
            self.hub.generation.fetch_add(1, SeqCst);
            if was_missed {
                self.hub.announce(&list.change());
            }
        }
        kept.read_after.store(changes + 1, SeqCst);
    }
}
