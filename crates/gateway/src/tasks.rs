//! The tasks of other servers, under ids of our own: bound to their caller, recorded, and kept across restarts.
//!
//! A task may live in one replica's child process. That replica is its keeper: it copies the state to the store, and
//! passes on what other replicas have left there for the server.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use mcp_ferrule::{
    CallInfo, Context, Error, Json, Method, Object, Reply, Request, Service, TaskRecord, TaskStore, code,
    model::TaskStatus, random_id,
};
use mcp_ferrule_store::now_ms;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Gateway, Source, answer::Answer, audit::outcome_of_task, gateway::Inner, guard::marking::Origin, router::Route,
};

/// How long a task is kept, unless its server promises longer.
const KEPT_MS: u64 = 24 * 3600 * 1000;
/// How often we look at a task that its client is not polling.
const LOOK_AFTER: Duration = Duration::from_millis(500);
/// A keeper that has been silent for this long is taken to be gone.
const LEASE_MS: i64 = 10_000;
const MAX_WAITING_MESSAGES: usize = 32;

#[derive(Serialize, Deserialize)]
struct Body {
    owner: String,
    identity: String,
    tool: String,
    arguments: Option<Json>,
    own_id: String,
    /// The process that the task lives in. Another may use the same id for someone else's task.
    #[serde(default)]
    run: String,
    #[serde(default)]
    started_ms: Option<i64>,
    /// As the server last reported it. Without replicas, only a final state is written again.
    state: Object,
    /// With replicas: the keeper's process, and until when it counts as alive.
    #[serde(default)]
    keeper: Option<(String, i64)>,
    /// The `params` of each `tasks/update` that waits for the keeper; `None` stands for `tasks/cancel`.
    #[serde(default)]
    inbox: Vec<Option<Object>>,
}

impl Gateway {
    /// Takes over the handle that a call to `route` has returned.
    pub(crate) async fn adopt(
        &self,
        handle: &mut Object,
        route: &Route,
        arguments: Option<Json>,
        cx: &Context,
    ) -> Result<(), Error> {
        let own_id =
            handle.get_str("taskId").ok_or_else(|| Error::internal("The server's task has no id"))?.into_owned();
        let (id, promised) = (random_id(), handle.get("ttlMs").and_then(|ttl| ttl.decode::<u64>().ok()));
        handle.set("taskId", id.as_str());
        // Whatever the handle says, the outcome is still to be fetched.
        let state = handle.clone().with("status", Json::of(&TaskStatus::Working));
        let body = Body {
            owner: self.owner(cx.caller()),
            identity: route.source.backend.identity.clone(),
            tool: route.name.clone(),
            arguments,
            own_id,
            run: route.source.backend.run_for(cx.caller()).await?,
            started_ms: Some(now_ms()),
            state,
            keeper: self.lease(),
            inbox: Vec::new(),
        };
        let expires_at_ms = (now_ms() as u64).saturating_add(promised.unwrap_or(0).max(KEPT_MS));
        self.0
            .audit
            .store()
            .put(TaskRecord { id: id.clone(), version: 0, expires_at_ms, body: Json::of(&body) })
            .await?;

        // The result belongs in the record, and in the store, even if the client never asks for it.
        let (gateway, mut info) = (Arc::downgrade(&self.0), CallInfo::clone(cx.info()));
        (info.notifier, info.progress_token, info.log_level) = (None, None, None);
        let (cx, has_lease) = (Context::new(info), body.keeper.is_some());
        tokio::spawn(async move {
            // The lease has its own timer, as a busy server may be slow to say how the task is doing.
            tokio::select! {
                () = follow(&gateway, &id, &cx) => {}
                () = hold_lease(&gateway, &id, &cx), if has_lease => {}
            }
        });
        Ok(())
    }

    fn lease(&self) -> Option<(String, i64)> {
        self.0.audit.store().is_shared().then(|| (self.0.audit.process().to_owned(), now_ms() + LEASE_MS))
    }

