//! Names, restarts and reloads, and the faults that users have reported against other gateways.

use std::io::{Read, Write};

use serde_json::json;
use testkit::{Daemon, assert_has, eventually, example, is_running, modern};

use super::{Agent, Office, text};
use crate::{FERRULE, Run, unmarked};

fn pid(agent: &mut Agent, server: &str) -> String {
    unmarked(text(&agent.call(&format!("{server}__pid"), json!({})))).to_owned()
}

#[test]
fn every_page_is_listed_under_names_that_fit_and_stay() {
    let alone = Office::new("").serve(&[]).tools();
    let office =
        Office::new(&[Office::server("a b", ""), Office::server("a.b", ""), Office::server("office_", "")].concat());
    let mut agent = office.serve(&[]);
    let names = agent.tools();
    assert_eq!((alone.len(), std::collections::HashSet::<_>::from_iter(&names).len()), (13 + 1, 4 * 13 + 1));
    assert!(alone.iter().all(|name| names.contains(name)));
    assert!(
        names
            .iter()
            .all(|name| name.len() <= 64 && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c)))
    );
    let mut reached = |start: &str| {
        unmarked(text(&agent.call(alone.iter().find(|it| it.starts_with(start)).unwrap(), json!({})))).to_owned()
    };
    assert_eq!([reached("office__a_b_"), reached("office__long")], ["a.b".to_owned(), "long".repeat(20)]);
    assert_eq!(agent.request("vendor/secret", json!({}))["code"], -32601);
}

#[test]
fn a_missing_slow_or_stuck_server_affects_only_itself() {
    let broken =
        "[servers.missing]\ncommand = 'no-such-program'\n[servers.unset]\ncommand = 'true'\nenv.KEY = '${NOT_SET}'\n";
    let office = Office::new(&[broken, &Office::server("stuck", "stuck"), &Office::server("slow", "slow")].concat());
    let mut agent = office.serve(&[]);
    assert_eq!(unmarked(text(&agent.call("office__say", json!({})))), "say");
    assert_has!(text(&agent.call("missing__x", json!({}))), "missing", "no-such-program");
    assert_has!(text(&agent.call("unset__x", json!({}))), "unset", "NOT_SET");
    assert!(agent.has("office__picture"));
}

#[test]
fn images_unknown_fields_and_numbers_pass_intact() {
    let office = Office::new("");
    let mut wire = office.serve(&[]).wire;
    wire.send(modern(1, "tools/call", json!({"name": "office__picture"})));
    assert_has!(
        wire.line().unwrap(),
        r#"{"type":"image","data":"AAAA","mimeType":"image/png","novel":[1.10,12345678901234567890123]}"#
    );
}

#[test]
fn a_full_stderr_pipe_blocks_nothing_and_progress_extends_the_deadline() {
    let office = Office::new("timeout = 1");
    let mut agent =
        Agent::start(office.ferrule(&["serve", "--config", "ferrule.toml"]).stderr(std::process::Stdio::null()));
    assert_eq!(unmarked(text(&agent.call("office__noisy", json!({})))), "noisy");
    assert_eq!(unmarked(text(&agent.call("office__crawl", json!({})))), "crawl");
    assert_has!(text(&agent.call("office__hang", json!({}))), "office", "cancelled");
    let progress =
        agent.wire.ask(modern(2, "tools/call", json!({"name": "office__crawl", "_meta": {"progressToken": "mine"}})));
    assert_eq!(progress["params"]["progressToken"], "mine");
}

