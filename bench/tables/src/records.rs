//! `stats` and the console on a million records, in both stores.

use std::process::Command;

use futures_util::future::try_join_all;
use mcp_ferrule_dburl::Address;
use mcp_ferrule_store::{Call, Decision, Ending, Outcome, Store, now_ms};
use testkit::{Engine, SqlServer, Wire};

use crate::{
    FERRULE,
    measure::{Result, rounded, timed},
};

const RECORDS: i64 = 1_000_000;
const DAY_MS: i64 = 24 * 3600 * 1000;

/// One day's calls of 50 callers to 200 tools, in 20,000 conversations.
fn record(number: i64, random: &mut fastrand::Rng) -> (Call, Ending) {
    let has_failed = random.u8(..20) == 0;
    let call = Call {
        time_ms: now_ms() - DAY_MS + number * DAY_MS / RECORDS,
        caller: format!("caller-{}", random.u8(..50)),
        conversation: Some(format!("c{}", number / 50 + random.i64(..20))),
        method: "tools/call".into(),
        tool: format!("server__tool_{}", random.u8(..200)),
        arguments: Some(format!(r#"{{"sql":"SELECT name, total FROM orders WHERE customer_id = {number}"}}"#)),
        decision: Decision::ReadOnly,
        ..Call::default()
    };
    let text = if has_failed {
        format!("No table t{}", random.u8(..30))
    } else {
        "Harbour Café,12.50\\n".repeat(random.usize(..40))
    };
    let ending = Ending {
        outcome: if has_failed { Outcome::Failed } else { Outcome::Ok },
        duration_us: random.i64(100..2000) * random.i64(1..100),
        tokens: text.len() as i64 / 3,
        saved: 0,
        result: Some(format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#)),
    };
    (call, ending)
}

fn milliseconds(command: &mut Command, expected: &str) -> Result<f64> {
    let (output, time) = timed(|| command.output());
    let is_right = String::from_utf8_lossy(&output?.stdout).contains(expected);
    is_right.then_some(time).ok_or_else(|| format!("{command:?} did not print {expected}").into())
}

fn row(name: &str, store: &Store, variable: (&str, &str)) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(8);
    tokio::runtime::Runtime::new()?.block_on(async {
        for start in (0..RECORDS).step_by(1000) {
            try_join_all(
                (start..start + 1000)
                    .map(|it| record(it, &mut random))
                    .map(|(call, ending)| store.record(call, ending)),
            )
            .await?;
        }
        store.check().await
    })?;
    let ferrule = |args: &[&str]| {
        let mut command = Command::new(FERRULE);
        command.args(args).envs([variable]);
        command
    };
    let stats = milliseconds(&mut ferrule(&["stats", "--json"]), r#""calls":1000000"#)?;
    let mut console = Wire::spawn(&mut ferrule(&["console"]));
    let url = console.line().ok_or("the console printed no address")?;
    let get =
        |path: &str, expected| milliseconds(Command::new("curl").args(["-s", &url.replace("/?", path)]), expected);
    let figures = [
        stats,
        get("/api/stats?hours=168&", r#""calls":1000000"#)?,
        get("/api/calls?", "customer_id = 999999")?,
        get("/api/calls?words=nowhere&", r#""calls":[]"#)?,
        get("/api/calls/500000?", "customer_id = 499999")?,
    ];
    println!("| {name} | {} |", figures.map(rounded).join(" | "));
    Ok(())
}

pub fn table() -> Result<()> {
    println!(
        "\n| A million records, ms | `stats` | Console: charts | Newest calls | A step of a search | One call |\n|---|{}",
        "--:|".repeat(5)
    );
    let home = tempfile::tempdir()?;
    row("SQLite", &Store::open(home.path()), ("FERRULE_HOME", &home.path().to_string_lossy()))?;
    let server = SqlServer::start(Engine::Postgres);
    let url = server.url() + "?sslmode=disable";
    row("PostgreSQL", &Store::postgres(Address::parse(&url)?.ok_or("no URL")?), ("FERRULE_STORE", &url))
}
