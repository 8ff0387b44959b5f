//! Several clients on one connection to a server.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use mcp_ferrule::{
    CallInfo, Changes, ConnectOptions, Connection, Endpoint, Error, Limits, Method, Reply, Request, Service, Target,
    model::{Capabilities, LogLevel, Subscription},
    prelude::*,
};
use testkit::{PATIENCE, assert_has, peer, python};

use crate::serve;

async fn open(command: Command, change: impl FnOnce(&mut Limits)) -> Connection {
    let mut options = ConnectOptions::default();
    options.quiet_time = Some(PATIENCE);
    change(&mut options.limits);
    Connection::open(&Target::Command(command), &options).await.unwrap()
}

fn awkward() -> Command {
    Command::new(python()).args([&peer("awkward_server.py"), "refuses-probe"])
}

#[tokio::test]
async fn logs_are_kept_back_while_another_client_s_cancelled_call_may_run() {
    let connection = open(awkward(), |_| {}).await;
    let (sender, logs) = std::sync::mpsc::channel();
    let listener = Client::local(connection.clone()).on_log(LogLevel::Info, move |log| sender.send(log).unwrap());
    let (listener, other) = (listener.connect().await.unwrap(), Client::local(connection).connect().await.unwrap());
    listener.call("log", ()).await.unwrap();
    assert_eq!(logs.try_iter().count(), 1);
    other.call("hang", ()).timeout(Duration::from_millis(50)).await.unwrap_err();
    listener.call("log", ()).await.unwrap();
    assert_eq!(logs.try_iter().count(), 0);
}

#[tokio::test]
async fn an_abandoned_question_makes_way_for_another_client() {
    let connection = open(awkward(), |limits| limits.answer_time = Duration::from_secs(60)).await;
    let mut info = CallInfo::default();
    info.capabilities = Capabilities::ALL_QUESTIONS;
    let abandoned = connection.call(Request::new(Method::CallTool).with("name", "ask"), Context::new(info)).await;
    assert!(matches!(abandoned, Ok(Reply::InputRequired(_))));
    let client = Client::local(connection).on_elicit(crate::questions::agree).connect().await.unwrap();
    assert_eq!(client.call("ask", ()).await.unwrap().text(), "accept");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_withdrawn_question_is_withdrawn_from_the_client_and_the_result_follows() {
    let mut wire = serve(Endpoint::new(open(awkward(), |_| {}).await));
    wire.initialize("2025-11-25", json!({"elicitation": {}}));
    let question = wire.ask(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "withdraw"}}));
    assert_eq!(wire.receive()["params"], json!({"requestId": question["id"]}));
    assert_has!(wire.receive()["result"], "went on");
}

#[tokio::test]
async fn subscriptions_leave_room_for_calls() {
    let connection = open(Command::new(testkit::example("echo")), |limits| limits.calls = 4).await;
    let client = Client::local(connection).connect().await.unwrap();
    let mut listeners = vec![client.listen(Subscription::resource("x://a")).await.unwrap()];
    for _ in 0..10 {
        listeners.push(client.listen(Subscription::lists()).await.unwrap());
    }
    assert_has!(client.listen(Subscription::resource("x://b")).await.err().unwrap(), "already 2 subscriptions");
    assert_eq!(client.call("echo", json!({"message": "room"})).await.unwrap().text(), "room");
}

/// Drops the first subscription to a resource, as a server does that restarts.
#[derive(Default)]
struct Restarting(AtomicBool);

impl Service for Restarting {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let Ok(wanted) = Changes::wanted(&request) else { return Ok(Reply::Complete(Default::default())) };
        let goes_away = !wanted.uris.is_empty() && !self.0.swap(true, SeqCst);
        let (changes, agreed) = (Changes::default(), Subscription { uris: wanted.uris, ..Subscription::default() });
        tokio::select! {
            biased;
            never = changes.listen(agreed, &cx) => never,
            () = async {}, if goes_away => Err(Error::internal("gone")),
        }
    }
}

#[test]
fn a_session_listens_again_and_is_told_what_it_may_have_missed() {
    let mut wire = serve(Endpoint::new(Restarting::default()));
    wire.initialize("2025-11-25", json!({}));
    wire.send(json!({"jsonrpc": "2.0", "id": 1, "method": "resources/subscribe", "params": {"uri": "x://a"}}));
    assert_has!(json!([wire.receive(), wire.receive()]), r#""result":{}"#, "notifications/resources/updated", "x://a");
}
