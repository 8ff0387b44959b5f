//! Edits the servers in Codex's TOML file, with all else as it was written.

use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table};

use super::document::Servers;
use crate::clients::file::to_toml;

pub(super) struct TomlServers {
    document: DocumentMut,
    key: &'static str,
}

impl TomlServers {
    pub fn parse(text: &str, key: &'static str) -> Result<Self, String> {
        // The error's own display quotes the line, which may hold a secret.
        let mut document: DocumentMut = text.parse().map_err(|why: toml_edit::TomlError| why.message().to_owned())?;
        if let Some(list) = document.get_mut(key).filter(|list| !list.is_table()) {
            *list = Item::Table(std::mem::take(list).into_table().map_err(|_| format!("`{key}` is not a table"))?);
        }
        Ok(TomlServers { document, key })
    }

    fn alone(&self, name: &str, entry: Item) -> String {
        let (mut list, mut document) = (Table::new(), DocumentMut::new());
        list.set_implicit(true);
        // As a table with a heading, it can be added to the end of any file.
        let mut entry = entry.into_table().unwrap_or_default();
        entry.set_dotted(false);
        list.insert(name, Item::Table(entry));
        document.insert(self.key, Item::Table(list));
        document.to_string()
    }
}

impl Servers for TomlServers {
    fn text(&self) -> String {
        self.document.to_string()
    }

    fn entries(&self) -> Vec<(String, Value)> {
        let root: Value = ::toml::from_str(&self.text()).unwrap_or_default();
        root[self.key].as_object().cloned().into_iter().flatten().collect()
    }

    fn take(&mut self, name: &str) -> Option<String> {
        let mut entry = self.document.get_mut(self.key)?.as_table_mut()?.remove(name)?;
        // What stands above it may be about the whole file, or another server that is commented out.
        let above = entry.as_table_mut().and_then(|table| {
            let above = table.decor().prefix()?.as_str()?.to_owned();
            table.decor_mut().set_prefix("");
            Some(above)
        });
        let comments = above.filter(|text| text.contains('#')).unwrap_or_default();
        let trailing = format!("{}{comments}", self.document.trailing().as_str().unwrap_or_default());
        self.document.set_trailing(trailing);
        Some(self.alone(name, entry))
    }

    fn put(&mut self, taken: &str) {
        let joined = format!("{}\n\n{}", self.text().trim_end(), taken.trim_start());
        self.document = joined.trim_start().parse().expect("a table under a new name can be added to any document");
    }

    fn written(&self, name: &str, entry: &Value) -> String {
        self.alone(name, Item::Value(to_toml(entry)))
    }
}
