//! What answers for a source: a service in this process, or another server that is kept running.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use mcp_ferrule::{
    AnyService, CallInfo, Caller, Change, ConnectOptions, Connection, Context, Error, ErrorKind, Listener, Reply,
    Request, Service, Target,
    model::{Capabilities, Subscription},
    random_id,
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{Instant, sleep},
};

use super::{Hub, instances::Instances, lists::Lists};

/// The first pause before a restart. It doubles with each failure that follows soon after.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A server that has run for this long is not crashing at its start, and so gets the first pause again.
const STEADY: Duration = Duration::from_secs(3);
/// A call waits for a restart that is due within this time.
const SOON: Duration = Duration::from_secs(1);

/// What answers for a [`Source`](super::Source). It can be kept when the settings change.
pub struct Backend {
    pub(super) name: String,
    /// What pins and standing rules belong to.
    pub(crate) identity: String,
    pub(super) lists: Lists,
    pub(super) hub: Arc<Hub>,
    pub(super) created: Instant,
    pub(super) instances: Option<Instances>,
    /// Random for each start of a child process; empty for any other server.
    run: Mutex<String>,
    kind: Kind,
}

enum Kind {
    Local(AnyService),
    Remote(watch::Receiver<State>, Option<AbortHandle>),
}

#[derive(Clone)]
enum State {
    Starting,
    Up(Connection),
    Down(Error),
}

/// The context of the gateway's own requests. It is the same for every client, so that lists and pins are too.
pub(super) fn own_context() -> CallInfo {
    let mut info = CallInfo::default();
    info.capabilities = Capabilities::ALL_QUESTIONS;
    info
}

impl Backend {
    fn new(hub: &Arc<Hub>, name: &str, identity: &str, kind: Kind) -> Self {
        Backend {
            name: name.into(),
            identity: identity.into(),
            lists: Lists::default(),
            hub: hub.clone(),
            created: Instant::now(),
            instances: None,
            run: Mutex::default(),
            kind,
        }
    }

    pub(crate) fn local(hub: &Arc<Hub>, name: &str, service: impl Service) -> Arc<Self> {
        Arc::new(Self::new(hub, name, name, Kind::Local(AnyService::new(service))))
    }

    pub(crate) fn remote(
        hub: &Arc<Hub>,
        name: &str,
        identity: &str,
        target: Target,
        options: ConnectOptions,
    ) -> Arc<Self> {
        Self::supervised(target, options, |kind| Self::new(hub, name, identity, kind))
    }

    pub(crate) fn per_caller(
        hub: &Arc<Hub>,
        name: &str,
        identity: &str,
        target: Target,
        options: ConnectOptions,
    ) -> Arc<Self> {
        Self::supervised(target.clone(), options.clone(), |kind| {
            let mut backend = Self::new(hub, name, identity, kind);
            backend.instances = Some(Instances::new(target, options));
            backend
        })
    }

    fn supervised(target: Target, mut options: ConnectOptions, make: impl FnOnce(Kind) -> Self) -> Arc<Self> {
        options.capabilities = Capabilities::ALL_QUESTIONS;
        let ((state, watcher), (made, backend)) = (watch::channel(State::Starting), tokio::sync::oneshot::channel());
        let supervisor = tokio::spawn(async move {
            if let Ok(backend) = backend.await {
                supervise(backend, state, target, options).await;
            }
        });
        let backend = Arc::new(make(Kind::Remote(watcher, Some(supervisor.abort_handle()))));
        let _ = made.send(Arc::downgrade(&backend));
        backend
    }

    pub(crate) fn broken(hub: &Arc<Hub>, name: &str, why: &str) -> Arc<Self> {
        let error = Error::local(ErrorKind::Connection, format!("The server {name} is not started: {why}"));
        tracing::warn!("{error}");
        Arc::new(Self::new(hub, name, name, Kind::Remote(watch::channel(State::Down(error)).1, None)))
    }

    pub(crate) fn is_built_in(&self) -> bool {
        matches!(self.kind, Kind::Local(_))
    }

    pub(crate) fn is_starting(&self) -> bool {
        matches!(&self.kind, Kind::Remote(state, _) if matches!(*state.borrow(), State::Starting))
    }

    /// Waits until the server has started, or failed to.
    pub async fn ready(&self) -> Result<(), Error> {
        self.start_outcome().await.map_err(|cause| self.explain(cause))
    }

    fn explain(&self, cause: Error) -> Error {
        let Kind::Remote(_, Some(_)) = self.kind else { return cause };
        let message = format!("The server {} is down, and will be started again. {cause}", self.name);
        cause.with_message(message)
    }

    /// [`Backend::ready`], with only the cause of a failure.
    pub async fn start_outcome(&self) -> Result<(), Error> {
        match &self.kind {
            Kind::Local(_) => Ok(()),
            Kind::Remote(state, _) => connection(state).await.map(drop),
        }
    }

