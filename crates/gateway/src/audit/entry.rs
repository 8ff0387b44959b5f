//! One call's way into the record.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use mcp_ferrule::{Caller, Error, Json, Method, Object, Reply, excerpt};
use mcp_ferrule_store::{Call, Ending, now_ms};

use super::Shared;
use crate::{
    Mode,
    callers::name_of,
    context::trimming::{Trimmed, binary_tokens},
};

/// How much is recorded of the arguments of a call that has no access or is over a rate limit.
const TURNED_AWAY_BYTES: usize = 4096;

fn estimate_tokens(text: &str) -> i64 {
    crate::context::tokens::estimate(text) as i64
}

/// Of the estimate for all of `result`, what a model does not read as text.
fn unread_tokens(result: &Object) -> i64 {
    let Some(content) = result.get("content").or(result.get("contents")) else { return 0 };
    // A client shows its model the content or the structured content.
    let repeated =
        result.get("structuredContent").map_or(0, |it| estimate_tokens(it.text()).min(estimate_tokens(content.text())));
    repeated + binary_tokens(content) as i64
}

/// The record of one call. If it is dropped unfinished, the call is recorded as cancelled.
pub(crate) struct Entry<'a> {
    audit: &'a Shared,
    state: State,
    since: Instant,
    argument_tokens: i64,
    /// What the model is spared.
    pub saved_tokens: usize,
    /// What it gets of a result that is trimmed.
    shown_tokens: Option<usize>,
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

impl<'a> Entry<'a> {
    pub(super) fn new(audit: &'a Shared, call: Call) -> Self {
        Entry {
            audit,
            argument_tokens: call.arguments.as_deref().map_or(0, estimate_tokens),
            state: State::Unwritten(Box::new(call)),
            since: Instant::now(),
            saved_tokens: 0,
            shown_tokens: None,
            outcome: None,
            open: audit.open_entries.clone(),
        }
    }

    fn edit(&mut self, change: impl FnOnce(&mut Call)) {
        if let State::Unwritten(call) = &mut self.state {
            change(call);
        }
    }

    pub fn server(&mut self, name: &str) {
        self.edit(|call| call.server = name.to_owned());
    }

    pub fn count_trimming(&mut self, trimmed: &Trimmed) {
        self.saved_tokens += trimmed.saved_tokens;
        self.shown_tokens = trimmed.shown_tokens;
    }

    /// Counts its duration from `time_ms`.
    pub fn backdate_to(&mut self, time_ms: i64) {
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

    /// Records what becomes of the call, and who or what says so.
    pub fn decide(&mut self, decision: &str, by: &str) {
        self.edit(|call| (call.decision, call.decided_by) = (decision.to_owned(), by.to_owned()));
    }

    /// Records the decision that follows from who is calling. The guard may replace it.
    pub fn admit(&mut self, mode: Mode, method: &Method, caller: &Caller) {
        match mode {
            Mode::Guarded if *method == Method::CallTool => self.decide("undecided", "Ferrule"),
            Mode::Guarded => self.decide("read-only", "the method"),
            Mode::Transparent => self.decide("unguarded", "--transparent"),
            Mode::Person => self.decide("by hand", name_of(caller)),
        }
    }

    /// Records why the call does not run.
    pub fn refuse(&mut self, decision: &str, by: &str) {
        self.decide(decision, by);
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
        let mut ending = self.ending(outcome, Some(result));
        if let Some(shown) = self.shown_tokens {
            ending.tokens = self.argument_tokens + shown as i64;
        } else if let Ok(Reply::Complete(result)) = reply {
            ending.tokens = (ending.tokens - unread_tokens(result)).max(self.argument_tokens);
        }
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
