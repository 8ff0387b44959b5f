//! Puts a [`Service`] on the wire, for clients of every revision.

mod downgrade;
mod handshake;
#[cfg(feature = "http-server")]
pub(crate) mod http;
mod modern;
mod seal;
mod session;
mod stdio;

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use futures_util::future::BoxFuture;
use mcp_ferrule_wire::Id;

pub use self::seal::SealKeys;
use crate::{AnyService, Context, Error, Json, Limits, Request, Service, meta, platform};

/// A [`Service`], with the settings for serving it.
#[derive(Clone)]
pub struct Endpoint {
    service: AnyService,
    limits: Limits,
    keys: Arc<SealKeys>,
    on_invalid_state: Option<Witness>,
    on_notification: Option<Arc<dyn Fn(Request) + Send + Sync>>,
}

type Witness = Arc<dyn Fn(Request, Context, Error) -> BoxFuture<'static, ()> + Send + Sync>;

impl Endpoint {
    /// Serves `service` with the default limits, and a key that lasts as long as this process.
    pub fn new(service: impl Service) -> Self {
        Endpoint {
            service: AnyService::new(service),
            limits: Limits::default(),
            keys: Arc::new(SealKeys::random()),
            on_invalid_state: None,
            on_notification: None,
        }
    }

    /// Sets the limits.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Endpoint { limits, ..self }
    }

    /// Sets the keys that seal `requestState`. Replicas need the same ones.
    #[must_use]
    pub fn seal_keys(self, keys: SealKeys) -> Self {
        Endpoint { keys: Arc::new(keys), ..self }
    }

    /// Runs `witness` before a call is refused for a `requestState` that was forged, moved or has expired. The service
    /// never sees such a call.
    #[must_use]
    pub fn on_invalid_state<F: Future<Output = ()> + Send + 'static>(
        self,
        witness: impl Fn(Request, Context, Error) -> F + Send + Sync + 'static,
    ) -> Self {
        Endpoint {
            on_invalid_state: Some(Arc::new(move |request, cx, error| Box::pin(witness(request, cx, error)))),
            ..self
        }
    }

    /// Gives `hear` each notification of a client that is not about a call or the handshake, such as
    /// `notifications/roots/list_changed`. It must not block.
    #[must_use]
    pub fn on_notification(self, hear: impl Fn(Request) + Send + Sync + 'static) -> Self {
        Endpoint { on_notification: Some(Arc::new(hear)), ..self }
    }

    /// Serves on stdin and stdout. When input ends, open calls are answered and this returns.
    ///
    /// On Unix, whatever else the process prints to stdout goes to stderr from here on.
    pub async fn serve_stdio(self) -> io::Result<()> {
        let (input, output) = platform::take_stdio()?;
        stdio::serve(self, Box::new(input), Box::new(output)).await
    }

    /// [`Endpoint::serve_stdio`] on any pair of blocking streams.
    pub async fn serve_streams(
        self,
        input: impl Read + Send + 'static,
        output: impl Write + Send + 'static,
    ) -> io::Result<()> {
        let output: Box<dyn Write + Send> = Box::new(output);
        stdio::serve(self, Box::new(input), Box::new(output)).await
    }
}

/// Takes the progress token out of a request. Whoever passes the request on chooses their own.
fn take_progress_token(request: &mut Request) -> Result<Option<Json>, Error> {
    match request.meta.remove(meta::PROGRESS_TOKEN).filter(|token| !token.is_null()) {
        Some(token) if Id::from_json(&token).is_none() => {
            Err(Error::invalid_params("`progressToken` must be a string or an integer"))
        }
        token => Ok(token),
    }
}
