//! Fans change notifications out to those who listen.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Context, Error, Json, Method, Request, model::Subscription, util::wait_until};

/// The most resources that one subscription may name.
pub(crate) const MAX_WATCHED: usize = 1024;
const RETRY_WHEN_FULL: Duration = Duration::from_millis(50);

/// The open `subscriptions/listen` calls of a service.
///
/// A slow listener misses nothing and costs little: a change that it has yet to hear is kept only once.
#[derive(Clone, Default)]
pub struct Changes(Arc<Mutex<Vec<Weak<Listener>>>>);

struct Listener {
    wanted: Subscription,
    cx: Context,
    unsent: Mutex<VecDeque<Request>>,
    wake: Notify,
}

impl Changes {
    /// Tells everyone who subscribed to this change.
    pub fn publish(&self, change: &Request) {
        for listener in self.listeners().iter().filter(|listener| listener.wanted.covers(change)) {
            let mut unsent = listener.unsent.lock();
            if !unsent.iter().any(|other| other.method == change.method && other.target() == change.target()) {
                unsent.push_back(change.clone());
                listener.wake.notify_waiters();
            }
        }
    }

    /// Offers a log message that belongs to no call. Only handshake sessions listen with a log level.
    pub(crate) fn log(&self, message: &Request) {
        for listener in self.listeners() {
            listener.cx.notify(message.clone());
        }
    }

    fn listeners(&self) -> Vec<Arc<Listener>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// What a `subscriptions/listen` request asks for.
    pub fn wanted(request: &Request) -> Result<Subscription, Error> {
        let filter = request.params.get("notifications").filter(|filter| filter.is_object());
        let wanted: Option<Subscription> = filter.and_then(|filter| filter.decode().ok());
        wanted.filter(|wanted| wanted.uris.len() <= MAX_WATCHED).ok_or_else(|| {
            Error::invalid_params(format!(
                r#"`notifications` must be an object such as {{"toolsListChanged": true}}, with at most {MAX_WATCHED} resources"#
            ))
        })
    }

    /// Acknowledges `wanted`, then passes its changes to `cx` until the future is dropped.
    pub async fn listen<T>(&self, wanted: Subscription, cx: &Context) -> T {
        self.listen_with(&Changes::default(), wanted, cx).await
    }

    /// [`Changes::listen`], to what is published here or in `other`.
    pub async fn listen_with<T>(&self, other: &Changes, wanted: Subscription, cx: &Context) -> T {
        let acknowledgement = Request::new(Method::Acknowledged).with("notifications", Json::of(&wanted));
        let unsent = Mutex::new([acknowledgement].into());
        let listener = Arc::new(Listener { wanted, cx: cx.clone(), unsent, wake: Notify::new() });
        for changes in [self, other] {
            let mut listeners = changes.0.lock();
            listeners.retain(|listener| listener.strong_count() > 0);
            listeners.push(Arc::downgrade(&listener));
        }
        loop {
            let next = wait_until(&listener.wake, || listener.unsent.lock().pop_front()).await;
            while !cx.notify(next.clone()) {
                tokio::time::sleep(RETRY_WHEN_FULL).await;
            }
        }
    }
}
