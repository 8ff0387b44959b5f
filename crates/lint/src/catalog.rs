//! Faults of tools taken together.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::{Finding, text::words, tool::Tool};

const MAX_TOOLS: usize = 20;
/// The share of word pairs that two descriptions must have in common.
const SIMILAR: f64 = 0.8;
/// A tool is compared with the latest few that share one of its rarest word pairs, which keeps the search linear.
const RARE_PAIRS: usize = 4;
const NEIGHBOURS: usize = 20;

pub fn check(tools: &[Tool], findings: &mut Vec<Finding>) {
    let mut names = HashSet::new();
    let mut servers: BTreeMap<&str, Vec<&Tool>> = BTreeMap::new();
    for tool in tools.iter().filter(|tool| !tool.name().is_empty()) {
        if names.insert(tool.name()) {
            servers.entry(tool.server_and_name().0).or_default().push(tool);
        } else {
            let fix = "Give each tool a name of its own.";
            findings.push(Finding::error(Some(&tool.label), "refused-name", "Another tool has the same name.", fix));
        }
    }
    for (server, tools) in servers {
        if tools.len() > MAX_TOOLS {
            let owner = if server.is_empty() { "The server".into() } else { format!("The server `{server}`") };
            let message = format!("{owner} has {} tools, more than {MAX_TOOLS}.", tools.len());
            let fix = "Merge related tools, split the server, or offer the tools through search.";
            findings.push(Finding::warning(None, "many-tools", message, fix));
        }
        near_duplicates(&tools, findings);
    }
}

fn near_duplicates(tools: &[&Tool], findings: &mut Vec<Finding>) {
    let mut by_name = HashMap::new();
    for (tool, described_alike) in tools.iter().zip(similar_descriptions(tools)) {
        let namesake = *by_name.entry(name_key(tool.server_and_name().1)).or_insert(tool.name());
        let message = match described_alike {
            Some(other) => format!("The description is nearly that of `{}`.", tools[other].name()),
            None if namesake != tool.name() => format!("The name means the same as `{namesake}`."),
            None => continue,
        };
        let fix = "Merge the two tools, or make their names and descriptions say how they differ.";
        findings.push(Finding::warning(Some(&tool.label), "near-duplicate", message, fix));
    }
}

/// Order and plurals are kept: `csv_to_json` is not `json_to_csv`, and `get_user` is not `get_users`.
fn name_key(name: &str) -> String {
    let words = words(name);
    let unified = words.iter().map(|word| match word.as_str() {
        "fetch" | "retrieve" => "get",
        "find" | "lookup" => "search",
        "remove" => "delete",
        other => other,
    });
    unified.collect()
}

/// For each tool, an earlier one that is described in nearly the same words.
fn similar_descriptions(tools: &[&Tool]) -> Vec<Option<usize>> {
    let pairs: Vec<_> = tools.iter().map(|tool| word_pairs(tool.description())).collect();
    let mut holders: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, own) in pairs.iter().enumerate() {
        own.iter().for_each(|pair| holders.entry(pair).or_default().push(index));
    }
    let similar_to = |(index, own): (usize, &BTreeSet<String>)| {
        let mut rarest: Vec<_> = own.iter().map(|pair| &holders[pair.as_str()]).collect();
        rarest.sort_by_key(|holders| holders.len());
        // Pairs that no other tool has count against every match, so too many of them settle it.
        let unique = rarest.partition_point(|holders| holders.len() == 1);
        if ((own.len() - unique) as f64) < SIMILAR * own.len() as f64 {
            return None;
        }
        let earlier = rarest[unique..].iter().take(RARE_PAIRS).flat_map(|holders| {
            holders[..holders.partition_point(|&other| other < index)].iter().rev().take(NEIGHBOURS).copied()
        });
        earlier.collect::<BTreeSet<_>>().into_iter().find(|&other| {
            let shared = own.intersection(&pairs[other]).count();
            let all = own.len() + pairs[other].len() - shared;
            // Unrelated tools can share a long passage of boilerplate, so the names must agree too.
            shared == all || (shared as f64 >= SIMILAR * all as f64 && names_overlap(tools[index], tools[other]))
        })
    };
    pairs.iter().enumerate().map(similar_to).collect()
}

fn names_overlap(one: &Tool, other: &Tool) -> bool {
    let [one, other] = [one, other].map(|tool| BTreeSet::from_iter(words(tool.server_and_name().1)));
    2 * one.intersection(&other).count() > one.len().min(other.len())
}

/// Each word with the one before it, so that order counts.
fn word_pairs(text: &str) -> BTreeSet<String> {
    let words = words(text).into_iter().filter(|word| !matches!(word.as_str(), "a" | "an" | "the"));
    words
        .scan(String::new(), |previous, word| Some(format!("{} {word}", std::mem::replace(previous, word.clone()))))
        .collect()
}
