//! The changes of one run to a client's files. They are shown first, and saved together.

use std::path::{Path, PathBuf};

use mcp_ferrule::digest;

use crate::{
    clients::{
        Client,
        file::ConfigFile,
        history::{History, WayBack},
    },
    exit::Failure,
    home,
};

pub(super) struct Edits {
    client: Client,
    pub state: PathBuf,
    files: Vec<ConfigFile>,
    /// What is said of each file or list, under its title.
    lines: Vec<(String, String)>,
    /// For a file whose joined servers are put back: its text after that, which is what `--undo` goes back to.
    pub dissolved: Vec<(PathBuf, String)>,
    /// What is to be done once all files are saved.
    pub afterwards: Vec<Box<dyn FnOnce()>>,
}

impl Edits {
    pub fn new(client: Client) -> Result<Self, Failure> {
        let (files, lines, dissolved, afterwards) = Default::default();
        Ok(Edits { client, state: home::folder()?, files, lines, dissolved, afterwards })
    }

    pub fn file(&mut self, path: &Path) -> Result<&mut ConfigFile, String> {
        let place = self.files.iter().position(|file| file.path == path).unwrap_or(self.files.len());
        if place == self.files.len() {
            self.files.push(ConfigFile::open(path)?);
        }
        Ok(&mut self.files[place])
    }

    pub fn history(&self, path: &Path) -> History {
        History::of_wrapping(self.client, path, &self.state)
    }

    pub fn say(&mut self, title: impl ToString, line: String) {
        self.lines.push((title.to_string(), line));
    }

    pub fn report(&self) -> String {
        let mut titles: Vec<&String> = Vec::new();
        for (title, _) in &self.lines {
            titles.extend(Some(title).filter(|title| !titles.contains(title)));
        }
        let section = |title: &String| {
            let lines = self.lines.iter().filter(|(own, _)| own == title).map(|(_, line)| format!("{line}\n"));
            format!("In {title}:\n{}\n", lines.collect::<String>())
        };
        titles.into_iter().map(section).collect()
    }

    fn changed(&self) -> impl Iterator<Item = &ConfigFile> {
        self.files.iter().filter(|file| file.has_changed())
    }

    pub fn has_changes(&self) -> bool {
        self.changed().next().is_some()
    }

    fn way_back(&self, file: &ConfigFile) -> Result<Option<WayBack>, String> {
        self.history(&file.path).way_back(&digest([file.original.as_deref().unwrap_or_default()]))
    }

    /// Saves the files in the order in which they were first touched, and gives their backups. So a server is guarded
    /// before the client is told not to ask about it.
    pub fn save(self) -> Result<Vec<PathBuf>, String> {
        self.changed().try_for_each(ConfigFile::check_unchanged)?;
        let mut backups = Vec::new();
        for file in self.changed() {
            let history = self.history(&file.path);
            let dissolved = self.dissolved.iter().find(|(path, _)| *path == file.path).map(|(_, text)| text);
            let backup =
                dissolved.or(file.original.as_ref()).map(|text| history.back_up(&file.path, text)).transpose()?;
            let way_back = match history.has_edits() && dissolved.is_none() {
                true => self.way_back(file)?,
                false => Some(backup.clone().map_or(WayBack::NoFile, WayBack::Backup)),
            };
            file.save()?;
            history.note_written(&digest([&*file.text()]), way_back)?;
            backups.extend(backup);
        }
        self.afterwards.into_iter().for_each(|action| action());
        Ok(backups)
    }

    /// Saves the files with our edits taken out: byte for byte as they were, if nobody has touched them since. `is_whole`
    /// says of a file whether all our edits to it were taken out.
    pub fn save_undone(self, is_whole: impl Fn(&Path) -> bool) -> Result<(), String> {
        self.changed().try_for_each(ConfigFile::check_unchanged)?;
        for file in self.changed().collect::<Vec<_>>().into_iter().rev() {
            let history = self.history(&file.path);
            history.back_up(&file.path, file.original.as_deref().unwrap_or_default())?;
            history.go_back(&file.path, self.way_back(file)?.filter(|_| is_whole(&file.path)), &file.text())?;
        }
        Ok(())
    }
}
