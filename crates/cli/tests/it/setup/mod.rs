//! `ferrule setup`, `status`, `doctor` and `completions`.

mod doctor;
mod in_place;
mod join;

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use testkit::{Wire, assert_has, modern, peer, repo};

use crate::{FERRULE, Run, ferrule};

struct User(tempfile::TempDir);

impl User {
    fn new() -> Self {
        let user = User(tempfile::tempdir().unwrap());
        fs::create_dir(user.path("project")).unwrap();
        fs::copy(repo("examples/shop.db"), user.path("project/shop.db")).unwrap();
        user
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn ferrule(&self, args: &[&str]) -> Command {
        let mut command = ferrule(args);
        command.current_dir(self.path("project")).env("HOME", self.0.path());
        let own_folder = std::path::Path::new(FERRULE).parent().unwrap().display();
        command.env("PATH", format!("{own_folder}:{}", std::env::var("PATH").unwrap()));
        for name in [
            "FERRULE_HOME",
            "XDG_CONFIG_HOME",
            "XDG_DATA_HOME",
            "CODEX_HOME",
            "CLAUDE_CONFIG_DIR",
            "GEMINI_CLI_HOME",
            "OPENCODE_CONFIG",
            "DEEPSEEK_API_KEY",
        ] {
            command.env_remove(name);
        }
        command
    }

    fn servers(&self, name: &str) -> Value {
        let text = self.read(name);
        let root: Value = match name.ends_with(".toml") {
            true => toml::from_str(&text).unwrap(),
            false => {
                jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default()).unwrap()
            }
        };
        ["mcpServers", "servers", "mcp_servers", "mcp"].iter().find_map(|key| root.get(key)).unwrap().clone()
    }

    /// Starts the entry as a client would, from another folder, and lists its tools.
    fn tools(&self, name: &str) -> String {
        let entry = &self.servers(name)[if name.starts_with("project") { "ferrule-project" } else { "ferrule" }];
        let mut command = Command::new(entry["command"].as_str().unwrap());
        command.args(entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()));
        Wire::spawn(command.current_dir("/").env_clear().env("HOME", self.0.path()))
            .ask(modern(1, "tools/list", json!({})))
            .to_string()
    }
}

#[test]
fn bash_completes_a_command() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(ferrule set); COMP_CWORD=1; _ferrule ferrule set ferrule; echo "${COMPREPLY[@]}""#;
    assert_eq!(Command::new("bash").args(["-c", script, FERRULE]).ok(), "setup\n");
}

#[test]
fn the_official_inspector_gets_an_answer() {
    let user = User::new();
    user.ferrule(&["setup", "cursor", "--db", "shop.db", "--write"]).ok();
    let mut inspector = Command::new(testkit::node());
    inspector
        .args([&peer("node_modules/.bin/mcp-inspector"), "--cli", "--server", "ferrule", "--config"])
        .arg(user.path(".cursor/mcp.json"));
    inspector.args(["--method", "tools/call", "--tool-name", "query", "--tool-arg", "sql=SELECT name FROM customers"]);
    assert_has!(inspector.env("HOME", user.0.path()).ok(), "Harbour Café");
}
