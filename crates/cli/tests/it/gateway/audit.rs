//! The audit record.

use std::{collections::HashSet, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use testkit::{Wire, assert_has, eventually, fits, modern};

use super::{Agent, Office, text};
use crate::{FERRULE, Run, isolated};

#[test]
fn every_kind_of_call_is_on_record() {
    let office = Office::new("basics = true");
    let mut agent = office.serve(&["--deny", "*crash"]);
    agent.request(
        "tools/call",
        json!({"name": "calculator", "arguments": {"expression": "6*7"}, "_meta": {
            "io.modelcontextprotocol/clientInfo": {"name": "root", "version": "1"},
        }}),
    );
    for tool in ["calculator", "office__write", "office__crash", "nothing"] {
        agent.call(tool, json!({}));
    }
    agent.request("resources/read", json!({"uri": "server://info"}));
    agent.wire.send(modern(2, "tools/call", json!({"name": "office__hang"})));
    eventually("it runs", || office.runs("hang") == 1);
    agent.wire.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}));
    agent.wire.finish();
    let wanted = json!([
        {"caller": "ada", "client": {"name": "root"}, "tool": "calculator", "arguments": {"expression": "6*7"},
         "outcome": "ok", "decision": "read-only", "result": {"content": [{"text": "42"}]}},
        {"outcome": "failed"},
        {"tool": "office__write", "server": "office", "outcome": "refused", "decision": "held"},
        {"outcome": "refused", "decision": "denied", "decided_by": "a deny rule"},
        {"outcome": "refused", "decision": "unknown tool"},
        {"method": "resources/read", "tool": "server://info", "outcome": "ok"},
        {"tool": "office__hang", "outcome": "cancelled"},
    ]);
    let records = Value::from(office.records());
    assert!(fits(&wanted, &records), "{records:#}");
    let count = |args: &[&str]| office.ferrule(&["audit"]).args(args).ok().lines().count();
    assert_eq!(count(&["--tool", "office__*", "--outcome", "refused", "--since", "1h"]), 2);
    assert_eq!([count(&["--last", "3"]), count(&["--caller", "root"]), count(&["--since", "2999-01-01"])], [3, 0, 0]);
    assert_has!(office.ferrule(&["audit", "prune", "--before", "1d"]).ok(), "Deleted 0 ");
    assert_has!(office.ferrule(&["audit", "prune", "--before", "2999-01-01T00:00Z"]).ok(), "Deleted 7 ");
    for (path, mode) in [("state", 0o700), ("state/ferrule.db", 0o600)] {
        assert_eq!(office.path(path).metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn a_call_with_effects_is_on_record_before_it_runs_and_can_be_followed() {
    let office = Office::new("");
    let mut follower = Wire::spawn(&mut office.ferrule(&["audit", "--json", "--follow"]));
    let mut wire = office.serve(&["--allow", "*"]).wire;
    wire.send(modern(1, "tools/call", json!({"name": "office__write", "arguments": {"pause": 600}})));
    eventually("it runs", || office.runs("write") == 1);
    assert_eq!(office.records()[0]["outcome"], "started");
    assert_eq!(follower.receive()["outcome"], "started");
    wire.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}));
    assert_eq!(follower.receive()["outcome"], "cancelled");
}

#[test]
fn old_records_go_only_if_a_time_is_set() {
    let office = Office::new("basics = true");
    (0..2).for_each(|_| drop(office.serve(&[]).call("get_current_time", json!({}))));
    let store = rusqlite::Connection::open(office.path("state/ferrule.db")).unwrap();
    store.execute("UPDATE audit SET time = 0 WHERE id = 1", []).unwrap();
    let mut agent = office.serve(&[]);
    agent.tools();
    assert_eq!(office.records().len(), 2);
    office.configure("basics = true\naudit.keep_days = 30");
    eventually("the old record has gone", || office.records().len() == 1);
}

#[test]
fn our_secrets_reach_no_child_and_configured_ones_no_record() {
    let office =
        Office::new(&(Office::server("keyed", "") + "env = { API_KEY = '${GIVEN}', PIN_TOKEN = 'lit\"eral' }"));
    for mode in [&[][..], &["--transparent"]] {
        let mut command = office.ferrule(&["serve", "--config", "ferrule.toml"]);
        let mut agent = Agent::start(command.args(mode).env("GIVEN", "given-secret").env("AWS_KEY", "kept-secret"));
        let (plain, keyed) =
            (agent.call("office__environment", json!({})), agent.call("keyed__environment", json!({})));
        assert!(!text(&plain).contains("-secret") && !text(&keyed).contains("kept-secret"));
        assert_has!(text(&keyed), "given-secret");
        agent.call("office__say", json!({"text": "it is given-secret"}));
    }
    assert_has!(Value::from(office.records()), "it is [redacted]");
    for file in office.path("state").read_dir().unwrap() {
        let stored = String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned();
        assert!(!stored.contains("given-secret") && !stored.contains("eral"));
    }
}

