//! `ferrule doctor`

use std::process::Command;

use serde_json::json;
use testkit::{Daemon, assert_has, example, free_port, python};

use super::User;
use crate::Run;

#[test]
fn doctor_checks_everything_and_says_how_to_mend_each_failure() {
    let user = User::new();
    assert_has!(user.ferrule(&["doctor"]).ok(), "Store", "ferrule model pull", "not set up", "No source was checked");
    let servers = json!({"fine": {"command": example("echo")}, "gone": {"command": "no-such-program"}, "unset": {"command": "${NOT_SET}"}});
    user.write("project/.mcp.json", &json!({"mcpServers": servers}).to_string());
    user.write("taken", "");
    let closed = format!("http://127.0.0.1:{}/v1", free_port());
    let mut doctor = user.ferrule(&[
        "doctor",
        "--config",
        ".mcp.json",
        "--db",
        "shop.db",
        "--db",
        "no.db",
        "--files",
        "nowhere",
        "--base-url",
        &closed,
    ]);
    let ran = doctor.env("FERRULE_HOME", user.path("taken")).run();
    assert_has!(
        ran.stdout,
        "3 tables",
        "no.db",
        "Server fine\nok: 1 tools",
        "install it",
        "NOT_SET is not set",
        "set FERRULE_HOME",
        "Check --base-url"
    );
    assert_eq!((ran.code, ran.stderr.trim()), (4, "ferrule: 6 of 9 checks failed"), "{}", ran.stdout);

    let twice = user.ferrule(&["doctor", "--db", "shop.db", "--db", "./shop.db", "--store", "nonsense"]).run();
    assert_has!(twice.stdout, "--db NAME=URL", "Store\nfailed: --store", "3 tables");

    user.write(
        "project/ferrule.toml",
        "auth.tokens.bob = '0123456789abcdef'\naccess = [{subjects = ['bbo'], databases = ['shpo']}]",
    );
    let misspelt = user.ferrule(&["doctor", "--db", "shop.db", "--config", "ferrule.toml"]).ok();
    assert_has!(misspelt, r#""bbo" fits none"#, r#""shpo" fits none"#, "see the warnings");
    user.write(
        "project/.mcp.json",
        r#"{"mcpServers": {"a": {"command": "sh", "cwd": "gone"}, "b": {"command": "npx -y b"}}}"#,
    );
    assert_has!(user.ferrule(&["doctor", "--config", ".mcp.json"]).run().stdout, "gone does not exist", "under `args`");

    user.write("project/v1/models", r#"{"data": [{"id": "qwen3:latest"}, {"id": "llama"}]}"#);
    let lister = Daemon::start(
        Command::new(python())
            .args(["-m", "http.server", "-b", "127.0.0.1", "{port}"])
            .current_dir(user.path("project")),
    );
    let doctor = |model| {
        user.ferrule(&["doctor", "--base-url", &lister.url().replace("/mcp", "/v1"), "--model", model]).run().stdout
    };
    assert_has!(doctor("qwen3"), "ok: qwen3");
    assert_has!(doctor("qwen"), "no model qwen", "such as qwen3:latest");
}