    /// Answers `tasks/get`, `tasks/update` and `tasks/cancel`.
    pub(crate) async fn task(&self, request: Request, cx: &Context) -> Result<Object, Error> {
        if !cx.capabilities().has_tasks() {
            return Err(Error::missing_capability(json!({"extensions": {mcp_ferrule::model::TASKS_EXTENSION: {}}})));
        }
        let (is_get, (_, body)) = (request.method == Method::GetTask, self.load(&request.target()?, cx).await?);
        if self.config().source(&body.identity).is_some() && self.view(cx.caller())?.source(&body.identity).is_none() {
            return Err(unknown());
        }
        let (mut body, source) = self.advance(request, cx).await?;
        if !is_get {
            return Ok(Object::new());
        }
        let origin = source.map_or_else(|| Origin::untrusted("a removed server"), |source| Origin::of(&source));
        self.0.leaks.note(cx.caller(), &origin).await?;
        if let Some(outcome) = outcome_of_task(&body.state) {
            match self.present(self.shortened(outcome, &body.tool, origin, cx)).await.and_then(Reply::complete) {
                Ok(result) => body.state.set("result", result),
                Err(error) if body.state.get("error").is_some() => body.state.set("error", error.to_json()),
                Err(error) if body.state.get("result").is_some() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(body.state)
    }

    /// Takes `request` to the task's server, and gives the task as it then stands.
    async fn advance(&self, request: Request, cx: &Context) -> Result<(Body, Option<Arc<Source>>), Error> {
        let (id, is_get) = (request.target()?.into_owned(), request.method == Method::GetTask);
        let (_, mut body) = self.load(&id, cx).await?;
        let source = self.config().source(&body.identity);
        let is_kept_elsewhere =
            body.keeper.as_ref().is_some_and(|(by, until)| by != self.0.audit.process() && *until > now_ms());
        match outcome_of_task(&body.state) {
            None if is_kept_elsewhere && !is_get => self.leave_for_keeper(&id, request, cx).await?,
            None if !is_kept_elsewhere => {
                body.state = match self.ask_server(&id, &body, source.as_deref(), request, cx).await {
                    reply if !is_get => return reply.map(|_| (body, source)),
                    Ok(state) => state.with("taskId", id.as_str()),
                    Err(error) if matches!(error.code(), code::INVALID_PARAMS | code::METHOD_NOT_FOUND) => {
                        interrupted(body.state)
                    }
                    Err(error) => return Err(error),
                };
                if let Some(outcome) = outcome_of_task(&body.state) {
                    body = Box::pin(self.settle(&id, body, outcome, source.as_deref(), cx)).await?;
                }
            }
            _ => {}
        }
        Ok((body, source))
    }

    fn shortened(&self, outcome: Result<Reply, Error>, tool: &str, origin: Origin, cx: &Context) -> Answer {
        let mut answer =
            Answer { budgeted_as: self.is_guarded().then(|| tool.to_owned()), ..Answer::of(outcome, origin) };
        answer.shorten(&self.config().rules.results, &|| self.owner(cx.caller()));
        answer
    }

    /// Sends the server what waits in the inbox, and then `request`.
    async fn ask_server(
        &self,
        id: &str,
        body: &Body,
        source: Option<&Source>,
        request: Request,
        cx: &Context,
    ) -> Result<Object, Error> {
        let source = source.ok_or_else(|| Error::invalid_params("Its server is no longer configured"))?;
        let is_same_run = async || match source.backend.run_for(cx.caller()).await? == body.run {
            true => Ok(()),
            false => Err(Error::invalid_params("The task's server has stopped since")),
        };
        let send = async |request: Request| {
            is_same_run().await?;
            let reply = source.backend.call(request.with("taskId", body.own_id.as_str()), cx.clone()).await?;
            is_same_run().await.map(|()| reply)
        };
        let mut waiting = Vec::new();
        if !body.inbox.is_empty() {
            self.amend(id, cx, |body| waiting = std::mem::take(&mut body.inbox)).await?;
        }
        for message in waiting {
            let update = |params| Request::with_params(Method::UpdateTask, params);
            // Its sender has had an acknowledgement, which promises nothing, and will see the state.
            let _ = send(message.map_or(Request::new(Method::CancelTask), update)).await;
        }
        send(request).await.and_then(Reply::complete)
    }

    async fn leave_for_keeper(&self, id: &str, request: Request, cx: &Context) -> Result<(), Error> {
        let (message, mut has_room) = ((request.method == Method::UpdateTask).then_some(request.params), true);
        let leave = |body: &mut Body| {
            has_room = body.inbox.len() < MAX_WAITING_MESSAGES;
            body.inbox.extend(has_room.then(|| message.clone()));
            // Until the keeper knows better, the client must not be asked the same again.
            body.state.set("status", Json::of(&TaskStatus::Working));
            body.state.remove("inputRequests");
        };
        self.amend(id, cx, leave).await?;
        has_room
            .then_some(())
            .ok_or_else(|| Error::internal("Too many updates wait for this task; try again").with_http_status(503))
    }

    /// Changes a task that has not finished, whoever else is changing it.
    async fn amend(&self, id: &str, cx: &Context, mut change: impl FnMut(&mut Body)) -> Result<Body, Error> {
        loop {
            let (record, mut body) = self.load(id, cx).await?;
            if outcome_of_task(&body.state).is_some() {
                return Ok(body);
            }
            change(&mut body);
            if self
                .0
                .audit
                .store()
                .put(TaskRecord { version: record.version + 1, body: Json::of(&body), ..record })
                .await?
            {
                return Ok(body);
            }
        }
    }

    async fn load(&self, id: &str, cx: &Context) -> Result<(TaskRecord, Body), Error> {
        let record = self.0.audit.store().get(id).await?.filter(|record| record.expires_at_ms > now_ms() as u64);
        let found = record.and_then(|record| Some((record.body.decode::<Body>().ok()?, record)));
        // Someone else's task looks exactly like one that does not exist.
        let (body, record) = found.filter(|(body, _)| body.owner == self.owner(cx.caller())).ok_or_else(unknown)?;
        Ok((record, body))
    }

    /// Records a task's outcome once, and only then stores it for clients to see.
    async fn settle(
        &self,
        id: &str,
        body: Body,
        outcome: Result<Reply, Error>,
        source: Option<&Source>,
        cx: &Context,
    ) -> Result<Body, Error> {
        let _alone = self.0.settling.lock().await;
        let (_, stored) = self.load(id, cx).await?;
        if outcome_of_task(&stored.state).is_some() {
            return Ok(stored);
        }
        let call = Request::new(Method::GetTask).with("taskId", body.tool.as_str());
        let call = body.arguments.iter().fold(call, |call, it| call.with("arguments", it.clone()));
        let mut entry = self.0.audit.begin(&call, cx);
        entry.server(source.map_or("", Source::name));
        body.started_ms.into_iter().for_each(|started| entry.backdate_to(started));
        entry.decide("task result", &format!("task {id}"));
        entry.count_trimming(&self.shortened(outcome.clone(), &body.tool, Origin::untrusted(""), cx).trimmed);
        entry.record(&outcome).await?;
        self.amend(id, cx, |stored| stored.state = body.state.clone()).await
    }
}

/// Looks at a task until it has finished, and with replicas copies its state to the store.
async fn follow(gateway: &Weak<Inner>, id: &str, cx: &Context) {
    loop {
        tokio::time::sleep(LOOK_AFTER).await;
        let Some(gateway) = gateway.upgrade().map(Gateway) else { return };
        let state = match gateway.advance(Request::new(Method::GetTask).with("taskId", id), cx).await {
            Ok((body, _)) if outcome_of_task(&body.state).is_none() => body.state,
            Err(error) if error.code() != code::INVALID_PARAMS => continue,
            _ => return,
        };
        if gateway.lease().is_some() {
            let copy = |body: &mut Body| body.state = if body.inbox.is_empty() { &state } else { &body.state }.clone();
            // It is tried again at the next look.
            let _ = gateway.amend(id, cx, copy).await;
        }
    }
}

async fn hold_lease(gateway: &Weak<Inner>, id: &str, cx: &Context) {
    loop {
        tokio::time::sleep(Duration::from_millis(LEASE_MS as u64 / 5)).await;
        let Some(gateway) = gateway.upgrade().map(Gateway) else { return };
        let _ = gateway.amend(id, cx, |body| body.keeper = gateway.lease()).await;
    }
}

fn unknown() -> Error {
    Error::invalid_params("Unknown or expired task")
}

fn interrupted(state: Object) -> Object {
    let why = "The task was interrupted: its server stopped before it finished, and it may have done part of its work";
    state
        .with("status", Json::of(&TaskStatus::Failed))
        .with("statusMessage", why)
        .with("error", Error::internal(why).to_json())
}
