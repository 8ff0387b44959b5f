//! `ferrule setup`: joins an MCP client, and takes its servers behind the guard.
//!
//! The moved servers and the backups go to the state folder. They may hold secrets, and beside a project's config they
//! could be committed.

mod clients;
mod document;
mod entry;
mod json;
mod toml;

use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args};
use mcp_ferrule::digest;
use mcp_ferrule_store::{now_ms, short_digest};
use serde_json::Value;

use self::{clients::Client, document::Document, entry::Entry};
use super::approve::review_server;
use crate::{
    exit::{Exit, Failure},
    home,
    settings::{Flags, RuleFlags, secrets_in, workspace_of},
    terminal::{choose, is_interactive, print},
};

const ENTRY_NAME: &str = "ferrule";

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

/// A client's config, and what we keep about it.
struct Files {
    config: Document,
    moved: Document,
    folder: PathBuf,
}

impl Files {
    /// Has the backup to go back to and a digest of what we wrote. While both files are still that, undoing is exact.
    fn receipt(&self) -> PathBuf {
        self.folder.join("receipt")
    }

    fn back_up(&self) -> Result<Option<PathBuf>, String> {
        let path = self
            .folder
            .join(format!("backup-{}", now_ms()))
            .with_extension(self.moved.path.extension().unwrap_or_default());
        self.config.original.as_ref().map(|text| document::write(&path, text).map(|()| path)).transpose()
    }
}

