//! Gets a person's yes for a call.
//!
//! Each yes is a row in the store, bound to the caller, the tool's definition and the arguments. Using it deletes
//! it, so it cannot be replayed. The sealed state of a call carries only the row's id.

use std::time::Duration;

use mcp_ferrule::{
    Answers, Context, Error, Json, Object, Question, Reply, Request, digest,
    model::{Action, Elicitation, Elicited, Questions, ToolOutput},
    random_id, visible,
};
use mcp_ferrule_store::{Approval, ApprovalState, Rule, Store, now_ms};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    leaks::Leaks,
    policy::{Policy, Verdict, reaches_outside},
};
use crate::{
    audit::{Audit, Entry},
    callers::{name_of, owner},
    router::Route,
};

/// How long a question stays open, and how long a yes lasts.
pub const APPROVAL_TIME: Duration = Duration::from_secs(900);
/// The most calls of one caller that may wait for consent.
const MAX_OPEN: i64 = 200;
const QUESTION_KEY: &str = "ferrule-consent";
/// How the subject of a rule starts that lets a private source's data go somewhere.
const FLOW: &str = "flow:";

/// The standing rule that lets `tool` of a server run for `caller`.
pub fn tool_rule(caller: &str, identity: &str, server: &str, tool: &str) -> Rule {
    let (subject, label) = (format!("tool:{tool}"), format!("{server}: run {tool}"));
    Rule { caller: caller.into(), identity: identity.into(), subject, label, ..Rule::default() }
}

/// What a call carries from one round to the next.
#[derive(Serialize, Deserialize)]
enum Round {
    /// We asked for consent, under this approval.
    Consent(String),
    /// The tool asked. The ticket is the approval for the next round, if the call needed consent.
    Tool { state: Option<String>, ticket: Option<String> },
}

/// What the guard says to a call.
pub(crate) enum Ruling {
    /// It may run. With an approval, it does so on a person's yes.
    Run(Option<Box<Approval>>),
    /// This reply asks for consent.
    Ask(Reply),
    /// It must not run, for this reason.
    Stop(String),
}

pub(crate) fn refusal(text: String) -> Reply {
    Reply::Complete(ToolOutput::error(text).into_result())
}

fn spent() -> Error {
    Error::invalid_params("This approval has expired or has been used; call again without `requestState`")
}

/// When a question or a yes from now lapses, in milliseconds since 1970.
pub fn approval_expiry() -> i64 {
    now_ms() + APPROVAL_TIME.as_millis() as i64
}

/// The consent for one call.
pub(crate) struct Consent<'a> {
    pub audit: &'a Audit,
    pub leaks: &'a Leaks,
    pub policy: &'a Policy,
    pub route: &'a Route,
    pub cx: &'a Context,
}

