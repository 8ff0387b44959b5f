//! A client's config, and the file in the state folder that its servers move to.

use std::path::{Path, PathBuf};

use mcp_ferrule::digest;
use mcp_ferrule_store::now_ms;
use serde_json::Value;

use super::document::Document;
use crate::{
    clients::{
        Client, Place,
        entry::is_ferrule,
        file,
        history::{FOLDER, History, WayBack},
    },
    commands::setup::serve_entry::Entry,
};

pub(super) struct Files {
    pub config: Document,
    pub moved: Document,
    pub history: History,
}

fn moved_name(client: Client) -> &'static str {
    if client == Client::Codex { "servers.toml" } else { "servers.json" }
}

/// Where an entry of ours says that the servers are. The config or the state folder may have had another path then.
pub(super) fn moved_file_in(client: Client, entry: &Value) -> Option<PathBuf> {
    let is_ours = |path: &PathBuf| {
        path.ends_with(moved_name(client)) && path.ancestors().nth(2).is_some_and(|it| it.ends_with(FOLDER))
    };
    Entry::read(client, entry).values("--config").map(PathBuf::from).find(is_ours).filter(|_| is_ferrule(entry))
}

impl Files {
    pub fn open(place: &Place, state: &Path) -> Result<Self, String> {
        let (client, config) = (place.client, Document::open(place.client, &place.file)?);
        let moved = match config.servers.entries().iter().find_map(|(_, entry)| moved_file_in(client, entry)) {
            Some(path) if !path.exists() => {
                return Err(format!(
                    "The servers of {} were moved to {}, which is gone. Put it back, or take it out of the entry",
                    place.file.display(),
                    path.display()
                ));
            }
            Some(path) => path,
            None => History::of(client, "", &place.file, state).folder.join(moved_name(client)),
        };
        let history = History { folder: moved.parent().unwrap_or(state).to_owned() };
        Ok(Files { config, history, moved: Document::open(client, &moved)? })
    }

    /// Saves both files, and gives the backup of the config if there was one.
    pub fn commit(&mut self) -> Result<Option<PathBuf>, String> {
        let backup = self.back_up()?;
        let way_back = match self.history.has_edits() || self.moved.file.original.is_some() {
            true => self.history.way_back(&self.digest_on_disk()?)?,
            false => Some(backup.clone().map_or(WayBack::NoFile, WayBack::Backup)),
        };
        // The servers are in their new file before they leave the old one, so that a failure in between loses none.
        if !self.moved.servers.entries().is_empty() {
            self.moved.edited()?.save()?;
        }
        self.config.edited()?.save()?;
        self.history.note_written(&self.digest_on_disk()?, way_back).map(|()| backup)
    }

    /// Saves the config with its servers back in it: byte for byte as it was, if nobody has touched either file.
    pub fn restore(mut self) -> Result<(), String> {
        let way_back = self.history.way_back(&self.digest_on_disk()?)?;
        self.back_up()?;
        let config = self.config.edited()?;
        self.history.go_back(&config.path, way_back, &config.text())?;
        self.retire();
        Ok(())
    }

    /// Sets the file of the moved servers aside. It is kept, as a person may have written comments into it.
    pub fn retire(&self) {
        self.history.forget_edits();
        let _ =
            std::fs::rename(&self.moved.file.path, self.history.folder.join(format!("servers-undone-{}", now_ms())));
    }

    fn digest_on_disk(&self) -> Result<String, String> {
        let texts = [file::read(&self.config.file.path)?, file::read(&self.moved.file.path)?];
        Ok(digest(texts.iter().map(|text| text.as_deref().unwrap_or_default())))
    }

    fn back_up(&self) -> Result<Option<PathBuf>, String> {
        let config = &self.config.file;
        config.original.as_ref().map(|text| self.history.back_up(&config.path, text)).transpose()
    }
}
