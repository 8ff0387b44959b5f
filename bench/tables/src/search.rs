//! How well and how fast `search_tools` finds tools, through MCP.

use std::{
    collections::BTreeSet,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testkit::{Wire, modern};

use crate::{
    FERRULE,
    measure::{Result, rounded},
};

fn read_tools(set: &Path) -> Result<Vec<Value>> {
    Ok(serde_json::from_slice(&std::fs::read(set.join("tools.json"))?)?)
}

/// Is the server `name` of a data set, with each tool there `copies` times. It can list them and nothing else.
pub fn serve_catalogue(set: &str, name: &str, copies: usize) -> Result<()> {
    let own: Vec<_> = read_tools(set.as_ref())?.into_iter().filter(|tool| tool["server"] == name).collect();
    let copy = |index: usize| {
        own.iter().cloned().map(move |mut tool| {
            tool.as_object_mut().map(|members| members.remove("server"));
            if index > 0 {
                tool["name"] = format!("{}_{index}", tool["name"].as_str().unwrap_or_default()).into();
            }
            tool
        })
    };
    let tools: Vec<_> = (0..copies).flat_map(copy).collect();
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let (key, value) = match request["method"].as_str() {
            Some("server/discover") => {
                ("result", json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}))
            }
            Some("tools/list") => ("result", json!({"tools": tools})),
            _ => ("error", json!({"code": -32601, "message": "Method not found"})),
        };
        if !request["id"].is_null() {
            println!("{}", json!({"jsonrpc": "2.0", "id": request["id"], key: value}));
        }
    }
    Ok(())
}

struct Gateway {
    wire: Wire,
    list: Value,
    /// How long it took until every vector was there.
    indexing: Duration,
    _config: tempfile::TempDir,
}

impl Gateway {
    fn start(set: &Path, model: &str, copies: usize) -> Result<Self> {
        let (folder, this, tools) = (tempfile::tempdir()?, std::env::current_exe()?, read_tools(set)?);
        let names: BTreeSet<_> = tools.iter().filter_map(|tool| tool["server"].as_str()).collect();
        let entry = |name: &&str| {
            (name.to_string(), json!({"command": this, "args": ["catalogue", set, name, copies.to_string()]}))
        };
        let config = folder.path().join("mcp.json");
        std::fs::write(&config, json!({"mcpServers": Value::Object(names.iter().map(entry).collect())}).to_string())?;
        let mut wire =
            Wire::spawn(Command::new(FERRULE).args(["serve", "--search-model", model, "--config"]).arg(config));
        let list = wire.ask(modern(1, "tools/list", json!({})))["result"].take();
        let (mut gateway, started) =
            (Gateway { wire, list, indexing: Duration::ZERO, _config: folder }, Instant::now());
        // Without vectors, a query of unknown words has no hits.
        while model != "none" && !gateway.search("qqqzzz")?.0.iter().any(|name| name.contains("__")) {
            std::thread::sleep(Duration::from_millis(200));
        }
        gateway.indexing = started.elapsed();
        Ok(gateway)
    }

    /// The names of the hits, and the milliseconds.
    fn search(&mut self, query: &str) -> Result<(Vec<String>, f64)> {
        let started = Instant::now();
        let reply =
            self.wire.ask(modern(1, "tools/call", json!({"name": "search_tools", "arguments": {"query": query}})));
        let time = started.elapsed().as_secs_f64() * 1e3;
        let text = reply["result"]["content"][0]["text"].as_str().ok_or_else(|| reply.to_string())?;
        Ok((
            text.lines()
                .filter(|line| !line.starts_with([' ', '<']))
                .filter_map(|line| Some(line.split(' ').next()?.into()))
                .collect(),
            time,
        ))
    }

    /// The share of queries with a right tool among the five hits, and the sorted times.
    fn score(&mut self, queries: &Path) -> Result<(f64, Vec<f64>)> {
        let (mut found, mut times) = (0.0, Vec::new());
        for line in std::fs::read_to_string(queries)?.lines() {
            let case: Value = serde_json::from_str(line)?;
            let (hits, time) = self.search(case["query"].as_str().ok_or("no query")?)?;
            let is_hit = |label: &str| {
                let name = label.replacen('/', "__", 1).replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
                hits.iter().any(|hit| *hit == name || (name.len() > 64 && hit.starts_with(&name[..57])))
            };
            found +=
                f64::from(case["relevant"].as_array().ok_or("no labels")?.iter().filter_map(Value::as_str).any(is_hit));
            times.push(time);
        }
        times.sort_by(f64::total_cmp);
        Ok((100.0 * found / times.len() as f64, times))
    }
}

pub fn table() -> Result<()> {
    let data = std::env::var("TOOL_SEARCH").map_err(|_| "set TOOL_SEARCH to the folder with livemcp and toole")?;
    let [livemcp, toole] = ["livemcp", "toole"].map(|set| Path::new(&data).join(set));
    let spread =
        |times: &[f64]| format!("{} / {}", rounded(times[times.len() / 2]), rounded(times[times.len() * 95 / 100]));
    println!(
        "\n| Model | livemcp, hit@5 % | toole | Chinese | Search, ms (median / 95%) | First index, s |\n|---|--:|--:|--:|--:|--:|"
    );
    for model in ["none", "english", "multilingual"] {
        assert!(model == "none" || Command::new(FERRULE).args(["model", "pull", model]).output()?.status.success());
        let mut gateway = Gateway::start(&livemcp, model, 1)?;
        let ((english, times), chinese) =
            (gateway.score(&livemcp.join("queries.jsonl"))?, gateway.score(&livemcp.join("queries.zh.jsonl"))?.0);
        let plugins = Gateway::start(&toole, model, 1)?.score(&toole.join("queries.jsonl"))?.0;
        println!(
            "| {model} | {english:.1} | {plugins:.1} | {chinese:.0} | {} | {:.1} |",
            spread(&times),
            gateway.indexing.as_secs_f64()
        );
    }
    let list = Gateway::start(&livemcp, "none", 1)?.list;
    println!(
        "\n`tools/list` of livemcp: {} o200k tokens",
        tiktoken_rs::o200k_base()?.encode_ordinary(&list.to_string()).len()
    );
    let mut large = Gateway::start(&livemcp, "english", 10)?;
    let times = large.score(&livemcp.join("queries.jsonl"))?.1;
    println!(
        "Ten copies of livemcp: {} ms a search, {:.0} s for the first index",
        spread(&times),
        large.indexing.as_secs_f64()
    );
    Ok(())
}
