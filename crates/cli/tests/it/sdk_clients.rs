//! The official SDK clients, calling `ferrule serve`.

use std::process::Command;

use serde_json::{Value, json};
use testkit::{node, peer, python};

use crate::{FERRULE, Run, isolated, unmarked};

/// The TypeScript and the Python client.
pub fn both() -> [Command; 2] {
    [(node(), "client.mjs"), (python(), "client.py")].map(|(program, script)| {
        let mut command = isolated(&program);
        command.arg(peer(script));
        command
    })
}

#[test]
fn both_query_a_database_in_both_eras() {
    for (era, revision) in [("modern", "2026-07-28"), ("handshake", "2025-11-25")] {
        for mut client in both() {
            let arguments = json!({"sql": "SELECT name FROM customers WHERE id = 2"}).to_string();
            let seen: Value = serde_json::from_str(
                &client.args([era, "query", &arguments, FERRULE, "serve", "--db", "examples/shop.db"]).ok(),
            )
            .unwrap();
            assert_eq!(seen["revision"], revision);
            assert_eq!(seen["tools"], json!(["list_tables", "describe_table", "query", "read_result"]));
            assert_eq!(unmarked(seen["text"].as_str().unwrap()), "name\n竹林茶馆");
        }
    }
}
