//! `ferrule status`: what each client has guarded, what is down, and what waits for a person.

use clap::{Args, ValueEnum};
use futures_util::future::join_all;
use mcp_ferrule::Json;
use mcp_ferrule_store::Pin;
use serde::Serialize;
use serde_json::Value;

use super::{approve::waiting::Waiting, doctor};
use crate::{
    clients::{
        Client, Place, Scope, entry,
        file::ConfigFile,
        history::History,
        trial::{Trial, launch_of, login_command, tools, try_entry},
    },
    exit::Failure,
    home,
    settings::{Launch, current_project},
    terminal::{one_line, print, print_json},
};

#[derive(Args)]
pub struct Status {
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Up,
    Down,
    NeedsSignIn,
    Off,
    /// It was not started.
    Unchecked,
}

#[derive(Serialize)]
pub struct ServerStatus {
    pub client: String,
    pub name: String,
    config: String,
    pub guarded: bool,
    pub state: State,
    pub detail: String,
}

#[derive(Serialize)]
struct WaitingStatus {
    id: String,
    text: String,
}

#[derive(Serialize)]
struct Report {
    servers: Vec<ServerStatus>,
    waiting: Vec<WaitingStatus>,
}

/// A project's config may have come with a clone. We run nothing from it that neither `setup` nor the client has run.
fn has_run_before(place: &Place, name: &str, pins: &[Pin]) -> bool {
    let is_of_it = |pin: &Pin| {
        pin.server == name
            && pin.project.as_ref().is_some_and(|it| std::path::Path::new(it).starts_with(&place.project))
    };
    let is_from_setup = |state: std::path::PathBuf| {
        let histories = [
            History::of_wrapping(place.client, &place.file, &state),
            History::of(place.client, "", &place.file, &state),
        ];
        name.starts_with("ferrule") && histories.iter().any(History::has_edits)
    };
    place.scope != Scope::Project || pins.iter().any(is_of_it) || home::folder().is_ok_and(is_from_setup)
}

/// What is wrong behind an entry that runs `serve`.
async fn failures_behind(place: &Place, entry: &Value) -> Vec<String> {
    let Ok(Launch::Command { words, env, .. }) = launch_of(place, entry) else { return Vec::new() };
    let database =
        env.into_iter().filter(|(name, _)| name == "FERRULE_DB").map(|(_, url)| format!("--db={url}").into());
    doctor::failures_of_serve(database.chain(words.into_iter().skip(2)).collect()).await
}

async fn check_guarded(place: &Place, entry: &Value) -> (State, String) {
    let stranded = if entry::is_wrapped(entry) { entry::stranded_variables(place, entry) } else { Vec::new() };
    match try_entry(place, entry).await {
        Trial::Works(count) if !stranded.is_empty() => {
            let (names, client) = (stranded.join(", "), place.client.name());
            (
                State::Up,
                format!("{}, but {names} does not reach it; run `ferrule setup {client} --write`", tools(count)),
            )
        }
        Trial::Works(count) if entry::is_wrapped(entry) => (State::Up, tools(count)),
        Trial::Works(count) => match failures_behind(place, entry).await {
            failures if failures.is_empty() => (State::Up, tools(count)),
            failures => (State::Down, format!("in part. {}", failures.join("\n"))),
        },
        Trial::NeedsSignIn => (State::NeedsSignIn, format!("run `{}`", login_command(entry))),
        Trial::Fails(why) => (State::Down, why),
        Trial::Impossible(why) => (State::Unchecked, format!("only the client can start it ({why})")),
    }
}

