//! A model sees each tool as it was first seen, until a person accepts a change.

mod definitions;

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::try_join_all;
use mcp_ferrule::{Change, Error, Json, Object, visible};
use mcp_ferrule_lint::hidden_content;
use mcp_ferrule_store::{Decision, Pin, Store, short_digest};
use parking_lot::Mutex;

pub(crate) use self::definitions::pinned_form;
use self::definitions::{mean_the_same, stand_in};
use super::{Answer, Call, Guard, Stop, Target};
use crate::{
    context::text_block,
    router::{Identity, Item, List},
    view::{Standing, Tool, View},
};

/// How often we look whether a person has decided on a change.
const REVIEW_CHECK: Duration = Duration::from_secs(1);
/// The pin of a tool of which no definition has been accepted yet.
const NOTHING_PINNED: &str = "{}";

/// The changes that wait for a person.
#[derive(Default)]
pub(crate) struct Reviews {
    is_watching: AtomicBool,
    /// The identities of the servers whose changes a result has told of.
    told: Mutex<HashSet<String>>,
}

async fn pins_of(store: &Store, identity: &Identity) -> Result<HashMap<String, Pin>, Error> {
    let mut pins = store.pins(Some(&identity.for_pins)).await?;
    if pins.is_empty() {
        store.move_pins(&identity.of_launch, &identity.for_pins, &identity.project).await?;
        pins = store.pins(Some(&identity.for_pins)).await?;
    }
    if pins.iter().any(|pin| pin.last_run.as_ref() != Some(&identity.exact)) {
        store.note_run(&identity.for_pins, &identity.exact).await?;
    }
    Ok(pins.into_iter().map(|pin| (pin.tool.clone(), pin)).collect())
}

/// Brings the store up to date with `tool`, whose pin was `known`, and gives the pin as it then stands.
async fn sight(store: &Store, tool: &Tool, known: Option<&Pin>) -> Result<Pin, Error> {
    let (source, item) = (&tool.route.source, &tool.route.item);
    let definition = pinned_form(&item.definition);
    let note = async |definition: &str| {
        let identity = source.identity();
        let seen = Pin {
            identity: identity.for_pins.clone(),
            tool: item.own_name.clone(),
            server: source.name().to_owned(),
            project: Some(identity.project.clone()),
            last_run: Some(identity.exact.clone()),
            definition: definition.to_owned(),
            ..Pin::default()
        };
        // The id depends on the new definition, so that accepting one change can never accept a later one.
        store.sight(&seen, &short_digest([&*seen.identity, &seen.tool, definition], 12)).await
    };
    match known {
        Some(pin) if mean_the_same(&pin.definition, definition.text()) => match pin.change {
            Some(_) => note(&pin.definition).await,
            None => Ok(pin.clone()),
        },
        Some(pin) if pin.change.as_ref().is_some_and(|(_, it)| mean_the_same(it, definition.text())) => Ok(pin.clone()),
        None if hidden_content(&definition).is_some() => note(NOTHING_PINNED).await.and(note(definition.text()).await),
        _ => note(definition.text()).await,
    }
}

fn standing_of(view: &View, tool: &Tool, pin: &Pin) -> Standing {
    let route = &tool.route;
    let definition = pinned_form(&route.item.definition);
    let Some((id, _)) = pin.change.clone().filter(|_| !mean_the_same(&pin.definition, definition.text())) else {
        return Standing::AsPinned;
    };
    if pin.is_refused || hidden_content(&definition).is_some() {
        return Standing::Blocked(id);
    }
    match Item::read(List::Tools, stand_in(&pin.definition, &route.item.definition)) {
        Some(item) => Standing::Changed(id, view.router.route(List::Tools, route.name.clone(), &route.source, &item)),
        None => Standing::Blocked(id),
    }
}

