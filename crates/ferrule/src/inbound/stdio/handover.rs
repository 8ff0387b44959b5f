//! Moves a call that has to wait from the reader's thread to the runtime, but only once it can go on. Spawning it at
//! once would wake a worker just to find it still waiting.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub(super) struct Handover {
    next: Arc<Waiting>,
    waker: Waker,
}

struct Waiting {
    runtime: Handle,
    state: Mutex<State>,
}

enum State {
    Polled,
    Parked(BoxFuture<'static, ()>),
    Woken,
}

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        let state = std::mem::replace(&mut *self.state.lock(), State::Woken);
        if let State::Parked(rest) = state {
            self.runtime.spawn(rest);
        }
    }
}

impl Handover {
    pub fn to(runtime: Handle) -> Self {
        let next = Arc::new(Waiting { runtime, state: Mutex::new(State::Polled) });
        Handover { waker: next.clone().into(), next }
    }

    /// If `work` is not ready, [`Handover::go_on`] must follow.
    pub fn poll<T>(&self, work: &mut BoxFuture<'static, T>) -> Poll<T> {
        work.as_mut().poll(&mut Context::from_waker(&self.waker))
    }

    /// Spawns `rest` when the work that was last polled is woken. A call always waits for its cancellation too, so
    /// none is left behind.
    pub fn go_on(&mut self, rest: BoxFuture<'static, ()>) {
        let Handover { next, .. } = std::mem::replace(self, Handover::to(self.next.runtime.clone()));
        let before = std::mem::replace(&mut *next.state.lock(), State::Parked(rest));
        if let State::Woken = before {
            next.wake();
        }
    }
}

/// Setting the earliest timer from another thread wakes the runtime. With this one always near, a call's timeout is not.
pub(super) async fn keep_a_timer_near() -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
