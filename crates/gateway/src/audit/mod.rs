//! Puts every call on record: before it runs if it may have effects, and in any case before its reply leaves.

mod secrets;

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use mcp_ferrule::{
    Caller, Context, Error, Json, Method, Object, Reply, Request, Service, excerpt, meta, model::TaskStatus,
};
use mcp_ferrule_store::{Call, Ending, Store, now_ms};
use parking_lot::RwLock;

use self::secrets::Secrets;
use crate::Mode;

/// How much is recorded of the arguments of a call that has no access or is over a rate limit.
const TURNED_AWAY_BYTES: usize = 4096;

/// The name of the person who runs this process.
pub fn local_user() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        ["USER", "USERNAME", "LOGNAME"]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
            .unwrap_or("local".into())
    });
    &NAME
}

pub(crate) fn name_of(caller: &Caller) -> &str {
    caller.subject().unwrap_or(local_user())
}

/// What binds things in `store` to `caller`. Where the store is shared, there are several local users.
pub(crate) fn owner(store: &Store, caller: &Caller) -> String {
    if store.is_shared() && caller.subject().is_none() { format!("local:{}", local_user()) } else { caller.key() }
}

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
        let mut known = self.0.secrets.write();
        *known = known.and(secrets);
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
        self.0.store.close().await;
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
        let argument_tokens = call.arguments.as_deref().map_or(0, estimate_tokens);
        Entry {
            audit: &self.0,
            state: State::Unwritten(Box::new(call)),
            since: Instant::now(),
            argument_tokens,
            saved_tokens: 0,
            outcome: None,
            open: self.0.open_entries.clone(),
        }
    }
}

fn estimate_tokens(text: &str) -> i64 {
    crate::context::tokens::estimate(text) as i64
}

/// The record of one call. If it is dropped unfinished, the call is recorded as cancelled.
pub(crate) struct Entry<'a> {
    audit: &'a Shared,
    state: State,
    since: Instant,
    argument_tokens: i64,
    /// What the model is spared.
    pub saved_tokens: usize,
    /// Set if the result alone does not tell.
    outcome: Option<&'static str>,
    open: Arc<()>,
}

enum State {
    Unwritten(Box<Call>),
    Starting(BoxFuture<'static, Result<i64, Error>>),
    Started(i64),
    Finished,
}

impl Entry<'_> {
    fn edit(&mut self, change: impl FnOnce(&mut Call)) {
        if let State::Unwritten(call) = &mut self.state {
            change(call);
        }
    }

    pub fn server(&mut self, name: &str) {
        self.edit(|call| call.server = name.to_owned());
    }

    pub fn has_run_since(&mut self, time_ms: i64) {
        self.since =
            self.since.checked_sub(Duration::from_millis((now_ms() - time_ms).max(0) as u64)).unwrap_or(self.since);
    }

    /// [`Entry::refuse`], for a call that no rate limit holds back: it must not be able to fill the store.
    pub fn turn_away(&mut self, decision: &str, by: &str) {
        self.refuse(decision, by);
        self.edit(|call| {
            call.tool = excerpt(&call.tool).into_owned();
            for text in [&mut call.arguments, &mut call.client]
                .into_iter()
                .flatten()
                .filter(|text| text.len() > TURNED_AWAY_BYTES)
            {
                *text = Json::string(&format!("{}…", &text[..text.floor_char_boundary(TURNED_AWAY_BYTES)])).to_string();
            }
        });
    }

    /// Records why the call runs, and who or what says so.
    pub fn allow(&mut self, decision: &str, by: &str) {
        self.edit(|call| (call.decision, call.decided_by) = (decision.to_owned(), by.to_owned()));
    }

    /// Records the decision that follows from who is calling. The guard may replace it.
    pub fn admit(&mut self, mode: Mode, method: &Method, caller: &Caller) {
        match mode {
            Mode::Guarded if *method == Method::CallTool => self.allow("undecided", "Ferrule"),
            Mode::Guarded => self.allow("read-only", "the method"),
            Mode::Transparent => self.allow("unguarded", "--transparent"),
            Mode::Person => self.allow("by hand", name_of(caller)),
        }
    }

    /// Records why the call does not run.
    pub fn refuse(&mut self, decision: &str, by: &str) {
        self.allow(decision, by);
        self.outcome = Some("refused");
    }

    /// Puts the call on record before it runs.
    pub async fn start(&mut self) -> Result<(), Error> {
        if let State::Unwritten(call) = std::mem::replace(&mut self.state, State::Finished) {
            self.state = State::Starting(
                self.audit.store.record(*call, Ending { outcome: "started".into(), ..Ending::default() }).boxed(),
            );
        }
        if let State::Starting(written) = &mut self.state {
            let written = written.await;
            self.state = written.clone().map_or(State::Finished, State::Started);
            written.map_err(|error| {
                Error::internal(format!("The call was not run, because it cannot be recorded. {error}"))
            })?;
        }
        Ok(())
    }

