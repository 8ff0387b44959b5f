//! Recognises secrets in settings and arguments, and keeps them out of text.
//!
//! Nothing says which values are secret, so this goes by their names and their look. Hiding too much is a fault too: a
//! person cannot judge `DROP DATABASE [redacted]`.

mod arguments;
mod names;
mod redaction;
mod settings;

pub use crate::{
    arguments::{without_password_arguments, without_passwords},
    names::is_secret_name,
    redaction::Secrets,
    settings::{secrets_in, secrets_in_command, secrets_in_url},
};

/// What stands in the place of a secret.
pub const REDACTED: &str = "[redacted]";

use mcp_ferrule_wire::{Json, Object};

/// `json` with each key and each scalar passed through `change`, which also gets the key that a value stands under.
/// Where `change` gives `None`, the text stays exactly as it was written. `None` if that holds for all of it.
fn rewrite(json: &Json, key: &str, change: &mut impl FnMut(&str, &str) -> Option<String>) -> Option<Json> {
    let mut has_changed = false;
    if let Some(members) = json.members() {
        let mut rewritten = Vec::new();
        for (key, value) in members.iter() {
            let (new_key, new_value) = (change("", key), rewrite(value, key, change));
            has_changed |= new_key.is_some() || new_value.is_some();
            rewritten.push((new_key.unwrap_or_else(|| key.to_owned()), new_value.unwrap_or_else(|| value.clone())));
        }
        return has_changed.then(|| rewritten.into_iter().collect::<Object>().to_json());
    }
    if let Some(mut items) = json.items() {
        for item in &mut items {
            if let Some(new_item) = rewrite(item, key, change) {
                (*item, has_changed) = (new_item, true);
            }
        }
        return has_changed.then(|| Json::array(&items));
    }
    let text = json.as_str().unwrap_or(json.text().into());
    change(key, &text).map(|text| Json::string(&text))
}
