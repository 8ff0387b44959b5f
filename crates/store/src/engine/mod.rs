//! One thread owns the connection. Statements that arrive while it is busy share the next commit.
//!
//! Both engines run the same statements, with parameters written `?1`, and in both one writer goes at a time.

pub(crate) mod postgres;
pub(crate) mod sqlite;

use std::{
    fmt::Display,
    sync::mpsc,
    time::{Duration, Instant},
};

use mcp_ferrule::Error;
use rusqlite::types::Value;
use tokio::{runtime::Handle, sync::oneshot};

use crate::Done;

/// How long we wait for another process to finish writing.
const LOCK_TIME: Duration = Duration::from_secs(10);
const MAX_BATCH: usize = 256;
const LATER_VERSION: &str = "it was written by a later version of Ferrule; upgrade";

/// A statement that only marks a place in the queue.
pub(crate) const NOTHING: &str = "SELECT NULL";

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// The engine has turned a statement down, and has kept nothing of its batch.
#[derive(Debug)]
struct Refused(String);

impl Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Refused {}

/// It shows as where it is.
pub(crate) trait Engine: Display + Send + 'static {
    /// Runs all the jobs or none, after connecting if need be.
    fn run(&mut self, batch: &[Job]) -> Fallible<Vec<Done>>;
}

pub(crate) struct Job {
    sql: &'static str,
    values: Vec<Value>,
    reply: oneshot::Sender<Result<Done, Error>>,
    /// Where its sender runs.
    runtime: Option<Handle>,
}

impl Job {
    fn writes(&self) -> bool {
        !self.sql.starts_with("SELECT")
    }
}

/// The queue is bounded by the calls in flight, as each waits for its statements.
#[derive(Clone)]
pub(crate) struct Worker(mpsc::Sender<Job>);

impl Worker {
    pub fn start(engine: impl Engine) -> Self {
        let (sender, jobs) = mpsc::channel();
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || work(engine, &jobs))
            .expect("a thread can be started");
        Worker(sender)
    }

    pub fn run(&self, sql: &'static str, values: Vec<Value>) -> impl Future<Output = Result<Done, Error>> + use<> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.0.send(Job { sql, values, reply, runtime: Handle::try_current().ok() });
        async { outcome.await.unwrap_or_else(|_| Err(Error::internal("The store has stopped"))) }
    }
}

fn work(mut engine: impl Engine, jobs: &mpsc::Receiver<Job>) {
    while let Ok(first) = jobs.recv() {
        // On a busy core, this lets the calls that are about to queue a statement join this commit.
        std::thread::yield_now();
        let batch: Vec<_> = [first].into_iter().chain(jobs.try_iter()).take(MAX_BATCH).collect();
        if batch.iter().any(|job| job.sql != NOTHING) {
            answer(&mut engine, batch);
        }
    }
}

fn answer(engine: &mut impl Engine, mut batch: Vec<Job>) {
    let started = Instant::now();
    match engine.run(&batch) {
        Ok(done) => deliver(batch, done),
        // One call's odd value must not fail the others. A timeout is no statement's fault.
        Err(why) if why.is::<Refused>() && batch.len() > 1 && started.elapsed() < LOCK_TIME => {
            let rest = batch.split_off(batch.len() / 2);
            answer(engine, batch);
            answer(engine, rest);
        }
        Err(why) => {
            let error = Error::internal(format!("Cannot use the store {engine}: {why}"));
            batch.into_iter().for_each(|job| drop(job.reply.send(Err(error.clone()))));
        }
    }
}

/// A batch goes back as one task. Waking its calls one by one from here would switch threads for each, and they would
/// then reach their servers, and the next commit, one by one too.
fn deliver(batch: Vec<Job>, done: Vec<Done>) {
    let runtime = batch[0].runtime.clone().filter(|first| {
        batch.len() > 1 && batch.iter().all(|job| job.runtime.as_ref().is_some_and(|it| it.id() == first.id()))
    });
    let send = move || batch.into_iter().zip(done).for_each(|(job, done)| drop(job.reply.send(Ok(done))));
    match runtime {
        Some(runtime) => drop(runtime.spawn(async { send() })),
        None => send(),
    }
}
