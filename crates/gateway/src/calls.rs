//! The way of a request that goes on record. A tool call passes, in order: the audit, access, the rate limits, the rules, the
//! pins, consent and the router. Its result passes the audit, trimming and marking.

use std::sync::Arc;

use mcp_ferrule::{Context, Error, ErrorKind, Method, Reply, Request, Service, code, nearest};

use crate::{
    Gateway, Source,
    answer::Answer,
    audit::Entry,
    config::Config,
    context::{CALL_TOOL, OWN_TOOLS, READ_RESULT, SEARCH_TOOLS, paging::SCHEME, search::inner_call, trimming},
    guard::{
        consent::{Consent, Ruling, refusal},
        marking::Origin,
        pins,
        policy::{Verdict, is_read_only},
    },
    router::{List, Route, names},
};

/// Clients show a model a failed result more readily than an error, and these are the model's to correct.
fn as_result(error: Error) -> Result<Reply, Error> {
    if matches!(error.code(), code::INVALID_PARAMS | code::RESOURCE_NOT_FOUND) {
        Ok(refusal(error.message().into()))
    } else {
        Err(error)
    }
}

/// An authenticated caller comes over HTTP, which has a status for this. The local user's model reads a result.
fn slow_down(error: Error, request: &Request, cx: &Context, entry: &mut Entry) -> Answer {
    entry.turn_away("rate limit", "the settings");
    let is_for_model = request.method == Method::CallTool && cx.caller().subject().is_none();
    Answer::ours(if is_for_model { Ok(refusal(error.message().into())) } else { Err(error) })
}

impl Gateway {
    pub(crate) async fn audited(&self, mut request: Request, cx: &Context) -> Result<Reply, Error> {
        let config = match self.view(cx.caller()) {
            Ok(config) => config,
            Err(error) => return Box::pin(self.0.audit.refuse(&request, cx, "no access", error)).await,
        };
        let (mut own_tool, mut malformed) = (self.own_tool(&config, &request).await, None);
        let is_indirect = own_tool == Some(CALL_TOOL);
        if is_indirect {
            // From here on, all is as if the real tool had been called.
            inner_call(&request).map_or_else(|error| malformed = Some(error), |inner| request = inner);
            own_tool = self.own_tool(&config, &request).await.filter(|tool| *tool != CALL_TOOL);
        }
        let mut entry = self.0.audit.begin(&request, cx);
        entry.admit(self.0.mode, &request.method, cx.caller());
        let answer = match (self.over_rate(&config, None, cx.caller()).await, malformed, own_tool, &request.method) {
            (Err(error), ..) => Err(error),
            (Ok(Some(error)), ..) => Ok(slow_down(error, &request, cx, &mut entry)),
            (_, Some(error), ..) => Err(error).inspect_err(|_| entry.refuse("malformed", "Ferrule")),
            (.., Some(tool), _) => Box::pin(self.call_own_tool(&config, tool, &request, cx, &mut entry)).await,
            (.., Method::CallTool) => self.call_tool(&config, request, cx, &mut entry).await,
            _ => Box::pin(self.fetch(&config, request, cx, &mut entry)).await,
        };
        let mut answer = answer.unwrap_or_else(|error| Answer::ours(Err(error)));
        if is_indirect || own_tool.is_some() {
            answer.reply = answer.reply.or_else(as_result);
        }
        let whole =
            self.is_guarded().then(|| answer.shorten(&config.rules.results, &|| self.owner(cx.caller()))).flatten();
        entry.count_trimming(&answer.trimmed);
        entry.record(whole.as_ref().unwrap_or(&answer.reply)).await?;
        self.present(answer).await
    }

