//! `ferrule setup --join`

use std::fs;

use serde_json::{Value, json};
use testkit::{assert_has, example, repo};

use super::User;
use crate::{FERRULE, Run};

#[test]
fn each_client_is_joined_twice_and_left_as_it_was() {
    let echo = example("echo");
    let json = |key: &str| {
        format!(
            "// Mine\n{{\n\t\"theme\": 1.10, // dark\n\t\"{key}\": {{ // all\n\t\t// the first\n\t\t\"one\": {{ /* inside */ \"command\": {echo:?}, \
             \"env\": {{\"KEY\": \"hunter2-secret\"}} }},\n\t\t\"two\": {{\"command\": {echo:?}}} // the last\n\t}}\n}}\n"
        )
    };
    let toml = format!(
        "# Mine\ntheme = 1.10 # dark\n\n# the first\n[mcp_servers.one] # inside\ncommand = {echo:?}\n\n[mcp_servers.one.env]\nKEY = 'hunter2-secret'\n\n\
         [other]\n\n[mcp_servers.two]\ncommand = {echo:?}\n# the last\n"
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
        ("vscode", ".config/Code/User/mcp.json", json("servers")),
        ("codex", ".codex/config.toml", toml.replace('\n', "\r\n")),
    ] {
        let user = User::new();
        user.write(file, &text);
        assert_has!(
            user.ferrule(&["setup", client, "--join", "--db", "shop.db"]).ok(),
            FERRULE,
            user.path("project/shop.db").display()
        );
        assert_eq!(user.read(file), text);

        let report = user.ferrule(&["setup", client, "--join", "--db", "shop.db", "--write"]).ok();
        assert_has!(report, "- one moves behind", "+ ", "ferrule approve --server NAME --config");
        let backup = report.split_once("as it was is in ").unwrap().1.split_once(".\n").unwrap().0;
        let written = user.read(file);
        assert_eq!(fs::read_to_string(backup).unwrap(), text);
        assert_has!(written, "Mine", "1.10", "dark", "the first", "the last");
        assert!(!format!("{report}{written}").contains("hunter2") && written.contains('\r') == text.contains('\r'));
        assert_eq!(user.servers(file).as_object().unwrap().len(), 1, "{written}");
        assert_has!(user.tools(file), "one__echo", "two__echo", "list_tables");

        for again in [&["--db", "shop.db", "--write"][..], &["--write"]] {
            assert_has!(user.ferrule(&["setup", client, "--join"]).args(again).ok(), "is set up already");
        }
        user.ferrule(&["setup", client, "--undo"]).ok();
        assert_eq!(user.read(file), text);
        assert_has!(user.ferrule(&["setup", client, "--undo"]).ok(), "nothing to undo");

        // What was edited in the meantime stays.
        let servers = user.servers(file);
        user.ferrule(&["setup", client, "--join", "--write"]).ok();
        user.write(file, &user.read(file).replace("1.10", "2.20"));
        user.ferrule(&["setup", client, "--undo"]).ok();
        assert_has!(user.read(file), "2.20", "inside", "the first", "the last");
        assert_eq!(user.servers(file), servers);
    }
}

#[test]
fn strict_json_stays_strict_and_a_server_that_came_later_is_moved_too() {
    let (user, server) = (User::new(), json!({"command": example("echo")}));
    let fenced = json!({"command": "x", "sandboxEnabled": true});
    for servers in
        [json!({}), json!({"a": server, "fenced": fenced}), json!({"fenced": fenced, "a": server, "b": server})]
    {
        for text in [
            json!({"mcpServers": servers}).to_string(),
            format!("{:#}", json!({"x": [], "mcpServers": servers, "y": 1})),
        ] {
            user.write(".cursor/mcp.json", &text);
            user.ferrule(&["setup", "cursor", "--join", "--basics", "--write"]).ok();
            let mut root: Value = serde_json::from_str(&user.read(".cursor/mcp.json")).unwrap();
            assert_eq!(root["mcpServers"]["fenced"], servers["fenced"]);
            root["mcpServers"]["late"] = server.clone();
            user.write(".cursor/mcp.json", &root.to_string());
            user.ferrule(&["setup", "cursor", "--join", "--write"]).ok();
            assert_has!(user.tools(".cursor/mcp.json"), "calculator", "late__echo");
            user.ferrule(&["setup", "cursor", "--undo"]).ok();
            let mut root: Value = serde_json::from_str(&user.read(".cursor/mcp.json")).unwrap();
            root["mcpServers"].as_object_mut().unwrap().remove("late").unwrap();
            assert_eq!(root["mcpServers"], servers);
        }
    }
}

