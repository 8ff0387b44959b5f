//! What an approval or a refusal covers, and for how long.

use serde_json::{Value, json};
use testkit::{assert_has, peer, python};

use super::{Agent, Office, approval_id, asking, retry, text, yes};
use crate::{Run, unmarked};

const WRITE: &str = "office__write";

fn question(asked: &Value) -> &str {
    asked["inputRequests"]["ferrule-consent"]["params"]["message"].as_str().unwrap_or_else(|| panic!("{asked}"))
}

#[test]
fn consent_and_pins_stay_with_their_project_and_its_variables() {
    let office = Office::new("");
    let serve = |project: &str, target: &str| {
        let script = r#"exec "$0" "$1" "$PWD""#;
        let server = json!({"command": "sh", "args": ["-c", script, python(), peer("office_server.py")], "env": {"TARGET": target}});
        std::fs::create_dir_all(office.path(project)).unwrap();
        office.write(&format!("{project}/.mcp.json"), json!({"mcpServers": {"office": server}}).to_string());
        office.write(&format!("{project}/description"), format!("Writes to {target}"));
        Agent::start(office.ferrule(&["serve", "--config", ".mcp.json"]).current_dir(office.path(project)))
    };
    let mut dev = serve("dev", "dev");
    let held = dev.call(WRITE, json!({}));
    let project = office.path("dev").canonicalize().unwrap().display().to_string();
    assert_has!(office.ferrule(&["approve", approval_id(&held), "--remember", "--yes"]).ok(), project);
    for (project, target) in [("prod", "prod"), ("copy", "dev"), ("dev", "prod")] {
        let mut other = serve(project, target);
        assert_has!(other.request("tools/list", json!({})), format!("Writes to {target}"));
        assert_has!(text(&other.call(WRITE, json!({}))), "may change things");
    }
    assert_eq!(unmarked(text(&dev.call(WRITE, json!({})))), "write");
    assert_eq!(office.records().pop().unwrap()["project"], project);
    assert_has!(office.ferrule(&["approve", "--list"]).ok(), project);
    assert!(!office.ferrule(&["approve"]).ok().contains("has changed"));
}

#[test]
fn a_no_outlasts_a_later_rule() {
    let office = Office::new("");
    let (mut agent, [bad, worse, good]) =
        (office.serve(&[]), ["bad", "worse", "good"].map(|text| json!({"text": text})));
    office.ferrule(&["approve", approval_id(&agent.call(WRITE, bad.clone())), "--deny"]).ok();
    let mut asker = asking(office.serve(&[]));
    let asked = asker.call(WRITE, worse.clone());
    asker.request("tools/call", retry(WRITE, worse.clone(), &asked, json!({"action": "decline"})));
    office.ferrule(&["approve", approval_id(&agent.call(WRITE, good.clone())), "--remember", "--yes"]).ok();

    assert_has!(text(&agent.call(WRITE, bad.clone())), "the user declined");
    for arguments in [&bad, &worse] {
        approval_id(&agent.call(WRITE, arguments.clone()));
        approval_id(&office.serve(&["--allow", "*"]).call(WRITE, arguments.clone()));
    }
    assert_eq!(office.runs("write"), 0);
    assert_eq!(unmarked(text(&agent.call(WRITE, good))), "good");
    // The person may think again.
    office.ferrule(&["approve", approval_id(&agent.call(WRITE, bad.clone())), "--yes"]).ok();
    assert_eq!(unmarked(text(&agent.call(WRITE, bad))), "bad");
}

#[test]
fn a_cancelled_form_holds_the_call() {
    let office = Office::new("");
    let mut agent = asking(office.serve(&[]));
    let mut cancel = || {
        let asked = agent.call(WRITE, json!({}));
        match asked["resultType"] == "input_required" {
            true => agent.request("tools/call", retry(WRITE, json!({}), &asked, json!({"action": "cancel"}))),
            false => asked,
        }
    };
    let held = cancel();
    assert_eq!(approval_id(&cancel()), approval_id(&held));
    assert_eq!(office.records().pop().unwrap()["decision"], "held");
    office.ferrule(&["approve", approval_id(&held), "--yes"]).ok();
    assert_eq!(unmarked(text(&cancel())), "write");
}

#[test]
fn a_late_answer_gets_a_new_question() {
    let office = Office::new("");
    let mut agent = asking(office.serve(&[]));
    let asked = agent.call(WRITE, json!({}));
    office.sql("UPDATE approvals SET expires = expires - 16 * 60 * 1000");
    let again = agent.request("tools/call", retry(WRITE, json!({}), &asked, yes(false)));
    assert_eq!((question(&again), office.runs("write")), (question(&asked), 0));
    assert_eq!(
        unmarked(text(&agent.request("tools/call", retry(WRITE, json!({}), &again, json!({"action": "accept"}))))),
        "write"
    );
}

