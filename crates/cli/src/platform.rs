//! Everything in the binary that differs between operating systems. Processes are in the library's own such file.

pub use system::*;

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
