//! A handshake server asks its questions in the middle of a call. The call is then parked under a ticket, which
//! travels as `requestState`; the retry resumes it, and never sends it again.

use std::{collections::HashMap, sync::Arc};

use mcp_ferrule_wire::Id;
use parking_lot::Mutex;

use super::link::{Event, LiveCall};
use crate::{Answers, Caller, Context, Error, Object, Reply, Request, model::Questions, random_id, util::Background};

#[derive(Default)]
pub(super) struct Parking(Arc<Mutex<HashMap<String, Parked>>>);

struct Parked {
    call: LiveCall,
    caller: Caller,
    open: Vec<(Id, Request)>,
    _expiry: Background,
}

fn key(id: &Id) -> String {
    format!("q{}", id.to_string().replace('"', "'"))
}

impl Parking {
    /// Waits for the call's result, or for questions that the caller can answer.
    pub async fn follow(&self, mut call: LiveCall, cx: &Context) -> Result<Reply, Error> {
        loop {
            let mut questions = match call.next().await {
                Event::Outcome(outcome) => return outcome.map(Reply::Complete),
                Event::Questions(questions) => questions,
            };
            questions.retain(|(id, question)| {
                cx.capabilities().check(question).map_err(|error| call.answer(id, Err(error))).is_ok()
            });
            if !questions.is_empty() {
                return Ok(self.park(call, questions, cx));
            }
        }
    }

    fn park(&self, call: LiveCall, open: Vec<(Id, Request)>, cx: &Context) -> Reply {
        let ticket = random_id();
        let requests = open.iter().map(|(id, question)| (key(id), question.clone())).collect();
        let (lot, own_ticket, own_cx, time) = (Arc::downgrade(&self.0), ticket.clone(), cx.clone(), call.answer_time());
        let mut parked = self.0.lock();
        let expiry = Background::spawn(async move {
            let _ = tokio::time::timeout(time, own_cx.cancelled()).await;
            let Some(abandoned) = lot.upgrade().and_then(|lot| lot.lock().remove(&own_ticket)) else { return };
            for (id, _) in &abandoned.open {
                abandoned.call.answer(id, Err(Error::internal("The client gave no answer")));
            }
        });
        parked.insert(ticket.clone(), Parked { call, caller: cx.caller().clone(), open, _expiry: expiry });
        Reply::InputRequired(Questions { requests, state: Some(ticket), extra: Object::new() })
    }

    pub async fn resume(&self, request: &Request, cx: &Context) -> Result<Reply, Error> {
        let mut answers = Answers::of(request)?;
        let ticket = request.params.get_str("requestState").unwrap_or_default();
        let parked = {
            let mut lot = self.0.lock();
            lot.get(&*ticket)
                .is_some_and(|parked| parked.caller == *cx.caller())
                .then(|| lot.remove(&*ticket))
                .flatten()
        };
        let gone = || {
            Error::invalid_params(
                "This question has expired or was already answered; call again without `requestState`",
            )
        };
        let Parked { call, mut open, .. } = parked.ok_or_else(gone)?;
        call.hand_to(cx);
        open.retain(|(id, _)| {
            let answer = answers.take(&key(id)).and_then(|answer| answer.map(|json| json.members()).transpose());
            answer.map(|answer| call.answer(id, answer)).is_none()
        });
        if open.is_empty() { self.follow(call, cx).await } else { Ok(self.park(call, open, cx)) }
    }
}
