//! Every handshake session listens for changes to the lists, so they share one subscription to a modern server.

use std::sync::{Arc, Weak};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::{Channel, modern};
use crate::{CallInfo, Changes, Context, Error, Json, Method, Notifier, Reply, Request, model::Subscription};

#[derive(Default)]
pub(super) struct SharedLists(Mutex<Weak<Upstream>>);

/// Its listeners drive it, and the last to leave cancels it.
struct Upstream {
    changes: Changes,
    agreed: Arc<SetOnce<Subscription>>,
    call: Shared<BoxFuture<'static, Result<Reply, Error>>>,
}

/// Whether `request` asks for the three lists and says nothing else.
pub(super) fn can_share(request: &Request) -> bool {
    request.meta.is_empty()
        && request.params.iter().count() == 1
        && request.params.get("notifications") == Some(&Json::of(&Subscription::lists()))
}

pub(super) async fn listen(channel: &Channel, request: Request, cx: &Context) -> Result<Reply, Error> {
    let upstream = {
        let mut shared = channel.link.lists.0.lock();
        let open = shared.upgrade().filter(|upstream| upstream.call.peek().is_none());
        let upstream = open.unwrap_or_else(|| Upstream::new(channel.clone(), request));
        *shared = Arc::downgrade(&upstream);
        upstream
    };
    tokio::select! {
        biased;
        never = async { upstream.changes.listen(upstream.agreed.wait().await.clone(), cx).await } => never,
        end = upstream.call.clone() => end,
    }
}

impl Upstream {
    fn new(channel: Channel, request: Request) -> Arc<Self> {
        let (changes, agreed) = (Changes::default(), Arc::new(SetOnce::new()));
        let (own_changes, own_agreed) = (changes.clone(), agreed.clone());
        let notifier = Notifier::new(move |notification| {
            match notification.method {
                Method::Acknowledged => drop(own_agreed.set(Changes::wanted(&notification).unwrap_or_default())),
                _ => own_changes.publish(&notification),
            }
            true
        });
        let cx = Context::new(CallInfo { notifier: Some(notifier), ..CallInfo::default() });
        let call = async move { modern::send(&channel, request, &cx).await }.boxed().shared();
        Arc::new(Upstream { changes, agreed, call })
    }
}
