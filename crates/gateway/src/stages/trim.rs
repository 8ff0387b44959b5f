//! Keeps a tool's result within its budget of tokens.

use std::sync::atomic::Ordering::SeqCst;

use mcp_ferrule::{Change, Error, Reply};

use super::{Answer, Call, Target, failed_result};
use crate::{
    clients::Client,
    context::{
        OwnTool,
        trimming::{Trimmer, applies_to},
    },
    tokens,
    view::Layout,
};

/// The tool whose budget the answer must keep to.
fn budgeted_as<'a>(call: &'a Call<'_>) -> Option<&'a str> {
    match &call.target {
        Target::Tool(_, route) if applies_to(&route.source) && !call.is_for_app() => Some(&route.name),
        Target::Task(task, _) => Some(&task.tool),
        Target::Own(OwnTool::SearchTools) => Some(OwnTool::SearchTools.name()),
        _ => None,
    }
}

/// Leaves the start of a large result, and a link to the whole.
pub(crate) fn shorten(call: &Call<'_>, answer: &mut Answer) {
    let (Some(origin), Some(tool)) = (&answer.origin, budgeted_as(call)) else { return };
    let limits = &call.view.rules.results;
    // In a server's place we list its own schemas, which its structured content must go on fitting.
    let trims_structured = call.view.layout == Layout::Joined;
    let trim = |reply: &Reply| match reply {
        Reply::Complete(result) => {
            Trimmer { limits, origin, owner: &|| call.owner(), trims_structured }.trim(result, tool)
        }
        _ => None,
    };
    let outcome = match &answer.reply {
        Ok(reply) => trim(reply),
        Err(error) if tokens::fits(error.to_json().text(), limits.budget_of(tool)) => None,
        // Only a result can link to what is kept.
        Err(error) => trim(&failed_result(error.to_json().text())),
    };
    if let Some((short, mut trimmed)) = outcome {
        trimmed.added.append(&mut answer.trimmed.added);
        (answer.reply, answer.trimmed) = (Ok(Reply::Complete(short)), trimmed);
    }
}

/// Stores what `shorten` has set aside.
pub(crate) async fn keep(call: &Call<'_>, answer: &Answer) -> Result<(), Error> {
    if answer.trimmed.kept.is_empty() {
        return Ok(());
    }
    Box::pin(answer.trimmed.store(call.guard.store(), &call.view.rules.results)).await?;
    let lacked_tool = call.view.layout == Layout::InPlace && Client::of(call.cx) == Client::Other;
    if !call.guard.has_trimmed.swap(true, SeqCst) && lacked_tool {
        // From now on the list has `read_result`.
        call.guard.hub.announce(&Change::Tools);
    }
    Ok(())
}
