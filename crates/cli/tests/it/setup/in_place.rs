//! `ferrule setup` without `--join`, and `ferrule status`.

use serde_json::{Value, json};
use testkit::{Daemon, assert_has, example, repo};

use super::User;
use crate::{FERRULE, Run};

#[test]
fn each_client_s_servers_are_wrapped_in_place_and_put_back() {
    let echo = example("echo");
    let json = |key: &str| {
        format!(
            "// Mine\n{{\n\t\"theme\": 1.10,\n\t\"{key}\": {{\n\t\t\"one\": {{ /* inside */ \"command\": {echo:?}, \"env\": {{\"KEY\": \"hunter2\"}} }}\n\t}}\n}}\n"
        )
    };
    let opencode = format!(
        "// Mine\n{{\"theme\": 1.10, \"mcp\": {{\"one\": {{ /* inside */ \"type\": \"local\", \"command\": [{echo:?}], \"environment\": {{\"KEY\": \"hunter2\"}}}}}}}}"
    );
    let toml = format!(
        "# Mine\ntheme = 1.10\n\n[mcp_servers.one] # inside\ncommand = {echo:?}\n\n[mcp_servers.one.env]\nKEY = 'hunter2'\n"
    );
    for (client, file, text) in [
        (
            "claude-desktop",
            ".config/Claude/claude_desktop_config.json",
            format!("\u{feff}{}", json("mcpServers").replace('\n', "\r\n")),
        ),
        ("claude-code", ".claude.json", json("mcpServers")),
        ("claude-code", "project/.mcp.json", json("mcpServers")),
        ("cursor", ".cursor/mcp.json", json("mcpServers")),
        ("vscode", "project/.vscode/mcp.json", json("servers")),
        ("codex", ".codex/config.toml", toml.replace('\n', "\r\n")),
        ("codex", "project/.codex/config.toml", toml),
        ("gemini", ".gemini/settings.json", json("mcpServers")),
        ("opencode", "project/opencode.jsonc", opencode),
    ] {
        let user = User::new();
        user.write(file, &text);
        let servers = user.servers(file);
        assert_has!(user.ferrule(&["setup", client]).ok(), "one will be guarded", "Nothing was changed");
        assert_eq!(user.read(file), text);

        let report = user.ferrule(&["setup", client, "--write"]).ok();
        assert_has!(report, "one works through Ferrule, with 1 tool", "ferrule wrap one --env KEY -- ");
        let written = user.read(file);
        assert_has!(written, "Mine", "1.10", "inside");
        assert!(!report.contains("hunter2") && written.contains('\r') == text.contains('\r'));
        assert_eq!(written.contains(FERRULE), !file.starts_with("project"), "{written}");
        assert_has!(user.ferrule(&["status"]).ok(), client, "one  guarded, up: 1 tool");
        assert_has!(user.ferrule(&["setup", client, "--write"]).ok(), "set up already");
        user.ferrule(&["setup", client, "--undo"]).ok();
        assert_eq!(user.read(file), text);
        assert_has!(user.ferrule(&["setup", client, "--undo"]).ok(), "nothing to undo");

        // What was edited in the meantime stays.
        user.ferrule(&["setup", client, "--write"]).ok();
        user.write(file, &user.read(file).replace("1.10", "2.20"));
        user.ferrule(&["setup", client, "--undo"]).ok();
        assert_has!(user.read(file), "2.20", "inside");
        assert_eq!(user.servers(file), servers);
    }
}

#[test]
fn all_scopes_are_guarded_and_only_guarded_servers_pass_unasked() {
    let (user, echo) = (User::new(), json!({"command": example("echo")}));
    let project = user.path("project").canonicalize().unwrap().display().to_string();
    let needy = json!({"command": "sh", "args": ["-c", "printenv | grep -q ^SHOP_ && exec \"$0\"", example("echo")]});
    let local = json!({"mcpServers": {"local": echo, "twin": {"command": "false"}}});
    user.write(
        ".claude.json",
        &json!({"mcpServers": {"mine": echo, "twin": echo, "needy": needy}, "projects": {&project: local}}).to_string(),
    );
    user.write("project/.mcp.json", &json!({"mcpServers": {"shared": echo}}).to_string());
    let own_rules =
        r#"{"permissions": {"allow": ["Bash(ls)"], "deny": ["mcp__mine__drop"], "ask": ["mcp__mine__echo"]}}"#;
    user.write(".claude/settings.json", own_rules);

    let report = user.ferrule(&["setup", "claude-code", "--write", "--db", "shop.db"]).env("SHOP_KEY", "k").ok();
    assert_has!(
        report,
        "needy stays as it is: it starts only without Ferrule",
        "no longer get these variables",
        "SHOP_KEY"
    );
    let permissions = |file| serde_json::from_str::<Value>(&user.read(file)).unwrap()["permissions"].take();
    let wanted = json!({"allow": ["Bash(ls)", "mcp__mine"], "deny": ["mcp__mine__drop"], "ask": ["mcp__mine__echo"]});
    assert_eq!(permissions(".claude/settings.json"), wanted);
    assert_eq!(
        permissions("project/.claude/settings.local.json")["allow"],
        json!(["mcp__local", "mcp__ferrule-project", "mcp__shared"])
    );
    assert!(!user.read("project/.mcp.json").contains(user.0.path().to_str().unwrap()));

    user.ferrule(&["setup", "claude-code", "--undo"]).ok();
    assert_eq!(user.read(".claude/settings.json"), own_rules);
    assert!(
        !user.path("project/.claude/settings.local.json").exists() && !user.read(".claude.json").contains("ferrule")
    );
    user.ferrule(&["setup", "claude-code", "--write", "--keep-prompts"]).ok();
    assert_eq!(user.read(".claude/settings.json"), own_rules);
}

