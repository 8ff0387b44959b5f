//! Which servers hold local data. No server says so, and so this goes by what it and its program are called.

use std::path::Path;

use mcp_ferrule_gateway::Privacy;

use super::Launch;

/// Files, databases, repositories and memory.
#[rustfmt::skip]
const LOCAL_DATA: &[&str] = &[
    "fs", "file", "files", "filesystem", "git", "repo", "repository", "memory", "notes", "obsidian", "vault",
    "db", "database", "sql", "sqlite", "duckdb", "postgres", "postgresql", "pg", "mysql", "mariadb", "mssql", "mongo",
    "mongodb", "redis", "clickhouse", "dbhub",
];
/// They stay on this machine, but hold no data.
const NO_DATA: &[&str] = &["time", "think", "thinking", "calculator", "everything"];

/// Of the server's name, and of the programs and packages in its command. Other arguments may be called anything.
fn words_of(name: &str, launch: &Launch) -> Vec<String> {
    let mut names = vec![name.to_owned()];
    if let Launch::Command { words, .. } = launch {
        let names_package = |word: &&str| word.contains("mcp") || word.contains("server");
        let is_named = |(place, word): &(usize, &str)| *place == 0 || names_package(word);
        for (_, word) in words.iter().filter_map(|word| word.to_str()).enumerate().filter(is_named) {
            let mut parts = Path::new(word).iter().filter_map(|part| part.to_str());
            let file = parts.next_back();
            names.extend(parts.filter(names_package).chain(file).map(String::from));
        }
    }
    names.iter().flat_map(|name| name.split(|c: char| !c.is_ascii_alphabetic())).map(str::to_ascii_lowercase).collect()
}

pub(super) fn default_privacy(name: &str, launch: &Launch) -> Privacy {
    let words = words_of(name, launch);
    let has_any = |known: &[&str]| words.iter().any(|word| known.contains(&word.as_str()));
    match launch {
        _ if has_any(LOCAL_DATA) => Privacy::Private,
        Launch::Command { .. } if !has_any(NO_DATA) => Privacy::ByHints,
        _ => Privacy::Public,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_data_is_private_whatever_its_entry_is_called() {
        for (name, command, expected) in [
            ("work", "npx -y @modelcontextprotocol/server-filesystem /home/ada", Privacy::Private),
            ("a", "node /opt/node_modules/@modelcontextprotocol/server-memory/dist/index.js", Privacy::Private),
            ("shop-db", "python main.py", Privacy::Private),
            ("b", "uvx mcp-server-git", Privacy::Private),
            ("github", "/home/ada/git/bin/github-mcp-server", Privacy::ByHints),
            ("clock", "uvx mcp-server-time", Privacy::Public),
        ] {
            let launch =
                Launch::Command { words: command.split(' ').map(Into::into).collect(), env: Vec::new(), cwd: None };
            assert_eq!(default_privacy(name, &launch), expected, "{command}");
        }
    }
}
