//! Responses: one JSON value, or a stream of events.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use mcp_ferrule_wire::Id;

use super::stream::{Permit, Reader};
use crate::{Error, inbound::session::Answer};

pub(super) type Response = http::Response<HttpBody>;

/// The body of a response of an [`HttpService`](super::HttpService).
pub struct HttpBody(Kind);

enum Kind {
    Whole(Option<Bytes>),
    Events(Box<Reader>),
}

impl HttpBody {
    pub(super) fn end_with(&mut self, permit: Option<Permit>) {
        if let Kind::Events(reader) = &mut self.0 {
            reader.permit = permit;
        }
    }
}

impl From<String> for HttpBody {
    fn from(text: String) -> Self {
        HttpBody(Kind::Whole(Some(text.into())))
    }
}

impl Body for HttpBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = match &mut self.0 {
            Kind::Whole(bytes) => Poll::Ready(bytes.take()),
            Kind::Events(reader) => reader.poll_next(task),
        };
        next.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.0, Kind::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, |bytes| bytes.len() as u64)),
            Kind::Events(_) => SizeHint::default(),
        }
    }
}

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(HttpBody(Kind::Whole(None)));
    *response.status_mut() = status;
    response
}

pub(super) fn document(status: StatusCode, json: Bytes) -> Response {
    let mut response = Response::new(HttpBody(Kind::Whole(Some(json))));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub(super) fn json(status: StatusCode, answer: Answer) -> Response {
    let mut body = Vec::with_capacity(512);
    answer.write(&mut body);
    let error = match answer {
        Answer::Single(_, Err(error)) => error,
        Answer::Large(_, room) => return document(status, room.tie_to(body.into())),
        _ => return document(status, body.into()),
    };
    let mut response = document(status, body.into());
    if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
        let seconds = error.retry_after().map_or(1, |wait| wait.as_secs() + 1);
        response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    // It is completed on the way out, where the address of the metadata is known.
    let challenge = error.needed_scope().map(|scope| format!(r#"Bearer error="insufficient_scope", scope={scope:?}"#));
    response.headers_mut().extend(challenge.and_then(|text| Some((header::WWW_AUTHENTICATE, text.parse().ok()?))));
    response
}

pub(super) fn events(reader: Reader) -> Response {
    let mut response = Response::new(HttpBody(Kind::Events(Box::new(reader))));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// The status that an error brought along from another server, or was given here.
pub(super) fn own_status(error: &Error) -> Option<StatusCode> {
    // What our own connection to another server ran into is not the client's to act on, unless it means "later".
    let applies = |status: &u16| error.kind() == crate::ErrorKind::Protocol || matches!(status, 429 | 503);
    error.http_status().filter(applies).and_then(|status| StatusCode::from_u16(status).ok())
}

/// A request that does not get as far as a service.
pub(super) struct Refusal(StatusCode, Option<Id>, Error);

impl Refusal {
    pub fn new(status: StatusCode, why: &str) -> Self {
        Self::with_status(status, Error::invalid_request(why))
    }

    pub fn with_status(status: StatusCode, error: Error) -> Self {
        Refusal(status, None, error)
    }

    pub fn bad_request(id: Option<Id>, error: Error) -> Self {
        Refusal(StatusCode::BAD_REQUEST, id, error)
    }

    pub fn into_response(self) -> Response {
        json(self.0, Answer::Single(self.1, Err(self.2)))
    }
}
