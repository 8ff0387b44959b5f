//! `ferrule serve`

use clap::Args;
use mcp_ferrule::{Endpoint, HttpOptions};
use mcp_ferrule_gateway::Mode;
use tokio::net::{TcpListener, lookup_host};

use crate::{
    exit::{Exit, Failure, interrupted},
    settings::{Flags, RuleFlags},
    sources::Sources,
};

#[derive(Args)]
pub struct Serve {
    /// Serve Streamable HTTP at /mcp on this loopback address or port, instead of stdio
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Turn the guard off: keep only the audit record, and leave timeouts to the client
    #[arg(long, conflicts_with_all = ["allow", "deny"])]
    transparent: bool,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    sources: Flags,
}

async fn listen(address: &str) -> Result<TcpListener, Failure> {
    let address =
        address.trim_start_matches(':').parse::<u16>().map_or(address.to_owned(), |port| format!("127.0.0.1:{port}"));
    let invalid = |why| Exit::Usage.because(format!("--http {address}: {why}; write it as 127.0.0.1:8080"));
    let mut found: Vec<_> = lookup_host(&address).await.map_err(invalid)?.collect();
    if !found.iter().all(|address| address.ip().is_loopback()) {
        return Err(Exit::Usage.because(format!(
            "--http {address} would let anyone on the network in; use a loopback address such as 127.0.0.1"
        )));
    }
    found.sort_by_key(std::net::SocketAddr::is_ipv6);
    TcpListener::bind(&found[..])
        .await
        .map_err(|why| Exit::Unavailable.because(format!("Cannot listen on {address}: {why}")))
}

impl Serve {
    pub async fn run(self) -> Result<(), Failure> {
        let flags = self.sources.with(&self.rules);
        let mode = if self.transparent { Mode::Transparent } else { Mode::Guarded };
        let mut sources = tokio::select! {
            opened = Sources::open(&flags, mode, self.http.is_some()) => opened?,
            () = interrupted() => return Ok(()),
        };
        let audit = sources.audit.clone();
        let endpoint = Endpoint::new(sources.service.clone())
            .on_invalid_state(move |request, cx, error| audit.clone().record_invalid_state(request, cx, error));
        let served = tokio::select! {
            served = self.serve(endpoint) => served,
            never = sources.maintain() => match never {},
        };
        sources.close().await;
        served
    }

    async fn serve(&self, endpoint: Endpoint) -> Result<(), Failure> {
        let Some(address) = &self.http else {
            return tokio::select! {
                served = endpoint.serve_stdio() => served.map_err(|why| Exit::Unavailable.because(format!("Cannot use stdin and stdout: {why}"))),
                () = interrupted() => Ok(()),
            };
        };
        let listener = listen(address).await?;
        listener.local_addr().iter().for_each(|address| tracing::info!("serving at http://{address}/mcp"));
        let twice_interrupted = async {
            interrupted().await;
            interrupted().await;
        };
        tokio::select! {
            () = endpoint.http(HttpOptions::default()).serve(listener, interrupted()) => {}
            () = twice_interrupted => {}
        }
        Ok(())
    }
}
