//! The baseline: an echo server on rmcp, with every setting turned to its fastest.
//!
//! `peer-rmcp [--http PORT] [--tools N] [--threads N] [--blocking-stdio] [--defaults]`
//!
//! The last three flags exist to measure what each choice is worth. `--defaults` keeps
//! rmcp's own HTTP settings (SSE replies, priming events, 60 s replay cache).

use std::{error::Error, sync::Arc, sync::OnceLock, time::Duration};

use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rmcp::{
    ServerHandler, ServiceExt,
    handler::server::{
        router::tool::{ToolRoute, ToolRouter},
        wrapper::Parameters,
    },
    model::{JsonObject, Tool},
    schemars, tool, tool_handler, tool_router,
    transport::{
        io::{stdio, stdio_pipes},
        streamable_http_server::{
            StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
        },
    },
};
use serde::Deserialize;

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Fallible<T> = Result<T, Box<dyn Error>>;

/// Built once: left alone, `#[tool_handler]` builds a router for every request.
static ROUTER: OnceLock<ToolRouter<Echo>> = OnceLock::new();

#[derive(Deserialize, schemars::JsonSchema)]
struct EchoArgs {
    message: String,
}

#[derive(Clone)]
struct Echo;

#[tool_router]
impl Echo {
    #[tool(description = "Return the message")]
    fn echo(&self, Parameters(args): Parameters<EchoArgs>) -> String {
        args.message
    }
}

#[tool_handler(router = ROUTER.get().expect("set in main"))]
impl ServerHandler for Echo {}

fn router(extra_tools: usize) -> Fallible<ToolRouter<Echo>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Extra {
        description: String,
        input_schema: JsonObject,
    }
    let mut router = Echo::tool_router();
    for n in 0..extra_tools {
        let extra: Extra = serde_json::from_str(include_str!("../../../crates/ferrule/examples/extra-tool.json"))?;
        let tool = Tool::new(format!("search_{n:03}"), extra.description, extra.input_schema);
        router.add_route(ToolRoute::new(tool, || String::from("no matches")));
    }
    Ok(router)
}

async fn serve_http(port: u16, defaults: bool) -> Fallible<()> {
    let mut config = StreamableHttpServerConfig::default();
    let mut sessions = LocalSessionManager::default();
    if !defaults {
        config = config.with_json_response(true).with_sse_retry(None).with_sse_keep_alive(None);
        sessions.session_config.sse_retry = None;
        sessions.session_config.completed_cache_ttl = Duration::ZERO;
    }
    let service = StreamableHttpService::new(|| Ok(Echo), Arc::new(sessions), config);
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let service = TowerToHyperService::new(service.clone());
        let http = hyper::server::conn::http1::Builder::new();
        tokio::spawn(http.serve_connection(TokioIo::new(socket), service));
    }
}

fn main() -> Fallible<()> {
    let args: Vec<String> = std::env::args().collect();
    let has = |flag: &str| args.iter().any(|arg| arg == flag);
    let number = |flag: &str| {
        let value = args.iter().skip_while(|arg| *arg != flag).nth(1);
        value.map(|text| text.parse::<u16>()).transpose()
    };
    let _ = ROUTER.set(router(number("--tools")?.unwrap_or(0).into())?);
    let runtime = match number("--threads")? {
        None => tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        Some(n) => tokio::runtime::Builder::new_multi_thread().worker_threads(n.into()).enable_all().build()?,
    };
    runtime.block_on(async {
        if let Some(port) = number("--http")? {
            return serve_http(port, has("--defaults")).await;
        }
        let running =
            if has("--blocking-stdio") { Echo.serve(stdio()).await? } else { Echo.serve(stdio_pipes()).await? };
        running.waiting().await?;
        Ok(())
    })
}
