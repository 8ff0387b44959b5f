//! Reads server-sent events, across reconnections.

use std::{num::NonZeroUsize, time::Duration};

use bytes::Bytes;
use http::HeaderValue;
use reqwest::Response;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use crate::Error;

pub(super) struct Events {
    response: Response,
    decoder: SseDecoder,
    unread: Bytes,
    limit: usize,
    /// How long the server wants us to wait before we reconnect.
    pub retry: Duration,
}

impl Events {
    pub fn new(response: Response, limit: usize) -> Self {
        let decoder = SseDecoder::with_limit(NonZeroUsize::new(limit).unwrap_or(NonZeroUsize::MIN));
        Events { response, decoder, unread: Bytes::new(), limit, retry: Duration::from_secs(1) }
    }

    /// The next event that has data. `None` when the connection ends, cleanly or not.
    pub async fn next(&mut self) -> Result<Option<MessageEvent>, Error> {
        loop {
            match self.decoder.next(&mut self.unread) {
                Some(Ok(SseEvent::Message(event))) if !event.data.is_empty() => return Ok(Some(event)),
                Some(Ok(SseEvent::Message(_))) => {}
                Some(Ok(SseEvent::Retry(ms))) => self.retry = Duration::from_millis(ms.max(10).into()),
                Some(Err(_)) => {
                    return Err(Error::internal(format!(
                        "The server sent an event over the limit of {} bytes",
                        self.limit
                    )));
                }
                None => match self.response.chunk().await {
                    Ok(Some(chunk)) => self.unread = chunk,
                    _ => return Ok(None),
                },
            }
        }
    }

    pub fn last_id(&self) -> Option<HeaderValue> {
        self.decoder.last_event_id().filter(|id| !id.is_empty()).and_then(|id| HeaderValue::from_str(id).ok())
    }

    pub fn continue_with(&mut self, response: Response) {
        (self.response, self.unread) = (response, Bytes::new());
        self.decoder.reconnect();
    }
}
