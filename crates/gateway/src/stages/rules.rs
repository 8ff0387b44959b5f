//! Says which consent a call needs, by the settings and the tool's hints.

use mcp_ferrule_store::Decision;

use super::{Call, Need, Stop, Target};
use crate::{context::OwnTool, policy::Verdict};

/// The need of a tool that is not denied and, if it has none, the decision for the record.
fn need_of(verdict: Verdict, is_read_only: bool) -> (Need, Option<(Decision, &'static str)>) {
    match verdict {
        Verdict::AlwaysAsk | Verdict::Denied => (Need::ConsentEachTime, None),
        _ if is_read_only => (Need::Nothing, Some((Decision::ReadOnly, "the server's hint"))),
        Verdict::Allowed => (Need::Nothing, Some((Decision::Allowed, "an allow rule"))),
        Verdict::Unnamed => (Need::Consent, None),
    }
}

pub(crate) fn check(call: &mut Call<'_>) -> Result<(), Stop> {
    let (need, decision) = match &call.target {
        // The client has let this call through as one that only reads.
        Target::Tool(_, route) if call.wrapper == Some(OwnTool::CallReadTool) && !route.is_read_only() => {
            let why = format!("Not run: {} is not read-only. Use {} for it.", route.name, OwnTool::CallTool.name());
            return Err(call.refuse(Decision::Denied, OwnTool::CallReadTool.name(), why));
        }
        Target::Tool(tool, _) if tool.verdict == Verdict::Unnamed && call.is_plain_list() => {
            (Need::Nothing, Some((Decision::ReadOnly, "its name, and no arguments")))
        }
        Target::Tool(tool, route) => need_of(tool.verdict, route.is_read_only()),
        Target::Task(..) => (Need::Nothing, Some((Decision::Continued, "the task's first call"))),
        Target::Extension(_) => (Need::Nothing, Some((Decision::Allowed, "the client"))),
        Target::Own(_) => (Need::Nothing, Some((Decision::ReadOnly, "Ferrule"))),
        _ => (Need::Nothing, Some((Decision::ReadOnly, "the method"))),
    };
    call.need = need;
    if let Some((decision, by)) = decision {
        call.entry.decide(decision, by);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ask_rule_wins_over_a_hint_and_only_a_hint_or_an_allow_rule_spares_the_question() {
        for (verdict, is_read_only, need) in [
            (Verdict::AlwaysAsk, true, Need::ConsentEachTime),
            (Verdict::Allowed, false, Need::Nothing),
            (Verdict::Unnamed, true, Need::Nothing),
            (Verdict::Unnamed, false, Need::Consent),
        ] {
            assert_eq!(need_of(verdict, is_read_only).0, need, "{verdict:?}");
        }
    }
}
