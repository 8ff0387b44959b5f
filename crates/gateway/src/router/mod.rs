//! One service in front of several.

mod names;

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;
use mcp_ferrule::{
    AnyService, Changes, Context, Error, Json, Listener, Method, Object, Reply, Request, Revision, Service,
    UriTemplate, code, list_all, meta,
    model::{Discovery, Implementation, Subscription, TASKS_EXTENSION},
    nearest,
};
use parking_lot::RwLock;
use serde_json::json;

/// One of the services behind a [`Router`].
pub struct Source {
    /// What it is called in messages, and where two sources use one name.
    pub name: String,
    /// What answers for it.
    pub service: AnyService,
}

/// Offers all that its sources offer. Where two use the same name, the earlier one keeps it.
pub struct Router {
    sources: Vec<Source>,
    /// For each list, where its items came from when it was last read.
    routes: RwLock<HashMap<Method, Arc<Routes>>>,
}

/// From what a client knows an item by, to its source and what the source knows it by.
type Routes = HashMap<String, (usize, String)>;

fn key_of(list: &Method) -> &'static str {
    match list {
        Method::ListResources => "uri",
        Method::ListResourceTemplates => "uriTemplate",
        _ => "name",
    }
}

impl Router {
    /// A router over `sources`.
    pub fn new(sources: Vec<Source>) -> Self {
        Router { sources, routes: RwLock::default() }
    }

    async fn list(&self, list: Method, cx: &Context) -> Vec<Json> {
        let lists = join_all(self.sources.iter().map(|source| list_all(&source.service, list.clone(), cx))).await;
        let (key, mut routes, mut merged) = (key_of(&list), Routes::new(), Vec::new());
        for (index, (source, items)) in self.sources.iter().zip(lists).enumerate() {
            let items = items.inspect_err(|error| tracing::warn!("{}: {error}", source.name)).unwrap_or_default();
            for item in items.iter().filter_map(Json::members) {
                let Some(own) = item.get_str(key).map(String::from) else { continue };
                let shown = match routes.contains_key(&own) {
                    false => own.clone(),
                    true if key == "name" => names::distinct(&own, &source.name),
                    true => continue,
                };
                merged.push(item.with(key, shown.as_str()).to_json());
                routes.insert(shown, (index, own));
            }
        }
        self.routes.write().insert(list, Arc::new(routes));
        merged
    }

    /// Looks in the routes of `list`, and reads the list again if nothing is found.
    async fn find<T>(&self, list: Method, cx: &Context, look: impl Fn(&Routes) -> Option<T>) -> Result<T, Arc<Routes>> {
        let current = || self.routes.read().get(&list).cloned().unwrap_or_default();
        if let Some(found) = look(&current()) {
            return Ok(found);
        }
        self.list(list.clone(), cx).await;
        let routes = current();
        look(&routes).ok_or(routes)
    }

    async fn find_named(&self, list: Method, kind: &str, name: &str, cx: &Context) -> Result<(usize, String), Error> {
        let unknown =
            |routes: Arc<Routes>| Error::unknown(kind, name, &nearest(name, routes.keys().map(String::as_str)));
        self.find(list, cx, |routes| routes.get(name).cloned()).await.map_err(unknown)
    }

    async fn owner_of(&self, uri: &str, cx: &Context) -> Option<usize> {
        let by_template = |routes: &Routes| {
            let fits = |template: &str| {
                template == uri || UriTemplate::parse(template).is_ok_and(|it| it.matches(uri).is_some())
            };
            routes.iter().filter(|(template, _)| fits(template)).map(|(_, (index, _))| *index).min()
        };
        match self.find(Method::ListResources, cx, |routes| Some(routes.get(uri)?.0)).await {
            Ok(index) => Some(index),
            Err(_) => self.find(Method::ListResourceTemplates, cx, by_template).await.ok(),
        }
    }

    async fn call_named(&self, list: Method, kind: &str, request: Request, cx: Context) -> Result<Reply, Error> {
        let (index, own) = self.find_named(list, kind, &request.target()?, &cx).await?;
        let mut reply = self.sources[index].service.call(request.with("name", own.as_str()), cx).await?;
        if let Reply::Task(handle) = &mut reply {
            label_task(handle, index);
        }
        Ok(reply)
    }

    async fn call_task(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let id = request.target()?.into_owned();
        let route = id
            .split_once(':')
            .and_then(|(index, own)| Some((index.parse().ok().filter(|it| *it < self.sources.len())?, own)));
        let (index, own): (usize, _) = route.ok_or_else(|| Error::invalid_params("Unknown or expired task"))?;
        let mut reply = self.sources[index].service.call(request.with("taskId", own), cx).await?;
        label_task(reply.members_mut(), index);
        Ok(reply)
    }

