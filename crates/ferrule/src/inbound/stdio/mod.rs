//! Serves one client over a pair of blocking streams.
//!
//! One thread reads a request, runs it as far as it goes without waiting, and writes the reply: two system calls
//! a call, on pipes, sockets, files and terminals alike. A call that has to wait moves to the Tokio runtime. A call
//! that blocks keeps the thread, and a watchdog starts another to go on reading.

mod handover;
mod outbox;

use std::{
    io::{self, Read},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    task::Poll,
    thread::{self, Thread},
    time::{Duration, Instant},
};

use bytes::Bytes;
use mcp_ferrule_wire::{Frame, Line, LineBuffer, Malformed, Message};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use self::{handover::Handover, outbox::Outbox};
use super::{
    Endpoint,
    session::{Answer, Session, Work},
};
use crate::{
    Caller, Method, Notifier,
    memory::{LARGE_BYTES, REQUESTS},
    platform::Output,
    server::may_block_here,
    util::Latch,
};

/// How often the watchdog looks. A blocking call holds up others for at most two of these.
const TICK: Duration = Duration::from_millis(2);
/// How long input waits for one of a full set of calls to finish, before further calls are refused.
const PATIENCE_WHEN_FULL: Duration = Duration::from_secs(1);
/// Replies are written when input runs dry, or sooner once there are this many bytes of them.
const BATCH_BYTES: usize = 64 << 10;

struct Connection {
    session: Arc<Session>,
    outbox: Arc<Outbox>,
    outlet: Notifier,
    runtime: Handle,
    /// Held while reading and admitting, and never while a handler runs or a reply is written.
    input: Mutex<Input>,
    /// The number of the thread whose turn it is to read. It changes only while `input` is held.
    reader: AtomicU64,
    /// Counts the steps that readers have begun, so that the watchdog can tell busy from stuck.
    steps: AtomicU64,
    /// Work whose reply is not yet queued.
    unanswered: AtomicUsize,
    watchdog: OnceLock<Thread>,
    watchdog_sleeps: AtomicBool,
    input_ended: Latch,
}

struct Input {
    stream: Box<dyn Read + Send>,
    lines: LineBuffer,
    /// Bytes of replies queued since the last flush.
    unflushed: usize,
    is_refusing: bool,
    end: Option<io::Result<()>>,
}

enum Step {
    Run(Work),
    Flush,
}

pub(super) async fn serve(endpoint: Endpoint, stream: Box<dyn Read + Send>, output: Box<dyn Output>) -> io::Result<()> {
    let limits = endpoint.limits;
    let outbox = Arc::new(Outbox::new(output, limits.queued_bytes));
    let outlet = Notifier(outbox.clone());
    let lines = LineBuffer::new(limits.message_bytes);
    let connection = Arc::new(Connection {
        session: Session::new(Arc::new(endpoint), outlet.clone()),
        outbox,
        outlet,
        runtime: Handle::current(),
        input: Mutex::new(Input { stream, lines, unflushed: 0, is_refusing: false, end: None }),
        reader: AtomicU64::new(0),
        steps: AtomicU64::new(0),
        unanswered: AtomicUsize::new(0),
        watchdog: OnceLock::new(),
        watchdog_sleeps: AtomicBool::new(false),
        input_ended: Latch::default(),
    });
    let _stop = scopeguard::guard((), |()| {
        connection.session.end();
        connection.outbox.close();
        connection.watchdog.get().map(Thread::unpark);
    });
    let watchdog = connection.spawn("mcp-watchdog", Connection::watch)?;
    connection.watchdog.get_or_init(|| watchdog);
    connection.spawn("mcp-writer", |connection| connection.outbox.keep_writing())?;
    connection.spawn("mcp-reader", |connection| connection.read(0))?;
    tokio::select! {
        outcome = connection.drain(limits.drain_time) => outcome?,
        () = connection.outbox.closed.wait() => {}
        never = handover::keep_a_timer_near() => match never {},
    }
    connection.outbox.take_failure().map_or(Ok(()), Err)
}

impl Connection {
    fn spawn(self: &Arc<Self>, name: &str, body: impl FnOnce(&Arc<Self>) + Send + 'static) -> io::Result<Thread> {
        let connection = self.clone();
        Ok(thread::Builder::new().name(name.into()).spawn(move || body(&connection))?.thread().clone())
    }

    /// Waits for the end of input, then for the last replies to be written.
    async fn drain(&self, time: Duration) -> io::Result<()> {
        self.input_ended.wait().await;
        self.session.hang_up();
        let deadline = Instant::now() + time;
        while self.unanswered.load(SeqCst) > 0 || !self.outbox.is_drained() {
            if Instant::now() > deadline {
                tracing::warn!("gave up on {} open calls, {time:?} after input ended", self.session.open_calls());
                break;
            }
            tokio::time::sleep(TICK).await;
        }
        self.input.lock().end.replace(Ok(())).unwrap_or(Ok(()))
    }

    fn read(self: &Arc<Self>, reader: u64) {
        let _runtime = self.runtime.enter();
        may_block_here();
        let mut handover = Handover::to(self.runtime.clone());
        let mut input = self.input.lock();
        let is_my_turn = || self.reader.load(SeqCst) == reader;
        while is_my_turn()
            && let Some(step) = self.next_step(&mut input)
        {
            self.steps.fetch_add(1, SeqCst);
            drop(input);
            if self.watchdog_sleeps.load(SeqCst) {
                self.watchdog.get().map(Thread::unpark);
            }
            let unflushed = match step {
                Step::Run(work) => self.run(work, &mut handover),
                Step::Flush => {
                    self.outbox.flush();
                    0
                }
            };
            // Our successor may hold the input for as long as the client is silent, so look before waiting for it.
            if !is_my_turn() {
                return self.outbox.flush();
            }
            input = self.input.lock();
            input.unflushed = input.unflushed.max(unflushed);
        }
        drop(input);
        self.outbox.flush();
    }

