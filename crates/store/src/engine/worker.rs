//! The store's thread, and the queue that leads to it.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    time::Instant,
};

use futures_util::future::Either;
use mcp_ferrule::Error;
use parking_lot::Mutex;
use rusqlite::types::Value;
use tokio::{runtime::Handle, sync::oneshot};

use super::{Engine, Fallible, Job, LOCK_TIME, Refused};
use crate::Done;

const MAX_BATCH: usize = 256;
/// A cancelled call does not wait for its record, so a store that has stalled needs a bound on what is queued.
const MAX_PENDING: usize = 100_000;
const SMALL_BYTES: usize = 128 << 10;
/// One in so many small jobs goes through the queue even so, to find out whether others would join it there.
const PROBE_EVERY: usize = 64;

type Chore = Box<dyn FnOnce(&mut dyn Engine) + Send>;

enum Work {
    Statement(Job, Waiter),
    /// It has the engine to itself, after all that was queued before it.
    Chore(Chore),
}

/// Where the outcome of a job goes.
struct Waiter {
    reply: oneshot::Sender<Result<Done, Error>>,
    runtime: Option<Handle>,
}

#[derive(Clone)]
pub(crate) struct Worker {
    queue: mpsc::Sender<Work>,
    shared: Arc<Shared<dyn Engine>>,
}

struct Shared<E: ?Sized> {
    /// The jobs that have been queued and not yet run.
    pending: AtomicUsize,
    /// How many jobs in a row have had no other to share a commit with.
    solitary: AtomicUsize,
    engine: Mutex<E>,
}

fn cannot_use(engine: &dyn Engine, why: impl std::fmt::Display) -> Error {
    Error::internal(format!("Cannot use the store {engine}: {why}"))
}

async fn outcome<T>(sent: oneshot::Receiver<Result<T, Error>>) -> Result<T, Error> {
    sent.await.unwrap_or_else(|_| Err(Error::internal("The store has stopped")))
}

impl Worker {
    pub fn start(engine: impl Engine) -> Self {
        let (queue, queued) = mpsc::channel();
        let shared: Arc<Shared<dyn Engine>> =
            Arc::new(Shared { pending: 0.into(), solitary: 0.into(), engine: Mutex::new(engine) });
        let own = shared.clone();
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || work(&own, &queued))
            .expect("a thread can be started");
        Worker { queue, shared }
    }

    /// The job is queued at once, and runs even if the future is dropped.
    pub fn run(&self, job: Job) -> impl Future<Output = Result<Done, Error>> + use<> {
        let (reply, sent) = oneshot::channel();
        if self.shared.pending.try_update(SeqCst, SeqCst, |count| (count < MAX_PENDING).then_some(count + 1)).is_ok() {
            let _ = self.queue.send(Work::Statement(job, Waiter { reply, runtime: Handle::try_current().ok() }));
        } else {
            let behind = format!("The store is {MAX_PENDING} statements behind; try again later");
            let _ = reply.send(Err(Error::internal(behind)));
        }
        outcome(sent)
    }

    /// [`Worker::run`], for a job that touches few rows. While calls come one at a time, it is done on this thread, as
    /// the way to ours and back costs nearly as much.
    pub fn run_small(&self, job: Job) -> impl Future<Output = Result<Done, Error>> + use<> {
        let Shared { pending, solitary, engine } = &*self.shared;
        let streak = solitary.load(SeqCst);
        let is_alone = streak > 4 && streak % PROBE_EVERY != 0 && pending.load(SeqCst) == 0;
        let is_large = |value: &Value| matches!(value, Value::Text(text) if text.len() > SMALL_BYTES);
        if is_alone
            && !job.values.iter().any(is_large)
            && let Some(done) = engine.try_lock().and_then(|mut engine| engine.run_at_once(&job))
        {
            solitary.store(streak + 1, SeqCst);
            return Either::Left(ready(Ok(done)));
        }
        Either::Right(self.run(job))
    }

    /// Does something that is no statement, in its turn.
    pub async fn chore<T: Send + 'static>(
        &self,
        chore: impl FnOnce(&mut dyn Engine) -> Fallible<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, sent) = oneshot::channel();
        let run = move |engine: &mut dyn Engine| drop(reply.send(chore(engine).map_err(|why| cannot_use(engine, why))));
        let _ = self.queue.send(Work::Chore(Box::new(run)));
        outcome(sent).await
    }
}

fn work(shared: &Shared<dyn Engine>, queued: &mpsc::Receiver<Work>) {
    while let Ok(first) = queued.recv() {
        // On a busy core, this lets the calls that are about to queue a statement join this commit.
        std::thread::yield_now();
        let (mut batch, mut waiters, mut chore) = (Vec::new(), Vec::new(), None);
        for work in [first].into_iter().chain(queued.try_iter()).take(MAX_BATCH) {
            match work {
                Work::Statement(job, waiter) => {
                    batch.push(job);
                    waiters.push(waiter);
                }
                Work::Chore(found) => {
                    chore = Some(found);
                    break;
                }
            }
        }
        if !batch.is_empty() {
            let outcomes = outcomes_of(&mut *shared.engine.lock(), &batch);
            shared.solitary.store(if batch.len() == 1 { shared.solitary.load(SeqCst) + 1 } else { 0 }, SeqCst);
            shared.pending.fetch_sub(batch.len(), SeqCst);
            deliver(waiters, outcomes);
        }
        if let Some(chore) = chore {
            chore(&mut *shared.engine.lock());
        }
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
        Err(why) => vec![Err(cannot_use(engine, why)); batch.len()],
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
