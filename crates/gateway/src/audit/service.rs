//! The record alone, around any service.

use mcp_ferrule::{Context, Error, Json, Method, Object, Reply, Request, Service, model::TaskStatus};

use super::Audit;
use crate::Mode;

/// What a finished task came to, as if it were the reply to its call. `None` if it has not finished.
pub(crate) fn outcome_of_task(task: &Object) -> Option<Result<Reply, Error>> {
    Some(match task.get("status")?.decode().ok()? {
        TaskStatus::Completed => Ok(Reply::Complete(task.get("result").and_then(Json::members).unwrap_or_default())),
        TaskStatus::Failed => Err(Error::from_json(task.get("error").unwrap_or(&Json::NULL))),
        TaskStatus::Cancelled => Err(Error::internal("The task was cancelled")),
        _ => return None,
    })
}

/// A service with an audit record, and nothing else changed.
pub struct Audited<S> {
    /// What answers.
    pub service: S,
    /// What it is called in the record.
    pub name: String,
    /// Who is calling.
    pub mode: Mode,
    /// The record.
    pub audit: Audit,
}

impl<S: Service> Service for Audited<S> {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let begin = || {
            let mut entry = self.audit.begin(&request, &cx);
            entry.server(&self.name);
            entry.admit(self.mode, &request.method, cx.caller());
            entry
        };
        if request.method == Method::GetTask {
            let mut reply = self.service.call(request.clone(), cx.clone()).await?;
            if let Some(outcome) = outcome_of_task(reply.members_mut()) {
                begin().record(&outcome).await?;
            }
            return Ok(reply);
        }
        if !request.method.may_ask() {
            return self.service.call(request, cx).await;
        }
        let mut entry = begin();
        // A bridge does not read the tools' hints, so any call may have effects.
        if request.method == Method::CallTool {
            entry.start().await?;
        }
        let reply = self.service.call(request, cx).await;
        entry.finish(reply).await
    }
}
