//! A server that runs as our child.

mod command;
mod stderr;

use std::{
    io,
    pin::pin,
    sync::{Arc, LazyLock, mpsc},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use mcp_ferrule_wire::{Id, Line, LineBuffer};
use parking_lot::Mutex;
use process_wrap::tokio::ChildWrapper;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdin, ChildStdout},
    runtime::Handle,
    sync::{Notify, oneshot},
    time::timeout,
};

pub use self::command::Command;
pub(super) use self::stderr::StderrTail;
use super::{Delivery, Link, Transport, done};
use crate::{
    Context, Error, ErrorKind, Request,
    platform::ProcessTree,
    random_id,
    util::{Background, Latch, wait_until},
};

/// How long a child gets to exit after its input is closed, and again after it is asked to.
const EXIT_TIME: Duration = Duration::from_secs(1);
/// How long we wait for the last words of a child that has gone. Its own children may hold its pipes open.
const LAST_WORDS: Duration = Duration::from_millis(100);

struct ChildTransport(Arc<Pipes>);

#[derive(Default)]
struct Pipes {
    queue: Mutex<Vec<u8>>,
    limit: usize,
    queued: Notify,
    taken: Notify,
    closing: Latch,
    gone: Latch,
}

pub(super) async fn start(command: &Command, link: Arc<Link>) -> Result<Arc<dyn Transport>, Error> {
    let child = spawn(command).await.map_err(|why| command.explain_failed_spawn(&why))?;
    let pipes = Arc::new(Pipes { limit: link.options.limits.queued_bytes, ..Pipes::default() });
    tokio::spawn(supervise(child, command.clone(), pipes.clone(), link));
    Ok(Arc::new(ChildTransport(pipes)))
}

/// Linux ends a child with the *thread* that started it, so all are started by one that never exits.
async fn spawn(command: &Command) -> io::Result<Child> {
    type Job = Box<dyn FnOnce() + Send>;
    static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(|| jobs.into_iter().for_each(|job| job()));
        sender
    });
    let ((sender, spawned), runtime, command) = (oneshot::channel(), Handle::current(), command.clone());
    let job = move || {
        let _runtime = runtime.enter();
        let mark = random_id();
        let spawned = command.prepare(&mark).spawn();
        let _ = sender.send(spawned.map(|process| Child { tree: ProcessTree::of(&*process, &mark), process }));
    };
    let _ = SPAWNER.send(Box::new(job));
    spawned.await.map_err(io::Error::other)?
}

/// Kills the whole tree when dropped, which also happens if the runtime shuts down.
struct Child {
    process: Box<dyn ChildWrapper>,
    tree: ProcessTree,
}

impl Drop for Child {
    fn drop(&mut self) {
        self.tree.survey();
        self.tree.kill(&mut *self.process);
    }
}

async fn supervise(mut child: Child, command: Command, pipes: Arc<Pipes>, link: Arc<Link>) {
    let streams = (child.process.stdin().take(), child.process.stdout().take(), child.process.stderr().take());
    let (Some(stdin), Some(stdout), Some(stderr)) = streams else { unreachable!("all three streams are piped") };
    let (name, secrets) = (command.log_name.clone().unwrap_or_else(|| command.to_string()), command.secrets());
    let writer = Background::spawn(write(stdin, pipes.clone(), link.clone()));
    let mut output = pin!(tokio::spawn(read(stdout, link.clone())).fuse());
    let logger = link.clone();
    let errors = tokio::spawn(async move { logger.stderr.follow(stderr, &name, &secrets).await });

    let is_our_doing = tokio::select! {
        _ = child.process.inner_mut().wait() => false,
        _ = &mut output => false,
        () = pipes.closing.wait() => true,
    };
    if is_our_doing {
        link.fail(Error::local(ErrorKind::Connection, format!("The connection to {command} was closed")));
    } else {
        {
            let mut last_words = pin!(async { tokio::join!(output, errors, child.process.inner_mut().wait()) });
            // A reply that it wrote before it ended may still be waiting for room.
            while timeout(LAST_WORDS, &mut last_words).await.is_err() && link.is_waiting_for_room() {}
        }
        let how = match child.process.inner_mut().try_wait() {
            Ok(Some(status)) => format!("ended ({status})"),
            _ => "closed its stdout".to_owned(),
        };
        link.fail(Error::local(ErrorKind::Connection, format!("The server {command} {how}.{}", link.last_words())));
    }

    child.tree.survey();
    pipes.closing.set();
    if timeout(EXIT_TIME, child.process.inner_mut().wait()).await.is_err() {
        drop(writer);
        child.tree.terminate();
        let _ = timeout(EXIT_TIME, child.process.inner_mut().wait()).await;
    }
    child.tree.kill(&mut *child.process);
    let _ = timeout(EXIT_TIME, child.process.inner_mut().wait()).await;
    pipes.gone.set();
}

