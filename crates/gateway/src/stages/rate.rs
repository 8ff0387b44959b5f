//! Rate limits, for each caller. The store counts, so that they hold across processes and replicas.

use std::sync::Arc;

use mcp_ferrule::{Error, Method};
use mcp_ferrule_store::Decision;

use super::{Call, Stop, Target, consent};
use crate::{policy::Grant, router::Source, tasks::MAX_OPEN_TASKS};

/// The caller's limit for all sources together. Following a task, or ending it, is part of a call that was counted.
pub(crate) async fn of_caller(call: &mut Call<'_>) -> Result<(), Stop> {
    let granted = call.view.policy.grant.as_ref().and_then(Grant::calls_per_minute);
    match granted.or(call.view.rules.calls_per_minute) {
        Some(limit) if !matches!(call.request.method, Method::GetTask | Method::CancelTask) => {
            Box::pin(count(call, None, limit)).await
        }
        _ => Ok(()),
    }
}

/// The limit of the call's source, for all that reaches it but a cancellation.
pub(crate) async fn of_source(call: &mut Call<'_>) -> Result<(), Stop> {
    let tasks = &call.guard.tasks;
    match &call.target {
        Target::Task(task, _) if call.request.method == Method::CancelTask || !tasks.asks_server(task) => return Ok(()),
        Target::Tool(..)
            if tasks.followers.open_tasks(call.cx.caller()) >= MAX_OPEN_TASKS && call.cx.capabilities().has_tasks() =>
        {
            let why =
                format!("Not run: {MAX_OPEN_TASKS} of your tasks are still running. Wait for some, or cancel them.");
            return Err(call.refuse(Decision::TooManyWaiting, "Ferrule", why));
        }
        _ => {}
    }
    let Some(source) = call.target.source() else { return Ok(()) };
    let Some(limit) = source.traits.calls_per_minute else { return Ok(()) };
    let source = source.clone();
    Box::pin(count(call, Some(source), limit)).await
}

async fn count(call: &mut Call<'_>, source: Option<Arc<Source>>, limit: u32) -> Result<(), Stop> {
    // Its first round was counted, and a person who has just agreed must not be told to wait.
    if consent::is_answer(&call.request) {
        return Ok(());
    }
    let key = format!("{limit} {} {}", source.as_ref().map_or("", |it| &it.identity().exact), call.owner());
    let Some(wait) = call.guard.store().count_call(&key, limit).await? else { return Ok(()) };
    let calls = if limit == 1 { "call" } else { "calls" };
    let scope = source.map(|source| format!(" for {}", source.name())).unwrap_or_default();
    let seconds = wait.as_secs() + 1;
    let why =
        format!("Not run: the rate limit of {limit} {calls} a minute is reached{scope}. Try again in {seconds} s.");
    // An authenticated caller comes over HTTP, which has a status for this. The local user's model reads a result.
    if call.request.method == Method::CallTool && call.cx.caller().subject().is_none() {
        return Err(call.refuse(Decision::RateLimit, "the settings", why));
    }
    Err(call.fail(Decision::RateLimit, "the settings", Error::rate_limited(why, wait)))
}
