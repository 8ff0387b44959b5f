//! What waits for a person, and their decision on it, at the terminal or in the console.

use std::collections::BTreeSet;

use mcp_ferrule::{Json, Object, visible};
use mcp_ferrule_gateway::{APPROVAL_TIME, approval_expiry, local_user, refusal_expiry};
use mcp_ferrule_lint::hidden_content;
use mcp_ferrule_store::{Approval, ApprovalState, Pin, Store};
use serde::Deserialize;

use crate::exit::{Failure, usage};

pub enum Waiting {
    Call(Approval),
    Change(Pin),
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Accept,
    /// Accept, and let such calls run from now on.
    Remember,
    Refuse,
}

fn gone(id: &str) -> Failure {
    usage(format!(
        "Nothing waits under {id}: it is not a whole id, has expired or has been decided. `ferrule approve` shows what waits"
    ))
}

pub(super) fn members(definition: &str) -> Object {
    Json::from_text(definition.to_owned()).ok().and_then(|json| json.members()).unwrap_or_default()
}

impl Waiting {
    pub async fn all(store: &Store) -> Result<Vec<Self>, Failure> {
        let calls = store.held().await?.into_iter().map(Waiting::Call);
        Ok(calls.chain(store.changed_pins().await?.into_iter().map(Waiting::Change)).collect())
    }

    /// A change that was refused is still found, so that a person can think again.
    pub async fn find(store: &Store, id: &str) -> Result<Self, Failure> {
        let calls = store.undecided(id).await?.into_iter().map(Waiting::Call);
        let mut all = calls.chain(store.pins(None).await?.into_iter().map(Waiting::Change));
        all.find(|waiting| !id.is_empty() && waiting.id() == id).ok_or_else(|| gone(id))
    }

    pub fn id(&self) -> &str {
        match self {
            Waiting::Call(call) => &call.id,
            Waiting::Change(pin) => pin.change.as_ref().map_or("", |(id, _)| id),
        }
    }

    /// What a person is to judge. No line of it can have been forged.
    pub fn describe(&self) -> String {
        let pin = match self {
            Waiting::Call(call) => return call.question.clone(),
            Waiting::Change(pin) => pin,
        };
        let (old, new) = (members(&pin.definition), members(pin.change.as_ref().map_or("", |(_, changed)| changed)));
        let project = pin.project.as_ref().map(|project| format!(" in {project}")).unwrap_or_default();
        let what = if old.is_empty() { "is new" } else { "has changed" };
        let mut lines = vec![format!("The tool {} of the server {}{project} {what}:", pin.tool, pin.server)];
        lines.extend(hidden_content(&new.to_json()).map(|why| format!("  It is hidden until you accept it: {why}")));
        for key in old.iter().chain(new.iter()).map(|(key, _)| key).collect::<BTreeSet<_>>() {
            let sides = [('-', old.get(key)), ('+', new.get(key))].into_iter().filter(|_| old.get(key) != new.get(key));
            lines.extend(sides.filter_map(|(sign, value)| Some(format!("  {sign} {key}: {}", value?))));
        }
        lines.iter().map(|line| visible(line)).collect::<Vec<_>>().join("\n")
    }

    /// Says what has come of it.
    pub async fn decide(&self, store: &Store, decision: Decision) -> Result<String, Failure> {
        if matches!(self, Waiting::Call(call) if call.terms.is_empty()) && decision != Decision::Refuse {
            return Err(usage("This call was held before the upgrade. Have it made again, and approve it then"));
        }
        let (id, minutes) = (self.id(), APPROVAL_TIME.as_secs() / 60);
        let (was_waiting, mut report) = match (self, decision) {
            (Waiting::Change(_), Decision::Refuse) => {
                (store.refuse_change(id).await?, "Turned down: the tool is hidden while it has this definition.".into())
            }
            (Waiting::Change(_), _) => (store.accept_change(id).await?, "Accepted.".into()),
            (Waiting::Call(call), Decision::Refuse) => (
                store.move_approval(call, ApprovalState::TurnedDown, local_user(), refusal_expiry()).await?,
                "Turned down.".into(),
            ),
            (Waiting::Call(call), _) => (
                store.move_approval(call, ApprovalState::Approved, local_user(), approval_expiry()).await?,
                format!("Approved: the same call can run once, within {minutes} minutes."),
            ),
        };
        if !was_waiting {
            return Err(gone(id));
        }
        if let (Waiting::Call(call), Decision::Remember) = (self, decision) {
            for rule in &call.rules {
                store.add_rule(rule, local_user()).await?;
                report += &format!(
                    "\nFrom now on, {}. To end that: ferrule approve --revoke {}",
                    visible(&rule.label),
                    rule.id()
                );
            }
        }
        Ok(report)
    }
}
