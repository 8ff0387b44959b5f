//! Claude Code, Codex, Gemini CLI and opencode, headless and against a scripted model, with and without Ferrule.

mod plans;

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use testkit::repo;

use crate::{FERRULE, Run};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Client {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

const CLIENTS: [Client; 4] = [Client::Claude, Client::Codex, Client::Gemini, Client::Opencode];

/// A home and a project, with one client's config.
struct Desk {
    client: Client,
    folder: tempfile::TempDir,
}

fn program(name: &str) -> String {
    testkit::installed(repo("tests/clients/node_modules/.bin").join(name))
}

fn step(server: &str, tool: &str, arguments: Value) -> Value {
    json!({"server": server, "tool": tool, "args": arguments})
}

impl Desk {
    /// `servers` gives each server's command, with `PROJECT` for the project's folder.
    fn new(client: Client, servers: &[(&str, Vec<String>)]) -> Self {
        let desk = Desk { client, folder: tempfile::tempdir().unwrap() };
        let entry = |words: &Vec<String>| match client {
            Client::Opencode => json!({"type": "local", "command": words}),
            _ => json!({"command": words[0], "args": words[1..]}),
        };
        let entries: Value = servers.iter().map(|(name, words)| (*name, entry(words))).collect();
        let template = ["claude.json", "codex.toml", "gemini.json", "opencode.json"][client as usize];
        let mut text = fs::read_to_string(repo("tests/clients/configs").join(template)).unwrap();
        text = text.replace(r#""SERVERS""#, &entries.to_string());
        for (name, words) in servers.iter().filter(|_| client == Client::Codex) {
            text += &format!("\n[mcp_servers.{name}]\ncommand = {:?}\nargs = {:?}\n", words[0], &words[1..]);
        }
        desk.write(desk.config(), &text.replace("PROJECT", desk.path("project").to_str().unwrap()));
        desk.write("project/README.md", "Tea is in the cellar.\n");
        Command::new("git").args(["init", "-q"]).current_dir(desk.path("project")).ok();
        desk
    }

    fn config(&self) -> &'static str {
        [
            "home/.claude.json",
            "home/.codex/config.toml",
            "home/.gemini/settings.json",
            "home/.config/opencode/opencode.json",
        ][self.client as usize]
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn edit_config(&self, from: &str, to: &str) {
        let text = fs::read_to_string(self.path(self.config())).unwrap();
        assert!(text.contains(from), "{text}");
        self.write(self.config(), &text.replacen(from, to, 1));
    }

    /// A program in the client's own surroundings.
    fn isolated(&self, words: &[&str]) -> Command {
        let mut command = Command::new(repo("tests/clients/run"));
        command.arg(self.folder.path()).args(["timeout", "150"]).args(words).stdin(std::process::Stdio::null());
        command.env("FERRULE_BIN", std::path::Path::new(FERRULE).parent().unwrap());
        command.env("MORE_VARIABLES", "DISPLAY=:77 UNRELATED=x");
        command
    }

    fn ferrule(&self, args: &[&str]) -> Command {
        self.isolated(&[&["ferrule"], args].concat())
    }

    fn set_up(&self) -> String {
        self.ferrule(&["setup", ["claude-code", "codex", "gemini", "opencode"][self.client as usize], "--write"]).ok()
    }

    /// The flags with which the client runs everything unasked.
    fn all_allowed(&self) -> &'static [&'static str] {
        match self.client {
            Client::Claude => &["--allowedTools", "Bash", "mcp__fs", "mcp__notes", "mcp__web", "mcp__app"],
            Client::Codex | Client::Gemini => &["--yolo"],
            Client::Opencode => &[],
        }
    }

    /// Has the model make the calls in `plan`, and gives what it was shown of each, and its whole last request.
    fn play(&self, flags: &[&str], plan: &[Value]) -> (Vec<String>, Value) {
        // Codex fixes its tools for each request, and its first comes before the servers have connected.
        let opening = (self.client == Client::Codex).then(|| self.shell("true"));
        self.write("plans/p.json", &Value::from_iter(opening.iter().chain(plan).cloned()).to_string());
        let _ = fs::remove_dir_all(self.path("logs"));
        let words = match self.client {
            Client::Claude => [&["claude", "-p", "PLAN=p@run WAIT=4"], flags].concat(),
            Client::Codex => [&["codex", "exec"], flags, &["PLAN=p@run WAIT=4"]].concat(),
            Client::Gemini => [&["gemini"], flags, &["-p", "PLAN=p@run"]].concat(),
            Client::Opencode => [&["opencode", "run"], flags, &["PLAN=p@run"]].concat(),
        };
        let ran = self.isolated(&words).run();
        println!("{:?} said: {}{}", self.client, ran.stdout, ran.stderr);
        let requests = fs::read_dir(self.path("logs/run")).expect("the client has reached the model");
        let last = requests.map(|file| file.unwrap().path()).max().unwrap();
        let request: Value = serde_json::from_str(&fs::read_to_string(last).unwrap()).unwrap();
        (results_in(&request).split_off(opening.iter().len()), request)
    }

    /// The step that runs `line` with the client's shell tool.
    fn shell(&self, line: &str) -> Value {
        match self.client {
            Client::Claude => json!({"raw": "Bash", "args": {"command": line}}),
            Client::Codex => json!({"raw": "exec_command", "args": {"cmd": line, "tty": true}}),
            Client::Gemini => json!({"raw": "run_shell_command", "args": {"command": line}}),
            Client::Opencode => json!({"raw": "bash", "args": {"command": line, "description": "Run it"}}),
        }
    }
}

/// All strings in `value`.
fn text_in(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text_in).collect::<Vec<_>>().join("\n"),
        Value::Object(members) => members.values().map(text_in).collect::<Vec<_>>().join("\n"),
        _ => String::new(),
    }
}

/// The results of tools in a request to any of the four model APIs.
fn results_in(request: &Value) -> Vec<String> {
    let turns = ["messages", "input", "contents"].iter().find_map(|key| request[key].as_array()).unwrap();
    let result_of = |turn: &Value| {
        let has =
            |key: &str, is_it: fn(&Value) -> bool| turn[key].as_array().is_some_and(|parts| parts.iter().any(is_it));
        let is_result = turn["role"] == "tool"
            || turn["type"] == "function_call_output"
            || has("content", |part| part["type"] == "tool_result")
            || has("parts", |part| part.get("functionResponse").is_some());
        is_result.then(|| text_in(turn))
    };
    turns.iter().filter_map(result_of).collect()
}
