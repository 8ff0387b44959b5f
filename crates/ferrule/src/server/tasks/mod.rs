//! Tool calls that go on after their reply.
//!
//! The store holds all there is to know of a task, so any server that shares it can report on it, cancel it, or
//! run its handler again when answers arrive.

mod store;

use std::{
    panic::AssertUnwindSafe,
    time::{Duration, SystemTime},
};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::store::{MemoryTaskStore, TaskRecord, TaskStore};
use super::{Run, Server, ask::Memory};
use crate::{
    CallInfo, Context, Error, Json, Method, Object, Reply, Request, excerpt,
    model::{TASKS_EXTENSION, Task, TaskStatus},
    random_id,
    rounds::Answers,
    util::since_epoch,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How often a running task looks whether it was cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(100);
/// How often it records that it is alive, and after how long without that it counts as interrupted.
const HEARTBEAT: Duration = Duration::from_secs(2);
const PRESUMED_DEAD: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
struct Body {
    task: Task,
    owner: String,
    tool: String,
    arguments: Json,
    memory: Memory,
    /// `inputRequests`, `result` or `error`, as the status has it.
    payload: Object,
    /// Answers that the handler has yet to see.
    answers: Object,
    /// Counts the runs. It makes the keys of questions unique, as the extension demands.
    run: u32,
    alive_at: Duration,
}

impl Body {
    fn set_status(&mut self, status: TaskStatus, payload: Object) {
        (self.task.status, self.payload, self.alive_at) = (status, payload, since_epoch());
        self.task.last_updated_at = now();
    }

    fn fail(&mut self, error: &Error) {
        self.task.status_message = Some(error.message().to_owned());
        self.set_status(TaskStatus::Failed, Object::new().with("error", error.to_json()));
    }

    fn is_working_on(&self, run: u32) -> bool {
        self.task.status == TaskStatus::Working && self.run == run
    }

    fn silence(&self) -> Duration {
        since_epoch().saturating_sub(self.alive_at)
    }

    /// Takes the answers to open questions, and goes back to work once none is open.
    fn accept(&mut self, answers: &mut Answers) -> bool {
        let Some(open) = self.payload.get("inputRequests").and_then(Json::members) else { return false };
        let mut still_open = Object::new();
        for (key, question) in open {
            match (answers.take(&key), key.split_once('.')) {
                (Some(Ok(answer)), Some((_, own_key))) => self.answers.set(own_key.to_owned(), answer),
                (Some(Err(error)), _) => {
                    self.fail(&error);
                    return true;
                }
                _ => still_open.set(key, question),
            }
        }
        if still_open.is_empty() {
            self.run += 1;
            self.set_status(TaskStatus::Working, Object::new());
        } else {
            self.set_status(TaskStatus::InputRequired, Object::new().with("inputRequests", still_open));
        }
        true
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

pub(super) fn require_support(cx: &Context) -> Result<(), Error> {
    let missing = || Error::missing_capability(json!({"extensions": {TASKS_EXTENSION: {}}}));
    cx.capabilities().has_tasks().then_some(()).ok_or_else(missing)
}

impl Server {
    pub(super) async fn start_task(&self, request: &Request, cx: &Context) -> Result<Reply, Error> {
        let lifetime = self.settings.task_lifetime;
        let task = Task {
            task_id: random_id(),
            status: TaskStatus::Working,
            status_message: None,
            created_at: now(),
            last_updated_at: now(),
            ttl_ms: Some(lifetime.as_millis() as u64),
            poll_interval_ms: Some(POLL_INTERVAL.as_millis() as u64),
        };
        let handle = Object::of(&task);
        let body = Body {
            task,
            owner: cx.caller().key(),
            tool: request.target()?.into_owned(),
            arguments: request.arguments()?.clone(),
            memory: cx.run()?.memory(),
            payload: Object::new(),
            answers: Object::new(),
            run: 1,
            alive_at: since_epoch(),
        };
        let (id, expires_at_ms) = (body.task.task_id.clone(), (since_epoch() + lifetime).as_millis() as u64);
        self.settings.tasks.put(TaskRecord { id, version: 0, expires_at_ms, body: Json::of(&body) }).await?;
        self.spawn_run(body, cx);
        Ok(Reply::Task(handle))
    }

    pub(super) async fn manage_task(&self, request: &Request, cx: &Context) -> Result<Object, Error> {
        require_support(cx)?;
        let (id, owner) = (request.target()?, cx.caller().key());
        let (body, changed) = self
            .change_task(&id, &owner, |body| match request.method {
                _ if body.task.status.is_final() => Ok(false),
                Method::UpdateTask => Ok(body.accept(&mut Answers::of(request)?)),
                Method::CancelTask => {
                    body.set_status(TaskStatus::Cancelled, Object::new());
                    Ok(true)
                }
                _ if body.is_working_on(body.run) && body.silence() > PRESUMED_DEAD => {
                    body.fail(&Error::internal("The task was interrupted: its server stopped before it finished"));
                    Ok(true)
                }
                _ => Ok(false),
            })
            .await?;
        if request.method == Method::GetTask {
            return Ok(Object::of(&body.task).into_iter().chain(body.payload).collect());
        }
        if changed && body.task.status == TaskStatus::Working {
            self.spawn_run(body, cx);
        }
        Ok(Object::new())
    }

    /// Applies `change`, which says whether it changed anything, until no other writer gets in between.
    async fn change_task(
        &self,
        id: &str,
        owner: &str,
        change: impl Fn(&mut Body) -> Result<bool, Error>,
    ) -> Result<(Body, bool), Error> {
        // Someone else's task looks exactly like one that does not exist.
        let unknown = || Error::invalid_params(format!("Unknown or expired task: {}", excerpt(id)));
        loop {
            let record = self.settings.tasks.get(id).await?;
            let record =
                record.filter(|it| u128::from(it.expires_at_ms) > since_epoch().as_millis()).ok_or_else(unknown)?;
            let mut body = record.body.decode().ok().filter(|body: &Body| body.owner == owner).ok_or_else(unknown)?;
            if !change(&mut body)? {
                return Ok((body, false));
            }
            if self
                .settings
                .tasks
                .put(TaskRecord { version: record.version + 1, body: Json::of(&body), ..record })
                .await?
            {
                return Ok((body, true));
            }
        }
    }

    fn spawn_run(&self, body: Body, cx: &Context) {
        let server = self.clone();
        let cx = Context::new(CallInfo { notifier: None, progress_token: None, log_level: None, ..cx.info().clone() });
        tokio::spawn(async move {
            let run = std::pin::pin!(server.run_handler(&body, &cx));
            let outcome = tokio::select! {
                Some(outcome) = cx.govern(run) => outcome,
                () = server.keep_alive(&body) => return,
            };
            let record = |stored: &mut Body| {
                let is_current = stored.is_working_on(body.run);
                if is_current {
                    conclude(stored, outcome.clone());
                }
                Ok(is_current)
            };
            if let Err(error) = server.change_task(&body.task.task_id, &body.owner, record).await {
                tracing::warn!("the outcome of a task of {} was lost: {error}", body.tool);
            }
        });
    }

    async fn run_handler(&self, body: &Body, cx: &Context) -> Result<Reply, Error> {
        let tool = self
            .settings
            .catalog
            .read()
            .tools
            .get(&body.tool)
            .ok_or_else(|| Error::unknown("tool", &body.tool, &[]))?;
        let cx = self.enter(cx.clone(), Run::in_task(self, body.memory.clone(), body.answers.clone()), tool.timeout);
        let outcome = AssertUnwindSafe(tool.call(&cx, &body.arguments)).catch_unwind().await;
        cx.run()?.conclude(outcome.map_err(|_| crate::service::panicked())?)
    }

    /// Returns when the task is cancelled or has expired.
    async fn keep_alive(&self, body: &Body) {
        let beat = |stored: &mut Body| {
            let is_due = stored.is_working_on(body.run) && stored.silence() > HEARTBEAT;
            stored.alive_at = since_epoch();
            Ok(is_due)
        };
        loop {
            tokio::time::sleep(CANCEL_CHECK).await;
            match self.change_task(&body.task.task_id, &body.owner, beat).await {
                Ok((stored, _)) if !stored.is_working_on(body.run) => return,
                Err(error) if error.code() == crate::code::INVALID_PARAMS => return,
                // A store that is down for a moment is no reason to stop work.
                _ => {}
            }
        }
    }
}

fn conclude(body: &mut Body, outcome: Result<Reply, Error>) {
    match outcome {
        Ok(Reply::InputRequired(mut questions)) => {
            body.memory =
                questions.state.take().and_then(|state| serde_json::from_str(&state).ok()).unwrap_or_default();
            body.answers = Object::new();
            questions.requests.iter_mut().for_each(|(key, _)| *key = format!("{}.{key}", body.run));
            body.set_status(TaskStatus::InputRequired, questions.into_result());
        }
        other => match other.and_then(Reply::complete) {
            Ok(result) => {
                let result = result.with("resultType", "complete");
                body.set_status(TaskStatus::Completed, Object::new().with("result", result));
            }
            Err(error) => body.fail(&error),
        },
    }
}
