//! One service in front of all sources. A tool call passes, in order: the audit, the rules, the rate limits, the pins,
//! consent and the router; its result passes the audit and marking.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use mcp_ferrule::{
    Change, ConnectOptions, Context, Error, ErrorKind, Json, Method, Object, Reply, Request, Revision, Service, Target,
    meta,
    model::{Implementation, TASKS_EXTENSION},
    nearest,
};
use parking_lot::RwLock;
use serde_json::json;

use crate::{
    Audit, Backend, Rules, Source,
    audit::Entry,
    guard::{
        consent::{Consent, Ruling, refusal},
        leaks::Leaks,
        marking, pins,
        policy::{Policy, Verdict, is_read_only},
        rate::Rates,
    },
    router::{Hub, List, Route, Router, unknown_cursor},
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
    rates: Rates,
    awaits_acceptance: AtomicBool,
    /// The `_meta` that names us.
    identity: Json,
}

pub(crate) struct Config {
    pub router: Router,
    policy: Policy,
}

/// A reply, and the source whose words it has, if any.
type Answered = (Result<Reply, Error>, Option<Arc<Source>>);

impl Gateway {
    /// A gateway with no sources yet.
    pub fn new(mode: Mode, audit: Audit) -> Self {
        let (hub, leaks, settling, rates, awaits_acceptance): (Arc<Hub>, _, _, _, _) = Default::default();
        let config =
            RwLock::new(Arc::new(Config { router: Router::new(hub.clone(), Vec::new()), policy: Policy::default() }));
        let identity = json!({meta::SERVER_INFO: Implementation::new("ferrule", env!("CARGO_PKG_VERSION"))}).into();
        Gateway(Arc::new(Inner { mode, audit, leaks, settling, hub, config, rates, awaits_acceptance, identity }))
    }

    /// A backend for built-in tools, which never change and so are not pinned.
    pub fn local(&self, name: &str, service: impl Service) -> Arc<Backend> {
        Backend::local(&self.0.hub, name, service)
    }

    /// Starts another server, and keeps it running. Its pins and standing rules belong to `identity`.
    pub fn remote(&self, name: &str, identity: &str, target: Target, options: ConnectOptions) -> Arc<Backend> {
        Backend::remote(&self.0.hub, name, identity, target, options)
    }

    /// A server that cannot be started. Calls to it say why.
    pub fn broken(&self, name: &str, why: &str) -> Arc<Backend> {
        Backend::broken(&self.0.hub, name, why)
    }

    /// Replaces the sources and rules. Open calls finish under the old ones, and then unused servers end.
    pub fn configure(&self, sources: Vec<Source>, rules: &Rules) {
        *self.0.config.write() =
            Arc::new(Config { router: Router::new(self.0.hub.clone(), sources), policy: Policy::new(rules) });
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

    fn is_guarded(&self) -> bool {
        self.0.mode == Mode::Guarded
    }

    /// Of `routes`, those that the caller may know of.
    fn visible<'a>(
        &self,
        config: &'a Config,
        routes: &'a [Arc<Route>],
    ) -> impl Iterator<Item = &'a Arc<Route>> + use<'a> {
        let is_open = !self.is_guarded();
        routes
            .iter()
            .filter(move |route| is_open || (config.policy.judge(route) != Verdict::Denied && pins::is_cleared(route)))
    }

    async fn check_pins(&self, routes: &[Arc<Route>]) -> Result<(), Error> {
        pins::check(self.0.audit.store(), routes).await?;
        if !routes.iter().all(|route| pins::is_cleared(route)) && !self.0.awaits_acceptance.swap(true, SeqCst) {
            tokio::spawn(announce_acceptance(Arc::downgrade(&self.0)));
        }
        Ok(())
    }

