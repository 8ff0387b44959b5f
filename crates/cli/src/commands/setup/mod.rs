//! `ferrule setup`: joins an MCP client, and takes its servers behind the guard.

mod clients;
mod document;
mod entry;
mod files;
mod json;
mod moving;
mod review;
mod toml;

use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args};
use serde_json::Value;

use self::{
    clients::Client,
    document::Servers,
    entry::{Entry, is_ferrule},
    files::Files,
    moving::{move_servers, transfer},
};
use crate::{
    exit::{Exit, Failure, usage},
    home,
    settings::{Flags, RuleFlags, Settings, workspace_of},
    sources::built_in,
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

impl Setup {
    pub async fn run(self, given: &ArgMatches) -> Result<(), Failure> {
        let (path, mut entry) = (self.config_path()?, Entry::of_flags(given));
        let state = [
            ("FERRULE_HOME", home::chosen_folder().map(|it| it.display().to_string())),
            ("FERRULE_STORE", home::store_url().cloned()),
        ];
        entry.env.extend(state.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.into()))));
        let open = || Files::open(self.client, &path, &home::folder()?).map_err(usage);
        if !self.undo && self.is_of_project(&path) && !entry.secrets().is_empty() {
            Err(usage(format!(
                "The entry would hold a secret, and {} is often committed. Add --user to use your own config, or leave \
                 the secret to a variable, such as PGPASSWORD",
                path.display()
            )))
        } else if self.undo {
            self.take_back(open()?)
        } else if self.write {
            self.check(&entry).map_err(|why| {
                usage(format!("{why}\nNothing was changed, as Ferrule would not start with that entry."))
            })?;
            self.join(open()?, entry).await
        } else if entry.has_sources() {
            self.check(&entry).unwrap_or_else(|why| tracing::warn!("{why}"));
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

    /// Whether `serve` would start. If it does not, all the servers behind it are gone too.
    fn check(&self, entry: &Entry) -> Result<(), String> {
        if entry.has_variable(&["--db", "--config", "--files", "--workspace"]) {
            let cannot = matches!(self.client, Client::ClaudeDesktop | Client::Codex);
            return if cannot {
                Err(format!("{} does not fill in ${{…}}; write the value", self.client.name()))
            } else {
                Ok(())
            };
        }
        // It may be set only where the client runs.
        if entry.has_variable(&["--header", "--env"]) {
            return Ok(());
        }
        built_in::open(&Settings::load_once(&self.sources).map_err(|failure| failure.message)?.built_in).map(drop)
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

    async fn join(&self, mut files: Files, mut entry: Entry) -> Result<(), Failure> {
        let name = self.entry_name(&files.config.path, &*files.config.servers);
        let earlier = files.config.servers.get(name);
        if earlier.as_ref().is_some_and(|it| !is_ferrule(it)) {
            return Err(usage(format!(
                "Another program's entry is called {name} in {}; rename it",
                files.config.path.display()
            )));
        }
        if earlier.as_ref().is_some_and(|it| Entry::read(it).has("--transparent")) {
            return Err(usage(format!(
                "The entry {name} has --transparent, which turns the guard off; rename it, or take that out"
            )));
        }
        let is_of_project = self.is_of_project(&files.config.path);
        let (newly_moved, mut change) = move_servers(self.client, &mut files, name, is_of_project);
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
        for (sign, shown) in earlier.iter().map(|it| ('-', Entry::read(it))).chain([('+', entry.clone())]) {
            let value = shown.without_secrets().to_value(self.client);
            change.extend(format!("{name}: {value:#}").lines().map(|line| format!("{sign} {line}")));
        }
        if !newly_moved.is_empty() {
            change.push(format!("\nThe moved servers go to {}.", files.moved.path.display()));
        }
        if is_of_project {
            change
                .push("The entry has paths of this machine, so it will not work for others who share the file.".into());
        }
        config.take(name);
        config.put(&config.written(name, &value));

        self.confirm(&files, &change)?;
        let backup = files.commit().map_err(usage)?;
        backup.iter().try_for_each(|path| print(&format!("The file as it was is in {}.", path.display())))?;
        print(&format!(
            "Restart the client. To go back: ferrule setup {} --undo --file {}",
            self.client.name(),
            quoted(&files.config.path)
        ))?;
        if newly_moved.is_empty() {
            return Ok(());
        }
        let workspace = entry.values("--workspace").find(|it| !it.contains("${")).map(Path::new);
        review::offer(&files.moved.path, workspace, &newly_moved, !self.yes && is_interactive()).await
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

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), String::from)
}
