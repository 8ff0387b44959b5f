//! `ferrule approve`

mod review;
pub mod waiting;

use clap::Args;
use mcp_ferrule_store::{Rule, Store};

pub use self::review::review_server;
use self::waiting::{Decision, Waiting};
use super::audit::local_time;
use crate::{
    agent_shell,
    exit::{Failure, usage},
    home,
    settings::Flags,
    terminal::{choose, is_interactive, one_line, print},
};

#[derive(Args, Default)]
pub struct Approve {
    /// A held call or a changed tool; without it, all that wait are shown
    #[arg(conflicts_with_all = ["server", "list", "revoke"])]
    id: Option<String>,
    /// Let such calls run from now on
    #[arg(long, requires = "id")]
    remember: bool,
    /// Turn the held call or the change down
    #[arg(long, requires = "id", conflicts_with = "remember")]
    deny: bool,
    /// Review all the tools of this server
    #[arg(long, value_name = "NAME", conflicts_with_all = ["list", "revoke"])]
    server: Option<String>,
    /// Review only the tools whose name fits this
    #[arg(long, value_name = "GLOB", requires = "server")]
    only: Vec<String>,
    /// With an id or --server: agree without being asked; needed without a terminal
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

fn show_rule(rule: &Rule) -> String {
    let whom = match rule.caller.trim_start_matches("operator:").split_once(':') {
        Some((_, subject)) => subject,
        None if rule.caller == Rule::EVERYONE => "every caller",
        None => "the local user",
    };
    let project = match &rule.project {
        Some(project) => format!("in {project}"),
        None => "from before rules had a project, so it no longer applies".into(),
    };
    one_line(&format!(
        "{}  {}  (for {whom}; {project}; by {}, {})",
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
        if self.id.is_some() || self.server.is_some() || self.revoke.is_some() || is_interactive() {
            agent_shell::only_for_a_person("decide on approvals")?;
        }
        if let Some(id) = &self.revoke {
            let missing = || usage(format!("No rule has the id {id}; `ferrule approve --list` shows them"));
            return store.revoke(id).await?.then(|| print("Revoked.")).ok_or_else(missing)?;
        }
        match &self.server {
            Some(name) => self.review(&store, name).await,
            None => self.go_through_waiting(&store).await,
        }
    }

    async fn go_through_waiting(&self, store: &Store) -> Result<(), Failure> {
        let all = match &self.id {
            Some(id) => vec![Waiting::find(store, id).await?],
            None => Waiting::all(store).await?,
        };
        if all.is_empty() {
            return print("Nothing waits for approval.");
        }
        for waiting in &all {
            print(&format!("{}  {}", waiting.id(), waiting.describe()))?;
            let question = match waiting {
                Waiting::Call(_) => "Run it? [y]es, [a]lways, [n]o, or Enter to leave it",
                Waiting::Change(_) => "Accept the change? [y]es, [n]o, or Enter to leave it",
            };
            if let Some(decision) = self.answer(question)? {
                print(&waiting.decide(store, decision).await?)?;
            }
        }
        if self.id.is_none() && !is_interactive() {
            print(
                "\nAgree to one with `ferrule approve ID --yes`, or to a server's tools with `ferrule approve --server NAME`.",
            )?;
        }
        Ok(())
    }

    /// An id may have come from the agent, so a person at a terminal still sees what it stands for before agreeing.
    fn answer(&self, question: &str) -> Result<Option<Decision>, Failure> {
        let agreed = if self.remember { Decision::Remember } else { Decision::Accept };
        let meant = |letter| match letter {
            'y' => agreed,
            'a' => Decision::Remember,
            _ => Decision::Refuse,
        };
        Ok(match &self.id {
            Some(_) if self.deny => Some(Decision::Refuse),
            Some(_) if self.yes => Some(agreed),
            _ if is_interactive() => choose(question, "yan")?.map(meant),
            Some(_) => return Err(usage("Nothing was approved. Without a terminal, add --yes to agree to this.")),
            None => None,
        })
    }
}
