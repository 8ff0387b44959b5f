//! What the tests of several crates share.

mod daemon;
mod databases;
mod wire;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::Value;

pub use crate::{
    daemon::{Certificate, Daemon, certificate, free_port},
    databases::{Engine, SqlServer, fixture},
    wire::{Wire, fits, modern},
};

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A path within the repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is two levels down").join(path)
}

/// The path of something that `scripts/test` installs or builds.
pub fn installed(path: PathBuf) -> String {
    assert!(path.exists(), "{} is missing; run scripts/test, which provides it", path.display());
    path.to_str().expect("the path is UTF-8").to_owned()
}

/// A file in `tests/peers`.
pub fn peer(path: &str) -> String {
    installed(repo("tests/peers").join(path))
}

/// The pinned Node.js.
pub fn node() -> String {
    peer("node_modules/.bin/node")
}

/// The Python that has the official SDK.
pub fn python() -> String {
    peer(".venv/bin/python")
}

/// One of the library's examples.
pub fn example(name: &str) -> String {
    let test = std::env::current_exe().expect("the test has a path");
    installed(test.ancestors().nth(2).expect("tests are in target/PROFILE/deps").join("examples").join(name))
}

/// The cases in every `.jsonl` file of `tests/cases/KIND`.
pub fn cases(kind: &str) -> Vec<Value> {
    let files =
        repo("tests/cases").join(kind).read_dir().expect("the folder exists").map(|entry| entry.unwrap().path());
    let texts = files
        .filter(|path| path.extension().is_some_and(|it| it == "jsonl"))
        .map(|path| std::fs::read_to_string(path).unwrap());
    texts.flat_map(|text| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<_>>()).collect()
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a process exists and is no zombie.
pub fn is_running(pid: &str) -> bool {
    let output = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().expect("ps runs");
    output.status.success() && !output.stdout.starts_with(b"Z")
}

/// A figure in `/proc/PID/status`, such as `VmRSS` or its peak `VmHWM`.
pub fn memory_mib(pid: u32, name: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("the process is there");
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().ok());
    kib.expect("the figure is there") / 1024.0
}

/// Asserts that `text` contains each of the parts.
#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&$part.to_string()), "{:?} is not in:\n{text}", $part);)+
    }};
}
