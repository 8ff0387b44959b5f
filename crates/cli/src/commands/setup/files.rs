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
};

pub(super) struct Files {
    pub config: Document,
    pub moved: Document,
    pub folder: PathBuf,
}

impl Files {
    pub fn open(client: Client, config: &Path, state: &Path) -> Result<Self, String> {
        let name = format!("{}-{}", client.name(), short_digest([&*config.to_string_lossy()], 8));
        let folder = state.join("clients").join(name);
        let moved = folder.join(if client == Client::Codex { "servers.toml" } else { "servers.json" });
        Ok(Files { config: Document::open(client, config)?, moved: Document::open(client, &moved)?, folder })
    }

    /// Saves both files, and gives the backup of the config if there was one. `is_first` if it had no entry of ours.
    pub fn commit(&self, is_first: bool) -> Result<Option<PathBuf>, String> {
        let backup = self.back_up()?;
        // The servers are in their new file before they leave the old one, so that a failure in between loses none.
        if !self.moved.servers.entries().is_empty() {
            self.moved.save()?;
        }
        self.config.save()?;
        let receipt = format!("{}\n{}", self.digest_on_disk()?, backup.as_deref().unwrap_or(Path::new("")).display());
        document::write(&self.receipt(), if is_first && self.moved.original.is_none() { &receipt } else { "" })?;
        Ok(backup)
    }

    /// Saves the config with its servers back in it: byte for byte as it was, if nobody has touched either file.
    pub fn restore(&self) -> Result<(), String> {
        let (now, receipt) = (self.digest_on_disk()?, document::read(&self.receipt())?.unwrap_or_default());
        let backup = receipt.split_once('\n').filter(|(written, _)| *written == now).map(|(_, backup)| backup);
        self.back_up()?;
        match (backup, backup.and_then(|path| document::read(Path::new(path)).ok().flatten())) {
            (_, Some(text)) => document::write(&self.config.path, &text),
            (Some(""), None) => std::fs::remove_file(&self.config.path).map_err(|why| why.to_string()),
            _ => self.config.save(),
        }?;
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
