//! The server on a pair of streams.

use std::{
    io::Write,
    sync::{
        Arc, Barrier,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use mcp_ferrule::{Endpoint, Limits, model::Resource, prelude::*};
use serde_json::Value;
use testkit::{assert_has, eventually, modern};

use crate::serve;

/// Returns only when three calls are inside at once.
#[tool]
fn meet(barrier: State<Barrier>) {
    barrier.wait();
}

#[tool]
async fn meet_in_async(barrier: State<Barrier>) {
    barrier.wait();
}

#[tool]
async fn nap(ms: u64) -> &'static str {
    tokio::time::sleep(Duration::from_millis(ms)).await;
    "awake"
}

#[tool]
fn until_cancelled(cx: Context, stopped: State<Arc<AtomicUsize>>) {
    while !cx.is_cancelled() {
        std::thread::sleep(Duration::from_millis(1));
    }
    stopped.fetch_add(1, SeqCst);
}

#[tool]
fn big(calls: State<Arc<AtomicUsize>>) -> String {
    calls.fetch_add(1, SeqCst);
    "x".repeat(100_000)
}

#[tool]
fn media() -> Vec<Content> {
    let link = Resource { uri: "a://b".into(), name: "b".into(), ..Resource::default() };
    vec![Content::audio([1], "audio/wav"), Content::ResourceLink(link.into())]
}

fn server(counter: &Arc<AtomicUsize>) -> Server {
    let server = Server::new("test", "1").state(Barrier::new(3)).state(counter.clone());
    server.tool(meet).tool(meet_in_async).tool(nap).tool(until_cancelled).tool(big).tool(media)
}

fn limited(counter: &Arc<AtomicUsize>, change: impl FnOnce(&mut Limits)) -> Endpoint {
    let mut limits = Limits::default();
    change(&mut limits);
    Endpoint::new(server(counter)).limits(limits)
}

fn call(id: u32, name: &str, arguments: Value) -> Value {
    modern(id, "tools/call", json!({"name": name, "arguments": arguments}))
}

fn cancel(id: u32) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

#[test]
fn blocking_handlers_do_not_stall_the_others() {
    let mut wire = serve(Endpoint::new(server(&Arc::default())));
    for _ in 0..20 {
        wire.send(format!(
            "{}\n{}\n{}",
            call(1, "media", json!({})),
            call(2, "meet", json!({})),
            call(3, "meet_in_async", json!({}))
        ));
        assert_eq!(wire.receive()["id"], 1, "a reply is not held back by the blocking call behind it");
        assert_eq!(wire.ask(call(4, "nap", json!({"ms": 1})))["id"], 4);
        wire.send(call(5, "meet", json!({})));
        assert_eq!((0..3).map(|_| wire.receive()["id"].as_u64().unwrap()).sum::<u64>(), 10);
    }
}

#[test]
fn cancelled_calls_stop_and_are_not_answered() {
    let stopped = Arc::default();
    let mut wire = serve(Endpoint::new(server(&stopped)));
    for message in [call(1, "nap", json!({"ms": 600_000})), call(2, "until_cancelled", json!({}))] {
        wire.send(message);
    }
    assert_has!(wire.ask(call(1, "media", json!({})))["error"]["message"], "still open");
    wire.send(format!("{}\n{}", cancel(1), cancel(2)));
    eventually("the blocking handler has stopped", || stopped.load(SeqCst) == 1);
    assert!(wire.finish().is_empty());
}

#[test]
fn end_of_input_drains_pending_replies() {
    let mut wire = serve(Endpoint::new(server(&Arc::default())));
    wire.write(call(1, "nap", json!({"ms": 200})).to_string().as_bytes());
    assert_eq!(wire.finish()[0]["result"]["content"][0]["text"], "awake");
}

#[test]
fn an_oversized_message_is_refused_under_its_id() {
    let mut wire = serve(limited(&Arc::default(), |limits| limits.message_bytes = 1000));
    let reply = wire.ask(call(7, "nap", json!({"pad": "x".repeat(300_000)})));
    assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!(7), &json!(-32600)));
    assert_eq!(wire.ask(call(8, "nap", json!({"ms": 0})))["id"], 8);
}

#[test]
fn a_burst_is_slowed_and_only_a_standstill_is_refused() {
    let mut wire = serve(limited(&Arc::default(), |limits| limits.calls = 4));
    (0..40).for_each(|id| wire.send(call(id, "nap", json!({"ms": 2}))));
    assert!((0..40).all(|_| wire.receive().get("result").is_some()));
    (0..5).for_each(|id| wire.send(call(id, "nap", json!({"ms": 600_000}))));
    assert_has!(wire.receive()["error"]["message"], "4 calls in flight");
}

#[test]
fn a_peer_that_never_reads_causes_back_pressure() {
    let calls = Arc::default();
    let endpoint = limited(&calls, |limits| limits.queued_bytes = 1 << 20);
    let ((input, mut to_server), (from_server, output)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    std::thread::spawn(move || tokio::runtime::Runtime::new().unwrap().block_on(endpoint.serve_streams(input, output)));
    std::thread::spawn(move || (0..1000).try_for_each(|id| writeln!(to_server, "{}", call(id, "big", json!({})))));
    eventually("the queue is full", || calls.load(SeqCst) >= 10);
    std::thread::sleep(Duration::from_millis(300));
    assert!(calls.load(SeqCst) < 30, "at most two buffers of a mebibyte are filled");
    assert_eq!(std::io::BufRead::lines(std::io::BufReader::new(from_server)).count(), 1000);
}

#[test]
fn old_revisions_get_only_what_they_can_hold() {
    for (revision, types) in [
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["audio", "text"]),
        ("2025-06-18", ["audio", "resource_link"]),
    ] {
        let mut wire = serve(Endpoint::new(server(&Arc::default())));
        let greeting = wire.initialize(revision, json!({}));
        assert_eq!(greeting["capabilities"], json!({"tools": {"listChanged": true}, "logging": {}}));
        let result = &wire.ask(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "media"}}))
            ["result"];
        assert_eq!([&result["content"][0]["type"], &result["content"][1]["type"]], types);
        assert_eq!(result.as_object().unwrap().len(), 1, "{result}");
    }
}

#[test]
fn handshake_clients_hear_of_changes() {
    let server = server(&Arc::default());
    let (catalog, mut wire) = (server.catalog(), serve(Endpoint::new(server)));
    wire.initialize("2025-11-25", json!({}));
    let request = |method| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"uri": "a://b"}});
    assert_eq!(wire.ask(request("resources/subscribe"))["result"], json!({}));
    catalog.resource_updated("a://b");
    assert_eq!(
        wire.receive(),
        json!({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": "a://b"}})
    );
    wire.ask(request("resources/unsubscribe"));
    catalog.resource_updated("a://b");
    catalog.remove_tool("big");
    assert_eq!(wire.receive()["method"], "notifications/tools/list_changed");
    assert_eq!(wire.ask(request("resources/read"))["error"]["code"], -32002);
    assert_eq!(wire.ask(modern(2, "resources/read", json!({"uri": "a://b"})))["error"]["code"], -32602);
}
