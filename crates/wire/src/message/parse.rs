//! Reads a message in one pass: the envelope, `params`, `_meta` and `result` are opened, all else stays text.

use std::ops::Range;

use bytes::Bytes;

use super::{Id, Message, Request};
use crate::{
    Error, Json, Method, Object, excerpt,
    json::{
        Source, not_json,
        scan::{Scanner, Syntax},
        too_deep,
    },
};

/// The most messages that one batch may hold.
const MAX_BATCH: usize = 1024;

/// What one line or HTTP body holds.
#[derive(Debug)]
pub enum Frame {
    /// The usual case.
    Single(Result<Message, Malformed>),
    /// An array of messages, which only 2025-03-26 allows. It is never empty.
    Batch(Vec<Result<Message, Malformed>>),
}

/// A message that cannot be acted on.
#[derive(Debug)]
pub struct Malformed {
    /// Its id, if that could be read.
    pub id: Option<Id>,
    /// What is wrong with it.
    pub error: Error,
    /// False for notifications and responses, which never get a reply.
    pub wants_reply: bool,
}

impl From<Error> for Malformed {
    fn from(error: Error) -> Self {
        Malformed { id: None, error, wants_reply: true }
    }
}

impl Frame {
    /// Reads one line or HTTP body.
    pub fn parse(bytes: Bytes) -> Frame {
        Self::try_parse(bytes).unwrap_or_else(|error| Frame::Single(Err(error.into())))
    }

    fn try_parse(bytes: Bytes) -> Result<Frame, Error> {
        let source = Source::new(bytes)?;
        let mut scanner = Scanner::new(source.text());
        if scanner.peek() != Some(b'[') {
            let message = read_message(&mut scanner, &source).map_err(not_json)?;
            scanner.end().map_err(not_json)?;
            return Ok(Frame::Single(message));
        }
        let mut batch = Vec::new();
        let read = scanner.array(|scanner| {
            if batch.len() > MAX_BATCH {
                return scanner.value().map(drop);
            }
            read_message(scanner, &source).map(|message| batch.push(message))
        });
        read.and_then(|()| scanner.end()).map_err(not_json)?;
        if !(1..=MAX_BATCH).contains(&batch.len()) {
            return Err(Error::invalid_request(format!("A batch must hold 1 to {MAX_BATCH} messages")));
        }
        Ok(Frame::Batch(batch))
    }

    /// The messages, however they were framed.
    pub fn into_messages(self) -> impl Iterator<Item = Result<Message, Malformed>> {
        let (single, batch) = match self {
            Frame::Single(message) => (Some(message), Vec::new()),
            Frame::Batch(batch) => (None, batch),
        };
        single.into_iter().chain(batch)
    }
}

/// The members of a message, before any rule of JSON-RPC is applied.
#[derive(Default)]
struct Envelope {
    version: Option<Range<usize>>,
    id: Option<Range<usize>>,
    method: Option<Range<usize>>,
    error: Option<Range<usize>>,
    params: Option<Opened>,
    meta: Option<Opened>,
    result: Option<Opened>,
    repeated: Option<String>,
}

/// `None` if the value is not an object.
type Opened = Option<Object>;

fn read_message(scanner: &mut Scanner, source: &Source) -> Result<Result<Message, Malformed>, Syntax> {
    let mut envelope = Envelope::default();
    if scanner.peek() == Some(b'{') {
        envelope.read(scanner, source)?;
    } else {
        scanner.value()?;
    }
    Ok(envelope.judge(source, std::mem::take(&mut scanner.too_deep)))
}

/// Opens an object. If `meta` is given, `_meta` is opened into it. `null` counts as empty, as clients send it.
fn open(scanner: &mut Scanner, source: &Source, mut meta: Option<&mut Option<Opened>>) -> Result<Opened, Syntax> {
    if scanner.peek() != Some(b'{') {
        return scanner.value().map(|span| (&source.text()[span] == "null").then(Object::new));
    }
    let mut object = Object::new();
    scanner.object(|scanner, key| {
        match meta.take_if(|_| key == "_meta") {
            Some(meta) => *meta = Some(open(scanner, source, None)?),
            None => object.push(&key, source.json(scanner.value()?)),
        }
        Ok(())
    })?;
    Ok(Some(object))
}

impl Envelope {
    fn read(&mut self, scanner: &mut Scanner, source: &Source) -> Result<(), Syntax> {
        scanner.object(|scanner, key| {
            let repeated = match &*key {
                "jsonrpc" => self.version.replace(scanner.value()?).is_some(),
                "id" => self.id.replace(scanner.value()?).is_some(),
                "method" => self.method.replace(scanner.value()?).is_some(),
                "error" => self.error.replace(scanner.value()?).is_some(),
                "params" => self.params.replace(open(scanner, source, Some(&mut self.meta))?).is_some(),
                "result" => self.result.replace(open(scanner, source, None)?).is_some(),
                _ => scanner.value().map(|_| false)?,
            };
            if repeated && self.repeated.as_deref() != Some("id") {
                self.repeated = Some(key.into_owned());
            }
            Ok(())
        })
    }