    async fn list(&self, list: List, request: &Request) -> Result<Object, Error> {
        if request.params.get("cursor").is_some_and(|cursor| !cursor.is_null()) {
            return Err(unknown_cursor());
        }
        let config = self.config();
        let table = config.router.list(list).await;
        let items = if list == List::Tools && self.is_guarded() {
            self.check_pins(&table.routes).await?;
            Json::array(self.visible(&config, &table.routes).map(|route| &route.shown))
        } else {
            Json::array(table.routes.iter().map(|route| &route.shown))
        };
        Ok(Object::new().with(list.method().list_key().unwrap_or_default(), items))
    }

    async fn discover(&self) -> Object {
        let config = self.config();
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

    /// Answers a request that goes on record.
    async fn audited(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        let (config, mut entry) = (self.config(), self.0.audit.begin(&request, cx));
        entry.admit(self.0.mode, &request.method, cx.caller());
        let answered = match request.method {
            Method::CallTool => self.call_tool(&config, request, cx, &mut entry).await,
            _ => Box::pin(self.fetch(&config, request, cx, &mut entry)).await,
        };
        let (reply, source) = answered.unwrap_or_else(|error| (Err(error), None));
        entry.record(&reply).await?;
        match source.filter(|_| self.is_guarded()) {
            Some(source) => marking::mark(reply, &source),
            None => reply,
        }
    }

    fn check_rate(
        &self,
        config: &Config,
        source: Option<&Source>,
        cx: &Context,
        entry: &mut Entry,
    ) -> Result<(), String> {
        let limits = [
            (None, config.policy.calls_per_minute),
            (source.map(Source::name), source.and_then(|it| it.traits.calls_per_minute)),
        ];
        limits.into_iter().filter(|_| self.is_guarded()).try_for_each(|(scope, limit)| {
            self.0.rates.admit(cx.caller(), scope, limit).map_err(|wait| {
                entry.refuse("rate limit", "the settings");
                format!(
                    "Not run: the rate limit of {} calls a minute is reached. Try again in {} s.",
                    limit.unwrap_or(0),
                    wait.as_secs() + 1
                )
            })
        })
    }

    /// Reads a resource, or fills in a prompt.
    async fn fetch(
        &self,
        config: &Config,
        request: Request,
        cx: &Context,
        entry: &mut Entry<'_>,
    ) -> Result<Answered, Error> {
        self.check_rate(config, None, cx, entry).map_err(|why| Error::internal(why).with_http_status(429))?;
        let is_prompt = request.method == Method::GetPrompt;
        let (source, reply) = if is_prompt {
            let name = request.target()?.into_owned();
            let route = config.router.find(List::Prompts, &name).await?.ok_or_else(|| {
                Error::unknown(
                    "prompt",
                    &name,
                    &nearest(&name, config.router.table(List::Prompts).routes.iter().map(|it| it.name.as_str())),
                )
            })?;
            (
                route.source.clone(),
                route.source.backend.call(request.with("name", route.item.own_name.as_str()), cx.clone()).await,
            )
        } else {
            config.router.read(request, cx).await?
        };
        entry.server(source.name());
        self.0.leaks.note(cx.caller(), &source);
        // A prompt is meant to be obeyed: a person has chosen it.
        Ok((reply, (!is_prompt).then_some(source)))
    }

    async fn call_tool(
        &self,
        config: &Config,
        mut request: Request,
        cx: &Context,
        entry: &mut Entry<'_>,
    ) -> Result<Answered, Error> {
        let stop = |text| Ok((Ok(refusal(text)), None));
        let route = match self.find_tool(config, &request, entry).await {
            Err(error) if error.kind() != ErrorKind::Protocol && self.is_guarded() => {
                return stop(self.0.audit.without_secrets(error.message()));
            }
            found => found?,
        };
        if let Err(why) = self.check_rate(config, Some(&route.source), cx, entry) {
            return stop(why);
        }
        let consent = Consent { audit: &self.0.audit, leaks: &self.0.leaks, policy: &config.policy, route: &route, cx };
        let mut approval = None;
        if self.is_guarded() {
            if !pins::is_cleared(&route) {
                Box::pin(self.check_pins(std::slice::from_ref(&route))).await?;
            }
            if !pins::is_cleared(&route) {
                entry.refuse("definition changed", "its pin");
                return stop(format!(
                    "Not run: the definition of {} has changed since it was first seen. Ask the user to review the change \
                     with `ferrule approve {}` in a terminal; do not run that yourself.",
                    route.name,
                    pins::change_id(&route)
                ));
            }
            match consent.rule(config.policy.judge(&route), &mut request, entry).await? {
                Ruling::Run(given) => approval = given,
                Ruling::Stop(reply) => return Ok((Ok(reply), None)),
            }
            self.0.leaks.note(cx.caller(), &route.source);
        }
        if approval.is_some() || !is_read_only(&route) {
            entry.start().await?;
        }
        let arguments = request.params.get("arguments").cloned();
        let mut reply = route.source.backend.call(request.with("name", route.item.own_name.as_str()), cx.clone()).await;
        match &mut reply {
            Ok(Reply::InputRequired(questions)) if self.is_guarded() => {
                Box::pin(consent.carry_on(questions, approval)).await?
            }
            Ok(Reply::Task(handle)) => Box::pin(self.adopt(handle, &route, arguments, cx)).await?,
            // As a result, so that the model learns what became of its call.
            Err(error) if error.kind() != ErrorKind::Protocol && self.is_guarded() => {
                reply = Ok(refusal(self.0.audit.without_secrets(error.message())));
            }
            _ => {}
        }
        Ok((reply, Some(route.source.clone())))
    }

    /// A denied tool looks exactly like one that does not exist.
    async fn find_tool(&self, config: &Config, request: &Request, entry: &mut Entry<'_>) -> Result<Arc<Route>, Error> {
        let (name, _) = request
            .target()
            .and_then(|name| Ok((name, request.arguments()?)))
            .inspect_err(|_| entry.refuse("malformed", "Ferrule"))?;
        let is_denied_by_name = self.is_guarded() && config.policy.denies(&name);
        let route = if is_denied_by_name { Ok(None) } else { config.router.find(List::Tools, &name).await };
        let route = route.inspect_err(|_| entry.refuse("server unavailable", "Ferrule"))?;
        route.iter().for_each(|route| entry.server(route.source.name()));
        match route {
            Some(route) if !self.is_guarded() || config.policy.judge(&route) != Verdict::Denied => return Ok(route),
            None if !is_denied_by_name => entry.refuse("unknown tool", "Ferrule"),
            _ => entry.refuse("denied", "a deny rule"),
        }
        let table = config.router.table(List::Tools);
        Err(Error::unknown(
            "tool",
            &name,
            &nearest(&name, self.visible(config, &table.routes).map(|route| route.name.as_str())),
        ))
    }

    async fn answer(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let result = match request.method {
            Method::ListTools => self.list(List::Tools, &request).await?,
            Method::ListPrompts => self.list(List::Prompts, &request).await?,
            Method::ListResourceTemplates => self.list(List::Templates, &request).await?,
            Method::ListResources => self.config().router.list_resources(request, &cx).await?,
            Method::GetTask | Method::UpdateTask | Method::CancelTask => self.task(request, &cx).await?,
            Method::Discover => self.discover().await,
            Method::Complete => return self.config().router.complete(request, cx).await,
            Method::Listen => {
                // The subscription must not keep today's servers alive after a change of settings.
                let listening = self.config().router.listen(&request, cx).await?;
                return listening.await;
            }
            _ => return Err(Error::method_not_found(request.method.as_str())),
        };
        Ok(Reply::Complete(result))
    }
}

impl Service for Gateway {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let mut reply = if request.method.may_ask() {
            self.audited(request, &cx).await?
        } else {
            Box::pin(self.answer(request, cx)).await?
        };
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
