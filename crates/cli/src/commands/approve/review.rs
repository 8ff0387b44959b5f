//! The review of all the tools of one server.

use std::collections::BTreeSet;

use mcp_ferrule::{Json, Object, visible};
use mcp_ferrule_gateway::{Identity, Mode, local_user, tool_rule};
use mcp_ferrule_store::{Pin, Rule, Store};
use wildmatch::WildMatch;

use super::{
    Approve, is_interactive,
    waiting::{Decision, Waiting, members},
};
use crate::{
    exit::{Failure, usage},
    home,
    settings::{Flags, Settings, current_project},
    sources::Sources,
    terminal::{choose, print},
};

fn latest(pin: &Pin) -> Object {
    members(pin.change.as_ref().map_or(&pin.definition, |(_, changed)| changed))
}

fn has_hint(pin: &Pin, hint: &str) -> bool {
    latest(pin).get("annotations").is_some_and(|hints| hints.get(hint) == Some(Json::TRUE))
}

fn show_tool(pin: &Pin) -> String {
    let definition = latest(pin);
    let properties =
        definition.get("inputSchema").and_then(|schema| schema.get("properties")?.members()).unwrap_or_default();
    let names = properties.iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
    let heading =
        format!("{}({names}){}", pin.tool, if has_hint(pin, "destructiveHint") { "  [destructive]" } else { "" });
    let tool =
        format!("{}\n    {}", visible(&heading), visible(&definition.get_str("description").unwrap_or_default()));
    if pin.change.is_some() { format!("{tool}\n{}", Waiting::Change(pin.clone()).describe()) } else { tool }
}

/// Goes through the tools of the server called `name` with the person at the terminal.
pub async fn review_server(sources: Flags, name: &str) -> Result<(), Failure> {
    Approve { sources, ..Approve::default() }.review(&home::store()?, name).await
}

impl Approve {
    /// The tools of the server called `name`. If the flags name it, it is started, so that its tools are today's.
    async fn tools_of(&self, store: &Store, settings: &Settings, name: &str) -> Result<Vec<Pin>, Failure> {
        let mut pins = store.pins(None).await?;
        let known: BTreeSet<_> = pins
            .iter()
            .map(|pin| pin.server.clone())
            .chain(settings.servers.iter().map(|it| it.name.clone()))
            .collect();
        pins.retain(|pin| pin.server == name);
        if let Some(server) = settings.servers.iter().find(|server| server.name == name) {
            // Listing them pins them.
            Sources::count_tools(&self.sources, settings, server, Mode::Guarded).await?;
            return Ok(store.pins(Some(&server.identity().for_pins)).await?);
        }
        let here = current_project().display().to_string();
        if pins.iter().any(|pin| pin.project.as_ref() == Some(&here)) {
            pins.retain(|pin| pin.project.as_ref() == Some(&here));
        }
        let hint = "Run this in its project, or add the --config, --url or -- COMMAND that it is served with";
        match pins.iter().map(|pin| &pin.identity).collect::<BTreeSet<_>>().len() {
            0 if known.is_empty() => Err(usage(format!("No server has been served yet. {hint}"))),
            0 => Err(usage(format!(
                "No server called {name} is known, only {}. {hint}",
                Vec::from_iter(known).join(", ")
            ))),
            1 => Ok(pins),
            count => Err(usage(format!("{count} different servers have been called {name}. {hint}"))),
        }
    }

    pub(super) async fn review(&self, store: &Store, name: &str) -> Result<(), Failure> {
        let settings = Settings::load_once(&self.sources)?;
        let mut pins = self.tools_of(store, &settings, name).await?;
        let globs: Vec<_> = self
            .only
            .iter()
            .map(|glob| WildMatch::new(glob.strip_prefix(&format!("{name}__")).unwrap_or(glob)))
            .collect();
        pins.retain(|pin| globs.is_empty() || globs.iter().any(|glob| glob.matches(&pin.tool)));
        pins.sort_by(|a, b| a.tool.cmp(&b.tool));
        if pins.is_empty() {
            return Err(usage(format!(
                "{name} has no tools{}",
                if self.only.is_empty() { "" } else { " that fit --only" }
            )));
        }
        let trusts_hints = !settings.servers.iter().any(|it| it.name == name && it.traits.distrusts_hints);
        let runs_already = |pin: &mut Pin| {
            self.only.is_empty() && trusts_hints && pin.change.is_none() && has_hint(pin, "readOnlyHint")
        };
        let read_only: Vec<_> = pins.extract_if(.., runs_already).map(|pin| pin.tool).collect();
        if !read_only.is_empty() {
            print(&visible(&format!(
                "These say that they only read, and so are left out unless --only names them: {}",
                read_only.join(", ")
            )))?;
        }
        if pins.is_empty() {
            return Ok(());
        }
        print(&pins.iter().map(show_tool).collect::<Vec<_>>().join("\n"))?;
        let question = "These may change things. Let them run without asking? [a]ll, [o]ne by one, or Enter for none";
        let answer = match (self.yes, is_interactive()) {
            (true, _) => Some('a'),
            (false, true) => choose(question, "ao")?,
            (false, false) => return print("\nNothing was approved. Add --yes to let these tools run without asking."),
        };
        if answer.is_some() && pins.iter().any(|pin| pin.last_run.is_none()) {
            return Err(usage(format!(
                "{name} has no project yet. Start its client once, or add the --config that it is served with"
            )));
        }
        let mut count = 0;
        for pin in pins.iter().filter(|_| answer.is_some()) {
            if answer == Some('a') || choose(&visible(&format!("{}? [y]es, or Enter for no", pin.tool)), "y")?.is_some()
            {
                if pin.change.is_some() {
                    Waiting::Change(pin.clone()).decide(store, Decision::Accept).await?;
                }
                let (exact, project) =
                    (pin.last_run.clone().unwrap_or_default(), pin.project.clone().unwrap_or_default());
                let identity = Identity { exact, project, ..Identity::default() };
                store.add_rule(&tool_rule(Rule::EVERYONE, &identity, &pin.server, &pin.tool), local_user()).await?;
                count += 1;
            }
        }
        let project = visible(pins[0].project.as_deref().unwrap_or_default());
        print(&format!("Approved {count} of {}, for {project}. `ferrule approve --list` shows the rules.", pins.len()))
    }
}