#[test]
fn the_entry_passes_on_what_only_the_client_has() {
    let user = User::new();
    let sample = |name: &str| fs::read_to_string(repo("tests/cases/configs").join(name)).unwrap();
    user.write(".config/Code/User/mcp.json", &sample("vscode.mcp.json"));
    let report = user.ferrule(&["setup", "vscode", "--join", "--write", "--db", "postgres://app:hunter2@db/shop"]).ok();
    assert!(report.contains("fenced stays: it has a sandbox") && !report.contains("hunter2"), "{report}");
    let entry = &user.servers(".config/Code/User/mcp.json")["ferrule"];
    assert_eq!(
        entry["env"],
        json!({"FERRULE_DB": "postgres://app:hunter2@db/shop", "FERRULE_INPUT_TEAM_KEY": "${input:team-key}"})
    );
    assert_has!(entry["args"], r#""--workspace","${workspaceFolder}""#);

    user.write(".codex/config.toml", &sample("codex.config.toml"));
    user.ferrule(&["setup", "codex", "--join", "--write"]).ok();
    assert_eq!(user.servers(".codex/config.toml")["ferrule"]["env_vars"], json!(["SAMPLE_REGION", "SAMPLE_TOKEN"]));

    let slow = "[mcp_servers.slow]\ncommand = 'x'\ntool_timeout_sec = 3000\nrequired = true\n";
    user.write(".codex/config.toml", &(user.read(".codex/config.toml") + slow));
    user.ferrule(&["setup", "codex", "--join", "--write"]).ok();
    assert_has!(user.read(".codex/config.toml"), "tool_timeout_sec = 3000", "required = true");
    user.write(".codex/config.toml", "\ncommand = npx");
    assert_has!(user.ferrule(&["setup", "codex", "--join", "--write"]).fails(2), "line 2");

    user.ferrule(&["setup", "cursor", "--join", "--basics", "--write"]).ok();
    user.ferrule(&["setup", "cursor", "--undo"]).ok();
    assert!(!user.path(".cursor/mcp.json").exists(), "a file that we made goes again");
    for (text, why) in [
        ("{ broken", "is left as it is"),
        ("[]", "not a JSON object"),
        (r#"{"mcpServers": {"ferrule": {"command": "x"}}}"#, "rename it"),
    ] {
        user.write(".cursor/mcp.json", text);
        assert_has!(user.ferrule(&["setup", "cursor", "--join", "--basics", "--write"]).fails(2), why);
        assert_eq!(user.read(".cursor/mcp.json"), text);
    }
}

#[test]
fn a_secret_is_not_shown_and_not_written_to_a_project_s_config() {
    let user = User::new();
    user.write("project/.mcp.json", "{}");
    let sources: [&[&str]; 7] = [
        &["--db", "postgres://app:hunter2#?/@db/shop"],
        &["--db", "postgres://app:hunter2@/shop?host=/run/postgresql"],
        &["--db", "postgres://app:hunter2@db/shop"],
        &["--db", "a=mysql://app:hunter2@db/a", "--db", "shop.db"],
        &["--url", "https://example.com/mcp", "--header", "Authorization: Bearer hunter2"],
        &["--env", r#"KEY=hunter2"\"#, "--", "server"],
        &["--", "server", "--token", "hunter2"],
    ];
    for source in sources {
        assert_has!(
            user.ferrule(&["setup", "claude-code", "--join", "--write"]).args(source).fails(2),
            "often committed",
            "--user"
        );
        let report = user.ferrule(&["setup", "claude-code", "--join", "--write", "--user"]).args(source).ok();
        assert!(report.contains("[redacted]") && !report.contains("hunter2"), "{report}");
        assert_has!(user.read(".claude.json"), "hunter2");
    }
    assert_eq!(user.read("project/.mcp.json"), "{}");
    user.ferrule(&["setup", "claude-code", "--join", "--write", "--db", "postgres://app:${PASSWORD}@db/shop"]).ok();
}

#[test]
fn a_second_run_changes_only_what_it_names() {
    let user = User::new();
    let projects = json!({"/a": {"mcpServers": {"local": {"command": "x"}}, "disabledMcpServers": ["off"]}});
    let servers = json!({"on": {"command": "x"}, "off": {"command": "x"}});
    user.write(".claude.json", &json!({"mcpServers": servers, "projects": projects}).to_string());
    let setup = |args: &str| user.ferrule(&["setup", "claude-code", "--join", "--write"]).args(args.split(' ')).ok();
    assert_has!(setup("--timeout 60 --deny a -- server --workspace own"), "- on moves", "off stays", "local stays");
    setup("--timeout 30 --deny b --store postgres://db/state");
    let entry = || user.servers(".claude.json")["ferrule"].clone();
    assert_has!(
        entry()["args"],
        r#""--deny","a","--deny","b","--timeout","30","--w"#,
        r#""--","server","--workspace","own"]"#
    );
    assert_eq!(entry()["env"], json!({"FERRULE_STORE": "postgres://db/state"}));

    assert_has!(setup("--db mine=sqlite:shop.db"), r#"-     "server","#);
    let database = format!("mine={}", user.path("project/shop.db").display());
    assert_has!(entry()["args"], format!(r#""--db",{database:?},"--deny","a","--deny","b","--timeout","30","#));
    assert!(!entry().to_string().contains("own") && entry()["env"]["FERRULE_STORE"].is_string());
    assert_has!(
        user.ferrule(&["setup", "claude-code", "--join", "--write", "--db", "shpo.db"]).fails(2),
        "shpo.db",
        "Nothing was changed"
    );
}

#[test]
fn the_way_back_survives_a_second_run_and_a_renamed_project() {
    let user = User::new();
    let own = json!({"command": "ferrule", "args": ["serve", "--config", "ferrule.toml"]});
    let text = json!({"mcpServers": {"ferrule": own, "a": {"command": "x"}, "declined": {"command": "x"}}}).to_string();
    user.write("project/.mcp.json", &text);
    user.write("project/.claude/settings.local.json", r#"{"disabledMcpjsonServers": ["declined"]}"#);
    let setup = |args: &str| {
        let mut command = user.ferrule(&["setup", "claude-code", "--join"]);
        command.args(args.split(' '));
        command
    };
    assert_has!(setup("--write").ok(), "- a moves", "declined stays");
    assert_has!(setup("--write --db shop.db --db ./shop.db").fails(2), "--db NAME=URL", "Nothing was changed");
    setup("--write --db shop.db").ok();
    assert_has!(setup("--write").env("FERRULE_DB", "shop.db").ok(), "set up already");
    assert_has!(user.read("project/.mcp.json"), "ferrule.toml", "shop.db", "servers.json");
    fs::rename(user.path("project"), user.path("renamed")).unwrap();
    setup("--undo").current_dir(user.path("renamed")).ok();
    assert_eq!(user.read("renamed/.mcp.json"), text);
}

#[test]
fn a_program_may_fill_in_its_own_arguments() {
    let user = User::new();
    let script = r#"test "$0" = 'Key:$''{OWN_KEY}' && exec "$1""#;
    let server =
        json!({"command": "sh", "args": ["-c", script, "Key:${OWN_KEY}", example("echo")], "env": {"OWN_KEY": "k"}});
    user.write("project/.mcp.json", &json!({"mcpServers": {"remote": server}}).to_string());
    assert_has!(user.ferrule(&["tools", "--config", ".mcp.json"]).ok(), "remote__echo");
}