    fn id(&self, source: &Source) -> Option<Id> {
        let span = self.id.clone().filter(|_| self.repeated.as_deref() != Some("id"))?;
        source.text()[span.clone()].parse().ok().map(Id::Number).or_else(|| Id::from_json(&source.json(span)))
    }

    fn judge(self, source: &Source, is_too_deep: bool) -> Result<Message, Malformed> {
        let id = self.id(source);
        let is_response = self.method.is_none() && (self.result.is_some() || self.error.is_some());
        let has_version = |span: &Range<usize>| {
            &source.text()[span.clone()] == "\"2.0\"" || source.json(span.clone()).as_str().as_deref() == Some("2.0")
        };
        let fault = if let Some(key) = &self.repeated {
            Some(Error::invalid_request(format!("The message has `{key}` twice; give it once")))
        } else if !self.version.as_ref().is_some_and(has_version) {
            Some(Error::invalid_request(r#"A message must be an object with "jsonrpc": "2.0""#))
        } else {
            None
        };
        if let Some(error) = fault {
            return Err(Malformed { id, error, wants_reply: !is_response });
        }
        if is_response {
            return match self
                .outcome(source)
                .and_then(|outcome| if is_too_deep { Err(too_deep()) } else { Ok(outcome) })
            {
                Ok(outcome) => Ok(Message::Response(id, outcome)),
                Err(error) => Err(Malformed { id, error, wants_reply: false }),
            };
        }
        let method = self.method.clone().and_then(|span| source.json(span).as_str().map(|name| Method::from(&*name)));
        let Some(method) = method else {
            let error = Error::invalid_request("A request needs a string `method`");
            return Err(Malformed { id, error, wants_reply: true });
        };
        if self.id.is_some() && id.is_none() {
            return Err(Error::invalid_request("`id` must be a string or an integer").into());
        }
        match (if is_too_deep { Err(too_deep()) } else { self.request(method) }, id) {
            (Ok(request), Some(id)) => Ok(Message::Request(id, request)),
            (Ok(request), None) => Ok(Message::Notification(request)),
            (Err(error), id) => Err(Malformed { wants_reply: id.is_some(), id, error }),
        }
    }

    fn request(self, method: Method) -> Result<Request, Error> {
        let checked = |opened: Option<Opened>, name| {
            let object = opened.unwrap_or(Some(Object::new()));
            let object = object.ok_or_else(|| Error::invalid_params(format!("`{name}` must be an object")))?;
            // The first `_meta` was taken out of `params`, so one that is still there is a repeat.
            match object.repeated_key().or((name == "params" && object.get("_meta").is_some()).then_some("_meta")) {
                Some(key) => Err(Error::invalid_params(format!("`{name}` has `{}` twice; give it once", excerpt(key)))),
                None => Ok(object),
            }
        };
        Ok(Request { method, params: checked(self.params, "params")?, meta: checked(self.meta, "_meta")? })
    }

    fn outcome(self, source: &Source) -> Result<Result<Object, Error>, Error> {
        match (self.error.map(|span| source.json(span)).filter(|error| !error.is_null()), self.result) {
            (Some(error), _) => Ok(Err(Error::from_json(&error))),
            (None, Some(Some(result))) if result.repeated_key().is_none() => Ok(Ok(result)),
            _ => Err(Error::invalid_request("`result` must be an object with no repeated key")),
        }
    }
}

/// The id near the start of a message that is too large to keep, and whether a `method` was seen there.
pub(crate) fn id_in_head(head: &[u8]) -> (Option<Id>, bool) {
    let text = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let Ok(source) = Source::new(Bytes::copy_from_slice(text.as_bytes())) else { return (None, false) };
    let mut envelope = Envelope::default();
    // The text is cut short, so the scan fails; what it met on the way is all we want.
    let _ = envelope.read(&mut Scanner::new(source.text()), &source);
    // An id that reaches the cut may have more digits.
    envelope.id.take_if(|span| span.end == source.text().len());
    (envelope.id(&source), envelope.method.is_some())
}

/// The id among the last members of such a message, where the TypeScript SDK writes it.
pub(crate) fn id_in_tail(tail: &[u8]) -> Option<Id> {
    let start = memchr::memmem::rfind(tail, br#""id""#).filter(|at| tail[..*at].trim_ascii_end().ends_with(b","))?;
    let closing = Json::from_text([b"{", &tail[start..]].concat()).ok()?;
    Id::from_json(&closing.get("id")?)
}
