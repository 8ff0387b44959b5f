//! `ferrule setup`: joins an MCP client, and takes its servers behind the guard.

mod clients;
mod document;
mod entry;
mod files;
mod json;
mod toml;

use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args};
use serde_json::Value;

use self::{
    clients::Client,
    document::{Document, Servers},
    entry::{Entry, texts},
    files::Files,
};
use super::approve::review_server;
use crate::{
    exit::{Exit, Failure, usage},
    home,
    settings::{Flags, RuleFlags, workspace_of},
    terminal::{choose, is_interactive, print},
};

const ENTRY_NAME: &str = "ferrule";
/// Under the same name, a project's entry would hide the user's, and all the servers behind that.
const PROJECT_ENTRY_NAME: &str = "ferrule-project";

#[derive(Args)]
pub struct Setup {
    /// The MCP client
    client: Client,
    /// Change the client's config: add the entry, and move its other servers behind Ferrule
    #[arg(long)]
    write: bool,
    /// Put its servers back, and take the entry out
    #[arg(long, conflicts_with = "write")]
    undo: bool,
    /// The client's config [default: this folder's if there is one, or else the user's]
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// The user's config, even if this folder has one
    #[arg(long, conflicts_with = "file")]
    user: bool,
    /// Do not ask before writing, and do not offer a review
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    sources: Flags,
}

fn is_ferrule(entry: &Value) -> bool {
    let program = Path::new(entry["command"].as_str().unwrap_or_default());
    program.file_stem().is_some_and(|name| name == "ferrule") || std::env::current_exe().is_ok_and(|own| own == program)
}

/// Why a server is better left to the client, if it is.
fn reason_to_stay(entry: &Value) -> Option<&'static str> {
    let text = entry.to_string();
    if is_ferrule(entry) {
        Some("it is Ferrule already")
    } else if entry["sandboxEnabled"] == true {
        Some("it has a sandbox, which Ferrule could not give it")
    } else if entry.get("headersHelper").or(entry.get("http_headers_helper")).is_some() {
        Some("it gets its headers by running a command")
    } else if text.contains("${command:") || text.contains("${config:") {
        Some("only the editor can fill in its variables")
    } else {
        (!entry.is_object()).then_some("it is no server")
    }
}

/// Claude Code's file for the user also has settings for each project. These are the servers that one lists under `key`.
fn in_projects(config: &Document, key: &str) -> Vec<(String, String)> {
    let root = config.servers.root();
    let projects = root["projects"].as_object().into_iter().flatten();
    let names =
        |list: &Value| list.as_object().map_or_else(|| texts(list).collect(), |it| Vec::from_iter(it.keys().cloned()));
    projects.flat_map(|(folder, own)| names(&own[key]).into_iter().map(|name| (name, folder.clone()))).collect()
}

