//! The guard in the place of one server, for one client. That client is to see the server as it would without us.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use mcp_ferrule::{
    Answerer, CallInfo, Context, Error, Json, Method, Notifier, Reply, Request, Service, model::Subscription,
};
use tokio::sync::watch;

use crate::{
    audit::Audit,
    clients::Client,
    gateway::Gateway,
    policy::Rules,
    router::{Backend, Source, Traits, Upstream},
};

/// In effect, no limit: how long a server may take is for its client to say.
const START_TIME: Duration = Duration::from_secs(24 * 3600);

/// One guarded server. It starts with the client's first request, and is told what that client can do. Clones share it.
#[derive(Clone)]
pub struct Wrapper(Arc<Shared>);

struct Shared {
    gateway: Gateway,
    upstream: Upstream,
    traits: Traits,
    rules: Rules,
    backend: watch::Sender<Option<Arc<Backend>>>,
    /// The way to ask a handshake client while no call is open, as for its roots.
    answerer: OnceLock<Answerer>,
    /// Whether the client has finished connecting. It may not be asked anything before.
    is_connected: watch::Sender<bool>,
}

impl Wrapper {
    /// Nothing is started yet.
    pub fn new(upstream: Upstream, traits: Traits, rules: Rules, audit: Audit) -> Self {
        let (backend, answerer, is_connected) = Default::default();
        Wrapper(Arc::new(Shared {
            gateway: Gateway::in_place(audit),
            upstream,
            traits,
            rules,
            backend,
            answerer,
            is_connected,
        }))
    }

    fn backend(&self, request: &Request, cx: &Context) -> Arc<Backend> {
        self.0.backend.send_if_modified(|backend| {
            let is_first = backend.is_none();
            backend.get_or_insert_with(|| self.start(request, cx));
            is_first
        });
        self.0.backend.borrow().clone().expect("it was just started")
    }

    fn start(&self, first: &Request, cx: &Context) -> Arc<Backend> {
        let Shared { gateway, traits, rules, .. } = &*self.0;
        let mut upstream = self.0.upstream.clone();
        let options = &mut upstream.options;
        (options.start_time, options.quiet_time, options.call_time) = (START_TIME, None, None);
        options.client = cx.client().unwrap_or(options.client.clone());
        // A client that begins with anything else is a modern one, which can be asked only during a call.
        options.answerer = (first.method == Method::Discover).then(|| self.ask_when_connected());
        let backend = gateway.dedicated(upstream, cx.info());
        let source = Source { backend: backend.clone(), is_prefixed: false, traits: traits.clone(), databases: None };
        gateway.configure(vec![source], rules);
        backend
    }

    fn ask_when_connected(&self) -> Answerer {
        let (shared, is_connected) = (Arc::downgrade(&self.0), self.0.is_connected.subscribe());
        Arc::new(move |question| {
            let (shared, mut is_connected) = (shared.clone(), is_connected.clone());
            Box::pin(async move {
                let _ = is_connected.wait_for(|is_connected| *is_connected).await;
                let answerer = shared.upgrade().and_then(|shared| shared.answerer.get().cloned());
                answerer.ok_or_else(|| Error::internal("Nobody can answer while no call is open"))?(question).await
            })
        })
    }

    /// A modern client cannot be asked for its roots between calls. So if the server speaks only a handshake revision,
    /// a client that has roots, or is known to fall back, hears what it would hear from the server itself.
    async fn discover(&self, backend: &Backend, request: Request, cx: Context) -> Result<Reply, Error> {
        let falls_back = cx.capabilities().has(&["roots"]) || Client::of(&cx) != Client::Other;
        if let Some(answerer) = &cx.info().answerer {
            self.0.answerer.get_or_init(|| answerer.clone());
        } else if falls_back && backend.has_handshake().await {
            return Err(Error::method_not_found(request.method.as_str()));
        }
        self.0.gateway.call(request, cx).await
    }

    /// Passes on the server's log messages that belong to no call. It never returns.
    async fn relay_logs(backend: &Backend, cx: &Context) -> Result<Reply, Error> {
        let (mut info, client) = (CallInfo::clone(cx.info()), cx.clone());
        info.notifier = Some(Notifier::new(move |message| message.method != Method::Log || client.notify(message)));
        if info.log_level.is_some() && backend.has_handshake().await {
            let request = Request::new(Method::Listen).with("notifications", Json::of(&Subscription::default()));
            let _ = backend.call(request, Context::new(info)).await;
        }
        std::future::pending().await
    }

    /// Passes on a notification of the client, such as that its roots have changed.
    pub fn notify(&self, notification: Request) {
        let Some(backend) = self.0.backend.borrow().clone() else { return };
        tokio::spawn(async move {
            if let Ok(Some(connection)) = backend.connection().await {
                connection.notify(notification);
            }
        });
    }

    /// Waits until a server that had started has gone, and says why.
    pub async fn ended(&self) -> Error {
        let backend = self.0.backend.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        match backend {
            Some(backend) if backend.start_outcome().await.is_ok() => backend.ended().await,
            // A failed start is the answer to each request, until the client gives up.
            _ => std::future::pending().await,
        }
    }

    /// Ends the server.
    pub async fn close(&self) {
        self.0.gateway.close().await;
    }
}

impl Service for Wrapper {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let is_connected = *self.0.is_connected.borrow();
        if is_connected && !matches!(request.method, Method::Discover | Method::Listen) {
            return self.0.gateway.call(request, cx).await;
        }
        Box::pin(async {
            let backend = self.backend(&request, &cx);
            if request.method == Method::Discover {
                return self.discover(&backend, request, cx).await;
            }
            self.0.is_connected.send_replace(true);
            let is_listen = request.method == Method::Listen;
            tokio::select! {
                reply = self.0.gateway.call(request, cx.clone()) => reply,
                never = Self::relay_logs(&backend, &cx), if is_listen => never,
            }
        })
        .await
    }
}
