//! What each caller has read from private sources, and where a person has agreed that it may go.

use std::{collections::HashMap, time::Duration};

use mcp_ferrule::{Caller, Error};
use mcp_ferrule_store::Store;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::marking::Origin;
use crate::{Source, callers::owner};

/// After this long without a call, a caller is taken to have started a new conversation.
const IDLE_TIME: Duration = Duration::from_secs(3600);
/// In place of a destination: the source has been read.
const READ: &str = "";

/// The name of a private source, and the identity of a destination.
type Fact = (String, String);

pub(crate) enum Leaks {
    /// A process serves its own agents, whatever others on this machine have read.
    Own(Mutex<HashMap<Caller, (Instant, Vec<Fact>)>>),
    /// A caller may read on one replica and send on another.
    Shared(Store),
}

impl Leaks {
    pub fn new(store: &Store) -> Self {
        if store.is_shared() { Leaks::Shared(store.clone()) } else { Leaks::Own(Mutex::default()) }
    }

    /// Notes that `caller` is active, and reads from `origin`.
    pub async fn note(&self, caller: &Caller, origin: &Origin) -> Result<(), Error> {
        self.renew(caller, origin.is_private.then_some((&origin.name, READ))).await
    }

    pub async fn agree(&self, caller: &Caller, from: &str, identity: &str) -> Result<(), Error> {
        self.renew(caller, Some((from, identity))).await
    }

    /// The private sources whose data a call to `destination` could carry out, without anyone having agreed.
    pub async fn at_risk(&self, caller: &Caller, destination: &Source) -> Result<Vec<String>, Error> {
        let facts = match self {
            Leaks::Shared(store) => Box::pin(store.exposures(&owner(store, caller))).await?,
            Leaks::Own(all) => all
                .lock()
                .get(caller)
                .filter(|(last_call, _)| last_call.elapsed() < IDLE_TIME)
                .map_or(Vec::new(), |it| it.1.clone()),
        };
        let is_agreed = |name: &str| facts.iter().any(|(from, to)| from == name && *to == destination.backend.identity);
        let read = facts.iter().filter(|(_, to)| to == READ).map(|(name, _)| name);
        Ok(read.filter(|name| *name != destination.name() && !is_agreed(name)).cloned().collect())
    }

    async fn renew(&self, caller: &Caller, added: Option<(&str, &str)>) -> Result<(), Error> {
        let mut all = match self {
            Leaks::Shared(store) => return Box::pin(store.expose(&owner(store, caller), added, IDLE_TIME)).await,
            Leaks::Own(all) => all.lock(),
        };
        if added.is_some() && !all.contains_key(caller) {
            all.retain(|_, (last_call, _)| last_call.elapsed() < IDLE_TIME);
            all.insert(caller.clone(), (Instant::now(), Vec::new()));
        }
        if let Some((last_call, facts)) = all.get_mut(caller) {
            let now = Instant::now();
            if now - std::mem::replace(last_call, now) >= IDLE_TIME {
                facts.clear();
            }
            let is_new = |new: &(&str, &str)| !facts.iter().any(|(from, to)| (&**from, &**to) == *new);
            let added = added.filter(is_new);
            facts.extend(added.map(|(from, to)| (from.to_owned(), to.to_owned())));
        }
        Ok(())
    }
}
