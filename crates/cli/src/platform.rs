//! Everything in the binary that differs between operating systems. Processes are in the library's own such file.

use std::{ffi::OsString, path::Path};

pub use system::*;

/// Another process. Only Linux tells of those, in `/proc`; elsewhere there are none.
pub struct Process(u32);

/// From our parent upwards.
pub fn own_ancestors() -> Vec<Process> {
    std::iter::successors(Process(std::process::id()).parent(), Process::parent).collect()
}

impl Process {
    fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{}/{file}", self.0)).unwrap_or_default()).into_owned()
    }

    fn parent(&self) -> Option<Process> {
        let status = self.read("status");
        status
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
            .filter(|id| *id > 0)
            .map(Process)
    }

    pub fn children(&self) -> Vec<Process> {
        let ids = std::fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        ids.map(Process).filter(|process| process.parent().is_some_and(|parent| parent.0 == self.0)).collect()
    }

    /// Whether it is `program`, or Node running a script of that name.
    pub fn runs(&self, program: &str) -> bool {
        let is_it = |path: &str| Path::new(path).file_stem().is_some_and(|name| name == program);
        let line = self.read("cmdline");
        let mut words = line.split('\0').filter(|word| !word.starts_with('-'));
        let is_node = words.next().is_some_and(|first| Path::new(first).ends_with("node"));
        is_it(self.read("comm").trim()) || (is_node && words.next().is_some_and(is_it))
    }

    /// As it was when the process started.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.read("environ").split('\0').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
    }
}

#[cfg(unix)]
mod system {
    use std::{io::stdin, time::Duration};

    use rustix::{
        event::{PollFd, PollFlags, Timespec, poll},
        termios::{OptionalActions, QueueSelector, Termios, tcflush, tcgetattr, tcsetattr},
    };
    use tokio::signal::unix::{SignalKind, signal};

    /// What runs a line of shell.
    pub const SHELL: [&str; 2] = ["sh", "-c"];

    /// Waits for the system's request to stop.
    pub async fn terminated() {
        match (signal(SignalKind::terminate()), signal(SignalKind::hangup())) {
            (Ok(mut terminate), Ok(mut hangup)) => {
                tokio::select! { _ = terminate.recv() => {}, _ = hangup.recv() => {} }
            }
            _ => std::future::pending().await,
        }
    }

    /// The terminal's modes at one time.
    #[derive(Clone)]
    pub struct TerminalModes(Option<Termios>);

    impl TerminalModes {
        pub fn save() -> Self {
            TerminalModes(tcgetattr(stdin()).ok())
        }

        pub fn restore(&self) {
            self.0.iter().for_each(|modes| _ = tcsetattr(stdin(), OptionalActions::Now, modes));
        }
    }

    pub fn discard_typed_ahead() {
        let _ = tcflush(stdin(), QueueSelector::IFlush);
    }

    /// It reads only once a line is there, so that a question which is withdrawn takes no later input.
    pub async fn read_line() -> Option<String> {
        let (stdin, mut line) = (stdin(), [0; 4096]);
        while !poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let length = rustix::io::read(&stdin, &mut line).ok().filter(|length| *length > 0)?;
        Some(String::from_utf8_lossy(&line[..length]).into_owned())
    }
}

#[cfg(windows)]
mod system {
    use tokio::signal::windows::{ctrl_close, ctrl_shutdown};

    pub const SHELL: [&str; 2] = ["cmd", "/C"];

    pub async fn terminated() {
        match (ctrl_close(), ctrl_shutdown()) {
            (Ok(mut close), Ok(mut shutdown)) => tokio::select! { _ = close.recv() => {}, _ = shutdown.recv() => {} },
            _ => std::future::pending().await,
        }
    }

    #[derive(Clone)]
    pub struct TerminalModes;

    impl TerminalModes {
        pub fn save() -> Self {
            TerminalModes
        }

        pub fn restore(&self) {}
    }

    pub fn discard_typed_ahead() {}

    pub async fn read_line() -> Option<String> {
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.ok().flatten()
    }
}
