//! `ferrule approve`

mod review;

use std::io::IsTerminal;

use clap::Args;
use mcp_ferrule_gateway::{APPROVAL_TIME, approval_expiry, local_user};
use mcp_ferrule_store::{Approval, ApprovalState, Rule, Store};

use super::audit::local_time;
use crate::{
    exit::{Exit, Failure},
    home,
    settings::Flags,
    terminal::{choose, one_line, print},
};

#[derive(Args)]
pub struct Approve {
    /// A held call or a changed tool; without it, all that wait are shown
    #[arg(conflicts_with_all = ["server", "list", "revoke"])]
    id: Option<String>,
    /// Let such calls run from now on
    #[arg(long, requires = "id")]
    remember: bool,
    /// Turn the held call down
    #[arg(long, requires = "id", conflicts_with = "remember")]
    deny: bool,
    /// Review all the tools of this server
    #[arg(long, value_name = "NAME", conflicts_with_all = ["list", "revoke"])]
    server: Option<String>,
    /// Review only the tools whose own name fits this
    #[arg(long, value_name = "GLOB", requires = "server")]
    only: Vec<String>,
    /// With an id or --server: agree without being asked
    #[arg(long, short)]
    yes: bool,
    /// List the standing rules
    #[arg(long)]
    list: bool,
    /// End a standing rule
    #[arg(long, value_name = "ID", conflicts_with = "list")]
    revoke: Option<String>,
    #[command(flatten)]
    sources: Flags,
}

fn is_interactive() -> bool {
    std::io::stdin().is_terminal()
}

fn gone(id: &str) -> Failure {
    Exit::Usage.because(format!(
        "Nothing waits under {id}: it has expired or been decided. `ferrule approve` shows what waits"
    ))
}

fn show_rule(rule: &Rule) -> String {
    let whom = if rule.caller == Rule::EVERYONE { "every caller" } else { "one caller" };
    one_line(&format!(
        "{}  {}  (for {whom}; by {}, {})",
        rule.id(),
        rule.label,
        rule.created_by,
        local_time(rule.created_ms)
    ))
}

impl Approve {
    pub async fn run(self) -> Result<(), Failure> {
        let store = home::store()?;
        if self.list {
            let rules: Vec<_> = store.rules().await?.iter().map(show_rule).collect();
            return print(&if rules.is_empty() { "There are no standing rules.".into() } else { rules.join("\n") });
        }
        if let Some(id) = &self.revoke {
            let missing =
                || Exit::Usage.because(format!("No rule has the id {id}; `ferrule approve --list` shows them"));
            return store.revoke(id).await?.then(|| print("Revoked.")).ok_or_else(missing)?;
        }
        match &self.server {
            Some(name) => self.review(&store, name).await,
            None => self.go_through_waiting(&store).await,
        }
    }

    async fn go_through_waiting(&self, store: &Store) -> Result<(), Failure> {
        let is_meant = |id: &str| self.id.as_deref().is_none_or(|wanted| wanted == id);
        let (mut held, mut changed) = (store.held(None).await?, store.pins(None).await?);
        held.retain(|call| is_meant(&call.id));
        changed.retain(|pin| pin.change.as_ref().is_some_and(|(id, _)| is_meant(id)));
        if held.is_empty() && changed.is_empty() {
            return self.id.as_ref().map_or_else(|| print("Nothing waits for approval."), |id| Err(gone(id)));
        }
        for call in &held {
            print(&format!("{}  {}", call.id, call.question))?;
            if let Some(answer) = self.answer("Run it? [y]es, [a]lways, [n]o, or Enter to leave it")? {
                decide(store, call, answer).await?;
            }
        }
        for pin in &changed {
            print(&review::show_change(pin))?;
            if matches!(self.answer("Accept the change? [y]es, or Enter to keep the tool hidden")?, Some('y' | 'a')) {
                review::accept(store, pin).await?;
                print("Accepted.")?;
            }
        }
        if self.id.is_none() && !is_interactive() {
            print(
                "\nAgree to one with `ferrule approve ID`, or to a server's tools with `ferrule approve --server NAME`.",
            )?;
        }
        Ok(())
    }

    /// An id may have come from the agent, so a person at a terminal still sees what it stands for before agreeing.
    fn answer(&self, question: &str) -> Result<Option<char>, Failure> {
        let agreed = if self.remember { 'a' } else { 'y' };
        Ok(match &self.id {
            Some(_) if self.deny => Some('n'),
            Some(_) if self.yes || !is_interactive() => Some(agreed),
            _ if is_interactive() => choose(question, "yan")?.map(|answer| if answer == 'y' { agreed } else { answer }),
            _ => None,
        })
    }
}

async fn decide(store: &Store, call: &Approval, answer: char) -> Result<(), Failure> {
    if answer == 'n' {
        store.take_approval(ApprovalState::Held, None, Some(&call.id)).await?;
        return print("Turned down.");
    }
    if !store.release(&call.id, local_user(), approval_expiry()).await? {
        return Err(gone(&call.id));
    }
    print(&format!("Approved: the same call can run once, within {} minutes.", APPROVAL_TIME.as_secs() / 60))?;
    for rule in call.rules.iter().filter(|_| answer == 'a') {
        store.add_rule(rule, local_user()).await?;
        print(&one_line(&format!("From now on, {}. To end that: ferrule approve --revoke {}", rule.label, rule.id())))?;
    }
    Ok(())
}
