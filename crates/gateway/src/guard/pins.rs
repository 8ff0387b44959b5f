//! A tool whose definition is no longer the one first seen stays hidden until a person accepts the change.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures_util::future::try_join_all;
use mcp_ferrule::Error;
use mcp_ferrule_store::{Pin, Store, short_digest};

use crate::router::Route;

pub(crate) fn is_cleared(route: &Route) -> bool {
    route.source.backend.is_built_in() || route.item.is_pinned.load(Relaxed)
}

/// The pin that `route` would have. `_meta` is left out: models do not see it, and servers put passing things there.
fn pin_of(route: &Route) -> Pin {
    let mut definition = route.item.definition.clone();
    definition.remove("_meta");
    let json = definition.to_json();
    Pin {
        identity: route.source.backend.identity.clone(),
        tool: route.item.own_name.clone(),
        server: route.source.name().to_owned(),
        created_ms: 0,
        definition: json.canonical().unwrap_or(json).to_string(),
        change: None,
    }
}

/// It depends on the new definition, so that accepting one change can never accept a later one.
fn id_of(Pin { identity, tool, definition, .. }: &Pin) -> String {
    short_digest([&**identity, tool, definition], 12)
}

pub(crate) fn change_id(route: &Route) -> String {
    id_of(&pin_of(route))
}

/// Pins the tools that are new, and clears those that are as pinned. True if it cleared any.
pub(crate) async fn check(store: &Store, routes: &[Arc<Route>]) -> Result<bool, Error> {
    let open: Vec<_> = routes.iter().filter(|route| !is_cleared(route)).collect();
    let mut known: HashMap<&str, HashMap<String, Pin>> = HashMap::new();
    for identity in open.iter().map(|route| route.source.backend.identity.as_str()) {
        if !known.contains_key(identity) {
            known.insert(
                identity,
                store.pins(Some(identity)).await?.into_iter().map(|pin| (pin.tool.clone(), pin)).collect(),
            );
        }
    }
    let checks = open.iter().map(async |route| {
        let seen = pin_of(route);
        let is_on_record =
            |pin: &&Pin| *pin.change.as_ref().map_or(&pin.definition, |(_, changed)| changed) == seen.definition;
        let pin = match known[seen.identity.as_str()].get(&seen.tool).filter(is_on_record) {
            Some(pin) => Some(pin.clone()),
            None => store.sight(&seen, &id_of(&seen)).await?.inspect(|pin| {
                if let Some((id, _)) = &pin.change {
                    tracing::warn!(
                        "{:?} has changed, and is hidden until you accept that: ferrule approve {id}",
                        route.name
                    );
                }
            }),
        };
        let is_same = pin.is_some_and(|pin| pin.definition == seen.definition);
        route.item.is_pinned.store(is_same, Relaxed);
        Ok::<_, Error>(is_same)
    });
    Ok(try_join_all(checks).await?.contains(&true))
}
