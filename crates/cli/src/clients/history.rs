//! The backups of a client's file, and the way back to how it was before our first edit.
//!
//! They are in the state folder: they may hold secrets, and beside a project's config they could be committed.

use std::path::{Path, PathBuf};

use mcp_ferrule_store::{now_ms, short_digest};

use super::{Client, file};

/// In the state folder.
pub const FOLDER: &str = "clients";
const BACKUP: &str = "backup-";

pub struct History {
    pub folder: PathBuf,
}

/// How a file was before our first edit.
pub enum WayBack {
    Backup(PathBuf),
    /// We made it.
    NoFile,
}

impl History {
    /// Of the `kind` of edits that `setup` makes to `config`.
    pub fn of(client: Client, kind: &str, config: &Path, state: &Path) -> Self {
        let name = format!("{}{kind}-{}", client.name(), short_digest([&*config.to_string_lossy()], 8));
        History { folder: state.join(FOLDER).join(name) }
    }

    /// Of wrapping servers in their place.
    pub fn of_wrapping(client: Client, config: &Path, state: &Path) -> Self {
        Self::of(client, "-wrap", config, state)
    }

    /// Has a digest of what we wrote, and the backup to go back to.
    fn receipt(&self) -> PathBuf {
        self.folder.join("receipt")
    }

    /// Whether there are edits of ours that have not been undone.
    pub fn has_edits(&self) -> bool {
        self.receipt().exists()
    }

    pub fn back_up(&self, config: &Path, text: &str) -> Result<PathBuf, String> {
        let path =
            self.folder.join(format!("{BACKUP}{}", now_ms())).with_extension(config.extension().unwrap_or_default());
        file::write(&path, text).map(|()| path)
    }

    /// The newest first.
    pub fn backups(&self) -> Vec<PathBuf> {
        let files = std::fs::read_dir(&self.folder).into_iter().flatten().filter_map(Result::ok);
        let backups = files.filter(|file| file.file_name().to_string_lossy().starts_with(BACKUP));
        let mut paths: Vec<_> = backups.map(|file| file.path()).collect();
        paths.sort_by(|a, b| b.cmp(a));
        paths
    }

    /// `None` unless what is on disk still has the digest that we last wrote.
    pub fn way_back(&self, digest_on_disk: &str) -> Result<Option<WayBack>, String> {
        let receipt = file::read(&self.receipt())?.unwrap_or_default();
        Ok(match receipt.split_once('\n').filter(|(written, _)| *written == digest_on_disk) {
            Some((_, "")) => Some(WayBack::NoFile),
            Some((_, backup)) => Some(WayBack::Backup(backup.into())),
            None => None,
        })
    }

    pub fn note_written(&self, digest: &str, way_back: Option<WayBack>) -> Result<(), String> {
        let receipt = match way_back {
            Some(WayBack::Backup(path)) => format!("{digest}\n{}", path.display()),
            Some(WayBack::NoFile) => format!("{digest}\n"),
            None => String::new(),
        };
        file::write(&self.receipt(), &receipt)
    }

    /// The rules that we have added to the file, as against the user's own.
    pub fn added(&self) -> Vec<String> {
        std::fs::read_to_string(self.folder.join("added")).unwrap_or_default().lines().map(String::from).collect()
    }

    pub fn note_added(&self, rule: &str) {
        let _ = file::write(&self.folder.join("added"), &[self.added(), vec![rule.to_owned()]].concat().join("\n"));
    }

    /// Makes `config` byte for byte what it was. Without a way back it gets the text `otherwise`.
    pub fn go_back(&self, config: &Path, way_back: Option<WayBack>, otherwise: &str) -> Result<(), String> {
        match way_back {
            Some(WayBack::NoFile) => std::fs::remove_file(config).map_err(|why| why.to_string())?,
            Some(WayBack::Backup(path)) => file::write(config, file::read(&path)?.as_deref().unwrap_or(otherwise))?,
            None => file::write(config, otherwise)?,
        }
        self.forget_edits();
        Ok(())
    }

    pub fn forget_edits(&self) {
        let _ = std::fs::remove_file(self.receipt());
    }
}