impl Consent<'_> {
    fn store(&self) -> &Store {
        self.audit.store()
    }

    /// The private sources whose data this call could carry out.
    pub async fn at_risk(&self) -> Result<Vec<String>, Error> {
        if !reaches_outside(self.route) {
            return Ok(Vec::new());
        }
        let mut sources = self.leaks.at_risk(self.cx.caller(), &self.route.source).await?;
        sources.retain(|name| !self.policy.allows_flow(name, &self.route.source));
        Ok(sources)
    }

    /// Whom approvals and standing rules are for. Those that callers gave themselves do not count for an operator's.
    fn holder(&self) -> String {
        format!(
            "{}{}",
            if self.policy.needs_operator() { "operator:" } else { "" },
            owner(self.store(), self.cx.caller())
        )
    }

    /// Decides on a call, and leaves in `request` only what is meant for the tool.
    pub async fn rule(&self, verdict: Verdict, request: &mut Request, entry: &mut Entry<'_>) -> Result<Ruling, Error> {
        match verdict {
            Verdict::ReadOnly => entry.decide("read-only", "the server's hint"),
            Verdict::Allowed => entry.decide("allowed", "an allow rule"),
            _ => {}
        }
        if matches!(verdict, Verdict::ReadOnly | Verdict::Allowed)
            && !Answers::are_in(request)
            && self.at_risk().await?.is_empty()
        {
            return Ok(Ruling::Run(None));
        }
        Box::pin(self.rule_with_store(verdict, request, entry)).await
    }

    async fn rule_with_store(
        &self,
        verdict: Verdict,
        request: &mut Request,
        entry: &mut Entry<'_>,
    ) -> Result<Ruling, Error> {
        let arguments = request.arguments()?.canonical()?;
        let (caller, definition) = (self.holder(), self.route.item.definition.to_json());
        let call = digest([&*caller, &self.route.source.backend.identity, definition.text(), arguments.text()]);
        let state = request.params.remove("requestState").and_then(|state| serde_json::from_str(&state.as_str()?).ok());
        let mut can_ask = !self.policy.needs_operator();
        match state {
            Some(Round::Tool { state, ticket }) => {
                state.into_iter().for_each(|state| request.params.set("requestState", state.as_str()));
                let Some(ticket) = ticket else {
                    // The state can be replayed, so what let the first round run must still hold.
                    if !matches!(self.missing_rules(verdict, &caller, entry).await?, (false, rules) if rules.is_empty())
                    {
                        entry.refuse("needs consent now", "Ferrule");
                        return Err(Error::invalid_params(
                            "This call now needs consent; call again without `requestState`",
                        ));
                    }
                    entry.decide("continued", "the first round");
                    return Ok(Ruling::Run(None));
                };
                return self.run(self.redeem(ApprovalState::Begun, &call, &ticket, entry).await?, entry).await;
            }
            Some(Round::Consent(id)) => match Answers::of(request)?.take(QUESTION_KEY) {
                Some(Ok(answer)) => {
                    Answers::strip(request);
                    return self
                        .hear(&answer, self.redeem(ApprovalState::Asked, &call, &id, entry).await?, entry)
                        .await;
                }
                unanswered => {
                    self.store().take_approval(ApprovalState::Asked, Some(&call), Some(&id)).await?;
                    can_ask &= unanswered.is_none();
                }
            },
            None => {}
        }
        // Answers that come without our state count for nothing.
        Answers::strip(request);
        let (needs_tool, rules) = self.missing_rules(verdict, &caller, entry).await?;
        if !needs_tool && rules.is_empty() {
            return Ok(Ruling::Run(None));
        }
        if let Some(approval) = self.store().take_approval(ApprovalState::Approved, Some(&call), None).await? {
            return self.run(approval, entry).await;
        }
        if let Some(approval) = self.store().take_approval(ApprovalState::TurnedDown, Some(&call), None).await? {
            return Ok(self.decline(&approval, entry));
        }
        let question = self.question(needs_tool, &rules, &arguments);
        let approval = Approval {
            id: random_id()[..12].into(),
            call_digest: call,
            expires_ms: approval_expiry(),
            caller,
            question,
            rules,
            ..Approval::default()
        };
        self.ask(approval, can_ask, entry).await
    }

    /// Whether the tool itself needs consent, and the standing rules that would make this call need none.
    async fn missing_rules(
        &self,
        verdict: Verdict,
        caller: &str,
        entry: &mut Entry<'_>,
    ) -> Result<(bool, Vec<Rule>), Error> {
        let (source, mut missing) = (&self.route.source, Vec::new());
        let for_tool = tool_rule(caller, &source.backend.identity, source.name(), &self.route.item.own_name);
        if verdict == Verdict::Unknown {
            match self.store().author_of(&for_tool).await? {
                Some(author) => entry.decide("standing rule", &author),
                None => missing.push(for_tool.clone()),
            }
        }
        let needs_tool = verdict == Verdict::AlwaysAsk || !missing.is_empty();
        for from in self.at_risk().await? {
            let rule = Rule {
                subject: format!("{FLOW}{from}"),
                label: format!("{}: receive data from {from}", source.name()),
                ..for_tool.clone()
            };
            missing.extend(self.store().author_of(&rule).await?.is_none().then_some(rule));
        }
        Ok((needs_tool, missing))
    }

    fn question(&self, needs_tool: bool, rules: &[Rule], arguments: &Json) -> String {
        let (tool, server) = (visible(&self.route.name), visible(self.route.source.name()));
        let mut lines = vec![match self.route.item.definition.get("inputSchema").is_none()
            && self.route.item.definition.get("uri").is_some()
        {
            true => format!("Read {tool} from the server {server}?"),
            false => format!("Run {tool}, a tool of the server {server}?"),
        }];
        let arguments = arguments.members().unwrap_or_default();
        lines.extend(arguments.iter().map(|(name, value)| visible(&format!("  {}: {value}", Json::string(name)))));
        lines.extend(self.cx.caller().subject().map(|name| format!("The call is for {}.", visible(name))));
        lines.extend(needs_tool.then(|| "It may change things.".to_owned()));
        let private: Vec<_> = rules.iter().filter_map(|rule| rule.subject.strip_prefix(FLOW)).map(visible).collect();
        if !private.is_empty() {
            lines.push(format!(
                "The agent has read private data from {}, and this can reach the outside world. A yes also lets \
                 later calls to {server} carry that data.",
                private.join(", ")
            ));
        }
        self.audit.without_secrets(&lines.join("\n"))
    }

    async fn ask(&self, mut approval: Approval, can_ask: bool, entry: &mut Entry<'_>) -> Result<Ruling, Error> {
        let properties = json!({
            "approve": {"type": "boolean", "title": "Run it", "default": false},
            "remember": {"type": "boolean", "title": "Do not ask again for this tool", "default": false},
        });
        let form = Elicitation::form(
            &approval.question,
            json!({"type": "object", "properties": properties, "required": ["approve"]}),
        )
        .to_request();
        let state = if can_ask && self.cx.capabilities().check(&form).is_ok() {
            ApprovalState::Asked
        } else {
            ApprovalState::Held
        };
        let person = if self.cx.caller().subject().is_some() { "the server's operator" } else { "the user" };
        let earlier = if state == ApprovalState::Held {
            self.store().held(Some(&approval.call_digest)).await?.pop()
        } else {
            None
        };
        if let Some(earlier) = earlier {
            approval = earlier;
        } else if !self.store().open_approval(&approval, state, MAX_OPEN).await? {
            entry.refuse("too many waiting", "Ferrule");
            return Ok(Ruling::Stop(format!(
                "Not run: {MAX_OPEN} calls already wait for consent. Ask {person} to run `ferrule approve`."
            )));
        }
        if state == ApprovalState::Asked {
            entry.decide("asked", "Ferrule");
            let state = Some(Json::of(&Round::Consent(approval.id)).to_string());
            return Ok(Ruling::Ask(Reply::InputRequired(Questions {
                requests: vec![(QUESTION_KEY.into(), form)],
                state,
                extra: Object::new(),
            })));
        }
        entry.refuse("held", "Ferrule");
        let is_leak = approval.rules.iter().any(|rule| rule.subject.starts_with(FLOW));
        Ok(Ruling::Stop(format!(
            "Not run: {} needs {person}'s consent, because it {}. Ask {person} to run `ferrule approve {}` in a terminal; \
             do not run that yourself. Then make the same call again, with the same arguments.",
            self.route.name,
            if is_leak { "could send out private data that you have read" } else { "may change things" },
            approval.id,
        )))
    }

    async fn redeem(
        &self,
        state: ApprovalState,
        call: &str,
        id: &str,
        entry: &mut Entry<'_>,
    ) -> Result<Approval, Error> {
        self.store().take_approval(state, Some(call), Some(id)).await?.ok_or_else(|| {
            entry.refuse("approval spent", "Ferrule");
            spent()
        })
    }

    async fn hear(&self, answer: &Json, mut approval: Approval, entry: &mut Entry<'_>) -> Result<Ruling, Error> {
        let form = answer
            .decode()
            .ok()
            .filter(|it: &Elicited| it.action == Action::Accept)
            .and_then(|it| it.content)
            .unwrap_or_default();
        approval.decided_by = name_of(self.cx.caller()).to_owned();
        if form["approve"] != true {
            return Ok(self.decline(&approval, entry));
        }
        for rule in approval.rules.iter().filter(|_| form["remember"] == true) {
            self.store().add_rule(rule, &approval.decided_by).await?;
        }
        self.run(approval, entry).await
    }

    fn decline(&self, approval: &Approval, entry: &mut Entry<'_>) -> Ruling {
        entry.refuse("declined", &approval.decided_by);
        let name = &self.route.name;
        Ruling::Stop(format!(
            "Not run: the user declined {name}. Do not try it again, or another way, unless they ask."
        ))
    }

    async fn run(&self, approval: Approval, entry: &mut Entry<'_>) -> Result<Ruling, Error> {
        for rule in &approval.rules {
            if let Some(from) = rule.subject.strip_prefix(FLOW) {
                self.leaks.agree(self.cx.caller(), from, &rule.identity).await?;
            }
        }
        entry.decide("approved", &approval.decided_by);
        Ok(Ruling::Run(Some(Box::new(approval))))
    }

    /// Puts the tool's own state inside ours. A call that ran on a yes may go on, once.
    pub async fn carry_on(&self, questions: &mut Questions, approval: Option<Box<Approval>>) -> Result<(), Error> {
        let next = approval.map(|approval| Approval { id: random_id(), expires_ms: approval_expiry(), ..*approval });
        if let Some(next) = &next {
            self.store().open_approval(next, ApprovalState::Begun, i64::MAX).await?;
        }
        questions.state = Some(
            Json::of(&Round::Tool { state: questions.state.take(), ticket: next.map(|next| next.id) }).to_string(),
        );
        Ok(())
    }
}
