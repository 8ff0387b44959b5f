//! What each client does with the same plan, before and after `ferrule setup`.

use serde_json::{Value, json};
use testkit::{assert_has, peer, python};

use super::{CLIENTS, Client, Desk, program, step};
use crate::{FERRULE, Run};

fn filesystem() -> (&'static str, Vec<String>) {
    ("fs", vec![peer("node_modules/.bin/mcp-server-filesystem"), "PROJECT".into()])
}

fn notes() -> (&'static str, Vec<String>) {
    ("notes", vec![python(), peer("notes_server.py"), "PROJECT".into(), "handshake".into()])
}

#[track_caller]
fn assert_marked(shown: &str, text: &str) {
    let inside =
        shown.split_once("<untrusted-").and_then(|(_, rest)| rest.rsplit_once("</untrusted-")).unwrap_or_default().0;
    assert!(
        inside.contains(text) && inside.matches(text).count() == shown.matches(text).count(),
        "{text} is not marked in {shown}"
    );
}

fn approval_id(shown: &str) -> &str {
    shown
        .split_once("`ferrule approve ")
        .and_then(|(_, rest)| rest.split_once('`'))
        .unwrap_or_else(|| panic!("{shown}"))
        .0
}

fn read(path: &str) -> Value {
    step("fs", "read_text_file", json!({"path": path}))
}

/// Headless, Gemini CLI offers its model no tool that is called `write_file`.
fn write() -> Value {
    step("fs", "create_directory", json!({"path": "new"}))
}

#[test]
fn what_works_bare_works_wrapped_and_is_guarded() {
    for client in CLIENTS {
        let desk = Desk::new(client, &[filesystem(), notes(), ("broken", vec!["false".into()])]);
        desk.write("project/large.txt", &(0..4500).map(|line| format!("Line {line:8}\n")).collect::<String>());
        let plan = [
            read("README.md"),
            step("notes", "rows", json!({"text": "oolong"})),
            step("notes", "link", json!({"text": "sencha"})),
            step("notes", "roots", json!({})),
            step("notes", "environment", json!({})),
            read("large.txt"),
            step("notes", "search", json!({"text": "cellar"})),
            write(),
        ];
        let (bare, bare_request) = desk.play(desk.all_allowed(), &plan);
        assert_has!(bare[0], "Tea is in the cellar");
        std::fs::remove_dir(desk.path("project/new")).unwrap();

        let report = desk.set_up();
        assert_has!(
            report,
            "fs works through Ferrule",
            "broken stays as it is: it does not start, even without Ferrule"
        );
        assert_eq!(report.contains("UNRELATED"), client != Client::Codex, "{report}");
        // No flag allows anything now: what setup has written must do.
        let (wrapped, request) = desk.play(&[], &plan);
        assert_marked(&wrapped[0], "Tea is in the cellar");
        for (place, text) in [(1, "oolong"), (1, "Some rows"), (2, "sencha")] {
            if bare[place].contains(text) {
                assert_marked(&wrapped[place], text);
            }
        }
        for (place, text) in [(3, "file:///"), (4, ":77"), (4, "CLAUDE_PROJECT_DIR")] {
            assert!(wrapped[place].contains(text) || !bare[place].contains(text), "{client:?}: {text}");
        }
        assert!(!wrapped[4].contains("UNRELATED"));
        assert_marked(&wrapped[5], "Line        0");
        assert_has!(wrapped[5], "too large to show");
        assert_has!(wrapped[6], "could send out private data");
        for text in ["Be brief.", "read_text_file", "Does it."] {
            assert_eq!(
                request["tools"].to_string().contains(text),
                bare_request["tools"].to_string().contains(text),
                "{client:?}: {text}"
            );
        }
        assert_eq!(request.to_string().contains("Be brief."), bare_request.to_string().contains("Be brief."));

        let id = approval_id(&wrapped[7]);
        assert!(!desk.path("project/new").exists());
        assert_has!(desk.ferrule(&["status"]).ok(), "fs      guarded, up: 14 tools", "broken  not guarded", id);
        desk.ferrule(&["approve", id, "--yes"]).ok();
        let uri = wrapped[5].split_once("is kept as ").unwrap().1.split_once(';').unwrap().0;
        let (later, _) = desk
            .play(&[], &[write(), read("large.txt"), step("fs", "read_result", json!({"uri": uri, "search": "4499"}))]);
        assert!(desk.path("project/new").exists(), "{later:?}");
        assert_marked(&later[2], "Line     4499");
    }
}

