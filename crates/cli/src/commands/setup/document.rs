//! A client's config file, read and written back the way that it was saved.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{clients::Client, json::JsonServers, toml::TomlServers};
use crate::settings::parse_toml;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The list of servers in a file's text.
pub(super) trait Servers {
    fn text(&self) -> String;

    fn entries(&self) -> Vec<(String, Value)>;

    /// Removes an entry, and gives its text with the comments in it.
    fn take(&mut self, name: &str) -> Option<String>;

    /// Adds such a text. No entry may have its name.
    fn put(&mut self, taken: &str);

    /// Such a text for a new entry.
    fn written(&self, name: &str, entry: &Value) -> String;

    fn get(&self, name: &str) -> Option<Value> {
        self.entries().into_iter().find(|(own, _)| own == name).map(|(_, entry)| entry)
    }
}

pub(super) struct Document {
    pub path: PathBuf,
    /// As it was read; `None` if there was no such file.
    pub original: Option<String>,
    pub servers: Box<dyn Servers>,
}

pub(super) fn parse(client: Client, text: &str) -> Result<Box<dyn Servers>, String> {
    Ok(match client {
        Client::Codex => Box::new(TomlServers::parse(text, client.key())?),
        _ => Box::new(JsonServers::parse(text, client.key())?),
    })
}

pub(super) fn read(path: &Path) -> Result<Option<String>, String> {
    match std::fs::read_to_string(path) {
        Err(why) if why.kind() == std::io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).map_err(|why| format!("Cannot read {}: {why}", path.display())),
    }
}

/// Replaces a file in one step. One that is there keeps its rights, and a new one is for its owner alone.
pub(super) fn write(path: &Path, text: &str) -> Result<(), String> {
    let (path, replace) = (path.canonicalize().unwrap_or(path.to_owned()), |path: &Path| -> std::io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        mcp_ferrule::create_private_dir(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes()).and_then(|()| file.as_file().sync_all())?;
        path.metadata().map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
        Ok(file.persist(path).map(drop)?)
    });
    replace(&path).map_err(|why| format!("Cannot write {}: {why}", path.display()))
}

impl Document {
    pub fn open(client: Client, path: &Path) -> Result<Self, String> {
        let original = read(path)?;
        let text = original.as_deref().unwrap_or_default().trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n");
        if client == Client::Codex {
            parse_toml::<Value>(path, &text).map_err(|why| format!("{why}. The file is left as it is"))?;
        }
        let servers =
            parse(client, &text).map_err(|why| format!("{} is left as it is, because {why}", path.display()))?;
        Ok(Document { path: path.to_owned(), original, servers })
    }

    pub fn text(&self) -> String {
        let original = self.original.as_deref().unwrap_or_default();
        let mark = if original.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
        format!("{mark}{}", self.servers.text().replace('\n', if original.contains("\r\n") { "\r\n" } else { "\n" }))
    }

    /// The client may have written to its file while a person was being asked.
    pub fn check_unchanged(&self) -> Result<(), String> {
        (read(&self.path)? == self.original)
            .then_some(())
            .ok_or(format!("{} has just changed; run this again", self.path.display()))
    }

    pub fn save(&self) -> Result<(), String> {
        write(&self.path, &self.text())
    }
}
