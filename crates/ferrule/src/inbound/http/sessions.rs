//! Handshake sessions. Each is plain data; one task for all of them expires the idle ones.

use std::{
    collections::{HashMap, VecDeque},
    future::poll_fn,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use http::{HeaderMap, HeaderValue, StatusCode};
use mcp_ferrule_wire::Frame;
use parking_lot::{Mutex, RwLock};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

use super::{
    HttpOptions,
    response::{self, Refusal, Response, own_status},
    stream::{Reader, Stream},
};
use crate::{
    Caller, Endpoint, Error, Notifier, Revision,
    inbound::session::{Answer, Session, Work},
    mirror::header,
    random_id,
    util::Background,
};

/// A call that takes longer than this gets an event stream, so that its result survives a broken connection.
const PLAIN_REPLY_TIME: Duration = Duration::from_secs(1);
/// How long, and how many, finished streams can still be resumed.
const RESUME_TIME: Duration = Duration::from_secs(60);
const FINISHED_STREAMS: usize = 32;
/// What may wait for a client that has no GET stream open, besides what any stream keeps for resuming.
const STANDING_BYTES: usize = 64 << 10;
/// When all places are taken, a session that has been idle for this long makes way for a new one.
const IDLE_WHEN_FULL: Duration = Duration::from_secs(60);
/// An authenticated caller may hold one such share of the sessions.
const SHARES: usize = 4;

pub(super) struct Sessions {
    endpoint: Arc<Endpoint>,
    by_id: RwLock<HashMap<HeaderValue, Arc<HttpSession>>>,
    limit: usize,
    idle_time: Duration,
    sweeper: OnceLock<Background>,
}

pub(super) struct HttpSession {
    session: Arc<Session>,
    caller: Caller,
    /// Stream 0, for what belongs to no call.
    standing: Arc<Stream>,
    last_stream: AtomicU64,
    resumable: Mutex<VecDeque<Arc<Stream>>>,
    last_active: Mutex<Instant>,
}

impl Sessions {
    pub fn new(endpoint: Arc<Endpoint>, options: &HttpOptions) -> Arc<Self> {
        let (limit, idle_time) = (options.sessions, options.session_idle_time);
        Arc::new(Sessions { endpoint, by_id: RwLock::default(), limit, idle_time, sweeper: OnceLock::new() })
    }

    /// Answers `initialize`.
    pub async fn open(self: &Arc<Self>, initialize: Frame, caller: Caller) -> Result<Response, Refusal> {
        let standing = Stream::new(Some(0), STANDING_BYTES);
        let session = Arc::new(HttpSession {
            session: Session::new(self.endpoint.clone(), Notifier(standing.clone())),
            caller: caller.clone(),
            standing,
            last_stream: AtomicU64::new(0),
            resumable: Mutex::default(),
            last_active: Mutex::new(Instant::now()),
        });
        // Twice: first so that a full server does no work, then so that the limit holds.
        self.session_to_evict(&self.by_id.read(), &caller)?;
        let work = session.session.receive(initialize, &caller, &Notifier(session.standing.clone()));
        let answer = work.expect("a request causes work").await.expect("nobody knows this session yet");
        let has_failed = matches!(answer, Answer::Single(_, Err(_)));
        let mut response = answered(answer);
        if !has_failed {
            let id = HeaderValue::try_from(random_id()).expect("hex is fit for a header");
            let mut by_id = self.by_id.write();
            if let Some(idle) = self.session_to_evict(&by_id, &caller)? {
                by_id.remove(&idle);
            }
            by_id.insert(id.clone(), session);
            response.headers_mut().insert(header::SESSION, id);
            self.sweeper.get_or_init(|| self.start_sweeping());
        }
        Ok(response)
    }

    /// The session that has to go before `caller` can have a new one.
    fn session_to_evict(
        &self,
        by_id: &HashMap<HeaderValue, Arc<HttpSession>>,
        caller: &Caller,
    ) -> Result<Option<HeaderValue>, Refusal> {
        let share = self.limit.div_ceil(SHARES);
        let has_share = caller.subject().is_some()
            && by_id.len() >= share
            && by_id.values().filter(|session| session.caller == *caller).count() >= share;
        if by_id.len() < self.limit && !has_share {
            return Ok(None);
        }
        let idlest = by_id
            .iter()
            .filter(|(_, session)| !has_share || session.caller == *caller)
            .map(|(id, session)| (session.idle_time(), id))
            .max()
            .filter(|(idle, _)| *idle > IDLE_WHEN_FULL);
        let count = if has_share { share } else { self.limit };
        let full = || Error::internal(format!("All {count} sessions are in use; end one, or try again later"));
        Ok(Some(idlest.ok_or_else(|| Refusal::with_status(StatusCode::SERVICE_UNAVAILABLE, full()))?.1.clone()))
    }

    fn start_sweeping(self: &Arc<Self>) -> Background {
        let (sessions, pause) =
            (Arc::downgrade(self), (self.idle_time / 4).clamp(Duration::from_millis(10), RESUME_TIME / 4));
        Background::spawn(async move {
            loop {
                tokio::time::sleep(pause).await;
                let Some(sessions) = sessions.upgrade() else { return };
                sessions.by_id.write().retain(|_, session| {
                    session.forget_finished_streams();
                    session.idle_time() < sessions.idle_time
                });
            }
        })
    }

    pub fn find(&self, headers: &HeaderMap, caller: &Caller) -> Result<Arc<HttpSession>, Refusal> {
        let found = headers.get(header::SESSION).and_then(|id| self.by_id.read().get(id).cloned());
        let unknown =
            || Refusal::new(StatusCode::NOT_FOUND, "The session has ended; send `initialize` without a session id");
        let session = found.filter(|session| session.caller == *caller).ok_or_else(unknown)?;
        if let Some(version) = headers.get(header::VERSION).map(|it| it.to_str().unwrap_or_default())
            && !Revision::parse(version).is_some_and(Revision::has_handshake)
        {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "MCP-Protocol-Version names no revision with sessions; send the one agreed in `initialize`",
            ));
        }
        *session.last_active.lock() = Instant::now();
        Ok(session)
    }

    pub fn delete(&self, headers: &HeaderMap, caller: &Caller) -> Result<Response, Refusal> {
        self.find(headers, caller)?.end();
        self.by_id.write().remove(&headers[header::SESSION]);
        Ok(response::empty(StatusCode::OK))
    }

    pub fn hang_up(&self) {
        for session in self.by_id.read().values() {
            session.session.hang_up();
            session.standing.end(None);
        }
    }

    pub fn has_open_calls(&self) -> bool {
        self.by_id.read().values().any(|session| session.session.open_calls() > 0)
    }
}

