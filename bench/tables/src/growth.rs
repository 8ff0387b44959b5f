//! How time and memory grow from the usual size to ten times that.

use std::process::Command;

use serde_json::json;
use testkit::{Engine, SqlServer, Wire, modern};

use crate::{
    ECHO, FERRULE,
    databases::{serve, tables},
    measure::{Result, call, peak_mib, rounded, timed},
};

type Figures = Vec<(&'static str, f64)>;

fn gateway(servers: usize) -> Result<(Wire, tempfile::TempDir)> {
    let (folder, echo) = (tempfile::tempdir()?, std::path::absolute(ECHO)?);
    let server = |n| format!("servers.s{n} = {{ command = {echo:?}, args = ['--tools', '49'] }}\n");
    let config = folder.path().join("ferrule.toml");
    std::fs::write(&config, (0..servers).map(server).collect::<String>() + "search.model = 'none'")?;
    Ok((
        Wire::spawn(Command::new(FERRULE).args(["serve", "--config"]).arg(config).env("FERRULE_HOME", folder.path())),
        folder,
    ))
}

fn servers(times: usize) -> Result<Figures> {
    let (mut wire, _folder) = gateway(10 * times)?;
    let [first, later] = [0, 1].map(|_| timed(|| wire.ask(modern(1, "tools/list", json!({})))).1);
    let (hits, search) = call(&mut wire, "search_tools", json!({"query": format!("s{}__search_048", 10 * times - 1)}))?;
    assert!(hits.contains(&format!("s{}__search_048", 10 * times - 1)));
    Ok(vec![
        ("10 servers with 500 tools: start to first list, ms", first),
        ("A later list, ms", later),
        ("The first search, by words, ms", search),
        ("Peak MiB", peak_mib(&wire)),
    ])
}

fn results(times: usize) -> Result<Figures> {
    let (mut wire, _folder) = gateway(1)?;
    call(&mut wire, "s0__echo", json!({"message": ""}))?;
    let text = "Harbour Café, 12.50\n".repeat((16 << 20) / 21 * times / 10);
    let time = call(&mut wire, "s0__echo", json!({"message": text}))?.1;
    Ok(vec![("1.6 MiB in and out, recorded and kept, ms", time), ("Peak MiB", peak_mib(&wire))])
}

fn schema(times: usize) -> Result<Figures> {
    let server = SqlServer::start(Engine::Postgres);
    server.sql(&(tables(0..2000 * times) + "ANALYZE"));
    let mut wire = serve(&server.url());
    let mut time = |tool, arguments| call(&mut wire, tool, arguments).map(|(_, time)| time);
    Ok(vec![
        ("2,000 tables: the first `query`, ms", time("query", json!({"sql": "SELECT * FROM t1999"}))?),
        ("`list_tables`, ms", time("list_tables", json!({}))?),
        ("`describe_table`, ms", time("describe_table", json!({"table": "t1999"}))?),
        ("Peak MiB", peak_mib(&wire)),
    ])
}

pub fn table() -> Result<()> {
    println!("\n| Size | Usual | Ten times | Growth |\n|---|--:|--:|--:|");
    for measure in [servers, results, schema] {
        for ((name, usual), (_, large)) in measure(1)?.into_iter().zip(measure(10)?) {
            println!("| {name} | {} | {} | {:.1} |", rounded(usual), rounded(large), large / usual);
        }
    }
    Ok(())
}
