//! The record alone, around any service.

use mcp_ferrule::{Context, Error, Method, Reply, Request, Service};

use crate::{audit::Audit, tasks::outcome_of_task, view::Mode};

/// A service with an audit record, and nothing else changed.
pub struct Audited<S> {
    /// What answers.
    pub service: S,
    /// What it is called in the record.
    pub name: String,
    /// The folder that it is used for.
    pub project: String,
    /// Who is calling.
    pub mode: Mode,
    /// The record.
    pub audit: Audit,
}

impl<S: Service> Service for Audited<S> {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let begin = |request: &Request| {
            let mut entry = self.audit.begin(request, &cx);
            entry.server(&self.name, &self.project);
            let (decision, by) = self.mode.first_decision(cx.caller());
            entry.decide(decision, by);
            entry
        };
        let without_secrets = |error| self.audit.secrets().error(error);
        if request.method == Method::GetTask {
            let mut reply = self.service.call(request.clone(), cx.clone()).await.map_err(without_secrets)?;
            if let Some(outcome) = outcome_of_task(reply.members_mut()) {
                begin(&request).record(&outcome).await?;
            }
            return Ok(reply);
        }
        if !request.method.may_ask() && request.method != Method::Complete {
            return self.service.call(request, cx.clone()).await.map_err(without_secrets);
        }
        // A bridge does not read hints, so any call may have effects.
        let mut entry = begin(&request);
        entry.start().await?;
        let reply = self.service.call(request, cx.clone()).await.map_err(without_secrets);
        entry.record(&reply).await.and(reply)
    }
}
