//! The entry with which a client starts Ferrule.

use std::{collections::BTreeSet, path::Path};

use clap::{ArgMatches, Args, parser::ValueSource};
use serde_json::{Map, Value, json};

use super::clients::Client;
use crate::settings::{Flags, RuleFlags, input_variable};

#[derive(Default)]
pub(super) struct Entry {
    /// Those after `serve`.
    pub args: Vec<String>,
    pub env: Map<String, Value>,
    /// The variables that Codex must pass on: it gives a server no others.
    passed: BTreeSet<String>,
}

pub(super) fn texts(list: &Value) -> impl Iterator<Item = String> {
    list.as_array().into_iter().flatten().filter_map(|item| item.get("name").unwrap_or(item).as_str()).map(String::from)
}

/// A client starts us in a folder of its own choosing.
fn absolute(value: &str) -> String {
    let whole = |path: &str| Some(std::path::absolute(path).ok().filter(|path| path.exists())?.display().to_string());
    let named = || value.split_once('=').and_then(|(name, path)| Some(format!("{name}={}", whole(path)?)));
    whole(value).or_else(named).unwrap_or(value.to_owned())
}

impl Entry {
    /// The sources and rules that were given to `setup`, as flags for `serve`.
    pub fn of_flags(given: &ArgMatches) -> Self {
        let (mut entry, mut command) = (Entry::default(), Vec::new());
        for flag in RuleFlags::augment_args(Flags::augment_args(clap::Command::new(""))).get_arguments() {
            let id = flag.get_id().as_str();
            let is_given = given.value_source(id).is_some_and(|source| source != ValueSource::DefaultValue);
            let values: Vec<_> =
                given.get_raw(id).filter(|_| is_given).into_iter().flatten().map(|it| it.to_string_lossy()).collect();
            for (place, value) in values.iter().enumerate() {
                match (id, flag.get_long()) {
                    // On a command line, other users of the machine could see its password.
                    ("db", _) if values.len() == 1 && value.contains('@') => {
                        drop(entry.env.insert("FERRULE_DB".into(), json!(value)))
                    }
                    ("db" | "config" | "files" | "workspace", Some(long)) => {
                        entry.args.extend([format!("--{long}"), absolute(value)])
                    }
                    (_, Some(long)) if flag.get_action().takes_values() => {
                        entry.args.extend([format!("--{long}"), value.to_string()])
                    }
                    (_, Some(long)) => entry.args.push(format!("--{long}")),
                    (_, None) if place == 0 && Path::new(&**value).components().count() == 1 => {
                        command.push(value.to_string())
                    }
                    (_, None) => {
                        command.push(if value.contains(['.', '/']) { absolute(value) } else { value.to_string() })
                    }
                }
                entry.passed.extend((id == "env" && !value.contains('=')).then(|| value.to_string()));
            }
        }
        entry.args.extend((!command.is_empty()).then(|| "--".to_owned()).into_iter().chain(command));
        entry
    }

    pub fn read(written: &Value) -> Self {
        let env = written["env"].as_object().cloned().unwrap_or_default();
        Entry { args: texts(&written["args"]).skip(1).collect(), env, passed: texts(&written["env_vars"]).collect() }
    }

    pub fn has_sources(&self) -> bool {
        let is_source = |arg: &String| {
            ["--db", "--config", "--basics", "--files", "--fetch", "--url", "--"].contains(&arg.as_str())
        };
        self.args.iter().any(is_source) || self.env.contains_key("FERRULE_DB")
    }

    /// Keeps the sources of `earlier`, and adds our own rules to them.
    pub fn on_top_of(self, mut earlier: Entry) -> Self {
        if self.args.is_empty() || !earlier.args.windows(self.args.len()).any(|part| part == self.args) {
            earlier.args.splice(..0, self.args);
        }
        earlier
    }

    /// Serves the `servers` that were moved to `file`, with what only the client can give them.
    pub fn add_moved(&mut self, file: &Path, workspace: &str, servers: &[(String, Value)]) {
        for (flag, value) in [("--workspace", workspace), ("--config", &file.to_string_lossy())] {
            let is_there =
                self.args.windows(2).position(|pair| pair[0] == flag && (flag == "--workspace" || pair[1] == value));
            is_there.into_iter().for_each(|place| drop(self.args.drain(place..place + 2)));
            self.args.splice(..0, [flag.to_owned(), value.to_owned()]);
        }
        for (_, server) in servers {
            let text = server.to_string();
            for (id, _) in text.split("${input:").skip(1).filter_map(|rest| rest.split_once('}')) {
                self.env.insert(input_variable(id), json!(format!("${{input:{id}}}")));
            }
            let of_headers = server["env_http_headers"].as_object().into_iter().flat_map(Map::values);
            let named = of_headers.chain([&server["bearer_token_env_var"]]).filter_map(Value::as_str).map(String::from);
            self.passed.extend(texts(&server["env_vars"]).chain(named));
        }
    }

    pub fn to_value(&self, client: Client) -> Value {
        let mut entry =
            if matches!(client, Client::VsCode | Client::ClaudeCode) { json!({"type": "stdio"}) } else { json!({}) };
        // Applications that are started from a desktop often have a short PATH.
        entry["command"] = json!(std::env::current_exe().map_or("ferrule".into(), |path| path.display().to_string()));
        entry["args"] = json!([&["serve".to_owned()], &self.args[..]].concat());
        if !self.env.is_empty() {
            entry["env"] = self.env.clone().into();
        }
        if client == Client::Codex && !self.passed.is_empty() {
            entry["env_vars"] = json!(self.passed);
        }
        entry
    }
}
