//! The terminal's input.

use std::{io::IsTerminal, sync::Arc};

use mcp_ferrule::Error;
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::{
    platform::{TerminalModes, discard_typed_ahead, read_line},
    terminal::{harmless, one_line},
};

#[derive(Clone)]
pub(super) struct Keyboard {
    editor: Arc<Mutex<DefaultEditor>>,
    /// Held for all the fields of one form.
    pub floor: Arc<Mutex<()>>,
    /// To leave the terminal as it was, even if we are stopped while a line is being edited.
    pub modes: TerminalModes,
}

impl Keyboard {
    pub fn open() -> Option<Self> {
        let config =
            Some(Config::builder().behavior(Behavior::PreferTerm).build()).filter(|_| std::io::stdin().is_terminal());
        Some(Keyboard {
            editor: Arc::new(Mutex::new(DefaultEditor::with_config(config?).ok()?)),
            floor: Arc::default(),
            modes: TerminalModes::save(),
        })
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
        discard_typed_ahead();
        eprint!("{}", harmless(&one_line(prompt)));
        read_line().await.map(|line| line.trim().to_owned()).ok_or_else(|| Error::internal("The user did not answer"))
    }
}
