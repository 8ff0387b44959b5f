//! A handshake server asks its questions in the middle of a call. The call is then parked under a ticket, which
//! travels as `requestState`; the retry resumes it, and never sends it again.

use std::{collections::HashMap, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use mcp_ferrule_wire::Id;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::link::{Event, LiveCall};
use crate::{
    Answers, Caller, Context, Error, Method, Object, Reply, Request, model::Questions, random_id, util::Background,
};

/// A call that keeps another party waiting has only this part of the time to answer: by default, 30 seconds.
const SHARE_WHEN_CONTENDED: u32 = 20;
const TIME_TO_END: Duration = Duration::from_secs(5);
const TIME_TO_END_IF_CANCELLED: Duration = Duration::from_millis(250);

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

impl Parked {
    /// Stops the asking of questions that the server no longer needs answered.
    fn watch(&mut self, task: &mut std::task::Context, cx: &Context) {
        self.call.watch(task);
        self.open.iter().filter(|(id, _)| !self.call.wants_answer(id)).for_each(|(id, _)| cx.withdraw(key(id)));
    }

    /// Dismisses the questions, and gives the server `time` to reply before cancelling. A cancelled call may never
    /// be answered, and until it is, the questions of other parties are in doubt.
    async fn give_up(self, cx: &Context, time: Duration) {
        for (id, question) in &self.open {
            let dismissal = match question.method {
                Method::Elicit => Ok(Object::new().with("action", "cancel")),
                _ => Err(Error::internal("The client gave no answer")),
            };
            self.call.answer(id, dismissal);
            cx.withdraw(key(id));
        }
        let _ = timeout(time, self.call.outcome()).await;
    }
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
        let in_the_way = call.in_the_way();
        let expiry = Background::spawn(async move {
            let evicted = async {
                sleep(time / SHARE_WHEN_CONTENDED).await;
                in_the_way.await;
            };
            let watch = poll_fn(|task| {
                if let Some(lot) = lot.upgrade()
                    && let Some(parked) = lot.lock().get_mut(&own_ticket)
                {
                    parked.watch(task, &own_cx);
                }
                Poll::Pending
            });
            let time_to_end = tokio::select! {
                never = watch => never,
                () = own_cx.cancelled() => TIME_TO_END_IF_CANCELLED,
                () = sleep(time) => TIME_TO_END,
                () = evicted => TIME_TO_END,
            };
            let Some(abandoned) = lot.upgrade().and_then(|lot| lot.lock().remove(&own_ticket)) else { return };
            abandoned.give_up(&own_cx, time_to_end).await;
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
            answer.map(|answer| call.answer(id, answer)).is_none() && call.wants_answer(id)
        });
        if open.is_empty() { self.follow(call, cx).await } else { Ok(self.park(call, open, cx)) }
    }
}
