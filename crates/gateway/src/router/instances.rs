//! A server that is run once for each caller. The common instance says what it offers, and serves all others.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use mcp_ferrule::{Caller, Context, Error};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Backend, Upstream};

/// An instance that has had no call for this long is ended.
const IDLE_TIME: Duration = Duration::from_secs(1800);
const MAX_INSTANCES: usize = 100;

/// Which authenticated callers get a process or session of a server to themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sharing {
    /// None. A handshake server's questions are then refused once it has served two callers.
    Shared,
    /// Those who could be asked a question by a handshake server, which need not say whom it is for.
    #[default]
    AsNeeded,
    /// All.
    PerCaller,
}

type Running = Mutex<HashMap<Caller, (Arc<Backend>, Instant)>>;

pub(super) struct Instances {
    upstream: Upstream,
    running: Arc<Running>,
}

impl Instances {
    /// `None` if the server is always shared.
    pub fn of(upstream: &Upstream) -> Option<Self> {
        if upstream.sharing == Sharing::Shared {
            return None;
        }
        let running = Arc::default();
        tokio::spawn(end_idle(Arc::downgrade(&running)));
        Some(Instances { upstream: upstream.clone(), running })
    }

    pub fn take_all(&self) -> Vec<Arc<Backend>> {
        self.running.lock().drain().map(|(_, (backend, _))| backend).collect()
    }

    /// The caller's instance, started if need be. `None` if there are too many.
    fn start_for(&self, caller: &Caller) -> Option<Arc<Backend>> {
        let mut running = self.running.lock();
        if running.len() >= MAX_INSTANCES && !running.contains_key(caller) {
            return None;
        }
        // With a hub of its own, so that what it announces reaches nobody else.
        let start = || Backend::remote(&Arc::default(), Upstream { sharing: Sharing::Shared, ..self.upstream.clone() });
        let (backend, used) = running.entry(caller.clone()).or_insert_with(|| (start(), Instant::now()));
        *used = Instant::now();
        Some(backend.clone())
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

    /// The instance of the caller of `cx`, started if need be. `None` if they use the common one.
    pub(super) async fn instance_for(&self, cx: &Context) -> Result<Option<Arc<Backend>>, Error> {
        let Some(instances) = self.instances.as_ref().filter(|_| cx.caller().subject().is_some()) else {
            return Ok(None);
        };
        if instances.upstream.sharing == Sharing::PerCaller {
            let full =
                || Error::internal(format!("{} already runs for {MAX_INSTANCES} callers; try again later", self.name));
            return instances.start_for(cx.caller()).map(Some).ok_or_else(|| full().with_http_status(503));
        }
        let needs_own = self.running_for(cx.caller()).is_some()
            || (self.has_handshake().await && cx.capabilities().answers_questions());
        match needs_own.then(|| instances.start_for(cx.caller())).flatten() {
            // Some servers cannot run twice. The common instance can do all but ask.
            Some(own) if own.start_outcome().await.is_ok() => Ok(Some(own)),
            _ => Ok(None),
        }
    }
}
