//! The adapter for clients of 2024-11-05 to 2025-11-25, which open with `initialize`.
//!
//! It remembers what the client said then, turns a service's questions into requests, and turns
//! `resources/subscribe` and change notifications into `subscriptions/listen`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use mcp_ferrule_wire::Id;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{Endpoint, downgrade::downgrade, take_progress_token};
use crate::{
    Answers, CallInfo, Change, Context, Error, ErrorKind, Json, Method, Notifier, Object, Request, Revision, Service,
    changes::MAX_WATCHED,
    code,
    context::log_level_of,
    meta,
    model::{Capabilities, LogLevel, Subscription},
    random_id,
    rounds::call_answering,
    util::Background,
};

/// The pauses before listening again to a service that has ended a subscription.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What a session knows of its client. It has no task of its own until the client listens for changes.
pub(super) struct Handshake {
    pub revision: Revision,
    capabilities: Capabilities,
    client: Option<Json>,
    log_level: Arc<Mutex<LogLevel>>,
    questions: Mutex<OpenQuestions>,
    /// By URI; `None` stands for the lists.
    listens: Mutex<HashMap<Option<String>, Background>>,
}

#[derive(Default)]
struct OpenQuestions {
    last_id: u64,
    waiting: HashMap<Id, oneshot::Sender<Result<Object, Error>>>,
    no_more_answers: bool,
}

pub(super) fn read_log_level(level: Option<&Json>) -> Result<LogLevel, Error> {
    level.and_then(|level| level.decode().ok()).ok_or_else(|| {
        Error::invalid_params("The log level must be debug, info, notice, warning, error, critical, alert or emergency")
    })
}

impl Handshake {
    /// Reads an `initialize` request.
    pub fn open(request: &Request) -> Result<Self, Error> {
        let malformed =
            || Error::invalid_params("initialize needs a string `protocolVersion` and an object `capabilities`");
        let asked = request.params.get_str("protocolVersion").ok_or_else(malformed)?;
        let capabilities = request.params.get("capabilities").filter(|all| all.is_object()).ok_or_else(malformed)?;
        Ok(Handshake {
            revision: Revision::parse(&asked).filter(|it| it.has_handshake()).unwrap_or(Revision::LATEST_HANDSHAKE),
            capabilities: Capabilities(capabilities.clone()).without_tasks(),
            // A copy, so that a long session does not keep the whole message alive.
            client: request.params.get("clientInfo").and_then(Json::members).map(Json::from),
            log_level: Arc::new(Mutex::new(LogLevel::Info)),
            questions: Mutex::default(),
            listens: Mutex::default(),
        })
    }

    /// Fills `info` with what the session knows.
    pub fn describe(&self, info: &mut CallInfo) {
        (info.capabilities, info.client) = (self.capabilities.clone(), self.client.clone());
        info.log_level = Some(*self.log_level.lock());
    }

    /// Checks a request and fills `info`. A new log level takes effect here, in the order of arrival.
    pub fn admit(&self, request: &mut Request, info: &mut CallInfo) -> Result<(), Error> {
        if request.method.is_modern_only() {
            return Err(Error::method_not_found(request.method.as_str()));
        }
        if request.method == Method::SetLogLevel {
            *self.log_level.lock() = read_log_level(request.params.get("level"))?;
        }
        // Services trust the state that reaches them, and this client has no business sending any.
        Answers::strip(request);
        request.params.remove("task");
        info.progress_token = take_progress_token(request)?;
        self.describe(info);
        Ok(())
    }

    /// Answers an admitted request. `standing` is where notifications go that belong to no call.
    pub async fn respond(
        &self,
        endpoint: &Endpoint,
        request: Request,
        cx: &Context,
        standing: &Notifier,
    ) -> Result<Object, Error> {
        match request.method {
            Method::Ping | Method::SetLogLevel => Ok(Object::new()),
            Method::Initialize => Box::pin(self.greet(endpoint, cx)).await,
            Method::Subscribe => {
                Box::pin(self.subscribe(endpoint, request.target()?.into_owned(), cx, standing)).await?;
                Ok(Object::new())
            }
            Method::Unsubscribe => {
                let listening = self.listens.lock().remove(&Some(request.target()?.into_owned()));
                if let Some(listening) = listening {
                    // No update may follow the reply.
                    listening.stop().await;
                }
                Ok(Object::new())
            }
            _ => {
                let method = request.method.clone();
                let ask = |question| self.ask(endpoint, question, cx.info().notifier.as_ref().unwrap_or(standing));
                let reply = call_answering(&endpoint.service, request, cx, endpoint.limits.rounds, ask).await?;
                let mut result = reply.complete()?;
                downgrade(&mut result, &method, self.revision);
                Ok(result)
            }
        }
    }

