//! One client's messages, whatever carries them: which era each belongs to, and which calls are open.

use std::{
    collections::hash_map::Entry,
    pin::pin,
    sync::{Arc, OnceLock},
};

use foldhash::HashMap;
use futures_util::future::{BoxFuture, join_all, ready};
use mcp_ferrule_wire::{Frame, Id, Malformed, Message, write_response};
use parking_lot::Mutex;

use super::{Endpoint, handshake::Handshake, modern};
use crate::{
    Answerer, CallInfo, Caller, Context, Conversation, Error, Method, Notifier, Object, Request, Revision,
    memory::Reservation, meta, util::Latch,
};

pub(super) struct Session {
    pub endpoint: Arc<Endpoint>,
    conversation: Conversation,
    /// Where notifications go that belong to no call.
    standing: Notifier,
    handshake: OnceLock<Handshake>,
    calls: Mutex<HashMap<Id, Context>>,
    closing: Latch,
}

/// What is sent back for one frame.
pub(super) enum Answer {
    Single(Option<Id>, Result<Object, Error>),
    Batch(Vec<Answer>),
    /// With the room that it takes, which is kept until it has been written.
    Large(Box<Answer>, Box<Reservation>),
}

/// The work that a frame has caused. It gives `None` if the client has cancelled it.
pub(super) type Work = BoxFuture<'static, Option<Answer>>;

impl Answer {
    /// The answer to a call; `None` if it was cancelled.
    pub fn of(id: Id, outcome: Option<Result<Object, Error>>, cx: &Context) -> Option<Self> {
        let outcome = outcome?;
        let room = cx.take_room().filter(|_| outcome.is_ok());
        let answer = Answer::Single(Some(id), outcome);
        Some(match room {
            Some(room) => Answer::Large(Box::new(answer), room),
            None => answer,
        })
    }

    pub fn into_room(self) -> Option<Reservation> {
        match self {
            Answer::Large(_, room) => Some(*room),
            _ => None,
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Answer::Single(id, outcome) => write_response(id.as_ref(), outcome, out),
            Answer::Large(answer, _) => answer.write(out),
            Answer::Batch(answers) => {
                for (index, answer) in answers.iter().enumerate() {
                    out.push(if index == 0 { b'[' } else { b',' });
                    answer.write(out);
                }
                out.push(b']');
            }
        }
    }
}

/// Keeps a call's id taken until it is dropped.
struct OpenCall {
    session: Arc<Session>,
    id: Id,
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.session.calls.lock().remove(&self.id);
    }
}

fn at_once(id: Option<Id>, outcome: Result<Object, Error>) -> Option<Work> {
    Some(Box::pin(ready(Some(Answer::Single(id, outcome)))))
}

impl Session {
    pub fn new(endpoint: Arc<Endpoint>, standing: Notifier) -> Arc<Self> {
        let (conversation, calls, closing) = Default::default();
        Arc::new(Session { endpoint, conversation, standing, handshake: OnceLock::new(), calls, closing })
    }

    /// The revision agreed in `initialize`.
    pub fn revision(&self) -> Option<Revision> {
        self.handshake.get().map(|handshake| handshake.revision)
    }

    pub fn open_calls(&self) -> usize {
        self.calls.lock().len()
    }

    /// Takes in a frame. All that depends on the order of messages happens here; the returned work may run at any
    /// time. `outlet` is the way to the client for whatever the work has to say before its answer.
    pub fn receive(self: &Arc<Self>, frame: Frame, caller: &Caller, outlet: &Notifier) -> Option<Work> {
        match frame {
            Frame::Single(message) => self.receive_one(message, caller, outlet),
            Frame::Batch(messages) if self.revision().is_some_and(Revision::has_batches) => {
                let work: Vec<_> =
                    messages.into_iter().filter_map(|message| self.receive_one(message, caller, outlet)).collect();
                (!work.is_empty()).then(|| -> Work {
                    Box::pin(async {
                        let answers: Vec<_> = join_all(work).await.into_iter().flatten().collect();
                        (!answers.is_empty()).then_some(Answer::Batch(answers))
                    })
                })
            }
            Frame::Batch(_) => at_once(None, Err(no_batches())),
        }
    }

    fn receive_one(
        self: &Arc<Self>,
        message: Result<Message, Malformed>,
        caller: &Caller,
        outlet: &Notifier,
    ) -> Option<Work> {
        match message {
            Ok(Message::Request(id, request)) => return self.start(id, request, caller, outlet),
            Err(Malformed { id, error, wants_reply: true }) => return at_once(id, Err(error)),
            Ok(Message::Notification(notification)) if notification.method == Method::Cancelled => {
                let id = Id::from_json(notification.params.get("requestId")?)?;
                self.calls.lock().get(&id)?.cancel();
            }
            Ok(Message::Notification(it)) if matches!(it.method, Method::Initialized | Method::Progress) => {}
            Ok(Message::Notification(notification)) => self.endpoint.on_notification.as_ref()?(notification),
            Ok(Message::Response(id, outcome)) => self.handshake.get()?.answer(&id?, outcome),
            Err(Malformed { id, error, .. }) => self.handshake.get()?.answer(&id?, Err(error)),
        }
        None
    }

