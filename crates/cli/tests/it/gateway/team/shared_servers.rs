//! What a server says after or about one caller's call never reaches another.

use serde_json::json;
use testkit::{assert_has, eventually};

use super::{Member, TOKENS};
use crate::gateway::{Office, notes::notes};

#[test]
fn a_late_question_never_reaches_the_next_caller() {
    for sharing in ["", "per_caller = false"] {
        let office = Office::with(&(notes("notes", "handshake", sharing) + TOKENS));
        let daemon = office.serve_http(&[]);
        let [ada, bob] = ["ada", "bob"].map(|name| Member::named(&daemon.url(), name).with(json!({"elicitation": {}})));
        bob.call("notes__look", json!({}));
        ada.call("notes__ask_later", json!({"text": "Delete ada's files?"}));
        let meta = json!({"io.modelcontextprotocol/logLevel": "debug"});
        let heard =
            bob.exchange("tools/call", json!({"name": "notes__look", "arguments": {"pause": 1.5}, "_meta": meta}));
        assert!(!heard.body.contains("ada's") && heard.outcome()["resultType"] == "complete", "{}", heard.body);
        eventually("the question is refused", || {
            office.heard(r#"answer {"jsonrpc": "2.0", "id": "late", "error""#) == 1
        });
    }
}

#[test]
fn a_dying_server_s_last_words_reach_no_caller() {
    let office = Office::with(&(notes("notes", "", "") + TOKENS));
    let daemon = office.serve_http(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| Member::named(&daemon.url(), name));
    let prompt = json!({"name": "notes__greet"});
    for _ in 0..3 {
        let replies = [
            ada.call("notes__die", json!({"text": "ada's salary"})),
            bob.request("resources/read", json!({"uri": "note://prose"})),
            bob.request("prompts/get", prompt.clone()),
        ];
        assert_has!(replies[0], "notes");
        assert!(!json!(replies).to_string().contains("salary"), "{replies:?}");
    }
}
