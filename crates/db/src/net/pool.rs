//! A bounded set of connections, which stops on the server whatever is given up here.

use std::{sync::Arc, time::Duration};

use mcp_ferrule_dburl::Address;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use crate::{
    Settings,
    engine::Failure,
    rows::{Records, Sink},
};

/// How long a call waits for a free connection.
pub(crate) const QUEUE_TIME: Duration = Duration::from_secs(30);
/// Firewalls forget idle connections without a word, so an older one is not trusted.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// How long stopping a query may take.
const STOP_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(crate) enum Statement<'a> {
    /// From outside: it must pass the guard.
    Guarded(&'a str),
    Own(&'a str),
}

/// What all connections to one database share.
pub(crate) struct Site<C: Connection> {
    pub address: Address,
    pub settings: Arc<Settings>,
    pub shared: C::Shared,
}

pub(crate) trait Connection: Sized + Send + Sync + 'static {
    type Shared: Default + Send + Sync;

    /// How much longer than the timeout we wait, if the server's own timer is the first to fire.
    const GRACE: Duration;

    fn open(site: &Site<Self>) -> impl Future<Output = Result<Self, Failure>> + Send;

    /// Runs one statement in a read-only transaction, and leaves no state behind.
    fn run(
        &mut self,
        site: &Site<Self>,
        statement: Statement,
        sink: &mut dyn Sink,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Whether the server may still be working on, or sending, a statement.
    fn is_busy(&self) -> bool;

    /// Disconnects, and has the server stop if it is busy.
    fn close(self, site: &Site<Self>) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Pool<C: Connection> {
    pub site: Arc<Site<C>>,
    idle: Mutex<Vec<(C, Instant)>>,
    turns: Arc<Semaphore>,
}

/// A connection in use. If it is not taken back out, it is closed, and only then is its turn free.
struct Lease<C: Connection> {
    connection: Option<C>,
    turn: Option<OwnedSemaphorePermit>,
    site: Arc<Site<C>>,
}

impl<C: Connection> Drop for Lease<C> {
    fn drop(&mut self) {
        if let (Some(connection), Ok(runtime)) = (self.connection.take(), tokio::runtime::Handle::try_current()) {
            let (site, turn) = (self.site.clone(), self.turn.take());
            runtime.spawn(async move { (timeout(STOP_TIME, connection.close(&site)).await, turn) });
        }
    }
}

impl<C: Connection> Pool<C> {
    pub fn new(address: Address, settings: Arc<Settings>) -> Self {
        let turns = Arc::new(Semaphore::new(settings.pool_size));
        Pool { site: Arc::new(Site { address, settings, shared: C::Shared::default() }), idle: Mutex::default(), turns }
    }

    pub async fn run(&self, statement: Statement<'_>, sink: &mut dyn Sink) -> Result<(), Failure> {
        let (site, time) = (&*self.site, self.site.settings.timeout);
        let busy = |_| {
            Failure::new(format!(
                "All {} connections were busy for {QUEUE_TIME:?}; try again.",
                site.settings.pool_size
            ))
        };
        let turn = timeout(QUEUE_TIME, self.turns.clone().acquire_owned()).await.map_err(busy)?.ok();
        let mut lease = Lease { connection: self.take_idle(), turn, site: self.site.clone() };
        loop {
            let (was_idle, connection) = match &mut lease.connection {
                Some(connection) => (true, connection),
                none => (false, none.insert(Box::pin(self.connect()).await?)),
            };
            match timeout(time + C::GRACE, connection.run(site, statement, sink))
                .await
                .map_err(|_| Failure::timed_out(time))?
            {
                Err(failure) if failure.is_fatal => {
                    // The server has probably restarted. A read can safely be tried again.
                    lease.connection = None;
                    self.idle.lock().clear();
                    if !was_idle {
                        return Err(failure);
                    }
                }
                outcome => {
                    self.idle
                        .lock()
                        .extend(lease.connection.take_if(|it| !it.is_busy()).map(|it| (it, Instant::now())));
                    return outcome;
                }
            }
        }
    }

    /// The rows of statements of our own.
    pub async fn records(&self, sql: &str) -> Result<Vec<Vec<String>>, Failure> {
        let mut records = Records::default();
        self.run(Statement::Own(sql), &mut records).await.map_err(|failure| Failure {
            position: None,
            missing: None,
            ..failure
        })?;
        Ok(records.0)
    }

    fn take_idle(&self) -> Option<C> {
        let mut idle = self.idle.lock();
        for (connection, _) in idle.extract_if(.., |(_, since)| since.elapsed() > IDLE_TIME) {
            drop(Lease { connection: Some(connection), turn: None, site: self.site.clone() });
        }
        idle.pop().map(|(connection, _)| connection)
    }

    async fn connect(&self) -> Result<C, Failure> {
        let address = &self.site.address;
        let silent = |_| Err(Failure::new(format!("no answer within {:?}", address.connect_time)));
        timeout(address.connect_time, C::open(&self.site)).await.unwrap_or_else(silent).map_err(|failure| {
            let why = failure.message.trim_start_matches(Failure::CONNECTION_FAILED);
            Failure::new(format!("Cannot connect to {address}: {why}\nThis is no fault of the SQL; the user can check it with `ferrule doctor`."))
        })
    }

    pub async fn close(&self) {
        let closing = async {
            let _all_turns = self.turns.acquire_many(self.site.settings.pool_size.try_into().unwrap_or(u32::MAX)).await;
            let idle = std::mem::take(&mut *self.idle.lock());
            futures_util::future::join_all(idle.into_iter().map(|(connection, _)| connection.close(&self.site))).await
        };
        let _ = timeout(STOP_TIME, closing).await;
    }
}