    fn call_info(&self, caller: &Caller, outlet: &Notifier) -> CallInfo {
        let (caller, conversation) = (caller.clone(), Some(self.conversation.clone()));
        CallInfo { caller, conversation, notifier: Some(outlet.clone()), ..CallInfo::default() }
    }

    fn start(self: &Arc<Self>, id: Id, mut request: Request, caller: &Caller, outlet: &Notifier) -> Option<Work> {
        let is_modern = self.is_modern(&request);
        if !is_modern && request.method == Method::Ping {
            return at_once(Some(id), Ok(Object::new()));
        }
        let cx = match self.admit(&id, &mut request, is_modern, self.call_info(caller, outlet)) {
            Ok(cx) => cx,
            Err(error) => return at_once(Some(id), Err(error)),
        };
        let call = OpenCall { session: self.clone(), id };
        // Two futures, so that neither era pays for the size of the other's.
        Some(if is_modern {
            Box::pin(async move {
                let OpenCall { session, .. } = &call;
                let outcome = cx.govern(pin!(modern::respond(&session.endpoint, request, &cx, &session.closing))).await;
                Answer::of(call.id.clone(), outcome, &cx)
            })
        } else {
            Box::pin(async move {
                let (session, handshake) = (&call.session, call.session.handshake.get()?);
                let outcome =
                    cx.govern(pin!(handshake.respond(&session.endpoint, request, &cx, &session.standing))).await;
                Answer::of(call.id.clone(), outcome, &cx)
            })
        })
    }

    /// A request with no sign of its era counts as modern until `initialize`, and is refused as such.
    fn is_modern(&self, request: &Request) -> bool {
        match self.revision() {
            Some(agreed) => {
                modern::claims(request) && request.meta.get_str(meta::VERSION).as_deref() != Some(agreed.as_str())
            }
            None => modern::claims(request) || !matches!(request.method, Method::Initialize | Method::Ping),
        }
    }

    fn admit(
        self: &Arc<Self>,
        id: &Id,
        request: &mut Request,
        is_modern: bool,
        mut info: CallInfo,
    ) -> Result<Context, Error> {
        let mut calls = self.calls.lock();
        if calls.len() >= self.endpoint.limits.calls {
            return Err(too_many_calls(self.endpoint.limits.calls));
        }
        let Entry::Vacant(entry) = calls.entry(id.clone()) else {
            return Err(Error::invalid_request(format!(
                "The id {id} belongs to a call that is still open; use another"
            )));
        };
        if is_modern {
            modern::admit(id, request, &mut info)?;
        } else {
            if request.method == Method::Initialize && self.handshake.set(Handshake::open(request)?).is_err() {
                return Err(Error::invalid_request("This session is already initialized; go on with other requests"));
            }
            info.answerer = (request.method == Method::Initialize).then(|| self.answerer());
            self.handshake.get().map(|handshake| handshake.admit(request, &mut info)).transpose()?;
        }
        Ok(entry.insert(Context::new(info)).clone())
    }

    fn answerer(self: &Arc<Self>) -> Answerer {
        let session = Arc::downgrade(self);
        Arc::new(move |question| {
            let session = session.upgrade();
            Box::pin(async move {
                let open = session.as_ref().and_then(|session| Some((session, session.handshake.get()?)));
                let (session, handshake) = open.ok_or_else(|| Error::internal("The client has gone"))?;
                handshake.ask(&session.endpoint, question, &session.standing).await
            })
        })
    }

    /// Starts passing changes of the lists to a handshake client.
    pub fn watch_lists(&self, caller: &Caller) {
        if let Some(handshake) = self.handshake.get() {
            handshake.watch_lists(&self.endpoint, self.call_info(caller, &self.standing), &self.standing);
        }
    }

    /// The client will send nothing more. Open calls go on, but nothing waits for the client any longer.
    pub fn hang_up(&self) {
        self.closing.set();
        self.handshake.get().map(Handshake::hang_up);
    }

    /// Ends the session, and cancels its calls.
    pub fn end(&self) {
        self.hang_up();
        self.calls.lock().values().for_each(Context::cancel);
        self.conversation.end();
    }
}

pub(super) fn no_batches() -> Error {
    Error::invalid_request("Only revision 2025-03-26 has batches; send each message on its own")
}

fn too_many_calls(limit: usize) -> Error {
    Error::internal(format!("There are already {limit} calls in flight; wait for some to finish, then send this again"))
        .with_http_status(503)
}
