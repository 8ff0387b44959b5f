//! One row of a table.

use std::process::Command;

use serde_json::Value;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Contestants take turns this many times, so that a noisy moment hits them alike, and the median counts.
const ROUNDS: usize = 3;

pub fn heading(title: &str, contestants: &[&str]) {
    println!("\n| {title} | {} | {} ÷ {} |", contestants.join(" | "), contestants[1], contestants[0]);
    println!("|---|{}", "--:|".repeat(contestants.len() + 1));
}

/// Runs a shell command on one core, and returns the JSON line that it prints.
pub fn run(command: &str) -> Result<Value> {
    let output = Command::new("taskset").args(["-c", "0", "sh", "-c", command]).output()?;
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    if report["ok"] != true {
        return Err(format!("{command}: {report} {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(report)
}

/// Prints `figure` from `mcpload` with each of `loads`, and the ratio of the second to the first.
pub fn compare(name: &str, figure: &str, loads: &[String]) -> Result<()> {
    let commands: Vec<_> = loads.iter().map(|load| format!("bench/target/release/mcpload {load}")).collect();
    compare_commands(name, figure, &commands)
}

pub fn compare_commands(name: &str, figure: &str, commands: &[String]) -> Result<()> {
    let mut samples = vec![Vec::new(); commands.len()];
    for _ in 0..ROUNDS {
        for (command, samples) in commands.iter().zip(&mut samples) {
            samples.push(run(command)?[figure].as_f64().ok_or("the figure is missing")?);
        }
    }
    let medians: Vec<_> =
        samples.iter_mut().map(|it| *it.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1).collect();
    let cells: Vec<_> = medians.iter().map(|value| rounded(*value)).collect();
    println!("| {name} | {} | {:.1} |", cells.join(" | "), medians[1] / medians[0]);
    Ok(())
}

pub fn rounded(value: f64) -> String {
    format!("{value:.*}", if value < 10.0 { 2 } else { usize::from(value < 100.0) })
}
