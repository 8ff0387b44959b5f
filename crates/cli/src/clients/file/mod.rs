//! A client's JSON or TOML file. Edits leave its comments, its layout and all other values as they were saved.

mod json;
mod toml;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::Value;

pub use self::toml::to_toml;
use crate::settings::{is_toml, parse_toml, read_text};

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>, String> {
    match std::fs::read_to_string(path) {
        Err(why) if why.kind() == std::io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).map_err(|why| format!("Cannot read {}: {why}", path.display())),
    }
}

/// Replaces a file in one step. One that is there keeps its rights, and a new one is for its owner alone.
pub fn write(path: &Path, text: &str) -> Result<(), String> {
    let path = path.canonicalize().unwrap_or(path.to_owned());
    let replace = || -> std::io::Result<()> {
        let folder = path.parent().unwrap_or(&path);
        mcp_ferrule::create_private_dir(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes()).and_then(|()| file.as_file().sync_all())?;
        path.metadata().map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
        Ok(file.persist(&path).map(drop)?)
    };
    replace().map_err(|why| format!("Cannot write {}: {why}", path.display()))
}

fn parse(path: &Path, text: &str) -> Result<Value, String> {
    if is_toml(path) {
        return parse_toml(path, text).map_err(|why| format!("{why}. The file is left as it is"));
    }
    let left = |why: &dyn std::fmt::Display| format!("{} is left as it is, because {why}", path.display());
    match jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|why| left(&why))? {
        root @ (Value::Object(_) | Value::Null) => Ok(root),
        _ => Err(left(&"it is not a JSON object")),
    }
}

/// Null if it cannot be read.
pub fn read_leniently(path: &Path) -> Value {
    parse(path, &read_text(path).unwrap_or_default()).unwrap_or_default()
}

/// How many items two lists share at their start, and then at their end.
fn shared_ends(old: &[Value], new: &[Value]) -> (usize, usize) {
    let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    (start, old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count())
}

pub struct ConfigFile {
    pub path: PathBuf,
    /// As it was read; `None` if there was no such file.
    pub original: Option<String>,
    /// Without a byte order mark or carriage returns.
    plain: String,
    root: Value,
}

impl ConfigFile {
    pub fn open(path: &Path) -> Result<Self, String> {
        Self::with_text(path, read(path)?)
    }

    pub fn with_text(path: &Path, original: Option<String>) -> Result<Self, String> {
        let plain = original.as_deref().unwrap_or_default().trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n");
        Ok(ConfigFile { path: path.to_owned(), original, root: parse(path, &plain)?, plain })
    }

    pub fn plain(&self) -> &str {
        &self.plain
    }

    pub fn set_plain(&mut self, text: String) -> Result<(), String> {
        (self.root, self.plain) = (parse(&self.path, &text)?, text);
        Ok(())
    }

    /// As it is to be saved.
    pub fn text(&self) -> String {
        let original = self.original.as_deref().unwrap_or_default();
        let mark = if original.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
        format!("{mark}{}", self.plain.replace('\n', if original.contains("\r\n") { "\r\n" } else { "\n" }))
    }

    pub fn has_changed(&self) -> bool {
        self.plain
            != self.original.as_deref().unwrap_or_default().trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n")
    }

    /// Null if there is nothing at `keys`.
    pub fn get(&self, keys: &[impl AsRef<str>]) -> &Value {
        keys.iter().fold(&self.root, |value, key| &value[key.as_ref()])
    }

    /// Makes the value at `keys` equal to `new`, with the fewest edits. Null removes it.
    pub fn set(&mut self, keys: &[impl AsRef<str>], new: &Value) -> Result<(), String> {
        let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
        if self.get(&keys) == new {
            return Ok(());
        }
        let edit = if is_toml(&self.path) { toml::edited } else { json::edited };
        let text = edit(&self.plain, &keys, self.get(&keys), new);
        let left =
            || format!("{} is left as it is, because `{}` cannot be edited there", self.path.display(), keys.join("."));
        let (text, error) = (text.ok_or_else(left)?, left());
        self.set_plain(text)?;
        // As when a key stands twice.
        if self.get(&keys) != new { Err(error) } else { Ok(()) }
    }

    /// The client may have written to its file while a person was being asked.
    pub fn check_unchanged(&self) -> Result<(), String> {
        if read(&self.path)? != self.original {
            return Err(format!("{} has just changed; run this again", self.path.display()));
        }
        Ok(())
    }

    pub fn save(&self) -> Result<(), String> {
        write(&self.path, &self.text())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_and_its_reversal_keep_every_comment() {
        let json = "// top\n{\"s\": {\n  \"a\": {\n    \"command\": \"x\", // program\n    \"args\": [\n      \"-y\" // flag\n    ]\n  }\n}}\n";
        let toml = "# top\n[s.a]\ncommand = 'x' # program\nargs = [\n  # flag\n  '-y',\n]\n";
        let inline = "# top program flag\ns = { a = { command = 'x', args = ['-y'] } }\n";
        for (name, text) in [("a.json", json), ("a.toml", toml), ("a.toml", inline)] {
            let mut file = ConfigFile::with_text(Path::new(name), Some(text.into())).unwrap();
            let old = file.get(&["s", "a"]).clone();
            for entry in [json!({"command": "ferrule", "args": ["wrap", "--", "x", "-y"], "env": {"A": "1"}}), old] {
                file.set(&["s", "a"], &entry).unwrap();
                testkit::assert_has!(file.text(), "top", "program", "flag");
            }
        }
    }
}
