//! Finds what a request is for, among what its caller may use.

use std::sync::Arc;

use mcp_ferrule::{Context, Error, ErrorKind, Json, Method, Request, model::TASKS_EXTENSION, nearest};
use mcp_ferrule_store::Decision;
use serde_json::json;

use crate::{
    callers::owner,
    clients::shows_apps,
    context::{OwnTool, inner_call, paging::SCHEME},
    policy::Verdict,
    router::{List, Owner, Route, Source, Table, names},
    stages::{Call, Guard, Stop, Target},
    tasks::unknown_task,
    view::{Layout, Tool, View},
};

/// Which of our own tools `request` calls.
async fn own_tool(view: &View, request: &Request) -> Option<OwnTool> {
    let name = request.target().ok().filter(|_| request.method == Method::CallTool)?;
    let tool = view.own_tools.iter().copied().find(|tool| tool.name() == name)?;
    Box::pin(view.is_free_name(&name)).await.then_some(tool)
}

/// The call inside one of `call_tool` or `call_read_tool`, and which of them that was. Any other request stays as it is.
pub(super) async fn unwrap(view: &View, request: Request) -> (Request, Option<OwnTool>) {
    match own_tool(view, &request).await {
        Some(wrapper @ (OwnTool::CallTool | OwnTool::CallReadTool)) => match inner_call(&request) {
            Ok(inner) => (inner, Some(wrapper)),
            Err(_) => (request, None),
        },
        _ => (request, None),
    }
}

pub(super) async fn target(call: &mut Call<'_>) -> Result<(), Stop> {
    call.target = match call.request.method {
        Method::CallTool => tool(call).await?,
        _ => Box::pin(other_target(call)).await?,
    };
    if let Some(source) = call.target.source() {
        call.entry.server(source.name(), &source.identity().project);
    }
    match &call.target {
        Target::Tool(_, route) | Target::Prompt(route) => call.entry.name(&route.name),
        Target::Task(task, _) => call.entry.name(&task.tool),
        Target::Own(_) | Target::KeptResult => call.entry.server("ferrule", ""),
        _ => {}
    }
    Ok(())
}

/// Whether the client may know of `tool` and call it. One that is only for the views of MCP Apps is kept from models.
pub(crate) fn is_for_client(tool: &Tool, view: &View, cx: &Context) -> bool {
    !tool.route.item.is_app_only || view.policy_in_force().is_none() || view.layout == Layout::InPlace || shows_apps(cx)
}

async fn tool(call: &mut Call<'_>) -> Result<Target, Stop> {
    let checked = call.request.arguments().and(call.request.target()).map(String::from);
    let name = checked.map_err(|error| call.fail(Decision::Malformed, "Ferrule", error))?;
    if let Some(tool) = own_tool(&call.view, &call.request).await {
        return Ok(Target::Own(tool));
    }
    let is_denied_by_name = call.view.policy_in_force().is_some_and(|policy| policy.denies(&name));
    if !is_denied_by_name {
        let table =
            call.view.router.table_for(List::Tools, &name).await.or_else(|error| unavailable(call, &name, error))?;
        let tools = call.view.tools(table);
        let found =
            tools.get(&name).or_else(|| tools.of_app(&name).filter(|_| call.wrapper.is_none() && shows_apps(call.cx)));
        let is_reachable = |tool: &&Arc<Tool>| {
            is_for_client(tool, &call.view, call.cx) && !(tool.route.item.is_app_only && call.wrapper.is_some())
        };
        match found.filter(is_reachable) {
            Some(tool) if tool.verdict != Verdict::Denied => return Ok(Target::Tool(tool.clone(), tool.route.clone())),
            Some(tool) => call.entry.server(tool.route.source.name(), &tool.route.source.identity().project),
            None => return Err(Box::pin(no_such_tool(call, &name, Decision::UnknownTool, "Ferrule")).await),
        }
    }
    Err(Box::pin(no_such_tool(call, &name, Decision::Denied, "a deny rule")).await)
}

/// The list of tools could not be read. That is nothing for those to hear who have only other tools of that server.
fn unavailable(call: &mut Call<'_>, name: &str, error: Error) -> Result<Arc<Table>, Stop> {
    let view = call.view.clone();
    let may_have = |source: &&Arc<Source>| {
        names::may_belong_to(source, name) && view.policy.grant.as_ref().is_none_or(|it| it.has_tool(source, name, ""))
    };
    let Some(source) = view.router.sources.iter().find(may_have) else { return Ok(Arc::default()) };
    call.entry.server(source.name(), &source.identity().project);
    // What the server said is in the log, and not for a model to read unmarked.
    let error = match error.kind() == ErrorKind::Protocol && view.policy_in_force().is_some() {
        true => Error::local(ErrorKind::Connection, "The server refuses to list its tools; the log says why"),
        false => error,
    };
    Err(call.fail(Decision::ServerUnavailable, "Ferrule", error))
}

