//! Each kind of tool through each interface of the binary.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    ECHO, FERRULE, PORT,
    measure::{LOAD, Result, rounded, run, timed},
};

const TOKEN: &str = "0123456789abcdef";

/// The median time of `ferrule call`, from its start to its end.
fn command_line(tool: &str, arguments: &Value, sources: &str) -> Result<f64> {
    let pairs = arguments.as_object().into_iter().flatten().map(|(key, value)| format!("{key}:={value}"));
    let mut command = Command::new(FERRULE);
    command.args(["call", tool]).args(pairs).args(sources.split(' '));
    let mut times = Vec::new();
    for _ in 0..21 {
        let (output, time) = timed(|| command.output());
        times.push(output?.status.success().then_some(time).ok_or(format!("ferrule call {tool} failed"))?);
    }
    Ok(*times.select_nth_unstable_by(10, f64::total_cmp).1)
}

pub fn table() -> Result<()> {
    println!(
        "\n| With the guard on | stdio, CPU µs | HTTP with a token, 32 connections, CPU µs | `ferrule call`, ms |\n|---|--:|--:|--:|"
    );
    let (upstream, large) = (format!("-- {ECHO}"), "Harbour Café, 12.50. ".repeat(4500));
    let count =
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) SELECT i, hex(i) FROM n";
    for (name, tool, arguments, expected, sources) in [
        ("`calculator`", "calculator", json!({"expression": "(2^64 - 1) / 3"}), "6148914691236517205", "--basics"),
        ("`get_current_time`", "get_current_time", json!({"timezone": "Asia/Tokyo"}), "+09", "--basics"),
        ("`read_file`, 11 KB", "read_file", json!({"path": "LICENSE-APACHE"}), "APPENDIX", "--files ."),
        ("`list_tables`, SQLite", "list_tables", json!({}), "customers", "--db examples/shop.db"),
        ("`query`, SQLite, 200 rows", "query", json!({"sql": count}), "200,", "--db examples/shop.db"),
        ("Another server's tool", "echo", json!({"message": "hello"}), "hello", &upstream),
        ("The same, with 100 KB in and out, trimmed", "echo", json!({"message": large}), "too large", &upstream),
    ] {
        let call = format!("--tool {tool} --args '{arguments}' --expect '{expected}' --max-calls 50000");
        let cpu = |command: String| Result::Ok(run(&command)?["cpu_us"].as_f64().ok_or("no figure")?);
        let http = format!(
            "--token {TOKEN} --url http://127.0.0.1:{PORT}/mcp -- {FERRULE} serve --http {PORT} --token-env me=TOKEN"
        );
        let figures = [
            cpu(format!("{LOAD} seq {call} -- {FERRULE} serve {sources}"))?,
            cpu(format!("TOKEN={TOKEN} {LOAD} par {call} {http} {sources}"))?,
            command_line(tool, &arguments, sources)?,
        ];
        println!("| {name} | {} |", figures.map(rounded).join(" | "));
    }
    Ok(())
}
