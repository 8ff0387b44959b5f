//! The review of all the tools of one server.

use std::collections::BTreeSet;

use mcp_ferrule::{Client, Object};
use mcp_ferrule_gateway::{Mode, local_user, tool_rule};
use mcp_ferrule_store::{Pin, Rule, Store};
use wildmatch::WildMatch;

use super::{
    Approve, is_interactive,
    waiting::{Decision, Waiting, members},
};
use crate::{
    exit::{Exit, Failure},
    home,
    settings::{Flags, Server, Settings, Stamps},
    sources::Sources,
    terminal::{choose, one_line, print},
};

fn latest(pin: &Pin) -> Object {
    members(pin.change.as_ref().map_or(&pin.definition, |(_, changed)| changed))
}

fn show_tool(pin: &Pin) -> String {
    let definition = latest(pin);
    let properties =
        definition.get("inputSchema").and_then(|schema| schema.get("properties")?.members()).unwrap_or_default();
    let heading = format!("{}({})", pin.tool, properties.iter().map(|(name, _)| name).collect::<Vec<_>>().join(", "));
    let tool =
        format!("{}\n    {}", one_line(&heading), one_line(&definition.get_str("description").unwrap_or_default()));
    if pin.change.is_some() { format!("{tool}\n{}", Waiting::Change(pin.clone()).describe()) } else { tool }
}

/// Goes through the tools of the server called `name` with the person at the terminal.
pub async fn review_server(sources: Flags, name: &str) -> Result<(), Failure> {
    Approve { sources, ..Approve::default() }.review(&home::store()?, name).await
}

impl Approve {
    /// The tools of the server called `name`. If the flags name it, it is started, so that its tools are today's.
    async fn tools_of(&self, store: &Store, name: &str) -> Result<Vec<Pin>, Failure> {
        let mut settings =
            Settings::load(&self.sources, &mut Stamps::default()).map_err(|why| Exit::Usage.because(why))?;
        let mut pins = store.pins(None).await?;
        let known: BTreeSet<_> = pins
            .iter()
            .map(|pin| pin.server.clone())
            .chain(settings.servers.iter().map(|it| it.name.clone()))
            .collect();
        pins.retain(|pin| pin.server == name);
        settings.servers.retain(|server| server.name == name);
        if let Some(identity) = settings.servers.first().map(Server::identity) {
            settings.built_in = Default::default();
            let sources = Sources::with_settings(&self.sources, settings, Stamps::default(), Mode::Guarded).await?;
            let listed = async {
                sources.servers().await.into_iter().try_for_each(|(_, started)| started)?;
                Client::local(sources.service.clone()).connect().await?.tools().await
            };
            let listed = listed.await;
            sources.close().await;
            return Ok(listed.and(store.pins(Some(&identity)).await)?);
        }
        let hint = "Add the --config, --url or -- COMMAND that it is served with";
        match pins.iter().map(|pin| &pin.identity).collect::<BTreeSet<_>>().len() {
            0 if known.is_empty() => Err(Exit::Usage.because(format!("No server has been served yet. {hint}"))),
            0 => Err(Exit::Usage.because(format!(
                "No server called {name} is known, only {}. {hint}",
                Vec::from_iter(known).join(", ")
            ))),
            1 => Ok(pins),
            count => Err(Exit::Usage.because(format!("{count} different servers have been called {name}. {hint}"))),
        }
    }

    pub(super) async fn review(&self, store: &Store, name: &str) -> Result<(), Failure> {
        let mut pins = self.tools_of(store, name).await?;
        pins.retain(|pin| self.only.is_empty() || self.only.iter().any(|glob| WildMatch::new(glob).matches(&pin.tool)));
        pins.sort_by(|a, b| a.tool.cmp(&b.tool));
        if pins.is_empty() {
            return Err(Exit::Usage.because(format!(
                "{name} has no tools{}",
                if self.only.is_empty() { "" } else { " that fit --only" }
            )));
        }
        print(&pins.iter().map(show_tool).collect::<Vec<_>>().join("\n"))?;
        let question =
            format!("Let these {} tools run without asking? [a]ll, [o]ne by one, or Enter for none", pins.len());
        let answer = match (self.yes, is_interactive()) {
            (true, _) => Some('a'),
            (false, true) => choose(&question, "ao")?,
            (false, false) => return print("\nNothing was approved. Add --yes to let these tools run without asking."),
        };
        let mut count = 0;
        for pin in pins.iter().filter(|_| answer.is_some()) {
            if answer == Some('a')
                || choose(&one_line(&format!("{}? [y]es, or Enter for no", pin.tool)), "y")?.is_some()
            {
                if pin.change.is_some() {
                    Waiting::Change(pin.clone()).decide(store, Decision::Accept).await?;
                }
                store.add_rule(&tool_rule(Rule::EVERYONE, &pin.identity, &pin.server, &pin.tool), local_user()).await?;
                count += 1;
            }
        }
        print(&format!("Approved {count} tools. `ferrule approve --list` shows the rules."))
    }
}
