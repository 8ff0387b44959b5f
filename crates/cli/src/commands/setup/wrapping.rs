//! Puts `ferrule wrap` in front of each server that works through it.

use futures_util::future::join_all;
use mcp_ferrule::Command;
use mcp_ferrule_secrets::{Secrets, secrets_in_command};
use serde_json::Value;

use super::edits::Edits;
use crate::{
    clients::{
        Client, Place, Scope,
        entry::{self, is_ferrule, is_wrapped, words},
        trial::{Trial, login_command, tools, try_entry},
    },
    exit::{Failure, usage},
};

/// What a shell or a terminal sets for itself.
const SHELL_VARIABLES: [&str; 10] =
    ["TMUX", "TERM_PROGRAM", "_", "PWD", "OLDPWD", "SHLVL", "LS_COLORS", "COLORTERM", "PS1", "TMUX_PANE"];

struct Server<'a> {
    place: &'a Place,
    name: String,
    entry: Value,
}

/// The command of `entry`, for people.
pub(super) fn shown(entry: &Value) -> String {
    let words = words(entry);
    let is_name_only = |place: usize| place > 0 && words[place - 1] == "--header-env";
    let values: Vec<_> =
        words.iter().enumerate().filter(|(place, _)| !is_name_only(*place)).map(|(_, word)| word).collect();
    let secrets = Secrets::from_iter(secrets_in_command(&values));
    if words.is_empty() {
        return "its URL".into();
    }
    let shown: Vec<_> = words.iter().map(|word| secrets.text(word)).collect();
    let quoted = |word: &String| if word.contains(' ') { format!("{word:?}") } else { word.clone() };
    crate::terminal::one_line(&shown.iter().map(quoted).collect::<Vec<_>>().join(" "))
}

/// Why `server` is not to be wrapped, as far as the configs show that.
fn reason_to_stay(server: &Server, all: &[Server]) -> Option<&'static str> {
    let amends_it = |other: &Server| {
        let changes_launch =
            ["args", "url", "env", "environment", "headers"].iter().any(|key| other.entry.get(key).is_some());
        other.name == server.name
            && other.place != server.place
            && other.entry.get("command").is_none()
            && changes_launch
    };
    if server.place.is_switched_off(&server.name, &server.entry) {
        Some("it is switched off; run this again once it is on")
    } else if server.place.client.merges_entries() && all.iter().any(amends_it) {
        Some("another config changes how it is started")
    } else if !server.place.project.is_dir() {
        Some("its project's folder is gone")
    } else {
        entry::reason_to_stay(&server.entry)
    }
}

/// The new entry and what to say of it, or why the old one stays.
async fn plan(server: &Server<'_>, all: &[Server<'_>], may_start: bool) -> Result<(Value, String), String> {
    let Server { place, name, entry } = server;
    if is_wrapped(entry) {
        return Ok((entry::wrapped(place, name, entry)?, "gets the variables that were added to its entry".into()));
    }
    if let Some(why) = reason_to_stay(server, all) {
        return Err(why.into());
    }
    let new = entry::wrapped(place, name, entry)?;
    if !may_start {
        return Ok((new, "will be guarded".into()));
    }
    match try_entry(place, &new).await {
        Trial::Works(count) => Ok((new, format!("works through Ferrule, with {}", tools(count)))),
        Trial::Impossible(why) => Ok((new, format!("is guarded, but only the client can start it ({why})"))),
        Trial::NeedsSignIn => Err(format!("it needs a sign-in. Run `{}`, and then this again", login_command(&new))),
        Trial::Fails(why) => Err(match try_entry(place, entry).await {
            Trial::Works(_) => {
                format!("it starts only without Ferrule. If it needs a variable, add that to its entry. {why}")
            }
            Trial::Fails(why) => format!("it does not start, even without Ferrule. {why}"),
            _ => format!("it does not work through Ferrule. {why}"),
        }),
    }
}

/// The variables that `servers` get from the client today, and that one of them would not get from us.
fn lost_variables(servers: &[&Server]) -> Vec<String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_lost = |name: &String| {
        !Command::inherits(name)
            && !SHELL_VARIABLES.contains(&name.as_str())
            && !name.starts_with("FERRULE_")
            && servers.iter().any(|it| !entry::variables_of(it.place, &it.entry, &words(&it.entry)).contains(name))
    };
    let mut lost: Vec<_> = names.filter(is_lost).collect();
    lost.sort();
    lost
}

/// Returns what a person should know besides. Without `may_start`, no server is tried.
pub(super) async fn wrap_all(places: &[Place], may_start: bool, edits: &mut Edits) -> Result<Vec<String>, Failure> {
    let mut all = Vec::new();
    for place in places {
        let entries = place.entries(edits.file(&place.file).map_err(usage)?);
        all.extend(entries.into_iter().map(|(name, entry)| Server { place, name, entry }));
    }
    for server in all.iter().filter(|it| is_ferrule(&it.entry) && !is_wrapped(&it.entry)) {
        edits.say(server.place.title(), format!("  {} is Ferrule's own entry", server.name));
    }
    let open: Vec<_> = all.iter().filter(|it| is_wrapped(&it.entry) || !is_ferrule(&it.entry)).collect();
    if may_start && open.iter().any(|server| !is_wrapped(&server.entry)) {
        eprintln!("Trying each server through Ferrule…");
    }
    let plans = join_all(open.iter().map(|server| plan(server, &all, may_start))).await;
    let mut newly_wrapped = Vec::new();
    for (server, plan) in open.into_iter().zip(plans) {
        let Server { place, name, entry } = server;
        match plan {
            Ok((new, _)) if new == *entry => edits.say(place.title(), format!("  {name} is guarded already")),
            Ok((new, outcome)) => {
                edits.say(place.title(), format!("  {name} {outcome}\n  - {}\n  + {}", shown(entry), shown(&new)));
                edits.file(&place.file).and_then(|file| file.set(&place.keys_of(name), &new)).map_err(usage)?;
                newly_wrapped.extend((!is_wrapped(entry)).then_some(server));
            }
            Err(why) => {
                edits.say(place.title(), format!("  {name} stays as it is: {}", why.replace('\n', "\n    ")));
            }
        }
    }
    let mut notes = Vec::new();
    if newly_wrapped.iter().any(|server| server.place.scope == Scope::Project) {
        notes.push("Whoever shares the project's config needs `ferrule` on their PATH.".to_owned());
    }
    if !newly_wrapped.is_empty() {
        notes.push(
            "From now on a write waits for your yes, also in a headless run and where the client would allow it. To let a \
             server's tools run unasked in this project: ferrule approve --server NAME"
                .to_owned(),
        );
    }
    // Codex gives a server no more than we do.
    newly_wrapped.retain(|server| server.place.client != Client::Codex && !words(&server.entry).is_empty());
    let lost = lost_variables(&newly_wrapped);
    if !lost.is_empty() {
        let names: Vec<_> = newly_wrapped.iter().map(|server| server.name.as_str()).collect();
        notes.push(format!(
            "Unless its entry names them, a server ({}) will no longer get these variables: {}.\nTo pass one on, add it to \
             that entry's variables and run this again.",
            names.join(", "),
            lost.join(", ")
        ));
    }
    Ok(notes)
}
