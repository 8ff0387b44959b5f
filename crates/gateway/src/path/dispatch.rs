//! Takes a call that was let through to what answers it.

use mcp_ferrule::{Error, Json, Method, Object, Reply, Request, Service, code};

use super::no_completions;
use crate::{
    context::{OwnTool, inner_call, paging, search},
    router::{List, Origin, Route, Source},
    stages::{Answer, Call, Target, pins},
    tasks::{Task, outcome_of_task},
    view::{Layout, Mode},
};

/// Room for the largest file that a built-in source serves.
const FILE_BYTES: usize = 8 << 20;

pub(super) async fn dispatch(call: &mut Call<'_>) -> Answer {
    let answer = match &call.target {
        Target::Tool(_, route) => tool(call, route).await,
        Target::Own(OwnTool::SearchTools) => Box::pin(search_tools(call)).await,
        _ => Box::pin(other(call)).await,
    };
    answer.unwrap_or_else(|error| Answer::ours(Err(error)))
}

/// Notes what an agent is about to read. That comes first, so that it never has data that the store does not know of.
async fn begin_reading(call: &Call<'_>, origin: Origin) -> Result<Origin, Error> {
    if call.view.mode == Mode::Guarded {
        call.guard.readers.note(&origin, call.cx).await?;
    }
    Ok(origin)
}

async fn send(call: &Call<'_>, source: &Source, request: Request, is_local_data: bool) -> Result<Answer, Error> {
    let origin = begin_reading(call, source.origin(is_local_data)).await?;
    Ok(Answer::of(source.backend.call(request, call.cx.clone()).await, origin))
}

async fn tool(call: &Call<'_>, route: &Route) -> Result<Answer, Error> {
    let request = call.request.clone().with("name", route.item.own_name.as_str());
    let mut answer = send(call, &route.source, request, route.item.hints.is_closed_world).await?;
    if let (Ok(Reply::Task(handle)), Some(origin)) = (&mut answer.reply, &answer.origin) {
        let arguments = call.request.params.get("arguments").cloned();
        Box::pin(call.guard.tasks.adopt(handle, (route, arguments), origin, call.cx)).await?;
    }
    Ok(answer)
}

async fn other(call: &Call<'_>) -> Result<Answer, Error> {
    let request = call.request.clone();
    match &call.target {
        // The subscription itself is the router's.
        Target::Resource { .. } if request.method == Method::Subscribe => {
            Ok(Answer::ours(Ok(Reply::Complete(Object::new()))))
        }
        Target::Resource { source, .. } => resource(call, source, request).await,
        Target::Prompt(route) => {
            send(call, &route.source, request.with("name", route.item.own_name.as_str()), false).await
        }
        Target::Completion(source) => {
            let mut answer = send(call, source, request, false).await?;
            let is_missing = |error: &Error| matches!(error.code(), code::METHOD_NOT_FOUND | code::RESOURCE_NOT_FOUND);
            // We declare completions for all, whether or not this source has any.
            if call.view.layout == Layout::Joined && answer.reply.as_ref().is_err_and(is_missing) {
                answer.reply = Ok(no_completions());
            }
            Ok(answer)
        }
        Target::Task(stored, source) => task(call, stored, source.as_deref()).await,
        Target::Extension(source) => {
            // What a client lists by itself, such as skills, is not data that its model has read.
            Ok(Answer::of(source.backend.call(request, call.cx.clone()).await, Origin::untrusted(source.name())))
        }
        Target::Own(OwnTool::ReadResult) | Target::KeptResult => kept_result(call).await,
        // A call with a tool inside has been unwrapped, so this one is malformed or nested.
        _ => Err(inner_call(&request)
            .err()
            .unwrap_or_else(|| Error::invalid_params("Unknown tool: `name` must be one that search_tools has found"))),
    }
}

async fn resource(call: &Call<'_>, source: &Source, request: Request) -> Result<Answer, Error> {
    let is_file = request.target()?.starts_with("file:");
    if !source.traits.has_many_resources {
        return send(call, source, request, is_file).await;
    }
    call.cx.make_room(FILE_BYTES).await?;
    let mut answer = send(call, source, request, is_file).await?;
    let size = answer.result_mut().and_then(|result| result.get("contents")).map_or(0, |it| it.text().len());
    call.cx.make_room(size).await.map(|()| answer)
}

async fn task(call: &Call<'_>, stored: &Task, source: Option<&Source>) -> Result<Answer, Error> {
    let origin = begin_reading(call, stored.origin(source)).await?;
    let task = call.guard.tasks.advance(stored.clone(), call.request.clone(), call.cx).await?;
    if call.request.method != Method::GetTask {
        return Ok(Answer::ours(Ok(Reply::Complete(Object::new()))));
    }
    Ok(match outcome_of_task(&task.state) {
        Some(outcome) => Answer { task_state: Some(Box::new(task.state)), ..Answer::of(outcome, origin) },
        None => Answer::ours(Ok(Reply::Complete(task.state))),
    })
}

async fn kept_result(call: &Call<'_>) -> Result<Answer, Error> {
    let budget = call.view.rules.results.budget_of(OwnTool::ReadResult.name());
    let excerpt = paging::read(call.guard.store(), &call.owner(), &call.request, budget, call.cx).await?;
    let mut answer = Answer::of(Ok(Reply::Complete(excerpt.result)), begin_reading(call, excerpt.origin).await?);
    answer.trimmed.added.extend(excerpt.notice);
    Ok(answer)
}

async fn search_tools(call: &mut Call<'_>) -> Result<Answer, Error> {
    let (view, store) = (&call.view, call.guard.store());
    let (query, limit) = search::query_of(&call.request)?;
    let tools = view.tools(view.router.refresh(List::Tools, |_| true).await);
    pins::review(call.guard, view, &tools.all).await?;
    let catalogue = view.catalogue_of(&tools);
    let mut pending = None;
    if let Some(meaning) = &view.meaning {
        pending = catalogue.prepare(meaning, store);
        if pending.is_none() {
            meaning.miss(view.rules.search.downloads);
        }
    }
    let hits = catalogue.search(query, limit, pending).await.map_err(Error::internal)?;
    let (result, meta) = search::result_of(&hits, view.rules.results.budget_of(OwnTool::SearchTools.name()));
    call.entry.saved_tokens = store.take_saving(&call.owner()).await? as usize;
    let answer = Answer::of(Ok(Reply::Complete(result)), Origin::untrusted("tool descriptions"));
    Ok(Answer { meta: Some(Json::from(meta)), ..answer })
}
