//! A reply on its way out: trimmed, and then marked.

use mcp_ferrule::{Error, Json, Reply};

use crate::{
    Gateway, Results,
    context::{
        tokens,
        trimming::{Trimmed, Trimmer},
    },
    guard::{
        consent::refusal,
        marking::{self, Origin},
    },
};

pub(crate) struct Answer {
    pub reply: Result<Reply, Error>,
    /// Whose words it has, unless they are ours.
    pub origin: Option<Origin>,
    /// The tool whose budget it must keep to.
    pub budgeted_as: Option<String>,
    pub trimmed: Trimmed,
}

impl Answer {
    pub fn ours(reply: Result<Reply, Error>) -> Self {
        Answer { reply, origin: None, budgeted_as: None, trimmed: Trimmed::default() }
    }

    pub fn of(reply: Result<Reply, Error>, origin: Origin) -> Self {
        Answer { origin: Some(origin), ..Answer::ours(reply) }
    }

    /// Trims the reply if it is over its budget, and then returns it as it was.
    pub fn shorten(&mut self, limits: &Results, owner: &dyn Fn() -> String) -> Option<Result<Reply, Error>> {
        let (origin, tool) = (self.origin.as_ref()?, self.budgeted_as.as_deref()?);
        let trim = |reply: &Reply| match reply {
            Reply::Complete(result) => Trimmer { limits, origin, owner }.trim(result, tool),
            _ => None,
        };
        let (short, trimmed) = match &self.reply {
            Ok(reply) => trim(reply)?,
            Err(error) if tokens::fits(error.to_json().text(), limits.budget_of(tool)) => return None,
            // Only a result can link to what is kept.
            Err(error) => trim(&refusal(error.to_json().to_string()))?,
        };
        self.trimmed = trimmed;
        Some(std::mem::replace(&mut self.reply, Ok(Reply::Complete(short))))
    }
}

impl Gateway {
    /// Stores what was trimmed from a reply, and marks the rest for an agent.
    pub(crate) async fn present(&self, answer: Answer) -> Result<Reply, Error> {
        let Answer { mut reply, origin, trimmed: Trimmed { added, kept, .. }, .. } = answer;
        if !kept.is_empty() {
            Box::pin(self.store_kept(&kept)).await?;
        }
        if let Some(origin) = origin.filter(|_| self.is_guarded()) {
            reply = marking::mark(reply, &origin);
        }
        if let (Ok(Reply::Complete(result)), false) = (&mut reply, added.is_empty()) {
            let key = if result.get("contents").is_some() && result.get("content").is_none() {
                "contents"
            } else {
                "content"
            };
            result
                .set(key, Json::array(result.get(key).and_then(Json::items).unwrap_or_default().iter().chain(&added)));
        }
        reply
    }
}
