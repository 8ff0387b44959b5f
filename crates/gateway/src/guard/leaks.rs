//! What each caller has read from private sources, and where a person has agreed that it may go.

use std::{collections::HashMap, time::Duration};

use mcp_ferrule::Caller;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::marking::Origin;
use crate::Source;

/// After this long without a call, a caller is taken to have started a new conversation.
const IDLE_TIME: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Leaks(Mutex<HashMap<Caller, Exposure>>);

struct Exposure {
    last_call: Instant,
    read: Vec<String>,
    /// The name of a private source, and the identity of a destination.
    agreed: Vec<(String, String)>,
}

impl Leaks {
    /// Notes that `caller` is active, and reads from `origin`.
    pub fn note(&self, caller: &Caller, origin: &Origin) {
        if origin.is_private {
            let mut all = self.0.lock();
            if all.len() == all.capacity() {
                all.retain(|_, exposure| exposure.last_call.elapsed() < IDLE_TIME);
            }
            all.entry(caller.clone()).or_insert_with(|| Exposure {
                last_call: Instant::now(),
                read: Vec::new(),
                agreed: Vec::new(),
            });
        }
        self.with(caller, |exposure| {
            if origin.is_private && !exposure.read.contains(&origin.name) {
                exposure.read.push(origin.name.clone());
            }
        });
    }

    /// The private sources whose data a call to `destination` could carry out, without anyone having agreed.
    pub fn at_risk(&self, caller: &Caller, destination: &Source) -> Vec<String> {
        let at_risk = |exposure: &mut Exposure| {
            let is_agreed = |name: &str| {
                exposure.agreed.iter().any(|(from, to)| from == name && *to == destination.backend.identity)
            };
            exposure.read.iter().filter(|name| *name != destination.name() && !is_agreed(name)).cloned().collect()
        };
        self.with(caller, at_risk).unwrap_or_default()
    }

    pub fn agree(&self, caller: &Caller, from: &str, identity: &str) {
        let flow = (from.to_owned(), identity.to_owned());
        self.with(caller, |exposure| exposure.agreed.extend((!exposure.agreed.contains(&flow)).then_some(flow)));
    }

    fn with<T>(&self, caller: &Caller, work: impl FnOnce(&mut Exposure) -> T) -> Option<T> {
        let mut all = self.0.lock();
        let exposure = all.get_mut(caller)?;
        if std::mem::replace(&mut exposure.last_call, Instant::now()).elapsed() >= IDLE_TIME {
            (exposure.read, exposure.agreed) = Default::default();
        }
        Some(work(exposure))
    }
}
