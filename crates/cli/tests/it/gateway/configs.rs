//! Config files as users save them. What each sample must load as is tested beside the loader.

use serde_json::json;
use testkit::{Daemon, assert_has, example, peer, python};

use super::Office;
use crate::Run;

#[test]
fn a_bom_crlf_utf16_and_letter_case_change_nothing() {
    let office = Office::new("");
    let entry = json!({"Command": python(), "ARGS": [peer("office_server.py"), "."], "envfile": "vars.env"});
    let json = format!("{{\n// mine\n\"MCPServers\": {{\"office\": {entry},}}\n}}\n");
    let vars = "# note\nexport A = 'x $y' # why\nB=\"1\\n2\"\nC=plain # why\n";
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |text: &str| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for way in 0..3 {
        for (name, text) in
            [("mcp.json", &*json), ("vars.env", vars), ("ferrule.toml", "# mine\nimport = ['mcp.json']\n")]
        {
            office.write(name, &[text.into(), windows(text).into(), wide(text)][way]);
        }
        let environment = office.ferrule(&["call", "--config", "ferrule.toml", "office__environment"]).ok();
        assert_has!(environment, r#""A": "x $y""#, r#""B": "1\n2""#, r#""C": "plain""#);
    }
}

#[test]
fn mistakes_are_named_with_their_line_and_without_secrets() {
    let office = Office::new("");
    for (name, text, wanted) in [
        ("ferrule.toml", "\n[servers.a]\ncommand = 'x'\nprivat = true", "line 4: unknown field `privat`"),
        ("ferrule.toml", "[servers.a]\nenv = 'hunter2'", "line 2: invalid type: string, expected a map"),
        ("ferrule.toml", "timeout = -1", "line 1: give a number of seconds"),
        ("ferrule.toml", "[servers.gti]\nprivate = true", "no imported server has that name"),
        ("ferrule.toml", "import = ['gone.json']", "gone.json"),
        ("mcp.json", "{\n\"mcpServers\": {\"a\": \"hunter2}}", "line 2"),
        ("ferrule.toml", "\n", "is empty"),
        ("mcp.json", "{}", "lists no MCP servers"),
        ("mcp.json", &"[".repeat(100_000), "not valid JSON"),
    ] {
        office.write(name, text);
        let error = office.ferrule(&["serve", "--config", name]).fails(2);
        assert_has!(error, name, wanted);
        assert!(!error.contains("hunter2"));
    }
}

#[test]
fn a_sandbox_or_a_helper_command_needs_the_user_s_word() {
    let (office, remote) = (
        Office::new(""),
        Daemon::start(std::process::Command::new(example("echo")).args(["--http", "127.0.0.1:{port}"])),
    );
    let servers = json!({
        "fenced": {"command": example("echo"), "sandboxEnabled": true},
        "helped": {"url": remote.url(), "headersHelper": r#"touch helped; echo '{"X-Key": "k"}'"#},
    });
    office.write("mcp.json", json!({"servers": servers}).to_string());
    assert_has!(
        office.ferrule(&["doctor", "--config", "mcp.json"]).run().stdout,
        "`unsandboxed = true`",
        "`run_helpers = true`"
    );
    assert!(!office.path("helped").exists());
    office.configure("import = ['mcp.json']\nservers.fenced.unsandboxed = true\nservers.helped.run_helpers = true");
    assert_has!(office.ferrule(&["tools", "--config", "ferrule.toml"]).ok(), "fenced__echo", "helped__echo");
    assert!(office.path("helped").exists());
}

#[test]
fn a_server_that_its_client_has_switched_off_stays_off() {
    let (office, echo) = (Office::new(""), json!({"command": example("echo")}));
    let config =
        json!({"mcpServers": {"a": echo, "b": echo, "c": echo}, "mcp": {"allowed": ["a", "b"], "excluded": ["b"]}});
    office.write("settings.json", config.to_string());
    let tools = office.ferrule(&["tools", "--config", "settings.json"]).ok();
    assert_eq!(["a__", "b__", "c__"].map(|prefix| tools.contains(prefix)), [true, false, false]);
}
