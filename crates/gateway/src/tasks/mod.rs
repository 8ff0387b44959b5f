//! The tasks of other servers, under ids of our own: bound to their caller, recorded, and kept across restarts.
//!
//! A task may live in one replica's child process. That replica is its keeper: it copies the state to the store, and
//! passes on what other replicas have left there for the server.

mod following;
mod stored;

use std::sync::Arc;

use mcp_ferrule::{
    Context, Error, Json, Method, Object, Reply, Request, Service, TaskRecord, TaskStore, code, model::TaskStatus,
    random_id,
};
use mcp_ferrule_store::{Decision, now_ms};

use self::following::Followers;
pub(crate) use self::{following::MAX_OPEN_TASKS, stored::Task};
use crate::{
    audit::Audit,
    callers::owner,
    context::trimming::Trimmer,
    router::{Origin, Route, Source},
    view::{Current, Layout, Mode},
};

/// How long a task is kept, unless its server promises longer.
const KEPT_MS: u64 = 24 * 3600 * 1000;
/// A keeper that has been silent for this long is taken to be gone.
const LEASE_MS: i64 = 10_000;
const MAX_WAITING_MESSAGES: usize = 32;

/// What a finished task came to, as if it were the reply to its call. `None` if it has not finished.
pub(crate) fn outcome_of_task(state: &Object) -> Option<Result<Reply, Error>> {
    Some(match state.get("status")?.decode().ok()? {
        TaskStatus::Completed => Ok(Reply::Complete(state.get("result").and_then(Json::members).unwrap_or_default())),
        TaskStatus::Failed => Err(Error::from_json(state.get("error").unwrap_or(&Json::NULL))),
        TaskStatus::Cancelled => Err(Error::internal("The task was cancelled")),
        _ => return None,
    })
}

pub(crate) fn unknown_task() -> Error {
    Error::invalid_params("Unknown or expired task")
}

fn interrupted(state: Object) -> Object {
    let why = "The task was interrupted: its server stopped before it finished, and it may have done part of its work";
    state
        .with("status", Json::of(&TaskStatus::Failed))
        .with("statusMessage", why)
        .with("error", Error::internal(why).to_json())
}

pub(crate) struct Tasks {
    audit: Audit,
    current: Current,
    /// Held while an outcome is recorded, so that two polls do not both record it.
    settling: tokio::sync::Mutex<()>,
    pub followers: Followers,
}

impl Tasks {
    pub fn new(audit: Audit, current: Current) -> Arc<Self> {
        Arc::new(Tasks { audit, current, settling: Default::default(), followers: Followers::default() })
    }

    /// Takes over the handle that a call to `route` has returned.
    pub async fn adopt(
        self: &Arc<Self>,
        handle: &mut Object,
        (route, arguments): (&Route, Option<Json>),
        origin: &Origin,
        cx: &Context,
    ) -> Result<(), Error> {
        let own_id =
            handle.get_str("taskId").ok_or_else(|| Error::internal("The server's task has no id"))?.into_owned();
        let id = random_id();
        handle.set("taskId", id.as_str());
        let task = Task {
            owner: owner(self.audit.store(), cx.caller()),
            identity: route.source.identity().exact.clone(),
            tool: route.name.clone(),
            arguments,
            origin: Some(origin.clone()),
            own_id,
            run: route.source.backend.run_for(cx).await?,
            started_ms: Some(now_ms()),
            // Whatever the handle says, the outcome is still to be fetched.
            state: handle.clone().with("status", Json::of(&TaskStatus::Working)),
            keeper: self.lease(),
            inbox: Vec::new(),
        };
        let promised_ms = handle.get("ttlMs").and_then(|ttl| ttl.decode::<u64>().ok()).unwrap_or(0);
        let expires_at_ms = (now_ms() as u64).saturating_add(promised_ms.max(KEPT_MS));
        self.audit.store().put(TaskRecord { id: id.clone(), version: 0, expires_at_ms, body: Json::of(&task) }).await?;
        self.follow(id, route.source.traits.calls_per_minute, cx);
        Ok(())
    }

    fn lease(&self) -> Option<(String, i64)> {
        self.audit.store().is_shared().then(|| (self.audit.process().to_owned(), now_ms() + LEASE_MS))
    }

    fn is_kept_elsewhere(&self, task: &Task) -> bool {
        task.keeper.as_ref().is_some_and(|(by, until)| by != self.audit.process() && *until > now_ms())
    }

    /// Whether a request about `task` goes to its server from here.
    pub fn asks_server(&self, task: &Task) -> bool {
        !task.has_finished() && !self.is_kept_elsewhere(task)
    }

