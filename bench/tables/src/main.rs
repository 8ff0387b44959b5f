//! Runs `mcpload` over Ferrule and its peers, and prints Markdown tables. Start it with `scripts/bench`.

mod measure;

use crate::measure::{Result, compare, heading};

const ECHO: &str = "target/release/examples/echo";
const RMCP: &str = "bench/target/release/peer-rmcp";
const FLOOR: &str = "bench/target/release/floor";

fn stdio() -> Result<()> {
    heading("stdio, server CPU µs a call", &["Ferrule", "rmcp", "Floor"]);
    for (name, load, options) in [
        ("One call at a time", "seq", ""),
        ("64 in flight", "par", ""),
        ("64 in flight, 2025-11-25", "par --era legacy", ""),
        ("One at a time, over sockets", "seq --sockets", ""),
        ("List 200 tools", "list --min-tools 200", "--tools 199"),
        ("1 MiB echo", "big", ""),
        ("8 MiB echo", "big --bytes 8388608", ""),
    ] {
        compare(name, "cpu_us", &[ECHO, RMCP, FLOOR].map(|server| format!("{load} -- {server} {options}")))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    type Table = fn() -> Result<()>;
    let tables: [(&str, Table); _] = [("stdio", stdio)];
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|name| !tables.iter().any(|(known, _)| known == name)) {
        return Err(format!("no table {unknown}; there are {:?}", tables.map(|(name, _)| name)).into());
    }
    tables
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
        .try_for_each(|(_, run)| run())
}
