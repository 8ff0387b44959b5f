//! Puts a call on record.

use mcp_ferrule::{Error, Method, Reply};

use super::{Answer, Call, Stop, Target};

/// Before the call runs, unless all it can do is to read on this machine. Nothing happens that cannot be recorded.
pub(crate) async fn start(call: &mut Call<'_>) -> Result<(), Stop> {
    let reaches_outside = match &call.target {
        Target::Tool(_, route) => !route.is_closed_world(),
        Target::Task(..) if call.request.method == Method::GetTask => {
            // A task's outcome is recorded once, however often it is polled.
            call.entry.discard();
            return Ok(());
        }
        target => target.source().is_some_and(|source| !source.backend.is_built_in()),
    };
    if reaches_outside || call.may_have_effects() || call.approval.is_some() {
        call.entry.start().await?;
    }
    Ok(())
}

/// Takes our secrets out of an error. A result is the server's exact value, and is redacted only in the record.
pub(crate) fn redact(call: &Call<'_>, answer: &mut Answer) {
    if let Err(error) = &mut answer.reply {
        *error = call.guard.audit.secrets().error(error.clone());
    }
}

/// Records the `whole` reply, of which `answer` is what the caller gets.
pub(crate) async fn finish(call: &mut Call<'_>, whole: &Result<Reply, Error>, answer: &Answer) -> Result<(), Error> {
    call.entry.saved_tokens += answer.trimmed.saved_tokens;
    call.entry.shown_tokens = answer.trimmed.shown_tokens;
    call.entry.record(whole).await
}
