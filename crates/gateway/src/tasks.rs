//! The tasks of other servers, under ids of our own: bound to their caller, recorded, and kept across restarts.

use std::{sync::Arc, time::Duration};

use mcp_ferrule::{
    CallInfo, Context, Error, Json, Method, Object, Reply, Request, Service, TaskRecord, TaskStore, code,
    model::TaskStatus, random_id,
};
use mcp_ferrule_store::now_ms;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Gateway, Source, audit::outcome_of_task, calls::Answer, guard::marking::Origin, router::Route};

/// How long a task is kept, unless its server promises longer.
const KEPT_MS: u64 = 24 * 3600 * 1000;
/// How often we look at a task that its client is not polling.
const LOOK_AFTER: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Body {
    owner: String,
    identity: String,
    tool: String,
    arguments: Option<Json>,
    own_id: String,
    /// As the server last reported it. Only a final state is written again.
    state: Object,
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
            owner: cx.caller().key(),
            identity: route.source.backend.identity.clone(),
            tool: route.name.clone(),
            arguments,
            own_id,
            state,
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
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(LOOK_AFTER).await;
                let Some(gateway) = gateway.upgrade().map(Gateway) else { return };
                match gateway
                    .task(Request::new(Method::GetTask).with("taskId", id.as_str()), &Context::new(info.clone()))
                    .await
                {
                    Ok(state) if outcome_of_task(&state).is_some() => return,
                    Err(error) if error.code() == code::INVALID_PARAMS => return,
                    _ => {}
                }
            }
        });
        Ok(())
    }

    /// Answers `tasks/get`, `tasks/update` and `tasks/cancel`.
    pub(crate) async fn task(&self, request: Request, cx: &Context) -> Result<Object, Error> {
        if !cx.capabilities().has_tasks() {
            return Err(Error::missing_capability(json!({"extensions": {mcp_ferrule::model::TASKS_EXTENSION: {}}})));
        }
        let (id, method) = (request.target()?.into_owned(), request.method.clone());
        let (record, mut body) = self.load(&id, cx).await?;
        let source =
            self.config().router.sources.iter().find(|source| source.backend.identity == body.identity).cloned();
        if outcome_of_task(&body.state).is_none() {
            let reply = match &source {
                Some(source) => source
                    .backend
                    .call(request.with("taskId", body.own_id.as_str()), cx.clone())
                    .await
                    .and_then(Reply::complete),
                None => Err(Error::invalid_params("Its server is no longer configured")),
            };
            body.state = match reply {
                reply if method != Method::GetTask => return reply,
                Ok(state) => state.with("taskId", id.as_str()),
                Err(error) if matches!(error.code(), code::INVALID_PARAMS | code::METHOD_NOT_FOUND) => {
                    interrupted(body.state)
                }
                Err(error) => return Err(error),
            };
            if let Some(outcome) = outcome_of_task(&body.state) {
                body = Box::pin(self.settle(record, body, &outcome, source.as_deref(), cx)).await?;
            }
        }
        if method != Method::GetTask {
            return Ok(Object::new());
        }
        let origin = source.map_or_else(|| Origin::untrusted("a removed server"), |source| Origin::of(&source));
        self.0.leaks.note(cx.caller(), &origin);
        if let Some(outcome) = outcome_of_task(&body.state) {
            match self
                .present(Answer { budgeted_as: Some(body.tool), ..Answer::of(outcome, origin) }, cx)
                .await
                .and_then(Reply::complete)
            {
                Ok(result) => body.state.set("result", result),
                Err(error) if body.state.get("error").is_some() => body.state.set("error", error.to_json()),
                Err(error) if body.state.get("result").is_some() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(body.state)
    }

    async fn load(&self, id: &str, cx: &Context) -> Result<(TaskRecord, Body), Error> {
        let record = self.0.audit.store().get(id).await?.filter(|record| record.expires_at_ms > now_ms() as u64);
        let found = record.and_then(|record| Some((record.body.decode::<Body>().ok()?, record)));
        // Someone else's task looks exactly like one that does not exist.
        let (body, record) = found
            .filter(|(body, _)| body.owner == cx.caller().key())
            .ok_or_else(|| Error::invalid_params("Unknown or expired task"))?;
        Ok((record, body))
    }

    /// Records a task's outcome once, and only then stores it for clients to see.
    async fn settle(
        &self,
        record: TaskRecord,
        body: Body,
        outcome: &Result<Reply, Error>,
        source: Option<&Source>,
        cx: &Context,
    ) -> Result<Body, Error> {
        let _alone = self.0.settling.lock().await;
        let (_, stored) = self.load(&record.id, cx).await?;
        if outcome_of_task(&stored.state).is_some() {
            return Ok(stored);
        }
        let call =
            body.arguments.iter().fold(Request::new(Method::GetTask).with("taskId", body.tool.as_str()), |call, it| {
                call.with("arguments", it.clone())
            });
        let mut entry = self.0.audit.begin(&call, cx);
        entry.server(source.map_or("", Source::name));
        entry.allow("task result", &format!("task {}", record.id));
        entry.record(outcome).await?;
        self.0.audit.store().put(TaskRecord { version: record.version + 1, body: Json::of(&body), ..record }).await?;
        Ok(body)
    }
}

fn interrupted(state: Object) -> Object {
    let why = "The task was interrupted: its server stopped before it finished, and it may have done part of its work";
    state
        .with("status", Json::of(&TaskStatus::Failed))
        .with("statusMessage", why)
        .with("error", Error::internal(why).to_json())
}
