//! Streamable HTTP, beyond what the conformance suite covers.

use std::{process::Command as Process, sync::Arc, time::Duration};

use axum::{http::HeaderMap, response::Redirect, routing::post};
use mcp_ferrule::{
    Change, Endpoint, ErrorKind, HttpOptions, Limits, Remote, Revision, http_client,
    model::Subscription,
    prelude::*,
    reqwest::{RequestBuilder, Response},
};
use serde_json::Value;
use testkit::{assert_has, modern};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, oneshot},
    task::JoinHandle,
};

struct Gates {
    go: Semaphore,
    ended: Semaphore,
}

/// Reports progress, then waits to be let through.
#[tool]
async fn gated(cx: Context, gates: State<Arc<Gates>>) -> &'static str {
    struct Ended(State<Arc<Gates>>);
    impl Drop for Ended {
        fn drop(&mut self) {
            self.0.ended.add_permits(1);
        }
    }
    let _ended = Ended(gates.clone());
    cx.progress(1.0, None);
    gates.go.acquire().await.unwrap().forget();
    cx.progress(2.0, None);
    "through"
}

#[tool]
async fn route(#[arg(header = "Region")] region: String) -> String {
    region
}

struct Site {
    url: String,
    server: Server,
    gates: Arc<Gates>,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<()>,
}

async fn site(change: impl FnOnce(&mut HttpOptions, &mut Limits)) -> Site {
    let gates = Arc::new(Gates { go: Semaphore::new(0), ended: Semaphore::new(0) });
    let server = crate::questions::server().state(gates.clone()).tool(gated).tool(route);
    let (mut options, mut limits) = Default::default();
    change(&mut options, &mut limits);
    let (listener, (stop, stopped)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), oneshot::channel());
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let service = Endpoint::new(server.clone()).limits(limits).http(options);
    Site {
        url,
        server,
        gates,
        stop,
        serving: tokio::spawn(service.serve(listener, async { stopped.await.unwrap_or(()) })),
    }
}

impl Site {
    fn post(&self, message: Value) -> RequestBuilder {
        http_client()
            .build()
            .unwrap()
            .post(&self.url)
            .header("content-type", "application/json")
            .body(message.to_string())
    }

    async fn initialize(&self) -> Response {
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
        self.post(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})).send().await.unwrap()
    }

    async fn session(&self) -> HeaderMap {
        self.initialize()
            .await
            .headers()
            .iter()
            .filter(|(name, _)| *name == "mcp-session-id")
            .map(|(name, id)| (name.clone(), id.clone()))
            .collect()
    }

    async fn ping(&self, session: &HeaderMap) -> u16 {
        self.post(json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}))
            .headers(session.clone())
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    }

    /// Calls `gated` in a session, and reads its stream up to the first report.
    async fn start_gated(&self, session: &HeaderMap) -> (Response, String) {
        let call = json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "gated", "_meta": {"progressToken": 1}}});
        let (mut response, mut text) = (self.post(call).headers(session.clone()).send().await.unwrap(), String::new());
        while !text.contains("progress") {
            text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
        (response, text)
    }
}

#[tokio::test]
async fn our_client_asks_listens_and_cancels_in_every_revision() {
    let site = site(|_, _| {}).await;
    let catalog = site.server.catalog();
    for revision in Revision::ALL {
        let client =
            Client::http(&site.url).revision(revision).on_elicit(crate::questions::agree).connect().await.unwrap();
        assert_has!(client.call("delete", json!({"name": "a"})).await.unwrap().text(), "Deleted a (old)");
        assert_eq!(client.call("route", json!({"region": " 东\n"})).await.unwrap().text(), " 东\n");

        let mut listener =
            client.listen(Subscription { tools: true, ..Subscription::resource("a://b") }).await.unwrap();
        catalog.add_tool(route);
        assert_eq!(listener.next().await.unwrap(), Some(Change::Tools), "{revision}");
        catalog.resource_updated("a://b");
        assert_eq!(listener.next().await.unwrap(), Some(Change::Resource("a://b".into())));

        assert_eq!(
            client.call("gated", ()).timeout(Duration::from_millis(300)).await.unwrap_err().kind(),
            ErrorKind::Timeout
        );
        site.gates.ended.acquire().await.unwrap().forget();
        client.close().await;
    }
}