    async fn greet(&self, endpoint: &Endpoint, cx: &Context) -> Result<Object, Error> {
        let mut result = endpoint.service.call(Request::new(Method::Discover), cx.clone()).await?.complete()?;
        let server = result.get("_meta").and_then(|all| all.get(meta::SERVER_INFO));
        let capabilities = result.get("capabilities").cloned().map(Capabilities).unwrap_or_default();
        downgrade(&mut result, &Method::Discover, self.revision);
        result.remove("supportedVersions");
        Ok(result
            .with("protocolVersion", self.revision.as_str())
            .with("capabilities", capabilities.without_tasks().0)
            .with("serverInfo", server.unwrap_or(Json::literal(r#"{"name":"unnamed","version":"0"}"#))))
    }

    pub async fn ask(
        &self,
        endpoint: &Endpoint,
        mut question: Request,
        Notifier(outlet): &Notifier,
    ) -> Result<Object, Error> {
        self.capabilities.check(&question)?;
        if question.params.get_str("mode").as_deref() == Some("url") {
            question.params.set_default("elicitationId", Json::string(&random_id()));
        }
        let unreachable = || Error::local(ErrorKind::Connection, "The client can no longer be asked");
        let (sender, answer) = oneshot::channel();
        let id = {
            let mut open = self.questions.lock();
            if open.no_more_answers {
                return Err(unreachable());
            }
            open.last_id += 1;
            let id = Id::Number(open.last_id);
            open.waiting.insert(id.clone(), sender);
            id
        };
        let _withdraw = scopeguard::guard((), |()| {
            if self.questions.lock().waiting.remove(&id).is_some() {
                outlet.send(None, Request::new(Method::Cancelled).with("requestId", id.to_json()));
            }
        });
        if !outlet.send(Some(&id), question) {
            return Err(unreachable());
        }
        let time = endpoint.limits.answer_time;
        let late = |_| Error::local(ErrorKind::Timeout, format!("The client gave no answer within {time:?}"));
        tokio::time::timeout(time, answer).await.map_err(late)?.map_err(|_| unreachable())?
    }

    /// Hands the client's response to the call that asked.
    pub fn answer(&self, id: &Id, outcome: Result<Object, Error>) {
        if let Some(waiting) = self.questions.lock().waiting.remove(id) {
            let _ = waiting.send(outcome);
        }
    }

    /// The client will send nothing more: open questions fail, and subscriptions end.
    pub fn hang_up(&self) {
        *self.questions.lock() = OpenQuestions { no_more_answers: true, ..OpenQuestions::default() };
        self.listens.lock().clear();
    }

    /// Starts passing on changes to the lists, unless that is under way.
    pub fn watch_lists(&self, endpoint: &Endpoint, mut info: CallInfo, standing: &Notifier) {
        self.describe(&mut info);
        // Log messages that belong to no call come this way too; the level in force is applied to each.
        info.log_level = Some(LogLevel::Debug);
        let listen = || self.listen(endpoint, Subscription::lists(), info, standing).0;
        self.listens.lock().entry(None).or_insert_with(listen);
    }

    async fn subscribe(
        &self,
        endpoint: &Endpoint,
        uri: String,
        cx: &Context,
        standing: &Notifier,
    ) -> Result<(), Error> {
        if self.listens.lock().len() > MAX_WATCHED {
            return Err(Error::invalid_params(format!(
                "At most {MAX_WATCHED} resources can be watched; unsubscribe from some"
            )));
        }
        let info = CallInfo { log_level: None, progress_token: None, ..cx.info().clone() };
        let (listening, acknowledged) = self.listen(endpoint, Subscription::resource(&uri), info, standing);
        if !acknowledged.await.map_err(|_| ended_at_once())??.uris.contains(&uri) {
            return Err(Error::method_not_found(Method::Subscribe.as_str()));
        }
        self.listens.lock().insert(Some(uri), listening);
        Ok(())
    }

    /// Listens in the background, and again whenever that ends, since the client cannot be told.
    /// The receiver gets what the service agreed to, or why it did not.
    fn listen(
        &self,
        endpoint: &Endpoint,
        wanted: Subscription,
        info: CallInfo,
        standing: &Notifier,
    ) -> (Background, oneshot::Receiver<Result<Subscription, Error>>) {
        let (sender, acknowledged) = oneshot::channel();
        let sender = Arc::new(Mutex::new(Some(sender)));
        let settle = move |outcome| drop(sender.lock().take().map(|sender| sender.send(outcome)));
        let (outlet, log_level, acknowledge) = (standing.0.clone(), self.log_level.clone(), settle.clone());
        let notifier = move |is_retry: bool| {
            let (outlet, log_level, acknowledge) = (outlet.clone(), log_level.clone(), acknowledge.clone());
            Notifier::new(move |notification| match notification.method {
                Method::Acknowledged if is_retry => {
                    let agreed = crate::Changes::wanted(&notification).unwrap_or_default();
                    every_change(agreed).all(|change| outlet.send(None, change.to_notification()))
                }
                Method::Acknowledged => {
                    acknowledge(crate::Changes::wanted(&notification));
                    true
                }
                Method::Log if log_level_of(&notification) < Some(*log_level.lock()) => true,
                _ => outlet.send(None, notification),
            })
        };
        let service = endpoint.service.clone();
        let listening = Background::start(async move {
            let (mut pause, mut is_retry) = (FIRST_PAUSE, false);
            loop {
                let cx = Context::new(CallInfo { notifier: Some(notifier(is_retry)), ..info.clone() });
                let request = Request::new(Method::Listen).with("notifications", Json::of(&wanted));
                let started = Instant::now();
                let end = cx.govern(std::pin::pin!(service.call(request, cx.clone()))).await;
                let error = end.and_then(Result::err).unwrap_or_else(ended_at_once);
                let is_final = error.code() == code::METHOD_NOT_FOUND;
                settle(Err(error));
                if is_final {
                    return;
                }
                if started.elapsed() > LONGEST_PAUSE {
                    pause = FIRST_PAUSE;
                }
                tokio::time::sleep(pause).await;
                (pause, is_retry) = ((pause * 2).min(LONGEST_PAUSE), true);
            }
        });
        (listening, acknowledged)
    }
}

fn ended_at_once() -> Error {
    Error::internal("The subscription ended at once")
}

/// All that may have changed while nobody was listening.
fn every_change(agreed: Subscription) -> impl Iterator<Item = Change> {
    let lists =
        [(agreed.tools, Change::Tools), (agreed.prompts, Change::Prompts), (agreed.resources, Change::Resources)];
    let lists = lists.into_iter().filter_map(|(is_agreed, change)| is_agreed.then_some(change));
    lists.chain(agreed.uris.into_iter().map(Change::Resource))
}
