//! The adapter for servers of 2026-07-28.

use super::{Channel, link::LiveCall};
use crate::{Answers, Context, Error, Json, Method, Reply, Request, excerpt, meta, model::Questions};

pub(super) async fn call(channel: &Channel, mut request: Request, cx: &Context) -> Result<Reply, Error> {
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
