//! The commands for people.

use serde_json::{Value, json};
use testkit::{Wire, assert_has, eventually, example, is_running, modern, node, peer, python};

use crate::{FERRULE, Run, ferrule, isolated};

#[test]
fn the_readme_s_first_command_prints_what_it_says() {
    for name in ["README.md", "README.zh-CN.md"] {
        let readme = std::fs::read_to_string(testkit::repo(name)).unwrap();
        let blocks: Vec<_> =
            readme.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect();
        let command = blocks[0].replace("cargo run -q --release --", FERRULE);
        assert_eq!(isolated("sh").args(["-c", &command]).ok(), blocks[1]);
    }
}

#[test]
fn the_sample_database_matches_its_source() {
    let source = rusqlite::Connection::open_in_memory().unwrap();
    source.execute_batch(&std::fs::read_to_string(testkit::repo("examples/shop.sql")).unwrap()).unwrap();
    source
        .execute("ATTACH ? AS file", [format!("file:{}?mode=ro", testkit::repo("examples/shop.db").display())])
        .unwrap();
    for table in ["customers", "products", "orders"] {
        let differs = format!(
            "SELECT (SELECT count(*) FROM (SELECT * FROM {table} UNION SELECT * FROM file.{table})) - count(*) FROM file.{table}"
        );
        assert_eq!(source.query_one(&differs, [], |row| row.get::<_, i64>(0)).unwrap(), 0);
    }
}

#[test]
fn arguments_are_typed_by_the_schema() {
    let (node, server) = (node(), peer("server.mjs"));
    assert_eq!(ferrule(&["call", "add", "a=2", "b=3.5", "--", &node, &server]).ok(), "5.5\n");
    let echo = |argument| ferrule(&["call", "echo", argument, "--", &example("echo")]);
    assert_eq!(echo("message=007").ok(), "007\n");
    assert_eq!(echo("message={\"a\": \"b=c\"}").ok(), "{\"a\": \"b=c\"}\n");
    assert_has!(echo("message:=7").fails(1), "`message`", "string");
}

#[test]
fn output_is_harmless_and_json_is_exact() {
    let message = "a\u{1b}[2J\u{9b}\rb";
    let args = ["call", "echo", &format!("message={message}")];
    assert_eq!(ferrule(&args).args(["--", &example("echo")]).ok(), "a\\u001b[2J\\u009b\\u000db\n");
    let printed = ferrule(&args).args(["--json", "--", &example("echo")]).ok();
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["content"][0]["text"], message);
}

#[test]
fn exit_codes_tell_failures_apart() {
    assert_has!(ferrule(&["call", "--db", "examples/shop.db", "query", "sql=DELETE FROM orders"]).fails(1), "Refused");
    assert_has!(ferrule(&["call", "--basics", "calculator", "1+1"]).fails(2), "KEY=VALUE");
    assert_has!(ferrule(&["tools"]).fails(2), "Name a source");
    assert_has!(ferrule(&["call", "--basics", "calculater"]).fails(3), "Did you mean calculator?");
    assert_has!(ferrule(&["tools", "--db", "missing.db"]).fails(4), "missing.db");
    assert_has!(ferrule(&["tools", "--", "no-such-program"]).fails(4), "no-such-program", "install it");
    assert_has!(
        ferrule(&["call", "hang", "--timeout", "1", "--", &python(), &peer("awkward_server.py"), "plain"]).fails(5),
        "cancelled"
    );
}

#[test]
fn sources_combine() {
    let (node, everything) = (node(), peer("node_modules/.bin/mcp-server-everything"));
    let run = |args: &[&str]| {
        let mut command = ferrule(args);
        command.args([
            "--basics",
            "--files",
            "examples",
            "--env",
            "NAMED",
            "--env",
            "SET=to-this",
            "--",
            &node,
            &everything,
        ]);
        command.env("FERRULE_DB", "examples/shop.db").env("NAMED", "passed-on").env("UNNAMED", "a-secret").ok()
    };
    assert_has!(run(&["tools"]), "query (read-only)\n", "    sql=<string>", "calculator", "read_file", "get-sum");
    assert_has!(run(&["resources"]), "server://info", "examples/shop.sql", "demo://resource/dynamic/text/{resourceId}");
    assert_has!(run(&["read", "demo://resource/dynamic/text/3"]), "Resource 3");
    assert_has!(run(&["read", "config://app/settings"]), "\"max_rows\":200", "shop.db");
    assert_has!(run(&["prompts", "--json"]), "\"args-prompt\"");
    assert_has!(run(&["prompt", "args-prompt", "city=Oslo"]), "User: ", "Oslo");
    let environment = run(&["call", "get-env"]);
    assert_has!(environment, "passed-on", "to-this");
    assert!(!environment.contains("a-secret"));
}

#[test]
fn a_child_ends_with_us_however_we_end() {
    for signal in ["-TERM", "-INT"] {
        let mut wire = Wire::spawn(&mut ferrule(&[
            "serve",
            "--transparent",
            "--",
            &python(),
            &peer("awkward_server.py"),
            "plain",
        ]));
        let reply = wire.ask(modern(1, "tools/call", json!({"name": "breed"})));
        std::process::Command::new("kill").args([signal, &wire.child.as_ref().unwrap().id().to_string()]).ok();
        eventually("the tree has ended", || {
            !reply["result"]["content"][0]["text"].as_str().unwrap().split(' ').any(is_running)
        });
    }
}
