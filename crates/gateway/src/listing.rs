//! What a client is told that there is.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use mcp_ferrule::{
    Boundary, Context, Error, Json, Method, Object, Reply, Request, Revision, Service, model::TASKS_EXTENSION,
};
use serde_json::json;
use wildmatch::WildMatch;

use crate::{
    callers::owner,
    clients::{APPS_EXTENSION, Client, shows_apps},
    context::{OwnTool, trimming},
    path::resolve::is_for_client,
    router::{List, Route, Source, unknown_cursor},
    stages::{Guard, pins},
    tokens,
    view::{Layout, Mode, Tools, View},
};

pub(crate) async fn list(
    guard: &Arc<Guard>,
    view: &View,
    list: List,
    request: Request,
    cx: Context,
) -> Result<Reply, Error> {
    if let Some(source) = view.only_source().filter(|_| list != List::Tools) {
        return source.backend.call(request, cx).await;
    }
    if list == List::Resources {
        return view.router.list_resources(&request, &cx).await.map(Reply::Complete);
    }
    if request.params.get("cursor").is_some_and(|cursor| !cursor.is_null()) {
        return Err(unknown_cursor());
    }
    let table = match view.only_source() {
        // The client waits for its server, and hears of a failure, as it would without us.
        Some(source) => source.backend.read(list).await.map(|()| view.router.table(list))?,
        None => view.router.list(list).await,
    };
    let items = match (list, view.mode) {
        (List::Tools, Mode::Guarded) => tools_for_agent(guard, view, &cx).await?,
        _ => Json::array(table.routes.iter().map(|route| &route.shown)),
    };
    Ok(Reply::Complete(Object::new().with(list.method().list_key().unwrap_or_default(), items)))
}

/// The definition of a tool, fit for the results that this client will get.
fn definition_for(client: Client, view: &View, route: &Route) -> Json {
    let Some(mut definition) = route.item.definition.get("outputSchema").and_then(|_| route.shown.members()) else {
        return route.shown.clone();
    };
    if client.prefers_structured_content() && !route.source.traits.is_trusted && !route.item.belongs_to_app() {
        definition.remove("outputSchema");
    } else if view.layout == Layout::Joined && trimming::applies_to(&route.source) {
        trimming::allow_stand_in(&mut definition);
    }
    definition.to_json()
}

/// The tools as they stand to their pins. A server that is still starting has those that it had last time, since some
/// clients never read the list again.
async fn reviewed_tools(guard: &Arc<Guard>, view: &View) -> Result<Arc<Tools>, Error> {
    for source in view.router.sources.iter().filter(|source| source.backend.lacks_tools()) {
        source.backend.expect_tools(pins::known_tools(guard.store(), source.identity()).await?);
    }
    let table = view.router.table(List::Tools);
    view.policy.warn_of_idle_rules(&table.routes);
    let tools = view.tools(table);
    pins::review(guard, view, &tools.all).await.map(|_| tools)
}

async fn tools_for_agent(guard: &Arc<Guard>, view: &View, cx: &Context) -> Result<Json, Error> {
    guard.readers.greet(&guard.readers.reader(cx), cx);
    let tools = reviewed_tools(guard, view).await?;
    let catalogue = view.catalogue_of(&tools);
    let is_searched =
        catalogue.routes.len() > view.rules.search.above && view.own_tools.contains(&OwnTool::SearchTools);
    let in_view: Vec<_> = view.rules.search.in_view.iter().map(|glob| WildMatch::new(glob)).collect();
    let (client, shows_apps) = (Client::of(cx), shows_apps(cx));
    let is_listed = |route: &Arc<Route>| {
        !is_searched
            || route.source.backend.is_built_in()
            || in_view.iter().any(|glob| glob.matches(&route.name))
            // A client shows a view only for a tool that it has been told of.
            || (shows_apps && route.item.belongs_to_app())
    };
    let mut listed = Vec::new();
    for tool in tools.all.iter().filter(|tool| is_for_client(tool, view, cx)) {
        let Some(route) = tool.usable().filter(is_listed) else { continue };
        let (own_name, mut definition) = (&route.item.own_name, definition_for(client, view, &route));
        // A view calls its tools by the names that its own server gave them.
        if route.item.is_app_only && tools.get(own_name).is_none() && tools.of_app(own_name).is_some() {
            definition = definition.members().unwrap_or_default().with("name", own_name.as_str()).to_json();
        }
        listed.push(definition);
    }
    let reads_results = match view.layout {
        Layout::Joined => view.router.sources.iter().any(|source| trimming::applies_to(source)),
        // An agent's next call may come before its client has read the list again. A program sees the list unchanged
        // for as long as it can.
        Layout::InPlace => guard.has_trimmed.load(SeqCst) || (client != Client::Other && !listed.is_empty()),
    };
    let summary = if is_searched { catalogue.summary() } else { "" };
    for tool in view.own_tools.iter().filter(|tool| tools.get(tool.name()).is_none()) {
        if if tool.is_for_search() { is_searched } else { reads_results } {
            listed.push(tool.definition(summary));
        }
    }
    let listed = Json::array(&listed);
    if is_searched {
        if let Some(meaning) = &view.meaning {
            catalogue.prepare(meaning, guard.store());
        }
        let saved = catalogue.tokens().saturating_sub(tokens::estimate(listed.text()));
        guard.store().note_saving(&owner(guard.store(), cx.caller()), saved as i64);
    }
    Ok(listed)
}

pub(crate) async fn discover(view: &View, cx: Context) -> Result<Reply, Error> {
    if let Some(source) = view.only_source() {
        return discover_in_place(source, cx).await;
    }
    let is_marking = view.mode == Mode::Guarded && view.router.sources.iter().any(|source| !source.traits.is_trusted);
    let mut instructions = view.router.instructions().await;
    instructions.splice(..0, is_marking.then(|| Boundary::INSTRUCTIONS.to_owned()));
    let mut capabilities = json!({
        "tools": {"listChanged": true},
        "prompts": {"listChanged": true},
        "resources": {"listChanged": true, "subscribe": true},
        "completions": {},
        "logging": {},
        "extensions": {TASKS_EXTENSION: {}},
    });
    if shows_apps(&cx) {
        capabilities["extensions"][APPS_EXTENSION] = json!({});
    }
    let mut result = Object::new()
        .with("supportedVersions", Json::of(&Revision::ALL.map(Revision::as_str)))
        .with("capabilities", capabilities);
    if !instructions.is_empty() {
        result.set("instructions", instructions.join("\n\n").as_str());
    }
    Ok(Reply::Complete(result))
}

/// All as the server says it, but that the list of tools can change: when a person accepts a definition.
async fn discover_in_place(source: &Source, cx: Context) -> Result<Reply, Error> {
    let mut result = source.backend.call(Request::new(Method::Discover), cx).await?.complete()?;
    result.set("supportedVersions", Json::of(&Revision::ALL.map(Revision::as_str)));
    result.edit("capabilities", |capabilities| {
        if capabilities.get("tools").is_some() {
            capabilities.edit("tools", |tools| tools.set("listChanged", Json::TRUE));
        }
    });
    Ok(Reply::Complete(result))
}
