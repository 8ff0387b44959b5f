//! A request of 2026-07-28: a plain function call, which closing the connection cancels.

use std::{future::poll_fn, pin::pin, task::Poll};

use http::{HeaderMap, HeaderName, StatusCode};
use mcp_ferrule_wire::Id;

use super::{
    HttpService,
    response::{self, Refusal, Response, own_status},
    stream::Stream,
};
use crate::{
    CallInfo, Caller, Context, Error, Method, Notifier, Request, code,
    inbound::{
        modern,
        session::{Answer, Work},
    },
    meta,
    mirror::{self, PARAM_PREFIX, header},
};

pub(super) async fn call(
    service: HttpService,
    id: Id,
    mut request: Request,
    headers: &HeaderMap,
    caller: Caller,
    can_stream: bool,
) -> Result<Response, Refusal> {
    let stream = Stream::new(None, if can_stream { service.0.endpoint.limits.queued_bytes } else { 0 });
    let mut info = CallInfo { caller, notifier: Some(Notifier(stream.clone())), ..CallInfo::default() };
    match admit(&id, &mut request, headers, &mut info) {
        Err(error) if error.code() == code::METHOD_NOT_FOUND => {
            return Ok(answered(Answer::Single(Some(id), Err(error))));
        }
        Err(error) => return Err(Refusal::bad_request(Some(id), error)),
        Ok(()) if request.method == Method::Listen && !can_stream => {
            return Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, "A subscription needs Accept: text/event-stream"));
        }
        Ok(()) => {}
    }
    let cx = Context::new(info);
    let mut work: Work = Box::pin(async move {
        let outcome = cx.govern(pin!(modern::respond(&service.0.endpoint, request, &cx, &service.0.closing))).await;
        Answer::of(id, outcome, &cx)
    });
    // The reply is plain JSON unless the call has something to say before it.
    let finished = poll_fn(|task| match work.as_mut().poll(task) {
        Poll::Ready(answer) => Poll::Ready(Some(answer)),
        Poll::Pending => stream.poll_start(task).map(|()| None),
    });
    let work = match finished.await {
        Some(Some(answer)) if !stream.has_events() => return Ok(answered(answer)),
        Some(answer) => {
            stream.end(answer);
            None
        }
        None => Some(work),
    };
    let mut reader = stream.read(None).expect("a new stream can be read");
    reader.work = work;
    Ok(response::events(reader))
}

fn answered(answer: Answer) -> Response {
    let Answer::Single(_, Err(error)) = &answer else { return response::json(StatusCode::OK, answer) };
    let status = match error.code() {
        code::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION => StatusCode::BAD_REQUEST,
        _ => own_status(error).unwrap_or(StatusCode::OK),
    };
    response::json(status, answer)
}

fn admit(id: &Id, request: &mut Request, headers: &HeaderMap, info: &mut CallInfo) -> Result<(), Error> {
    if let Some(version) = request.meta.get_str(meta::VERSION) {
        expect(headers, &header::VERSION, &version)?;
    }
    modern::admit(id, request, info)?;
    expect(headers, &header::METHOD, request.method.as_str())?;
    // Without a target the request is malformed, and the service says so better.
    if let Some(target) = request.method.target_key().and_then(|key| request.params.get_str(key)) {
        expect(headers, &header::NAME, &target)?;
    }
    let params = headers.iter().filter(|(name, _)| name.as_str().starts_with(PARAM_PREFIX));
    let params = params.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()));
    info.param_headers = Some(params.collect());
    Ok(())
}

fn expect(headers: &HeaderMap, name: &HeaderName, expected: &str) -> Result<(), Error> {
    let mut values = headers.get_all(name).iter();
    let value = values.next().filter(|_| values.next().is_none()).and_then(|value| value.to_str().ok());
    let decoded = if *name == header::NAME { value.and_then(mirror::decode) } else { value.map(Into::into) };
    if decoded.as_deref() == Some(expected) { Ok(()) } else { Err(mirror::mismatch(name.as_str(), Some(expected))) }
}
