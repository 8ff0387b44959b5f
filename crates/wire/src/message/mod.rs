//! JSON-RPC messages.

mod parse;

use std::{borrow::Cow, fmt};

use serde::de::DeserializeOwned;

pub use self::parse::{Frame, Malformed};
pub(crate) use self::parse::{id_in_head, id_in_tail};
use crate::{Error, Json, Method, Object, json::text::write_string};

/// The `_meta` keys that the protocol reserves.
pub mod meta {
    /// The revision that a request is written in.
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    /// The client's name and version.
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    /// What the client can do for this request.
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    /// The least severe log messages that a request wants. Without it, none are sent.
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    /// The server's name and version, in a result.
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    /// The id of the `subscriptions/listen` request that a notification answers.
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
    /// What progress reports for a request must carry. Without it, none are sent.
    pub const PROGRESS_TOKEN: &str = "progressToken";
    /// The W3C trace context of a request.
    pub const TRACE_PARENT: &str = "traceparent";
}

/// A request id or progress token: a string, or an integer of any size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    /// The usual case.
    Number(u64),
    /// A string, or an integer that is negative or very large.
    Text(Json),
}

impl Id {
    /// The id that `json` stands for, if it is a string or an integer.
    pub fn from_json(json: &Json) -> Option<Self> {
        let text = json.text();
        if let Ok(number) = text.parse() {
            Some(Id::Number(number))
        } else if text.starts_with('"') {
            Some(Id::Text(if text.contains('\\') { json.canonical().ok()? } else { json.clone() }))
        } else {
            text.parse::<f64>().is_ok_and(|number| number == number.trunc()).then(|| Id::Text(json.clone()))
        }
    }

    /// The id as JSON.
    pub fn to_json(&self) -> Json {
        Json::written(0, |out| self.write(out))
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Id::Number(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
            Id::Text(json) => json.write(out),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}

/// A method and its parameters: a request without its id, or a notification.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// What is asked.
    pub method: Method,
    /// The parameters, less `_meta`.
    pub params: Object,
    /// The members of `_meta`.
    pub meta: Object,
}

impl Request {
    /// A request with no parameters.
    pub fn new(method: Method) -> Self {
        Request { method, params: Object::new(), meta: Object::new() }
    }

    /// A request with these parameters, which may include `_meta`.
    pub fn with_params(method: Method, mut params: Object) -> Self {
        let meta = params.remove("_meta").and_then(|meta| meta.members()).unwrap_or_default();
        Request { method, params, meta }
    }

    /// Adds a parameter.
    #[must_use]
    pub fn with(mut self, key: &'static str, value: impl Into<Json>) -> Self {
        self.params.set(key, value);
        self
    }

    /// The name of the tool or prompt, the URI of the resource or the id of the task.
    pub fn target(&self) -> Result<Cow<'_, str>, Error> {
        let key = self.method.target_key().unwrap_or("name");
        self.params.get_str(key).ok_or_else(|| Error::invalid_params(format!("{} needs a string `{key}`", self.method)))
    }

    /// The arguments of a tool or prompt; an empty object if there are none.
    pub fn arguments(&self) -> Result<&Json, Error> {
        static NONE: Json = Json::EMPTY_OBJECT;
        match self.params.get("arguments").filter(|arguments| !arguments.is_null()) {
            None => Ok(&NONE),
            Some(arguments) if arguments.is_object() => Ok(arguments),
            Some(_) => Err(Error::invalid_params("`arguments` must be an object of names and values")),
        }
    }

    /// Deserialises the parameters.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let invalid = |why| Error::invalid_params(format!("Invalid parameters for {}: {why}", self.method));
        self.params.decode().map_err(invalid)
    }

    /// The parameters with `_meta` among them.
    pub fn all_params(&self) -> Object {
        let params = self.params.clone();
        if self.meta.is_empty() { params } else { params.with("_meta", self.meta.to_json()) }
    }

    /// Appends the message to `out`: a request if there is an id, otherwise a notification.
    pub fn write(&self, id: Option<&Id>, out: &mut Vec<u8>) {
        open_envelope(id, out);
        out.extend_from_slice(br#","method":"#);
        write_string(self.method.as_str(), out);
        if !(self.params.is_empty() && self.meta.is_empty()) {
            out.extend_from_slice(br#","params":"#);
            self.params.write(out);
        }
        if !self.meta.is_empty() {
            out.pop();
            out.extend_from_slice(&br#","_meta":"#[usize::from(self.params.is_empty())..]);
            self.meta.write(out);
            out.push(b'}');
        }
        out.push(b'}');
    }
}

/// One JSON-RPC message.
#[derive(Debug)]
pub enum Message {
    /// A request, which must be answered.
    Request(Id, Request),
    /// A notification, which must not be.
    Notification(Request),
    /// An answer. It has no id if the peer could not read the request.
    Response(Option<Id>, Result<Object, Error>),
}

fn open_envelope(id: Option<&Id>, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"jsonrpc":"2.0""#);
    if let Some(id) = id {
        out.extend_from_slice(br#","id":"#);
        id.write(out);
    }
}

/// Appends a response to `out`.
pub fn write_response(id: Option<&Id>, outcome: &Result<Object, Error>, out: &mut Vec<u8>) {
    open_envelope(id, out);
    match outcome {
        Ok(result) => {
            out.extend_from_slice(br#","result":"#);
            result.write(out);
        }
        Err(error) => {
            out.extend_from_slice(br#","error":"#);
            error.to_json().write(out);
        }
    }
    out.push(b'}');
}
