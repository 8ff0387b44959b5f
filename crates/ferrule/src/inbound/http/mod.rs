//! Streamable HTTP, with both eras on one endpoint.

#[cfg(feature = "auth")]
mod challenge;
mod gate;
mod listener;
mod response;
mod sessions;
mod stateless;
mod stream;

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{HeaderName, HeaderValue, Method as Verb, StatusCode, header, request::Parts};
use mcp_ferrule_wire::{Frame, Message};

pub use self::response::HttpBody;
use self::{
    gate::Gate,
    response::{Refusal, Response},
    sessions::Sessions,
    stream::Permit,
};
use super::{Endpoint, modern};
use crate::{Caller, Method, meta, mirror::header::SESSION, util::Latch};

/// Where RFC 9728 puts the metadata of a protected resource.
pub(crate) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// The settings of an HTTP server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HttpOptions {
    /// Names, without a port, that the `Host` header may have besides loopback ones; `*` allows any. Checking it
    /// keeps web pages from reaching the server by DNS rebinding.
    pub hosts: Vec<String>,
    /// Origins, such as `https://app.example`, that may send requests besides loopback ones.
    pub origins: Vec<String>,
    /// How long a client may take to send a request's head, and again its body. An idle connection is closed after
    /// the same time. Default: 30 seconds.
    pub read_time: Duration,
    /// Open connections, in [`HttpService::serve`]. Further ones wait. Default: 10,000.
    pub connections: usize,
    /// Handshake sessions. Default: 10,000.
    pub sessions: usize,
    /// How long a session with no open call or stream is kept. Default: 30 minutes.
    pub session_idle_time: Duration,
    /// Who is let in. With it, any `Host` is allowed. Default: everyone, as the local user.
    #[cfg(feature = "auth")]
    pub auth: Option<crate::Auth>,
}

impl HttpOptions {
    fn needs_token(&self) -> bool {
        std::cfg_select! {
            feature = "auth" => self.auth.is_some(),
            _ => false,
        }
    }
}

impl Default for HttpOptions {
    fn default() -> Self {
        HttpOptions {
            hosts: Vec::new(),
            origins: Vec::new(),
            read_time: Duration::from_secs(30),
            connections: 10_000,
            sessions: 10_000,
            session_idle_time: Duration::from_secs(1800),
            #[cfg(feature = "auth")]
            auth: None,
        }
    }
}

/// An MCP endpoint as a Tower service. Mount it with axum's `route_service`, or run it with [`HttpService::serve`].
///
/// Calls are made for the [`Caller`] in the request's extensions, if a middleware has put one there. With `auth` in the
/// options they are made for the bearer of the token; also route `/.well-known/oauth-protected-resource` and what is
/// below it here.
#[derive(Clone)]
pub struct HttpService(Arc<Shared>);

struct Shared {
    endpoint: Arc<Endpoint>,
    gate: Gate,
    sessions: Arc<Sessions>,
    closing: Latch,
}

impl Endpoint {
    /// Serves over Streamable HTTP.
    pub fn http(self, options: HttpOptions) -> HttpService {
        let endpoint = Arc::new(self);
        let sessions = Sessions::new(endpoint.clone(), &options);
        let gate = Gate::new(options, endpoint.limits.message_bytes);
        HttpService(Arc::new(Shared { endpoint, gate, sessions, closing: Latch::default() }))
    }
}

impl HttpService {
    /// Ends subscriptions and standing streams, so that a graceful shutdown of the server around this can finish.
    /// Open calls go on.
    pub fn shut_down(&self) {
        self.0.closing.set();
        self.0.sessions.hang_up();
    }

    /// Checks a request as one to the endpoint is checked, so that other routes can have the same protection. The error
    /// is the response to send.
    pub async fn admit(&self, head: &Parts) -> Result<Caller, http::Response<HttpBody>> {
        self.identify(head).await.map(|(caller, _)| caller)
    }

