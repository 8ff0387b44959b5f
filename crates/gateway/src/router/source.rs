//! One source, and how the guard treats it.

use std::sync::Arc;

use mcp_ferrule::AnyService;

use super::Backend;

/// One source of tools, prompts and resources.
#[derive(Clone)]
pub struct Source {
    /// What answers for it.
    pub backend: Arc<Backend>,
    /// Whether its tools and prompts are named `SERVER__NAME`.
    pub is_prefixed: bool,
    /// How the guard treats it.
    pub traits: Traits,
    /// Set if it serves databases, which access rules give one by one.
    pub databases: Option<Databases>,
}

/// The databases of a [`Source`].
#[derive(Clone)]
pub struct Databases {
    /// What they are called.
    pub names: Vec<String>,
    /// Makes the service for some of them.
    pub serve: Arc<dyn Fn(Vec<String>) -> AnyService + Send + Sync>,
}

/// How the guard treats a source. The default is the cautious choice for another server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traits {
    /// Its text is not marked as untrusted.
    pub is_trusted: bool,
    /// What is read from it must not leave without consent.
    pub is_private: bool,
    /// Its tools need consent whatever they claim.
    pub distrusts_hints: bool,
    /// Its resources, prompts and instructions are left out.
    pub has_only_tools: bool,
    /// The most calls that one caller may make to it in a minute.
    pub calls_per_minute: Option<u32>,
    /// If set, all other tools are denied. These and the next two are the server's own names.
    pub only_tools: Option<Vec<String>>,
    /// Tools that are denied.
    pub denied_tools: Vec<String>,
    /// Tools that need consent each time.
    pub asking_tools: Vec<String>,
}

impl Source {
    /// What it is called in names, messages and the audit record.
    pub fn name(&self) -> &str {
        &self.backend.name
    }

    /// The same with only the databases that are `wanted`; `None` if that leaves none of them.
    pub(crate) fn with_databases(&self, wanted: impl Fn(&str) -> bool) -> Option<Source> {
        let Some(Databases { names, serve }) = &self.databases else { return Some(self.clone()) };
        let names: Vec<_> = names.iter().filter(|name| wanted(name)).cloned().collect();
        (!names.is_empty()).then(|| Source {
            backend: Backend::local(&self.backend.hub, self.name(), serve(names.clone())),
            databases: Some(Databases { names, serve: serve.clone() }),
            ..self.clone()
        })
    }
}
