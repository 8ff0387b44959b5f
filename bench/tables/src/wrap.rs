//! What `ferrule wrap` adds to a server.

use std::process::Command;

use serde_json::json;
use testkit::{Wire, memory_mib};

use crate::{
    ECHO, FERRULE,
    measure::{LOAD, Result, call, medians, rounded},
};

pub fn table() -> Result<()> {
    println!("\n| `echo` over stdio | Bare | Wrapped | Added |\n|---|--:|--:|--:|");
    let echo = r#"--tool echo --args '{"message":"hello from call {id}"}' --expect 'hello from call {id}'"#;
    for (name, load, figure) in [
        ("Start to first list, ms", "cold --era legacy".to_owned(), "cold_ms"),
        ("One call, median µs", format!("seq --era legacy {echo}"), "p50_us"),
    ] {
        let commands = [format!("{LOAD} {load} -- {ECHO}"), format!("{LOAD} {load} -- {FERRULE} wrap e -- {ECHO}")];
        let [bare, wrapped] = medians(figure, &commands)?[..] else { unreachable!("two were measured") };
        println!("| {name} | {} | {} | {} |", rounded(bare), rounded(wrapped), rounded(wrapped - bare));
    }
    let mut wire = Wire::spawn(Command::new(FERRULE).args(["wrap", "e", "--", ECHO]));
    for _ in 0..1000 {
        call(&mut wire, "echo", json!({"message": "hello"}))?;
    }
    let pid = wire.child.as_ref().ok_or("it has no process")?.id();
    println!("| Its own memory after 1,000 calls, MiB | | | {} |", rounded(memory_mib(pid, "RssAnon")));
    println!(
        "| The program's pages, which all its processes share, MiB | | | {} |",
        rounded(memory_mib(pid, "RssFile"))
    );
    Ok(())
}