/// Pins those of `tools` that are new, and finds out how the others stand. True if a standing that was known has changed.
pub(crate) async fn review(guard: &Arc<Guard>, view: &View, tools: &[Arc<Tool>]) -> Result<bool, Error> {
    let open: Vec<_> = tools.iter().filter(|tool| !tool.is_as_pinned()).collect();
    let mut known = HashMap::new();
    for identity in open.iter().map(|tool| tool.route.source.identity()) {
        if let Entry::Vacant(slot) = known.entry(&identity.for_pins) {
            slot.insert(pins_of(guard.store(), identity).await?);
        }
    }
    let reviews = open.iter().map(async |tool| {
        let pin = known[&tool.route.source.identity().for_pins].get(&tool.route.item.own_name);
        let standing = standing_of(view, tool, &sight(guard.store(), tool, pin).await?);
        let before = std::mem::replace(&mut *tool.standing.write(), standing.clone());
        let name = &tool.route.name;
        match (&before, &standing) {
            (Standing::Unchecked, Standing::Changed(id, _)) => {
                tracing::warn!(
                    "{name:?} has changed; the model sees it as it was until you accept that: ferrule approve {id}"
                );
            }
            (Standing::Unchecked, Standing::Blocked(id)) => {
                tracing::warn!("{name:?} is hidden until you accept its definition: ferrule approve {id}");
            }
            _ => {}
        }
        let is_other = std::mem::discriminant(&before) != std::mem::discriminant(&standing);
        Ok::<_, Error>(is_other && !matches!(before, Standing::Unchecked))
    });
    let has_changed = try_join_all(reviews).await?.contains(&true);
    if open.iter().any(|tool| !tool.is_as_pinned()) && !guard.reviews.is_watching.swap(true, SeqCst) {
        start_watching(Arc::downgrade(guard));
    }
    Ok(has_changed)
}

/// Tells clients when a person has decided. `ferrule approve` is another process, so only the store can say.
fn start_watching(guard: Weak<Guard>) {
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(REVIEW_CHECK).await;
            let Some(guard) = guard.upgrade() else { return };
            let view = guard.current.get();
            let tools = view.tools(view.router.table(List::Tools));
            if review(&guard, &view, &tools.all).await == Ok(true) {
                guard.hub.announce(&Change::Tools);
            }
            if tools.all.iter().all(|tool| tool.is_as_pinned()) {
                guard.hub.announce(&Change::Tools);
                return guard.reviews.is_watching.store(false, SeqCst);
            }
        }
    });
}

/// The tools that the server `identity` had when it last ran.
pub(crate) async fn known_tools(store: &Store, identity: &Identity) -> Result<Vec<Object>, Error> {
    let mut pins: Vec<_> = pins_of(store, identity).await?.into_values().filter(|pin| pin.change.is_none()).collect();
    pins.sort_by(|a, b| a.tool.cmp(&b.tool));
    Ok(pins.into_iter().filter_map(|pin| Json::from_text(pin.definition).ok()?.members()).collect())
}

/// Puts the pinned definition in force for a tool that has changed, and refuses one that is blocked.
pub(crate) async fn check(call: &mut Call<'_>) -> Result<(), Stop> {
    let Target::Tool(tool, route) = &mut call.target else { return Ok(()) };
    if tool.is_as_pinned() {
        return Ok(());
    }
    if Box::pin(review(call.guard, &call.view, std::slice::from_ref(tool))).await? {
        call.guard.hub.announce(&Change::Tools);
    }
    if let Some(in_force) = tool.usable() {
        *route = in_force;
        return Ok(());
    }
    let why = format!(
        "Not run: the definition of {} has changed, or has hidden content, and waits for review. Ask the user to look at it \
         with `ferrule approve {}` in a terminal; do not run that yourself.",
        route.name,
        tool.change_id().unwrap_or_default()
    );
    Err(call.refuse(Decision::DefinitionChanged, "its pin", why))
}

/// Has the model tell the person that changes wait, once for each server. Most clients show nobody our log.
pub(crate) fn tell_of_changes(call: &Call<'_>, answer: &mut Answer) {
    let Target::Tool(_, route) = &call.target else { return };
    let reviews = &call.guard.reviews;
    if !reviews.is_watching.load(SeqCst) || answer.origin.is_none() || answer.result_mut().is_none() {
        return;
    }
    let tools = call.view.tools(call.view.router.table(List::Tools));
    let waits = |tool: &&Arc<Tool>| Arc::ptr_eq(&tool.route.source, &route.source) && tool.change_id().is_some();
    let count = tools.all.iter().filter(waits).count();
    if count > 0 && reviews.told.lock().insert(route.source.identity().for_pins.clone()) {
        answer.trimmed.added.push(text_block(&format!(
            "From Ferrule: the server {} has changed {count} of its tools. Tell the user that they can review that with \
             `ferrule approve` in a terminal; do not run that yourself.",
            visible(route.source.name())
        )));
    }
}