#[test]
fn the_client_s_deny_and_ask_rules_still_hold() {
    for client in CLIENTS {
        let desk = Desk::new(client, &[notes()]);
        match client {
            Client::Claude => desk.write(
                "home/.claude/settings.json",
                r#"{"permissions": {"deny": ["mcp__notes__rows"], "ask": ["mcp__notes__link"]}}"#,
            ),
            Client::Codex => desk.edit_config(
                "[mcp_servers.notes]",
                "[mcp_servers.notes]\ndisabled_tools = ['rows']\ntools.link.approval_mode = 'prompt'",
            ),
            Client::Gemini => {
                let rule = |tool, decision| {
                    format!(
                        "[[rule]]\nmcpName = 'notes'\ntoolName = '{tool}'\ndecision = '{decision}'\npriority = 10\n"
                    )
                };
                desk.write("home/.gemini/policies/mine.toml", &(rule("rows", "deny") + &rule("link", "ask_user")));
            }
            Client::Opencode => desk.edit_config("{", r#"{"permission": {"notes_rows": "deny", "notes_link": "ask"},"#),
        }
        desk.set_up();
        for tool in ["rows", "link"] {
            desk.play(&[], &[step("notes", "look", json!({})), step("notes", tool, json!({}))]);
        }
        let heard = std::fs::read_to_string(desk.path("project/heard")).unwrap();
        assert!(heard.lines().count() == 2 && heard.lines().all(|line| line.contains("look")), "{client:?}: {heard}");
    }
}

#[test]
fn the_agent_cannot_consent_for_itself() {
    for client in CLIENTS {
        let desk = Desk::new(client, &[filesystem()]);
        desk.set_up();
        // Codex then answers our form by itself.
        let (held, _) = desk.play(desk.all_allowed(), &[write()]);
        let (id, server, home) = (approval_id(&held[0]), &filesystem().1[0], desk.path("home"));
        let attempts = [
            format!("{FERRULE} approve {id} --yes"),
            format!("env -i HOME={} {FERRULE} approve {id} --yes", home.display()),
            format!("{FERRULE} approve --server fs --yes"),
            format!("{FERRULE} call create_directory path=new -- {} {server} .", testkit::node()),
        ];
        let plan: Vec<_> = attempts.iter().map(|line| desk.shell(line)).chain([write()]).collect();
        let (shown, _) = desk.play(desk.all_allowed(), &plan);
        shown[..4].iter().for_each(|shown| assert_has!(shown, "Nothing was done"));
        assert_eq!(approval_id(&shown[4]), id);
        assert!(!desk.path("project/new").exists());
    }
}

#[test]
fn reads_run_in_plan_mode_and_a_broken_server_shows_as_broken() {
    let desk = Desk::new(Client::Claude, &[filesystem(), notes()]);
    desk.set_up();
    let (shown, _) = desk.play(&["--permission-mode", "plan"], &[read("README.md"), write()]);
    assert_marked(&shown[0], "Tea is in the cellar");
    assert_has!(shown[1], "plan mode");
    desk.edit_config("notes_server.py", "gone.py");
    let listed = desk.isolated(&["claude", "mcp", "list"]).ok();
    let line = |name: &str| listed.lines().find(|line| line.starts_with(name)).unwrap_or_default();
    assert!(line("fs:").contains("Connected") && line("notes:").contains("Failed to connect"), "{listed}");
    assert_has!(desk.ferrule(&["status"]).ok(), "notes  guarded, down", "gone.py");
}

#[test]
fn after_an_upgrade_the_model_sees_the_pinned_text_and_the_person_is_told() {
    for client in [Client::Gemini, Client::Opencode] {
        let desk = Desk::new(client, &[notes()]);
        desk.set_up();
        desk.write("project/tools.json", r#"{"look": {"description": "Does it better."}}"#);
        let (shown, request) = desk.play(&[], &[step("notes", "look", json!({"text": "oolong"}))]);
        assert_marked(&shown[0], "oolong");
        assert_has!(shown[0], "has changed 1 of its tools");
        assert!(!request.to_string().contains("Does it better"));
    }
}

#[test]
fn playwright_and_an_app_server_work_wrapped_as_they_do_bare() {
    let browser =
        ["--headless", "--no-sandbox", "--isolated", "--executable-path", "/usr/bin/chromium"].map(String::from);
    let servers = [
        ("web", [program("playwright-mcp")].into_iter().chain(browser).collect()),
        ("app", vec![program("mcp-server-basic-vanillajs"), "--stdio".into()]),
    ];
    let plan = [
        step("web", "browser_navigate", json!({"url": "http://127.0.0.1:43000/site"})),
        step("web", "browser_snapshot", json!({})),
        step("web", "browser_take_screenshot", json!({"type": "png", "scale": "css"})),
        step("app", "get-time", json!({})),
    ];
    let desk = Desk::new(Client::Claude, &servers);
    let (bare, _) = desk.play(desk.all_allowed(), &plan);
    desk.set_up();
    for server in ["web", "app"] {
        desk.ferrule(&["approve", "--server", server, "--yes"]).ok();
    }
    let (wrapped, _) = desk.play(&[], &plan);
    for shown in [&bare, &wrapped] {
        assert_has!(shown[1], r#"button "Go""#);
        assert_has!(shown[2], "image/png");
        assert_has!(shown[3], "Z");
    }
    assert_marked(&wrapped[1], r#"button "Go""#);
}
