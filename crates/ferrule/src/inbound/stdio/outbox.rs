//! Output that waits to be written.

use std::io::{self, ErrorKind};

use mcp_ferrule_wire::Id;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Request, context::Outlet, memory::Reservation, platform::Output, util::Latch};

/// A buffer that grew past this is given back once it is written.
const KEPT_SIZE: usize = 4 << 20;

/// Whoever may block writes for themselves, with [`Outbox::flush`]. Everyone else wakes the writer thread.
pub(super) struct Outbox {
    state: Mutex<State>,
    limit: usize,
    wake_writer: Condvar,
    written: Condvar,
    /// Set when the peer has stopped reading for good, or we are done.
    pub closed: Latch,
}

struct State {
    queue: Vec<u8>,
    /// The room of the large answers in the queue.
    rooms: Vec<Reservation>,
    /// The stream and a second buffer; `None` while someone writes.
    pen: Option<(Box<dyn Output>, Vec<u8>)>,
    /// Why a write failed, unless the peer had simply gone.
    failure: Option<io::Error>,
}

impl Outbox {
    pub fn new(output: Box<dyn Output>, limit: usize) -> Self {
        let state =
            Mutex::new(State { queue: Vec::new(), rooms: Vec::new(), pen: Some((output, Vec::new())), failure: None });
        Outbox { state, limit, wake_writer: Condvar::new(), written: Condvar::new(), closed: Latch::default() }
    }

    /// Queues one message, and returns how many bytes now wait.
    pub fn push(&self, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let queue = &mut self.state.lock().queue;
        write(queue);
        queue.push(b'\n');
        queue.len()
    }

    /// Keeps `room` until what is queued now has been written.
    pub fn keep_until_written(&self, room: Reservation) {
        let mut state = self.state.lock();
        if !state.queue.is_empty() {
            state.rooms.push(room);
        }
    }

    pub fn wake_writer(&self) {
        if !self.state.lock().queue.is_empty() {
            self.wake_writer.notify_one();
        }
    }

    /// Writes all that waits, unless someone else is writing: then they will.
    pub fn flush(&self) {
        self.write_out(&mut self.state.lock());
    }

    /// For those who must not block: writes what waits if that is quick, which saves a switch to the writer thread.
    pub fn flush_or_wake_writer(&self) {
        let state = &mut self.state.lock();
        if state.pen.as_ref().is_some_and(|(output, _)| output.takes_at_once(state.queue.len())) {
            self.write_once(state);
        }
        if !state.queue.is_empty() {
            self.wake_writer.notify_one();
        }
    }

    fn write_out(&self, state: &mut MutexGuard<State>) {
        while !state.queue.is_empty() && state.pen.is_some() {
            self.write_once(state);
        }
    }

    fn write_once(&self, state: &mut MutexGuard<State>) {
        let Some((mut output, mut buffer)) = state.pen.take() else { return };
        std::mem::swap(&mut state.queue, &mut buffer);
        let _rooms = std::mem::take(&mut state.rooms);
        self.written.notify_all();
        if let Err(error) = MutexGuard::unlocked(state, || output.write_all(&buffer).and_then(|()| output.flush())) {
            let has_left = matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
            state.failure = (!has_left).then_some(error);
            self.closed.set();
        }
        if self.closed.is_set() {
            // The writer thread may have ended meanwhile, and so cannot drop the stream.
            output = Box::new(io::sink());
        }
        buffer.clear();
        buffer.shrink_to(KEPT_SIZE);
        state.pen = Some((output, buffer));
    }

    /// Blocks while too much waits. This is the back-pressure on a peer that does not read.
    pub fn wait_for_room(&self) {
        let mut state = self.state.lock();
        while state.queue.len() >= self.limit && !self.closed.is_set() {
            self.wake_writer.notify_one();
            self.written.wait(&mut state);
        }
    }

    pub fn take_failure(&self) -> Option<io::Error> {
        self.state.lock().failure.take()
    }

    pub fn is_drained(&self) -> bool {
        let state = self.state.lock();
        state.queue.is_empty() && state.pen.is_some()
    }

    /// The body of the writer thread.
    pub fn keep_writing(&self) {
        let mut state = self.state.lock();
        loop {
            self.write_out(&mut state);
            if self.closed.is_set() {
                // Drops the stream, so that the peer sees the end of it.
                return state.pen = Some((Box::new(io::sink()), Vec::new()));
            }
            self.wake_writer.wait(&mut state);
        }
    }

    pub fn close(&self) {
        let _state = self.state.lock();
        self.closed.set();
        self.wake_writer.notify_one();
        self.written.notify_all();
    }
}

impl Outlet for Outbox {
    fn send(&self, id: Option<&Id>, message: Request) -> bool {
        // Requests are bounded by the calls in flight; notifications only by this.
        let has_room = !self.closed.is_set() && (id.is_some() || self.state.lock().queue.len() < self.limit);
        if has_room {
            self.push(|out| message.write(id, out));
            self.wake_writer.notify_one();
        }
        has_room
    }
}
