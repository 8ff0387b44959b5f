//! A client's config often has an entry that starts Ferrule on that very config. Following it would never end.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::{Launch, Server};

/// The configs of the Ferrule processes above this one. It catches the loops that an entry does not show.
pub(super) const ANCESTORS: &str = "FERRULE_ANCESTORS";
/// A larger file is no wrapper script.
const MAX_SCRIPT_BYTES: u64 = 16 << 10;

fn mentions_us(text: &str) -> bool {
    text.to_ascii_lowercase().contains("ferrule")
}

fn may_start_us(words: &[OsString], folder: &Path) -> bool {
    let is_wrapper = |path: &Path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SCRIPT_BYTES)
            && std::fs::read_to_string(path).is_ok_and(|script| mentions_us(&script))
    };
    let own_path = std::env::current_exe().ok();
    words.iter().any(|word| {
        let path = folder.join(word);
        mentions_us(&word.to_string_lossy())
            || is_wrapper(&path)
            || (own_path.is_some() && path.canonicalize().ok() == own_path)
    })
}

/// Whether `words` have `--config` with one of `configs`, also within the text of `sh -c`.
fn names_config(words: &[OsString], folder: &Path, configs: &[PathBuf]) -> bool {
    let whole: Vec<_> = words.iter().filter_map(|word| word.to_str()).collect();
    let split: Vec<_> = whole.iter().flat_map(|word| word.split_whitespace()).collect();
    whole.windows(2).chain(split.windows(2)).any(|pair| {
        let path = pair[1].strip_prefix("--config=").or((pair[0] == "--config").then_some(pair[1]));
        path.and_then(|path| folder.join(path.trim_matches(['"', '\''])).canonicalize().ok())
            .is_some_and(|path| configs.contains(&path))
    })
}

pub(super) fn skip_ourselves(
    own_configs: &[PathBuf],
    servers: &mut Vec<Server>,
    notices: &mut Vec<String>,
) -> Result<(), String> {
    let mut configs: Vec<_> = std::env::var_os(ANCESTORS).iter().flat_map(std::env::split_paths).collect();
    if own_configs.is_empty() {
        return Ok(());
    }
    let own: Vec<_> = own_configs.iter().map(|config| config.canonicalize().unwrap_or(config.clone())).collect();
    if let Some(config) = own.iter().find(|config| configs.contains(config)) {
        return Err(format!("A server in {} starts Ferrule on that same file; remove its entry", config.display()));
    }
    configs.extend(own);
    let chain = std::env::join_paths(&configs).unwrap_or_default().to_string_lossy().into_owned();
    servers.retain_mut(|server| {
        let Ok(Launch::Command { words, env, cwd }) = &mut server.launch else { return true };
        let folder = cwd.clone().unwrap_or_default();
        if !may_start_us(words, &folder) {
            return true;
        }
        env.push((ANCESTORS.into(), chain.clone()));
        let is_loop = names_config(words, &folder, &configs);
        notices.extend(
            is_loop.then(|| format!("The server {} is skipped: it starts Ferrule on this same config", server.name)),
        );
        !is_loop
    });
    Ok(())
}
