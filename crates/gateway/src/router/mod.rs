//! Which source a name or URI belongs to.

mod backend;
mod instances;
mod lists;
pub(crate) mod names;
mod source;

use std::{
    collections::{BTreeMap, HashSet, hash_map::Entry},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use foldhash::HashMap;
use futures_util::future::join_all;
use mcp_ferrule::{
    Change, Changes, Context, Error, Json, Method, Object, Reply, Request, Service, UriTemplate, code, list_all,
    model::{Discovery, Subscription},
};
use parking_lot::RwLock;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::lists::{Item, List};
pub use self::{
    backend::Backend,
    source::{Databases, Source, Traits},
};
use crate::{
    context::{OWN_TOOLS, READ_RESULT},
    guard::policy::Verdict,
};

/// What outlives a change of settings.
#[derive(Default)]
pub(crate) struct Hub {
    changes: Changes,
    /// Grows whenever a backend's list differs from before.
    generation: AtomicU64,
}

impl Hub {
    pub fn announce(&self, change: &Change) {
        self.changes.publish(&change.to_notification());
    }
}

/// An item, and what clients know it by.
pub(crate) struct Route {
    pub name: String,
    pub source: Arc<Source>,
    pub item: Arc<Item>,
    /// The definition under that name.
    pub shown: Json,
    pub verdict: OnceLock<Verdict>,
}

#[derive(Default)]
pub(crate) struct Table {
    generation: Option<u64>,
    pub routes: Vec<Arc<Route>>,
    by_name: HashMap<String, Arc<Route>>,
}

impl Table {
    pub fn get(&self, name: &str) -> Option<&Arc<Route>> {
        self.by_name.get(name)
    }
}

impl Route {
    /// A read of `uri`, for the guard to judge. One that the server has listed itself can carry no data out.
    pub fn to_resource(source: &Arc<Source>, uri: &str, is_listed: bool) -> Self {
        let definition = Object::new().with("uri", uri);
        let item = Item {
            own_name: uri.into(),
            definition,
            claims_read_only: true,
            claims_closed_world: is_listed,
            is_pinned: true.into(),
        };
        Route {
            name: uri.into(),
            source: source.clone(),
            item: Arc::new(item),
            shown: Json::NULL,
            verdict: OnceLock::new(),
        }
    }
}

pub(crate) struct Router {
    pub sources: Vec<Arc<Source>>,
    hub: Arc<Hub>,
    tables: [RwLock<Arc<Table>>; 4],
    /// With more tools than this, search takes its names. `None` if the gateway has no tools of its own.
    search_above: Option<usize>,
    descriptions: BTreeMap<String, String>,
}

fn is_not_found(error: &Error) -> bool {
    matches!(error.code(), code::RESOURCE_NOT_FOUND | code::METHOD_NOT_FOUND)
}

impl Router {
    pub fn new(
        hub: Arc<Hub>,
        sources: Vec<Source>,
        search_above: Option<usize>,
        descriptions: BTreeMap<String, String>,
    ) -> Self {
        let sources = sources.into_iter().map(Arc::new).collect();
        Router { sources, hub, tables: Default::default(), search_above, descriptions }
    }

    /// The same for other sources.
    pub fn over(&self, sources: Vec<Source>) -> Self {
        Router::new(self.hub.clone(), sources, self.search_above, self.descriptions.clone())
    }

    /// The sources whose resources, prompts and instructions are served.
    pub fn whole_sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.iter().filter(|source| !source.traits.has_only_tools)
    }

    /// The sources whose items of this kind are kept. A folder may hold more files than are worth keeping.
    fn keeping(&self, list: List) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.iter().filter(move |source| match list {
            List::Tools => true,
            List::Resources if source.backend.is_built_in() => false,
            _ => !source.traits.has_only_tools,
        })
    }

    /// The list as the sources have it now.
    pub async fn list(&self, list: List) -> Arc<Table> {
        let changing =
            self.keeping(list).filter(|source| !(source.backend.is_built_in() && source.backend.is_current(list)));
        join_all(changing.map(|source| source.backend.read_briefly(list))).await;
        self.table(list)
    }

    /// The tools, for which only those of the `wanted` sources are asked that have changed or were never read.
    pub async fn current_tools(&self, wanted: impl Fn(&Source) -> bool) -> Arc<Table> {
        let stale = self.sources.iter().filter(|source| wanted(source) && !source.backend.is_current(List::Tools));
        join_all(stale.map(|source| source.backend.read_briefly(List::Tools))).await;
        self.table(List::Tools)
    }

    /// The list as it was last read.
    pub fn table(&self, list: List) -> Arc<Table> {
        let (generation, slot) = (Some(self.hub.generation.load(SeqCst)), &self.tables[list as usize]);
        if let Some(table) = Some(slot.read()).filter(|table| table.generation == generation) {
            return table.clone();
        }
        let table = Arc::new(Table { generation, ..self.build(list) });
        *slot.write() = table.clone();
        table
    }

    /// Where two items want one name, it goes to the one that needed no cleaning, and then to the earlier source.
    fn build(&self, list: List) -> Table {
        let mut seen = HashSet::new();
        let items = self
            .keeping(list)
            .flat_map(|source| source.backend.items(list).into_iter().map(move |item| (source, item)));
        let items: Vec<_> =
            items.filter(|(source, item)| seen.insert((source.name(), item.own_name.clone()))).collect();
        let has_names = list.key() == "name";
        let wanted = |(source, item): &(&Arc<Source>, Arc<Item>)| {
            if has_names { names::preferred(source, &item.own_name) } else { item.own_name.clone() }
        };
        let mut order: Vec<_> = items.iter().map(wanted).enumerate().collect();
        order.sort_by_cached_key(|(index, name)| {
            has_names && *name != names::natural(items[*index].0, &items[*index].1.own_name)
        });
        let (mut table, mut placed) = (Table::default(), Vec::new());
        for (index, mut name) in order {
            let (source, item) = &items[index];
            let is_ours = |above| OWN_TOOLS.contains(&&*name) && (name == READ_RESULT || items.len() > above);
            if (list == List::Tools && self.search_above.is_some_and(is_ours))
                || (has_names && table.by_name.contains_key(&name))
            {
                name = names::distinct(source, &item.own_name);
            }
            if let Entry::Vacant(slot) = table.by_name.entry(name.clone()) {
                let mut shown = item.definition.clone().with(list.key(), name.as_str());
                self.descriptions
                    .get(&name)
                    .filter(|_| list == List::Tools)
                    .inspect(|text| shown.set("description", text.as_str()));
                let shown = shown.to_json();
                let route = Arc::new(Route {
                    name,
                    source: (*source).clone(),
                    item: item.clone(),
                    shown,
                    verdict: OnceLock::new(),
                });
                slot.insert(route.clone());
                placed.push((index, route));
            }
        }
        placed.sort_by_key(|(index, _)| *index);
        Table { routes: placed.into_iter().map(|(_, route)| route).collect(), ..table }
    }

    /// The tool or prompt called `name`. Only sources that could have it are waited for.
    pub async fn find(&self, list: List, name: &str) -> Result<Option<Arc<Route>>, Error> {
        let look = || self.table(list).by_name.get(name).cloned();
        match look() {
            Some(route) if route.source.backend.is_current(list) => Ok(Some(route)),
            Some(route) => Box::pin(route.source.backend.read(list)).await.map(|()| look()),
            None => Box::pin(self.find_unlisted(list, name)).await,
        }
    }

    async fn find_unlisted(&self, list: List, name: &str) -> Result<Option<Arc<Route>>, Error> {
        let mut failure = None;
        let candidates: Vec<_> = self.keeping(list).filter(|source| names::may_belong_to(source, name)).collect();
        for source in candidates {
            failure = source.backend.read(list).await.err().or(failure);
            if let Some(route) = self.table(list).by_name.get(name) {
                return Ok(Some(route.clone()));
            }
        }
        failure.map_or(Ok(None), Err)
    }

    /// The source that lists `uri`, or a template that it fits or is.
    pub async fn owner_of(&self, uri: &str) -> Option<Arc<Source>> {
        let fits = |route: &&Arc<Route>| {
            route.name == uri || UriTemplate::parse(&route.name).is_ok_and(|it| it.matches(uri).is_some())
        };
        let look = || {
            let listed = self.table(List::Resources).by_name.get(uri).cloned();
            listed
                .or_else(|| self.table(List::Templates).routes.iter().find(fits).cloned())
                .map(|route| route.source.clone())
        };
        if let Some(source) = look() {
            return Some(source);
        }
        tokio::join!(self.list(List::Resources), self.list(List::Templates));
        look()
    }

    /// The reply of the built-in source that has the resource, if one does.
    pub async fn read_built_in(&self, request: &Request, cx: &Context) -> Option<(&Source, Result<Reply, Error>)> {
        for source in self.whole_sources().filter(|source| source.backend.is_built_in()) {
            match source.backend.call(request.clone(), cx.clone()).await {
                Err(error) if is_not_found(&error) => {}
                reply => return Some((source, reply)),
            }
        }
        None
    }

    /// The first page has the resources of all other servers, and the first page of each built-in source.
    pub async fn list_resources(&self, request: Request, cx: &Context) -> Result<Object, Error> {
        let cursor = request
            .params
            .get("cursor")
            .filter(|cursor| !cursor.is_null())
            .map(|cursor| cursor.as_str().unwrap_or_default());
        let place = cursor.as_deref().map(|cursor| cursor.split_once(':').unwrap_or_default());
        let (mut resources, mut next, mut is_known) = (Vec::new(), None, place.is_none());
        for source in self
            .whole_sources()
            .filter(|it| it.backend.is_built_in() && place.is_none_or(|(name, _)| name == it.name()))
        {
            let own = place
                .into_iter()
                .fold(Request::new(Method::ListResources), |own, (_, cursor)| own.with("cursor", cursor));
            let page = match source.backend.call(own, cx.clone()).await {
                Err(error) if is_not_found(&error) => continue,
                page => page?.complete()?,
            };
            resources.extend(page.get("resources").and_then(Json::items).unwrap_or_default());
            (next, is_known) =
                (next.or(page.get_str("nextCursor").map(|cursor| format!("{}:{cursor}", source.name()))), true);
        }
        if !is_known {
            return Err(unknown_cursor());
        }
        if place.is_none() {
            let mut own = BTreeMap::new();
            for source in self.whole_sources() {
                own.extend(source.backend.running_for(cx.caller()).map(|backend| (source.name(), backend)));
            }
            let table = self.list(List::Resources).await;
            let common = table.routes.iter().filter(|route| !own.contains_key(route.source.name()));
            resources.extend(common.map(|route| route.shown.clone()));
            for backend in own.values() {
                resources.extend(list_all(backend, Method::ListResources, cx).await.unwrap_or_default());
            }
        }
        Ok(next.iter().fold(Object::new().with("resources", Json::array(&resources)), |page, next| {
            page.with("nextCursor", next.as_str())
        }))
    }

    pub async fn complete(&self, mut request: Request, cx: Context) -> Result<Reply, Error> {
        let reference = request.params.get("ref").and_then(Json::members).unwrap_or_default();
        let source = match (reference.get_str("name"), reference.get_str("uri")) {
            (Some(name), _) => {
                let route =
                    self.find(List::Prompts, &name).await?.ok_or_else(|| Error::unknown("prompt", &name, &[]))?;
                request.params.edit("ref", |reference| reference.set("name", route.item.own_name.as_str()));
                route.source.clone()
            }
            (_, Some(uri)) => {
                self.owner_of(&uri).await.ok_or_else(|| Error::invalid_params("Unknown resource template"))?
            }
            _ => return Err(Error::invalid_params("`ref` must name a prompt or a resource template")),
        };
        match source.backend.call(request, cx).await {
            // We declare completions for all, whether or not this source has any.
            Err(error) if is_not_found(&error) => {
                Ok(Reply::Complete(Object::new().with("completion", Json::literal(r#"{"values":[]}"#))))
            }
            reply => reply,
        }
    }

    /// What each source tells the model, under its name.
    pub async fn instructions(&self) -> Vec<String> {
        let of = async |source: &Arc<Source>| {
            let discovery = source.backend.call(Request::new(Method::Discover), Context::new(backend::own_context()));
            let patience = if source.backend.is_starting() {
                Instant::now()
            } else {
                Instant::now() + std::time::Duration::from_secs(2)
            };
            let result =
                timeout_at(patience.max(source.backend.created + lists::START_WAIT), discovery).await.ok()?.ok()?;
            let text =
                Discovery::from_result(&result.complete().ok()?).instructions.filter(|text| !text.trim().is_empty())?;
            Some(if source.is_prefixed {
                format!("About the tools named {}…:\n{text}", names::preferred(source, ""))
            } else {
                text
            })
        };
        join_all(self.whole_sources().map(of)).await.into_iter().flatten().collect()
    }

    /// Opens a subscription, and returns what keeps it going.
    pub async fn listen(
        &self,
        request: &Request,
        cx: Context,
    ) -> Result<impl Future<Output = Result<Reply, Error>> + use<>, Error> {
        let mut wanted = Changes::wanted(request)?;
        let watch = async |uri: &String| {
            let (source, own) = (self.owner_of(uri).await?, Subscription::resource(uri));
            let backend = source.backend.instance_for(cx.caller()).ok()?.unwrap_or_else(|| source.backend.clone());
            let listener = backend.listen(&own).await.ok().filter(|listener| listener.agreed == own)?;
            Some((Arc::downgrade(&backend), own, listener))
        };
        let watches: Vec<_> = join_all(wanted.uris.iter().map(watch)).await.into_iter().flatten().collect();
        wanted.uris = watches.iter().flat_map(|(_, own, _)| own.uris.clone()).collect();
        // Each subscription has its own listeners upstream, so what they hear goes to it alone.
        let own_changes = Changes::default();
        let relays = watches.into_iter().map(|(backend, own, listener)| {
            let (changes, updated) = (own_changes.clone(), Change::Resource(own.uris[0].clone()).to_notification());
            Backend::relay(backend, own, Some(listener), move |_, _| changes.publish(&updated))
        });
        let (changes, relays) = (self.hub.changes.clone(), join_all(relays));
        Ok(async move { tokio::join!(biased; changes.listen_with(&own_changes, wanted, &cx), relays).0 })
    }
}

pub(crate) fn unknown_cursor() -> Error {
    Error::invalid_params("Unknown cursor; pass a `nextCursor` as it came, or none to start over")
}
