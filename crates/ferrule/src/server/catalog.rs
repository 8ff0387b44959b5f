//! What a server offers at this moment, and the pages of its lists.

use std::sync::{Arc, OnceLock};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use indexmap::IndexMap;
use parking_lot::{RwLock, RwLockReadGuard};

use super::{PromptDef, ResourceDef, ToolDef};
use crate::{Changes, Error, Json, Method, Request};

/// A handle for changing what a running [`Server`](crate::Server) offers. Subscribers hear of each change.
#[derive(Clone, Default)]
pub struct Catalog(Arc<(RwLock<Offer>, Changes)>);

#[derive(Default)]
pub(super) struct Offer {
    pub tools: Listing<ToolDef>,
    pub resources: Listing<ResourceDef>,
    pub templates: Listing<ResourceDef>,
    pub prompts: Listing<PromptDef>,
    /// Once declared, a capability stays.
    pub has_resources: bool,
    pub has_prompts: bool,
}

impl Catalog {
    pub(super) fn read(&self) -> RwLockReadGuard<'_, Offer> {
        self.0.0.read()
    }

    pub(super) fn changes(&self) -> &Changes {
        &self.0.1
    }

    pub(super) fn declare_everything(&self) {
        let mut offer = self.0.0.write();
        (offer.has_resources, offer.has_prompts) = (true, true);
    }

    fn change(&self, notification: Method, change: impl FnOnce(&mut Offer) -> bool) -> bool {
        let existed = change(&mut self.0.0.write());
        self.changes().publish(&Request::new(notification));
        existed
    }

    /// Adds a tool. True if it replaced one of the same name.
    pub fn add_tool(&self, tool: impl Into<ToolDef>) -> bool {
        let tool = tool.into();
        let (name, shown) = (tool.definition.name.clone(), Json::of(&tool.definition));
        self.change(Method::ToolsChanged, |offer| offer.tools.insert(name, shown, tool))
    }

    /// Adds a prompt. True if it replaced one of the same name.
    pub fn add_prompt(&self, prompt: impl Into<PromptDef>) -> bool {
        let prompt = prompt.into();
        let (name, shown) = (prompt.definition.name.clone(), Json::of(&prompt.definition));
        self.change(Method::PromptsChanged, |offer| {
            offer.has_prompts = true;
            offer.prompts.insert(name, shown, prompt)
        })
    }

    /// Adds a resource or template. True if it replaced one with the same URI.
    pub fn add_resource(&self, resource: impl Into<ResourceDef>) -> bool {
        let resource = resource.into();
        let (uri, shown) = (resource.address().to_owned(), Json::of(&resource.definition));
        self.change(Method::ResourcesChanged, |offer| {
            offer.has_resources = true;
            let listing = if resource.template.is_some() { &mut offer.templates } else { &mut offer.resources };
            listing.insert(uri, shown, resource)
        })
    }

    /// Removes a tool. Calls that are running finish. True if it existed.
    pub fn remove_tool(&self, name: &str) -> bool {
        self.change(Method::ToolsChanged, |offer| offer.tools.remove(name))
    }

    /// Removes a prompt. True if it existed.
    pub fn remove_prompt(&self, name: &str) -> bool {
        self.change(Method::PromptsChanged, |offer| offer.prompts.remove(name))
    }

    /// Removes a resource or template. True if it existed.
    pub fn remove_resource(&self, uri: &str) -> bool {
        self.change(Method::ResourcesChanged, |offer| offer.resources.remove(uri) || offer.templates.remove(uri))
    }

    /// Tells those who watch `uri` that its contents have changed.
    pub fn resource_updated(&self, uri: &str) {
        self.changes().publish(&Request::new(Method::ResourceUpdated).with("uri", uri));
    }
}

/// Items in the order that they were added, each serialised once.
pub(super) struct Listing<T> {
    entries: IndexMap<String, Entry<T>, foldhash::fast::RandomState>,
    next_serial: u64,
    first_page: OnceLock<(usize, Page)>,
}

struct Entry<T> {
    /// Cursors name this, not a position, so that a removal makes no page skip an item.
    serial: u64,
    shown: Json,
    item: Arc<T>,
}

/// The items, and the serial at which the next page starts.
pub(super) type Page = (Json, Option<u64>);

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Listing { entries: IndexMap::default(), next_serial: 0, first_page: OnceLock::new() }
    }
}

impl<T> Listing<T> {
    fn insert(&mut self, key: String, shown: Json, item: T) -> bool {
        self.first_page.take();
        let serial = self.entries.get(&key).map_or(self.next_serial, |old| old.serial);
        self.next_serial += 1;
        self.entries.insert(key, Entry { serial, shown, item: Arc::new(item) }).is_some()
    }

    fn remove(&mut self, key: &str) -> bool {
        self.first_page.take();
        self.entries.shift_remove(key).is_some()
    }

    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.entries.get(key).map(|entry| entry.item.clone())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The items from `serial` on, with their serials.
    pub fn from(&self, serial: u64) -> impl Iterator<Item = (u64, &Arc<T>)> {
        self.entries_from(serial).map(|entry| (entry.serial, &entry.item))
    }

    fn entries_from(&self, serial: u64) -> impl Iterator<Item = &Entry<T>> {
        self.entries[self.entries.partition_point(|_, entry| entry.serial < serial)..].values()
    }

    pub fn page(&self, serial: u64, size: usize) -> Page {
        let make = || {
            let mut rest = self.entries_from(serial);
            (Json::array(rest.by_ref().take(size).map(|entry| &entry.shown)), rest.next().map(|entry| entry.serial))
        };
        match (serial == 0).then(|| self.first_page.get_or_init(|| (size, make()))) {
            Some((cached_size, page)) if *cached_size == size => page.clone(),
            _ => make(),
        }
    }
}

/// A place in a list: the serial of an item or, with `within`, of a template and a place among its resources.
#[derive(Default)]
pub(super) struct Cursor {
    pub serial: u64,
    pub within: Option<Option<String>>,
}

impl Cursor {
    pub fn read(request: &Request) -> Result<Self, Error> {
        let Some(cursor) = request.params.get("cursor").filter(|cursor| !cursor.is_null()) else {
            return Ok(Cursor::default());
        };
        let decode = || {
            let text = BASE64_URL_SAFE_NO_PAD.decode(&*cursor.as_str()?).ok()?;
            let (list, serial, is_within, place): (String, u64, bool, _) = serde_json::from_slice(&text).ok()?;
            (Some(list.as_str()) == request.method.list_key())
                .then(|| Cursor { serial, within: is_within.then_some(place) })
        };
        decode().ok_or_else(|| {
            Error::invalid_params("Unknown cursor; pass a `nextCursor` as it came, or none to start over")
        })
    }

    pub fn write(self, method: &Method) -> Json {
        let fields = (method.list_key(), self.serial, self.within.is_some(), self.within.flatten());
        Json::string(&BASE64_URL_SAFE_NO_PAD.encode(Json::of(&fields).text()))
    }
}