/// In this era 400 and 404 speak of the session, so an error of the call itself goes with 200.
fn answered(answer: Answer) -> Response {
    let status = if let Answer::Single(_, Err(error)) = &answer { own_status(error) } else { None };
    response::json(status.filter(|status| !matches!(status.as_u16(), 400 | 404)).unwrap_or(StatusCode::OK), answer)
}

/// In this era a broken connection does not cancel a call, so one that is dropped unfinished goes on as a task.
struct Outliving<'a> {
    work: Option<Work>,
    stream: &'a Arc<Stream>,
}

impl Outliving<'_> {
    /// The answer, unless the call is slow or has something to say before it.
    async fn plain_answer(&mut self, mut is_slow: impl FnMut(&mut Context) -> bool) -> Option<Answer> {
        poll_fn(|task| match self.work.as_mut().map(|work| work.as_mut().poll(task)) {
            Some(Poll::Ready(answer)) => {
                self.work = None;
                if answer.is_some() && !self.stream.has_events() {
                    return Poll::Ready(answer);
                }
                self.stream.end(answer);
                Poll::Ready(None)
            }
            _ if self.stream.poll_start(task).is_ready() || is_slow(task) => Poll::Ready(None),
            _ => Poll::Pending,
        })
        .await
    }
}

impl Drop for Outliving<'_> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && let Ok(runtime) = Handle::try_current()
        {
            let stream = self.stream.clone();
            runtime.spawn(async move { stream.end(work.await) });
        }
    }
}

impl HttpSession {
    pub async fn post(self: Arc<Self>, frame: Frame, caller: &Caller, can_stream: bool) -> Result<Response, Refusal> {
        if matches!(frame, Frame::Batch(_)) && !self.session.revision().is_some_and(Revision::has_batches) {
            return Err(Refusal::bad_request(None, crate::inbound::session::no_batches()));
        }
        let limit = if can_stream { self.session.endpoint.limits.queued_bytes } else { 0 };
        let stream = Stream::new(Some(self.last_stream.fetch_add(1, Relaxed) + 1), limit);
        let Some(work) = self.session.receive(frame, caller, &Notifier(stream.clone())) else {
            return Ok(response::empty(StatusCode::ACCEPTED));
        };
        let mut call = Outliving { work: Some(work), stream: &stream };
        let patience = if can_stream { PLAIN_REPLY_TIME } else { Duration::MAX };
        let mut timer = None;
        let is_slow =
            |task: &mut Context| timer.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(task).is_ready();
        if let Some(answer) = call.plain_answer(is_slow).await {
            return Ok(answered(answer));
        }
        drop(call);
        self.forget_finished_streams();
        self.resumable.lock().push_back(stream.clone());
        self.respond_with(stream.read(None))
    }

    /// Answers GET: the standing stream, or the rest of any stream after `Last-Event-ID`.
    pub fn listen(&self, headers: &HeaderMap, caller: &Caller) -> Result<Response, Refusal> {
        self.session.watch_lists(caller);
        let Some(last) = headers.get(header::LAST_EVENT) else { return self.respond_with(self.standing.read(None)) };
        let resume = || {
            let (number, position) = last.to_str().ok()?.split_once('-')?;
            let (number, position) = (number.parse().ok(), Some(position.parse().ok()?));
            if number == self.standing.number {
                return self.standing.read(position).or_else(|| self.standing.read(None));
            }
            self.resumable.lock().iter().find(|stream| stream.number == number)?.read(position)
        };
        self.respond_with(resume())
    }

    fn respond_with(&self, reader: Option<Reader>) -> Result<Response, Refusal> {
        let gone = || Refusal::new(StatusCode::BAD_REQUEST, "The events after that Last-Event-ID are no longer kept");
        Ok(response::events(
            reader.ok_or_else(gone)?.primed(self.session.revision().is_some_and(Revision::primes_streams)),
        ))
    }

    fn forget_finished_streams(&self) {
        let mut streams = self.resumable.lock();
        let mut finished = streams.iter().filter(|stream| stream.ended_at().is_some()).count();
        streams.retain(|stream| {
            let is_stale =
                stream.ended_at().is_some_and(|at| finished > FINISHED_STREAMS || at.elapsed() > RESUME_TIME);
            finished -= usize::from(is_stale);
            !is_stale
        });
    }

    fn idle_time(&self) -> Duration {
        let mut last_active = self.last_active.lock();
        if self.session.open_calls() > 0 || self.standing.has_reader() {
            *last_active = Instant::now();
        }
        last_active.elapsed()
    }

    fn end(&self) {
        self.session.end();
        self.standing.end(None);
    }
}

impl Drop for HttpSession {
    fn drop(&mut self) {
        self.end();
    }
}