#[test]
fn clients_that_all_send_id_1_get_their_own_replies() {
    let office = Office::new("");
    let gateway = Daemon::start(&office.ferrule(&["serve", "--config", "ferrule.toml", "--http", "{port}"]));
    let send = |n: u32| {
        let arguments = json!({"text": format!("for client {n}."), "pause": f64::from(8 - n) / 50.0});
        let body = modern(1, "tools/call", json!({"name": "office__say", "arguments": arguments})).to_string();
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", gateway.port)).unwrap();
        let headers = "Host: localhost\r\nConnection: close\r\nContent-Type: application/json\r\n\
            Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2026-07-28\r\n\
            Mcp-Method: tools/call\r\nMcp-Name: office__say";
        write!(stream, "POST /mcp HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        stream
    };
    for (n, mut stream) in (0..8).map(send).collect::<Vec<_>>().into_iter().enumerate() {
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert_has!(reply, format!("for client {n}."), r#""id":1"#);
    }
}

#[test]
fn a_dead_server_restarts_without_a_retry_and_none_outlives_us() {
    let office = Office::new("");
    let mut agent = office.serve(&["--allow", "*"]);
    let first = pid(&mut agent, "office");
    assert_eq!(agent.call("office__crash", json!({}))["isError"], true);
    let second = pid(&mut agent, "office");
    assert_ne!(first, second);
    assert_eq!(office.runs("crash"), 1);
    drop(agent);
    eventually("the server has ended", || !is_running(&second));
}

#[test]
fn settings_reload_and_a_bad_edit_keeps_the_old_ones() {
    let office = Office::new(&Office::server("old", ""));
    let log = std::fs::File::create(office.path("log")).unwrap();
    let mut agent = Agent::start(office.ferrule(&["serve", "--config", "ferrule.toml"]).stderr(log));
    let (kept, removed) = (pid(&mut agent, "office"), pid(&mut agent, "old"));
    let listen = modern(2, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    assert_eq!(agent.wire.ask(listen)["method"], "notifications/subscriptions/acknowledged");
    office.configure(
        &["basics = true\nrules.deny = ['*say']\n", &Office::server("office", ""), &Office::server("new", "")].concat(),
    );
    assert_eq!(agent.wire.receive()["method"], "notifications/tools/list_changed");
    let tools = agent.tools();
    assert!(agent.has("new__pid") && agent.has("calculator") && !agent.has("old__pid") && !agent.has("office__say"));
    eventually("the removed server has ended", || !is_running(&removed));
    office.configure("[rules]\ndney = []");
    let logged = || std::fs::read_to_string(office.path("log")).unwrap();
    eventually("the mistake is reported", || logged().contains("line 3: unknown field `dney`"));
    office.configure(&(Office::server("office", "") + "env.KEY = '${NOT_SET}'"));
    eventually("the broken entry is reported", || logged().contains("stay in force. office: "));
    assert_eq!((agent.tools(), pid(&mut agent, "office")), (tools, kept));
}

#[test]
fn an_entry_that_starts_us_on_the_same_config_is_not_followed() {
    let office = Office::new("");
    office.write("wrapper.sh", format!("exec {FERRULE} serve --config \"$PWD/mcp.json\""));
    let servers = json!({
        "direct": {"command": FERRULE, "args": ["serve", "--config", "./mcp.json"]},
        "wrapped": {"command": "sh", "args": ["wrapper.sh"]},
        "echo": {"command": example("echo")},
    });
    office.write("mcp.json", json!({"mcpServers": servers}).to_string());
    let ran = office.ferrule(&["tools", "--config", "mcp.json"]).run();
    assert_has!(ran.stderr, "direct is skipped", "starts Ferrule on that same file");
    assert_eq!(ran.stdout.matches("echo__echo").count(), 1);
}

#[test]
fn a_task_s_result_survives_a_restart_and_an_interrupted_one_says_so() {
    let office = Office::new(&format!("[servers.jobs]\ncommand = {:?}", example("conformance_server")));
    let serve = || office.serve(&["--allow", "*"]).with(json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}));
    let mut agent = serve();
    let [done, cut] = [1, 600].map(|seconds| {
        json!({"taskId": agent.call("jobs__slow_compute", json!({"seconds": seconds, "label": "pi"}))["taskId"]})
    });
    eventually("the result is on record", || {
        office.records().iter().any(|it| it["result"].to_string().contains("Computed pi"))
    });
    assert_eq!(agent.request("tasks/get", done.clone())["status"], "completed");
    drop(agent);
    let mut agent = serve();
    assert_eq!(unmarked(text(&agent.request("tasks/get", done)["result"])), "Computed pi");
    assert_has!(agent.request("tasks/get", cut), "failed", "interrupted");
}