    /// What tells the process that now serves `caller` from every other.
    pub(crate) async fn run_for(&self, caller: &Caller) -> Result<String, Error> {
        let instance = self.instance_for(caller)?;
        let backend = instance.as_deref().unwrap_or(self);
        backend.ready().await.map(|()| backend.run.lock().clone())
    }

    pub(crate) async fn close(&self) {
        let instances = self.instances.as_ref().map(Instances::take_all).unwrap_or_default();
        join_all(instances.iter().map(|instance| &**instance).chain([self]).map(Self::close_alone)).await;
    }

    async fn close_alone(&self) {
        if let Kind::Remote(state, Some(supervisor)) = &self.kind {
            supervisor.abort();
            let state = state.borrow().clone();
            if let State::Up(connection) = state {
                connection.close().await;
            }
        }
    }

    /// Passes on changes for as long as the future lives, across restarts. `heard` is told after each gap.
    pub(super) async fn relay(
        this: Weak<Self>,
        wanted: Subscription,
        mut first: Option<Listener>,
        heard: impl Fn(&Self, Option<Change>),
    ) {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(mut listener) = first.take() {
                while let (Ok(Some(change)), Some(this)) = (listener.next().await, this.upgrade()) {
                    heard(&this, Some(change));
                    pause = FIRST_PAUSE;
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            let Some(this) = this.upgrade() else { return };
            match this.listen(&wanted).await {
                Err(error) if error.kind() == ErrorKind::Protocol => return,
                opened => first = opened.inspect(|_| heard(&this, None)).ok(),
            }
        }
    }

    /// The listener does not keep the backend alive.
    pub(super) async fn listen(&self, wanted: &Subscription) -> Result<Listener, Error> {
        let service = match &self.kind {
            Kind::Local(service) => service.clone(),
            Kind::Remote(state, _) => AnyService::new(connection(state).await?),
        };
        let silent = |_| Err(Error::local(ErrorKind::Timeout, "The server did not confirm the subscription"));
        tokio::time::timeout(Duration::from_secs(5), Listener::open(service, wanted, own_context()))
            .await
            .unwrap_or_else(silent)
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        if let Kind::Remote(_, Some(supervisor)) = &self.kind {
            supervisor.abort();
        }
    }
}

async fn connection(state: &watch::Receiver<State>) -> Result<Connection, Error> {
    let settled = |state: &State| match state {
        State::Up(connection) if connection.failure().is_none() => Some(Ok(connection.clone())),
        State::Down(error) => Some(Err(error.clone())),
        _ => None,
    };
    if let Some(outcome) = settled(&state.borrow()) {
        return outcome;
    }
    let next = state.clone().wait_for(|state| settled(state).is_some()).await.ok().and_then(|state| settled(&state));
    next.unwrap_or_else(|| Err(Error::local(ErrorKind::Connection, "The server has stopped")))
}

impl Service for Backend {
    /// A call is sent at most once, whatever happens to the server.
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let instance = self.instance_for(cx.caller())?;
        match &instance.as_deref().unwrap_or(self).kind {
            Kind::Local(service) => service.call(request, cx).await,
            Kind::Remote(state, _) => {
                connection(state).await.map_err(|cause| self.explain(cause))?.call(request, cx).await.map_err(|error| {
                    match error.kind() {
                        ErrorKind::Protocol => error,
                        _ => error.clone().with_message(format!("{}: {error}", self.name)),
                    }
                })
            }
        }
    }
}

async fn supervise(backend: Weak<Backend>, state: watch::Sender<State>, target: Target, options: ConnectOptions) {
    let Some(name) = backend.upgrade().map(|backend| backend.name.clone()) else { return };
    let (mut pause, mut reported) = (FIRST_PAUSE, None);
    loop {
        let error = match Connection::open(&target, &options).await {
            Ok(connection) => {
                reported = None;
                let started = Instant::now();
                // Listening comes first, so that no change falls between a list and it.
                let lists = Subscription::lists();
                let listener =
                    tokio::time::timeout(SOON, Listener::open(connection.clone(), &lists, own_context())).await;
                if let Some(backend) = backend.upgrade() {
                    *backend.run.lock() =
                        if matches!(target, Target::Command(_)) { random_id() } else { String::new() };
                    backend.started();
                }
                state.send_replace(State::Up(connection.clone()));
                let relay = async {
                    Backend::relay(backend.clone(), lists, listener.ok().and_then(Result::ok), Backend::changed).await;
                    std::future::pending().await
                };
                let error = tokio::select! { error = connection.ended() => error, never = relay => never };
                if started.elapsed() > STEADY {
                    pause = FIRST_PAUSE;
                }
                error
            }
            Err(error) => {
                // Whoever waited for this start should hear that it failed.
                pause = pause.max(SOON.mul_f32(0.9));
                error
            }
        };
        if reported.replace(error.to_string()) != reported {
            tracing::warn!("{name}: {error}");
        }
        state.send_replace(if pause < SOON / 2 { State::Starting } else { State::Down(error) });
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
