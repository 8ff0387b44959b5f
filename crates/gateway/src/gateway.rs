//! One service in front of all sources.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use mcp_ferrule::{
    Caller, Change, ConnectOptions, Context, Error, Json, Method, Object, Reply, Request, Revision, Service, Target,
    meta,
    model::{Implementation, TASKS_EXTENSION},
};
use parking_lot::RwLock;
use serde_json::json;

use crate::{
    Audit, Backend, Rules, Source,
    config::Config,
    guard::{leaks::Leaks, marking, pins, policy::Verdict},
    router::{Hub, List, Route, unknown_cursor},
};

/// How often we look whether a person has accepted a changed tool.
const ACCEPTANCE_CHECK: Duration = Duration::from_secs(1);

/// Who is calling through a [`Gateway`]. Calls are audited in every mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// An agent: the whole guard applies.
    Guarded,
    /// A client that the user has chosen not to guard.
    Transparent,
    /// A person, who sees every tool and every result as it is.
    Person,
}

/// All sources as one service. Clones share it.
#[derive(Clone)]
pub struct Gateway(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub mode: Mode,
    pub audit: Audit,
    pub leaks: Leaks,
    pub settling: tokio::sync::Mutex<()>,
    hub: Arc<Hub>,
    config: RwLock<Arc<Config>>,
    awaits_acceptance: AtomicBool,
    /// The `_meta` that names us.
    identity: Json,
}

impl Gateway {
    /// A gateway with no sources yet.
    pub fn new(mode: Mode, audit: Audit) -> Self {
        let (hub, settling, awaits_acceptance): (Arc<Hub>, _, _) = Default::default();
        let leaks = Leaks::new(audit.store());
        let config = RwLock::new(Config::new(&hub, mode, Vec::new(), &Rules::default(), None));
        let identity = json!({meta::SERVER_INFO: Implementation::new("ferrule", env!("CARGO_PKG_VERSION"))}).into();
        Gateway(Arc::new(Inner { mode, audit, leaks, settling, hub, config, awaits_acceptance, identity }))
    }

    /// A backend for built-in tools, which never change and so are not pinned.
    pub fn local(&self, name: &str, service: impl Service) -> Arc<Backend> {
        Backend::local(&self.0.hub, name, service)
    }

    /// Starts another server, and keeps it running. Its pins and standing rules belong to `identity`.
    pub fn remote(&self, name: &str, identity: &str, target: Target, options: ConnectOptions) -> Arc<Backend> {
        Backend::remote(&self.0.hub, name, identity, target, options)
    }

    /// [`Gateway::remote`], and a further process or session of the server for each authenticated caller.
    pub fn per_caller(&self, name: &str, identity: &str, target: Target, options: ConnectOptions) -> Arc<Backend> {
        Backend::per_caller(&self.0.hub, name, identity, target, options)
    }

    /// Whether `caller` may read the figures of all callers, and not only their own.
    pub fn shows_all_metrics(&self, caller: &Caller) -> bool {
        caller.subject().is_none()
            || self.config().rules.access.iter().any(|rule| rule.sees_metrics && rule.names(caller))
    }

    /// A server that cannot be started. Calls to it say why.
    pub fn broken(&self, name: &str, why: &str) -> Arc<Backend> {
        Backend::broken(&self.0.hub, name, why)
    }

    /// Replaces the sources and rules. Open calls finish under the old ones, and then unused servers end.
    pub fn configure(&self, sources: Vec<Source>, rules: &Rules) {
        let config = Config::new(&self.0.hub, self.0.mode, sources, rules, self.config().meaning.clone());
        *self.0.config.write() = config;
        [Change::Tools, Change::Prompts, Change::Resources].iter().for_each(|change| self.0.hub.announce(change));
    }

    /// The definition of one tool. Only the source that could have it is waited for.
    pub async fn definition(&self, tool: &str) -> Result<Option<Json>, Error> {
        Ok(self.config().router.find(List::Tools, tool).await?.map(|route| route.shown.clone()))
    }

    /// Ends every server.
    pub async fn close(&self) {
        join_all(self.config().router.sources.iter().map(|source| source.backend.close())).await;
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.0.config.read().clone()
    }

    pub(crate) fn owner(&self, caller: &Caller) -> String {
        crate::callers::owner(self.0.audit.store(), caller)
    }

    /// The settings as `caller` has them.
    pub(crate) fn view(&self, caller: &Caller) -> Result<Arc<Config>, Error> {
        self.config().view(caller)
    }

    pub(crate) fn is_guarded(&self) -> bool {
        self.0.mode == Mode::Guarded
    }