async fn read(mut stdout: ChildStdout, link: Arc<Link>) {
    let mut lines = LineBuffer::new(link.options.limits.message_bytes);
    loop {
        let count = stdout.read(lines.space()).await.unwrap_or(0);
        lines.filled(count);
        while let Some(line) = lines.next_line() {
            match line {
                Line::Text(text) => link.receive(without_noise(text), None).await,
                Line::TooLong(malformed) => link.receive_one(Err(malformed), None),
            }
        }
        if lines.has_endless_line() {
            return link
                .fail(Error::local(ErrorKind::Connection, "The server writes a line without end, so it is stopped"));
        }
        if count == 0 {
            return;
        }
    }
}

/// Output that lacks a newline, such as a prompt or a colour code, ends up in front of the next message.
fn without_noise(line: bytes::Bytes) -> bytes::Bytes {
    if line.starts_with(b"{") || line.starts_with(b"[{") {
        return line;
    }
    line.slice(memchr::memmem::find(&line, b"{\"").unwrap_or(0)..)
}

/// Writes whatever has been queued, in one go. Returning closes the child's stdin.
async fn write(mut stdin: ChildStdin, pipes: Arc<Pipes>, link: Arc<Link>) {
    let mut batch = Vec::new();
    loop {
        if pipes.queue.lock().is_empty() {
            tokio::select! {
                biased;
                () = pipes.queued.notified() => continue,
                () = pipes.closing.wait() => return,
            }
        }
        if link.has_several_calls() {
            // More calls are likely to be ready to run, and each write costs a switch to the child.
            tokio::task::yield_now().await;
        }
        std::mem::swap(&mut *pipes.queue.lock(), &mut batch);
        pipes.taken.notify_waiters();
        if stdin.write_all(&batch).await.is_err() {
            return pipes.closing_after_last_words().await;
        }
        batch.clear();
        batch.shrink_to(4 << 20);
    }
}

impl Pipes {
    /// Queues a message, unless the child has left too much unread.
    fn push(&self, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        let mut queue = self.queue.lock();
        let has_room = queue.len() < self.limit;
        if has_room {
            if queue.is_empty() {
                self.queued.notify_one();
            }
            write(&mut queue);
            queue.push(b'\n');
        }
        has_room
    }

    /// The child no longer reads. Usually it is exiting, and that makes the better error.
    async fn closing_after_last_words(&self) {
        tokio::time::sleep(EXIT_TIME).await;
        self.closing.set();
    }

    fn push_when_there_is_room(self: Arc<Self>, write: impl Fn(&mut Vec<u8>) + Send + Sync + 'static) -> Delivery {
        Box::pin(async move {
            wait_until(&self.taken, || (self.push(&write) || self.closing.is_set()).then_some(Ok(()))).await
        })
    }
}

impl Transport for ChildTransport {
    fn request(self: Arc<Self>, id: u64, request: &Request, _: &Context) -> Delivery {
        let id = Id::Number(id);
        if self.0.push(|out| request.write(Some(&id), out)) {
            return done();
        }
        let request = request.clone();
        self.0.clone().push_when_there_is_room(move |out| request.write(Some(&id), out))
    }

    fn post(self: Arc<Self>, message: Vec<u8>) -> Delivery {
        let write = move |out: &mut Vec<u8>| out.extend_from_slice(&message);
        if self.0.push(&write) { done() } else { self.0.clone().push_when_there_is_room(write) }
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.0.closing.set();
        Box::pin(self.0.gone.wait())
    }
}

impl Drop for ChildTransport {
    fn drop(&mut self) {
        self.0.closing.set();
    }
}
