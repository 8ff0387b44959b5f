//! The settings of a client, and its answers to questions.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, ready};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Client, Inner};
use crate::{
    AnyService, CallInfo, Caller, ConnectOptions, Connection, Context, Conversation, Error, Json, Method, Object,
    Request, Revision, Service, Target,
    model::{
        Action, Capabilities, Discovery, Elicitation, Elicited, Implementation, LogLevel, LogMessage, Root, Sampled,
        Sampling, TASKS_EXTENSION,
    },
    outbound::Answerer,
    schema,
};

pub(super) enum Source {
    Target(Target),
    Service(AnyService),
}

/// A [`Client`] that is not yet connected. Each handler that is set declares its capability.
#[must_use]
pub struct ClientBuilder {
    source: Source,
    options: ConnectOptions,
    handlers: Handlers,
    capabilities: Value,
    info: CallInfo,
}

#[derive(Clone, Default)]
pub(super) struct Handlers {
    answerers: Vec<(Method, Answerer)>,
    pub log: Option<Arc<dyn Fn(LogMessage) + Send + Sync>>,
}

impl Handlers {
    pub fn answer(&self, question: Request) -> BoxFuture<'static, Result<Object, Error>> {
        match self.answerers.iter().rfind(|(method, _)| *method == question.method) {
            Some((_, answer)) => answer(question),
            None => Box::pin(ready(Err(Error::method_not_found(question.method.as_str())))),
        }
    }
}

impl ClientBuilder {
    pub(super) fn new(source: Source) -> Self {
        let (options, handlers, info) = Default::default();
        ClientBuilder { source, options, handlers, capabilities: json!({"extensions": {TASKS_EXTENSION: {}}}), info }
    }

    /// What the client calls itself.
    pub fn name(self, name: &str, version: &str) -> Self {
        self.options(|options| options.client = Implementation::new(name, version))
    }

    /// Asks for this revision instead of finding out which the server speaks.
    pub fn revision(self, revision: Revision) -> Self {
        self.options(|options| options.revision = Some(revision))
    }

    /// How long a call to another process may go without a reply or progress. Default: 60 seconds.
    pub fn timeout(self, time: Duration) -> Self {
        self.options(|options| options.quiet_time = Some(time))
    }

    /// Changes any other option.
    pub fn options(mut self, change: impl FnOnce(&mut ConnectOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Who the calls to a [local](Client::local) service are made for.
    pub fn caller(mut self, caller: Caller) -> Self {
        self.info.caller = caller;
        self
    }

    /// Does not declare the tasks extension, so that every call waits for its result.
    pub fn without_tasks(mut self) -> Self {
        self.capabilities.as_object_mut().map(|all| all.shift_remove("extensions"));
        self
    }

    /// Receives the server's log messages of `level` and above.
    pub fn on_log(mut self, level: LogLevel, receive: impl Fn(LogMessage) + Send + Sync + 'static) -> Self {
        self.info.log_level = Some(level);
        self.handlers.log = Some(Arc::new(receive));
        self
    }

    /// Puts the server's forms, and its requests to visit a page, to the user. Fields that an accepted form leaves
    /// out get their defaults.
    pub fn on_elicit<F>(mut self, ask: impl Fn(Elicitation) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Elicited, Error>> + Send + 'static,
    {
        self.capabilities["elicitation"] = json!({"form": {}, "url": {}});
        self.on(Method::Elicit, move |question: Elicitation| {
            let (form, answer) = (question.requested_schema.clone(), ask(question));
            async move { answer.await.map(|answer| with_defaults(answer, form)) }
        })
    }

    /// Lets the server ask your model. The protocol wants a person to be able to refuse.
    pub fn on_sample<F>(mut self, sample: impl Fn(Sampling) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Sampled, Error>> + Send + 'static,
    {
        self.capabilities["sampling"] = json!({});
        self.on(Method::Sample, sample)
    }

    /// The folders that the server is told of when it asks.
    pub fn roots(mut self, roots: Vec<Root>) -> Self {
        self.capabilities["roots"] = json!({});
        self.on(Method::ListRoots, move |_: Json| ready(Ok(json!({"roots": roots}))))
    }

    fn on<Q: DeserializeOwned, A: Serialize, F>(
        mut self,
        method: Method,
        answer: impl Fn(Q) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<A, Error>> + Send + 'static,
    {
        let answerer: Answerer = Arc::new(move |question| {
            let answer = question.decode().map(&answer);
            Box::pin(async move { Ok(Object::of(&answer?.await?)) })
        });
        self.handlers.answerers.push((method, answerer));
        self
    }

    /// Starts or reaches the server.
    pub async fn connect(self) -> Result<Client, Error> {
        let ClientBuilder { source, mut options, handlers, capabilities, mut info } = self;
        let standing = handlers.clone();
        options.capabilities = Capabilities(capabilities.into());
        options.answerer = Some(Arc::new(move |question| standing.answer(question)));
        (info.capabilities, info.client) = (options.capabilities.clone(), Some(Json::of(&options.client)));
        info.conversation = Some(Conversation::default());
        let (service, connection, discovery) = match source {
            Source::Target(target) => {
                let connection = Connection::open(&target, &options).await?;
                (AnyService::new(connection.clone()), Some(connection.clone()), connection.discovery())
            }
            Source::Service(service) => {
                let reply = service.call(Request::new(Method::Discover), Context::new(info.clone())).await?;
                (service, None, Discovery::from_result(&reply.complete()?))
            }
        };
        Ok(Client(Arc::new(Inner {
            service,
            connection,
            discovery,
            info,
            handlers,
            max_rounds: options.limits.rounds,
        })))
    }
}

fn with_defaults(mut answer: Elicited, form: Option<Value>) -> Elicited {
    if let Some(form) = form.filter(|_| answer.action == Action::Accept)
        && let Value::Object(content) = answer.content.get_or_insert_with(|| json!({}))
    {
        for (name, default) in schema::properties(&form).filter_map(|(name, field)| Some((name, field.get("default")?)))
        {
            content.entry(name).or_insert_with(|| default.clone());
        }
    }
    answer
}
