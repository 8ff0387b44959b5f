//! `ferrule setup --undo`

use serde_json::Value;

use super::{Setup, edits::Edits, join, permissions, sources::entry_name, wrapping::shown};
use crate::{
    clients::{
        Place,
        entry::{is_ferrule, is_wrapped, unwrapped},
        file::read_leniently,
    },
    exit::{Failure, usage},
    terminal::print,
};

fn unwrap_all(place: &Place, edits: &mut Edits) -> Result<(), String> {
    let backups: Vec<_> = edits.history(&place.file).backups().iter().map(|path| read_leniently(path)).collect();
    let file = edits.file(&place.file)?;
    let own_name = entry_name(place, file);
    for (name, entry) in place.entries(file) {
        let keys = place.keys_of(&name);
        let in_backup = |root: &Value| keys.iter().fold(root, |value, key| &value[key]).clone();
        let earlier: Vec<_> = backups.iter().map(in_backup).collect();
        let (new, line) = if is_wrapped(&entry) {
            let new = unwrapped(place, &entry, &earlier);
            let line = format!("  {name} is no longer guarded\n  - {}\n  + {}", shown(&entry), shown(&new));
            (new, line)
        } else if name == own_name && is_ferrule(&entry) && !join::has_joined_servers(place.client, &entry) {
            (Value::Null, format!("  - {name}"))
        } else {
            continue;
        };
        edits.file(&place.file)?.set(&keys, &new)?;
        edits.say(place.title(), line);
        let before = earlier.iter().find(|it| !it.is_null() && !is_ferrule(it));
        permissions::revoke(place, &name, before.unwrap_or(&Value::Null), edits)?;
    }
    Ok(())
}

impl Setup {
    pub(super) fn undo(&self) -> Result<(), Failure> {
        let (places, mut has_undone) = (self.places()?, false);
        let mut edits = Edits::new(self.client)?;
        let joined: Vec<_> = places.iter().filter(|place| join::is_joined(place, &edits.state)).collect();
        for place in &places {
            let entries = place.entries(edits.file(&place.file).map_err(usage)?);
            // A joined entry can have wrapped servers beside it.
            if !joined.contains(&place) || entries.iter().any(|(_, entry)| is_wrapped(entry)) {
                unwrap_all(place, &mut edits).map_err(usage)?;
            }
        }
        if edits.has_changes() {
            print(&edits.report())?;
            self.confirm()?;
            // The permissions of one project may be for servers in two configs, of which this run has only one.
            let is_all = self.file.is_none() && !self.user;
            edits.save_undone(|path| is_all || places.iter().any(|place| place.file == path)).map_err(usage)?;
            has_undone = true;
        }
        for place in joined {
            self.take_back(place)?;
            has_undone = true;
        }
        if !has_undone {
            return print("There is nothing to undo.");
        }
        let folder = crate::home::folder()?.join(crate::clients::history::FOLDER);
        print(&format!(
            "Undone. Restart the client. The backups, which may hold secrets, are still in {}.",
            folder.display()
        ))
    }
}
