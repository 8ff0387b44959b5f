//! Reads server-sent events, across reconnections.

use std::{num::NonZeroUsize, time::Duration};

use bytes::Bytes;
use http::HeaderValue;
use reqwest::Response;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use crate::{Error, memory::LARGE_BYTES};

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
        self.next_with(std::future::ready(Ok(()))).await
    }

    /// [`Events::next`], which waits for `make_room` if the event turns out to be large.
    pub async fn next_with(
        &mut self,
        make_room: impl Future<Output = Result<(), Error>>,
    ) -> Result<Option<MessageEvent>, Error> {
        let (mut make_room, mut size) = (Some(make_room), 0);
        loop {
            if let Some(make_room) = make_room.take_if(|_| size >= LARGE_BYTES) {
                Box::pin(make_room).await?;
            }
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
                    Ok(Some(chunk)) => (size, self.unread) = (size + chunk.len(), chunk),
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
