//! One handler that asks, in both eras.

use std::{
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

use mcp_ferrule::{Endpoint, Limits, SealKeys, prelude::*};
use serde_json::Value;
use testkit::{Wire, assert_has, modern};

use crate::serve;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Reason {
    reason: String,
}

#[tool]
pub async fn delete(cx: Context, tickets: State<AtomicU32>, name: String) -> ToolResult<String> {
    let ticket = cx.once("ticket", async { Ok(tickets.fetch_add(1, SeqCst)) }).await?;
    if !cx.confirm(format!("Delete {name}?"))? {
        return Ok("Kept.".into());
    }
    let why = cx.elicit::<Reason>("Why?")?.ok_or("No reason given.")?;
    Ok(format!("Deleted {name} ({}), ticket {ticket}.", why.reason))
}

#[tool]
fn careful(cx: Context) -> ToolResult<&'static str> {
    match cx.confirm("Sure?") {
        Err(error) if error.is_missing_capability() => Ok("cannot ask"),
        answer => Ok(if answer? { "yes" } else { "no" }),
    }
}

pub fn server() -> Server {
    Server::new("test", "1").state(AtomicU32::new(0)).tool(delete).tool(careful)
}

pub async fn agree(question: Elicitation) -> Result<Elicited, mcp_ferrule::Error> {
    Ok(Elicited::accept(if question.message == "Why?" { json!({"reason": "old"}) } else { json!({"confirm": true}) }))
}

/// One round of `delete`, answering the question in `previous` with `content`.
fn round(wire: &mut Wire, name: &str, previous: &Value, content: Value) -> Value {
    let meta = json!({"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}});
    let mut params = json!({"name": "delete", "arguments": {"name": name}, "_meta": meta});
    if let Some(questions) = previous["result"]["inputRequests"].as_object() {
        params["inputResponses"] = json!({questions.keys().next().unwrap(): {"action": "accept", "content": content}});
        params["requestState"] = previous["result"]["requestState"].clone();
    }
    wire.ask(modern(1, "tools/call", params))
}

#[tokio::test]
async fn the_client_answers_round_after_round() {
    let client = Client::local(server()).on_elicit(agree).connect().await.unwrap();
    assert_eq!(client.call("delete", json!({"name": "a"})).await.unwrap().text(), "Deleted a (old), ticket 0.");
    let client = Client::local(server()).on_elicit(|_| async { Ok(Elicited::decline()) }).connect().await.unwrap();
    assert_eq!(client.call("delete", json!({"name": "a"})).await.unwrap().text(), "Kept.");
    let client =
        Client::local(server()).on_elicit(|_| async { Ok(Elicited::accept(json!({}))) }).connect().await.unwrap();
    assert_has!(client.call("careful", ()).await.unwrap_err(), "32 rounds");
}

#[tokio::test]
async fn a_missing_capability_is_an_error_to_fall_back_from() {
    let client = Client::local(server()).connect().await.unwrap();
    assert_eq!(client.call("careful", ()).await.unwrap().text(), "cannot ask");
    assert!(client.call("delete", json!({"name": "a"})).await.unwrap_err().is_missing_capability());
}

#[test]
fn a_handshake_client_gets_real_requests() {
    let mut wire = serve(Endpoint::new(server()));
    wire.initialize("2025-06-18", json!({"elicitation": {}}));
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "delete", "arguments": {"name": "a"}}});
    let accept = |question: Value, content| json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept", "content": content}});
    let first = wire.ask(&call);
    assert_eq!((&first["method"], &first["params"]["message"]), (&json!("elicitation/create"), &json!("Delete a?")));
    let second = wire.ask(accept(first, json!({"confirm": true})));
    assert_has!(wire.ask(accept(second, json!({"reason": "old"}))), "Deleted a (old), ticket 0.");

    let question = wire.ask(&call);
    let refused =
        wire.ask(json!({"jsonrpc": "2.0", "id": question["id"], "error": {"code": -1, "message": "No screen"}}));
    assert_eq!(refused["result"], json!({"content": [{"type": "text", "text": "No screen"}], "isError": true}));

    wire.ask(&call);
    assert_eq!(wire.finish()[0]["result"]["isError"], true, "end of input is no reason to hang");
}

#[test]
fn state_is_bound_to_call_key_and_time() {
    let replica = |keys: SealKeys| serve(Endpoint::new(server()).seal_keys(keys));
    let mut old = replica(SealKeys::new([1; 32]).unwrap());
    let mut rotated = replica(SealKeys::new([2; 32]).unwrap().or([1; 32]).unwrap());
    let first = round(&mut old, "a", &Value::Null, Value::Null);
    assert_eq!(round(&mut old, "b", &first, json!({"confirm": true}))["error"]["code"], -32602);
    let second = round(&mut rotated, "a", &first, json!({"confirm": true}));
    assert_eq!(round(&mut old, "a", &second, json!({"reason": "x"}))["error"]["code"], -32602);
    assert_has!(round(&mut rotated, "a", &second, json!({"reason": "x"})), "Deleted a (x), ticket 0.");
    assert!(SealKeys::new("short").is_err());

    let mut limits = Limits::default();
    limits.answer_time = Duration::ZERO;
    let mut hasty = serve(Endpoint::new(server()).limits(limits));
    let first = round(&mut hasty, "a", &Value::Null, Value::Null);
    assert_has!(round(&mut hasty, "a", &first, json!({"confirm": true}))["error"]["message"], "expired");
}