fn numbered(n: u32) -> Value {
    modern(n, "tools/call", json!({"name": "office__write", "arguments": {"text": format!("{n:02000}"), "n": n}}))
}

fn answered_on_record(records: &[Value]) -> HashSet<u64> {
    records
        .iter()
        .filter(|record| record["outcome"] == "ok")
        .map(|record| record["arguments"]["n"].as_u64().unwrap())
        .collect()
}

#[test]
fn after_kill_9_under_load_every_answered_call_is_on_record() {
    let office = Office::new("");
    // Several processes share the store, and make it at the same moment.
    let load = |first: u32| {
        let mut wire = office.serve(&["--allow", "*"]).wire;
        (first..first + 64).for_each(|n| wire.send(numbered(n)));
        let mut answered: Vec<_> = (first + 64..first + 400).map(|n| wire.ask(numbered(n))).collect();
        wire.child.as_mut().unwrap().kill().unwrap();
        answered.extend(std::iter::from_fn(|| wire.line()).filter_map(|line| serde_json::from_str(&line).ok()));
        answered
    };
    let answered = std::thread::scope(|scope| {
        [0, 1000, 2000].map(|first| scope.spawn(move || load(first))).map(|it| it.join().unwrap())
    });
    let (records, answered) = (office.records(), answered.concat());
    let recorded = answered_on_record(&records);
    assert!(answered.iter().all(|reply| recorded.contains(&reply["id"].as_u64().unwrap())));
    assert!(records.len() >= office.runs("write"));
}

/// A limit on the size of files stands in for a full disk, which only root could make.
#[test]
fn with_a_full_disk_calls_fail_and_every_answered_one_is_on_record() {
    let office = Office::new("");
    let mut limited = isolated("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 1024; exec \"$0\" serve --config ferrule.toml --allow '*'", FERRULE]);
    let mut wire = Wire::spawn(limited.current_dir(office.path("")).env("FERRULE_HOME", office.path("state")));
    let (answered, failed): (Vec<_>, Vec<_>) =
        (0..400).map(|n| wire.ask(numbered(n))).partition(|it| it["error"].is_null());
    drop(wire);
    assert!(!answered.is_empty() && !failed.is_empty());
    failed.iter().for_each(|reply| assert_has!(reply["error"]["message"], "Cannot use the store"));
    let records = office.records();
    assert_eq!(answered_on_record(&records), answered.iter().map(|reply| reply["id"].as_u64().unwrap()).collect());
    assert!(records.len() >= office.runs("write"));
}

#[test]
fn a_store_of_each_version_opens_whole_and_a_later_one_is_left_alone() {
    for version in 1..=2 {
        let office = Office::new("");
        std::fs::create_dir(office.path("state")).unwrap();
        let store = rusqlite::Connection::open(office.path("state/ferrule.db")).unwrap();
        let dump = testkit::repo(&format!("tests/cases/store/sqlite-{version}.sql"));
        store.execute_batch(&std::fs::read_to_string(dump).unwrap()).unwrap();
        let wanted = json!([{"tool": "office__write", "decision": "held"}, {"decision": "standing rule", "result": {"content": [{"text": "竹"}]}}]);
        assert!(fits(&wanted, &office.records().into()));
        assert_has!(office.ferrule(&["stats"]).ok(), "office__write", "100.0%");
        assert_has!(office.ferrule(&["approve", "--list"]).ok(), "office: run write");
        assert_has!(office.ferrule(&["approve", "--server", "office"]).ok(), "write()");
        store.execute_batch("PRAGMA user_version = 999").unwrap();
        assert_has!(office.ferrule(&["audit"]).fails(3), "later version");
    }
}

#[test]
fn a_secret_that_a_server_repeats_stays_out_of_the_log() {
    let office = Office::new("[servers.loud]\ncommand = 'sh'\nargs = ['-c', 'echo $0 $1 >&2', '--api-key', 'hunter2']");
    let ran = office.ferrule(&["call", "--config", "ferrule.toml", "loud__x"]).env("FERRULE_LOG", "info").run();
    assert_has!(ran.stderr, "loud: --api-key [redacted]");
    assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
}
