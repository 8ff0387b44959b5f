//! `ferrule stats`

use clap::Args;
use mcp_ferrule::Json;
use mcp_ferrule::visible;
use mcp_ferrule_store::Figures;

use super::audit::moment;
use crate::{
    exit::Failure,
    home,
    terminal::{print, print_json},
};

const HEADINGS: [&str; 7] = ["calls", "refused", "success", "p50 ms", "p95 ms", "tokens/conv", "tokens saved"];

#[derive(Args)]
pub struct Stats {
    /// Print JSON, which also has each pair of tool and caller
    #[arg(long)]
    json: bool,
    /// Only calls since a date, a time, or so long ago, such as 2h or 7d
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<i64>,
    /// Only this caller's calls
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
}

fn cells(figures: &Figures) -> [String; 7] {
    let time = |ms: Option<f64>| ms.map_or("-".into(), |ms| format!("{ms:.*}", if ms < 10.0 { 2 } else { 0 }));
    // Rounded down, so that a flagged rate never reads as 90%, nor one with failures as 100%.
    let per_mille = (figures.succeeded * 1000).checked_div(figures.succeeded + figures.failed);
    [
        figures.calls.to_string(),
        figures.refused.to_string(),
        per_mille.map_or("-".into(), |rate| format!("{}.{}%", rate / 10, rate % 10)),
        time(figures.p50_ms),
        time(figures.p95_ms),
        figures.tokens_per_conversation.to_string(),
        figures.tokens_saved.to_string(),
    ]
}

fn table(groups: [(&str, &[Figures]); 3]) -> String {
    let name = |it: &Figures| visible(it.tool.as_deref().or(it.caller.as_deref()).unwrap_or("all"));
    let width = groups.iter().flat_map(|(_, rows)| *rows).map(|it| name(it).chars().count()).fold(6, usize::max);
    let line = |name: &str, cells: [String; 7]| {
        let padded = cells.iter().zip(HEADINGS).map(|(cell, heading)| format!("  {cell:>0$}", heading.len().max(8)));
        format!("{name:width$}{}", padded.collect::<String>())
    };
    let mut lines = Vec::new();
    for (heading, rows) in groups {
        lines.extend((!heading.is_empty()).then(|| line(heading, HEADINGS.map(String::from))));
        for row in rows {
            lines.push(line(&name(row), cells(row)) + if row.flagged { "  ! under 90%" } else { "" });
            let errors = row.errors.iter().filter(|_| row.flagged && !heading.is_empty());
            lines.extend(errors.map(|error| format!("    {} × {}", error.count, visible(&error.message))));
        }
        lines.push(String::new());
    }
    lines.join("\n")
}

impl Stats {
    pub async fn run(self) -> Result<(), Failure> {
        let stats = home::store()?.stats(self.since.unwrap_or(0), self.caller.as_deref(), None).await?;
        if self.json {
            print_json(&Json::of(&stats))
        } else if stats.pairs.is_empty() {
            print("No such calls are on record.")
        } else {
            print(&table([("tool", &stats.tools), ("caller", &stats.callers), ("", &[stats.total])]))
        }
    }
}
