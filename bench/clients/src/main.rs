//! Times a client library: `clients ferrule|rmcp stdio|http IN_FLIGHT SERVER`. It prints its own CPU time a call.

use std::{
    error::Error,
    net::{TcpListener, TcpStream},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use rmcp::{
    model::{CallToolRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt},
    transport::{StreamableHttpClientTransport, TokioChildProcess},
};
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Calls `echo` from `in_flight` tasks for `time`, checking each reply, and returns the number of calls.
async fn drive<F>(in_flight: usize, time: Duration, echo: impl Fn(String) -> F + Clone + Send + 'static) -> u64
where
    F: Future<Output = String> + Send,
{
    let deadline = Instant::now() + time;
    let tasks = std::iter::repeat_n(echo, in_flight).map(|echo| {
        tokio::spawn(async move {
            let mut calls = 0;
            while Instant::now() < deadline {
                let message = format!("hello from call {calls}");
                assert_eq!(echo(message.clone()).await, message);
                calls += 1;
            }
            calls
        })
    });
    join_all(tasks).await.into_iter().map(|calls| calls.expect("every reply was right")).sum()
}

async fn measure<F: Future<Output = String> + Send>(
    in_flight: usize,
    echo: impl Fn(String) -> F + Clone + Send + 'static,
) {
    let cpu_us = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default().as_secs_f64() * 1e6;
    drive(in_flight, Duration::from_millis(300), echo.clone()).await;
    let before = cpu_us();
    let calls = drive(in_flight, Duration::from_secs(2), echo).await;
    println!("{}", json!({"ok": true, "cpu_us": (cpu_us() - before) / calls as f64}));
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, library, transport, in_flight, server] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: clients ferrule|rmcp stdio|http IN_FLIGHT SERVER".into());
    };
    let (in_flight, address) = (in_flight.parse()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string());
    let (url, mut command) =
        ((transport == "http").then(|| format!("http://{address}/mcp")), tokio::process::Command::new(server));
    let daemon = url.as_ref().map(|_| command.args(["--http", &address]).kill_on_drop(true).spawn()).transpose()?;
    for _ in (0..500).take_while(|_| daemon.is_some() && TcpStream::connect(&address).is_err()) {
        std::thread::sleep(Duration::from_millis(10));
    }
    if library == "ferrule" {
        use mcp_ferrule::{Client, Command};
        let client = &*Box::leak(Box::new(
            url.map_or_else(|| Client::stdio(Command::new(server)), Client::http).connect().await?,
        ));
        measure(in_flight, move |message| async move {
            client.call("echo", json!({"message": message})).await.unwrap().text()
        })
        .await;
        return Ok(());
    }
    #[allow(deprecated, reason = "no TLS is spoken, but reqwest wants a provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let modern = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let client = &*Box::leak(Box::new(match url {
        Some(url) => ().serve_with_lifecycle(StreamableHttpClientTransport::from_uri(url), modern).await?,
        None => ().serve_with_lifecycle(TokioChildProcess::new(command)?, modern).await?,
    }));
    measure(in_flight, move |message| async move {
        let call = CallToolRequestParams::new("echo")
            .with_arguments([("message".into(), message.into())].into_iter().collect());
        client.call_tool(call).await.unwrap().content[0].as_text().unwrap().text.clone()
    })
    .await;
    Ok(())
}
