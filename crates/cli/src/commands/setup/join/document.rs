//! The list of servers in a client's file, whose entries can be moved to another with their comments.

use std::path::Path;

use serde_json::Value;

use super::{json::JsonServers, toml::TomlServers};
use crate::clients::{Client, file::ConfigFile};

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
    /// As it was read, until [`Document::edited`] is called.
    pub file: ConfigFile,
    pub servers: Box<dyn Servers>,
}

impl Document {
    pub fn open(client: Client, path: &Path) -> Result<Self, String> {
        let file = ConfigFile::open(path)?;
        let left = |why| format!("{} is left as it is, because {why}", path.display());
        let servers: Box<dyn Servers> = match client {
            Client::Codex => Box::new(TomlServers::parse(file.plain(), client.key()).map_err(left)?),
            _ => Box::new(JsonServers::parse(file.plain(), client.key()).map_err(left)?),
        };
        Ok(Document { file, servers })
    }

    /// The file with the servers as they are now.
    pub fn edited(&mut self) -> Result<&ConfigFile, String> {
        self.file.set_plain(self.servers.text()).map(|()| &self.file)
    }
}
