//! Where private data and the words of servers must not go.

use serde_json::{Value, json};
use testkit::assert_has;

use super::{
    Agent, Office,
    notes::{notes, shop},
    text,
};
use crate::unmarked;

fn is_held(agent: &mut Agent) -> bool {
    agent.call("notes__search", json!({})).to_string().contains("could send out private data")
}

#[test]
fn a_read_counts_across_processes_and_restarts_and_for_a_day() {
    let office = Office::with(&(shop() + &notes("notes", "", "")));
    let (mut reader, mut other) = (office.serve(&[]), office.serve(&[]));
    assert!(!is_held(&mut other));
    reader.read_private_data();
    assert!(is_held(&mut other));
    std::fs::remove_dir_all(office.path("state")).unwrap();
    assert!(is_held(&mut other) && is_held(&mut reader));
    drop((reader, other));
    office.serve(&[]).read_private_data();
    let pass = |minutes: u32| office.sql(&format!("UPDATE exposures SET expires = expires - {minutes} * 60 * 1000"));
    pass(23 * 60);
    assert!(is_held(&mut office.serve(&[])));
    // That client has run, which starts the day anew.
    pass(23 * 60);
    assert!(is_held(&mut office.serve(&[])));
    pass(25 * 60);
    assert!(!is_held(&mut office.serve(&[])));
}

#[test]
fn what_one_client_has_read_does_not_hold_another_back() {
    let office = Office::with(&(shop() + &notes("notes", "", "")));
    let call = |client: &str, tool: &str| {
        let meta = json!({"io.modelcontextprotocol/clientInfo": {"name": client, "version": "1"}});
        office.serve(&[]).request("tools/call", json!({"name": tool, "arguments": {"sql": "SELECT 1"}, "_meta": meta}))
    };
    call("one", "query");
    assert_eq!(unmarked(text(&call("another", "notes__search"))), "search");
    assert_has!(call("one", "notes__search"), "private data");
}

#[test]
fn an_unlisted_uri_goes_only_to_the_server_that_linked_to_it() {
    let office = Office::with(&(notes("notes", "", "") + &notes("other", "", "")));
    let mut agent = office.serve(&[]);
    for uri in ["https://notes.example/7?token=Zk39dLq0Pw81", "https://notes.example/7", "wiki://7"] {
        assert_has!(agent.read(uri)["message"], "not found");
    }
    assert_eq!(office.heard("resources/read"), 0);
    assert_eq!(office.records()[0]["tool"], "https://notes.example/7?token=[redacted]");
    agent.call("other__link", json!({}));
    assert_has!(office.serve(&[]).read("https://notes.example/7"), r#"source=\"other\""#);
    assert_eq!(office.heard("resources/read"), 1);
}

#[test]
fn json_and_html_resources_still_parse() {
    let office = Office::with(&notes("notes", "", ""));
    let mut agent = office.serve(&[]);
    let mut read = |uri| agent.read(uri)["contents"][0]["text"].as_str().unwrap().to_owned();
    assert_eq!(serde_json::from_str::<Value>(&read("note://data")).unwrap(), json!({"a": 1}));
    assert_eq!(read("note://page"), "<p>Tea</p>");
    assert_eq!(unmarked(&read("note://prose")), "Dear all");
}

#[test]
fn local_data_is_private_without_a_setting() {
    let local = notes("local", "", "").replace("private = false\n", "");
    let office = Office::with(&(local + &notes("notes", "", "")));
    let mut agent = office.serve(&[]);
    assert!(!is_held(&mut agent));
    agent.call("local__look", json!({}));
    assert!(is_held(&mut agent));
}
