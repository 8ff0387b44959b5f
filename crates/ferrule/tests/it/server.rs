//! Handlers, schemas and lists, in process.

use std::{sync::Arc, time::Duration};

use mcp_ferrule::{
    Change, ErrorKind, Json, ToolDef, code,
    model::{CompletionQuery, Reference, Subscription},
    prelude::*,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use testkit::assert_has;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unit {
    Celsius,
    Kelvin,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Forecast {
    summary: String,
}

/// Look the weather up
/// for a city.
#[tool(read_only)]
fn forecast(
    /// Its name
    city: String,
    #[arg(default = 3, min = 1, max = 7)] days: u32,
    unit: Option<Unit>,
) -> Structured<Forecast> {
    Structured(Forecast { summary: format!("{city} {days} {unit:?}") })
}

#[tool]
async fn add(a: i128, b: i128) -> i128 {
    a + b
}

#[tool]
async fn primes() -> Structured<Vec<u8>> {
    Structured(vec![2, 3])
}

#[tool(destructive)]
async fn fail() -> ToolResult<()> {
    "x".parse::<u8>()?;
    Ok(())
}

#[tool]
fn explode() {
    panic!("hunter2");
}

#[tool]
async fn count(cx: Context, limit: State<u32>) -> u32 {
    for step in 1..=*limit {
        cx.progress(step.into(), f64::from(*limit));
        cx.log(if step == 1 { LogLevel::Debug } else { LogLevel::Warning }, step);
    }
    *limit
}

#[resource("notes://{folder}/{id}", mime_type = "text/plain")]
async fn note(folder: String, id: u32) -> Option<String> {
    (id != 0).then(|| format!("{folder} #{id}"))
}

/// Ask about the weather.
#[prompt]
fn ask(city: String, unit: Option<Unit>, #[arg(default = 1)] days: u8) -> String {
    format!("{city} {unit:?} {days}")
}

fn server() -> Server {
    let server = Server::new("test", "1").state(2_u32).resource(note).prompt(ask);
    server.tool(forecast).tool(add).tool(primes).tool(fail).tool(explode).tool(count)
}

async fn connect(server: Server) -> Client {
    Client::local(server).connect().await.unwrap()
}

#[tokio::test]
async fn the_signature_gives_the_schema() {
    let tools = connect(server()).await.tools().await.unwrap();
    let properties = json!({
        "city": {"type": "string", "description": "Its name"},
        "days": {"type": "integer", "minimum": 1, "maximum": 7, "default": 3},
        "unit": {"type": "string", "enum": ["celsius", "kelvin"]},
    });
    let expected = json!({
        "name": "forecast",
        "description": "Look the weather up for a city.",
        "inputSchema": {"type": "object", "properties": properties, "required": ["city"], "additionalProperties": false},
        "outputSchema": {"type": "object", "properties": {"summary": {"type": "string"}}, "required": ["summary"]},
        "annotations": {"readOnlyHint": true},
    });
    assert_eq!(json!(tools[0]), expected);
    assert_eq!(json!(tools[3].annotations), json!({"readOnlyHint": false, "destructiveHint": true}));
}

#[tokio::test]
async fn arguments_and_results_are_exact() {
    let client = connect(server()).await;
    let forecast =
        async |arguments| client.call("forecast", arguments).await.unwrap().parse::<Forecast>().unwrap().summary;
    assert_eq!(forecast(json!({"city": "Oslo", "unit": "kelvin", "days": 2.0})).await, "Oslo 2 Some(Kelvin)");
    assert_eq!(forecast(json!({"city": "Oslo", "unit": null, "days": null})).await, "Oslo 3 None");
    let sum = client.call("add", Json::literal(r#"{"a":100000000000000000000001,"b":1.0}"#)).await.unwrap();
    assert_eq!(sum.parse::<i128>().unwrap(), 100_000_000_000_000_000_000_002);
    let primes = client.call("primes", ()).await.unwrap();
    assert_eq!(primes.structured.clone().unwrap().text(), r#"{"result":[2,3]}"#);
    assert_eq!(primes.parse::<Vec<u8>>().unwrap(), [2, 3]);
}

#[tokio::test]
async fn wrong_arguments_are_named() {
    let client = connect(server()).await;
    let output = client.call("forecast", json!({"town": "Oslo", "days": 9, "unit": "F"})).await.unwrap();
    assert!(output.is_error);
    assert_has!(
        output.text(),
        "`city` is missing",
        "unknown argument `town`",
        "`days`: 9 is greater than the maximum of 7"
    );
    assert_has!(output.text(), r#"unit ("celsius" | "kelvin", optional)"#);
    let output = client.call("add", json!({"a": "x".repeat(100_000), "b": 1})).await.unwrap();
    assert_has!(output.text(), "`a`", "integer");
    assert!(output.text().len() < 500);
    assert_has!(client.call("forcast", ()).await.unwrap_err(), "Did you mean forecast?");
}

#[tokio::test]
async fn a_failure_or_a_panic_fails_one_call() {
    let client = connect(server()).await;
    let failure = client.call("fail", ()).await.unwrap().success().unwrap_err();
    assert_eq!((failure.kind(), failure.message()), (ErrorKind::Tool, "invalid digit found in string"));
    let panic = client.call("explode", ()).await.unwrap_err();
    assert!(panic.code() == code::INTERNAL_ERROR && !panic.message().contains("hunter2"));
    assert_eq!(client.call("count", ()).await.unwrap().text(), "2");
}

#[tokio::test]
async fn tools_known_at_run_time_are_validated() {
    let schema = json!({"type": "object", "properties": {"tags": {"type": "array", "items": {"pattern": "^a"}}}});
    let tool = ToolDef::with_schema("tag", schema, |_, arguments: Json| async { arguments }).unwrap();
    let client = connect(Server::new("test", "1").tool(tool)).await;
    let exact = Json::literal(r#"{"tags":["ab"],"n":0.10000000000000000001}"#);
    assert_eq!(client.call("tag", &exact).await.unwrap().text(), exact.text());
    assert_has!(client.call("tag", json!({"tags": ["ab", "b"]})).await.unwrap().text(), "`tags.1`", "^a");
    for bad in [
        json!({"type": "array"}),
        json!({"type": "object", "$ref": "file:///etc/hostname"}),
        json!({"type": "object", "required": 1}),
    ] {
        assert!(ToolDef::with_schema("bad", bad, |_, _: Value| async {}).is_err());
    }
}

#[tokio::test]
async fn progress_and_logs_reach_the_caller() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (logs, steps) = (heard.clone(), heard.clone());
    let client = Client::local(server()).on_log(LogLevel::Info, move |it| logs.lock().push(format!("log {}", it.data)));
    let client = client.connect().await.unwrap();
    client
        .call("count", ())
        .on_progress(move |it| steps.lock().push(format!("{}/{}", it.progress, it.total.unwrap())))
        .await
        .unwrap();
    assert_eq!(*heard.lock(), ["1/2", "2/2", "log 2"]);
}

#[tokio::test]
async fn a_deadline_ends_async_and_blocking_handlers() {
    #[tool]
    fn spin(cx: Context) {
        while !cx.is_cancelled() {
            std::thread::yield_now();
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    #[tool]
    async fn hang() {
        std::future::pending().await
    }
    let tools = Server::new("test", "1").tool(spin).tool(hang);
    let limited = connect(tools.clone().timeout(Duration::from_millis(30))).await;
    let unlimited = connect(tools).await;
    for tool in ["spin", "hang"] {
        assert_has!(limited.call(tool, ()).await.unwrap().success().unwrap_err(), "timed out");
        let given_up = unlimited.call(tool, ()).timeout(Duration::from_millis(30)).await;
        assert_has!(given_up.and_then(ToolOutput::success).unwrap_err(), "timed out");
    }
}

#[tokio::test]
async fn resources_and_prompts_read_their_text_as_types() {
    let client = connect(server()).await;
    let contents = client.read("notes://a%20b/7").await.unwrap();
    assert_eq!(contents, [ResourceContents::text("a b #7").uri("notes://a%20b/7").mime_type("text/plain")]);
    assert_eq!(client.read("notes://a/0").await.unwrap_err().code(), code::RESOURCE_NOT_FOUND);
    assert_eq!(client.read("notes://a/x").await.unwrap_err().code(), code::INVALID_PARAMS);

    let prompt = client.prompt("ask", json!({"city": "007", "unit": "", "days": "4"})).await.unwrap();
    assert_eq!(prompt.messages, [PromptMessage::user("007 None 4")]);
    assert_has!(client.prompt("ask", ()).await.unwrap_err(), "`city` is missing");
    let typing = CompletionQuery { name: "unit".into(), value: "k".into(), ..Default::default() };
    assert_eq!(client.complete(&Reference::Prompt { name: "ask".into() }, &typing).await.unwrap().values, ["kelvin"]);
}

#[tokio::test]
async fn pages_skip_nothing_when_the_list_changes() {
    let server = server().page_size(2);
    let (catalog, client) = (server.catalog(), connect(server).await);
    assert_eq!(client.tools().await.unwrap().len(), 6);
    let list = mcp_ferrule::Request::new(mcp_ferrule::Method::ListTools);
    let cursor = client.request(list.clone()).await.unwrap().remove("nextCursor").unwrap();
    catalog.remove_tool("forecast");
    let page = client.request(list.with("cursor", cursor.clone())).await.unwrap();
    assert_has!(page.to_json(), "primes", "fail");
    let other_list = mcp_ferrule::Request::new(mcp_ferrule::Method::ListPrompts).with("cursor", cursor);
    assert_eq!(client.request(other_list).await.unwrap_err().code(), code::INVALID_PARAMS);
}

#[tokio::test]
async fn a_list_says_how_long_it_may_be_cached_and_lacks_what_was_removed() {
    let server = server().cache_lists(std::time::Duration::from_secs(60));
    let (catalog, client) = (server.catalog(), connect(server).await);
    let list = async || {
        client.request(mcp_ferrule::Request::new(mcp_ferrule::Method::ListResourceTemplates)).await.unwrap().to_json()
    };
    let before = list().await;
    assert_has!(before, r#""ttlMs":60000"#);
    let template = before.decode::<serde_json::Value>().unwrap()["resourceTemplates"][0]["uriTemplate"].clone();
    assert!(catalog.remove_resource(template.as_str().unwrap()));
    assert!(!list().await.text().contains(template.as_str().unwrap()));
}

#[tokio::test]
async fn listeners_hear_only_what_they_asked_for() {
    let server = server();
    let (catalog, client) = (server.catalog(), connect(server).await);
    let mut listener =
        client.listen(Subscription { tools: true, ..Subscription::resource("notes://a/1") }).await.unwrap();
    catalog.remove_prompt("ask");
    catalog.resource_updated("notes://a/2");
    catalog.resource_updated("notes://a/1");
    catalog.remove_tool("add");
    assert_eq!(listener.next().await.unwrap(), Some(Change::Resource("notes://a/1".into())));
    assert_eq!(listener.next().await.unwrap(), Some(Change::Tools));
}

#[tokio::test]
async fn a_schema_built_to_be_slow_gives_a_verdict_or_a_refusal() {
    let step = |n: usize| {
        (
            format!("d{n}"),
            json!({"anyOf": [{"$ref": format!("#/$defs/d{}", n + 1)}, {"$ref": format!("#/$defs/d{}", n + 1)}]}),
        )
    };
    let doubling: serde_json::Map<_, _> =
        (0..60).map(step).chain([("d60".into(), json!({"type": "string"}))]).collect();
    let branch = json!({"type": "array", "items": {"$ref": "#/$defs/tree"}});
    let nested = (0..60).fold(json!(1), |inner, _| json!([inner]));
    for (definitions, x, wrong) in [
        (json!(doubling), json!({"$ref": "#/$defs/d0"}), json!(1)),
        (json!({"tree": {"anyOf": [branch, branch]}}), json!({"$ref": "#/$defs/tree"}), nested),
        (json!({}), json!({"pattern": "^(a+)+$"}), json!("a".repeat(5000) + "b")),
        (json!({}), json!({"pattern": r"^(a+)+\1$"}), json!("a".repeat(5000) + "b")),
    ] {
        let schema = json!({"type": "object", "properties": {"x": x}, "$defs": definitions});
        let tool =
            mcp_ferrule::ToolDef::with_schema("slow", schema, |_, _: serde_json::Value| async { "ran" }).unwrap();
        let client = Client::local(Server::new("slow", "1").tool(tool)).connect().await.unwrap();
        let result = client.call("slow", json!({"x": wrong})).raw().await.unwrap();
        testkit::assert_has!(result.to_json(), "Invalid arguments");
    }
}