#[tokio::test]
async fn a_repeated_key_does_not_excuse_a_mirrored_argument_from_its_header() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Place {
        #[schemars(extend("x-mcp-header" = "Region"))]
        region: Option<String>,
    }
    let site = site(|_, _| {}).await;
    let locate = |_, place: Place| async { place.region.unwrap_or("nowhere".into()) };
    site.server.catalog().add_tool(mcp_ferrule::ToolDef::new("locate", locate));
    for (arguments, answer) in [(r#"{"a":1}"#, "nowhere"), (r#"{"region":"north","a":1,"a":2}"#, "repeats a key")] {
        let call = modern(1, "tools/call", json!({"name": "locate", "arguments": "?"}));
        let request = site.post(Value::Null).body(call.to_string().replace(r#""?""#, arguments));
        let request = request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", "tools/call");
        assert_has!(request.header("mcp-name", "locate").send().await.unwrap().text().await.unwrap(), answer);
    }
}

#[tokio::test]
async fn a_broken_stream_resumes_where_it_was() {
    let site = site(|_, _| {}).await;
    let session = site.session().await;
    let (response, text) = site.start_gated(&session).await;
    drop(response);
    let last = text.lines().rev().find_map(|line| line.strip_prefix("id: ")).unwrap();
    site.gates.go.add_permits(1);
    let resume = async |session: &HeaderMap| {
        http_client()
            .build()
            .unwrap()
            .get(&site.url)
            .headers(session.clone())
            .header("last-event-id", last)
            .send()
            .await
            .unwrap()
    };
    let rest = resume(&session).await.text().await.unwrap();
    assert_has!(rest, r#""progress":2.0"#, "through");
    assert!(!rest.contains(r#""progress":1.0"#));
    assert_eq!(resume(&site.session().await).await.status(), 400, "another session cannot read it");
}

#[tokio::test]
async fn sessions_are_capped_and_expire_unless_busy() {
    let site = site(|options, _| (options.sessions, options.session_idle_time) = (2, Duration::from_secs(1))).await;
    let (busy, idle) = (site.session().await, site.session().await);
    let _call = site.start_gated(&busy).await;
    assert_eq!(site.initialize().await.status(), 503);
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!((site.ping(&busy).await, site.ping(&idle).await), (200, 404));
    http_client().build().unwrap().delete(&site.url).headers(busy.clone()).send().await.unwrap();
    site.gates.ended.acquire().await.unwrap().forget();
    assert_eq!(site.ping(&busy).await, 404);
}

#[tokio::test]
async fn requests_are_bounded_in_place_size_and_time() {
    let site = site(|options, limits| {
        (options.read_time, limits.message_bytes) = (Duration::from_millis(300), 1000);
        options.origins = vec!["https://app.example".into()];
    })
    .await;
    let list = |padding| {
        let request = site.post(modern(1, "tools/list", json!({"padding": "x".repeat(padding)})));
        request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", "tools/list")
    };
    for (name, value, status) in [
        ("origin", "https://app.example", 200),
        ("origin", "http://localhost.evil.example", 403),
        ("origin", "null", 403),
        ("host", "evil.example", 403),
        ("host", "[::1]:80", 200),
        ("accept", "text/html", 406),
        ("mcp-method", "tools/list", 400),
    ] {
        assert_eq!(list(0).header(name, value).send().await.unwrap().status(), status, "{name}: {value}");
    }
    assert_eq!(list(1000).send().await.unwrap().status(), 413);

    let head = "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n";
    let endless =
        format!("{head}transfer-encoding: chunked\r\n\r\n{}", format!("200\r\n{}\r\n", " ".repeat(512)).repeat(3));
    let form = "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: text/plain\r\n\r\n";
    for (sent, answer) in
        [(head, ""), (&format!("{head}content-length: 9\r\n\r\n{{"), "408"), (&endless, "413"), (form, "415")]
    {
        let (mut socket, mut received) =
            (TcpStream::connect(site.url.split('/').nth(2).unwrap()).await.unwrap(), String::new());
        socket.write_all(sent.as_bytes()).await.unwrap();
        tokio::time::timeout(testkit::PATIENCE, socket.read_to_string(&mut received)).await.unwrap().unwrap();
        assert_has!(received, answer);
    }
}

#[tokio::test]
async fn shutdown_ends_subscriptions_and_lets_calls_finish() {
    let site = site(|_, _| {}).await;
    let mut listener = Client::http(&site.url).connect().await.unwrap().listen(Subscription::lists()).await.unwrap();
    let (response, _) = site.start_gated(&site.session().await).await;
    site.stop.send(()).unwrap();
    assert_eq!(listener.next().await.unwrap(), None);
    assert!(!site.serving.is_finished());
    site.gates.go.add_permits(1);
    assert_has!(response.text().await.unwrap(), "through");
    site.serving.await.unwrap();
}

async fn serve_app(app: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    origin
}

#[tokio::test]
async fn headers_follow_redirects_only_within_the_origin() {
    let (sender, mut visits) = tokio::sync::mpsc::unbounded_channel();
    let elsewhere = serve_app(axum::Router::new().fallback(async move || sender.send(()).unwrap())).await;
    let app = axum::Router::new()
        .route_service("/mcp", Endpoint::new(crate::questions::server()).http(HttpOptions::default()))
        .route("/near", post(async || Redirect::temporary("/mcp")))
        .route("/far", post(async move || Redirect::temporary(&elsewhere)));
    let origin = serve_app(app).await;
    let connect = async |path| {
        Client::http(Remote::new(format!("{origin}{path}")).header("x-api-key", "a-long-secret")).connect().await
    };
    assert_eq!(connect("/near").await.unwrap().tools().await.unwrap().len(), 2);
    assert_has!(connect("/far").await.err().unwrap(), "another origin");
    assert!(visits.try_recv().is_err());
    let error = connect("/nothing?key=a-long-secret").await.err().unwrap();
    assert!(
        error.kind() == ErrorKind::Connection && error.message().contains("404") && !error.message().contains("secret")
    );
}

#[tokio::test]
async fn an_error_never_repeats_a_header() {
    let error = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-1,"message":"bad a/long/secret","data":[{"key":"a\/long\/secret"}]}}"#;
    for (status, body) in [(403, error), (200, error), (500, "bad a/long/secret")] {
        let status = axum::http::StatusCode::from_u16(status).unwrap();
        let origin = serve_app(axum::Router::new().route("/", post(async move || (status, body)))).await;
        let remote = Remote::new(origin).header("cookie", "key=a/long/secret; theme=dark");
        let error = Client::http(remote).connect().await.err().unwrap().to_json();
        assert!(error.text().contains("bad [redacted]") && !error.text().contains("secret"), "{status}: {error}");
    }
}

/// Proxy settings and roots come from the environment, so these go through a client in a process of its own.
#[tokio::test(flavor = "multi_thread")]
async fn proxy_settings_and_the_system_s_roots_are_honoured() {
    let client = |url: &str, variable: &str, value: &str| {
        Process::new(testkit::example("conformance_client")).arg(url).env_clear().env(variable, value).output().unwrap()
    };
    let mut options = HttpOptions::default();
    options.hosts = vec!["behind-the-proxy.invalid".into()];
    let proxy =
        serve_app(axum::Router::new().route_service("/mcp", Endpoint::new(Server::new("far", "1")).http(options)))
            .await;
    assert!(client("http://behind-the-proxy.invalid/mcp", "HTTP_PROXY", &proxy).status.success());

    let dir = tempfile::tempdir().unwrap();
    let (trusted, other) = (
        testkit::certificate(&dir.path().join("a"), "localhost"),
        testkit::certificate(&dir.path().join("b"), "localhost"),
    );
    let mut command = Process::new(testkit::node());
    let tls = testkit::Daemon::start(command.args([
        &testkit::peer("server.mjs"),
        "{port}",
        &trusted.certificate,
        &trusted.key,
    ]));
    let url = format!("https://localhost:{}/mcp", tls.port);
    assert!(client(&url, "SSL_CERT_FILE", &trusted.authority).status.success());
    assert_has!(String::from_utf8_lossy(&client(&url, "SSL_CERT_FILE", &other.authority).stderr), "certificate");
}
