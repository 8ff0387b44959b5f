//! `ferrule setup --join`: moves the servers of one config behind a single entry.

mod document;
mod files;
mod json;
mod moving;
mod review;
mod toml;

use std::path::Path;

use serde_json::Value;

use self::{
    files::{Files, moved_file_in},
    moving::{move_servers, transfer},
};
use super::{
    Setup,
    edits::Edits,
    quoted,
    serve_entry::Entry,
    sources::{earlier_entry, entry_name, written_for},
};
use crate::{
    clients::{
        Client, Place, Scope,
        entry::{is_ferrule, words},
    },
    exit::{Failure, usage},
    home,
    settings::workspace_of,
    terminal::print,
};

pub(super) fn has_joined_servers(client: Client, entry: &Value) -> bool {
    moved_file_in(client, entry).is_some()
}

/// Whether `place` has edits of `--join` that are still to be undone.
pub(super) fn is_joined(place: &Place, state: &Path) -> bool {
    let has_edits = |files: Files| files.history.has_edits() || !files.moved.servers.entries().is_empty();
    // If the moved servers are gone, undoing says so.
    place.scope != Scope::Local && place.client != Client::Opencode && Files::open(place, state).map_or(true, has_edits)
}

/// Puts the moved servers back into the config, and gives a line about each.
fn bring_back(client: Client, files: &mut Files) -> Result<Vec<String>, Failure> {
    let (config, moved) = (&mut files.config.servers, &mut files.moved.servers);
    let behind = moved.entries();
    if let Some((name, _)) = behind.iter().find(|(name, server)| config.get(name).is_some_and(|other| other != *server))
    {
        return Err(usage(format!(
            "Two servers are called {name}: rename the one in {}",
            files.config.file.path.display()
        )));
    }
    transfer(client, behind.iter().map(|(name, _)| name), &mut **moved, &mut **config);
    Ok(behind.iter().map(|(name, _)| format!("+ {name} comes back")).collect())
}

/// Takes the servers of an earlier `--join` out from behind its entry, so that each can be wrapped in its place.
pub(super) fn dissolve(place: &Place, edits: &mut Edits) -> Result<(), Failure> {
    let file = edits.file(&place.file).map_err(usage)?;
    let name = entry_name(place, file);
    let written = file.get(&place.keys_of(name)).clone();
    let Some(moved) = moved_file_in(place.client, &written) else { return Ok(()) };
    let mut entry = Entry::read(place.client, &written);
    if entry.has_rules() {
        let why = "its rules are for the joined servers too, and would be lost; take them out first";
        edits.say(place.title(), format!("  {name} stays joined: {why}"));
        return Ok(());
    }
    let mut files = Files::open(place, &edits.state).map_err(usage)?;
    for line in bring_back(place.client, &mut files)? {
        edits.say(place.title(), format!("  {line}"));
    }
    entry.remove_moved(&moved);
    let config = &mut files.config.servers;
    config.take(name);
    if entry.has_sources() {
        config.put(&config.written(name, &entry.to_value(place.client, words(&written).remove(0))));
    } else {
        edits.say(place.title(), format!("  - {name}"));
    }
    let file = edits.file(&place.file).map_err(usage)?;
    file.set_plain(config.text()).map_err(usage)?;
    let text = file.text();
    edits.dissolved.push((place.file.clone(), text));
    edits.afterwards.push(Box::new(move || files.retire()));
    Ok(())
}

impl Setup {
    fn confirm_join(&self, files: &Files, change: &[String]) -> Result<(), Failure> {
        print(&format!("In {}:\n{}\n\n", files.config.file.path.display(), change.join("\n")))?;
        self.confirm()?;
        files.config.file.check_unchanged().map_err(usage)
    }

    pub(super) async fn join(&self, mut entry: Entry) -> Result<(), Failure> {
        if self.client == Client::Opencode {
            return Err(usage("The servers of opencode cannot be joined; without --join each is guarded in its place"));
        }
        let place = self.main_place()?;
        let path = place.file.display();
        let mut files = Files::open(&place, &home::folder()?).map_err(usage)?;
        let name = entry_name(&place, &files.config.file);
        let earlier = earlier_entry(&place, name, &files.config.file)?;
        let (newly_moved, mut change) = move_servers(self.client, &mut files, name, place.scope == Scope::Project);
        if let Some(earlier) = earlier.clone() {
            entry = entry.on_top_of(earlier);
        }
        let behind = files.moved.servers.entries();
        if !behind.is_empty() {
            let workspace = self.workspace(&place.file, &behind);
            if !entry.has("--workspace") || (self.sources.workspace.is_none() && workspace.starts_with("${")) {
                entry.set("--workspace", Some(workspace));
            }
            entry.add_moved(&files.moved.file.path, &behind);
        }
        if !entry.has_sources() {
            return Err(usage(format!(
                "{path} has no servers to move; name a source, such as --db shop.db\n{}",
                change.join("\n")
            )));
        }
        let value = written_for(&place, entry.clone(), false).map_err(usage)?;
        let config = &mut files.config.servers;
        if newly_moved.is_empty() && config.get(name).as_ref() == Some(&value) {
            return print(&format!("{path} is set up already."));
        }
        for (sign, shown) in earlier.map(|it| ('-', it)).into_iter().chain([('+', entry.clone())]) {
            let shown = shown.without_secrets().to_value(self.client, words(&value).remove(0));
            change.extend(format!("{name}: {shown:#}").lines().map(|line| format!("{sign} {line}")));
        }
        if !newly_moved.is_empty() {
            change.push(format!("\nThe moved servers go to {}.", files.moved.file.path.display()));
        }
        if place.scope == Scope::Project {
            change
                .push("The entry has paths of this machine, so it will not work for others who share the file.".into());
        }
        config.take(name);
        config.put(&config.written(name, &value));

        self.confirm_join(&files, &change)?;
        if let Some(backup) = files.commit().map_err(usage)? {
            print(&format!("The file as it was is in {}.", backup.display()))?;
        }
        print(&format!(
            "Restart the client. To go back: ferrule setup {} --undo --file {}",
            self.client.name(),
            quoted(&place.file)
        ))?;
        if newly_moved.is_empty() {
            return Ok(());
        }
        let workspace = entry.values("--workspace").find(|it| !it.contains("${")).map(Path::new);
        review::offer(&files.moved.file.path, workspace, &newly_moved, self.may_ask()).await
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

    pub(super) fn take_back(&self, place: &Place) -> Result<(), Failure> {
        let mut files = Files::open(place, &home::folder()?).map_err(usage)?;
        let own_name = entry_name(place, &files.config.file);
        let mut change = bring_back(self.client, &mut files)?;
        if files.config.servers.get(own_name).is_some_and(|entry| is_ferrule(&entry)) {
            files.config.servers.take(own_name);
            change.push(format!("- {own_name}"));
        }
        self.confirm_join(&files, &change)?;
        files.restore().map_err(usage)
    }
}
