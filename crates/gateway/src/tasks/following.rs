//! Polls each task until it has finished: its result belongs in the record even if the client never asks for it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use mcp_ferrule::{CallInfo, Caller, Context, Json, Method, Request, code, model::Capabilities};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{LEASE_MS, Task, Tasks};

/// The most unfinished tasks of one caller.
pub(crate) const MAX_OPEN_TASKS: usize = 200;
/// The least time between two polls of one task, and between two polls of any.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const POLL_GAP: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Followers {
    open: Mutex<HashMap<Caller, usize>>,
    last_poll: Mutex<Option<Instant>>,
}

impl Followers {
    pub fn open_tasks(&self, caller: &Caller) -> usize {
        self.open.lock().get(caller).copied().unwrap_or(0)
    }

    /// Books the next free moment for a poll.
    fn next_poll(&self) -> Instant {
        let mut last = self.last_poll.lock();
        let earliest = last.map_or_else(Instant::now, |last| last + POLL_GAP);
        *last.insert(earliest.max(Instant::now()))
    }

    fn end(&self, caller: &Caller) {
        let mut open = self.open.lock();
        open.entry(caller.clone()).and_modify(|count| *count -= 1);
        open.retain(|_, count| *count > 0);
    }
}

/// A context that shares no bytes with the request of `cx`, which may be large.
fn detached(cx: &Context) -> Context {
    let copy = |json: &Json| Json::from_text(json.text().to_owned()).unwrap_or(Json::EMPTY_OBJECT);
    let mut info = CallInfo::default();
    info.caller = cx.caller().clone();
    info.conversation = cx.info().conversation.clone();
    info.client = cx.info().client.as_ref().map(copy);
    info.capabilities = Capabilities(copy(&cx.capabilities().0));
    Context::new(info)
}

impl Tasks {
    pub(super) fn follow(self: &Arc<Self>, id: String, calls_per_minute: Option<u32>, cx: &Context) {
        let within_rate = calls_per_minute.map_or(Duration::ZERO, |limit| Duration::from_secs(60) / limit.max(1));
        let (tasks, cx, has_lease) = (Arc::downgrade(self), detached(cx), self.lease().is_some());
        *self.followers.open.lock().entry(cx.caller().clone()).or_default() += 1;
        tokio::spawn(async move {
            // The lease has its own timer, as a busy server may be slow to say how the task is doing.
            tokio::select! {
                () = poll(&tasks, &id, POLL_INTERVAL.max(within_rate), &cx) => {}
                () = hold_lease(&tasks, &id, &cx), if has_lease => {}
            }
            if let Some(tasks) = tasks.upgrade() {
                tasks.followers.end(cx.caller());
            }
        });
    }
}

/// With replicas, this also copies the task's state to the store.
async fn poll(tasks: &Weak<Tasks>, id: &str, interval: Duration, cx: &Context) {
    loop {
        sleep(interval).await;
        let Some(turn) = tasks.upgrade().map(|tasks| tasks.followers.next_poll()) else { return };
        sleep_until(turn).await;
        let Some(tasks) = tasks.upgrade() else { return };
        let request = Request::new(Method::GetTask).with("taskId", id);
        let state = match async { tasks.advance(tasks.load(id, cx).await?, request, cx).await }.await {
            Ok(task) if !task.has_finished() => task.state,
            Err(error) if error.code() != code::INVALID_PARAMS => continue,
            _ => return,
        };
        if tasks.lease().is_some() {
            let copy = |task: &mut Task| {
                if task.inbox.is_empty() {
                    task.state = state.clone();
                }
            };
            // It is tried again at the next poll.
            let _ = tasks.amend(id, cx, copy).await;
        }
    }
}

async fn hold_lease(tasks: &Weak<Tasks>, id: &str, cx: &Context) {
    loop {
        sleep(Duration::from_millis(LEASE_MS as u64 / 5)).await;
        let Some(tasks) = tasks.upgrade() else { return };
        let _ = tasks.amend(id, cx, |task| task.keeper = tasks.lease()).await;
    }
}