async fn check(place: &Place, name: String, entry: Value, pins: &[Pin]) -> ServerStatus {
    let guarded = entry::is_guarded(&entry);
    let (state, detail) = if place.is_off_here(&name, &entry) {
        (State::Off, String::new())
    } else if !guarded {
        let advice = format!("`ferrule setup {} --write` guards it, or says why not", place.client.name());
        let advice = entry::reason_to_stay(&entry).map_or(advice, String::from);
        let trial = if has_run_before(place, &name, pins) { Some(try_entry(place, &entry).await) } else { None };
        match trial {
            Some(Trial::Works(_)) => (State::Up, advice),
            Some(Trial::Fails(why)) => (State::Down, why),
            _ => (State::Unchecked, advice),
        }
    } else if !has_run_before(place, &name, pins) {
        (State::Unchecked, "the client has not started it here yet".into())
    } else {
        check_guarded(place, &entry).await
    };
    ServerStatus { client: place.client.name(), name, config: place.title(), guarded, state, detail }
}

/// The servers that the clients would use in this folder. Each is started if it can be, and ended again.
pub async fn servers() -> Result<Vec<ServerStatus>, Failure> {
    let pins = home::store()?.pins(None).await.unwrap_or_default();
    let mut places: Vec<_> = Client::value_variants().iter().flat_map(|client| client.places()).collect();
    places.retain(|place| place.scope != Scope::Local || current_project().starts_with(&place.project));
    let of_place = async |place: &Place| match ConfigFile::open(&place.file) {
        Ok(file) => {
            join_all(place.entries(&file).into_iter().map(|(name, entry)| check(place, name, entry, &pins))).await
        }
        Err(detail) => {
            let (client, name, config) = (place.client.name(), "its config".into(), place.title());
            vec![ServerStatus { client, name, config, guarded: false, state: State::Down, detail }]
        }
    };
    Ok(join_all(places.iter().map(of_place)).await.into_iter().flatten().collect())
}

impl ServerStatus {
    /// Without its name.
    pub fn describe(&self) -> String {
        let state = match self.state {
            State::Up => ", up",
            State::Down => ", down",
            State::NeedsSignIn => ", needs a sign-in",
            State::Off => ", switched off",
            State::Unchecked => "",
        };
        let detail = if self.detail.is_empty() { String::new() } else { format!(": {}", self.detail) };
        format!("{}{state}{detail}", if self.guarded { "guarded" } else { "not guarded" })
    }
}

impl WaitingStatus {
    /// The first line of a change, or a call's with that of its project.
    fn summary(&self) -> String {
        let mut lines = self.text.lines();
        let first = lines.next().unwrap_or_default();
        first.strip_suffix(':').map_or_else(|| format!("{first} {}", lines.next().unwrap_or_default()), String::from)
    }
}

impl Report {
    fn to_text(&self) -> String {
        let mut lines = Vec::new();
        for of_config in self.servers.chunk_by(|a, b| a.config == b.config) {
            lines.push(format!("{} ({})", of_config[0].client, of_config[0].config));
            let width = of_config.iter().map(|server| server.name.chars().count()).max().unwrap_or(0);
            let line = |it: &ServerStatus| {
                format!("  {:width$}  {}", one_line(&it.name), it.describe().replace('\n', "\n      "))
            };
            lines.extend(of_config.iter().map(line).chain([String::new()]));
        }
        if self.servers.is_empty() {
            lines.push(
                "No client has any servers here. `ferrule setup --help` names the clients that we know.\n".into(),
            );
        }
        match self.waiting.len() {
            0 => lines.push("Nothing waits for approval.".into()),
            _ => lines.push("Waiting for `ferrule approve`:".into()),
        }
        lines.extend(self.waiting.iter().map(|it| format!("  {}  {}", it.id, it.summary())));
        lines.join("\n")
    }
}

impl Status {
    pub async fn run(self) -> Result<(), Failure> {
        // Starting the servers comes first, as it is what finds a tool that has changed.
        let servers = servers().await?;
        let waiting = Waiting::all(&home::store()?).await?;
        let waiting = waiting.iter().map(|it| WaitingStatus { id: it.id().to_owned(), text: it.describe() }).collect();
        let report = Report { servers, waiting };
        if self.json { print_json(&Json::of(&report)) } else { print(&report.to_text()) }
    }
}
