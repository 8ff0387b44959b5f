//! A server that keeps state, run once for each caller. The common instance only says what the server offers.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use mcp_ferrule::{Caller, ConnectOptions, Error, Target};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Backend;

/// An instance that has had no call for this long is ended.
const IDLE_TIME: Duration = Duration::from_secs(1800);
const MAX_INSTANCES: usize = 100;

type Running = Mutex<HashMap<Caller, (Arc<Backend>, Instant)>>;

pub(super) struct Instances {
    target: Target,
    options: ConnectOptions,
    running: Arc<Running>,
}

impl Instances {
    pub fn new(target: Target, options: ConnectOptions) -> Self {
        let running = Arc::default();
        tokio::spawn(end_idle(Arc::downgrade(&running)));
        Instances { target, options, running }
    }

    pub fn take_all(&self) -> Vec<Arc<Backend>> {
        self.running.lock().drain().map(|(_, (backend, _))| backend).collect()
    }
}

async fn end_idle(running: Weak<Running>) {
    loop {
        sleep(IDLE_TIME / 30).await;
        let Some(running) = running.upgrade() else { return };
        running.lock().retain(|_, (backend, used)| {
            // An open call has a handle of its own.
            if Arc::strong_count(backend) > 1 {
                *used = Instant::now();
            }
            used.elapsed() < IDLE_TIME
        });
    }
}

impl Backend {
    /// The caller's own instance, if one has been started.
    pub(super) fn running_for(&self, caller: &Caller) -> Option<Arc<Backend>> {
        Some(self.instances.as_ref()?.running.lock().get(caller)?.0.clone())
    }

    /// The caller's own instance, started if need be. `None` if they use the common one.
    pub(super) fn instance_for(&self, caller: &Caller) -> Result<Option<Arc<Backend>>, Error> {
        let Some(Instances { target, options, running }) =
            self.instances.as_ref().filter(|_| caller.subject().is_some())
        else {
            return Ok(None);
        };
        let mut running = running.lock();
        if running.len() >= MAX_INSTANCES && !running.contains_key(caller) {
            let why = format!("{} already runs for {MAX_INSTANCES} callers; try again later", self.name);
            return Err(Error::internal(why).with_http_status(503));
        }
        // With a hub of its own, so that what it announces reaches nobody else.
        let start = || Backend::remote(&Arc::default(), &self.name, &self.identity, target.clone(), options.clone());
        let (backend, used) = running.entry(caller.clone()).or_insert_with(|| (start(), Instant::now()));
        *used = Instant::now();
        Ok(Some(backend.clone()))
    }
}