    /// Takes `tasks/get`, `tasks/update` or `tasks/cancel` to the task's server, and gives the task as it then stands.
    pub async fn advance(&self, mut task: Task, request: Request, cx: &Context) -> Result<Task, Error> {
        let id = request.target()?.into_owned();
        let is_poll = request.method == Method::GetTask;
        if !self.asks_server(&task) {
            if !is_poll && !task.has_finished() {
                self.leave_for_keeper(&id, request, cx).await?;
            }
            return Ok(task);
        }
        let source = self.current.get().source(&task.identity);
        task.state = match self.ask_server(&id, &task, source.as_deref(), request, cx).await {
            reply if !is_poll => return reply.map(|_| task),
            Ok(state) => state.with("taskId", id.as_str()),
            Err(error) if matches!(error.code(), code::INVALID_PARAMS | code::METHOD_NOT_FOUND) => {
                interrupted(task.state)
            }
            Err(error) => return Err(error),
        };
        match outcome_of_task(&task.state) {
            Some(outcome) => Box::pin(self.settle(&id, task, outcome, source.as_deref(), cx)).await,
            None => Ok(task),
        }
    }

    /// Sends the server what waits in the inbox, and then `request`.
    async fn ask_server(
        &self,
        id: &str,
        task: &Task,
        source: Option<&Source>,
        request: Request,
        cx: &Context,
    ) -> Result<Object, Error> {
        let source = source.ok_or_else(|| Error::invalid_params("Its server is no longer configured"))?;
        let check_run = async || {
            let is_same = source.backend.run_for(cx).await? == task.run;
            is_same.then_some(()).ok_or_else(|| Error::invalid_params("The task's server has stopped since"))
        };
        let send = async |request: Request| {
            check_run().await?;
            let reply = source.backend.call(request.with("taskId", task.own_id.as_str()), cx.clone()).await?;
            check_run().await.map(|()| reply)
        };
        let mut waiting = Vec::new();
        if !task.inbox.is_empty() {
            self.amend(id, cx, |task| waiting = std::mem::take(&mut task.inbox)).await?;
        }
        for message in waiting {
            let update = |params| Request::with_params(Method::UpdateTask, params);
            // Its sender has had an acknowledgement, which promises nothing, and will see the state.
            let _ = send(message.map_or(Request::new(Method::CancelTask), update)).await;
        }
        send(request).await.and_then(Reply::complete)
    }

    async fn leave_for_keeper(&self, id: &str, request: Request, cx: &Context) -> Result<(), Error> {
        let message = (request.method == Method::UpdateTask).then_some(request.params);
        let mut has_room = true;
        let leave = |task: &mut Task| {
            has_room = task.inbox.len() < MAX_WAITING_MESSAGES;
            task.inbox.extend(has_room.then(|| message.clone()));
            // Until the keeper knows better, the client must not be asked the same again.
            task.state.set("status", Json::of(&TaskStatus::Working));
            task.state.remove("inputRequests");
        };
        self.amend(id, cx, leave).await?;
        if !has_room {
            return Err(Error::internal("Too many updates wait for this task; try again").with_http_status(503));
        }
        Ok(())
    }

    /// Records a task's outcome once, and only then stores it for clients to see.
    async fn settle(
        &self,
        id: &str,
        task: Task,
        outcome: Result<Reply, Error>,
        source: Option<&Source>,
        cx: &Context,
    ) -> Result<Task, Error> {
        let _alone = self.settling.lock().await;
        let stored = self.load(id, cx).await?;
        if stored.has_finished() {
            return Ok(stored);
        }
        let mut call = Request::new(Method::GetTask).with("taskId", task.tool.as_str());
        if let Some(arguments) = &task.arguments {
            call.params.set("arguments", arguments.clone());
        }
        let mut entry = self.audit.begin(&call, cx);
        entry.name(&task.tool);
        entry.decide(Decision::TaskResult, &format!("task {id}"));
        if let Some(source) = source {
            entry.server(source.name(), &source.identity().project);
        }
        if let Some(started_ms) = task.started_ms {
            entry.backdate_to(started_ms);
        }
        let view = self.current.get();
        if let (Ok(Reply::Complete(result)), Mode::Guarded) = (&outcome, view.mode) {
            // Only for the figures: each poll trims the result anew.
            let trimmer = Trimmer {
                limits: &view.rules.results,
                origin: &task.origin(source),
                owner: &|| task.owner.clone(),
                trims_structured: view.layout == Layout::Joined,
            };
            if let Some((_, trimmed)) = trimmer.trim(result, &task.tool) {
                (entry.saved_tokens, entry.shown_tokens) = (trimmed.saved_tokens, trimmed.shown_tokens);
            }
        }
        entry.record(&outcome).await?;
        self.amend(id, cx, |stored| stored.state = task.state.clone()).await
    }
}
