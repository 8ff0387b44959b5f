//! `ferrule serve --transparent`, between real SDK clients and servers.

use std::process::{Command, Stdio};

use mcp_ferrule::{Client, Remote};
use serde_json::{Value, json};
use testkit::{Daemon, Wire, assert_has, eventually, example, modern, node, peer};

use crate::{FERRULE, Run, ferrule, sdk_clients};

const ERAS: [&str; 2] = ["modern", "handshake"];

fn sdk_server(script: &str) -> Daemon {
    Daemon::start(Command::new(node()).args([&peer(script), "{port}"]))
}

fn bridge(source: &[&str]) -> Daemon {
    Daemon::start(ferrule(&["serve", "--transparent", "--http", "127.0.0.1:{port}"]).args(source))
}

fn typescript_client(era: &str, tool: &str, arguments: Value, target: &[&str]) -> Command {
    let [mut client, _] = sdk_clients::both();
    client.args([era, tool, &arguments.to_string()]).args(target);
    client
}

fn text(stdout: &[u8]) -> String {
    serde_json::from_slice::<Value>(stdout).unwrap()["text"].as_str().unwrap().to_owned()
}

fn order_of(who: &str) -> String {
    format!("re: size for {who}? re: colour for {who}?")
}

/// Four clients, two of each era, order at once. Each SDK numbers its requests from the same start.
fn order_at_once(source: &[&str]) {
    let bridge = bridge(source);
    let order = |(who, era): (&'static str, &&str)| {
        (
            who,
            typescript_client(era, "order", json!({"who": who}), &[&bridge.url()])
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    };
    for (who, client) in ["a", "b", "c", "d"].into_iter().zip(ERAS.iter().cycle()).map(order).collect::<Vec<_>>() {
        assert_eq!(text(&client.wait_with_output().unwrap().stdout), order_of(who), "{source:?}");
    }
    assert_eq!(ferrule(&["call", "orders", "--url", &bridge.url()]).ok(), "a,b,c,d\n", "{source:?}");
}

#[test]
fn two_questions_reach_the_right_caller_in_every_pairing_of_eras() {
    for script in ["server.mjs", "handshake_server.mjs"] {
        order_at_once(&["--", &node(), &peer(script)]);
        order_at_once(&["--url", &sdk_server(script).url()]);
    }
    order_at_once(&["--url", &sdk_server("handshake_server.mjs").url().replace("/mcp", "/sse")]);
}

#[test]
fn two_questions_pass_a_bridge_on_stdio() {
    for (era, script) in ERAS.iter().flat_map(|era| ["server.mjs", "handshake_server.mjs"].map(|script| (era, script)))
    {
        let target = [FERRULE, "serve", "--transparent", "--", &node(), &peer(script)];
        assert_eq!(
            text(typescript_client(era, "order", json!({"who": "a"}), &target).ok().as_bytes()),
            order_of("a"),
            "{era} {script}"
        );
    }
}

#[tokio::test]
async fn a_parked_call_resumes_once_and_another_caller_waits_its_turn() {
    let bridge = bridge(&["--", &node(), &peer("handshake_server.mjs")]);
    let (sender, mut questions) = tokio::sync::mpsc::unbounded_channel();
    let order = async |who: &'static str| {
        let sender = sender.clone();
        let slowly = move |question: mcp_ferrule::model::Elicitation| {
            sender.send((who, question.message.clone())).unwrap();
            async move {
                tokio::time::sleep(std::time::Duration::from_millis(700)).await;
                Ok(mcp_ferrule::model::Elicited::accept(json!({"answer": format!("re: {}", question.message)})))
            }
        };
        let client = Client::http(bridge.url()).on_elicit(slowly).connect().await.unwrap();
        assert_eq!(client.call("order", json!({"who": who})).await.unwrap().text(), order_of(who));
    };
    tokio::join!(order("a"), order("b"));
    for _ in 0..4 {
        let (who, question) = questions.recv().await.unwrap();
        assert!(question.ends_with(&format!("for {who}?")));
    }

    let mut wire = Wire::spawn(&mut ferrule(&["serve", "--transparent", "--", &node(), &peer("handshake_server.mjs")]));
    let mut params = json!({"name": "order", "arguments": {"who": "a"}, "_meta": {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}});
    let asked = wire.ask(modern(1, "tools/call", params.clone()))["result"].take();
    let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    (params["requestState"], params["inputResponses"]) =
        (asked["requestState"].clone(), json!({key: {"action": "accept", "content": {"answer": "x"}}}));
    assert_has!(wire.ask(modern(2, "tools/call", params.clone())), "colour for a?");
    assert_has!(wire.ask(modern(3, "tools/call", params))["error"], "already answered");
}

#[test]
fn a_handshake_client_has_its_own_session_and_capabilities_upstream() {
    let server = sdk_server("handshake_server.mjs");
    let mut wire = Wire::spawn(&mut ferrule(&["serve", "--transparent", "--url", &server.url()]));
    let capabilities = json!({"experimental": {"x": {}}, "sampling": {}});
    assert_eq!(wire.initialize("2025-11-25", capabilities.clone())["serverInfo"]["name"], "typescript-sdk");
    let reply =
        wire.ask(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "capabilities"}}));
    assert_eq!(reply["result"]["content"][0]["text"], capabilities.to_string());
    wire.finish();
    eventually("only the asker's session is left", || {
        ferrule(&["call", "sessions", "--url", &server.url()]).ok() == "1\n"
    });
}

#[tokio::test]
async fn the_client_starts_a_new_session_when_the_server_has_forgotten_it() {
    let server = sdk_server("handshake_server.mjs");
    let client = Client::http(Remote::new(server.url())).connect().await.unwrap();
    let port = server.port;
    drop(server);
    assert_eq!(client.call("sessions", ()).await.unwrap_err().kind(), mcp_ferrule::ErrorKind::Connection);
    let _server = Daemon::start_on(port, Command::new(node()).args([&peer("handshake_server.mjs"), "{port}"]));
    let (first, second) = tokio::join!(client.call("sessions", ()), client.call("sessions", ()));
    assert_eq!([first.unwrap().text(), second.unwrap().text()], ["1", "1"]);
}

#[test]
fn both_sdk_clients_call_over_http_in_both_eras() {
    let bridge = bridge(&["--", &example("echo")]);
    for era in ERAS {
        for mut client in sdk_clients::both() {
            assert_eq!(text(client.args([era, "echo", r#"{"message":"中"}"#, &bridge.url()]).ok().as_bytes()), "中");
        }
    }
}

#[test]
fn only_loopback_is_served() {
    assert_has!(ferrule(&["serve", "--basics", "--http", "0.0.0.0:1"]).fails(2), "loopback");
}
