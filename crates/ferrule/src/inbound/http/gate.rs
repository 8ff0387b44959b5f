//! What a request must pass before it is read as MCP.

use std::{pin::pin, task::Poll};

use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri, header, request::Parts};
use http_body_util::BodyExt;

use super::{HttpOptions, response::Refusal};
use crate::{
    Caller, Error,
    memory::{GUESSED_BYTES, LARGE_BYTES, REQUESTS, Reservation},
    util::{is_loopback, poll_once},
};

/// The body of a request.
pub trait Incoming: http_body::Body<Data = Bytes, Error: Send> + Send + 'static {}

impl<B: http_body::Body<Data = Bytes, Error: Send> + Send + 'static> Incoming for B {}

pub(super) struct Gate {
    pub options: HttpOptions,
    message_bytes: usize,
}

impl Gate {
    pub fn new(options: HttpOptions, message_bytes: usize) -> Self {
        Gate { options, message_bytes }
    }

    pub fn check_host_and_origin(&self, head: &Parts) -> Result<(), Refusal> {
        let forbidden = |why| Err(Refusal::new(StatusCode::FORBIDDEN, why));
        let is_in =
            |list: &[String], text: &str| list.iter().any(|known| known == "*" || known.eq_ignore_ascii_case(text));
        let authority =
            head.headers.get(header::HOST).and_then(|host| host.to_str().ok()).or(head.uri.host()).unwrap_or_default();
        let host = authority
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(authority, |(host, _)| host);
        // A page that rebinds a name has no token.
        if !self.options.needs_token() && !is_loopback(host) && !is_in(&self.options.hosts, host) {
            return forbidden("This server does not answer to that Host; its operator can allow the name");
        }
        for origin in head.headers.get_all(header::ORIGIN) {
            let origin = origin.to_str().unwrap_or_default();
            let is_local =
                origin.parse::<Uri>().is_ok_and(|uri| uri.scheme().is_some() && uri.host().is_some_and(is_loopback));
            if !is_local && !is_in(&self.options.origins, origin) {
                return forbidden("This server takes no requests from that Origin; its operator can allow it");
            }
        }
        Ok(())
    }

    pub async fn read_body(&self, body: impl Incoming, caller: &Caller) -> Result<Bytes, Refusal> {
        // A small body has come with its head, and needs no timer.
        let mut reading = pin!(self.collect(body, caller));
        if let Poll::Ready(read) = poll_once(reading.as_mut()) {
            return read;
        }
        let time = self.options.read_time;
        let slow = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, &format!("The body did not arrive within {time:?}"));
        tokio::time::timeout(time, reading).await.map_err(slow)?
    }

    async fn collect(&self, body: impl Incoming, caller: &Caller) -> Result<Bytes, Refusal> {
        let too_large = || Refusal::with_status(StatusCode::PAYLOAD_TOO_LARGE, Error::too_large(self.message_bytes));
        if body.size_hint().lower() > self.message_bytes as u64 {
            return Err(too_large());
        }
        let expected = body.size_hint().exact().map_or(GUESSED_BYTES, |bytes| bytes as usize);
        let (mut body, mut whole, mut room) = (pin!(body), Vec::new(), None::<Reservation>);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "The body was cut short"))?;
            let Ok(data) = frame.into_data() else { continue };
            let size = whole.len() + data.len();
            if size > self.message_bytes {
                return Err(too_large());
            }
            if size < LARGE_BYTES && whole.is_empty() && body.is_end_stream() {
                return Ok(data);
            }
            // A body of unknown length that outgrows the guess has to wait for room again.
            let has_outgrown_guess = whole.len() <= expected && size > expected;
            if size >= LARGE_BYTES && (room.is_none() || has_outgrown_guess) {
                drop(room.take());
                let reserved =
                    Box::pin(REQUESTS.reserve(caller, if size > expected { self.message_bytes } else { expected }));
                room = Some(reserved.await.map_err(|why| Refusal::with_status(StatusCode::SERVICE_UNAVAILABLE, why))?);
            }
            whole.extend_from_slice(&data);
        }
        let Some(mut room) = room else { return Ok(whole.into()) };
        room.resize(whole.len());
        Ok(room.tie_to(whole.into()))
    }
}

/// Tells whether the client accepts an event stream. Demanding JSON also keeps out the forms of web pages.
pub(super) fn check_media_types(headers: &HeaderMap) -> Result<bool, Refusal> {
    let is =
        |text: &str, wanted: &str| text.split(';').next().is_some_and(|kind| kind.trim().eq_ignore_ascii_case(wanted));
    if !headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok()).is_some_and(|it| is(it, "application/json")) {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Send Content-Type: application/json"));
    }
    let accepted = headers.get_all(header::ACCEPT);
    let accepts = |wanted| {
        let mut kinds = accepted.iter().filter_map(|it| it.to_str().ok()).flat_map(|it| it.split(','));
        kinds.any(|kind| is(kind, wanted) || is(kind, "*/*"))
    };
    match headers.get(header::ACCEPT) {
        Some(usual) if usual == "application/json, text/event-stream" => Ok(true),
        Some(_) if !accepts("application/json") => {
            Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, "Send Accept: application/json, text/event-stream"))
        }
        given => Ok(given.is_none() || accepts("text/event-stream")),
    }
}
