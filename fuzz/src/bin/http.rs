//! The input is a verb, headers, a blank line and a body. A tool runs only if the headers allow it and tell the truth.
#![no_main]

#[allow(dead_code)]
#[path = "../../../crates/ferrule/src/mirror.rs"]
mod mirror;

use std::{
    sync::{LazyLock, Mutex},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use ferrule_fuzz::json_text;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use mcp_ferrule::{
    AnyService, Endpoint, Error, HttpOptions, HttpService, Json, Server, ToolDef, code, excerpt, meta, schemars,
};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tower_service::Service;

const SESSION: &str = "mcp-session-id";

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().start_paused(true).build().unwrap());
/// The arguments that the tool has run with.
static CALLS: Mutex<Vec<Value>> = Mutex::new(Vec::new());
static SERVER: LazyLock<AnyService> = LazyLock::new(|| {
    let run = |_, Arguments { a, c }| async move {
        CALLS.lock().unwrap().push(json!({"a": a, "c": c}));
        "done"
    };
    AnyService::new(Server::new("fuzz", "1").tool(ToolDef::new("t", run)))
});

/// The most lenient kind: other members are ignored, and nothing is validated.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Arguments {
    #[schemars(extend("x-mcp-header" = "A"))]
    a: Option<String>,
    #[schemars(extend("x-mcp-header" = "C"))]
    c: Option<i64>,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(request) = request(input) else { return };
    let (headers, verb) = (request.headers().clone(), request.method().clone());
    let sent: Value = json_text(request.body()).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    check_round_trip(&sent["schema"], &Json::of(&sent["params"]["arguments"]));
    let response = RUNTIME.block_on(exchange(request));
    assert!(!response.status().is_server_error());
    if response.headers().get("content-type").is_some_and(|kind| kind == "application/json") {
        assert!(json_text(response.body()).is_some());
    }
    for arguments in CALLS.lock().unwrap().drain(..) {
        assert_eq!(verb, "POST");
        check_gate(&headers);
        if !headers.contains_key(SESSION) || !sent["params"]["_meta"][meta::VERSION].is_null() {
            check_mirrors(&headers, &arguments);
        }
    }
});

fn request(input: &[u8]) -> Option<Request<Bytes>> {
    let (head, body) = input.split_at(input.windows(2).position(|pair| pair == b"\n\n")?);
    let mut lines = head.split(|byte| *byte == b'\n');
    let mut request = Request::builder().method(lines.next()?);
    for line in lines {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        request = request.header(name, value[1..].trim_ascii());
    }
    request.body(Bytes::copy_from_slice(&body[2..])).ok()
}

/// An empty session id stands for that of a session which is open.
async fn exchange(mut request: Request<Bytes>) -> Response<Bytes> {
    let mut service = Endpoint::new(SERVER.clone()).http(HttpOptions::default());
    if let Some(id) = request.headers_mut().get_mut(SESSION).filter(|id| id.is_empty()) {
        let client = json!({"name": "fuzz", "version": "1"});
        let params = json!({"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": client});
        let body = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        let opening = Request::post("/").header("host", "localhost").header("content-type", "application/json");
        *id = send(&mut service, opening.body(body.to_string().into()).unwrap()).await.headers()[SESSION].clone();
    }
    send(&mut service, request).await
}

async fn send(service: &mut HttpService, request: Request<Bytes>) -> Response<Bytes> {
    // The clock is paused, so waiting costs nothing. Only a stream may stay open.
    let patience = Duration::from_secs(1);
    let response = tokio::time::timeout(patience, service.call(request.map(Full::new))).await;
    let (head, body) = response.unwrap().unwrap().into_parts();
    let body = tokio::time::timeout(patience, body.collect()).await;
    Response::from_parts(head, body.map(|body| body.unwrap().to_bytes()).unwrap_or_default())
}

fn check_gate(headers: &HeaderMap) {
    assert!(headers["content-type"].as_bytes().to_ascii_lowercase().starts_with(b"application/json"));
    let origins = headers.get_all("origin").iter().map(|origin| origin.to_str().unwrap().split_once("://").unwrap().1);
    for place in origins.chain([headers["host"].to_str().unwrap()]) {
        // What a browser cannot send is of no use to a web page.
        let Ok(url) = reqwest::Url::parse(&format!("http://{place}")) else { continue };
        let host = url.host_str().unwrap();
        let is_local_address = host.parse().is_ok_and(|ip: std::net::Ipv4Addr| ip.is_loopback());
        assert!(is_local_address || host == "localhost" || host == "[::1]" || place.contains('\\'), "{place}");
    }
}

fn check_mirrors(headers: &HeaderMap, arguments: &Value) {
    let only = |name| {
        assert!(headers.get_all(name).iter().count() <= 1);
        let value = headers.get(name)?.to_str().unwrap();
        let encoded = value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?="));
        Some(encoded.map_or(value.into(), |text| String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap()))
    };
    assert_eq!(only("mcp-protocol-version").unwrap(), "2026-07-28");
    assert_eq!(only("mcp-method").unwrap(), "tools/call");
    assert_eq!(only("mcp-name").unwrap(), "t");
    assert_eq!(only("mcp-param-a").as_deref(), arguments["a"].as_str());
    assert_eq!(only("mcp-param-c").map(|text| text.parse().unwrap()), arguments["c"].as_f64());
}

/// Whatever the schema, the headers that our client sends are valid, and our server agrees with them.
fn check_round_trip(schema: &Value, arguments: &Json) {
    let Ok(mirrors) = mirror::Mirrors::of(schema) else { return };
    let headers = mirrors.headers(arguments);
    for (name, value) in &headers {
        assert!(HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok() && value.trim() == value);
    }
    mirrors.check(arguments, &Context { param_headers: Some(headers) }).unwrap();
}

/// All that `mirror` needs of a call.
struct Context {
    param_headers: Option<Vec<(String, String)>>,
}

impl Context {
    fn info(&self) -> &Self {
        self
    }
}
