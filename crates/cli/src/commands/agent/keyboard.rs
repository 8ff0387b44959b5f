//! The terminal's input.

use std::{io::IsTerminal, sync::Arc};

use mcp_ferrule::Error;
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::terminal::{harmless, one_line};

#[derive(Clone)]
pub(super) struct Keyboard {
    editor: Arc<Mutex<DefaultEditor>>,
    /// Held for all the fields of one form.
    pub floor: Arc<Mutex<()>>,
    #[cfg(unix)]
    modes: Option<rustix::termios::Termios>,
}

impl Keyboard {
    pub fn open() -> Option<Self> {
        let config =
            Some(Config::builder().behavior(Behavior::PreferTerm).build()).filter(|_| std::io::stdin().is_terminal());
        Some(Keyboard {
            editor: Arc::new(Mutex::new(DefaultEditor::with_config(config?).ok()?)),
            floor: Arc::default(),
            #[cfg(unix)]
            modes: rustix::termios::tcgetattr(std::io::stdin()).ok(),
        })
    }

    /// Leaves the terminal as it was, even if we are stopped while a line is being edited.
    pub fn restore(&self) {
        #[cfg(unix)]
        self.modes.iter().for_each(|modes| {
            _ = rustix::termios::tcsetattr(std::io::stdin(), rustix::termios::OptionalActions::Now, modes)
        });
    }

    pub async fn editor(&self) -> OwnedMutexGuard<DefaultEditor> {
        self.editor.clone().lock_owned().await
    }

    /// A line, with editing and history. While it is read, Ctrl-C is a key and no signal.
    pub async fn line(&self, prompt: &'static str) -> Result<String, ReadlineError> {
        let mut editor = self.editor().await;
        tokio::task::spawn_blocking(move || editor.readline(prompt)).await.unwrap_or(Err(ReadlineError::Eof))
    }

    /// The answer to a question. What was typed before it was shown does not count.
    pub async fn answer(&self, prompt: &str) -> Result<String, Error> {
        #[cfg(unix)]
        let _ = rustix::termios::tcflush(std::io::stdin(), rustix::termios::QueueSelector::IFlush);
        eprint!("{}", harmless(&one_line(prompt)));
        read_line().await.map(|line| line.trim().to_owned()).ok_or_else(|| Error::internal("The user did not answer"))
    }
}

/// It reads only once a line is there, so that a question which is withdrawn takes no later input.
#[cfg(unix)]
async fn read_line() -> Option<String> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let (stdin, mut line) = (std::io::stdin(), [0; 4096]);
    while !poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0) {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    let length = rustix::io::read(&stdin, &mut line).ok().filter(|length| *length > 0)?;
    Some(String::from_utf8_lossy(&line[..length]).into_owned())
}

#[cfg(not(unix))]
async fn read_line() -> Option<String> {
    tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.ok().flatten()
}
