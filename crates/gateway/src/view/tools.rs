//! The tools of one view, each with what the rules say of it and how it stands to its pin.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::{
    policy::{Policy, Verdict},
    router::{Route, Table},
};

/// How a tool's definition stands to the one that was first seen or last accepted.
#[derive(Clone)]
pub(crate) enum Standing {
    /// The store has not been asked yet.
    Unchecked,
    /// It means the same, or the tool is of a kind that is not pinned.
    AsPinned,
    /// The change waits for review under this id. Until then the route stands in, with the pinned text.
    Changed(String, Arc<Route>),
    /// The tool cannot be listed or called until a person accepts the change with this id.
    Blocked(String),
}

pub(crate) struct Tool {
    /// As its server defines it now.
    pub route: Arc<Route>,
    pub verdict: Verdict,
    pub standing: RwLock<Standing>,
}

impl Tool {
    /// The route that a model may see and call, if there is one.
    pub fn usable(&self) -> Option<Arc<Route>> {
        match &*self.standing.read() {
            _ if self.verdict == Verdict::Denied => None,
            Standing::AsPinned => Some(self.route.clone()),
            Standing::Changed(_, stand_in) => Some(stand_in.clone()),
            Standing::Unchecked | Standing::Blocked(_) => None,
        }
    }

    /// The id of the change that waits for a person.
    pub fn change_id(&self) -> Option<String> {
        match &*self.standing.read() {
            Standing::Changed(id, _) | Standing::Blocked(id) => Some(id.clone()),
            Standing::Unchecked | Standing::AsPinned => None,
        }
    }

    pub fn is_as_pinned(&self) -> bool {
        matches!(*self.standing.read(), Standing::AsPinned)
    }
}

/// One for each route of a table, in its order.
#[derive(Default)]
pub(crate) struct Tools {
    pub(super) table: Arc<Table>,
    pub all: Vec<Arc<Tool>>,
}

impl Tools {
    /// Without a policy nothing is judged or pinned. A tool that has not changed since `earlier` keeps its standing.
    pub(super) fn new(table: Arc<Table>, policy: Option<&Policy>, earlier: &Tools) -> Self {
        let judge = |route: &Arc<Route>| {
            let same = earlier.get(&route.name).filter(|tool| Arc::ptr_eq(&tool.route.item, &route.item));
            same.cloned().unwrap_or_else(|| {
                let is_pinned = policy.is_some() && !route.source.backend.is_built_in();
                Arc::new(Tool {
                    route: route.clone(),
                    verdict: policy.map_or(Verdict::Allowed, |policy| policy.judge(route)),
                    standing: RwLock::new(if is_pinned { Standing::Unchecked } else { Standing::AsPinned }),
                })
            })
        };
        Tools { all: table.routes.iter().map(judge).collect(), table }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Tool>> {
        Some(&self.all[self.table.place_of(name)?])
    }

    /// The tool that a view of MCP Apps means by its server's own name for it, if only one server with views has that.
    pub fn of_app(&self, own_name: &str) -> Option<&Arc<Tool>> {
        let has_views = |tool: &&Arc<Tool>| {
            let mut routes = self.table.routes.iter();
            routes.any(|route| Arc::ptr_eq(&route.source, &tool.route.source) && route.item.belongs_to_app())
        };
        let mut fitting = self.all.iter().filter(|tool| tool.route.item.own_name == own_name).filter(has_views);
        fitting.next().filter(|_| fitting.next().is_none())
    }
}
