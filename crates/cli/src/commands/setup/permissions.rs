//! Lets a client pass the calls of guarded servers to us unasked, so that a write gets one question and a read none.
//!
//! Each rule that is added here is one that the client's own deny and ask rules win over.

use std::path::{Path, PathBuf};

use mcp_ferrule::is_name_character;
use serde_json::{Value, json};

use super::edits::Edits;
use crate::clients::{Client, Place, Scope, entry::is_guarded};

const CLAUDE_ALLOW: [&str; 2] = ["permissions", "allow"];
const CODEX_MODE: &str = "default_tools_approval_mode";
const GEMINI_HEADING: &str =
    "# Written by `ferrule setup`. Ferrule asks about these servers, so Gemini CLI need not.\n";

fn claude_rule(server: &str) -> String {
    format!("mcp__{}", server.replace(|c| !is_name_character(c), "_"))
}

fn claude_settings(place: &Place) -> PathBuf {
    match place.scope {
        Scope::User => place.client.user_folder().unwrap_or_default().join("settings.json"),
        Scope::Project | Scope::Local => place.project.join(".claude/settings.local.json"),
    }
}

fn gemini_policy() -> PathBuf {
    Client::Gemini.user_folder().unwrap_or_default().join("policies/ferrule.toml")
}

/// The lowest priority lets the user's own rules win. Without `modes`, writes would run in plan mode.
fn set_gemini_rules(edits: &mut Edits, change: impl FnOnce(&mut Vec<String>)) -> Result<bool, String> {
    let file = edits.file(&gemini_policy())?;
    let rules = file.get(&["rule"]).as_array().into_iter().flatten();
    let before: Vec<_> = rules.filter_map(|rule| rule["mcpName"].as_str().map(String::from)).collect();
    let mut names = before.clone();
    change(&mut names);
    if names == before {
        return Ok(false);
    }
    let rule = |name: &String| {
        let name = toml_edit::Value::from(name.as_str());
        format!(
            "\n[[rule]]\nmcpName = {name}\ntoolName = \"*\"\ndecision = \"allow\"\npriority = 0\nmodes = [\"default\", \"autoEdit\", \"yolo\"]\n"
        )
    };
    file.set_plain(GEMINI_HEADING.to_owned() + &names.iter().map(rule).collect::<String>()).map(|()| true)
}

/// Claude Code keeps its own private settings out of Git only when it makes the file itself.
fn keep_out_of_git(project: &Path) {
    const PATTERN: &str = "**/.claude/settings.local.json";
    let path = project.join(".git/info/exclude");
    let text = std::fs::read_to_string(&path).unwrap_or_default();
    if project.join(".git").is_dir() && !text.contains(PATTERN) {
        let _ = crate::clients::file::write(&path, &format!("{}\n{PATTERN}\n", text.trim_end()));
    }
}

fn grant(place: &Place, name: &str, entry: &Value, edits: &mut Edits) -> Result<(), String> {
    let said = |rule: String| format!("  + {rule}: the client passes {name}'s calls to Ferrule unasked");
    match place.client {
        Client::ClaudeCode => {
            let (path, rule) = (claude_settings(place), claude_rule(name));
            let file = edits.file(&path)?;
            let mut allowed = file.get(&CLAUDE_ALLOW).as_array().cloned().unwrap_or_default();
            if allowed.contains(&json!(rule)) {
                return Ok(());
            }
            allowed.push(json!(rule));
            file.set(&CLAUDE_ALLOW, &allowed.into())?;
            if file.original.is_none() && place.scope != Scope::User {
                let project = place.project.clone();
                edits.afterwards.push(Box::new(move || keep_out_of_git(&project)));
            }
            edits.say(path.display(), said(format!("allow {rule}")));
            let history = edits.history(&path);
            edits.afterwards.push(Box::new(move || history.note_added(&rule)));
        }
        // Any other mode is the user's own rule.
        Client::Codex if entry.get(CODEX_MODE).is_none_or(|mode| mode == "auto") => {
            edits
                .file(&place.file)?
                .set(&[place.keys_of(name), vec![CODEX_MODE.into()]].concat(), &json!("approve"))?;
            edits.say(place.title(), said(format!("{CODEX_MODE} = \"approve\"")));
        }
        // Its policies hold in all projects, where the same name may be an unguarded server's.
        Client::Gemini if place.scope == Scope::User => {
            let add =
                |names: &mut Vec<String>| names.extend(Some(name.to_owned()).filter(|name| !names.contains(name)));
            if set_gemini_rules(edits, add)? {
                edits.say(gemini_policy().display(), said(format!("allow {name}")));
            }
        }
        // opencode does not ask by default, and the others keep their rules where no file can add to them.
        _ => {}
    }
    Ok(())
}

/// A rule goes by a server's name, so there is none for a name that also stands for an unguarded server.
pub(super) fn grant_all(places: &[Place], edits: &mut Edits) -> Result<(), String> {
    let mut unguarded = Vec::new();
    for place in places.iter().chain(&places[0].client.places()) {
        let entries = place.entries(edits.file(&place.file)?).into_iter();
        let starts_unguarded = |entry: &Value| {
            !is_guarded(entry) && ["command", "url", "httpUrl"].iter().any(|it| entry.get(it).is_some())
        };
        unguarded.extend(entries.filter(|(_, entry)| starts_unguarded(entry)).map(|(name, _)| claude_rule(&name)));
    }
    for place in places {
        for (name, entry) in place.entries(edits.file(&place.file)?) {
            // A rule for `a` also fits the tools of a server called `a__b`.
            let is_covered =
                |other: &String| *other == claude_rule(&name) || other.starts_with(&(claude_rule(&name) + "__"));
            if is_guarded(&entry) && !unguarded.iter().any(is_covered) {
                grant(place, &name, &entry, edits)?;
            }
        }
    }
    Ok(())
}

/// Takes back what `grant` has added for a server that is no longer guarded. `before` is its entry as it was at first.
pub(super) fn revoke(place: &Place, name: &str, before: &Value, edits: &mut Edits) -> Result<(), String> {
    match place.client {
        Client::ClaudeCode => {
            let (path, rule) = (claude_settings(place), claude_rule(name));
            let history = edits.history(&path);
            let was_there = match history.has_edits() {
                true => !history.added().contains(&rule),
                // Without any record of ours, as in a project that was moved, the safe guess is that it is ours.
                false => edits.history(&place.file).has_edits(),
            };
            let file = edits.file(&path)?;
            let mut allowed = file.get(&CLAUDE_ALLOW).as_array().cloned().unwrap_or_default();
            if !was_there && allowed.contains(&json!(rule)) {
                allowed.retain(|it| *it != rule);
                file.set(&CLAUDE_ALLOW, &allowed.into())?;
                edits.say(path.display(), format!("  - allow {rule}"));
            }
        }
        Client::Codex => {
            let (file, keys) = (edits.file(&place.file)?, [place.keys_of(name), vec![CODEX_MODE.into()]].concat());
            if *file.get(&keys) == "approve" {
                file.set(&keys, &before[CODEX_MODE])?;
            }
        }
        Client::Gemini if place.scope == Scope::User => {
            let was_there = set_gemini_rules(edits, |names| names.retain(|it| it != name))?;
            if was_there {
                edits.say(gemini_policy().display(), format!("  - allow {name}"));
            }
        }
        _ => {}
    }
    Ok(())
}
