//! The adapter for servers of 2024-11-05 to 2025-11-25.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{Channel, link::LiveCall, parking::Parking};
use crate::{
    Answers, Changes, Context, Error, ErrorKind, Json, Method, Object, Reply, Request, Revision, excerpt, meta,
    model::{Capabilities, LogLevel, Subscription},
};

pub(super) struct Handshake {
    pub revision: Revision,
    offers: Capabilities,
    has_logging: bool,
    /// The level that the server was last told. Each call filters for itself.
    log_level: Mutex<Option<LogLevel>>,
    /// How many listeners watch each resource.
    watched: Mutex<HashMap<String, usize>>,
    /// Counts the sessions, so that calls which find one expired start only one new one.
    session: tokio::sync::RwLock<u64>,
    parking: Parking,
}

/// A request of the adapter's own.
async fn ask(channel: &Channel, request: Request) -> Result<Object, Error> {
    LiveCall::start(channel, request, &Context::default(), false).await?.outcome().await
}

async fn initialize(channel: &Channel, wanted: Revision) -> Result<(Revision, Object), Error> {
    let request = Request::new(Method::Initialize)
        .with("protocolVersion", wanted.as_str())
        .with("capabilities", channel.link.options.capabilities.without_tasks().0)
        .with("clientInfo", channel.client.clone());
    let mut result = ask(channel, request).await?;
    let offered = result.remove("protocolVersion").unwrap_or(Json::NULL);
    let revision = offered.as_str().and_then(|date| Revision::parse(&date)).filter(|it| it.has_handshake());
    let unknown =
        || Error::internal(format!("The server chose revision {}, which we do not speak", excerpt(offered.text())));
    let revision = revision.ok_or_else(unknown)?;
    channel.link.agree_on(revision);
    let mut message = Vec::new();
    Request::new(Method::Initialized).write(None, &mut message);
    channel.transport.clone().post(message).await?;
    channel.transport.clone().initialized().await?;
    Ok((revision, result))
}

fn is_expired_session(error: &Error) -> bool {
    error.kind() == ErrorKind::Connection && error.http_status() == Some(404)
}

impl Handshake {
    /// Shakes hands. Also returns what the server said, in the shape of `server/discover`.
    pub async fn open(channel: &Channel, wanted: Revision) -> Result<(Self, Object), Error> {
        let (revision, mut result) = initialize(channel, wanted).await?;
        let offers = result.get("capabilities").cloned().map(Capabilities).unwrap_or_default().without_tasks();
        if let Some(server) = result.remove("serverInfo") {
            result.edit("_meta", |all| all.set(meta::SERVER_INFO, server));
        }
        result.set("supportedVersions", Json::of(&Revision::ALL.map(Revision::as_str)));
        result.set("capabilities", offers.0.clone());
        let (has_logging, (log_level, watched, session, parking)) = (offers.has(&["logging"]), Default::default());
        Ok((Handshake { revision, offers, has_logging, log_level, watched, session, parking }, result))
    }

    pub async fn call(
        &self,
        channel: &Channel,
        discovery: &Object,
        mut request: Request,
        cx: &Context,
    ) -> Result<Reply, Error> {
        match request.method {
            Method::Discover => return Ok(Reply::Complete(discovery.clone())),
            Method::Listen => return Box::pin(self.listen(channel, &request, cx)).await,
            _ if request.method.is_modern_only() => return Err(Error::method_not_found(request.method.as_str())),
            _ if request.params.get("requestState").is_some() => {
                return Box::pin(self.parking.resume(&request, cx)).await;
            }
            _ => Answers::strip(&mut request),
        }
        let session = *self.session.read().await;
        match self.send(channel, request.clone(), cx).await {
            // The server refused the request unread, so sending it again repeats nothing.
            Err(error) if is_expired_session(&error) => {
                Box::pin(self.renew(channel, session)).await?;
                Box::pin(self.send(channel, request, cx)).await
            }
            reply => reply,
        }
    }

    async fn send(&self, channel: &Channel, request: Request, cx: &Context) -> Result<Reply, Error> {
        if let Some(wanted) = cx.info().log_level.filter(|_| self.has_logging)
            && self.log_level.lock().is_none_or(|level| wanted < level)
        {
            *self.log_level.lock() = Some(wanted);
            // Some servers declare logging and then refuse this; the call itself can still work.
            let _ = Box::pin(ask(channel, Request::new(Method::SetLogLevel).with("level", Json::of(&wanted)))).await;
        }
        self.parking.follow(LiveCall::start(channel, request, cx, true).await?, cx).await
    }

    async fn renew(&self, channel: &Channel, expired: u64) -> Result<(), Error> {
        let mut session = self.session.write().await;
        if *session == expired {
            initialize(channel, self.revision).await?;
            *session += 1;
            *self.log_level.lock() = None;
            let watched: Vec<_> = self.watched.lock().keys().cloned().collect();
            for uri in watched {
                let _ = ask(channel, Request::new(Method::Subscribe).with("uri", uri.as_str())).await;
            }
        }
        Ok(())
    }

    async fn listen(&self, channel: &Channel, request: &Request, cx: &Context) -> Result<Reply, Error> {
        let wanted = Changes::wanted(request)?;
        channel.link.admit_listener(cx);
        let uris = if self.offers.has(&["resources", "subscribe"]) { wanted.uris } else { Vec::new() };
        uris.iter().for_each(|uri| *self.watched.lock().entry(uri.clone()).or_default() += 1);
        let _unwatch = scopeguard::guard((), |()| uris.iter().for_each(|uri| self.unwatch(channel, uri)));
        for uri in &uris {
            // Subscribing twice is harmless, and this way each listener learns of a refusal.
            Box::pin(self.call(channel, &Object::new(), Request::new(Method::Subscribe).with("uri", uri.as_str()), cx))
                .await?;
        }
        // Servers send list changes that they never declared, so having the list is enough.
        let agreed = Subscription {
            tools: wanted.tools && self.offers.has(&["tools"]),
            prompts: wanted.prompts && self.offers.has(&["prompts"]),
            resources: wanted.resources && self.offers.has(&["resources"]),
            uris: uris.clone(),
        };
        tokio::select! {
            biased;
            never = channel.link.changes.listen(agreed, cx) => never,
            failure = channel.link.failed() => Err(failure),
        }
    }

    fn unwatch(&self, channel: &Channel, uri: &str) {
        let mut watched = self.watched.lock();
        let Some(count) = watched.get_mut(uri) else { return };
        *count -= 1;
        if *count == 0 {
            watched.remove(uri);
            channel.link.tell(Request::new(Method::Unsubscribe).with("uri", uri));
        }
    }
}
