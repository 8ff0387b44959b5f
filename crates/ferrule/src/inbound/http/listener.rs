//! Accepts connections, for programs that have no HTTP server of their own.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use http::{StatusCode, request::Parts};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{
    HttpService, METADATA_PATH,
    response::{Refusal, Response},
};

/// Room for what the process has open besides connections.
const OTHER_DESCRIPTORS: usize = 4096;

impl HttpService {
    /// Serves at `/mcp` until `shutdown` completes, then lets open calls finish. It raises the process's soft limit on open
    /// files to suit [`HttpOptions::connections`](super::HttpOptions::connections).
    pub async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        self.serve_with_pages(listener, |_| std::future::ready(None), shutdown).await;
    }

    /// [`HttpService::serve`], where `pages` may answer a request for any other path, such as a health check. Anyone can
    /// reach them; see [`HttpService::admit`].
    pub async fn serve_with_pages<F: Future<Output = Option<Response>> + Send + 'static>(
        self,
        listener: TcpListener,
        pages: impl Fn(Parts) -> F + Send + Sync + 'static,
        shutdown: impl Future<Output = ()>,
    ) {
        let pages = Arc::new(pages);
        let options = &self.0.gate.options;
        crate::platform::allow_descriptors(options.connections.saturating_add(OTHER_DESCRIPTORS));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(options.read_time);
        let (places, graceful) = (Arc::new(Semaphore::new(options.connections)), GracefulShutdown::new());
        let mut shutdown = pin!(shutdown);
        loop {
            let accept = async { (places.clone().acquire_owned().await, listener.accept().await) };
            let (place, socket) = tokio::select! {
                () = &mut shutdown => break,
                (place, accepted) = accept => match accepted {
                    Ok((socket, _)) => (place, socket),
                    Err(error) => {
                        // Usually we are out of descriptors, until a connection ends.
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(100)).await;
                        continue;
                    }
                },
            };
            let _ = socket.set_nodelay(true);
            let (service, pages) = (self.clone(), pages.clone());
            let connection = http.serve_connection(
                TokioIo::new(socket),
                service_fn(move |request| service.clone().route(request, pages.clone())),
            );
            let connection = graceful.watch(connection);
            tokio::spawn(async move { (connection.await, place) });
        }
        drop(listener);
        self.shut_down();
        let drained = async {
            graceful.shutdown().await;
            while self.0.sessions.has_open_calls() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        if timeout(self.0.endpoint.limits.drain_time, drained).await.is_err() {
            tracing::warn!("gave up on the calls that were still open at shutdown");
        }
    }

    async fn route<F: Future<Output = Option<Response>>>(
        self,
        request: http::Request<Incoming>,
        pages: Arc<impl Fn(Parts) -> F>,
    ) -> Result<Response, Infallible> {
        let path = request.uri().path();
        if matches!(path, "/mcp" | "/mcp/") || (path.starts_with(METADATA_PATH) && self.0.gate.options.needs_token()) {
            return Ok(self.respond(request).await);
        }
        let page = Box::pin(pages(request.into_parts().0)).await;
        Ok(page.unwrap_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "The MCP endpoint is at /mcp").into_response()))
    }
}