    /// Which of our own tools `request` calls.
    async fn own_tool(&self, config: &Config, request: &Request) -> Option<&'static str> {
        let name = request.target().ok().filter(|_| self.is_guarded() && request.method == Method::CallTool)?;
        let tool = OWN_TOOLS.into_iter().find(|tool| *tool == name && !config.policy.denies_own(tool))?;
        Box::pin(self.is_own(tool)).await.then_some(tool)
    }

    /// Whether `tool` is one of the gateway's own. A server from the command line may have one of the same name.
    pub async fn is_own(&self, tool: &str) -> bool {
        OWN_TOOLS.contains(&tool)
            && self.config().router.current_tools(|source| !source.is_prefixed).await.get(tool).is_none()
    }

    async fn call_own_tool(
        &self,
        config: &Config,
        tool: &str,
        request: &Request,
        cx: &Context,
        entry: &mut Entry<'_>,
    ) -> Result<Answer, Error> {
        entry.server("ferrule");
        entry.decide("read-only", "Ferrule");
        if tool == READ_RESULT {
            return self.read_kept(request, cx).await;
        }
        let (hits, origin) = (self.search(config, request).await?, Origin::untrusted("tool descriptions"));
        self.0.leaks.note(cx.caller(), &origin).await?;
        entry.saved_tokens = self.0.audit.store().take_saving(&self.owner(cx.caller())).await? as usize;
        Ok(Answer { budgeted_as: Some(SEARCH_TOOLS.into()), ..Answer::of(Ok(hits), origin) })
    }

    /// Reads a resource, or fills in a prompt.
    async fn fetch(
        &self,
        config: &Config,
        request: Request,
        cx: &Context,
        entry: &mut Entry<'_>,
    ) -> Result<Answer, Error> {
        let name = request.target()?.into_owned();
        if request.method == Method::GetPrompt {
            let route = config.router.find(List::Prompts, &name).await?.ok_or_else(|| {
                let prompts = config.router.table(List::Prompts);
                Error::unknown("prompt", &name, &nearest(&name, prompts.routes.iter().map(|it| it.name.as_str())))
            })?;
            self.begin_reading(&route.source, cx, entry).await?;
            // A prompt is meant to be obeyed: a person has chosen it.
            return Ok(Answer::ours(
                route.source.backend.call(request.with("name", route.item.own_name.as_str()), cx.clone()).await,
            ));
        }
        if name.starts_with(SCHEME) && self.is_guarded() {
            // It may also be the result of another Ferrule behind us.
            match self.read_kept(&request, cx).await {
                Err(error) if error.code() == code::RESOURCE_NOT_FOUND => {
                    return self.read(config, request, cx, entry).await.ok().filter(|it| it.reply.is_ok()).ok_or(error);
                }
                answer => return answer,
            }
        }
        self.read(config, request, cx, entry).await
    }

    async fn begin_reading(&self, source: &Source, cx: &Context, entry: &mut Entry<'_>) -> Result<Origin, Error> {
        let origin = Origin::of(source);
        entry.server(source.name());
        self.0.leaks.note(cx.caller(), &origin).await.map(|()| origin)
    }

    fn consent<'a>(&'a self, config: &'a Config, route: &'a Route, cx: &'a Context) -> Consent<'a> {
        Consent { audit: &self.0.audit, leaks: &self.0.leaks, policy: &config.policy, route, cx }
    }

    async fn read(
        &self,
        config: &Config,
        mut request: Request,
        cx: &Context,
        entry: &mut Entry<'_>,
    ) -> Result<Answer, Error> {
        let uri = request.target()?.into_owned();
        if let Some((source, reply)) = config.router.read_built_in(&request, cx).await {
            return Ok(Answer::of(reply, self.begin_reading(source, cx, entry).await?));
        }
        let others: Vec<_> = config.router.whole_sources().filter(|source| !source.backend.is_built_in()).collect();
        let owner = config.router.owner_of(&uri).await.filter(|source| !source.backend.is_built_in());
        let Some(source) = owner.or_else(|| others.first().filter(|_| others.len() == 1).copied().cloned()) else {
            // Tools link to resources that are in no list. A URI can carry data, so only servers that may have it are asked.
            for source in others.into_iter().filter(|source| !source.backend.is_starting()) {
                let is_safe = !self.is_guarded()
                    || self.consent(config, &Route::to_resource(source, &uri, false), cx).at_risk().await?.is_empty();
                if is_safe && let reply @ Ok(_) = source.backend.call(request.clone(), cx.clone()).await {
                    return Ok(Answer::of(reply, self.begin_reading(source, cx, entry).await?));
                }
            }
            return Err(Error::resource_not_found(&uri));
        };
        let route = Route::to_resource(&source, &uri, config.router.table(List::Resources).get(&uri).is_some());
        let (consent, mut approval) = (self.consent(config, &route, cx), None);
        entry.server(source.name());
        if self.is_guarded() {
            match consent.rule(Verdict::ReadOnly, &mut request, entry).await? {
                Ruling::Run(given) => approval = given,
                Ruling::Ask(reply) => return Ok(Answer::ours(Ok(reply))),
                Ruling::Stop(why) => return Err(Error::invalid_params(why)),
            }
        }
        let origin = self.begin_reading(&source, cx, entry).await?;
        let mut reply = source.backend.call(request, cx.clone()).await;
        if let (Ok(Reply::InputRequired(questions)), true) = (&mut reply, self.is_guarded()) {
            consent.carry_on(questions, approval).await?;
        }
        Ok(Answer::of(reply, origin))
    }

    async fn call_tool(
        &self,
        config: &Config,
        mut request: Request,
        cx: &Context,
        entry: &mut Entry<'_>,
    ) -> Result<Answer, Error> {
        let stop = |text| Ok(Answer::ours(Ok(refusal(text))));
        let route = match self.find_tool(config, &request, cx, entry).await {
            Err(error) if error.kind() != ErrorKind::Protocol && self.is_guarded() => {
                return stop(self.0.audit.without_secrets(error.message()));
            }
            found => found?,
        };
        if let Some(error) = self.over_rate(config, Some(&route.source), cx.caller()).await? {
            return Ok(slow_down(error, &request, cx, entry));
        }
        let consent = self.consent(config, &route, cx);
        let (origin, mut approval) = (Origin::of(&route.source), None);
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
                Ruling::Ask(reply) => return Ok(Answer::ours(Ok(reply))),
                Ruling::Stop(why) => return stop(why),
            }
            self.0.leaks.note(cx.caller(), &origin).await?;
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
        Ok(Answer {
            budgeted_as: trimming::applies_to(&route.source).then(|| route.name.clone()),
            ..Answer::of(reply, origin)
        })
    }

    /// A denied tool looks exactly like one that does not exist.
    async fn find_tool(
        &self,
        config: &Config,
        request: &Request,
        cx: &Context,
        entry: &mut Entry<'_>,
    ) -> Result<Arc<Route>, Error> {
        let (name, _) = request
            .target()
            .and_then(|name| Ok((name, request.arguments()?)))
            .inspect_err(|_| entry.refuse("malformed", "Ferrule"))?;
        let is_denied_by_name = self.is_guarded() && config.policy.denies(&name);
        let route = if is_denied_by_name { Ok(None) } else { config.router.find(List::Tools, &name).await };
        // That a server is down is nothing for those to hear who have only other tools of it.
        let may_have = |source: &Arc<Source>| {
            names::may_belong_to(source, &name)
                && config.policy.grant.as_ref().is_none_or(|it| it.has_tool(source, &name, ""))
        };
        let route =
            route.or_else(|error| if config.router.sources.iter().any(may_have) { Err(error) } else { Ok(None) });
        let route = route.map_err(|error| {
            entry.refuse("server unavailable", "Ferrule");
            let is_quoted = error.kind() == ErrorKind::Protocol && self.is_guarded();
            // What the server said is in the log, and not for a model to read unmarked.
            if is_quoted {
                Error::local(ErrorKind::Connection, "The server refuses to list its tools; the log says why")
            } else {
                error
            }
        })?;
        route.iter().for_each(|route| entry.server(route.source.name()));
        match route {
            Some(route) if !self.is_guarded() || config.policy.judge(&route) != Verdict::Denied => return Ok(route),
            None if !is_denied_by_name => entry.refuse("unknown tool", "Ferrule"),
            _ => entry.refuse("denied", "a deny rule"),
        }
        if let Some(scope) = Box::pin(self.config().scope_for(&name, cx.caller())).await {
            entry.refuse("no access", "the access rules");
            return Err(Error::insufficient_scope(scope));
        }
        let table = config.router.table(List::Tools);
        Err(Error::unknown(
            "tool",
            &name,
            &nearest(&name, self.visible(config, &table.routes).map(|route| route.name.as_str())),
        ))
    }
}
