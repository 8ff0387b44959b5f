//! The endpoint over HTTP, with the pages beside it: health, readiness and metrics.

use std::{net::SocketAddr, sync::Arc};

use axum::http::{Response, StatusCode, header, request::Parts};
use mcp_ferrule::{Auth, Endpoint, Error, HttpBody, HttpOptions, HttpService, SealKeys};
use mcp_ferrule_gateway::Gateway;
use mcp_ferrule_store::Store;
use parking_lot::Mutex;
use tokio::net::{TcpListener, lookup_host};
use url::Url;

use super::metrics::{self, Metrics};
use crate::{
    exit::{Exit, Failure, interrupted, usage},
    sources::Sources,
};

/// Binds `address`, and gives the URL of the endpoint there.
async fn bind(address: &str, has_auth: bool) -> Result<(TcpListener, String), Failure> {
    let address =
        address.trim_start_matches(':').parse::<u16>().map_or(address.to_owned(), |port| format!("127.0.0.1:{port}"));
    let invalid = |why| usage(format!("--http {address}: {why}; write it as 127.0.0.1:8080"));
    let mut found: Vec<_> = lookup_host(&address).await.map_err(invalid)?.collect();
    if !has_auth && !found.iter().all(|address| address.ip().is_loopback()) {
        return Err(usage(format!(
            "--http {address} would let anyone on the network in; add --issuer or --token-env, or use a loopback address \
             such as 127.0.0.1"
        )));
    }
    found.sort_by_key(SocketAddr::is_ipv6);
    let cannot = |why| Exit::Unavailable.because(format!("Cannot listen on {address}: {why}"));
    let listener = TcpListener::bind(&found[..]).await.map_err(cannot)?;
    let (host, port) = (address.rsplit_once(':').unwrap_or_default().0, listener.local_addr().map_err(cannot)?.port());
    Ok((listener, format!("http://{host}:{port}/mcp")))
}

/// A bare origin stands for the endpoint there.
fn public_endpoint(url: &str) -> Result<Url, Failure> {
    let mut url = Url::parse(url).map_err(|why| usage(format!("--public-url: {why}; write it as https://HOST/mcp")))?;
    if url.path() == "/" {
        url.set_path("/mcp");
    }
    Ok(url)
}

/// Starts listening. The future serves until a signal and lets open calls finish, unless a second signal comes.
pub(super) async fn listen(
    address: &str,
    mut endpoint: Endpoint,
    sources: &mut Sources,
) -> Result<impl Future<Output = ()> + use<>, Failure> {
    if sources.store.is_shared() {
        let secret = sources.store.secret("request state").await.map_err(|why| Exit::Unavailable.because(why))?;
        endpoint = endpoint.seal_keys(SealKeys::new(secret)?);
    }
    let (listener, own_url) = bind(address, sources.settings.auth.is_on()).await?;
    let public = sources.settings.auth.public_url.as_deref().map(public_endpoint).transpose()?;
    let mut options = HttpOptions::default();
    options.origins.extend(public.iter().map(|url| url.origin().ascii_serialization()));
    options.auth = sources.start_auth(public.as_ref().map_or(&own_url, Url::as_str)).map_err(usage)?;
    if sources.settings.auth.issuer.is_some()
        && public.is_none()
        && listener.local_addr().is_ok_and(|it| it.ip().is_unspecified())
    {
        tracing::warn!("Tokens must be for the audience {own_url}, which no client will ask for; set --public-url");
    }
    let (auth, store, gateway) = (options.auth.clone(), sources.store.clone(), sources.gateway.clone());
    // The issuer's keys are wanted before the first call is. A failure is logged, and tried again.
    auth.clone().map(|auth| tokio::spawn(async move { auth.check().await }));
    let service = endpoint.http(options);
    let pages = Arc::new(Pages {
        service: service.clone(),
        auth,
        metrics: Metrics::new(store.clone()),
        store,
        gateway,
        last_trouble: Mutex::default(),
    });
    tracing::info!("serving at {own_url}");
    Ok(async move {
        let twice_interrupted = async {
            interrupted().await;
            interrupted().await;
        };
        tokio::select! {
            () = service.serve_with_pages(listener, move |head| pages.clone().answer(head), interrupted()) => {}
            () = twice_interrupted => {}
        }
    })
}

struct Pages {
    service: HttpService,
    auth: Option<Auth>,
    store: Store,
    gateway: Gateway,
    metrics: Metrics,
    last_trouble: Mutex<Option<Error>>,
}

fn page(status: StatusCode, media_type: &'static str, text: String) -> Response<HttpBody> {
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, media_type);
    response.header(header::CACHE_CONTROL, "no-store").body(text.into()).expect("the headers are valid")
}

impl Pages {
    /// The cause goes to the log, once, as it is not for whoever asks.
    fn unavailable(&self, what: &str, error: Error) -> Response<HttpBody> {
        if self.last_trouble.lock().replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!("Not ready. {error}");
        }
        page(StatusCode::SERVICE_UNAVAILABLE, "text/plain", format!("{what} cannot be used; the log says why\n"))
    }

    async fn answer(self: Arc<Self>, head: Parts) -> Option<Response<HttpBody>> {
        let fine = |()| page(StatusCode::OK, "text/plain", "ok\n".into());
        let answer = match head.uri.path() {
            "/healthz" => Ok(fine(())),
            "/readyz" => self.check().await.map(fine),
            "/metrics" => self.measure(&head).await,
            _ => return None,
        };
        Some(answer.unwrap_or_else(|refusal| refusal))
    }

    async fn check(&self) -> Result<(), Response<HttpBody>> {
        self.store.check().await.map_err(|error| self.unavailable("The store", error))?;
        self.auth.clone().unwrap_or_default().check().await.map_err(|error| self.unavailable("The issuer", error))?;
        *self.last_trouble.lock() = None;
        Ok(())
    }

    async fn measure(&self, head: &Parts) -> Result<Response<HttpBody>, Response<HttpBody>> {
        let caller = self.service.admit(head).await?;
        let only = caller.subject().filter(|_| !self.gateway.shows_all_metrics(&caller));
        let text = self.metrics.render(only).await.map_err(|error| self.unavailable("The store", error))?;
        Ok(page(StatusCode::OK, metrics::MEDIA_TYPE, text))
    }
}