/// A denied tool looks exactly like one that does not exist.
async fn no_such_tool(call: &mut Call<'_>, name: &str, decision: Decision, by: &str) -> Stop {
    if let Some(scope) = call.guard.current.get().scope_for(name, call.cx.caller()).await {
        return call.fail(Decision::NoAccess, "the access rules", Error::insufficient_scope(scope));
    }
    let tools = call.view.tools(call.view.router.table(List::Tools));
    let known = tools.all.iter().filter(|tool| tool.usable().is_some() && !tool.route.item.is_app_only);
    let error = Error::unknown("tool", name, &nearest(name, known.map(|tool| tool.route.name.as_str())));
    call.fail(decision, by, error)
}

async fn other_target(call: &mut Call<'_>) -> Result<Target, Stop> {
    let found = match call.request.method {
        Method::ReadResource | Method::Subscribe => resource(call).await,
        Method::GetPrompt => async { prompt(&call.view, &call.request.target()?).await.map(Target::Prompt) }.await,
        Method::Complete => completion(call).await,
        Method::GetTask | Method::UpdateTask | Method::CancelTask => task(call).await,
        _ => match call.view.only_source() {
            Some(source) => Ok(Target::Extension(source.clone())),
            None => Err(Error::method_not_found(call.request.method.as_str())),
        },
    };
    found.map_err(|error| {
        let decision =
            if error.kind() == ErrorKind::Protocol { Decision::UnknownTool } else { Decision::ServerUnavailable };
        if call.request.method == Method::GetTask {
            // No rate limit holds polls back.
            call.entry.discard();
        }
        call.fail(decision, "Ferrule", error)
    })
}

/// The source that lists `uri` or has linked to it, or else the only one that it can be meant for. A URI can carry data,
/// so it is never offered to one server after another.
pub(crate) async fn owner_of(guard: &Guard, view: &View, uri: &str, cx: &Context) -> Result<Option<Owner>, Error> {
    let listed = view.router.owner_of(uri).await;
    if listed.as_ref().is_some_and(|owner| owner.is_own_text) {
        return Ok(listed);
    }
    let linker = guard.store().linked_by(&owner(guard.store(), cx.caller()), uri).await?;
    let linker = linker.and_then(|identity| view.source(&identity)).filter(|source| !source.traits.has_only_tools);
    let source = listed.map(|owner| owner.source).or(linker.clone()).or_else(|| view.router.likely_owner_of(uri));
    Ok(source.map(|source| {
        let is_own_text = linker.is_some_and(|linker| Arc::ptr_eq(&linker, &source)) || guard.skill_files.has(uri);
        Owner { source, is_own_text }
    }))
}

async fn resource(call: &Call<'_>) -> Result<Target, Error> {
    let uri = call.request.target()?;
    let is_kept =
        uri.starts_with(SCHEME) && !call.view.own_tools.is_empty() && call.request.method == Method::ReadResource;
    let page = uri.split_once("?offset=").map_or(&*uri, |(whole, _)| whole);
    if is_kept && call.guard.store().read_kept(&page[SCHEME.len()..], &call.owner(), 0..0).await?.is_some() {
        return Ok(Target::KeptResult);
    }
    // It may also be the kept result of another Ferrule behind us, which has linked to it.
    match owner_of(call.guard, &call.view, if is_kept { page } else { &uri }, call.cx).await? {
        Some(Owner { source, is_own_text }) if is_own_text || !is_kept => {
            let offset = uri[page.len()..].trim_start_matches("?offset=");
            let is_own_text = is_own_text && (!is_kept || offset.is_empty() || offset.parse::<u32>().is_ok());
            Ok(Target::Resource { source, is_own_text })
        }
        _ if is_kept => Ok(Target::KeptResult),
        _ => Err(Error::resource_not_found(&uri)),
    }
}

async fn prompt(view: &View, name: &str) -> Result<Arc<Route>, Error> {
    let table = view.router.table_for(List::Prompts, name).await?;
    let unknown = || Error::unknown("prompt", name, &nearest(name, table.routes.iter().map(|it| it.name.as_str())));
    table.get(name).cloned().ok_or_else(unknown)
}

async fn completion(call: &mut Call<'_>) -> Result<Target, Error> {
    let reference = call.request.params.get("ref").and_then(Json::members).unwrap_or_default();
    if let Some(name) = reference.get_str("name") {
        let route = prompt(&call.view, &name).await?;
        call.request.params.edit("ref", |reference| reference.set("name", route.item.own_name.as_str()));
        return Ok(Target::Completion(route.source.clone()));
    }
    let uri = reference
        .get_str("uri")
        .ok_or_else(|| Error::invalid_params("`ref` must name a prompt or a resource template"))?;
    let source = call.view.router.owner_of(&uri).await.map(|owner| owner.source).or(call.view.only_source().cloned());
    source.map(Target::Completion).ok_or_else(|| Error::invalid_params("Unknown resource template"))
}

async fn task(call: &Call<'_>) -> Result<Target, Error> {
    if !call.cx.capabilities().has_tasks() {
        return Err(Error::missing_capability(json!({"extensions": {TASKS_EXTENSION: {}}})));
    }
    let task = call.guard.tasks.load(&call.request.target()?, call.cx).await?;
    let source = call.view.source(&task.identity);
    // The caller has lost access to its server.
    if source.is_none() && call.guard.current.get().source(&task.identity).is_some() {
        return Err(unknown_task());
    }
    Ok(Target::Task(Box::new(task), source))
}
