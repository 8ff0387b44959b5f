//! Why a request failed.

use std::{fmt, time::Duration};

use serde_json::json;

use crate::{Json, Object, Revision, excerpt};

/// The JSON-RPC error codes that MCP defines.
pub mod code {
    /// The message is not JSON.
    pub const PARSE_ERROR: i64 = -32700;
    /// The message is JSON, but no valid request.
    pub const INVALID_REQUEST: i64 = -32600;
    /// The method does not exist here.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// The parameters are wrong, or name something that does not exist.
    pub const INVALID_PARAMS: i64 = -32602;
    /// The receiver failed.
    pub const INTERNAL_ERROR: i64 = -32603;
    /// No such resource. Modern clients are sent [`INVALID_PARAMS`] instead.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// HTTP headers disagree with the body.
    pub const HEADER_MISMATCH: i64 = -32020;
    /// The request needs a capability that the client did not declare.
    pub const MISSING_CAPABILITY: i64 = -32021;
    /// The protocol version is not supported.
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// 2025-11-25 only: the user must visit a URL first.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
}

/// Where an [`Error`] comes from. Only `Protocol` can have been sent by a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A JSON-RPC error.
    Protocol,
    /// No answer came in time.
    Timeout,
    /// The server could not be started or reached, or it went away.
    Connection,
    /// The server wants credentials that we do not have.
    Unauthorized,
    /// A tool ran and reported a failure.
    Tool,
    /// Not a failure: the handler stops here and runs again later. Pass it on with `?`.
    Suspended,
}

/// A JSON-RPC error, or a local failure in the same shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq)]
struct Details {
    kind: ErrorKind,
    code: i64,
    message: String,
    /// `data`, and members that we do not know.
    rest: Object,
    http_status: Option<u16>,
    retry_after: Option<Duration>,
    needed_scope: Option<String>,
}

impl Error {
    /// A JSON-RPC error.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        let (kind, message) = (ErrorKind::Protocol, message.into());
        let (rest, http_status, retry_after, needed_scope) = Default::default();
        Error(Box::new(Details { kind, code, message, rest, http_status, retry_after, needed_scope }))
    }

    /// A failure on this side. If it is passed on to a peer, it goes as an internal error.
    pub fn local(kind: ErrorKind, message: impl Into<String>) -> Self {
        let mut error = Self::internal(message);
        error.0.kind = kind;
        error
    }

    /// See [`code::INVALID_REQUEST`].
    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_REQUEST, message)
    }

    /// See [`code::INVALID_PARAMS`].
    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    /// See [`code::INTERNAL_ERROR`].
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(code::INTERNAL_ERROR, message)
    }

    /// A message is over the limit of `limit` bytes.
    pub fn too_large(limit: usize) -> Self {
        Self::invalid_request(format!("The message is over the limit of {limit} bytes; send less at a time"))
    }

    /// See [`code::METHOD_NOT_FOUND`].
    pub fn method_not_found(method: &str) -> Self {
        Self::new(code::METHOD_NOT_FOUND, format!("Method not found: {}", excerpt(method)))
    }

    /// There is no tool or prompt called `name`; `similar` are names that may have been meant.
    pub fn unknown(kind: &str, name: &str, similar: &[&str]) -> Self {
        let advice = match similar {
            [] => format!("List the {kind}s to see their names."),
            _ => format!("Did you mean {}?", similar.join(" or ")),
        };
        Self::invalid_params(format!("Unknown {kind}: {}. {advice}", excerpt(name)))
    }

    /// See [`code::RESOURCE_NOT_FOUND`].
    pub fn resource_not_found(uri: &str) -> Self {
        Self::new(code::RESOURCE_NOT_FOUND, format!("Resource not found: {}", excerpt(uri)))
            .with_data(json!({ "uri": uri }))
    }

    /// See [`code::MISSING_CAPABILITY`]. `required` has the shape of the client's capabilities.
    pub fn missing_capability(required: serde_json::Value) -> Self {
        Self::new(code::MISSING_CAPABILITY, format!("This request needs a client that declares {required}"))
            .with_data(json!({ "requiredCapabilities": required }))
    }

    /// See [`code::UNSUPPORTED_VERSION`].
    pub fn unsupported_version(requested: &str) -> Self {
        let supported = Revision::ALL.map(Revision::as_str);
        let message = format!(
            "Unsupported protocol version {}; send {}, or open with `initialize` for an earlier one",
            excerpt(requested),
            Revision::MODERN,
        );
        Self::new(code::UNSUPPORTED_VERSION, message)
            .with_data(json!({ "supported": supported, "requested": requested }))
    }

    /// The caller must wait. Over HTTP this is status 429 with `Retry-After`.
    pub fn rate_limited(message: impl Into<String>, wait: Duration) -> Self {
        let mut error = Self::internal(message).with_http_status(429);
        error.0.retry_after = Some(wait);
        error
    }

    /// The caller's token lacks `scope`, which may be several with spaces between. Over HTTP this is status 403 with a
    /// challenge, on which a client gets another token.
    pub fn insufficient_scope(scope: &str) -> Self {
        let message = format!("This needs a token with the scope {scope}; sign in again, and ask for it");
        let mut error = Self::invalid_request(message).with_http_status(403);
        error.0.needed_scope = Some(scope.to_owned());
        error
    }

    /// Attaches `data`.
    #[must_use]
    pub fn with_data(mut self, data: impl Into<Json>) -> Self {
        self.0.rest.set("data", data);
        self
    }

    /// Replaces the code.
    #[must_use]
    pub fn with_code(mut self, code: i64) -> Self {
        self.0.code = code;
        self
    }

    /// Replaces the message.
    #[must_use]
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.0.message = message.into();
        self
    }

    /// Records the HTTP status that the error came with, or is to be sent with.
    #[must_use]
    pub fn with_http_status(mut self, status: u16) -> Self {
        self.0.http_status = Some(status);
        self
    }

    /// Where the error comes from.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The JSON-RPC code; see [`code`].
    pub fn code(&self) -> i64 {
        self.0.code
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Details for programs.
    pub fn data(&self) -> Option<&Json> {
        self.0.rest.get("data")
    }

    /// See [`Error::with_http_status`].
    pub fn http_status(&self) -> Option<u16> {
        self.0.http_status
    }

    /// See [`Error::rate_limited`].
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// See [`Error::insufficient_scope`].
    pub fn needed_scope(&self) -> Option<&str> {
        self.0.needed_scope.as_deref()
    }

    /// Whether a question could not be asked because the client cannot answer it.
    pub fn is_missing_capability(&self) -> bool {
        self.code() == code::MISSING_CAPABILITY
    }

    /// The JSON-RPC error object.
    pub fn to_json(&self) -> Json {
        let known = [("code".into(), Json::of(&self.code())), ("message".into(), self.message().into())];
        known.into_iter().chain(self.0.rest.clone()).collect::<Object>().to_json()
    }

    /// Reads a JSON-RPC error object. One of the wrong shape still counts as an error.
    pub fn from_json(json: &Json) -> Self {
        let read = || {
            let mut rest = json.members()?;
            let mut error = Error::new(rest.remove("code")?.decode().ok()?, rest.remove("message")?.as_str()?);
            error.0.rest = rest;
            Some(error)
        };
        read().unwrap_or_else(|| Error::internal(format!("The peer sent a malformed error: {}", excerpt(json.text()))))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}
