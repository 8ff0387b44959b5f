//! A [`Service`] made of handler functions.

mod ask;
mod catalog;
mod dispatch;
mod effort;
mod handler;
mod output;
mod prompt;
mod resource;
pub mod schema;
mod signature;
mod tasks;
mod tool;

use std::{any::Any, io, sync::Arc, time::Duration};

pub use self::{
    ask::Question,
    catalog::Catalog,
    handler::{State, ToolError, ToolResult, blocking},
    output::{IntoContents, IntoMessages, IntoToolOutput, Structured},
    prompt::PromptDef,
    resource::{ResourceDef, ResourcePage},
    tasks::{MemoryTaskStore, TaskRecord, TaskStore},
    tool::ToolDef,
};
pub(crate) use self::{ask::Run, handler::may_block_here};
#[cfg(doc)]
use crate::Service;
use crate::{Endpoint, Json, Object, meta, model::Implementation};

/// A server of tools, resources and prompts. Clones share one [`Catalog`].
#[derive(Clone)]
pub struct Server {
    settings: Arc<Settings>,
}

#[derive(Clone)]
struct Settings {
    catalog: Catalog,
    /// The `_meta` of every result, which names the server.
    identity: Json,
    instructions: Option<String>,
    states: Vec<Arc<dyn Any + Send + Sync>>,
    page_size: usize,
    timeout: Option<Duration>,
    cache_time: Duration,
    tasks: Arc<dyn TaskStore>,
    task_lifetime: Duration,
}

impl Server {
    /// A server with nothing to offer yet.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        let info = Json::of(&Implementation::new(name, version));
        let settings = Settings {
            catalog: Catalog::default(),
            identity: Object::new().with(meta::SERVER_INFO, info).to_json(),
            instructions: None,
            states: Vec::new(),
            page_size: 1000,
            timeout: None,
            cache_time: Duration::ZERO,
            tasks: Arc::new(MemoryTaskStore::default()),
            task_lifetime: Duration::from_secs(3600),
        };
        Server { settings: Arc::new(settings) }
    }

    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    /// Adds a `#[tool]` function or a [`ToolDef`].
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn tool(self, tool: impl Into<ToolDef>) -> Self {
        let tool = tool.into();
        let name = tool.definition.name.clone();
        assert!(!self.settings.catalog.add_tool(tool), "two tools are named `{name}`; rename one");
        self
    }

    /// Adds a `#[resource]` function or a [`ResourceDef`].
    ///
    /// # Panics
    /// If the URI is taken.
    #[must_use]
    pub fn resource(self, resource: impl Into<ResourceDef>) -> Self {
        let resource = resource.into();
        let uri = resource.address().to_owned();
        assert!(!self.settings.catalog.add_resource(resource), "two resources have the URI {uri}; change one");
        self
    }

    /// Adds a `#[prompt]` function or a [`PromptDef`].
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn prompt(self, prompt: impl Into<PromptDef>) -> Self {
        let prompt = prompt.into();
        let name = prompt.definition.name.clone();
        assert!(!self.settings.catalog.add_prompt(prompt), "two prompts are named `{name}`; rename one");
        self
    }

    /// Gives handlers a value, which they take as [`State<T>`]. There is one value for each type.
    #[must_use]
    pub fn state<T: Send + Sync + 'static>(self, value: T) -> Self {
        self.set(|settings| settings.states.insert(0, Arc::new(value)))
    }

    /// Advice for the model on using this server.
    #[must_use]
    pub fn instructions(self, text: impl Into<String>) -> Self {
        self.set(|settings| settings.instructions = Some(text.into()))
    }

    /// How many items a page of a list holds. Default: 1,000.
    #[must_use]
    pub fn page_size(self, items: usize) -> Self {
        self.set(|settings| settings.page_size = items.max(1))
    }

    /// A deadline for every handler that has none of its own. Default: none.
    #[must_use]
    pub fn timeout(self, time: Duration) -> Self {
        self.set(|settings| settings.timeout = Some(time))
    }

    /// How long clients may cache the lists. Default: not at all.
    #[must_use]
    pub fn cache_lists(self, time: Duration) -> Self {
        self.set(|settings| settings.cache_time = time)
    }

    /// Where tasks are kept. Default: in memory.
    #[must_use]
    pub fn task_store(self, store: impl TaskStore) -> Self {
        self.set(|settings| settings.tasks = Arc::new(store))
    }

    /// How long after its start a task, and its result, are kept. Default: an hour.
    #[must_use]
    pub fn task_lifetime(self, time: Duration) -> Self {
        self.set(|settings| settings.task_lifetime = time)
    }

    /// A handle for changing what is offered while the server runs. A server whose handle was taken declares
    /// resources and prompts even while it has none.
    pub fn catalog(&self) -> Catalog {
        self.settings.catalog.declare_everything();
        self.settings.catalog.clone()
    }

    /// Serves on stdin and stdout until input ends; see [`Endpoint::serve_stdio`].
    pub async fn serve_stdio(self) -> io::Result<()> {
        Endpoint::new(self).serve_stdio().await
    }

    /// Serves Streamable HTTP at `/mcp` on `address`, with the default [`HttpOptions`](crate::HttpOptions).
    #[cfg(feature = "http-server")]
    pub async fn serve_http(self, address: impl tokio::net::ToSocketAddrs) -> io::Result<()> {
        let listener = tokio::net::TcpListener::bind(address).await?;
        Endpoint::new(self).http(crate::HttpOptions::default()).serve(listener, std::future::pending()).await;
        Ok(())
    }
}
