//! A task as the store has it.

use mcp_ferrule::{Context, Error, Json, Object, TaskRecord, TaskStore};
use mcp_ferrule_store::now_ms;
use serde::{Deserialize, Serialize};

use super::{Tasks, outcome_of_task, unknown_task};
use crate::{
    callers::owner,
    router::{Origin, Source},
};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(super) owner: String,
    /// Of its server.
    pub identity: String,
    pub tool: String,
    pub(super) arguments: Option<Json>,
    #[serde(default)]
    pub(super) origin: Option<Origin>,
    /// What its server calls it.
    pub(super) own_id: String,
    /// The process that the task lives in. Another may use the same id for someone else's task.
    #[serde(default)]
    pub(super) run: String,
    #[serde(default)]
    pub(super) started_ms: Option<i64>,
    /// As the server last reported it. Without replicas, only a final state is written again.
    pub state: Object,
    /// With replicas: the keeper's process, and until when it counts as alive.
    #[serde(default)]
    pub(super) keeper: Option<(String, i64)>,
    /// The `params` of each `tasks/update` that waits for the keeper; `None` stands for `tasks/cancel`.
    #[serde(default)]
    pub(super) inbox: Vec<Option<Object>>,
}

impl Task {
    pub fn has_finished(&self) -> bool {
        outcome_of_task(&self.state).is_some()
    }

    /// Where its result is from. That holds even if `source` has left the settings.
    pub fn origin(&self, source: Option<&Source>) -> Origin {
        let by_source = || source.map_or_else(|| Origin::untrusted("a removed server"), |source| source.origin(true));
        self.origin.clone().unwrap_or_else(by_source)
    }
}

impl Tasks {
    /// Someone else's task looks exactly like one that does not exist.
    pub async fn load(&self, id: &str, cx: &Context) -> Result<Task, Error> {
        self.load_with_record(id, cx).await.map(|(_, task)| task)
    }

    async fn load_with_record(&self, id: &str, cx: &Context) -> Result<(TaskRecord, Task), Error> {
        let store = self.audit.store();
        let record = store.get(id).await?.filter(|it| it.expires_at_ms > now_ms() as u64).ok_or_else(unknown_task)?;
        let task = record.body.decode::<Task>().ok().filter(|task| task.owner == owner(store, cx.caller()));
        Ok((record, task.ok_or_else(unknown_task)?))
    }

    /// Changes a task that has not finished, whoever else is changing it.
    pub(super) async fn amend(&self, id: &str, cx: &Context, mut change: impl FnMut(&mut Task)) -> Result<Task, Error> {
        loop {
            let (record, mut task) = self.load_with_record(id, cx).await?;
            if task.has_finished() {
                return Ok(task);
            }
            change(&mut task);
            let next = TaskRecord { version: record.version + 1, body: Json::of(&task), ..record };
            if self.audit.store().put(next).await? {
                return Ok(task);
            }
        }
    }
}
