//! Puts every call on record: before it runs if it may have effects, and in any case before its reply leaves.

mod entry;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use mcp_ferrule::{Context, Error, Json, Method, Request, excerpt, meta};
use mcp_ferrule_secrets::{Secrets, secrets_in_url, without_passwords};
use mcp_ferrule_store::{Call, Decision, Store, now_ms};
use parking_lot::{RwLock, RwLockReadGuard};

pub(crate) use self::entry::Entry;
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

/// What a request is about, and what it says of that.
fn subject_of(request: &Request) -> (String, Option<Json>) {
    let member = |key| request.params.get(key).cloned();
    match &request.method {
        Method::Complete => {
            let name = member("ref").and_then(|reference| reference.get("name").or_else(|| reference.get("uri")));
            (name.as_ref().and_then(Json::as_str).unwrap_or_default().into_owned(), member("argument"))
        }
        Method::UpdateTask => (request.target().unwrap_or_default().into_owned(), member("inputResponses")),
        Method::Other(method) => (method.to_string(), Some(request.params.to_json())),
        _ => (request.target().unwrap_or_default().into_owned(), member("arguments")),
    }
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
        self.0.secrets.write().add_renewed(server, token);
    }

    /// Keeps `names` readable, even where a password is the same.
    pub fn keep_readable(&self, names: impl IntoIterator<Item = String>) {
        self.0.secrets.write().add_names(names);
    }

    /// What is kept out of the record.
    pub fn secrets(&self) -> RwLockReadGuard<'_, Secrets> {
        self.0.secrets.read()
    }

    /// Records the start of what the user has asked our own agent, as `client.request` of the calls that follow.
    pub fn note_request(&self, text: &str) {
        *self.0.request.write() = Some(self.secrets().text(text).chars().take(2000).collect());
    }

    /// Waits, briefly, until the calls that were just cancelled are on record.
    pub async fn close(&self) {
        let started = Instant::now();
        while Arc::strong_count(&self.0.open_entries) > 1 && started.elapsed() < Duration::from_secs(1) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        self.0.store.flush().await;
    }

    /// Records a call that `by` has refused before it reached any service, such as one with a forged approval.
    pub async fn record_refusal(
        &self,
        request: &Request,
        cx: &Context,
        (decision, by): (Decision, &str),
        error: Error,
    ) {
        let mut entry = self.begin(request, cx);
        entry.refuse(decision, by);
        // The call fails either way.
        let _ = entry.record(&Err(error)).await;
    }

    /// What tells this process from others that share the store.
    pub(crate) fn process(&self) -> &str {
        &self.0.process
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn begin(&self, request: &Request, cx: &Context) -> Entry<'_> {
        let (secrets, info) = (self.secrets(), cx.info());
        let (mut subject, arguments) = subject_of(request);
        let (arguments, passwords) = arguments.as_ref().map(without_passwords).unzip();
        let mut passwords = passwords.unwrap_or_default();
        if request.method.target_key() == Some("uri") {
            passwords.extend(secrets_in_url(&subject));
            subject = Secrets::from_iter(passwords.iter().cloned()).text(&subject);
        }
        let client = match &*self.0.request.read() {
            Some(text) => {
                let client = info.client.as_ref().and_then(Json::members).unwrap_or_default();
                Some(client.with("request", text.as_str()).to_json())
            }
            None => info.client.clone(),
        };
        let clean = |json: Json| secrets.json(&json).text().to_owned();
        let call = Call {
            time_ms: now_ms(),
            caller: name_of(&info.caller).to_owned(),
            conversation: info.conversation.as_ref().map(|it| format!("{}-{}", self.0.process, it.id())),
            client: client.map(clean),
            method: request.method.as_str().to_owned(),
            tool: secrets.text(&subject),
            arguments: arguments.map(clean),
            trace: request.meta.get_str(meta::TRACE_PARENT).map(|text| secrets.text(&excerpt(&text))),
            ..Call::default()
        };
        Entry::new(&self.0, call, passwords)
    }
}
