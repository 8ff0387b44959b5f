//! Finds out which era a server speaks.

use std::{pin::pin, sync::Arc};

use futures_util::{FutureExt, future::FusedFuture};
use tokio::time::{sleep, timeout};

use super::{Channel, ConnectOptions, Era, Inner, Target, Transport, handshake::Handshake, link::Link, modern, stdio};
use crate::{CallInfo, Context, Error, ErrorKind, Json, Method, Object, Request, Revision, code};

pub(super) async fn open(target: &Target, options: &ConnectOptions) -> Result<Inner, Error> {
    let handshake = options.revision.or(Some(Revision::LATEST_HANDSHAKE));
    match target {
        Target::Command(command) => {
            let start = |revision| attempt(target, options, revision, |link| stdio::start(command, link));
            let opened = match start(options.revision).await {
                // Some servers exit on a method that they do not know.
                Err(error) if error.kind() == ErrorKind::Connection && options.revision.is_none() => {
                    start(handshake).await
                }
                opened => opened,
            };
            opened.map_err(|error| command.explain_failed_start(error))
        }
        #[cfg(feature = "http-client")]
        Target::Remote(remote) => {
            let http = super::http::Http::new(remote)?;
            match attempt(target, options, options.revision, |link| http.clone().streamable(link)).await {
                Err(error)
                    if matches!(error.http_status(), Some(400 | 404 | 405))
                        && options.revision != Some(Revision::MODERN) =>
                {
                    attempt(target, options, handshake, |link| http.legacy(link)).await.map_err(|_| error)
                }
                opened => opened,
            }
        }
    }
}

async fn attempt<F>(
    target: &Target,
    options: &ConnectOptions,
    revision: Option<Revision>,
    start: impl FnOnce(Arc<Link>) -> F,
) -> Result<Inner, Error>
where
    F: Future<Output = Result<Arc<dyn Transport>, Error>>,
{
    let link = Link::new(options);
    let connect = async { negotiate(Channel::new(start(link.clone()).await?, link.clone()), options, revision).await };
    timeout(options.start_time, connect).await.unwrap_or_else(|_| {
        let (time, stderr) = (options.start_time, link.last_words());
        Err(Error::local(
            ErrorKind::Timeout,
            format!("{target} did not answer within {time:?}; is it an MCP server?{stderr}"),
        ))
    })
}

impl Channel {
    pub(super) fn new(transport: Arc<dyn Transport>, link: Arc<Link>) -> Self {
        link.attach(&transport);
        Channel { transport, client: Json::of(&link.options.client), link }
    }
}

/// What the answer to `server/discover` says of a server.
enum Probed {
    Modern(Object),
    /// Try `initialize`, with this revision.
    Handshake(Revision),
}

async fn negotiate(channel: Channel, options: &ConnectOptions, revision: Option<Revision>) -> Result<Inner, Error> {
    let agreed = match revision {
        Some(revision) if revision.has_handshake() => shake_hands(&channel, revision).await,
        Some(_) => discover(&channel).await.map(|discovery| (Era::Modern, discovery)),
        None => probe_then_fall_back(&channel, options).await,
    };
    agreed.map(|(era, discovery)| Inner { channel, era, discovery })
}

async fn shake_hands(channel: &Channel, revision: Revision) -> Result<(Era, Object), Error> {
    let (handshake, discovery) = Handshake::open(channel, revision).await?;
    Ok((Era::Handshake(Box::new(handshake)), discovery))
}

async fn probe_then_fall_back(channel: &Channel, options: &ConnectOptions) -> Result<(Era, Object), Error> {
    let mut probe = pin!(probe(channel).fuse());
    // Where every request gets an answer of its own, silence says nothing about the era.
    let revision = tokio::select! {
        probed = &mut probe => match probed? {
            Probed::Modern(discovery) => return Ok((Era::Modern, discovery)),
            Probed::Handshake(revision) => revision,
        },
        () = sleep(options.probe_time), if !channel.transport.has_stream_per_call() => Revision::LATEST_HANDSHAKE,
    };
    // A server that was only slow to start now has both requests. If it accepts `initialize` it may have settled
    // on that era, so that answer counts; the probe's counts if it refuses or ignores `initialize`.
    let mut handshake = pin!(shake_hands(channel, revision));
    tokio::select! {
        biased;
        shaken = &mut handshake => match shaken {
            Err(refusal) if !probe.is_terminated() => match timeout(options.probe_time, probe).await {
                Ok(Ok(Probed::Modern(discovery))) => Ok((Era::Modern, discovery)),
                _ => Err(refusal),
            },
            shaken => shaken,
        },
        Ok(Probed::Modern(discovery)) = &mut probe => match timeout(options.probe_time, handshake).await {
            Ok(Ok(shaken)) => Ok(shaken),
            _ => Ok((Era::Modern, discovery)),
        },
    }
}

async fn discover(channel: &Channel) -> Result<Object, Error> {
    let cx = Context::new(CallInfo { capabilities: channel.link.options.capabilities.clone(), ..CallInfo::default() });
    modern::call(channel, Request::new(Method::Discover), &cx).await?.complete()
}

fn revisions(list: Option<Json>) -> Option<Vec<Revision>> {
    Some(list?.items()?.iter().filter_map(|date| Revision::parse(&date.as_str()?)).collect())
}

async fn probe(channel: &Channel) -> Result<Probed, Error> {
    let newest = |list: Option<Json>| {
        let newest = revisions(list.clone()).unwrap_or_default().into_iter().max();
        newest.ok_or_else(|| {
            let theirs = list.unwrap_or(Json::NULL);
            Error::new(
                code::UNSUPPORTED_VERSION,
                format!("The server speaks only {theirs}, and we speak none of those"),
            )
        })
    };
    let mut outcome = discover(channel).await;
    if let Err(error) = &outcome
        && error.code() == code::UNSUPPORTED_VERSION
    {
        match newest(error.data().and_then(|data| data.get("supported")))? {
            Revision::MODERN => outcome = Ok(discover(channel).await?),
            earlier => return Ok(Probed::Handshake(earlier)),
        }
    }
    match outcome {
        Ok(discovery) => match discovery.get("supportedVersions").map(|list| newest(Some(list.clone()))).transpose()? {
            Some(Revision::MODERN) => Ok(Probed::Modern(discovery)),
            // A careless handshake server answers any method with some result.
            earlier => Ok(Probed::Handshake(earlier.unwrap_or(Revision::LATEST_HANDSHAKE))),
        },
        Err(error) if matches!(error.code(), code::HEADER_MISMATCH | code::MISSING_CAPABILITY) => Err(error),
        Err(error) if error.kind() == ErrorKind::Unauthorized => Err(error),
        Err(error) if error.kind() == ErrorKind::Protocol || error.http_status().is_some() => {
            Ok(Probed::Handshake(Revision::LATEST_HANDSHAKE))
        }
        Err(error) => Err(error),
    }
}
