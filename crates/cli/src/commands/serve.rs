//! `ferrule serve`

use clap::Args;
use mcp_ferrule::Endpoint;

use crate::{
    exit::{Exit, Failure, interrupted},
    sources::Sources,
};

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    sources: Sources,
}

impl Serve {
    pub async fn run(self) -> Result<(), Failure> {
        let opened = self.sources.open().await?;
        let served = tokio::select! {
            served = Endpoint::new(opened.service.clone()).serve_stdio() => served,
            () = interrupted() => Ok(()),
        };
        opened.close().await;
        served.map_err(|error| Exit::Unavailable.because(format!("Cannot use stdin and stdout: {error}")))
    }
}
