//! Puts every call on record: before it runs if it may have effects, and in any case before its reply leaves.

mod entry;
mod secrets;
mod service;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use mcp_ferrule::{Context, Error, Json, Reply, Request, excerpt, meta};
use mcp_ferrule_store::{Call, Store, now_ms};
use parking_lot::RwLock;

use self::secrets::Secrets;
pub use self::service::Audited;
pub(crate) use self::{entry::Entry, service::outcome_of_task};
use crate::callers::name_of;

/// The way to the audit record. Clones share it.
#[derive(Clone)]
pub struct Audit(Arc<Shared>);

struct Shared {
    store: Store,
    secrets: RwLock<Secrets>,
    request: RwLock<Option<String>>,
    /// Tells this process's conversations from those of others.
    process: String,
    /// Each open entry holds a clone.
    open_entries: Arc<()>,
}

impl Audit {
    /// Writes to `store`.
    pub fn new(store: Store) -> Self {
        Audit(Arc::new(Shared {
            store,
            secrets: RwLock::default(),
            request: RwLock::default(),
            process: mcp_ferrule::random_id()[..8].into(),
            open_entries: Arc::default(),
        }))
    }

    /// Keeps `secrets` out of the record from now on.
    pub fn redact(&self, secrets: impl IntoIterator<Item = String>) {
        self.0.secrets.write().add(secrets);
    }

    /// Keeps a token of `server` out of the record, until several renewals have replaced it.
    pub fn redact_token(&self, server: &str, token: String) {
        self.0.secrets.write().add_passing(server, token);
    }

    /// Records the start of what the user has asked our own agent, as `client.request` of the calls that follow.
    pub fn note_request(&self, text: &str) {
        *self.0.request.write() = Some(self.without_secrets(text).chars().take(2000).collect());
    }

    /// Waits, briefly, until the calls that were just cancelled are on record.
    pub async fn close(&self) {
        let started = Instant::now();
        while Arc::strong_count(&self.0.open_entries) > 1 && started.elapsed() < Duration::from_secs(1) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        self.0.store.flush().await;
    }

    /// Records a call that was refused before it reached any service, such as one with a forged approval.
    pub async fn record_invalid_state(self, request: Request, cx: Context, error: Error) {
        // The call fails either way.
        let _ = self.refuse(&request, &cx, "invalid state", error).await;
    }

    pub(crate) async fn refuse(
        &self,
        request: &Request,
        cx: &Context,
        decision: &str,
        error: Error,
    ) -> Result<Reply, Error> {
        let mut entry = self.begin(request, cx);
        entry.turn_away(decision, "Ferrule");
        entry.finish(Err(error)).await
    }

    /// What tells this process from others that share the store.
    pub(crate) fn process(&self) -> &str {
        &self.0.process
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    /// `text` with each secret replaced.
    pub fn without_secrets(&self, text: &str) -> String {
        self.0.secrets.read().text(text)
    }

    pub(crate) fn begin(&self, request: &Request, cx: &Context) -> Entry<'_> {
        let (secrets, info) = (self.0.secrets.read(), cx.info());
        let clean = |json: &Json| secrets.json(json).text().to_owned();
        let call = Call {
            time_ms: now_ms(),
            caller: name_of(&info.caller).to_owned(),
            conversation: info
                .conversation
                .as_ref()
                .map(|conversation| format!("{}-{}", self.0.process, conversation.id())),
            client: match &*self.0.request.read() {
                Some(text) => Some(clean(
                    &info
                        .client
                        .as_ref()
                        .and_then(Json::members)
                        .unwrap_or_default()
                        .with("request", text.as_str())
                        .to_json(),
                )),
                None => info.client.as_ref().map(clean),
            },
            method: request.method.as_str().to_owned(),
            tool: secrets.text(&request.target().unwrap_or_default()),
            arguments: request.params.get("arguments").map(clean),
            trace: request.meta.get_str(meta::TRACE_PARENT).map(|text| secrets.text(&excerpt(&text))),
            ..Call::default()
        };
        Entry::new(&self.0, call)
    }
}
