//! The adapter for servers of 2026-07-28.

use super::{Channel, link::LiveCall, lists};
use crate::{
    Answers, Context, Error, Json, Method, Reply, Request, Service, code, excerpt, list_all, meta,
    mirror::{ANNOTATION, Mirrors},
    model::Questions,
};

pub(super) async fn call(channel: &Channel, request: Request, cx: &Context) -> Result<Reply, Error> {
    match request.method {
        Method::ListTools => Box::pin(list_tools(channel, request, cx)).await,
        Method::Listen if lists::can_share(&request) => Box::pin(lists::listen(channel, request, cx)).await,
        Method::CallTool if cx.info().param_headers.is_some() => {
            if let Some(mirrors) = channel.link.mirrors.lock().get(&*request.target()?) {
                mirrors.check(request.arguments()?, cx)?;
            }
            send(channel, request, cx).await
        }
        Method::CallTool if channel.transport.has_stream_per_call() => match send(channel, request.clone(), cx).await {
            // The call was refused unread: the tool wants headers that only its definition can tell us of.
            Err(error) if error.code() == code::HEADER_MISMATCH => {
                Box::pin(list_all(&Lister(channel.clone()), Method::ListTools, cx)).await?;
                Box::pin(send(channel, request, cx)).await
            }
            reply => reply,
        },
        _ => send(channel, request, cx).await,
    }
}

struct Lister(Channel);

impl Service for Lister {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        list_tools(&self.0, request, &cx).await
    }
}

/// Notes which arguments go into headers. Where there are headers, a tool that breaks their rules is left out.
async fn list_tools(channel: &Channel, request: Request, cx: &Context) -> Result<Reply, Error> {
    let mut result = send(channel, request, cx).await?.complete()?;
    let mentions_headers = |json: &Json| memchr::memmem::find(json.text().as_bytes(), ANNOTATION.as_bytes()).is_some();
    let mut known = channel.link.mirrors.lock();
    if let Some(mut tools) =
        result.get("tools").filter(|tools| !known.is_empty() || mentions_headers(tools)).and_then(Json::items)
    {
        tools.retain(|tool| {
            let Some(name) = tool.get("name").and_then(|name| name.decode::<String>().ok()) else { return true };
            known.remove(&name);
            let Some(schema) = tool.get("inputSchema").filter(mentions_headers).and_then(|it| it.decode().ok()) else {
                return true;
            };
            match Mirrors::of(&schema) {
                Ok(mirrors) => drop(known.insert(name, mirrors)),
                Err(why) if channel.transport.has_stream_per_call() => {
                    tracing::warn!("left out the tool {:?}: {why}", excerpt(&name));
                    return false;
                }
                Err(_) => {}
            }
            true
        });
        result.set("tools", Json::array(&tools));
    }
    Ok(Reply::Complete(result))
}

pub(super) async fn send(channel: &Channel, mut request: Request, cx: &Context) -> Result<Reply, Error> {
    // The protocol cannot tell a server that a question was refused, and it holds nothing that needs ending.
    if let Some(refusal) = Answers::refusal(&request) {
        return Err(refusal);
    }
    let (info, method) = (cx.info(), request.method.clone());
    request.meta.set(meta::VERSION, Json::literal(r#""2026-07-28""#));
    request.meta.set(meta::CLIENT_INFO, info.client.clone().unwrap_or_else(|| channel.client.clone()));
    request.meta.set(meta::CAPABILITIES, info.capabilities.0.clone());
    if let Some(level) = info.log_level.filter(|_| method != Method::Listen) {
        request.meta.set(meta::LOG_LEVEL, Json::of(&level));
    }
    let mut result = LiveCall::start(channel, request, cx, false).await?.outcome().await?;
    let kind = result.remove("resultType");
    match kind.as_ref().map(|kind| kind.as_str().unwrap_or(kind.text().into())).as_deref() {
        None | Some("complete") => Ok(Reply::Complete(result)),
        Some("input_required") if method.may_ask() => Questions::from_result(result).map(Reply::InputRequired),
        Some("task") if method == Method::CallTool && info.capabilities.has_tasks() => Ok(Reply::Task(result)),
        Some(other) => {
            Err(Error::internal(format!("The server answered {method} with a result of type {}", excerpt(other))))
        }
    }
}