    /// Reads until there is something to do. `None` at the end of input.
    fn next_step(&self, input: &mut Input) -> Option<Step> {
        if input.unflushed >= self.session.endpoint.limits.queued_bytes {
            self.outbox.wait_for_room();
        }
        while !self.outbox.closed.is_set() {
            let line = if input.unflushed < BATCH_BYTES { input.lines.next_line() } else { None };
            if let Some(line) = line {
                if let Some(work) = self.admit(line, input) {
                    return Some(Step::Run(work));
                }
            } else if std::mem::take(&mut input.unflushed) > 0 {
                return Some(Step::Flush);
            } else if input.end.is_some() {
                break;
            } else {
                self.outbox.wait_for_room();
                match input.stream.read(input.lines.space()) {
                    Ok(count) => {
                        input.lines.filled(count);
                        input.end = (count == 0).then_some(Ok(()));
                    }
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => input.end = Some(Err(error)),
                }
            }
        }
        self.input_ended.set();
        None
    }

    fn admit(&self, line: Line, input: &mut Input) -> Option<Work> {
        let frame = match line {
            Line::Text(text) if text.len() >= LARGE_BYTES => self.parse_when_there_is_room(text),
            Line::Text(text) => Frame::parse(text),
            Line::TooLong(refusal) => Frame::Single(Err(refusal)),
        };
        match &frame {
            Frame::Single(Ok(Message::Request(..))) => self.wait_for_a_free_call(input),
            Frame::Single(Ok(Message::Notification(it))) if it.method == Method::Initialized => {
                self.session.watch_lists(&Caller::default())
            }
            _ => {}
        }
        let work = self.session.receive(frame, &Caller::default(), &self.outlet)?;
        self.unanswered.fetch_add(1, SeqCst);
        Some(work)
    }

    fn parse_when_there_is_room(&self, text: Bytes) -> Frame {
        // What is held may be waiting for its reply to go out.
        self.outbox.wake_writer();
        let error = match self.runtime.block_on(REQUESTS.reserve(&Caller::default(), text.len())) {
            Ok(room) => return Frame::parse(room.tie_to(text)),
            Err(error) => error,
        };
        match Frame::parse(text) {
            Frame::Single(Ok(Message::Request(id, _))) => {
                Frame::Single(Err(Malformed { id: Some(id), error, wants_reply: true }))
            }
            other => other,
        }
    }

    /// A burst of calls is slowed down rather than refused. But the open calls may be waiting for input
    /// themselves, so reading must go on in the end.
    fn wait_for_a_free_call(&self, input: &mut Input) {
        let is_full = || self.unanswered.load(SeqCst) >= self.session.endpoint.limits.calls;
        if !is_full() {
            input.is_refusing = false;
        } else if !input.is_refusing {
            self.outbox.wake_writer();
            let started = Instant::now();
            while is_full() && started.elapsed() < PATIENCE_WHEN_FULL {
                thread::sleep(TICK);
            }
            input.is_refusing = is_full();
        }
    }

    /// Runs `work` here until it has to wait. Returns the bytes now queued, if it finished.
    fn run(self: &Arc<Self>, mut work: Work, handover: &mut Handover) -> usize {
        if let Poll::Ready(answer) = handover.poll(&mut work) {
            return self.finish(answer).0;
        }
        let connection = self.clone();
        handover.go_on(Box::pin(async move {
            match connection.finish(work.await) {
                (_, 0) => connection.outbox.flush_or_wake_writer(),
                // The replies of other calls can share the write.
                _ => connection.outbox.wake_writer(),
            }
        }));
        0
    }

    /// Queues an answer. Returns the bytes now queued, and how many answers are still to come.
    fn finish(&self, answer: Option<Answer>) -> (usize, usize) {
        let queued = answer.as_ref().map_or(0, |answer| self.outbox.push(|out| answer.write(out)));
        if let Some(room) = answer.and_then(Answer::into_room) {
            self.outbox.keep_until_written(room);
        }
        (queued, self.unanswered.fetch_sub(1, SeqCst) - 1)
    }

    /// Starts a new reader whenever the current one stays in one step for a whole tick.
    fn watch(self: &Arc<Self>) {
        while !self.outbox.closed.is_set() && !self.input_ended.is_set() {
            let before = self.steps.load(SeqCst);
            thread::sleep(TICK);
            let has_moved = || self.steps.load(SeqCst) != before;
            if has_moved() {
                // A run of slowish calls must not hold back the replies to the first ones.
                self.outbox.wake_writer();
            } else if let Some(mut input) = self.input.try_lock().filter(|_| !has_moved()) {
                let next = self.reader.load(SeqCst) + 1;
                match self.spawn("mcp-reader", move |connection| connection.read(next)) {
                    Ok(_) => {
                        self.reader.store(next, SeqCst);
                        // The successor starts with a flush, for a reply that was queued this very moment.
                        input.unflushed += 1;
                    }
                    Err(error) => tracing::warn!("calls must wait for a blocking one: cannot start a thread: {error}"),
                }
            } else {
                // The reader is waiting for input, and wakes us when it has some.
                self.watchdog_sleeps.store(true, SeqCst);
                if !has_moved() {
                    thread::park();
                }
                self.watchdog_sleeps.store(false, SeqCst);
            }
        }
    }
}