    async fn read(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let uri = request.target()?.into_owned();
        if let Some(index) = self.owner_of(&uri, &cx).await {
            return self.sources[index].service.call(request, cx).await;
        }
        // Tools link to resources that are in no list.
        for source in &self.sources {
            match source.service.call(request.clone(), cx.clone()).await {
                Err(error)
                    if matches!(
                        error.code(),
                        code::RESOURCE_NOT_FOUND | code::INVALID_PARAMS | code::METHOD_NOT_FOUND
                    ) => {}
                reply => return reply,
            }
        }
        Err(Error::resource_not_found(&uri))
    }

    async fn complete(&self, mut request: Request, cx: Context) -> Result<Reply, Error> {
        let reference = request.params.get("ref").and_then(Json::members).unwrap_or_default();
        let index = match (reference.get_str("name"), reference.get_str("uri")) {
            (Some(name), _) => {
                let (index, own) = self.find_named(Method::ListPrompts, "prompt", &name, &cx).await?;
                request.params.edit("ref", |reference| reference.set("name", own.as_str()));
                index
            }
            (_, Some(uri)) => {
                self.owner_of(&uri, &cx).await.ok_or_else(|| Error::invalid_params("Unknown resource template"))?
            }
            _ => return Err(Error::invalid_params("`ref` must name a prompt or a resource template")),
        };
        self.sources[index].service.call(request, cx).await
    }

    async fn discover(&self, request: Request, cx: Context) -> Object {
        let replies =
            join_all(self.sources.iter().map(|source| source.service.call(request.clone(), cx.clone()))).await;
        let found = replies.into_iter().filter_map(|reply| reply.and_then(Reply::complete).ok());
        let instructions: Vec<_> = found.filter_map(|result| Discovery::from_result(&result).instructions).collect();
        let capabilities = json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true},
            "completions": {},
            "logging": {},
            "extensions": {TASKS_EXTENSION: {}},
        });
        let result = Object::new()
            .with("supportedVersions", Json::of(&Revision::ALL.map(Revision::as_str)))
            .with("capabilities", capabilities)
            .with("_meta", json!({meta::SERVER_INFO: Implementation::new("ferrule", env!("CARGO_PKG_VERSION"))}));
        if instructions.is_empty() { result } else { result.with("instructions", instructions.join("\n\n").as_str()) }
    }

    async fn listen(&self, request: &Request, cx: &Context) -> Result<Reply, Error> {
        let (wanted, changes) = (Changes::wanted(request)?, Changes::default());
        let owners = join_all(wanted.uris.iter().map(|uri| self.owner_of(uri, cx))).await;
        let listeners = join_all(self.sources.iter().enumerate().map(|(index, source)| {
            let own = wanted.uris.iter().zip(&owners).filter(|(_, owner)| **owner == Some(index));
            let wanted = Subscription { uris: own.map(|(uri, _)| uri.clone()).collect(), ..wanted.clone() };
            async move { Listener::open(source.service.clone(), &wanted, cx.info().clone()).await }
        }));
        let listeners: Vec<_> = listeners.await.into_iter().flatten().collect();
        let uris = listeners.iter().flat_map(|listener| listener.agreed.uris.clone()).collect();
        let relays = listeners.into_iter().map(async |mut listener| {
            while let Ok(Some(change)) = listener.next().await {
                changes.publish(&change.to_notification());
            }
        });
        tokio::join!(biased; changes.listen(Subscription { uris, ..wanted }, cx), join_all(relays)).0
    }
}

/// A task's id says which source has it, so that nothing needs remembering.
fn label_task(task: &mut Object, source: usize) {
    if let Some(id) = task.get_str("taskId").map(|id| format!("{source}:{id}")) {
        task.set("taskId", id.as_str());
    }
}

impl Service for Router {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        if let Some(key) = request.method.list_key() {
            if request.params.get("cursor").is_some_and(|cursor| !cursor.is_null()) {
                return Err(Error::invalid_params("Unknown cursor; this list has one page"));
            }
            return Ok(Reply::Complete(Object::new().with(key, Json::array(&self.list(request.method, &cx).await))));
        }
        match request.method {
            Method::CallTool => self.call_named(Method::ListTools, "tool", request, cx).await,
            Method::GetPrompt => self.call_named(Method::ListPrompts, "prompt", request, cx).await,
            Method::ReadResource => self.read(request, cx).await,
            Method::Complete => self.complete(request, cx).await,
            Method::GetTask | Method::UpdateTask | Method::CancelTask => self.call_task(request, cx).await,
            Method::Discover => Ok(Reply::Complete(self.discover(request, cx).await)),
            Method::Listen => self.listen(&request, &cx).await,
            _ => Err(Error::method_not_found(request.method.as_str())),
        }
    }
}