    /// Of `routes`, those that the caller may know of.
    pub(crate) fn visible<'a>(
        &self,
        config: &'a Config,
        routes: &'a [Arc<Route>],
    ) -> impl Iterator<Item = &'a Arc<Route>> + use<'a> {
        let is_open = !self.is_guarded();
        routes
            .iter()
            .filter(move |route| is_open || (config.policy.judge(route) != Verdict::Denied && pins::is_cleared(route)))
    }

    pub(crate) async fn check_pins(&self, routes: &[Arc<Route>]) -> Result<(), Error> {
        pins::check(self.0.audit.store(), routes).await?;
        if !routes.iter().all(|route| pins::is_cleared(route)) && !self.0.awaits_acceptance.swap(true, SeqCst) {
            tokio::spawn(announce_acceptance(Arc::downgrade(&self.0)));
        }
        Ok(())
    }

    async fn list(&self, config: &Config, list: List, request: &Request, cx: &Context) -> Result<Object, Error> {
        if request.params.get("cursor").is_some_and(|cursor| !cursor.is_null()) {
            return Err(unknown_cursor());
        }
        let table = config.router.list(list).await;
        let items = if list == List::Tools && self.is_guarded() {
            config.policy.warn_of_idle_rules(&table.routes);
            self.listed_tools(config, &table, cx.caller()).await?
        } else {
            Json::array(table.routes.iter().map(|route| &route.shown))
        };
        Ok(Object::new().with(list.method().list_key().unwrap_or_default(), items))
    }

    async fn discover(&self, config: &Config) -> Object {
        let is_marking = self.is_guarded() && config.router.sources.iter().any(|source| !source.traits.is_trusted);
        let mut instructions = config.router.instructions().await;
        instructions.splice(..0, is_marking.then(|| marking::INSTRUCTIONS.to_owned()));
        let capabilities = json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true},
            "completions": {},
            "logging": {},
            "extensions": {TASKS_EXTENSION: {}},
        });
        let result = Object::new()
            .with("supportedVersions", Json::of(&Revision::ALL.map(Revision::as_str)))
            .with("capabilities", capabilities);
        if instructions.is_empty() { result } else { result.with("instructions", instructions.join("\n\n").as_str()) }
    }

    async fn answer(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let config = self.view(cx.caller())?;
        let result = match request.method {
            Method::ListTools => self.list(&config, List::Tools, &request, &cx).await?,
            Method::ListPrompts => self.list(&config, List::Prompts, &request, &cx).await?,
            Method::ListResourceTemplates => self.list(&config, List::Templates, &request, &cx).await?,
            Method::ListResources => config.router.list_resources(request, &cx).await?,
            Method::GetTask | Method::UpdateTask | Method::CancelTask => self.task(request, &cx).await?,
            Method::Discover => self.discover(&config).await,
            Method::Complete => {
                self.over_rate(&config, None, cx.caller()).await?.map_or(Ok(()), Err)?;
                return config.router.complete(request, cx).await;
            }
            Method::Listen => {
                let listening = config.router.listen(&request, cx).await?;
                // The subscription must not keep today's servers alive after a change of settings.
                drop(config);
                return listening.await;
            }
            _ => return Err(Error::method_not_found(request.method.as_str())),
        };
        Ok(Reply::Complete(result))
    }
}

impl Service for Gateway {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let is_personal = request.method.is_cacheable() && cx.caller().subject().is_some();
        let mut reply = if request.method.may_ask() {
            self.audited(request, &cx).await?
        } else {
            Box::pin(self.answer(request, cx)).await?
        };
        if let (Reply::Complete(result), true) = (&mut reply, is_personal) {
            // What a server calls public may be for some of our callers only.
            result.set("cacheScope", "private");
        }
        reply.members_mut().set_default("_meta", self.0.identity.clone());
        Ok(reply)
    }
}

/// Tells clients when a hidden tool is back. `ferrule approve` is another process, so only the store can say.
async fn announce_acceptance(gateway: std::sync::Weak<Inner>) {
    loop {
        tokio::time::sleep(ACCEPTANCE_CHECK).await;
        let Some(gateway) = gateway.upgrade().map(Gateway) else { return };
        let table = gateway.config().router.table(List::Tools);
        if pins::check(gateway.0.audit.store(), &table.routes).await == Ok(true) {
            gateway.0.hub.announce(&Change::Tools);
        }
        if table.routes.iter().all(|route| pins::is_cleared(route)) {
            return gateway.0.awaits_acceptance.store(false, SeqCst);
        }
    }
}
