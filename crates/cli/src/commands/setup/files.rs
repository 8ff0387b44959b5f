//! A client's config, the file that its servers move to, and the way back.
//!
//! The moved servers and the backups go to the state folder. They may hold secrets, and beside a project's config they
//! could be committed.

use std::path::{Path, PathBuf};

use mcp_ferrule::digest;
use mcp_ferrule_store::{now_ms, short_digest};

use super::{
    clients::Client,
    document::{self, Document},
    entry::{Entry, is_ferrule},
};

const FOLDER: &str = "clients";

pub(super) struct Files {
    pub config: Document,
    pub moved: Document,
    pub folder: PathBuf,
}

/// Where Ferrule's entry says that the servers are. The config or the state folder may have had another path then.
fn moved_earlier(config: &Document, name: &str) -> Option<PathBuf> {
    let is_ours =
        |path: &PathBuf| path.ends_with(name) && path.ancestors().nth(2).is_some_and(|it| it.ends_with(FOLDER));
    let mut entries = config.servers.entries().into_iter().filter(|(_, entry)| is_ferrule(entry));
    entries.find_map(|(_, entry)| Entry::read(&entry).values("--config").map(PathBuf::from).find(is_ours))
}

impl Files {
    pub fn open(client: Client, config: &Path, state: &Path) -> Result<Self, String> {
        let (config, name) =
            (Document::open(client, config)?, if client == Client::Codex { "servers.toml" } else { "servers.json" });
        let moved = match moved_earlier(&config, name) {
            Some(path) if !path.exists() => {
                return Err(format!(
                    "The servers of {} were moved to {}, which is gone. Put it back, or take it out of the entry",
                    config.path.display(),
                    path.display()
                ));
            }
            Some(path) => path,
            None => {
                let own = format!("{}-{}", client.name(), short_digest([&*config.path.to_string_lossy()], 8));
                state.join(FOLDER).join(own).join(name)
            }
        };
        Ok(Files { config, folder: moved.parent().unwrap_or(state).to_owned(), moved: Document::open(client, &moved)? })
    }

    /// Saves both files, and gives the backup of the config if there was one.
    pub fn commit(&self) -> Result<Option<PathBuf>, String> {
        let backup = self.back_up()?;
        let way_back = match self.receipt().exists() || self.moved.original.is_some() {
            true => self.way_back()?,
            false => Some(backup.clone().unwrap_or_default()),
        };
        // The servers are in their new file before they leave the old one, so that a failure in between loses none.
        if !self.moved.servers.entries().is_empty() {
            self.moved.save()?;
        }
        self.config.save()?;
        let written = self.digest_on_disk()?;
        document::write(
            &self.receipt(),
            &way_back.map(|path| format!("{written}\n{}", path.display())).unwrap_or_default(),
        )?;
        Ok(backup)
    }

    /// The backup from before the first run, unless someone else has edited either file since.
    fn way_back(&self) -> Result<Option<PathBuf>, String> {
        let (now, receipt) = (self.digest_on_disk()?, document::read(&self.receipt())?.unwrap_or_default());
        Ok(receipt.split_once('\n').filter(|(written, _)| *written == now).map(|(_, backup)| backup.into()))
    }

    /// Saves the config with its servers back in it: byte for byte as it was, if nobody has touched either file.
    pub fn restore(&self) -> Result<(), String> {
        let backup = self.way_back()?;
        self.back_up()?;
        match (backup.as_ref().and_then(|path| document::read(path).ok().flatten()), backup) {
            (Some(text), _) => document::write(&self.config.path, &text),
            (None, Some(none)) if none.as_os_str().is_empty() => {
                std::fs::remove_file(&self.config.path).map_err(|why| why.to_string())
            }
            _ => self.config.save(),
        }?;
        let _ = std::fs::remove_file(self.receipt());
        // It is kept, as a person may have written comments into it.
        let _ = std::fs::rename(&self.moved.path, self.folder.join(format!("servers-undone-{}", now_ms())));
        Ok(())
    }

    /// Has a digest of what we wrote, and the backup to go back to. That is empty if we made the config.
    fn receipt(&self) -> PathBuf {
        self.folder.join("receipt")
    }

    fn digest_on_disk(&self) -> Result<String, String> {
        let texts = [document::read(&self.config.path)?, document::read(&self.moved.path)?];
        Ok(digest(texts.iter().map(|text| text.as_deref().unwrap_or_default())))
    }

    fn back_up(&self) -> Result<Option<PathBuf>, String> {
        let path = self
            .folder
            .join(format!("backup-{}", now_ms()))
            .with_extension(self.moved.path.extension().unwrap_or_default());
        self.config.original.as_ref().map(|text| document::write(&path, text).map(|()| path)).transpose()
    }
}