#[test]
fn a_moved_project_loses_its_rule_with_its_guard() {
    let user = User::new();
    user.write("project/.mcp.json", &json!({"mcpServers": {"a": {"command": example("echo")}}}).to_string());
    assert_has!(
        user.ferrule(&["setup", "claude-code", "--write"]).env("PATH", "/usr/bin").ok(),
        "a stays",
        "not on the PATH"
    );
    user.ferrule(&["setup", "claude-code", "--write"]).ok();
    std::fs::rename(user.path("project"), user.path("renamed")).unwrap();
    user.ferrule(&["setup", "claude-code", "--undo"]).current_dir(user.path("renamed")).ok();
    assert!(
        !user.read("renamed/.mcp.json").contains("wrap")
            && !user.read("renamed/.claude/settings.local.json").contains("mcp__a")
    );
}

#[test]
fn an_earlier_join_is_converted() {
    let (user, servers) = (User::new(), json!({"a": {"command": example("echo")}}));
    user.write(".cursor/mcp.json", &json!({"mcpServers": servers}).to_string());
    user.ferrule(&["setup", "cursor", "--join", "--write", "--basics"]).ok();
    assert_has!(user.ferrule(&["status"]).ok(), "ferrule  guarded, up");
    assert_has!(user.ferrule(&["setup", "cursor", "--write"]).ok(), "a comes back", "a works through Ferrule");
    let now = user.servers(".cursor/mcp.json");
    assert_eq!((&now["ferrule"]["args"], &now["a"]["args"][0]), (&json!(["serve", "--basics"]), &json!("wrap")));
    user.ferrule(&["setup", "cursor", "--undo"]).ok();
    assert_eq!(user.servers(".cursor/mcp.json")["a"], servers["a"]);
}

#[test]
fn a_shared_config_gets_a_source_without_a_private_path() {
    let user = User::new();
    user.write("project/.cursor/mcp.json", "{}");
    user.ferrule(&["setup", "cursor", "--write", "--db", "shop.db"]).ok();
    let wanted = json!({"command": "ferrule", "args": ["serve", "--db", "${workspaceFolder}/shop.db"]});
    assert_eq!(user.servers("project/.cursor/mcp.json")["ferrule-project"], wanted);
    assert_has!(
        user.ferrule(&["setup", "cursor", "--write", "--db"]).arg(repo("examples/shop.db")).fails(2),
        "outside the project"
    );
}

#[test]
fn status_and_doctor_say_what_is_unguarded_down_or_in_need_of_a_sign_in() {
    let user = User::new();
    let mut locked = user.ferrule(&["serve", "--basics", "--http", "{port}", "--token-env", "ada=TOKEN"]);
    let daemon = Daemon::start(locked.env("TOKEN", "0123456789abcdef0123"));
    let wrap = |rest: &[&str]| json!({"command": FERRULE, "args": ([&["wrap", "it"], rest].concat())});
    let servers = json!({
        "bare": {"url": daemon.url()},
        "down": wrap(&["--", "no-such-program"]),
        "locked": wrap(&["--url", &daemon.url()]),
        "joined": {"command": FERRULE, "args": ["serve", "--db", "postgres://app@127.0.0.1:1/shop"]},
    });
    user.write(".cursor/mcp.json", &json!({"mcpServers": servers}).to_string());
    user.write("project/.mcp.json", &json!({"mcpServers": {"cloned": wrap(&["--", "touch", "ran"])}}).to_string());
    let status: Value = serde_json::from_str(&user.ferrule(&["status", "--json"]).ok()).unwrap();
    let wanted = json!([
        {"name": "cloned", "client": "claude-code", "state": "unchecked"},
        {"name": "bare", "guarded": false},
        {"name": "down", "guarded": true, "state": "down"},
        {"name": "locked", "state": "needs_sign_in"},
        {"name": "joined", "state": "down"},
    ]);
    assert!(testkit::fits(&wanted, &status["servers"]) && !user.path("project/ran").exists(), "{status}");
    let doctor = user.ferrule(&["doctor"]).run();
    assert_has!(doctor.stdout, "warning: not guarded", "no-such-program", format!("ferrule login {}", daemon.url()));
    assert_eq!(doctor.code, 4);
    assert_has!(user.ferrule(&["setup", "cursor", "--write"]).ok(), "bare stays as it is: it needs a sign-in");
}
