//! The adapter for clients of 2026-07-28, whose every request says who they are and what they can do.

use mcp_ferrule_wire::Id;

use super::{Endpoint, seal::Binding, take_progress_token};
use crate::{
    CallInfo, Context, Error, Json, Method, Object, Reply, Request, Revision, Service, code, meta,
    model::{Capabilities, Questions},
    util::Latch,
};

/// Whether the request has any of the `_meta` that only modern clients send.
pub(super) fn claims(request: &Request) -> bool {
    request.meta.get(meta::VERSION).or(request.meta.get(meta::CAPABILITIES)).is_some()
}

/// Checks a request, and moves what its `_meta` says of the call into `info`.
pub(super) fn admit(id: &Id, request: &mut Request, info: &mut CallInfo) -> Result<(), Error> {
    let missing = |what, key| {
        Error::invalid_params(format!(
            "`params._meta` needs {what} under {key}. Clients of revisions before {} must send `initialize` first",
            Revision::MODERN
        ))
    };
    let version = request.meta.remove(meta::VERSION);
    let version = version.as_ref().and_then(Json::as_str).ok_or_else(|| missing("a string", meta::VERSION))?;
    if version != Revision::MODERN.as_str() {
        return Err(Error::unsupported_version(&version));
    }
    let capabilities = request.meta.remove(meta::CAPABILITIES).filter(Json::is_object);
    info.capabilities = Capabilities(capabilities.ok_or_else(|| missing("an object", meta::CAPABILITIES))?);
    if request.method.is_handshake_only() {
        return Err(Error::method_not_found(request.method.as_str()));
    }
    info.client = request.meta.remove(meta::CLIENT_INFO).filter(Json::is_object);
    if let Some(level) = request.meta.remove(meta::LOG_LEVEL) {
        info.log_level = Some(super::handshake::read_log_level(Some(&level))?);
    }
    info.progress_token = take_progress_token(request)?;
    if request.method == Method::Listen {
        (info.subscription_id, info.log_level) = (Some(id.to_json()), None);
    }
    Ok(())
}

/// Answers an admitted request. A subscription ends, with a result, when `closing` is set.
pub(super) async fn respond(
    endpoint: &Endpoint,
    mut request: Request,
    cx: &Context,
    closing: &Latch,
) -> Result<Object, Error> {
    if let Some(id) = &cx.info().subscription_id {
        return Box::pin(listen(endpoint, id, request, cx, closing)).await;
    }
    let (binding, is_cacheable) = (Binding::of(&request), request.method.is_cacheable());
    if let Some(sealed) = request.params.remove("requestState").filter(|state| !state.is_null()) {
        let state = endpoint.keys.open(&sealed.as_str().unwrap_or_default(), &binding.digest(cx.caller())?);
        if let (Err(error), Some(witness)) = (&state, &endpoint.on_invalid_state) {
            witness(request.clone(), cx.clone(), error.clone()).await;
        }
        request.params.set("requestState", state?.as_str());
    }
    let reply = endpoint.service.call(request, cx.clone()).await.or_else(|error| modernise(error, cx))?;
    let (mut result, kind) = match reply {
        Reply::Complete(mut result) => {
            if is_cacheable {
                result.set_default("ttlMs", Json::literal("0"));
                result.set_default("cacheScope", Json::literal(r#""private""#));
            }
            (result, r#""complete""#)
        }
        Reply::Task(handle) => (handle, r#""task""#),
        Reply::InputRequired(mut questions) => {
            if let Some(state) = &mut questions.state {
                *state = endpoint.keys.seal(state, &binding.digest(cx.caller())?, endpoint.limits.answer_time)?;
            }
            (questions.into_result(), r#""input_required""#)
        }
    };
    result.set("resultType", Json::literal(kind));
    Ok(result)
}

async fn listen(
    endpoint: &Endpoint,
    id: &Json,
    request: Request,
    cx: &Context,
    closing: &Latch,
) -> Result<Object, Error> {
    let mut result = tokio::select! {
        biased;
        reply = endpoint.service.call(request, cx.clone()) => reply?.complete()?,
        () = closing.wait() => Object::new(),
    };
    result.edit("_meta", |all| all.set(meta::SUBSCRIPTION_ID, id.clone()));
    Ok(result.with("resultType", "complete"))
}

/// Replaces the errors that this revision has retired.
fn modernise(error: Error, cx: &Context) -> Result<Reply, Error> {
    match error.code() {
        code::RESOURCE_NOT_FOUND => Err(error.with_code(code::INVALID_PARAMS)),
        code::URL_ELICITATION_REQUIRED => {
            let pages = error.data().and_then(|data| data.get("elicitations")?.items()).unwrap_or_default();
            let mut questions = Questions::default();
            for (index, params) in pages.iter().filter_map(Json::members).enumerate() {
                let question = Request::with_params(Method::Elicit, params);
                cx.capabilities().check(&question)?;
                questions.requests.push((format!("visit{index}"), question));
            }
            if questions.requests.is_empty() {
                return Err(error.with_code(code::INTERNAL_ERROR));
            }
            Ok(Reply::InputRequired(questions))
        }
        _ => Err(error),
    }
}