impl Setup {
    pub async fn run(self, given: &ArgMatches) -> Result<(), Failure> {
        let (path, (mut entry, faults)) = (self.config_path()?, Entry::of_flags(given));
        let state = [
            ("FERRULE_HOME", home::chosen_folder().map(|it| it.display().to_string())),
            ("FERRULE_STORE", home::store_url().cloned()),
        ];
        entry.env.extend(state.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.into()))));
        let open = || Files::open(self.client, &path, &home::folder()?).map_err(usage);
        if !self.undo && self.file.is_none() && self.is_of_project(&path) && !entry.secrets().is_empty() {
            Err(usage(format!(
                "The entry would hold a secret, and {} is often committed. Add --user to use your own config, or write \
                 the secret as a variable of the client's",
                path.display()
            )))
        } else if self.undo {
            self.take_back(open()?)
        } else if self.write && !faults.is_empty() {
            Err(usage(format!("{}\nNothing was changed: with that entry, Ferrule would not start.", faults.join("\n"))))
        } else if self.write {
            self.join(open()?, entry).await
        } else if entry.has_sources() {
            faults.iter().for_each(|why| tracing::warn!("{why}"));
            let mut example = document::parse(self.client, "").map_err(usage)?;
            example.put(&example.written(self.entry_name(&path, &*example), &entry.to_value(self.client)));
            eprintln!("Add this to {}, or have --write do it:", path.display());
            print(&example.text())
        } else {
            Err(usage(
                "Name a source, such as --db shop.db, or add --write to move the client's servers behind Ferrule",
            ))
        }
    }

    fn config_path(&self) -> Result<PathBuf, Failure> {
        let of_project = self.client.project_file().filter(|path| path.exists() && !self.user);
        let path = self.file.clone().or(of_project).or_else(|| self.client.user_file());
        std::path::absolute(path.ok_or_else(|| usage("There is no home folder; name the config with --file"))?)
            .map_err(usage)
    }

    fn is_of_project(&self, path: &Path) -> bool {
        self.client.project_file().is_some_and(|file| path.ends_with(file))
            && self.client.user_file().as_deref() != Some(path)
    }

    fn entry_name(&self, path: &Path, config: &dyn Servers) -> &'static str {
        let has_plain_name = config.get(ENTRY_NAME).is_some_and(|entry| is_ferrule(&entry));
        if self.is_of_project(path) && !has_plain_name { PROJECT_ENTRY_NAME } else { ENTRY_NAME }
    }

    fn confirm(&self, files: &Files, change: &[String]) -> Result<(), Failure> {
        print(&format!("In {}:\n{}\n\n", files.config.path.display(), change.join("\n")))?;
        if !self.yes && is_interactive() && choose("Go ahead? [y]es, or Enter for no", "y")?.is_none() {
            return Err(Exit::Interrupted.because("Nothing was changed"));
        }
        files.config.check_unchanged().map_err(usage)
    }

    /// Moves the servers that can go, and gives them with a line about each server.
    fn move_servers(&self, files: &mut Files, own_name: &str) -> (Vec<(String, Value)>, Vec<String>) {
        let (mut newly_moved, mut lines) = (Vec::new(), Vec::new());
        let switched_off = in_projects(&files.config, "disabledMcpServers");
        for (name, server) in files.config.servers.entries().into_iter().filter(|(name, _)| name != own_name) {
            let is_taken = files.moved.servers.get(&name).is_some_and(|other| other != server);
            let is_off = switched_off.iter().any(|(other, _)| *other == name);
            match reason_to_stay(&server)
                .or(is_taken.then_some("another server of its name is behind Ferrule"))
                .or(is_off.then_some("a project has switched it off, and would get it back"))
            {
                Some(why) => lines.push(format!("  {name} stays: {why}")),
                None => {
                    lines.push(format!("- {name} moves behind Ferrule"));
                    newly_moved.push((name, server));
                }
            }
        }
        lines.extend(in_projects(&files.config, "mcpServers").iter().map(|(name, folder)| {
            format!("  {name} stays: it is only for {folder}. To move it, add it there with `--scope project`, and run this there")
        }));
        let names = newly_moved.iter().map(|(name, _)| name);
        transfer(self.client, names, &mut *files.config.servers, &mut *files.moved.servers);
        (newly_moved, lines)
    }

    async fn join(&self, mut files: Files, mut entry: Entry) -> Result<(), Failure> {
        let name = self.entry_name(&files.config.path, &*files.config.servers);
        let earlier = files.config.servers.get(name);
        if earlier.as_ref().is_some_and(|it| !is_ferrule(it)) {
            return Err(usage(format!(
                "Another program's entry is called {name} in {}; rename it",
                files.config.path.display()
            )));
        }
        let (newly_moved, mut change) = self.move_servers(&mut files, name);
        let (config, moved) = (&mut files.config.servers, &files.moved.servers);
        if let Some(earlier) = &earlier {
            entry = entry.on_top_of(Entry::read(earlier));
        }
        let behind = moved.entries();
        if !behind.is_empty() {
            let workspace = self.workspace(&files.config.path, &behind);
            if !entry.has("--workspace") || (self.sources.workspace.is_none() && workspace.starts_with("${")) {
                entry.set("--workspace", Some(workspace));
            }
            entry.add_moved(&files.moved.path, &behind);
        }
        if !entry.has_sources() {
            return Err(usage(format!(
                "{} has no servers to move; name a source, such as --db shop.db\n{}",
                files.config.path.display(),
                change.join("\n")
            )));
        }
        let value = entry.to_value(self.client);
        if newly_moved.is_empty() && earlier.as_ref() == Some(&value) {
            return print(&format!("{} is set up already.", files.config.path.display()));
        }
        for (sign, shown) in earlier.iter().map(|it| ('-', Entry::read(it))).chain([('+', entry)]) {
            let value = shown.without_secrets().to_value(self.client);
            change.extend(format!("{name}: {value:#}").lines().map(|line| format!("{sign} {line}")));
        }
        if !newly_moved.is_empty() {
            change.push(format!("\nThe moved servers go to {}.", files.moved.path.display()));
        }
        if self.is_of_project(&files.config.path) {
            change
                .push("The entry has paths of this machine, so it will not work for others who share the file.".into());
        }
        config.take(name);
        config.put(&config.written(name, &value));

        self.confirm(&files, &change)?;
        let backup = files.commit(earlier.is_none()).map_err(usage)?;
        backup.iter().try_for_each(|path| print(&format!("The file as it was is in {}.", path.display())))?;
        print(&format!(
            "Restart the client. To go back: ferrule setup {} --undo --file {}",
            self.client.name(),
            quoted(&files.config.path)
        ))?;
        self.offer_review(&files, &newly_moved).await
    }

    /// In a user's config, `${workspaceFolder}` is whichever folder is open, and only the editor knows that.
    fn workspace(&self, config: &Path, servers: &[(String, Value)]) -> String {
        let is_used = servers.iter().any(|(_, server)| server.to_string().contains("${workspace"));
        let is_the_editor_s = matches!(self.client, Client::Cursor | Client::VsCode)
            && self.client.user_file().as_deref() == Some(config);
        if is_used && is_the_editor_s {
            "${workspaceFolder}".into()
        } else {
            workspace_of(config).display().to_string()
        }
    }

    async fn offer_review(&self, files: &Files, servers: &[(String, Value)]) -> Result<(), Failure> {
        if servers.is_empty() {
            return Ok(());
        }
        let mut flags = Flags::default();
        (flags.config, flags.workspace) = (vec![files.moved.path.clone()], Some(workspace_of(&files.config.path)));
        let sources =
            format!("--config {} --workspace {}", quoted(&files.moved.path), quoted(&workspace_of(&files.config.path)));
        print("\nTheir tools are now called SERVER__TOOL, so the client's own permissions for them no longer apply.")?;
        let has_own_key =
            |it: &Value| ["headers", "http_headers", "bearer_token_env_var"].iter().any(|key| it.get(key).is_some());
        for (name, _) in servers.iter().filter(|(_, server)| server.get("url").is_some() && !has_own_key(server)) {
            print(&format!(
                "If the client had signed in to {name}, sign in again: `ferrule login`, followed by its URL."
            ))?;
        }
        print(&format!("To check them: ferrule doctor {sources}"))?;
        let question = "Any tool that may change things now asks first. Review the tools, to let some run unasked? [y]es, or Enter for later";
        if self.yes || !is_interactive() || choose(question, "y")?.is_none() {
            return print(&format!("To review a server's tools: ferrule approve --server NAME {sources}"));
        }
        for (name, _) in servers {
            print(&format!("\nThe server {name}:"))?;
            review_server(flags.clone(), name).await.or_else(|failure| match failure.exit {
                Exit::Interrupted => Err(failure),
                _ => print(&failure.message),
            })?;
        }
        Ok(())
    }

    fn take_back(&self, mut files: Files) -> Result<(), Failure> {
        let (config, moved) = (&mut files.config.servers, &mut files.moved.servers);
        let own_name = self.entry_name(&files.config.path, &**config);
        let has_entry = config.get(own_name).is_some_and(|entry| is_ferrule(&entry));
        let behind = moved.entries();
        if !has_entry && behind.is_empty() {
            return print(&format!("There is nothing to undo in {}.", files.config.path.display()));
        }
        if let Some((name, _)) =
            behind.iter().find(|(name, server)| config.get(name).is_some_and(|other| other != *server))
        {
            return Err(usage(format!(
                "Two servers are called {name}: rename the one in {}",
                files.config.path.display()
            )));
        }
        let mut change: Vec<_> = behind.iter().map(|(name, _)| format!("+ {name} comes back")).collect();
        change.extend(has_entry.then(|| config.take(own_name)).map(|_| format!("- {own_name}")));
        transfer(self.client, behind.iter().map(|(name, _)| name), &mut **moved, &mut **config);
        self.confirm(&files, &change)?;
        files.restore().map_err(usage)?;
        print(&format!(
            "Undone. Restart the client. The backups, which may hold secrets, are still in {}.",
            files.folder.display()
        ))
    }
}

/// Moves entries, in their order. An equal one that is there already is replaced.
fn transfer<'a>(client: Client, names: impl Iterator<Item = &'a String>, from: &mut dyn Servers, to: &mut dyn Servers) {
    let mut taken: Vec<_> = names.filter_map(|name| from.take(name).inspect(|_| drop(to.take(name)))).collect();
    // Each goes to the top of a JSON file, and to the end of a TOML one.
    if client != Client::Codex {
        taken.reverse();
    }
    taken.iter().for_each(|text| to.put(text));
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), String::from)
}