    /// The caller, and for a subscription, which has no end of its own, what tells whether their token still holds.
    async fn identify(&self, head: &Parts) -> Result<(Caller, Option<Permit>), Response> {
        self.0.gate.check_host_and_origin(head).map_err(Refusal::into_response)?;
        #[cfg(feature = "auth")]
        if let Some(auth) = &self.0.gate.options.auth {
            let (caller, validity) = challenge::admit(auth, &head.headers).await?;
            let method = head.headers.get(crate::mirror::header::METHOD);
            let is_subscription = head.method == Verb::GET || method.is_some_and(|it| it == Method::Listen.as_str());
            let permit =
                is_subscription.then(|| auth.clone()).map(|auth| Box::new(move || auth.still_takes(validity)) as _);
            return Ok((caller, permit));
        }
        Ok((head.extensions.get::<Caller>().cloned().unwrap_or_default(), None))
    }

    async fn respond<B: gate::Incoming>(self, request: http::Request<B>) -> Response {
        let (head, body) = request.into_parts();
        #[cfg(feature = "auth")]
        let auth = self.0.gate.options.auth.clone();
        #[cfg(feature = "auth")]
        if let Some(auth) = auth.as_ref().filter(|_| head.uri.path().starts_with(METADATA_PATH)) {
            return challenge::metadata(auth);
        }
        let response = match self.identify(&head).await {
            Ok((caller, permit)) => {
                let mut response = self.handle(&head, body, caller).await.unwrap_or_else(Refusal::into_response);
                response.body_mut().end_with(permit);
                response
            }
            Err(refusal) => refusal,
        };
        #[cfg(feature = "auth")]
        let response = auth.iter().fold(response, challenge::point_to_metadata);
        response
    }

    async fn handle(self, head: &Parts, body: impl gate::Incoming, caller: Caller) -> Result<Response, Refusal> {
        let (Shared { gate, sessions, .. }, headers) = (&*self.0, &head.headers);
        let has_session = headers.contains_key(SESSION);
        match head.method {
            Verb::POST => {}
            Verb::GET if has_session => return sessions.find(headers, &caller)?.listen(headers, &caller),
            Verb::DELETE if has_session => return sessions.delete(headers, &caller),
            _ => {
                let why = "This is an MCP endpoint: send POST. GET and DELETE need an Mcp-Session-Id";
                let mut response = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, why).into_response();
                response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST, GET, DELETE"));
                return Ok(response);
            }
        }
        let can_stream = gate::check_media_types(headers)?;
        let mut frame = Frame::parse(gate.read_body(body, &caller).await?);
        if let Frame::Single(Ok(Message::Request(_, request))) = &mut frame {
            adopt_trace(headers, request);
        }
        match frame {
            Frame::Single(Err(malformed)) => Err(Refusal::bad_request(malformed.id, malformed.error)),
            Frame::Single(Ok(Message::Request(id, request)))
                if modern::claims(&request) || !(has_session || request.method == Method::Initialize) =>
            {
                stateless::call(self, id, request, headers, caller, can_stream).await
            }
            frame @ Frame::Single(Ok(Message::Request(_, crate::Request { method: Method::Initialize, .. }))) => {
                Box::pin(sessions.open(frame, caller)).await
            }
            frame if has_session => sessions.find(headers, &caller)?.post(frame, &caller, can_stream).await,
            Frame::Single(Ok(Message::Notification(_))) => Ok(response::empty(StatusCode::ACCEPTED)),
            Frame::Single(_) => Err(Refusal::new(StatusCode::BAD_REQUEST, "A response needs an Mcp-Session-Id")),
            Frame::Batch(_) => Err(Refusal::bad_request(None, super::session::no_batches())),
        }
    }
}

/// MCP carries trace context in `_meta`. That of a proxy or an instrumented HTTP client is put there, if there is none.
fn adopt_trace(headers: &http::HeaderMap, request: &mut crate::Request) {
    const PARENT: HeaderName = HeaderName::from_static(meta::TRACE_PARENT);
    if headers.contains_key(PARENT) && request.meta.get(meta::TRACE_PARENT).is_none() {
        for name in [meta::TRACE_PARENT, "tracestate", "baggage"] {
            let value = headers.get(name).and_then(|value| value.to_str().ok());
            value.into_iter().for_each(|value| request.meta.set_default(name, value.into()));
        }
    }
}

impl<B: gate::Incoming> tower_service::Service<http::Request<B>> for HttpService {
    type Response = http::Response<HttpBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        Box::pin(futures_util::FutureExt::map(self.clone().respond(request), Ok))
    }
}