fn wrong(why: impl ToString) -> Failure {
    Exit::Usage.because(why)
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

fn without_secrets(text: &str, entry: &Entry) -> String {
    let values = entry.args.iter().map(String::as_str).chain(entry.env.values().filter_map(Value::as_str));
    let secrets = values.flat_map(|value| {
        let (name, rest) = value.split_once(['=', ':']).filter(|(name, _)| !name.contains('/')).unwrap_or(("", value));
        let is_named = !name.is_empty() && !rest.starts_with("//") && !value.starts_with("${");
        let mut found = if is_named { secrets_in(name, rest) } else { secrets_in("", value) };
        found.retain(|secret| is_named || secret != value);
        found
    });
    secrets.fold(text.to_owned(), |text, secret| text.replace(&secret, "[redacted]"))
}

impl Setup {
    pub async fn run(self, given: &ArgMatches) -> Result<(), Failure> {
        let (path, mut entry) = (self.config_path()?, Entry::of_flags(given));
        let state = [
            ("FERRULE_HOME", home::chosen_folder().map(|it| it.display().to_string())),
            ("FERRULE_STORE", home::store_url().cloned()),
        ];
        entry.env.extend(state.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.into()))));
        if self.undo {
            self.take_back(self.open(&path)?)
        } else if self.write {
            self.join(self.open(&path)?, entry).await
        } else if entry.has_sources() {
            let mut example = document::parse(self.client, "").map_err(wrong)?;
            example.put(&example.written(ENTRY_NAME, &entry.to_value(self.client)));
            eprintln!("Add this to {}, or have --write do it:", path.display());
            print(&example.text())
        } else {
            Err(wrong(
                "Name a source, such as --db shop.db, or add --write to move the client's servers behind Ferrule",
            ))
        }
    }

    fn config_path(&self) -> Result<PathBuf, Failure> {
        let of_project = self.client.project_file().filter(|path| path.exists() && !self.user);
        let path = self.file.clone().or(of_project).or_else(|| self.client.user_file());
        std::path::absolute(path.ok_or_else(|| wrong("There is no home folder; name the config with --file"))?)
            .map_err(wrong)
    }

    fn open(&self, path: &Path) -> Result<Files, Failure> {
        let folder = home::folder()?.join("clients").join(format!(
            "{}-{}",
            self.client.name(),
            short_digest([&*path.to_string_lossy()], 8)
        ));
        let moved = folder.join(if self.client == Client::Codex { "servers.toml" } else { "servers.json" });
        let open = |path| Document::open(self.client, path).map_err(wrong);
        Ok(Files { config: open(path)?, moved: open(&moved)?, folder })
    }

    fn confirm(&self, files: &Files, change: &[String]) -> Result<(), Failure> {
        print(&format!("In {}:\n{}\n\n", files.config.path.display(), change.join("\n")))?;
        if !self.yes && is_interactive() && choose("Go ahead? [y]es, or Enter for no", "y")?.is_none() {
            return Err(Exit::Interrupted.because("Nothing was changed"));
        }
        files.config.check_unchanged().map_err(wrong)
    }

    async fn join(&self, mut files: Files, mut entry: Entry) -> Result<(), Failure> {
        let (config, moved) = (&mut files.config.servers, &mut files.moved.servers);
        let earlier = config.get(ENTRY_NAME);
        if earlier.as_ref().is_some_and(|it| !is_ferrule(it)) {
            return Err(wrong(format!(
                "Another program's entry is called {ENTRY_NAME} in {}; rename it",
                files.config.path.display()
            )));
        }
        let (mut change, mut newly_moved) = (Vec::new(), Vec::new());
        let mut entries = config.entries();
        entries.retain(|(name, _)| name != ENTRY_NAME);
        for (name, server) in &entries {
            let is_taken = moved.get(name).is_some_and(|other| other != *server);
            match reason_to_stay(server).or(is_taken.then_some("another server of its name is behind Ferrule")) {
                Some(why) => change.push(format!("  {name} stays: {why}")),
                None => {
                    change.push(format!("- {name} moves to {}", files.moved.path.display()));
                    newly_moved.push((name.clone(), server.clone()));
                }
            }
        }
        transfer(self.client, newly_moved.iter().map(|(name, _)| name), &mut **config, &mut **moved);
        if let Some(earlier) = earlier.as_ref().filter(|_| !entry.has_sources()) {
            entry = entry.on_top_of(Entry::read(earlier));
        }
        let behind = moved.entries();
        if !behind.is_empty() {
            entry.add_moved(&files.moved.path, &self.workspace(&files.config.path, &behind), &behind);
        }
        if !entry.has_sources() {
            return Err(wrong(format!(
                "{} has no servers to move; name a source, such as --db shop.db",
                files.config.path.display()
            )));
        }
        let value = entry.to_value(self.client);
        if newly_moved.is_empty() && earlier.as_ref() == Some(&value) {
            return print(&format!("{} is set up already.", files.config.path.display()));
        }
        let written = config.written(ENTRY_NAME, &value);
        change.extend(config.take(ENTRY_NAME).map(|_| format!("- the earlier entry {ENTRY_NAME}")));
        change.extend(without_secrets(&written, &entry).lines().map(|line| format!("+ {line}")));
        config.put(&written);

        self.confirm(&files, &change)?;
        let backup = files.back_up().map_err(wrong)?;
        // The servers are in their new file before they leave the old one, so that a failure in between loses none.
        (!behind.is_empty())
            .then(|| files.moved.save())
            .transpose()
            .and_then(|_| files.config.save())
            .map_err(wrong)?;
        let now =
            [&files.config.path, &files.moved.path].map(|path| document::read(path).ok().flatten().unwrap_or_default());
        let receipt = format!(
            "{}\n{}",
            digest(now.iter().map(String::as_str)),
            backup.as_deref().unwrap_or(Path::new("")).display()
        );
        document::write(
            &files.receipt(),
            if earlier.is_none() && files.moved.original.is_none() { &receipt } else { "" },
        )
        .map_err(wrong)?;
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
        for (name, _) in servers.iter().filter(|(_, server)| server.get("url").is_some()) {
            print(&format!("If the client had signed in to {name}, sign in again with `ferrule login URL`."))?;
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
        let has_entry = config.get(ENTRY_NAME).is_some_and(|entry| is_ferrule(&entry));
        let behind = moved.entries();
        if !has_entry && behind.is_empty() {
            return print(&format!("There is nothing to undo in {}.", files.config.path.display()));
        }
        if let Some((name, _)) =
            behind.iter().find(|(name, server)| config.get(name).is_some_and(|other| other != *server))
        {
            return Err(wrong(format!(
                "Two servers are called {name}: rename the one in {}",
                files.config.path.display()
            )));
        }
        let mut change: Vec<_> = behind.iter().map(|(name, _)| format!("+ {name} comes back")).collect();
        change.extend(has_entry.then(|| config.take(ENTRY_NAME)).map(|_| format!("- {ENTRY_NAME}")));
        transfer(self.client, behind.iter().map(|(name, _)| name), &mut **moved, &mut **config);
        self.confirm(&files, &change)?;

        let now =
            digest([&files.config.original, &files.moved.original].map(|text| text.as_deref().unwrap_or_default()));
        let receipt = document::read(&files.receipt()).map_err(wrong)?.unwrap_or_default();
        let exact =
            receipt.split_once('\n').filter(|(written, _)| *written == now).map(|(_, backup)| Path::new(backup));
        files.back_up().map_err(wrong)?;
        match exact.map(|backup| (backup, document::read(backup).ok().flatten())) {
            Some((_, Some(text))) => document::write(&files.config.path, &text),
            Some((backup, None)) if backup.as_os_str().is_empty() => {
                std::fs::remove_file(&files.config.path).map_err(|why| why.to_string())
            }
            _ => files.config.save(),
        }
        .map_err(wrong)?;
        // A person may have written comments into it.
        let _ = std::fs::rename(&files.moved.path, files.folder.join(format!("servers-undone-{}", now_ms())));
        print("Undone. Restart the client.")
    }
}

/// Moves entries, in their order. An equal one that is there already is replaced.
fn transfer<'a>(
    client: Client,
    names: impl Iterator<Item = &'a String>,
    from: &mut dyn document::Servers,
    to: &mut dyn document::Servers,
) {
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
