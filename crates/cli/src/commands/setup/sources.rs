//! The entry for the sources that are named to `setup` itself, such as a database.

use serde_json::Value;

use super::{Setup, edits::Edits, serve_entry::Entry, wrapping::shown};
use crate::{
    clients::{
        Client, Place, Scope,
        entry::{add_state, is_ferrule, own_program},
        file::ConfigFile,
    },
    exit::{Failure, usage},
    home,
};

const NAME: &str = "ferrule";
/// Under the same name, a project's entry would hide the user's.
const PROJECT_NAME: &str = "ferrule-project";

pub(super) fn entry_name(place: &Place, file: &ConfigFile) -> &'static str {
    let has_plain_name = is_ferrule(file.get(&place.keys_of(NAME)));
    if place.scope == Scope::User || has_plain_name { NAME } else { PROJECT_NAME }
}

/// `entry` as it is written to `place`. If it `is_portable`, a shared config gets no path of this machine.
pub(super) fn written_for(place: &Place, mut entry: Entry, is_portable: bool) -> Result<Value, String> {
    let path = place.file.display();
    // The store's URL may have a password, and so is checked with the rest.
    entry.env.extend(
        home::store_url().filter(|_| !is_portable).map(|url| ("FERRULE_STORE".to_owned(), url.as_str().into())),
    );
    if place.scope == Scope::Project && !entry.secrets().is_empty() {
        return Err(format!(
            "The entry would hold a secret, and {path} is often committed. Add --user to use your own config, or leave the \
             secret to a variable, such as PGPASSWORD"
        ));
    }
    let scope = if is_portable { place.scope } else { Scope::User };
    let in_shared = |why| format!("{path} is shared, and {why}. Or add --user to use your own config");
    if scope == Scope::Project {
        let is_editor = matches!(place.client, Client::Cursor | Client::VsCode);
        entry.make_relative(&place.project, if is_editor { "${workspaceFolder}" } else { "." }).map_err(in_shared)?;
    }
    let mut value = entry.to_value(place.client, own_program(scope).map_err(in_shared)?);
    add_state(&Place { scope, ..place.clone() }, &mut value);
    Ok(value)
}

/// The entry of ours that `place` has under `name`.
pub(super) fn earlier_entry(place: &Place, name: &str, file: &ConfigFile) -> Result<Option<Entry>, Failure> {
    let earlier = file.get(&place.keys_of(name));
    if earlier.is_null() {
        return Ok(None);
    }
    if !is_ferrule(earlier) {
        return Err(usage(format!("Another program's entry is called {name} in {}; rename it", place.file.display())));
    }
    let earlier = Entry::read(place.client, earlier);
    if earlier.has("--transparent") {
        return Err(usage(format!(
            "The entry {name} has --transparent, which turns the guard off; rename it, or take that out"
        )));
    }
    Ok(Some(earlier))
}

/// Adds the entry, or brings it up to date, and says where it is.
pub(super) fn add(setup: &Setup, mut entry: Entry, edits: &mut Edits) -> Result<Option<Place>, Failure> {
    if entry.is_empty() {
        return Ok(None);
    }
    let mut place = setup.main_place()?;
    let file = edits.file(&place.file).map_err(usage)?;
    let has_entry = !file.get(&place.keys_of(entry_name(&place, file))).is_null();
    // Claude Code has a private place for what is only for one project.
    if place.client == Client::ClaudeCode && place.scope == Scope::Project && setup.file.is_none() && !has_entry {
        place = Place { scope: Scope::Local, file: place.client.user_file().unwrap_or_default(), ..place };
    }
    let file = edits.file(&place.file).map_err(usage)?;
    let name = entry_name(&place, file);
    let earlier = earlier_entry(&place, name, file)?;
    if let Some(earlier) = earlier.clone() {
        entry = entry.on_top_of(earlier);
    }
    if !entry.has_sources() {
        return Err(usage("Rules and limits are for the sources that are named with them, such as --db shop.db"));
    }
    let value = written_for(&place, entry.clone(), true).map_err(usage)?;
    if *file.get(&place.keys_of(name)) != value {
        file.set(&place.keys_of(name), &value).map_err(usage)?;
        let show = |entry: Entry| shown(&entry.without_secrets().to_value(place.client, NAME.into()));
        let before = earlier.map(|earlier| format!("\n  - {}", show(earlier))).unwrap_or_default();
        let database = entry.without_secrets().env.get("FERRULE_DB").map(|url| format!(", with FERRULE_DB={url}"));
        edits.say(
            place.title(),
            format!("  {name} serves the sources{before}\n  + {}{}", show(entry), database.unwrap_or_default()),
        );
    }
    Ok(Some(place))
}
