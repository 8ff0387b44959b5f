//! Which of a client's servers go behind Ferrule.

use std::path::Path;

use serde_json::Value;

use super::{document::Servers, files::Files};
use crate::clients::{
    Client,
    entry::{self, is_ferrule, texts},
    file::read_leniently,
};

/// Why a server is better left to the client, if it is.
fn reason_to_stay(entry: &Value) -> Option<&'static str> {
    let text = entry.to_string();
    if is_ferrule(entry) {
        Some("it is Ferrule already")
    } else if text.contains("${command:") || text.contains("${config:") {
        Some("only the editor can fill in its variables")
    } else {
        entry::reason_to_stay(entry)
    }
}

/// What Claude Code keeps for single projects and bears on the servers in `config`, each with its place.
fn project_settings(config: &Path, is_of_project: bool) -> Vec<(String, Value)> {
    let user_file = if is_of_project { Client::ClaudeCode.user_file().unwrap_or_default() } else { config.to_owned() };
    let mut all = Vec::from_iter(read_leniently(&user_file)["projects"].as_object().cloned().unwrap_or_default());
    if is_of_project {
        all.retain(|(folder, _)| config.parent() == Some(Path::new(folder)));
        let files = [
            config.with_file_name(".claude/settings.json"),
            config.with_file_name(".claude/settings.local.json"),
            user_file.with_file_name(".claude/settings.json"),
        ];
        all.extend(files.map(|file| (file.display().to_string(), read_leniently(&file))));
    }
    all
}

/// Moves the servers that can go, and gives them with a line about each server.
pub(super) fn move_servers(
    client: Client,
    files: &mut Files,
    own_name: &str,
    is_of_project: bool,
) -> (Vec<(String, Value)>, Vec<String>) {
    let (mut newly_moved, mut lines) = (Vec::new(), Vec::new());
    let projects = if client == Client::ClaudeCode {
        project_settings(&files.config.file.path, is_of_project)
    } else {
        Vec::new()
    };
    let lists_of_off = projects.iter().flat_map(|(_, it)| [&it["disabledMcpServers"], &it["disabledMcpjsonServers"]]);
    let switched_off: Vec<_> = lists_of_off.flat_map(texts).collect();
    for (name, server) in files.config.servers.entries().into_iter().filter(|(name, _)| name != own_name) {
        let is_taken = files.moved.servers.get(&name).is_some_and(|other| other != server);
        match reason_to_stay(&server)
            .or(is_taken.then_some("another server of its name is behind Ferrule"))
            .or(switched_off.contains(&name).then_some("it is switched off for a project, and Ferrule would start it"))
        {
            Some(why) => lines.push(format!("  {name} stays: {why}")),
            None => {
                lines.push(format!("- {name} moves behind Ferrule"));
                newly_moved.push((name, server));
            }
        }
    }
    for (folder, project) in &projects {
        let advice = "Without --join it is guarded in its place";
        let names = project["mcpServers"].as_object().into_iter().flat_map(|servers| servers.keys());
        lines.extend(names.map(|name| format!("  {name} stays: it is only for {folder}. {advice}")));
    }
    transfer(client, newly_moved.iter().map(|(name, _)| name), &mut *files.config.servers, &mut *files.moved.servers);
    (newly_moved, lines)
}

/// Moves entries, in their order. An equal one that is there already is replaced.
pub(super) fn transfer<'a>(
    client: Client,
    names: impl Iterator<Item = &'a String>,
    from: &mut dyn Servers,
    to: &mut dyn Servers,
) {
    let mut taken: Vec<_> = names.filter_map(|name| from.take(name).inspect(|_| drop(to.take(name)))).collect();
    // Each goes to the top of a JSON file, and to the end of a TOML one.
    if client != Client::Codex {
        taken.reverse();
    }
    taken.iter().for_each(|text| to.put(text));
}
