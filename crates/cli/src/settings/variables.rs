//! Variables in config files, in the spellings of all clients, and `.env` files.

use std::path::{Path, PathBuf};

use mcp_ferrule_secrets::secrets_in;

use super::reader::Reader;

pub fn read_variable(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|_| format!("The environment variable {name} is not set; set it"))
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The value of `NAME` or `NAME:-DEFAULT`. An empty value counts as missing, so that no empty secret is sent.
pub(super) fn from_environment(reference: &str, secrets: &mut Vec<String>) -> Result<Option<String>, String> {
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, it)| (name, Some(it)));
    if !is_name(name) {
        return Ok(None);
    }
    let value = read_variable(name).and_then(|value| {
        if value.is_empty() { Err(format!("The environment variable {name} is empty; set it")) } else { Ok(value) }
    });
    secrets.extend(value.iter().filter(|_| name != "USER").flat_map(|value| secrets_in(name, value)));
    value.or_else(|why| default.map(String::from).ok_or(why)).map(Some)
}

/// Replaces each `${…}`, and each `$NAME` if `has_bare`. Where `value_of` gives `None`, the text stays.
pub(super) fn replace(
    text: &str,
    has_bare: bool,
    mut value_of: impl FnMut(&str) -> Result<Option<String>, String>,
) -> Result<String, String> {
    let mut pieces = text.split('$');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let bare = piece.split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()));
        let braced = piece.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (reference, rest) = braced.or(Some(bare).filter(|_| has_bare)).unwrap_or_default();
        filled += &value_of(reference)?.map_or_else(|| format!("${piece}"), |value| value + rest);
    }
    Ok(filled)
}

/// What the variables and relative paths of one file refer to.
pub(super) struct Scope {
    pub workspace: PathBuf,
    pub has_bare_variables: bool,
}

fn home() -> Result<PathBuf, String> {
    etcetera::home_dir().map_err(|_| "There is no home folder".to_owned())
}

/// The folder of a config file, or the one above a client's hidden folder.
pub fn workspace_of(file: &Path) -> PathBuf {
    let folder = file.parent().unwrap_or(file);
    let is_hidden =
        [".vscode", ".cursor", ".gemini", ".codex", ".opencode", ".zed"].iter().any(|name| folder.ends_with(name));
    folder.parent().filter(|_| is_hidden).unwrap_or(folder).to_owned()
}

/// The variable that stands for `${input:ID}`.
pub fn input_variable(id: &str) -> String {
    format!("FERRULE_INPUT_{}", id.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

impl Scope {
    pub fn of(file: &Path) -> Self {
        Scope { workspace: workspace_of(file), has_bare_variables: false }
    }

    pub fn fill(&self, text: &str, reader: &mut Reader) -> Result<String, String> {
        let shown = |path: &Path| Ok(Some(path.display().to_string()));
        replace(text, self.has_bare_variables, |reference| match reference.split_once(':').unwrap_or((reference, "")) {
            ("workspaceFolder" | "workspaceRoot", "") => shown(&self.workspace),
            ("workspaceFolderBasename", "") => shown(self.workspace.file_name().unwrap_or_default().as_ref()),
            ("userHome", "") => shown(&home()?),
            ("pathSeparator" | "/", "") => shown(std::path::MAIN_SEPARATOR_STR.as_ref()),
            ("env", name) => from_environment(name, &mut reader.secrets),
            ("input", id) => {
                let name = input_variable(id);
                from_environment(&name, &mut reader.secrets)
                    .map_err(|_| format!("It needs the input {id}; put it in the environment variable {name}"))
            }
            ("file", path) => {
                let value = reader.text(&self.place(path)?)?.trim().to_owned();
                reader.secrets.extend(secrets_in("secret", &value));
                if value.is_empty() { Err(format!("The file {path} is empty")) } else { Ok(Some(value)) }
            }
            ("command" | "config", _) => Err(format!("Only the editor can fill in ${{{reference}}}; write its value")),
            _ => from_environment(reference, &mut reader.secrets),
        })
    }

    /// Where a path leads, once its variables are filled in.
    pub fn path(&self, text: &str, reader: &mut Reader) -> Result<PathBuf, String> {
        self.place(&self.fill(text, reader)?)
    }

    pub fn place(&self, path: &str) -> Result<PathBuf, String> {
        let place = match Path::new(path).strip_prefix("~") {
            Ok(rest) => home()?.join(rest),
            Err(_) => self.workspace.join(path),
        };
        Ok(place.components().collect())
    }
}

/// The variables in a `.env` file. A `$` in a value stays as it is.
pub(super) fn read_env_file(path: &Path, reader: &mut Reader) -> Result<Vec<(String, String)>, String> {
    let text = reader.text(path)?.replace("\r\n", "\n").replace('\r', "\n");
    let (mut rest, mut variables) = (text.trim_start(), Vec::new());
    while !rest.is_empty() {
        let place = text.len() - rest.len();
        let wrong = |why| format!("{}, line {}: {why}", path.display(), text[..place].matches('\n').count() + 1);
        let line = rest.lines().next().unwrap_or_default();
        let mut used = line.len();
        if !line.starts_with('#') {
            let (left, right) = line.split_once('=').ok_or_else(|| wrong("write it as NAME=VALUE"))?;
            let name = left.strip_prefix("export ").unwrap_or(left).trim();
            if name.is_empty() {
                return Err(wrong("put a name before the ="));
            }
            let start = line.len() - right.trim_start().len();
            let value = match rest[start..].chars().next().filter(|c| "\"'".contains(*c)) {
                Some(quote) => {
                    let (value, length) =
                        quoted(&rest[start + 1..], quote).ok_or_else(|| wrong("the quote is not closed"))?;
                    used = start + 1 + length;
                    value
                }
                None => right.replace("\t#", " #").split(" #").next().unwrap_or_default().trim().to_owned(),
            };
            variables.push((name.to_owned(), value));
        }
        rest = rest[used..].trim_start();
    }
    Ok(variables)
}

/// The text up to the closing quote, and its length with that quote.
fn quoted(text: &str, quote: char) -> Option<(String, usize)> {
    let (mut value, mut chars) = (String::new(), text.char_indices().peekable());
    loop {
        match chars.next()? {
            (index, c) if c == quote => return Some((value, index + 1)),
            (_, '\\') if quote == '"' => match chars.next_if(|(_, c)| "n\"\\".contains(*c)) {
                Some((_, 'n')) => value.push('\n'),
                escaped => value.push(escaped.map_or('\\', |(_, c)| c)),
            },
            (_, c) => value.push(c),
        }
    }
}