    fn ending(&self, outcome: &str, result: Option<Json>) -> Ending {
        let result = result.map(|json| self.audit.secrets.read().json(&json).text().to_owned());
        let tokens = self.argument_tokens + result.as_deref().map_or(0, estimate_tokens);
        let (duration_us, saved) = (self.since.elapsed().as_micros() as i64, self.saved_tokens as i64);
        Ending { outcome: outcome.into(), duration_us, tokens, saved, result }
    }

    /// Puts the reply on record and passes it on. If that fails, so does the call.
    pub async fn finish(self, reply: Result<Reply, Error>) -> Result<Reply, Error> {
        self.record(&reply).await.and(reply)
    }

    pub async fn record(mut self, reply: &Result<Reply, Error>) -> Result<(), Error> {
        let (outcome, result) = match reply {
            Ok(Reply::Complete(result)) if result.get("isError") == Some(&Json::TRUE) => {
                (self.outcome.unwrap_or("failed"), result.to_json())
            }
            Ok(Reply::Complete(result)) => ("ok", result.to_json()),
            Ok(Reply::Task(handle)) => ("task", handle.to_json()),
            Ok(Reply::InputRequired(questions)) => {
                ("asked", mcp_ferrule::model::Questions { state: None, ..questions.clone() }.into_result().to_json())
            }
            Err(error) => (self.outcome.unwrap_or("error"), Object::new().with("error", error.to_json()).to_json()),
        };
        let ending = self.ending(outcome, Some(result));
        let withheld = |what, error| Error::internal(format!("{what}, because it cannot be recorded. {error}"));
        match std::mem::replace(&mut self.state, State::Finished) {
            State::Unwritten(call) => drop(
                self.audit
                    .store
                    .record(*call, ending)
                    .await
                    .map_err(|error| withheld("The result is withheld", error))?,
            ),
            State::Started(id) => self
                .audit
                .store
                .conclude(id, ending)
                .await
                .map_err(|error| withheld("The call has run, but its result is withheld", error))?,
            State::Starting(_) | State::Finished => {}
        }
        Ok(())
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let store = &self.audit.store;
        match std::mem::replace(&mut self.state, State::Finished) {
            State::Finished => {}
            State::Unwritten(call) => drop(store.record(*call, self.ending("cancelled", None))),
            State::Started(id) => drop(store.conclude(id, self.ending("cancelled", None))),
            State::Starting(written) => {
                let (store, ending, open) = (store.clone(), self.ending("cancelled", None), self.open.clone());
                let conclude = async move { (written.await.map(|id| drop(store.conclude(id, ending))), open) };
                tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(conclude)).ok();
            }
        }
    }
}

/// What a finished task came to, as if it were the reply to its call. `None` if it has not finished.
pub(crate) fn outcome_of_task(task: &Object) -> Option<Result<Reply, Error>> {
    Some(match task.get("status")?.decode().ok()? {
        TaskStatus::Completed => Ok(Reply::Complete(task.get("result").and_then(Json::members).unwrap_or_default())),
        TaskStatus::Failed => Err(Error::from_json(task.get("error").unwrap_or(&Json::NULL))),
        TaskStatus::Cancelled => Err(Error::internal("The task was cancelled")),
        _ => return None,
    })
}

/// A service with an audit record, and nothing else changed.
pub struct Audited<S> {
    /// What answers.
    pub service: S,
    /// What it is called in the record.
    pub name: String,
    /// Who is calling.
    pub mode: Mode,
    /// The record.
    pub audit: Audit,
}

impl<S: Service> Service for Audited<S> {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let begin = || {
            let mut entry = self.audit.begin(&request, &cx);
            entry.server(&self.name);
            entry.admit(self.mode, &request.method, cx.caller());
            entry
        };
        if request.method == Method::GetTask {
            let mut reply = self.service.call(request.clone(), cx.clone()).await?;
            if let Some(outcome) = outcome_of_task(reply.members_mut()) {
                begin().record(&outcome).await?;
            }
            return Ok(reply);
        }
        if !request.method.may_ask() {
            return self.service.call(request, cx).await;
        }
        let mut entry = begin();
        // A bridge does not read the tools' hints, so any call may have effects.
        if request.method == Method::CallTool {
            entry.start().await?;
        }
        let reply = self.service.call(request, cx).await;
        entry.finish(reply).await
    }
}
