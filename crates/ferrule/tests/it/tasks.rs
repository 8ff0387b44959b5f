//! Tools that run as tasks.

use std::{sync::Arc, time::Duration};

use mcp_ferrule::{Caller, Method, Reply, Request, code, model::Task, prelude::*};
use testkit::assert_has;
use tokio::sync::Notify;

use crate::questions::{agree, delete};

#[tool(task)]
async fn endless(dropped: State<Arc<Notify>>) {
    struct Signal(State<Arc<Notify>>);
    impl Drop for Signal {
        fn drop(&mut self) {
            self.0.notify_one();
        }
    }
    let _signal = Signal(dropped);
    std::future::pending().await
}

async fn start(client: &Client, tool: &str) -> Task {
    let Reply::Task(handle) = client.call(tool, ()).start().await.unwrap() else { panic!("no task") };
    handle.decode().unwrap()
}

#[tokio::test]
async fn a_task_asks_and_finishes_for_clients_with_and_without_the_extension() {
    let server = crate::questions::server();
    server.catalog().add_tool(delete().task());
    let arguments = json!({"name": "a"});
    let with = Client::local(server.clone()).on_elicit(agree).connect().await.unwrap();
    assert_eq!(with.call("delete", &arguments).await.unwrap().text(), "Deleted a (old), ticket 0.");
    let without = Client::local(server.clone()).on_elicit(agree).without_tasks().connect().await.unwrap();
    assert!(matches!(without.call("delete", &arguments).start().await, Ok(Reply::Complete(_))));
    server.catalog().add_tool(delete().task_required());
    assert!(without.call("delete", &arguments).await.unwrap_err().is_missing_capability());
}

#[tokio::test]
async fn only_its_owner_sees_or_cancels_a_task() {
    let dropped = Arc::new(Notify::new());
    let server = Server::new("test", "1").state(dropped.clone()).tool(endless);
    let connect = async |name| Client::local(server.clone()).caller(Caller::named(name)).connect().await.unwrap();
    let (owner, other) = (connect("a").await, connect("b").await);
    let task = start(&owner, "endless").await;
    let about = |method| Request::new(method).with("taskId", task.task_id.as_str());
    for method in [Method::GetTask, Method::UpdateTask, Method::CancelTask] {
        assert_eq!(other.request(about(method)).await.unwrap_err().code(), code::INVALID_PARAMS);
    }
    assert_has!(owner.request(about(Method::GetTask)).await.unwrap().to_json(), "working");
    owner.request(about(Method::CancelTask)).await.unwrap();
    dropped.notified().await;
    assert_has!(owner.wait_for(&task).await.unwrap_err(), "cancelled");

    assert!(owner.call("endless", ()).timeout(Duration::from_millis(100)).await.is_err());
    dropped.notified().await;
}

#[tokio::test]
async fn an_expired_task_stops() {
    let dropped = Arc::new(Notify::new());
    let server = Server::new("test", "1").state(dropped.clone()).tool(endless).task_lifetime(Duration::from_millis(50));
    let client = Client::local(server).connect().await.unwrap();
    let task = start(&client, "endless").await;
    dropped.notified().await;
    assert_has!(client.wait_for(&task).await.unwrap_err(), "expired");
}
