//! Another server, connected when it is first needed and again after it has gone.

mod audited;

use std::{collections::HashMap, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use mcp_ferrule::{
    ConnectOptions, Connection, Context, Error, Json, Reply, Request, Revision, Service, Target, model::Capabilities,
};
use parking_lot::Mutex;

pub use self::audited::Audited;

/// The most sessions that are kept for clients that have none of their own.
const MAX_SHARED_SESSIONS: usize = 64;

/// Passes calls to a server unchanged.
///
/// A modern server hears each call's capabilities. A handshake server hears them once, so over HTTP each handshake
/// client gets a session of its own, and other clients share one for each set of capabilities. A child process is
/// always shared.
pub struct Bridge {
    target: Target,
    options: ConnectOptions,
    has_many_clients: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    connections: HashMap<Key, Connecting>,
    /// What the server turned out to speak.
    revision: Option<Revision>,
    /// What the last child was told, for the one that replaces it.
    child_options: Option<ConnectOptions>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Everyone,
    Conversation(u64),
    Capabilities(Json),
}

type Connecting = Shared<BoxFuture<'static, Result<Connection, Error>>>;

fn is_usable(connecting: &Connecting) -> bool {
    connecting.peek().is_none_or(|outcome| outcome.as_ref().is_ok_and(|connection| connection.failure().is_none()))
}

impl Bridge {
    /// A bridge to `target`. Nothing is started yet.
    pub fn new(target: Target, options: ConnectOptions, has_many_clients: bool) -> Self {
        Bridge { target, options, has_many_clients, state: Arc::default() }
    }

    /// Connects now, for a client that cannot answer questions.
    pub async fn connect(&self) -> Result<(), Error> {
        let mut options = self.options.clone();
        options.capabilities = Capabilities::default();
        self.state.lock().child_options = Some(options);
        self.connection(&Context::default()).await.map(drop)
    }

    /// Ends every connection.
    pub async fn close(&self) {
        let connections: Vec<_> =
            self.state.lock().connections.drain().filter_map(|(_, it)| it.peek()?.clone().ok()).collect();
        join_all(connections.iter().map(Connection::close)).await;
    }

    fn key(&self, state: &State, cx: &Context) -> Key {
        if matches!(self.target, Target::Command(_)) || state.revision == Some(Revision::MODERN) {
            return Key::Everyone;
        }
        let own = cx.info().conversation.as_ref().map(|conversation| Key::Conversation(conversation.id()));
        let own = own.filter(|key| cx.info().answerer.is_some() || state.connections.contains_key(key));
        own.unwrap_or_else(|| Key::Capabilities(cx.capabilities().without_tasks().0))
    }

    fn options_for(&self, key: &Key, state: &mut State, cx: &Context) -> ConnectOptions {
        let (mut options, info) = (self.options.clone(), cx.info());
        let is_private = info.answerer.is_some() && (*key != Key::Everyone || !self.has_many_clients);
        options.capabilities = info.capabilities.clone();
        if is_private {
            options.answerer = info.answerer.clone();
            options.client = cx.client().unwrap_or(options.client);
        }
        if *key != Key::Everyone {
            options.revision = options.revision.or(state.revision.map(|_| Revision::LATEST_HANDSHAKE));
            return options;
        }
        if !is_private {
            // Later calls may be able to answer more than this one.
            options.capabilities = Capabilities::ALL_QUESTIONS;
        }
        state.child_options.get_or_insert(options).clone()
    }

    async fn connection(&self, cx: &Context) -> Result<Connection, Error> {
        let connecting = {
            let state = &mut *self.state.lock();
            let key = self.key(state, cx);
            match state.connections.get(&key).filter(|connecting| is_usable(connecting)) {
                Some(connecting) => match connecting.peek() {
                    Some(connected) => return connected.clone(),
                    None => connecting.clone(),
                },
                None => self.start(key, state, cx),
            }
        };
        connecting.await
    }

    fn start(&self, key: Key, state: &mut State, cx: &Context) -> Connecting {
        let (target, options, shared) =
            (self.target.clone(), self.options_for(&key, state, cx), Arc::downgrade(&self.state));
        let connecting = async move { Connection::open(&target, &options).await }.boxed().shared();
        let is_shared = |key: &&Key| matches!(key, Key::Capabilities(_));
        if let Some(surplus) = state.connections.keys().filter(is_shared).nth(MAX_SHARED_SESSIONS).cloned() {
            state.connections.remove(&surplus);
        }
        state.connections.insert(key.clone(), connecting.clone());
        // Connecting goes on even if the call that caused it is dropped.
        let (own, conversation) = (connecting.clone(), cx.info().conversation.clone());
        tokio::spawn(async move {
            let revision = own.clone().await.map(|connection| connection.revision());
            if let (Ok(revision), Some(state)) = (revision, shared.upgrade()) {
                let mut state = state.lock();
                state.revision = Some(revision);
                if revision == Revision::MODERN {
                    state.connections.entry(Key::Everyone).or_insert(own.clone());
                }
            }
            drop(own);
            if let (Key::Conversation(_), Some(conversation)) = (&key, conversation) {
                conversation.ended().await;
                shared.upgrade().map(|state| state.lock().connections.remove(&key));
            }
        });
        connecting
    }
}

impl Service for Bridge {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        self.connection(&cx).await?.call(request, cx).await
    }
}
