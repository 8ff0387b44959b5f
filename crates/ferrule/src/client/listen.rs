//! Hearing of changes.

use tokio::sync::mpsc;

use super::Client;
use crate::{
    CallInfo, Changes, Context, Error, Json, Method, Notifier, Request, Service, model::Subscription, util::Background,
};

/// Something that has changed on a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The list of tools.
    Tools,
    /// The list of prompts.
    Prompts,
    /// The list of resources.
    Resources,
    /// The contents of the resource with this URI.
    Resource(String),
}

impl Change {
    /// The notification that announces it.
    pub fn to_notification(&self) -> Request {
        match self {
            Change::Tools => Request::new(Method::ToolsChanged),
            Change::Prompts => Request::new(Method::PromptsChanged),
            Change::Resources => Request::new(Method::ResourcesChanged),
            Change::Resource(uri) => Request::new(Method::ResourceUpdated).with("uri", uri.as_str()),
        }
    }
}

/// An open subscription. Dropping it unsubscribes.
pub struct Listener {
    /// The part of the subscription that the server agreed to.
    pub agreed: Subscription,
    notifications: mpsc::Receiver<Result<Request, Error>>,
    _call: Background,
}

impl Client {
    /// Subscribes to changes. When this returns, none will be missed.
    pub async fn listen(&self, wanted: Subscription) -> Result<Listener, Error> {
        Listener::open(self.0.service.clone(), &wanted, self.0.info.clone()).await
    }
}

impl Listener {
    /// Subscribes to the changes of any service.
    pub async fn open(service: impl Service, wanted: &Subscription, info: CallInfo) -> Result<Self, Error> {
        let (sender, mut notifications) = mpsc::channel(1024);
        let outlet = sender.downgrade();
        let notifier = Notifier::new(move |it| outlet.upgrade().is_none_or(|outlet| outlet.try_send(Ok(it)).is_ok()));
        let cx = Context::new(CallInfo { notifier: Some(notifier), log_level: None, subscription_id: None, ..info });
        let request = Request::new(Method::Listen).with("notifications", Json::of(wanted));
        let call = Background::spawn(async move {
            if let Some(Err(error)) = cx.govern(std::pin::pin!(service.call(request, cx.clone()))).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        let first =
            notifications.recv().await.ok_or_else(|| Error::internal("The server ended the subscription at once"))?;
        Ok(Listener { agreed: Changes::wanted(&first?)?, notifications, _call: call })
    }

    /// The next change. `None` once the server has ended the subscription in good order.
    pub async fn next(&mut self) -> Result<Option<Change>, Error> {
        while let Some(notification) = self.notifications.recv().await.transpose()? {
            return Ok(Some(match notification.method {
                Method::ToolsChanged => Change::Tools,
                Method::PromptsChanged => Change::Prompts,
                Method::ResourcesChanged => Change::Resources,
                Method::ResourceUpdated => Change::Resource(notification.target()?.into_owned()),
                _ => continue,
            }));
        }
        Ok(None)
    }
}
