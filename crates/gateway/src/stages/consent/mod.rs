//! Gets a person's consent for a call.
//!
//! Each approval is a row in the store, bound to the caller, the server with its project, the tool's definition and the
//! arguments. Using it deletes it, so it cannot be replayed. The sealed state of a call carries only the row's id.

mod case;
mod form;
mod question;
mod standing;

use std::time::Duration;

use mcp_ferrule::{Answers, Error, Json, Reply, Request, random_id};
use mcp_ferrule_store::{Approval, ApprovalState, now_ms};
use serde::{Deserialize, Serialize};

use self::case::Case;
pub(crate) use self::standing::OpenServers;
pub use self::standing::tool_rule;
use super::{Answer, Call, Need, Stop, Target};

/// How long a question stays open, and how long an approval lasts.
pub const APPROVAL_TIME: Duration = Duration::from_secs(900);
/// For so long after a person has refused a call, no rule lets the same call run.
const REFUSAL_TIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// When a question or an approval from now lapses, in milliseconds since 1970.
pub fn approval_expiry() -> i64 {
    now_ms() + APPROVAL_TIME.as_millis() as i64
}

/// The same for a refusal.
pub fn refusal_expiry() -> i64 {
    now_ms() + REFUSAL_TIME.as_millis() as i64
}

/// What a call carries from one round to the next.
#[derive(Serialize, Deserialize)]
enum Round {
    /// We asked for consent, under this approval.
    Consent { id: String, asked_ms: i64 },
    /// The server asked. The ticket is the approval for the next round, if the call needed consent.
    Server { state: Option<String>, ticket: Option<String> },
}

fn round_of(request: &Request) -> Option<Round> {
    serde_json::from_str(&request.params.get_str("requestState")?).ok()
}

/// Whether `request` brings the answer to our question.
pub(super) fn is_answer(request: &Request) -> bool {
    matches!(round_of(request), Some(Round::Consent { .. }))
}

/// Decides on a call, and leaves in its request only what is meant for the server.
pub(crate) async fn check(call: &mut Call<'_>) -> Result<(), Stop> {
    let Some(source) = call.target.source().filter(|_| !matches!(call.target, Target::Task(..))) else { return Ok(()) };
    // Any other call may have been put to a person, whose refusal counts for more than a rule.
    let is_plain_read = call.need == Need::Nothing && call.carries.is_empty() && !call.may_have_effects();
    if is_plain_read && !Answers::are_in(&call.request) {
        return Ok(());
    }
    let source = source.clone();
    Box::pin(async {
        let round = round_of(&call.request);
        call.request.params.remove("requestState");
        let mut case = Case::open(call, source).await?;
        match round {
            Some(Round::Server { state, ticket }) => case.continue_round(state, ticket).await,
            Some(Round::Consent { id, asked_ms }) => case.hear_answer(&id, asked_ms).await,
            None => case.decide(true).await,
        }
    })
    .await
}

/// If the server has questions, this puts its state inside ours. A call that ran on an approval may go on, once.
pub(crate) async fn carry_on(call: &mut Call<'_>, answer: &mut Answer) -> Result<(), Error> {
    let (Ok(Reply::InputRequired(questions)), Some(_)) = (&mut answer.reply, &answer.origin) else { return Ok(()) };
    let mut ticket = None;
    if let Some(approval) = call.approval.take() {
        let next =
            Approval { id: random_id(), state: ApprovalState::Begun, expires_ms: approval_expiry(), ..*approval };
        Box::pin(call.guard.store().open_approval(&next, i64::MAX)).await?;
        ticket = Some(next.id);
    }
    questions.state = Some(Json::of(&Round::Server { state: questions.state.take(), ticket }).to_string());
    Ok(())
}
