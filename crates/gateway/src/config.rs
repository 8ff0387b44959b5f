//! One set of settings, and the part of it that each caller has.

use std::{collections::HashMap, sync::Arc};

use mcp_ferrule::{Caller, Error};
use parking_lot::{Mutex, RwLock};

use crate::{
    Mode, Rules, Source,
    context::{catalogue::Catalogue, meaning::Meaning},
    guard::{access::Grant, policy::Policy},
    router::{Hub, List, Router},
};

/// The most combinations of access rules whose lists are kept.
const MAX_VIEWS: usize = 256;

/// The sources and rules as one caller has them. A source that they may not use is not in it at all, so that no list,
/// search or message can give it away.
pub(crate) struct Config {
    pub router: Router,
    pub policy: Policy,
    pub rules: Arc<Rules>,
    pub meaning: Option<Arc<Meaning>>,
    pub catalogue: Mutex<Arc<Catalogue>>,
    /// Of the whole: its parts, by which access rules name the caller.
    views: RwLock<HashMap<Vec<bool>, Arc<Config>>>,
}

impl Config {
    /// The whole. A model that is `loaded` is kept if the rules still name it.
    pub fn new(
        hub: &Arc<Hub>,
        mode: Mode,
        sources: Vec<Source>,
        rules: &Rules,
        loaded: Option<Arc<Meaning>>,
    ) -> Arc<Self> {
        let load = |model| loaded.filter(|it| it.model == model).unwrap_or_else(|| Arc::new(Meaning::new(model)));
        rules.access.iter().for_each(|rule| rule.warn_of_idle_globs(&sources));
        let descriptions = if mode == Mode::Transparent { Default::default() } else { rules.descriptions.clone() };
        let router =
            Router::new(hub.clone(), sources, (mode == Mode::Guarded).then_some(rules.search.above), descriptions);
        Self::of(router, Arc::new(rules.clone()), None, rules.search.model.clone().map(load))
    }

    fn of(router: Router, rules: Arc<Rules>, grant: Option<Grant>, meaning: Option<Arc<Meaning>>) -> Arc<Self> {
        let (policy, catalogue) = (Policy::new(&rules, grant), Mutex::new(Catalogue::new(Vec::new())));
        Arc::new(Config { router, policy, rules, meaning, catalogue, views: RwLock::default() })
    }

    pub fn source(&self, identity: &str) -> Option<Arc<Source>> {
        self.router.sources.iter().find(|source| source.backend.identity == identity).cloned()
    }

    /// The part that `caller` has.
    pub fn view(self: Arc<Self>, caller: &Caller) -> Result<Arc<Self>, Error> {
        let Some(subject) = caller.subject().filter(|_| !self.rules.access.is_empty()) else { return Ok(self) };
        let named: Vec<_> = self.rules.access.iter().map(|rule| rule.names(caller)).collect();
        if !named.contains(&true) {
            let scope = self.rules.access.iter().find_map(|rule| rule.scopes.first()).filter(|_| caller.has_claims());
            let error = scope
                .map_or_else(|| Error::invalid_request("").with_http_status(403), |it| Error::insufficient_scope(it));
            return Err(error.with_message(format!(
                "No access rule names {subject}, or a group or scope of the token; ask the operator"
            )));
        }
        if let Some(view) = self.views.read().get(&named) {
            return Ok(view.clone());
        }
        let grant =
            Grant(self.rules.access.iter().zip(&named).filter(|(_, it)| **it).map(|(rule, _)| rule.clone()).collect());
        let router = self.router.over(self.router.sources.iter().filter_map(|source| grant.part_of(source)).collect());
        let view = Self::of(router, self.rules.clone(), Some(grant), self.meaning.clone());
        let mut views = self.views.write();
        if views.len() >= MAX_VIEWS {
            views.clear();
        }
        Ok(views.entry(named).or_insert(view).clone())
    }

    /// Of the whole: a scope that the caller lacks, and that would give them `tool`.
    pub async fn scope_for(&self, tool: &str, caller: &Caller) -> Option<&str> {
        let lacked: Vec<_> =
            self.rules.access.iter().filter(|rule| !rule.scopes.is_empty() && !rule.names(caller)).collect();
        if lacked.is_empty() || !caller.has_claims() || self.policy.denies(tool) {
            return None;
        }
        let route = self.router.find(List::Tools, tool).await.ok()??;
        let gives = |grant: Grant| {
            grant.part_of(&route.source).is_some_and(|part| grant.has_tool(&part, tool, &route.item.own_name))
        };
        lacked.into_iter().find(|rule| gives(Grant(vec![(*rule).clone()]))).map(|rule| rule.scopes[0].as_str())
    }
}