#[test]
fn the_question_and_the_record_lose_secrets_and_nothing_else() {
    let variables = "env = {PGDATABASE = 'shop_prod', PGPASSWORD = 'postgres', API_KEY = 'sk-4711-hunter2'}\n";
    let office = Office::with(&(Office::server("postgres", "") + variables));
    let arguments =
        json!({"sql": "DROP DATABASE shop_prod", "password": "s3cret-of-ada", "note": "key sk-4711-hunter2"});
    let asked = asking(office.serve(&[])).call("postgres__write", arguments);
    for shown in [question(&asked).to_owned(), office.records().pop().unwrap().to_string()] {
        assert_has!(shown, "postgres__write", "DROP DATABASE shop_prod");
        assert!(!shown.contains("s3cret") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn a_server_stays_open_only_until_its_client_exits() {
    let office = Office::new("[rules]\nask = ['*__pid']");
    let mut agent = asking(office.serve(&[]));
    let asked = agent.call(WRITE, json!({}));
    agent.request(
        "tools/call",
        retry(WRITE, json!({}), &asked, json!({"action": "accept", "content": {"remember": "server"}})),
    );
    assert_eq!(unmarked(text(&agent.call(WRITE, json!({"text": "more"})))), "more");
    question(&agent.call("office__pid", json!({})));
    question(&asking(office.serve(&[])).call(WRITE, json!({})));
}

#[test]
fn the_form_cuts_a_long_value_and_says_how_to_see_it_whole() {
    let office = Office::new("");
    let asked =
        asking(office.serve(&[])).call(WRITE, json!({"content": "x".repeat(5000) + "END", "path": "src/app.js"}));
    let message = question(&asked);
    assert!(message.starts_with("Run office__write: src/app.js?\n") && !message.contains("END"), "{message}");
    let id = message.rsplit_once("ferrule approve ").unwrap().1.trim_end_matches(')');
    assert_has!(office.ferrule(&["approve", id]).run().stdout, "xEND");
}

#[test]
fn of_tools_without_hints_only_a_list_without_arguments_runs_unasked() {
    let office = Office::with(&super::notes::notes("notes", "", ""));
    let tool = |name, properties| json!({"name": name, "annotations": {}, "inputSchema": {"type": "object", "properties": properties}});
    let tools = json!({"look": tool("list_all", json!({})), "rows": tool("list_some", json!({"a": {}})), "link": tool("get_all", json!({}))});
    office.write("tools.json", tools.to_string());
    let mut agent = office.serve(&[]);
    assert_eq!(unmarked(text(&agent.call("notes__list_all", json!({})))), "list_all");
    for (tool, arguments) in [("list_all", json!({"drop": true})), ("list_some", json!({})), ("get_all", json!({}))] {
        approval_id(&agent.call(&format!("notes__{tool}"), arguments));
    }
}

#[test]
fn a_no_outlasts_a_new_token_and_a_new_definition_and_a_yes_does_not() {
    let office = Office::new("");
    let serve = |token: &str, args: &[&str]| {
        office.configure(&format!("{}env.API_TOKEN = {token:?}", Office::server("office", "")));
        office.write("description", format!("Writes, as of {}", token.len()));
        office.serve(args)
    };
    let (mut agent, bad, good) = (serve("first-4711", &[]), json!({"text": "bad"}), json!({"text": "good"}));
    office.ferrule(&["approve", approval_id(&agent.call(WRITE, bad.clone())), "--deny"]).ok();
    office.ferrule(&["approve", approval_id(&agent.call(WRITE, good.clone())), "--yes"]).ok();
    assert_has!(text(&serve("second-0815", &["--allow", "*"]).call(WRITE, bad)), "the user declined");
    approval_id(&serve("second-0815", &[]).call(WRITE, good));
    assert_eq!(office.runs("write"), 0);
}

#[test]
fn a_call_that_is_asked_about_counts_once_against_a_rate_limit_and_a_replay_again() {
    let office = Office::new("calls_per_minute = 1");
    let mut agent = asking(office.serve(&[]));
    let answer = retry(WRITE, json!({}), &agent.call(WRITE, json!({})), yes(false));
    assert_eq!(unmarked(text(&agent.request("tools/call", answer.clone()))), "write");
    assert_has!(text(&agent.request("tools/call", answer)), "rate limit of 1 call");
}

#[test]
fn pins_from_before_there_were_projects_still_hold_and_rules_ask_once_more() {
    let office = Office::new("");
    office.ferrule(&["approve", "--config", "ferrule.toml", "--server", "office", "--yes"]).ok();
    let folder = office.path("").canonicalize().unwrap();
    let old = mcp_ferrule::digest(["office", &python(), &peer("office_server.py"), ".", folder.to_str().unwrap()]);
    office.sql(&format!(
        "UPDATE pins SET identity = '{old}', project = NULL; UPDATE rules SET identity = '{old}', project = NULL"
    ));
    office.write("description", "Also sends mail");
    let mut agent = office.serve(&[]);
    assert!(!agent.request("tools/list", json!({})).to_string().contains("mail"));
    assert_has!(text(&agent.call(WRITE, json!({}))), "may change things");
    assert_has!(office.ferrule(&["approve", "--list"]).ok(), "office: run write");
}
