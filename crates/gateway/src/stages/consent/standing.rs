//! Consent that covers more than one call: standing rules, and a server that is open until its client exits.

use mcp_ferrule::{Conversation, Error};
use mcp_ferrule_store::{Approval, Decision, Rule, Subject};
use parking_lot::Mutex;

use super::{case::Case, form::Scope};
use crate::{
    router::{Identity, PrivateSource},
    stages::{Call, Need, Target},
};

fn rule(caller: &str, identity: &Identity, subject: Subject, label: String) -> Rule {
    Rule {
        caller: caller.into(),
        identity: identity.exact.clone(),
        project: Some(identity.project.clone()),
        subject,
        label,
        created_ms: 0,
        created_by: String::new(),
    }
}

/// The standing rule that lets `tool` of a server run for `caller`.
pub fn tool_rule(caller: &str, identity: &Identity, server: &str, tool: &str) -> Rule {
    rule(caller, identity, Subject::Tool(tool.into()), format!("{server}: run {tool}"))
}

/// The servers that a person has opened for as long as a conversation lasts.
#[derive(Default)]
pub(crate) struct OpenServers(Mutex<Vec<OpenServer>>);

struct OpenServer {
    conversation: Conversation,
    /// Codex keeps its servers in a daemon that outlives each session, and names the session in each call.
    session: Option<String>,
    identity: String,
    opened_by: String,
}

fn session_of(call: &Call<'_>) -> Option<String> {
    call.request.meta.get_str("sessionId").map(String::from)
}

impl OpenServers {
    fn open(&self, call: &Call<'_>, identity: &str, by: &str) {
        let Some(conversation) = call.cx.info().conversation.clone() else { return };
        let mut all = self.0.lock();
        all.retain(|open| !open.conversation.has_ended());
        all.push(OpenServer {
            conversation,
            session: session_of(call),
            identity: identity.into(),
            opened_by: by.into(),
        });
    }

    fn opened_by(&self, call: &Call<'_>, identity: &str) -> Option<String> {
        let conversation = call.cx.info().conversation.as_ref()?.id();
        let is_it = |open: &&OpenServer| {
            open.conversation.id() == conversation && open.identity == identity && open.session == session_of(call)
        };
        self.0.lock().iter().find(is_it).map(|open| open.opened_by.clone())
    }
}

/// The consent that a call lacks.
#[derive(Default)]
pub(super) struct Missing {
    /// For the tool itself.
    pub for_tool: bool,
    /// The settings want a question for each call of the tool.
    pub is_each_time: bool,
    /// For carrying the data of these sources.
    pub leaks: Vec<PrivateSource>,
    /// The standing rules that would give it.
    pub rules: Vec<Rule>,
}

impl Missing {
    pub fn is_nothing(&self) -> bool {
        !self.for_tool && self.leaks.is_empty()
    }
}

impl Case<'_, '_> {
    /// What the call needs, less what standing consent gives.
    pub(super) async fn missing(&mut self) -> Result<Missing, Error> {
        let (identity, server) = (self.source.identity(), self.source.name());
        let is_each_time = self.call.need == Need::ConsentEachTime;
        let mut missing = Missing { for_tool: is_each_time, is_each_time, ..Missing::default() };
        let mut wanted = Vec::new();
        if let (Target::Tool(_, route), Need::Consent) = (&self.call.target, self.call.need) {
            match self.call.guard.open_servers.opened_by(self.call, &identity.exact) {
                Some(person) => {
                    self.call.entry.decide(Decision::StandingRule, &format!("{person}, until the client exits"))
                }
                None => wanted.push((tool_rule(&self.holder, identity, server, &route.item.own_name), None)),
            }
        }
        for (private, _) in self.call.carries.iter().filter(|(_, is_agreed)| !is_agreed) {
            let label = format!("{server}: receive data from {}", private.name);
            wanted.push((rule(&self.holder, identity, Subject::Flow(private.identity.clone()), label), Some(private)));
        }
        if wanted.is_empty() {
            return Ok(missing);
        }
        let standing = self.store().rules_for(&identity.exact, &self.holder).await?;
        for (rule, private) in wanted {
            if let Some(given) = standing.iter().find(|it| it.subject == rule.subject) {
                if private.is_none() {
                    self.call.entry.decide(Decision::StandingRule, &given.created_by);
                }
                continue;
            }
            missing.for_tool |= private.is_none();
            missing.leaks.extend(private.cloned());
            missing.rules.push(rule);
        }
        Ok(missing)
    }

    /// Makes a person's approval stand for the `scope` that they chose.
    pub(super) async fn widen(&self, scope: Option<Scope>, approval: &Approval) -> Result<(), Error> {
        match scope {
            Some(Scope::Tool) => {
                for rule in &approval.rules {
                    self.store().add_rule(rule, &approval.decided_by).await?;
                }
            }
            Some(Scope::Server) => {
                self.call.guard.open_servers.open(self.call, &self.source.identity().exact, &approval.decided_by)
            }
            None => {}
        }
        Ok(())
    }

    /// An approval that warned of a leak also lets later calls to the same server carry that data.
    pub(super) async fn agree_to_flows(&self, approval: &Approval) -> Result<(), Error> {
        for (private, _) in &self.call.carries {
            if approval.rules.iter().any(|rule| rule.subject == Subject::Flow(private.identity.clone())) {
                self.call.guard.readers.agree(private, &self.source.identity().exact, self.call.cx).await?;
            }
        }
        Ok(())
    }
}
