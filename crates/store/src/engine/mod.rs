//! One thread owns the connection. Statements that arrive while it is busy share the next commit.
//!
//! Both engines run the same statements, with parameters written `?1`, and in both one writer goes at a time.

pub(crate) mod postgres;
pub(crate) mod sqlite;

use std::{
    fmt::Display,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    time::{Duration, Instant},
};

use futures_util::future::Either;
use mcp_ferrule::Error;
use parking_lot::Mutex;
use rusqlite::types::Value;
use tokio::{runtime::Handle, sync::oneshot};

use crate::Done;

/// How long we wait for another process to finish writing.
const LOCK_TIME: Duration = Duration::from_secs(10);
const MAX_BATCH: usize = 256;
/// A cancelled call does not wait for its record, so a store that has stalled needs a bound on what is queued.
const MAX_PENDING: usize = 100_000;
const SMALL_BYTES: usize = 128 << 10;
/// One in so many rows goes through the queue even so, to find out whether others would join it there.
const PROBE_EVERY: usize = 32;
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

    /// Runs one job if that takes no waiting for another process or the network. Otherwise it does nothing.
    fn run_at_once(&mut self, _: &Job) -> Option<Done> {
        None
    }
}

pub(crate) struct Job {
    sql: &'static str,
    values: Vec<Value>,
}

/// Where the outcome of a job goes.
struct Waiter {
    reply: oneshot::Sender<Result<Done, Error>>,
    runtime: Option<Handle>,
}

impl Job {
    fn writes(&self) -> bool {
        !self.sql.starts_with("SELECT")
    }
}

#[derive(Clone)]
pub(crate) struct Worker {
    queue: mpsc::Sender<(Job, Waiter)>,
    shared: Arc<Shared<dyn Engine>>,
}

struct Shared<E: ?Sized> {
    /// The jobs that have been queued and not yet run.
    pending: AtomicUsize,
    /// How many jobs in a row have had no other to share a commit with.
    solitary: AtomicUsize,
    engine: Mutex<E>,
}

impl Worker {
    pub fn start(engine: impl Engine) -> Self {
        let (queue, jobs) = mpsc::channel();
        let shared: Arc<Shared<dyn Engine>> =
            Arc::new(Shared { pending: 0.into(), solitary: 0.into(), engine: Mutex::new(engine) });
        let own = shared.clone();
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || work(&own, &jobs))
            .expect("a thread can be started");
        Worker { queue, shared }
    }

    pub fn run(&self, sql: &'static str, values: Vec<Value>) -> impl Future<Output = Result<Done, Error>> + use<> {
        let (reply, outcome) = oneshot::channel();
        if self.shared.pending.try_update(SeqCst, SeqCst, |count| (count < MAX_PENDING).then_some(count + 1)).is_ok() {
            let _ = self.queue.send((Job { sql, values }, Waiter { reply, runtime: Handle::try_current().ok() }));
        } else {
            let _ = reply
                .send(Err(Error::internal(format!("The store is {MAX_PENDING} statements behind; try again later"))));
        }
        async { outcome.await.unwrap_or_else(|_| Err(Error::internal("The store has stopped"))) }
    }

    /// [`Worker::run`], for the write of one row. While calls come one at a time, it is done on this thread, as the way
    /// to ours and back costs nearly as much.
    pub fn write_row(
        &self,
        sql: &'static str,
        values: Vec<Value>,
    ) -> impl Future<Output = Result<Done, Error>> + use<> {
        let (Shared { pending, solitary, engine }, job) = (&*self.shared, Job { sql, values });
        let (streak, is_small) =
            (solitary.load(SeqCst), |it: &Value| !matches!(it, Value::Text(text) if text.len() > SMALL_BYTES));
        let may =
            streak > 2 && streak % PROBE_EVERY != 0 && pending.load(SeqCst) == 0 && job.values.iter().all(is_small);
        match may.then(|| engine.try_lock()?.run_at_once(&job)).flatten() {
            Some(done) => {
                solitary.store(streak + 1, SeqCst);
                Either::Left(ready(Ok(done)))
            }
            None => Either::Right(self.run(sql, job.values)),
        }
    }
}

fn work(shared: &Shared<dyn Engine>, jobs: &mpsc::Receiver<(Job, Waiter)>) {
    while let Ok(first) = jobs.recv() {
        // On a busy core, this lets the calls that are about to queue a statement join this commit.
        std::thread::yield_now();
        let (batch, waiters): (Vec<_>, Vec<_>) = [first].into_iter().chain(jobs.try_iter()).take(MAX_BATCH).unzip();
        let is_needed = batch.iter().any(|job| job.sql != NOTHING);
        let outcomes = if is_needed { outcomes_of(&mut *shared.engine.lock(), &batch) } else { Vec::new() };
        shared.solitary.store(if batch.len() == 1 { shared.solitary.load(SeqCst) + 1 } else { 0 }, SeqCst);
        shared.pending.fetch_sub(batch.len(), SeqCst);
        deliver(waiters, outcomes);
    }
}

fn outcomes_of(engine: &mut dyn Engine, batch: &[Job]) -> Vec<Result<Done, Error>> {
    let started = Instant::now();
    match engine.run(batch) {
        Ok(done) => done.into_iter().map(Ok).collect(),
        // One call's odd value must not fail the others. A timeout is no statement's fault.
        Err(why) if why.is::<Refused>() && batch.len() > 1 && started.elapsed() < LOCK_TIME => {
            batch.chunks(batch.len().div_ceil(2)).flat_map(|half| outcomes_of(engine, half)).collect()
        }
        Err(why) => {
            let error = Error::internal(format!("Cannot use the store {engine}: {why}"));
            batch.iter().map(|_| Err(error.clone())).collect()
        }
    }
}

/// A batch goes back as one task. Waking its calls one by one from here would switch threads for each, and they would
/// then reach their servers, and the next commit, one by one too.
fn deliver(waiters: Vec<Waiter>, outcomes: Vec<Result<Done, Error>>) {
    let is_for_all =
        |first: &Handle| waiters.iter().all(|it| it.runtime.as_ref().is_some_and(|own| own.id() == first.id()));
    let runtime = waiters[0].runtime.clone().filter(|first| waiters.len() > 1 && is_for_all(first));
    let send = move || waiters.into_iter().zip(outcomes).for_each(|(waiter, outcome)| drop(waiter.reply.send(outcome)));
    match runtime {
        Some(runtime) => drop(runtime.spawn(async { send() })),
        None => send(),
    }
}
