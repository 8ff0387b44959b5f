//! `ferrule serve`

mod http;
mod metrics;

use std::time::Duration;

use clap::Args;
use futures_util::FutureExt;
use mcp_ferrule::{Endpoint, Limits, Service};
use mcp_ferrule_gateway::{Audit, Mode};
use mcp_ferrule_store::Decision;

use crate::{
    exit::{Exit, Failure, interrupted},
    settings::{AuthFlags, Flags, RuleFlags},
    sources::Sources,
};

/// A person may come back to a question days later. The guard then asks anew, which it could not after an error.
const ANSWER_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Args)]
pub struct Serve {
    /// Serve Streamable HTTP at /mcp on this address or port, instead of stdio
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Turn the guard off: keep only the audit record, and leave timeouts to the client
    #[arg(long, conflicts_with_all = ["allow", "deny"])]
    transparent: bool,
    #[command(flatten)]
    auth: AuthFlags,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    pub sources: Flags,
}

/// An endpoint that records the calls which it refuses by itself.
pub fn guarded_endpoint(service: impl Service, audit: &Audit) -> Endpoint {
    let (audit, mut limits) = (audit.clone(), Limits::default());
    limits.answer_time = ANSWER_TIME;
    Endpoint::new(service).limits(limits).on_invalid_state(move |request, cx, error| {
        let audit = audit.clone();
        async move { audit.record_refusal(&request, &cx, (Decision::InvalidState, "Ferrule"), error).await }
    })
}

pub async fn serve_stdio(endpoint: Endpoint) -> Result<(), Failure> {
    tokio::select! {
        served = endpoint.serve_stdio() => served.map_err(|why| Exit::Unavailable.because(format!("Cannot use stdin and stdout: {why}"))),
        () = interrupted() => Ok(()),
    }
}

impl Serve {
    pub async fn run(self) -> Result<(), Failure> {
        let mut flags = self.sources.with(&self.rules);
        (flags.auth, flags.has_many_clients) = (self.auth.clone(), self.http.is_some());
        let mode = if self.transparent { Mode::Transparent } else { Mode::Guarded };
        let mut sources = tokio::select! {
            opened = Sources::open(&flags, mode) => opened?,
            () = interrupted() => return Ok(()),
        };
        let served = self.serve(&mut sources).await;
        sources.close().await;
        served
    }

    async fn serve(&self, sources: &mut Sources) -> Result<(), Failure> {
        let endpoint = guarded_endpoint(sources.service.clone(), &sources.audit);
        let serving = match &self.http {
            Some(address) => http::listen(address, endpoint, sources).await?.map(Ok).left_future(),
            None => serve_stdio(endpoint).right_future(),
        };
        tokio::select! {
            served = serving => served,
            never = sources.maintain() => match never {},
        }
    }
}
