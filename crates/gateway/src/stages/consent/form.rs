//! The form that asks for consent, and what an answer to it means.

use std::time::Duration;

use mcp_ferrule::{
    Context, Error, Json, Question as _, Request,
    model::{Action, Elicitation, Elicited},
};
use serde_json::{Value, json};

use super::question::Question;
use crate::clients::Client;

/// No person has read a question and decided on it in less than this. A client's own answers take under 10 ms.
const FASTEST_YES: Duration = Duration::from_millis(100);
const FASTEST_NO: Duration = Duration::from_millis(250);

/// What an approval can cover beyond its call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    /// This tool in this project, until the rule is revoked.
    Tool,
    /// This server, until the client exits.
    Server,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Choice {
    Yes(Option<Scope>),
    No,
    /// No person has decided.
    Undecided,
}

/// `id` is that of the approval. Claude Code shows few lines of the message, but each field's description.
pub(super) fn request(question: &Question, id: &str, scopes: &[Scope]) -> Request {
    let (message, is_cut) = question.for_form(id);
    // Codex accepts a form without fields by itself, and sorts the fields by key.
    let mut properties = json!({"approve": {"type": "boolean", "title": "Run it", "default": true}});
    if question.warns_of_leak {
        properties["approve"]["description"] = format!("Allows that data for a day. More: ferrule approve {id}").into();
    } else if is_cut {
        properties["approve"]["description"] = format!("To see it all: ferrule approve {id}").into();
    }
    if !scopes.is_empty() {
        let wider = scopes.iter().map(|scope| match scope {
            Scope::Tool => json!({"const": "tool", "title": "This tool in this project"}),
            Scope::Server => json!({"const": "server", "title": "This server until the client exits"}),
        });
        let choices: Vec<_> = [json!({"const": "once", "title": "This call only"})].into_iter().chain(wider).collect();
        let description = match scopes.contains(&Scope::Server) {
            true => "Or this tool in this project, or this server until exit",
            false => "Or this tool in this project",
        };
        properties["remember"] = json!({"type": "string", "title": "Allow", "description": description, "default": "once", "oneOf": choices});
    }
    Elicitation::form(message, json!({"type": "object", "properties": properties})).to_request()
}

fn choice_of(answer: Elicited) -> Choice {
    let fields = answer.content.unwrap_or_default();
    match (answer.action, &fields["approve"]) {
        (Action::Accept, Value::Null | Value::Bool(true)) => Choice::Yes(match &fields["remember"] {
            scope if scope == "tool" || scope == true => Some(Scope::Tool),
            scope if scope == "server" => Some(Scope::Server),
            _ => None,
        }),
        (Action::Decline, _) | (Action::Accept, Value::Bool(false)) => Choice::No,
        _ => Choice::Undecided,
    }
}

/// What the client has answered, after the time `waited`.
pub(super) fn choice_in(answer: Result<Json, Error>, waited: Duration, cx: &Context) -> Choice {
    let choice = answer.ok().and_then(|answer| answer.decode().ok()).map_or(Choice::Undecided, choice_of);
    let fastest = if choice == Choice::No { FASTEST_NO } else { FASTEST_YES };
    if waited < fastest && Client::of(cx).may_answer_by_itself() { Choice::Undecided } else { choice }
}

#[cfg(test)]
mod tests {
    use mcp_ferrule::CallInfo;

    use super::*;

    fn choice(client: &str, answer: Value, waited_ms: u64) -> Choice {
        let mut info = CallInfo::default();
        info.client = Some(json!({"name": client}).into());
        choice_in(Ok(answer.into()), Duration::from_millis(waited_ms), &Context::new(info))
    }

    #[test]
    fn accept_means_yes_and_cancel_means_nothing() {
        for (answer, expected) in [
            (json!({"action": "accept"}), Choice::Yes(None)),
            (json!({"action": "accept", "content": {"remember": "server"}}), Choice::Yes(Some(Scope::Server))),
            (
                json!({"action": "accept", "content": {"approve": true, "remember": true}}),
                Choice::Yes(Some(Scope::Tool)),
            ),
            (json!({"action": "accept", "content": {"approve": false, "remember": "tool"}}), Choice::No),
            (json!({"action": "accept", "content": {"approve": "false"}}), Choice::Undecided),
            (json!({"action": "decline"}), Choice::No),
            (json!({"action": "cancel"}), Choice::Undecided),
        ] {
            assert_eq!(choice("a program", answer.clone(), 0), expected, "{answer}");
        }
    }

    #[test]
    fn a_client_that_answers_by_itself_is_no_person() {
        assert_eq!(choice("codex-mcp-client", json!({"action": "decline"}), 5), Choice::Undecided);
        assert_eq!(choice("claude-code", json!({"action": "accept"}), 5), Choice::Undecided);
        assert_eq!(choice("claude-code", json!({"action": "accept"}), 900), Choice::Yes(None));
    }
}
