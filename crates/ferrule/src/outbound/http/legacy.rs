//! HTTP+SSE, the transport of 2024-11-05: all replies come on one GET stream, whose first event says where to POST.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Method as Verb;
use mcp_ferrule_wire::Id;
use parking_lot::Mutex;
use url::Url;

use super::{Http, events::Events, json_headers, stream_headers};
use crate::{
    Context, Error, ErrorKind, Request,
    outbound::{Delivery, Link, Transport},
    util::Background,
};

struct Legacy {
    http: Arc<Http>,
    link: Arc<Link>,
    endpoint: Url,
    reading: Mutex<Option<Background>>,
}

impl Http {
    pub(in crate::outbound) async fn legacy(self: Arc<Self>, link: Arc<Link>) -> Result<Arc<dyn Transport>, Error> {
        let response = self.send(Verb::GET, &self.url, stream_headers(), None).await?;
        let mut events = Events::new(response, link.options.limits.message_bytes);
        let first = events.next().await?.filter(|event| event.event == "endpoint");
        // Our headers and tokens go wherever this points.
        let endpoint =
            first.and_then(|event| self.url.join(&event.data).ok()).filter(|url| url.origin() == self.url.origin());
        let endpoint = endpoint.ok_or_else(|| Error::internal("The stream names no endpoint on its own origin"))?;
        let (own_link, name) = (link.clone(), self.name.clone());
        let reading = Background::spawn(async move {
            let why = loop {
                match events.next().await {
                    Ok(Some(event)) => own_link.receive(event.data.into(), None).await,
                    Ok(None) => break format!("{name} ended its event stream"),
                    Err(error) => break error.to_string(),
                }
            };
            own_link.fail(Error::local(ErrorKind::Connection, why));
        });
        Ok(Arc::new(Legacy { http: self, link, endpoint, reading: Mutex::new(Some(reading)) }))
    }
}

impl Transport for Legacy {
    fn request(self: Arc<Self>, id: u64, request: &Request, _: &Context) -> Delivery {
        let mut message = Vec::new();
        request.write(Some(&Id::Number(id)), &mut message);
        self.post(message)
    }

    fn post(self: Arc<Self>, message: Vec<u8>) -> Delivery {
        Box::pin(async move {
            let response = self.http.send(Verb::POST, &self.endpoint, json_headers(), Some(message.into())).await?;
            if response.status().is_success() { Ok(()) } else { Err(self.http.refusal(response).await) }
        })
    }

    fn redact(&self, error: Error) -> Error {
        self.http.redact(error)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.reading.lock().take();
        self.link.fail(Error::local(ErrorKind::Connection, format!("The connection to {} was closed", self.http.name)));
        Box::pin(async {})
    }
}
